"""Each claim of the paper as a measurement on the runs. docs/paper.md explains the definitions."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sb3_lander.reports.records import Setting, read_settings
from sb3_lander.reports.statistics import (
    WINDOW,
    compute_moving_average,
    compute_table_row,
    compute_test_means,
    compute_training_stds,
    count_demo_episodes,
    count_episodes_to_score,
    count_episodes_to_solve,
)

from .estimates import NOT_REPRODUCED, REPRODUCED, UNDECIDED, Estimate, estimate_mean

type Study = dict[str, dict[str, Setting]]  # by axis, then by value
type Row = tuple[object, ...]
MAIN = "configs"
PAPERS_BEST = {
    "net_arch": "256/128",
    "buffer_size": "80000",
    "batch_size": "32",
    "learning_rate": "0.0001",
    "gamma": "0.99",
    "exploration_initial_eps": "1",
    "exploration_decay": "0.998",
    "exploration_final_eps": "0",
    "target_update_interval": "700",
}
_PLATEAU_FRACTION = 0.9  # of a run's highest 100-episode moving average
_TOLERANCE_FACTORS = np.array([0.75, 1.25])
_SMALL_GAIN = 20  # the standard deviation of one episode's score


def read_study(path: Path) -> Study:
    """Group the results by axis and value. Runs outside the study are those of the `lander` config."""
    study: Study = {}
    for setting in read_settings([path]):
        is_lander = setting.group == "runs"
        setting.label = "lander" if is_lander else setting.label.removeprefix("paper/").strip("[]").replace(", ", "/")
        study.setdefault(MAIN if is_lander else setting.group.split(".")[-1], {})[setting.label] = setting
    return study


def _compute_plateau_episodes(setting: Setting) -> np.ndarray:
    """Return the episode at which each run reaches its plateau, counting demonstration episodes."""
    peaks = [compute_moving_average(run.series["score"])[WINDOW - 1 :].max() for run in setting.runs]
    episodes = map(count_episodes_to_score, setting.runs, _PLATEAU_FRACTION * np.array(peaks), strict=True)
    return np.array(list(episodes)) + count_demo_episodes(setting)


def _check_claim(
    text: str, measure: str, estimate: Estimate, lower_bound: float = -np.inf, upper_bound: float = np.inf
) -> Row:
    return text, measure, estimate, estimate.check_claim(lower_bound, upper_bound)


def _check_main_claims(configs: dict[str, Setting]) -> Iterator[Row]:
    initial, tuned, imitation = configs["initial"], configs["tuned"], configs["imitation"]
    yield _check_claim("Tuned DQN averages 290 or more", "score", estimate_mean(compute_test_means(tuned)), 290)
    std_difference = estimate_mean(compute_training_stds(initial), -compute_training_stds(tuned))
    yield _check_claim("It is more stable than the initial DQN", "std, initial minus tuned", std_difference, 0)
    tuned_plateau, imitation_plateau = _compute_plateau_episodes(tuned), _compute_plateau_episodes(imitation)
    yield _check_claim(
        "It plateaus after about 1,000 episodes", "episodes", estimate_mean(tuned_plateau), *(1000 * _TOLERANCE_FACTORS)
    )
    yield _check_claim(
        "With imitation, after about 500", "episodes", estimate_mean(imitation_plateau), *(500 * _TOLERANCE_FACTORS)
    )
    yield _check_claim(
        "Imitation plateaus sooner", "episodes saved", estimate_mean(tuned_plateau, -imitation_plateau), 0
    )
    yield _check_claim("Imitation reaches 280 or more", "score", estimate_mean(compute_test_means(imitation)), 280)
    zone_scores = compute_test_means(configs["tuned_no_fly"]), -compute_test_means(configs["initial_no_fly"])
    loss_difference = estimate_mean(compute_test_means(initial), -compute_test_means(tuned), *zone_scores)
    yield _check_claim(
        "With the zone, tuned loses less than initial", "score lost, initial minus tuned", loss_difference, 0
    )


def _check_best_value(axis: str, values: dict[str, Setting]) -> Row:
    """The claim fails if any alternative is significantly better, and holds only if all are significantly worse."""
    best = PAPERS_BEST[axis]
    scores = {label: compute_test_means(setting) for label, setting in values.items()}
    differences = {label: estimate_mean(scores[best], -other) for label, other in scores.items() if label != best}
    verdicts = {difference.check_claim(0) for difference in differences.values()}
    verdict = min(verdicts, key=(NOT_REPRODUCED, UNDECIDED, REPRODUCED).index)
    deciding = [label for label, difference in differences.items() if difference.check_claim(0) == verdict]
    alternative = min(deciding, key=lambda label: differences[label].mean)
    return f"The best `{axis}` is {best}", f"score, {best} minus {alternative}", differences[alternative], verdict


def _check_axis_claims(study: Study) -> Iterator[Row]:
    yield from (_check_best_value(axis, study[axis]) for axis in PAPERS_BEST)
    net_scores = {label: compute_test_means(setting) for label, setting in study["net_arch"].items()}
    wider = estimate_mean(net_scores["256/128"], -net_scores["128/64/32"])
    yield _check_claim("Width helps more than depth", "score, 256/128 minus 128/64/32", wider, 0)
    gain = estimate_mean(net_scores["512/256"], -net_scores["256/128"])
    yield _check_claim("512/256 gains little", "score, 512/256 minus 256/128", gain, upper_bound=_SMALL_GAIN)

    solved = {label: np.isfinite(count_episodes_to_solve(setting)) for label, setting in study["batch_size"].items()}
    runs = np.concatenate(list(solved.values()))
    verdict = REPRODUCED if runs.all() else UNDECIDED if all(map(any, solved.values())) else NOT_REPRODUCED
    yield "Every batch size solves the task", "runs that solved it", f"{runs.sum()} of {len(runs)}", verdict
    undiscounted = estimate_mean(compute_test_means(study["gamma"]["1"]))
    yield _check_claim("A `gamma` of 1 diverges", "score", undiscounted, upper_bound=0)

    small, large = (study["exploration_initial_eps"][label] for label in ("0.2", "1"))
    episodes_saved = estimate_mean(_compute_plateau_episodes(large), -_compute_plateau_episodes(small))
    yield _check_claim("A smaller initial epsilon converges sooner", "episodes saved by 0.2", episodes_saved, 0)
    score_difference = estimate_mean(compute_test_means(large), -compute_test_means(small))
    yield _check_claim("It also ends worse", "score, 1 minus 0.2", score_difference, 0)


def _format_criteria(setting: Setting) -> Row:
    row = compute_table_row(setting)
    solved = f"{row['solved']} of {row['seeds']}"
    if row["speed"]:
        solved += f", at {row['speed'] + row['demo_episodes']:,.0f}"
    return ", ".join(f"{score:.0f}" for score in compute_test_means(setting)), solved, f"{row['stability']:.0f}"


def _format_config_rows(configs: dict[str, Setting]) -> Iterator[Row]:
    for name, setting in configs.items():
        entered = compute_table_row(setting).get("test/zone_entered")
        steps = np.mean([run.summary["steps"] for run in setting.runs])
        others = (
            estimate_mean(_compute_plateau_episodes(setting)),
            f"{steps / 1e6:.2f}M",
            "" if entered is None else f"{entered:.1%}",
        )
        yield f"`{name}`", estimate_mean(compute_test_means(setting)), *_format_criteria(setting), *others


def build_tables(study: Study) -> list[list[Row]]:
    claims = "claim", "measure", "estimate (95% interval)", "verdict"
    criteria = "score by seed", "solved, at episode", "std"
    axes = [
        (f"`{axis}`" * (not index), f"**{label}**" if label == best else label, *_format_criteria(setting))
        for axis, best in PAPERS_BEST.items()
        for index, (label, setting) in enumerate(study[axis].items())
    ]
    return [
        [claims, *_check_main_claims(study[MAIN])],
        [("config", "score", *criteria, "plateau episode", "steps", "zone entered"), *_format_config_rows(study[MAIN])],
        [claims, *_check_axis_claims(study)],
        [("axis", "value", *criteria), *axes],
    ]
