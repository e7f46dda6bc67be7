"""The JSON records that several layers read and write."""

import math
from typing import Any, NotRequired, TypedDict

_ROUNDING_ERROR = 1e-12
type Values = dict[str, Any]  # by names that a config, a plugin or an env chooses
type Summary = Values  # an episode's score, length and outcome, and the numbers that wrappers reported


class EnvDescription(TypedDict):
    id: str
    options: Values
    max_episode_steps: int | None
    action_masks: NotRequired[bool]


class Task(TypedDict):
    """An env and its wrappers. Models and demonstration files store it."""

    env: EnvDescription
    wrappers: dict[str, Values]


class ScoreStatistics(TypedDict):
    """Statistics of the scores of some episodes. `ci95` is Student's interval for their mean."""

    mean: float
    std: float
    episodes: int
    ci95: list[float] | None
    median: float
    outcomes: dict[str, float]  # fractions of the episodes
    metrics: dict[str, float]  # means
    kept: NotRequired[int]  # the number of a source's episodes that passed `keep`


class DroppedRows(TypedDict):
    """The rows of a log that became no transition for one reason, and the sum of their rewards."""

    rows: int
    reward: float


class LogReport(TypedDict):
    """How a log was read. The rows and the reward that were read equal those kept plus those `dropped`."""

    file: str
    columns: dict[str, list[str]]  # by role
    unused_columns: dict[str, str]  # the reason for each
    rows_read: int
    transitions: int
    reward_read: float
    reward_kept: float
    dropped: dict[str, DroppedRows]  # by reason
    skipped_lines: dict[str, int]  # titles, comments and other lines that are not rows, by reason
    episodes: int
    terminated: int
    notes: list[str]


def describe_score(score: float, size: float | None = None) -> str:
    """Format with one decimal, or enough to show three digits of `size`, which defaults to the score."""
    size = abs(score if size is None else size)
    decimals = 2 - math.floor(math.log10(size)) if _ROUNDING_ERROR < size < 10 else 1
    return f"{score:.{decimals}f}"


def describe_statistics(figures: ScoreStatistics) -> str:
    size = max(abs(figures["mean"]), figures["std"])
    mean, std, *interval_bounds = (
        describe_score(value, size) for value in (figures["mean"], figures["std"], *(figures["ci95"] or ()))
    )
    interval = "95% interval {} to {}, ".format(*interval_bounds) if interval_bounds else ""
    text = f"{mean} ({interval}spread {std}, {figures['episodes']:,} episodes)"
    rates = ", ".join(f"{name} {rate:.1%}" for name, rate in figures["outcomes"].items() if rate)
    return f"{text}; {rates}" if rates else text
