"""Trains many configs through the command line, in parallel. Completed runs are reused."""

import itertools
import json
import shutil
import statistics
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from .processes import run_in_parallel, start_cli, wait_for_output

type Job = tuple[str | Path, Mapping[str, Any]]  # a config and its overrides


def train(job: Job, seed: int, directory: Path, cores: int | Sequence[int]) -> dict[str, Any]:
    """Return the run's result.json, plus its directory and the process's wall time in `seconds`."""
    if not (timing_path := directory / "seconds.json").exists():
        shutil.rmtree(directory, ignore_errors=True)  # restart, because a resumed run's time would be incomplete
        overrides = [part for key, value in job[1].items() for part in ("--set", f"{key}={json.dumps(value)}")]
        start_time = time.perf_counter()
        wait_for_output(start_cli("train", job[0], *overrides, "--seed", seed, "--out", directory, cores=cores))
        timing_path.write_text(json.dumps(time.perf_counter() - start_time))
        shutil.rmtree(directory / "checkpoint")
    seconds = json.loads(timing_path.read_text())
    return json.loads((directory / "result.json").read_text()) | {"seconds": seconds, "directory": directory}


def train_all(jobs: Mapping[str, Job], seeds: Sequence[int], out: Path) -> dict[str, list[dict[str, Any]]]:
    """Return each job's results in seed order. Each run uses one core."""
    tasks = [partial(train, job, seed, out / name / str(seed)) for name, job in jobs.items() for seed in seeds]
    return dict(zip(jobs, map(list, itertools.batched(run_in_parallel(tasks), len(seeds), strict=True)), strict=True))


def format_score(score: float) -> str:
    return f"{score:.2f}" if abs(score) < 20 else f"{score:.1f}"


def format_scores(results: Sequence[Mapping[str, Any]], unit: float = 1) -> tuple[str, str]:
    """Format the median test score, and the list of each seed's score."""
    means = [result["test"]["mean"] / unit for result in results]
    return format_score(statistics.median(means)), ", ".join(map(format_score, means))


def format_time_range(results: Sequence[Mapping[str, Any]]) -> str:
    times = [result["seconds"] for result in results]
    return f"{min(times):.0f} to {max(times):.0f}"
