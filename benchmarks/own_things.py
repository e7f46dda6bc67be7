"""A user's own components: an env with a scripted policy, masks, a loss term and Dict observations."""

import itertools
import os
import re
import runpy
import time
from argparse import Namespace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from .auto import SEEDS, TASKS
from .processes import ROOT, call_in_subprocess, format_median_range, print_row, run_in_parallel
from .runs import format_score, train


def tune_scripted_policy(directory: str) -> dict[str, int]:
    """Return the best two thresholds for the tutorial's rule, on episodes that no run is tested on."""
    from sb3_lander import evaluate

    os.chdir(directory)
    rule, env = runpy.run_path("rules.py")["reorder"], "warehouse.py:Warehouse"
    grid = [{"low": low, "high": high} for low, high in itertools.product(range(0, 36, 3), range(30, 95, 5))]
    return max(grid, key=lambda thresholds: evaluate(partial(rule, **thresholds), 100, 999, env=env).mean)


def report_tutorial(options: Namespace) -> None:
    (directory := options.out / "tutorial").mkdir(exist_ok=True)
    for block, name in re.findall(r"^```\w+\n(# (\S+)\n.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S):
        (directory / name).write_text(block)
    print_row("the best-tuned rule", call_in_subprocess("own_things:tune_scripted_policy", str(directory)))
    print_row("seed", "score", "the rule's", "lead (95% interval)", "seconds")
    for seed in SEEDS:
        result = train((directory / "warehouse.yaml", {}), seed, directory / str(seed), cores=2)
        difference = "{:.0f} ({:.0f} to {:.0f})".format(result["lead"]["mean"], *result["lead"]["ci95"])
        print_row(
            seed,
            format_score(result["test"]["mean"]),
            format_score(result["teacher_test"]["mean"]),
            difference,
            f"{result['seconds']:.0f}",
        )


def train_maskable_ppo(seed: int) -> tuple[float, float]:
    start_time = time.perf_counter()
    from sb3_contrib import MaskablePPO
    from sb3_contrib.common.wrappers import ActionMasker

    env = ActionMasker(gym.make("Taxi-v4"), lambda env: env.unwrapped.action_mask(env.unwrapped.s))
    model = MaskablePPO("MlpPolicy", env, seed=seed, device="cpu").learn(TASKS["Taxi-v4"]["steps"])
    seconds = time.perf_counter() - start_time
    from sb3_lander import evaluate

    return evaluate(model, 200, seed, {"env.action_masks": True}, env="Taxi-v4").mean, seconds


def report_maskable_ppo(options: Namespace) -> None:
    """AutoDQN's own figure is in `auto`."""
    means, durations = zip(
        *run_in_parallel([partial(call_in_subprocess, "own_things:train_maskable_ppo", seed) for seed in SEEDS[:2]]),
        strict=True,
    )
    print_row("MaskablePPO", ", ".join(map(format_score, means)), format_median_range(durations, ".0f"))


def _measure_step_rate(model: Any, steps: int) -> float:
    model.learn(1200)
    start_time = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return steps / (time.perf_counter() - start_time)


def _make_dict_env() -> gym.Env:
    box = gym.spaces.Box(-np.inf, np.inf, (2,))
    space = gym.spaces.Dict(cart=box, pole=box, side=gym.spaces.Discrete(2))
    return gym.wrappers.TransformObservation(
        gym.make("CartPole-v1"),
        lambda observation: {"cart": observation[:2], "pole": observation[2:], "side": int(observation[0] > 0)},
        space,
    )


def measure_speed_ratios() -> dict[str, float]:
    from sb3_lander_plugins.dqn import AutoDQN, MarginDQN
    from stable_baselines3 import DQN

    def add_loss_term(model: MarginDQN) -> MarginDQN:
        model.set_loss_terms({"size": (1e-4, lambda q, batch: (float(np.square(q).mean()), 2 * q / q.size))})
        return model

    ratios = {}
    for name, build in {
        "AutoDQN": lambda: AutoDQN("MlpPolicy", "LunarLander-v3", seed=0),
        "DQN's defaults": lambda: MarginDQN("MlpPolicy", "CartPole-v1", seed=0),
    }.items():
        ratios[f"speed kept with a loss term, {name}"] = _measure_step_rate(
            add_loss_term(build()), 8000
        ) / _measure_step_rate(build(), 8000)
    for name, settings in {"DQN's defaults": {}, "an update a step": {"train_freq": 1}}.items():
        margin_dqn, stock = (
            algorithm("MultiInputPolicy", _make_dict_env(), seed=0, **settings) for algorithm in (MarginDQN, DQN)
        )
        ratios[f"Dict observations, x SB3, {name}"] = _measure_step_rate(margin_dqn, 8000) / _measure_step_rate(
            stock, 1500
        )
    return ratios


def report_speeds(options: Namespace) -> None:
    rounds = [call_in_subprocess("own_things:measure_speed_ratios") for _ in range(options.repeats)]
    for name in rounds[0]:
        print_row(name, format_median_range([ratios[name] for ratios in rounds], ".2f"))
