"""Sends SIGKILL to runs at random times, and checks that each resumes to the result of an uninterrupted run."""

import csv
import random
import tempfile
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from .processes import print_row, start_cli, wait_for_output

RUN_COUNT, KILLS_PER_RUN = 3, 10
_OVERRIDES = (
    "steps=60000",
    "checkpoint_seconds=0.1",
    "algorithm.buffer_size=10000",
    "demos.heuristic.episodes=10",
    "env.options.enable_wind=true",
    "wrappers.no_fly_zone.zones=[{x: [-2, 2], y: [3, 6], radius: 0.6}]",
    "rewards.no_fly.weight=-10",
    "evaluation={test_episodes: 5, validation_episodes: 3, average_steps: 4000}",
)


def _read_final_state(run: Path) -> Any:
    """Return the selected model, the episode log without times, and the last checkpoint's float32 arrays."""
    with (run / "episodes.csv").open(newline="") as file:
        log = [entry | {"seconds": ""} for entry in csv.DictReader(file)]
    with np.load(max(run.glob("checkpoint/state-*"))) as state:
        weights = [
            state[name].tobytes() for name in state.files if name != "header" and state[name].dtype == np.float32
        ]
    return (run / "model.zip").read_bytes(), log, weights


def main(options: Namespace) -> None:
    generator = random.Random(0)
    print_row("seed", "kills", "during a checkpoint write", "same as the uninterrupted run")
    for seed in range(RUN_COUNT):
        with tempfile.TemporaryDirectory() as directory:
            reference, killed = Path(directory, "reference"), Path(directory, "killed")
            kill_count = kills_during_write = 0
            train = ["train", "quick", "--seed", seed, *(f"--set={override}" for override in _OVERRIDES), "--out"]
            wait_for_output(start_cli(*train, reference))
            for attempt in range(KILLS_PER_RUN):
                process = start_cli(*(["resume", killed] if attempt else [*train, killed]))
                assert process.stderr is not None
                next(line for line in process.stderr if "engine" in line)
                time.sleep(generator.uniform(0, 1.5))
                while attempt % 3 == 2 and process.poll() is None and not any(killed.glob("checkpoint/.*partial*")):
                    pass
                process.kill()
                kill_count += process.wait() < 0
                kills_during_write += any(killed.glob("checkpoint/.*partial*"))
            wait_for_output(start_cli("resume", killed))
            print_row(seed, kill_count, kills_during_write, _read_final_state(killed) == _read_final_state(reference))
