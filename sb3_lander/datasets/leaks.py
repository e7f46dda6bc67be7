"""Finds observation columns that hold the action or its outcome."""

import itertools
import re
from collections.abc import Iterator

import numpy as np

from .accounting import Rows
from .episodes import find_ends
from .options import Refusal, map_columns

_SAMPLE_ROWS, _MIN_ROWS, _LEAK_CORRELATION = 2000, 20, 0.9999
_LAG_NAME = re.compile(r"(?i)prev|last|lag|yesterday|before|ago|old")
_CHANGE_NAME = re.compile(r"(?i)change|delta|diff")


def _compute_correlations(values: np.ndarray, rewards: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each column's absolute correlation with `rewards`, after subtracting the mean of each group."""
    residuals = np.column_stack([values, rewards])
    scale = np.linalg.norm(residuals, axis=0)
    for group in np.unique(groups):
        residuals[groups == group] -= residuals[groups == group].mean(0)
    norms = np.linalg.norm(residuals, axis=0)
    residuals /= np.where(norms > 1e-9 * scale, norms, np.inf)
    return np.asarray(np.abs(residuals[:, -1] @ residuals[:, :-1]))


def _find_recodings(values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Mark the columns that are a monotonic function of `targets`, or a relabeling of their few distinct values."""
    order = np.argsort(targets)
    changes, is_tie = np.diff(values[order], axis=0), np.diff(targets[order]) == 0
    is_monotonic = (changes[~is_tie] > 0).all(0) | (changes[~is_tie] < 0).all(0)
    is_relabeling = (changes[~is_tie] != 0).all(0) & (is_tie.mean() > 0.8)
    return np.asarray((changes[is_tie] == 0).all(0) & (is_monotonic | is_relabeling) & (~is_tie).any())


def _sample_rows(indices: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Sample evenly, and also among the rare `targets`, such as sparse rewards. Return none if those are too few."""
    sample = indices[:: len(indices) // _SAMPLE_ROWS + 1]
    rare = indices[targets[indices] != np.quantile(targets[sample], 0.5, method="lower")]
    return np.union1d(sample, rare[:: len(rare) // _SAMPLE_ROWS + 1]) if len(rare) >= 3 else sample[:0]


def _iter_same_row_leaks(rows: Rows, valid: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
    observations, actions, rewards = rows.arrays["observations"], rows.arrays["action"], rows.arrays.get("reward")
    if rewards is not None and len(sample := _sample_rows(valid, rewards)):
        values, groups = observations[sample].astype(float), actions[sample]
        is_leak = _compute_correlations(values, rewards[sample], groups * 0) > _LEAK_CORRELATION
        if len(np.unique(groups)) <= len(groups) / 10:
            is_leak |= _compute_correlations(values, rewards[sample], groups) > _LEAK_CORRELATION
        yield is_leak | _find_recodings(values, rewards[sample]), "determines the reward of its row"
    if len(sample := _sample_rows(valid, actions)):
        yield _find_recodings(observations[sample].astype(float), actions[sample]), "restates the action of its row"


def _iter_total_leaks(rows: Rows, continued: np.ndarray, names: list[str]) -> Iterator[tuple[np.ndarray, str]]:
    """A total of the earlier rewards, such as cash, is no leak. One that includes the row's own reward is."""
    observations, rewards = rows.arrays["observations"], rows.arrays["reward"]
    if not len(sample := _sample_rows(continued, rewards)):
        return
    changes = observations[sample + 1].astype(float) - observations[sample]
    with_own, with_next = (
        _compute_correlations(changes, rewards[sample + offset], sample * 0) > _LEAK_CORRELATION for offset in (0, 1)
    )
    yield with_next & ~with_own, "is a running total that includes the reward of its row"
    # Cash changes by each reward as a return-to-go does, but the latter ends at the last reward.
    is_continued = np.zeros(len(rows), bool)
    is_continued[continued] = True
    lasts = np.flatnonzero(~is_continued)[:_SAMPLE_ROWS]
    if len(lasts) >= 3 and rewards[lasts].any():
        ends_at_reward = np.isclose(observations[lasts], rewards[lasts, None], 1e-3).all(0)
        yield ends_at_reward & with_own, "is the sum of the rewards from its row on"
    if len(constant := np.flatnonzero(~changes.any(0))):
        starts = np.flatnonzero(~np.roll(is_continued, 1))
        returns, is_leak = np.add.reduceat(rewards, starts)[:_SAMPLE_ROWS], np.zeros(len(names), bool)
        is_leak[constant] = np.isclose(observations[starts[:_SAMPLE_ROWS]][:, constant], returns[:, None], 1e-3).all(0)
        yield is_leak & (len(np.unique(returns)) >= 3), "is the return of its episode"


def _iter_next_row_leaks(rows: Rows, continued: np.ndarray, names: list[str]) -> Iterator[tuple[np.ndarray, str]]:
    sample = continued[:: len(continued) // _SAMPLE_ROWS + 1]
    current, following = (np.ascontiguousarray(rows.arrays["observations"][sample + offset].T) for offset in (0, 1))
    by_next_values = {values.tobytes(): name for name, values in zip(names, following, strict=True)}
    for index, (name, values) in enumerate(zip(names, current, strict=True)):
        other = by_next_values.get(values.tobytes(), name)
        is_copy = other != name and not _LAG_NAME.search(other) and (values != following[index]).any()
        if is_copy and len(np.unique(values)) > 2:  # one-hot days also shift
            yield np.arange(len(names)) == index, f"equals `{other}` of the next row"
        # A velocity equals the next change too, so only a name that says `change` counts.
        if _CHANGE_NAME.search(name) and np.ptp(values):
            tolerance = 1e-3 * np.abs(values).max()
            if (is_match := (np.abs(np.abs(following - current) - np.abs(values)) <= tolerance).all(1)).any():
                yield np.arange(len(names)) == index, f"is the change of `{names[is_match.argmax()]}` to the next row"


def check_leaks(rows: Rows, value_columns: list[str]) -> None:
    """Ask about an observation that holds its row's action or reward, or an observation of the next row."""
    names, is_valid = list(dict.fromkeys(value_columns)), rows.arrays["is_valid"]
    if len(names) < 2 or is_valid.sum() < _MIN_ROWS:
        return
    continued = np.flatnonzero(~find_ends(rows) & is_valid & np.roll(is_valid, -1))
    searches = [_iter_same_row_leaks(rows, np.flatnonzero(is_valid))]
    if len(continued) >= _MIN_ROWS // 2:
        searches += [_iter_total_leaks(rows, continued, value_columns)] * ("reward" in rows.arrays)
        searches += [_iter_next_row_leaks(rows, continued, value_columns)]
    for is_leak, problem in itertools.chain(*searches):
        if is_leak.any():
            name = value_columns[is_leak.argmax()]
            problem = f"`{name}` {problem}, so it may not have been known when the action was chosen"
            raise Refusal(problem, map_columns(ignore=[name]), map_columns(observations=names))
