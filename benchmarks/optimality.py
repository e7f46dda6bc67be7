"""AutoDQN's last weights against value iteration, online and from a uniformly random log."""

import json
from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np

from .envs.tabular import SkewedMDP
from .processes import call_in_subprocess, print_row, run_in_parallel

SEEDS = range(100, 105)  # each seeds the task and the learner; the defaults were chosen on 0 to 3
TASKS = {"bandit, 5 arms": (1, 5, 1), "MDP, 10 states and 4 actions": (10, 4, 50)}
STEPS = 100_000


def measure_regret(task: str, seed: int, is_offline: bool, options: dict[str, Any] | None = None) -> float:
    """Return the greedy policy's shortfall from the optimal expected return, in percent."""
    from sb3_lander_plugins.dqn import AutoDQN
    from stable_baselines3.common.vec_env import DummyVecEnv

    from sb3_lander import play

    env = (make_env := partial(SkewedMDP, seed, *TASKS[task]))()
    model = AutoDQN("MlpPolicy", DummyVecEnv([make_env] * 8), seed=seed, **options or {})
    if is_offline:
        generator, episode_count = np.random.default_rng(seed), STEPS // env.episode_length
        episodes = [
            play(env, lambda _: generator.integers(env.action_space.n), index) for index in range(episode_count)
        ]
        model.set_demonstrations(episodes)
        model.learn_offline()
    else:
        model.learn(STEPS)
    actions, _ = model.predict(np.arange(env.observation_space.n), deterministic=True)
    return 100 * (1 - env.compute_expected_return(actions) / env.compute_expected_return())


def main(options: Namespace) -> None:
    def measure_once(task: str, seed: int, is_offline: bool, cores: list[int]) -> float:
        if not (file := options.out / f"optimality {task} {seed} {is_offline}.json").exists():
            file.write_text(
                json.dumps(call_in_subprocess("optimality:measure_regret", task, seed, is_offline, cores=cores))
            )
        return json.loads(file.read_text())

    print_row("task", "data", "shortfall of each seed, %")
    for task in TASKS:
        for is_offline in False, True:
            regrets = run_in_parallel([partial(measure_once, task, seed, is_offline) for seed in SEEDS])
            print_row(
                task, "a random log" if is_offline else "online", ", ".join(f"{regret:.1f}" for regret in regrets)
            )
