"""Computes the statistics in a report's table."""

from collections.abc import Callable

import numpy as np
from scipy import stats

from ..core.records import Values, describe_score
from .records import Record, Setting

WINDOW = 100
_RESAMPLE_COUNT = 1000


def compute_moving_average(scores: np.ndarray) -> np.ndarray:
    """Return the trailing mean over `WINDOW` episodes. The first `WINDOW - 1` means cover fewer episodes."""
    sums = np.cumsum(scores, dtype=float)
    sums[WINDOW:] -= sums[:-WINDOW].copy()
    return np.asarray(sums / np.minimum(np.arange(1, len(scores) + 1), WINDOW))


def count_episodes_to_score(run: Record, score: float | None) -> float:
    """Return the episode count at which a full `WINDOW` first has a mean of at least `score`, or infinity."""
    averages = compute_moving_average(run.series["score"])[WINDOW - 1 :]
    reached = np.flatnonzero(averages >= (np.inf if score is None else score))
    return float(reached[0] + WINDOW) if len(reached) else np.inf


def compute_test_means(setting: Setting) -> np.ndarray:
    """Return each run's mean test score."""
    return np.array([run.series["test"].astype(float).mean() for run in setting.runs])


def compute_training_stds(setting: Setting) -> np.ndarray:
    """Return the standard deviation of the last `WINDOW` training scores, for each run that has at least two."""
    return np.array([run.series["score"][-WINDOW:].std(ddof=1) for run in setting.runs if len(run.series["score"]) > 1])


def count_episodes_to_solve(setting: Setting) -> np.ndarray:
    return np.array([count_episodes_to_score(run, run.summary["solved_score"]) for run in setting.runs])


def count_demo_episodes(setting: Setting) -> np.ndarray:
    return np.array([expert["episodes"] if (expert := run.summary["teacher"]) else 0 for run in setting.runs])


def compute_iqm(values: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.asarray(stats.trim_mean(values, 0.25, axis=axis))


def _bootstrap_interval(samples: list[np.ndarray], statistic: Callable[..., np.ndarray]) -> tuple[float | None, ...]:
    if min(map(len, samples)) < 2:
        return None, None
    batch = max(2_000_000 // sum(map(len, samples)), 1)
    result = stats.bootstrap(samples, statistic, n_resamples=_RESAMPLE_COUNT, batch=batch, method="percentile", rng=0)
    return float(result.confidence_interval.low), float(result.confidence_interval.high)


def _compute_iqm_of_means(*runs: np.ndarray, axis: int) -> np.ndarray:
    return compute_iqm(np.array([run.mean(axis) for run in runs]), 0)


def _average_by_key(mappings: list[dict[str, float]], prefix: str = "") -> dict[str, float]:
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    return {prefix + key: float(np.mean([mapping.get(key, 0.0) for mapping in mappings])) for key in keys}


def compute_table_row(setting: Setting) -> Values:
    """The `seeds_*` interval resamples the runs. The `episodes_*` interval resamples each run's test episodes."""
    runs = setting.runs
    row: Values = {"group": setting.group, "setting": setting.label, "seeds": len(runs)}
    row["missing"] = len(setting.missing)
    if not runs:
        return row
    test_scores = [run.series["test"].astype(float) for run in runs]
    means, solved, stds = compute_test_means(setting), count_episodes_to_solve(setting), compute_training_stds(setting)
    row["reward_iqm"], row["reward_mean"] = float(compute_iqm(means)), float(means.mean())
    row["seeds_low"], row["seeds_high"] = _bootstrap_interval([means], compute_iqm)
    row["episodes_low"], row["episodes_high"] = _bootstrap_interval(test_scores, _compute_iqm_of_means)
    row["solved"] = None if runs[0].summary["solved_score"] is None else int(np.isfinite(solved).sum())
    row["speed"] = float(median) if np.isfinite(median := np.median(solved)) else None
    row["stability"] = float(stds.mean()) if len(stds) else None
    row["demo_episodes"] = float(count_demo_episodes(setting).mean())
    row["training_seconds"] = float(np.mean([run.summary["training_seconds"] for run in runs]))
    row["seed_means"] = " ".join(
        f"{run.summary['seed']}:{describe_score(mean)}" for run, mean in zip(runs, means, strict=True)
    )
    row |= _average_by_key([run.summary["test"]["outcomes"] for run in runs], "outcome/")
    row |= _average_by_key([run.summary["test"]["metrics"] for run in runs], "test/")
    return row | _average_by_key([run.summary["terms"] for run in runs])
