"""Test scores of the lander configs on held-out seeds. Each run is a separate process."""

import csv
import statistics
from argparse import Namespace
from pathlib import Path
from typing import Any

from gymnasium.envs.box2d.lunar_lander import LunarLander

from . import runs
from .processes import print_row

SEEDS = {
    "lander": range(200, 210),
    "minute": range(200, 205),
    "quick": range(200, 205),
    "no_fly": range(200, 203),
    "no_fly_random": range(204, 207),
}
_TIMED_OVERRIDES = {"lander": {"evaluation.test_episodes": 2000}, "minute": {}, "quick": {}}  # run on two cores
_ABLATIONS = {
    "nothing": {},
    "demonstrations": {"demos": {}},
    "mirror images": {"mirror": False},
    "any reward term": {"rewards": {}},
    "`caution`": {"algorithm.caution": 1},
    "`margin_decay_steps`": {"algorithm.margin_decay_steps": None},
}
_MEAN_SCORE_BOUND = 313.74  # the mean score of a landing that uses no fuel


def compute_corrected_score(run: Path) -> float:
    """Return the mean bound minus the mean regret against each episode's bound, removing initial-state variance."""
    lander, regrets = LunarLander(), []
    with (run / "test_episodes.csv").open(newline="") as file:
        for episode in csv.DictReader(file):
            lander.reset(seed=int(episode["seed"]))
            # An episode's bound is 100 for landing, plus 20 for the leg contacts, minus the initial shaping potential.
            regrets.append(120 - lander.prev_shaping - float(episode["score"]))
    return _MEAN_SCORE_BOUND - statistics.fmean(regrets)


def _train_seeds(name: str, out: Path) -> list[dict[str, Any]]:
    if name in _TIMED_OVERRIDES:
        return [runs.train((name, _TIMED_OVERRIDES[name]), seed, out / name / str(seed), 2) for seed in SEEDS[name]]
    return runs.train_all({name: (name, {})}, SEEDS[name], out)[name]


def main(options: Namespace) -> None:
    print_row("config", "median, corrected", "each seed, corrected", "uncorrected", "landed", "zone entered", "seconds")
    for name in options.configs or SEEDS:
        results = _train_seeds(name, options.out)
        corrected_scores = [compute_corrected_score(result["directory"]) for result in results]
        tests = [result["test"] for result in results]
        landed = [test["outcomes"]["on_pad"] + test["outcomes"]["off_pad"] for test in tests]
        entered = [f"{test['metrics']['zone_entered']:.1%}" for test in tests if "zone_entered" in test["metrics"]]
        print_row(
            f"`{name}`",
            runs.format_score(statistics.median(corrected_scores)),
            ", ".join(map(runs.format_score, corrected_scores)),
            runs.format_scores(results)[1],
            f"{min(landed):.1%} to {max(landed):.1%}",
            ", ".join(entered),
            runs.format_time_range(results),
        )


def benchmark_ablation(options: Namespace) -> None:
    jobs = {
        f"without-{index}": ("minute", {"steps": 200_000} | overrides)
        for index, overrides in enumerate(_ABLATIONS.values())
    }
    print_row("without", "corrected score by seed")
    for name, results in zip(_ABLATIONS, runs.train_all(jobs, range(200, 202), options.out).values(), strict=True):
        print_row(
            name, ", ".join(runs.format_score(compute_corrected_score(result["directory"])) for result in results)
        )
