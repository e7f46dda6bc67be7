"""Times the public interfaces against SB3 or a reference implementation."""

import functools
import itertools
import random
import shutil
import tempfile
import time
import timeit
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from .processes import call_in_subprocess, format_median_range, print_row, start_cli, wait_for_output
from .runs import train as train_command

_NO_EVALUATION = {"evaluation": {"test_episodes": 1, "validation_episodes": 0}}


def _time_call(function: Callable[[], Any], number: int = 1, repeat: int = 3) -> float:
    return min(timeit.repeat(function, number=number, repeat=repeat)) / number


def _get_trained_run(config: str, options: Namespace) -> Path:
    return Path(train_command((config, {}), 200, options.out / config / "200", 2)["directory"])


def time_prediction(run: str) -> dict[str, float]:
    start_time = time.perf_counter()
    from sb3_lander import load_policy

    (policy := load_policy(run)).predict([0.0] * 8)
    startup_seconds = time.perf_counter() - start_time

    import gymnasium as gym
    from stable_baselines3 import DQN

    sb3_model = DQN.load(f"{run}/model.zip", device="cpu")
    observation, _ = gym.make("LunarLander-v3").reset(seed=0)
    return {
        "import, load and first action, s": startup_seconds,
        "predict, us": 1e6 * _time_call(lambda: policy.predict(observation), 2000),
        "SB3's predict, us": 1e6 * _time_call(lambda: sb3_model.predict(observation, deterministic=True), 2000),
    }


def time_evaluation(run: str) -> tuple[float, float]:
    import gymnasium as gym
    from stable_baselines3 import DQN
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    from sb3_lander import evaluate

    sb3_model, env = DQN.load(f"{run}/model.zip", device="cpu"), Monitor(gym.make("LunarLander-v3"))
    api_seconds = _time_call(lambda: evaluate(run, 1000), repeat=1)
    return api_seconds, _time_call(lambda: evaluate_policy(sb3_model, env, 1000), repeat=1)


def benchmark_evaluation(options: Namespace) -> None:
    """Time the evaluation of 1,000 LunarLander episodes on two cores."""
    run = _get_trained_run("minute", options)
    api_seconds, sb3_seconds = call_in_subprocess("interfaces:time_evaluation", str(run), cores=2)
    cli_seconds = _time_call(lambda: wait_for_output(start_cli("eval", run, cores=2)), repeat=1)
    print_row("`evaluate`", "`sb3-lander eval`, whole process", "SB3's `evaluate_policy`")
    print_row(*(f"{seconds:.1f} s" for seconds in (api_seconds, cli_seconds, sb3_seconds)))


def time_q_learning() -> dict[str, float]:
    from sb3_lander_plugins.tabular import q_learning

    def run_reference_loop(rows: list[list[Any]]) -> None:
        q = [[0.0] * 100 for _ in range(100)]
        for state, action, reward, next_state, done in rows:
            target = reward if done else reward + 0.9 * max(q[next_state])
            q[state][action] += 0.5 * (target - q[state][action])

    rng = random.Random(0)
    rows = [
        [*rng.choices(range(100), k=2), rng.uniform(-100, 100), rng.randrange(100), int(rng.random() < 0.1)]
        for _ in range(10**6)
    ]
    small_rows, solve = rows[:10_000], functools.partial(q_learning, 100, 100, alpha=0.5, gamma=0.9)
    negative_rows = [[state, action, -abs(reward), *rest] for state, action, reward, *rest in small_rows]
    return {
        "q_learning, 10,000 rows, ms": 1e3 * _time_call(lambda: solve(small_rows), 5),
        "the plain loop, ms": 1e3 * _time_call(lambda: run_reference_loop(small_rows), 5),
        "q_learning, only negative rewards, ms": 1e3 * _time_call(lambda: solve(negative_rows), 5),
        "q_learning, a million rows, ms": 1e3 * _time_call(lambda: solve(rows), repeat=1),
    }


def measure_plugin_overhead() -> dict[str, float]:
    from sb3_lander import train

    def time_training(overrides: dict[str, Any]) -> float:
        with tempfile.TemporaryDirectory() as directory:
            # A fixed zone breaks the symmetry, so both runs disable `mirror`.
            short = {"steps": 25_000, "mirror": False, "algorithm.pretrain_steps": 0, "demos.heuristic.episodes": 5}
            return train("quick", short | _NO_EVALUATION | overrides, out=directory).result["training_seconds"]

    # With weight 0 the terms are computed but do not change the run.
    plugins = {"wrappers.no_fly_zone": {}, "rewards": {name: {"weight": 0} for name in ("no_fly", "fuel", "tilt")}}
    time_training({"steps": 200})
    return {"a zone and three terms, % of speed lost": 100 * (1 - time_training({}) / time_training(plugins))}


def _time_first_step(config: str, **environ: Any) -> float:
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        process = start_cli("train", config, "--out", directory, cores=2, **environ)
        assert process.stderr is not None
        next(line for line in process.stderr if "steps/s" in line)
        process.kill()
        process.wait()
        return time.perf_counter() - start_time


def main(options: Namespace) -> None:
    run, repetitions = _get_trained_run("quick", options), []
    for _ in range(options.repeats):
        measurements = call_in_subprocess("interfaces:time_prediction", str(run)) | call_in_subprocess(
            "interfaces:time_q_learning"
        )
        measurements |= call_in_subprocess("interfaces:measure_plugin_overhead")
        measurements["--help, s"] = _time_call(lambda: wait_for_output(start_cli("--help")))
        measurements["train paper/tuned to its first step, s"] = _time_first_step("paper/tuned")
        measurements["train quick to its first step, s"] = _time_first_step("quick")
        repetitions.append(measurements)
    for name in repetitions[0]:
        print_row(name, format_median_range([measurements[name] for measurements in repetitions], ".3g"))
    with tempfile.TemporaryDirectory() as cache:
        print_row("the same with a cold compile cache, s", f"{_time_first_step('quick', NUMBA_CACHE_DIR=cache):.1f}")


def measure_long_run(steps: int) -> list[float]:
    from sb3_lander import train
    from sb3_lander.training.trainer import Trainer

    checkpoint, pauses = Trainer._save_checkpoint, []
    Trainer._save_checkpoint = lambda self: pauses.append(_time_call(lambda: checkpoint(self), repeat=1))  # type: ignore[method-assign]
    with tempfile.TemporaryDirectory() as directory:
        overrides = {"steps": steps, "algorithm.pretrain_steps": 0, "algorithm.buffer_size": 50_000}
        seconds = train("quick", overrides | _NO_EVALUATION, out=directory).result["training_seconds"]
    return [1e6 * seconds / steps, psutil.Process().memory_info().rss / 1e6, 100 * sum(pauses) / seconds]


def benchmark_scaling(options: Namespace) -> None:
    """Measure time and memory at 50,000 and 500,000 steps, with a replay buffer that both runs fill."""
    print_row("steps", "us a step", "MB", "% in checkpoints")
    for steps in 50_000, 500_000:
        print_row(f"{steps:,}", *(f"{value:.1f}" for value in call_in_subprocess("interfaces:measure_long_run", steps)))


def benchmark_sweep(options: Namespace) -> None:
    """Time a sweep with one and two workers, for short and long runs."""
    with tempfile.TemporaryDirectory() as temporary:
        (study := Path(temporary, "study.yaml")).write_text("{base: paper/tuned, seeds: 4}")
        for steps, jobs in itertools.product((40_000, 200_000), (1, 2)):
            overrides = "--set", f"steps={steps}", "--set", "evaluation.test_episodes=5"
            out = Path(temporary, f"{steps}-{jobs}")
            sweep = start_cli("sweep", study, *overrides, "--jobs", jobs, "--out", out, cores=2)
            seconds = _time_call(functools.partial(wait_for_output, sweep), repeat=1)
            print_row(f"sweep of 4 runs of {steps:,} steps, --jobs {jobs}, s", f"{seconds:.1f}")


def benchmark_report(options: Namespace) -> None:
    """Time a report on copies of one `quick` run, with three seeds per setting."""
    source, runs = _get_trained_run("quick", options), Path(tempfile.mkdtemp())
    for count in 150, 1500:
        for index in range(count):
            (copy := runs / str(count) / str(index)).mkdir(parents=True)
            for name in "episodes.csv", "test_episodes.csv":
                (copy / name).symlink_to((source / name).resolve())
            (copy / "result.json").write_text((source / "result.json").read_text())
            text = (source / "config.yaml").read_text().replace("seed: 200", f"seed: {index % 3}")
            (copy / "config.yaml").write_text(f"{text}setting: {index // 3}\n")
        report = start_cli("report", runs / str(count), "--out", runs / f"{count}.html")
        print_row(
            f"report on {count} runs, s", f"{_time_call(functools.partial(wait_for_output, report), repeat=1):.1f}"
        )
    shutil.rmtree(runs)
