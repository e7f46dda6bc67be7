"""AutoDQN's one config on many tasks."""

import json
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from . import zoo
from .processes import ROOT, call_in_subprocess, print_row, run_in_parallel, start_cli, wait_for_output
from .runs import Job, format_score, format_scores, format_time_range, train, train_all
from .time_to_score import format_time_to_score

ENVS = ROOT / "benchmarks" / "envs"
SEEDS = range(100, 105)  # the defaults were chosen on 0 to 3
TASKS: dict[str, dict[str, Any]] = {
    "CartPole-v1": {"env.id": "CartPole-v1", "steps": 50_000},
    "Acrobot-v1": {"env.id": "Acrobot-v1", "steps": 100_000},
    "MountainCar-v0": {"env.id": "MountainCar-v0", "steps": 120_000},
    "LunarLander-v3": {"env.id": "LunarLander-v3", "steps": 100_000},
    "FrozenLake8x8-v1": {"env.id": "FrozenLake8x8-v1", "steps": 100_000},
    "Taxi-v4": {"env.id": "Taxi-v4", "steps": 150_000},
}
MORE_TASKS = {
    "LunarLander-v3, longer": {"env.id": "LunarLander-v3", "steps": 400_000},
    "Taxi-v4 without its masks": TASKS["Taxi-v4"] | {"env.action_masks": False},
    "MinAtar Breakout": {
        "env.id": f"{ENVS}/variations.py:make_breakout",
        "env.max_episode_steps": 2000,
        "steps": 200_000,
    },
}
DEMONSTRATION_TASKS = {
    "LunarLander-v3, 5 pilot episodes": {"steps": 50_000, "demos.heuristic.episodes": 5},
    "MountainCar-v0, 3 episodes of a rule": {
        "env.id": "MountainCar-v0",
        "steps": 30_000,
        "demos.expert": {"function": f"{ENVS}/variations.py:push_along_velocity", "episodes": 3},
    },
    "LunarLander-v3, 20 random episodes": {"demos.random.episodes": 20},
}
ABLATIONS = {
    "measured scales, and the bonus": {"algorithm.auto_scale": False, "algorithm.novelty_bonus": 0},
    "the novelty bonus": {"algorithm.novelty_bonus": 0},
    "the unbiased loss": {"algorithm.loss": "huber"},
    "3-step returns": {"algorithm.n_steps": 1},
    "double Q": {"algorithm.double_q": False},
    "advantage learning": {"algorithm.advantage_learning": 0},
    "the weight average": {"evaluation.average_steps": 0},
}


def _print_table(tasks: dict[str, dict[str, Any]], seeds: range, out: Path) -> None:
    results = train_all({name: ("auto", overrides) for name, overrides in tasks.items()}, seeds, out)
    print_row("task", "steps", "median", "each seed", "seconds")
    for name, task_results in results.items():
        print_row(
            name,
            f"{tasks[name].get('steps', 100_000):,}",
            *format_scores(task_results),
            format_time_range(task_results),
        )


def report_scores(options: Namespace) -> None:
    """Breakout needs the package minatar."""
    _print_table(TASKS | MORE_TASKS, SEEDS, options.out / "auto")


def report_demonstration_scores(options: Namespace) -> None:
    _print_table(DEMONSTRATION_TASKS, SEEDS, options.out / "auto")


def report_unit_invariance(options: Namespace) -> None:
    print_row("task", "rewards times", "median", "each seed")
    factors = {"CartPole-v1": 1000, "Acrobot-v1": 0.001, "MountainCar-v0": 1000, "LunarLander-v3": 0.001}
    jobs: dict[str, Job] = {
        name: (
            "auto",
            TASKS[name]
            | {"env.id": f"{ENVS}/variations.py:make_rescaled_env", "env.options": {"task": name, "reward": factor}},
        )
        for name, factor in factors.items()
    }
    for name, task_results in train_all(jobs, SEEDS[:3], options.out / "auto-units").items():
        print_row(name, factors[name], *format_scores(task_results, factors[name]))


def report_ablation(options: Namespace) -> None:
    tasks = [name for name in TASKS if name != "Taxi-v4"]
    print_row("without", *tasks)
    for ablation, overrides in ({"nothing": {}} | ABLATIONS).items():
        jobs: dict[str, Job] = {name: ("auto", TASKS[name] | overrides) for name in tasks}
        results = train_all(jobs, SEEDS[:2], options.out / (f"auto without {ablation}" if overrides else "auto"))
        print_row(ablation, *(format_scores(task_results)[1] for task_results in results.values()))


def report_two_core_times(options: Namespace) -> None:
    for name, overrides in TASKS.items():
        print_row(
            name, f"{train(('auto', overrides), SEEDS[0], options.out / 'auto on two cores' / name, 2)['seconds']:.0f}"
        )


def report_time_to_score(options: Namespace) -> None:
    """Seconds until the Zoo's score, beside SB3's DQN with the Zoo's settings."""
    tasks = {}
    for name, entry in zoo.DQN.items():
        for seed in SEEDS[: options.peer_seeds]:
            tasks[name, "SB3", seed] = partial(
                call_in_subprocess, "time_to_score:train_sb3_baseline", entry, seed, zoo.DQN_SCORES[name], 1e9
            )
    for name, entry in zoo.DQN.items():
        for seed in SEEDS[: options.repeats]:
            arguments = "auto", TASKS[name], seed, zoo.DQN_SCORES[name], entry.eval_interval
            tasks[name, "ours", seed] = partial(call_in_subprocess, "time_to_score:train_config", *arguments)
    curves = dict(zip(tasks, run_in_parallel(list(tasks.values())), strict=True))
    print_row("task", "score", "ours", "SB3")
    for name, target_score in zoo.DQN_SCORES.items():
        times = [
            ", ".join(
                format_time_to_score(curve, target_score) for key, curve in curves.items() if key[:2] == (name, learner)
            )
            for learner in ("ours", "SB3")
        ]
        print_row(name, target_score, *times)


def report_held_out_tasks(options: Namespace) -> None:
    file, learners = ENVS / "other_kinds.py", ("auto_dqn", "dqn", "ppo")
    rules = {
        "Polling": ("serve_costliest_queue", 200),
        "Perishables": ("order_up_to", 200),
        "Pig": ("hold_at_20", 4000),
    }
    jobs: dict[str, Job] = {}
    for name, (_, episodes) in rules.items():
        task = {"env.id": f"{file}:{name}", "evaluation.test_episodes": episodes}
        jobs[f"{name} auto_dqn"] = "auto", task
        for peer in learners[1:]:
            jobs[f"{name} {peer}"] = "auto", task | {"algorithm.name": peer, "env.n_envs": 1}
    results = train_all(jobs, SEEDS[:3], options.out / "other kinds")
    print_row("task", *learners, "rule")
    for name, (rule, episodes) in rules.items():
        arguments = "eval", f"{file}:{rule}", "--env", f"{file}:{name}", "--episodes", episodes, "--json"
        scripted_means = [
            json.loads(wait_for_output(start_cli(*arguments, "--seed", seed)))["mean"] for seed in SEEDS[:3]
        ]
        cells = [
            f"{format_scores(task_results)[1]} in {format_time_range(task_results)} s"
            for task_results in (results[f"{name} {learner}"] for learner in learners)
        ]
        print_row(name, *cells, ", ".join(map(format_score, scripted_means)))
