"""Steps per second of `learn`, for MarginDQN, SB3 and SBX in turn, on the same settings, env and core."""

import statistics
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from .processes import call_in_subprocess, format_median_range, print_row, start_cli, wait_for_output

_PAPER = {"train_freq": 1, "batch_size": 32, "target_update_interval": 700}
_ZOO = {
    "train_freq": 4,
    "gradient_steps": -1,
    "batch_size": 128,
    "learning_rate": 6.3e-4,
    "target_update_interval": 250,
}
LANDER, IMAGES = "LunarLander-v3", "Images-v0"
# name: env, n_envs, hidden layers, settings, timed steps
CASES: dict[str, tuple[str, int, list[int], dict[str, Any], int]] = {
    "paper: 256/128": (LANDER, 1, [256, 128], _PAPER, 2000),
    "Zoo: 256/256, batch 128": (LANDER, 1, [256, 256], _ZOO, 2000),
    "tiny: 16": (LANDER, 1, [16], _PAPER, 1500),
    "deep: 6 x 64": (LANDER, 1, [64] * 6, _PAPER, 1000),
    "odd: 100/37": (LANDER, 1, [100, 37], _PAPER, 1500),
    "CartPole: 64/64": ("CartPole-v1", 1, [64, 64], _PAPER, 1500),
    "16 envs: 64/64, 16 updates a round": (LANDER, 16, [64, 64], _PAPER | {"gradient_steps": -1}, 1600),
    "16 envs: 64/64, 1 update a round": (LANDER, 16, [64, 64], _PAPER, 12_800),
    "images: SB3's CNN, 4 x 84 x 84": (IMAGES, 1, [], {"buffer_size": 1000}, 200),
}
_WARM_UP = 320  # past learning_starts, so that compiling is over


def measure_step_rates(implementation: str) -> dict[str, float]:
    import gymnasium as gym
    from stable_baselines3.common.env_util import make_vec_env

    if implementation == "sbx":
        from sbx import DQN
    elif implementation == "sb3":
        from stable_baselines3 import DQN
    else:
        from sb3_lander_plugins.dqn import MarginDQN as DQN

    gym.register(IMAGES, "benchmarks.envs.variations:make_image_env")
    rates = {}
    for name, (env_id, n_envs, widths, settings, steps) in CASES.items():
        if implementation == "sbx":  # it builds two layers of one width
            if len(widths) != 2:
                continue
            widths = [round((widths[0] * widths[1]) ** 0.5)] * 2
        options = {"buffer_size": 50_000} | settings
        if implementation in ("compiled", "torch"):  # named, so that a fall back to torch is an error
            options["engine"] = "torch" if env_id == IMAGES else implementation
        env = make_vec_env(lambda env_id=env_id: gym.make(env_id), n_envs)
        model = DQN(
            "CnnPolicy" if env_id == IMAGES else "MlpPolicy",
            env,
            policy_kwargs={"net_arch": widths},
            seed=0,
            device="cpu",
            **options,
        )
        model.learn(120 if env_id == IMAGES else _WARM_UP)
        start_time = time.perf_counter()
        model.learn(steps, reset_num_timesteps=False)
        rates[name] = steps / (time.perf_counter() - start_time)
    return rates


def run_stock_script(steps: int) -> None:
    """What a user of SB3 would write in place of `sb3-lander train paper/tuned`."""
    from stable_baselines3 import DQN

    options = _PAPER | {"buffer_size": 80_000, "learning_starts": 32, "policy_kwargs": {"net_arch": [256, 128]}}
    # Epsilon stays near 1 this early in the paper's schedule, so neither side has to choose actions.
    model = DQN("MlpPolicy", LANDER, exploration_final_eps=1, seed=0, device="cpu", **options).learn(steps)
    with tempfile.TemporaryDirectory() as directory:
        model.save(f"{directory}/model")


def _run_train_command(steps: int, cold: bool) -> None:
    with tempfile.TemporaryDirectory() as run, tempfile.TemporaryDirectory() as cache:
        overrides = "--set", f"steps={steps}", "--set", "evaluation.test_episodes=1"
        wait_for_output(
            start_cli("train", "paper/tuned", *overrides, "--out", run, **({"NUMBA_CACHE_DIR": cache} if cold else {}))
        )


def report_process_times(options: Namespace) -> None:
    """Seconds from start to exit on the paper's settings, with imports, compiling and saving."""

    def measure_seconds(function: Callable[..., Any], *arguments: Any) -> float:
        start_time = time.perf_counter()
        function(*arguments)
        return time.perf_counter() - start_time

    _run_train_command(1000, cold=False)
    print_row("steps", "ours, warm", "ours, cold", "SB3", "x SB3, warm", "x SB3, cold")
    for steps in 2000, 20_000:
        rounds = [
            (
                measure_seconds(_run_train_command, steps, False),
                measure_seconds(_run_train_command, steps, True),
                measure_seconds(call_in_subprocess, "same_work:run_stock_script", steps),
            )
            for _ in range(options.repeats)
        ]
        ratios = [[results[2] / results[column] for results in rounds] for column in (0, 1)]
        print_row(f"{steps:,}", *map(format_median_range, (*zip(*rounds, strict=True), *ratios)))


def main(options: Namespace) -> None:
    pythons = {"compiled": {}, "torch": {}, "sb3": {}} | ({"sbx": {"python": options.sbx}} if options.sbx else {})
    rounds = [
        {
            name: call_in_subprocess("same_work:measure_step_rates", name, **process_options)
            for name, process_options in pythons.items()
        }
        for _ in range(options.repeats)
    ]
    print_row("settings", "ours", "SB3", "SBX", "x SB3", "x faster peer", "torch engine x SB3")
    for case in CASES:
        runs = [{name: rates[case] for name, rates in results.items() if case in rates} for results in rounds]
        medians = [
            f"{statistics.median(run[name] for run in runs):,.0f}" if name in runs[0] else "-"
            for name in ("compiled", "sb3", "sbx")
        ]
        over_sb3 = format_median_range([run["compiled"] / run["sb3"] for run in runs])
        over_best = format_median_range([run["compiled"] / max(run["sb3"], run.get("sbx", 0)) for run in runs])
        print_row(
            case, *medians, over_sb3, over_best, format_median_range([run["torch"] / run["sb3"] for run in runs], ".2f")
        )
