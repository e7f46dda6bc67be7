"""Learning from a log with no env, beside d3rlpy's CQL. The env only tests the finished model."""

import json
import statistics
import time
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np

from .processes import call_in_subprocess, print_row, run_in_parallel, start_cli, wait_for_output
from .runs import format_score, format_scores, format_time_range, train_all
from .zoo import LANDER

SEEDS = range(110, 115)
_PEER_UPDATES, _EPISODES = 30_000, 200


def train_cql(table: str, env_id: str) -> tuple[float, float]:
    """Return the score and the training seconds. CQL has its defaults and a standard scaler."""
    start_time = time.perf_counter()
    import d3rlpy
    import gymnasium as gym

    d3rlpy.seed(SEEDS[0])
    learner = d3rlpy.algos.DiscreteCQLConfig(
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler()
    ).create()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    learner.fit(d3rlpy.dataset.MDPDataset(**np.load(table)), _PEER_UPDATES, **quiet)
    seconds_spent = time.perf_counter() - start_time
    (env := gym.make(env_id)).reset(seed=SEEDS[0])
    return d3rlpy.metrics.evaluate_qlearning_with_environment(learner, env, _EPISODES // 2), seconds_spent


def _write_for_peer(log: Path, table: Path) -> None:
    from sb3_lander import read_demonstrations

    episodes = read_demonstrations(log)
    last_step_masks = [np.arange(len(item.actions)) == len(item.actions) - 1 for item in episodes]
    np.savez(
        table,
        observations=np.concatenate([item.observations[:-1] for item in episodes]),
        actions=np.concatenate([item.actions for item in episodes]),
        rewards=np.concatenate([item.rewards for item in episodes]),
        terminals=np.concatenate(
            [last & item.terminated for last, item in zip(last_step_masks, episodes, strict=True)]
        ),
        timeouts=np.concatenate(
            [last & (not item.terminated) for last, item in zip(last_step_masks, episodes, strict=True)]
        ),
    )


def _evaluate_run(run: Path, env_id: str, cores: list[int]) -> float:
    return json.loads(
        wait_for_output(start_cli("eval", run, "--env", env_id, "--episodes", _EPISODES, "--json", cores=cores))
    )["mean"]


def main(options: Namespace) -> None:
    (out := options.out / "offline").mkdir(exist_ok=True)
    wait_for_output(start_cli("demos", "quick", "--seed", SEEDS[0], "--out", out / "pilot.npz", "--force"))
    logs = {
        "30 heuristic episodes": (out / "pilot.npz", LANDER),
        "human-lander.npz": (options.logs / "human-lander.npz", LANDER),
        "imitation-cartpole.npz": (options.logs / "imitation-cartpole.npz", "CartPole-v1"),
    }
    jobs = {name: ("auto", {"env": False, "steps": 0, "demos.file.path": str(log)}) for name, (log, _) in logs.items()}
    results, tasks = train_all(jobs, SEEDS, out), []
    for name, (log, env_id) in logs.items() if options.d3rlpy else ():
        _write_for_peer(log, table := out / name / "table.npz")
        tasks.append(partial(call_in_subprocess, "offline:train_cql", str(table), env_id, python=options.d3rlpy))
    peers = dict(zip(logs, run_in_parallel(tasks), strict=False))
    print_row("log", "median", "each seed", "seconds", "d3rlpy's CQL", "its seconds")
    for name, (_, env_id) in logs.items():
        means = run_in_parallel([partial(_evaluate_run, result["directory"], env_id) for result in results[name]])
        cells = (
            format_score(statistics.median(means)),
            ", ".join(map(format_score, means)),
            format_time_range(results[name]),
        )
        print_row(name, *cells, *(f"{item:.0f}" for item in peers.get(name, ())))
    fine_tuning = {"fine_tuning": ("auto", {"steps": 50_000, "demos.file.path": str(logs["human-lander.npz"][0])})}
    fine_tuned = train_all(fine_tuning, SEEDS, out)["fine_tuning"]
    print_row("human-lander.npz, then 50,000 steps", *format_scores(fine_tuned), format_time_range(fine_tuned))
