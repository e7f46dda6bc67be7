"""Seconds from the start of the process until the greedy policy reaches a score, on one core each.

All algorithms are evaluated on the same 100 validation episodes. Evaluation time is excluded.
"""

import contextlib
import json
import math
import time
from argparse import Namespace
from functools import partial
from typing import Any, override

from .processes import ROOT, call_in_subprocess, print_row, run_in_parallel
from .zoo import DQN, LANDER, PPO, ZooSettings

SCORES, SECONDS = (200, 280, 290), (30, 60)
CONFIGS = ("quick", "minute")
type Curve = list[tuple[float, float]]


def _get_process_age() -> float:
    import psutil

    return time.time() - psutil.Process().create_time()


def train_sb3_baseline(entry: ZooSettings, seed: int, target_score: float, time_limit: float) -> Curve:
    import gymnasium as gym
    import stable_baselines3
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env

    algorithm, env_id, n_envs, steps, eval_interval, settings = entry
    curve: Curve = []

    class EvaluationCallback(BaseCallback):
        evaluation_seconds = 0.0

        @override
        def _on_step(self) -> bool:
            if self.num_timesteps % eval_interval:
                return True
            process_age = _get_process_age()
            from sb3_lander.core.seeds import derive_start_seed
            from sb3_lander.evaluation.runner import run_episodes
            from sb3_lander.loading.tasks import load_task
            from sb3_lander.policies.algorithm_policy import AlgorithmPolicy

            task = load_task({"env": {"id": env_id}})
            score = run_episodes(
                AlgorithmPolicy(self.model, {}),
                task,
                range(start := derive_start_seed(seed, "validation"), start + 100),
            ).mean
            curve.append((process_age - self.evaluation_seconds, score))
            self.evaluation_seconds += _get_process_age() - process_age
            return score < target_score and curve[-1][0] < time_limit

    env = make_vec_env(lambda: gym.make(env_id), n_envs, seed)
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", env, seed=seed, device="cpu", **settings)
    model.learn(steps, EvaluationCallback())
    return curve


def train_config(name: str, overrides: dict[str, Any], seed: int, target_score: float, eval_interval: int) -> Curve:
    import gc
    import tempfile

    gc.set_threshold(100_000)  # as the command line does
    from sb3_lander import train
    from sb3_lander.core.errors import Interrupted
    from sb3_lander.training.model_selection import ValidationSelector

    curve: Curve = []
    validate, evaluation_seconds = ValidationSelector.evaluate_policy, 0.0

    def validate_and_record(self: ValidationSelector, *args: Any, **kwargs: Any) -> None:
        nonlocal evaluation_seconds
        process_age = _get_process_age()
        validate(self, *args, **kwargs)
        curve.append((process_age - evaluation_seconds, self.history[-1]["score"]))
        evaluation_seconds += _get_process_age() - process_age
        if curve[-1][1] >= target_score:
            raise KeyboardInterrupt

    ValidationSelector.evaluate_policy = validate_and_record  # type: ignore[assignment]
    evaluation = {"every": eval_interval, "start": 0, "validation_episodes": 100, "test_episodes": 1}
    overrides |= {f"evaluation.{key}": value for key, value in evaluation.items()}
    with tempfile.TemporaryDirectory() as directory, contextlib.suppress(Interrupted):
        train(name, overrides, seed=seed, out=directory)
    return curve


def plot_curves(curves: dict[str, list[Curve]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 3.2), layout="constrained")
    panel = figure.add_subplot(
        xscale="log", ylim=(-50, 310), xlabel="seconds on one core, start-up included", ylabel="greedy score"
    )
    for colour_index, (name, runs) in enumerate(curves.items()):
        for index, run in enumerate(runs):
            panel.plot(*zip(*run, strict=True), color=f"C{colour_index}", linewidth=1.3, label=None if index else name)
    panel.axhline(290, color="grey", linestyle=":", linewidth=1)
    ticks = [seconds for seconds in (5, 10, 30, 60, 100, 300, 1000) if seconds < panel.get_xlim()[1]]
    panel.set_xticks(ticks, map(str, ticks))
    panel.minorticks_off()
    panel.spines[["top", "right"]].set_visible(False)
    panel.legend(frameon=False, loc="lower left")
    figure.savefig(ROOT / "docs" / "figures" / "time_to_score.png", dpi=110)


def format_time_to_score(curve: Curve, target_score: float) -> str:
    return next((f"{seconds:.0f}" for seconds, score in curve if score >= target_score), f"not in {curve[-1][0]:.0f}")


def format_best_score(curve: Curve, time_limit: float) -> str:
    scores = [score for seconds, score in curve if seconds <= time_limit]
    return f"{max(scores):.0f}" if scores else "-"


def main(options: Namespace) -> None:
    target_score = max(SCORES)
    baselines = {"SB3 PPO": PPO, "SB3 DQN": DQN[LANDER]}
    tasks = {
        (name, seed): partial(
            call_in_subprocess, "time_to_score:train_sb3_baseline", entry, seed, target_score, options.limit
        )
        for name, entry in baselines.items()
        for seed in range(options.peer_seeds)
    } | {
        (f"sb3-lander {name}", seed): partial(
            call_in_subprocess, "time_to_score:train_config", name, {}, seed, target_score, 20_000
        )
        for name in CONFIGS
        for seed in range(200, 200 + options.repeats)
    }
    curves: dict[str, list[Curve]] = {}
    for (name, _), curve in zip(tasks, run_in_parallel(list(tasks.values())), strict=True):
        curves.setdefault(name, []).append(curve)
    print_row(
        "", *(f"seconds to {score}" for score in SCORES), *(f"best in {seconds} s" for seconds in SECONDS), "best"
    )
    for name, runs in curves.items():
        times_to_score = [", ".join(format_time_to_score(run, score) for run in runs) for score in SCORES]
        best_scores = [", ".join(format_best_score(run, limit) for run in runs) for limit in (*SECONDS, math.inf)]
        print_row(name, *times_to_score, *best_scores)
    (options.out / "time_to_score.json").write_text(json.dumps(curves))
    plot_curves(curves)
