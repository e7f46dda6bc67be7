"""Segments ordered rows into episodes, and decides which terminated and which were truncated."""

from typing import NamedTuple

import numpy as np

from .accounting import Rows
from .columns import END_FLAGS
from .options import Ends, LogOptions, Refusal
from .times import DAY, infer_unix_unit, parse_duration

_ENDS_FIXES = {"ends": "terminated"}, {"ends": "truncated"}


class Segmentation(NamedTuple):
    """Episode i has the rows `starts[i]:stops[i]`.

    :param has_dropped_row: whether the row at `stops[i]` only gives the episode's final observation
    :param observations: each episode's observations and its final one, end to end
    """

    starts: np.ndarray
    stops: np.ndarray
    terminated: np.ndarray
    has_dropped_row: np.ndarray
    observations: np.ndarray
    gap_count: int


def _find_discontinuities(rows: Rows) -> np.ndarray:
    """Mark each row whose next observation is not the following row's observation."""
    mask = np.zeros(len(rows), bool)
    if "next_observations" in rows.arrays:
        current, following = (
            rows.arrays[role].reshape(len(rows), -1) for role in ("observations", "next_observations")
        )
        unequal = np.flatnonzero((current[1:] != following[:-1]).any(1))
        mask[unequal] = ~np.isclose(current[unequal + 1], following[unequal], 1e-4, 0).all(1)
    return mask


def _find_reset_steps(rows: Rows, is_discontinuous: np.ndarray, reset_steps: bool | None) -> np.ndarray:
    """Mark the steps that a Gymnasium vector env spends on resets: one after each end, with a reward of 0."""
    flags, mask = rows.get_flags(*END_FLAGS), np.zeros(len(rows), bool)
    mask[1:] = flags[:-1] & (np.diff(rows.arrays["env"]) == 0 if "env" in rows.arrays else True)
    if reset_steps is not None or not len(indices := np.flatnonzero(mask)):
        return mask & bool(reset_steps)
    rewards, has_next = rows.arrays.get("reward", np.zeros(len(rows))), "next_observations" in rows.arrays
    if rewards[indices].any() or flags[indices].any() or is_discontinuous[indices - 1].any():
        return mask & False
    chance_of_zeros = (((rewards[~mask] == 0).sum() + 1) / ((~mask).sum() + 1)) ** len(indices)
    if rewards[0] and chance_of_zeros < (0.1 if has_next else 1e-4):
        return mask
    # A reset step leads from a final observation to one that resembles the log's first.
    observations = rows.arrays["observations"].reshape(len(rows), -1)
    following = (
        rows.arrays["next_observations"][indices] if has_next else observations[np.minimum(indices + 1, len(rows) - 1)]
    )
    scale = np.nanstd(observations[:10_000].astype(float), 0) + 1e-12
    before, after = (
        np.nanmean(np.abs(part.reshape(len(indices), -1) - observations[0].astype(float)) / scale)
        for part in (observations[indices], following)
    )
    if after < 0.25 * before and (has_next or len(indices) >= 10):
        return mask
    if has_next and after < 1.2 * before:
        problem = "each episode starts at the previous one's final observation, as a vector env's reset steps do"
        raise Refusal(problem, {"reset_steps": True}, {"reset_steps": False})
    return mask & False


def _count_missing_steps(rows: Rows, is_end: np.ndarray) -> np.ndarray:
    """Return how many steps are missing after each row, if the steps or times are evenly spaced."""
    counts = np.zeros(len(rows), int)
    role = "step" if "step" in rows.arrays else "time"
    if role not in rows.arrays or (role == "time" and "next_observations" in rows.arrays):
        return counts
    keys = rows.arrays[role]
    if role == "time" and keys.min() > DAY and not (keys % 60).any():
        days = keys // DAY + 3  # since a Monday
        if np.ptp(days) > 7 and (days % 7 < 5).all():  # a log of working days
            keys = keys - days // 7 * 2 * DAY
    if (
        len(increments := np.diff(keys)[~is_end[:-1]])
        and (interval := np.quantile(increments, 0.5, method="lower")) > 0
    ):
        is_counter = role == "step" and increments.min() == 1 and not (increments % 1).any()
        if (is_counter and interval == 1) or np.isclose(increments, interval, 0.01).mean() >= 0.6:
            counts[:-1][~is_end[:-1]] = np.maximum(np.round(increments / interval) - 1, 0)
            # Steps that are seconds apart carry the clock of the program that logged them, which also pauses.
            if role == "time" and (unit := infer_unix_unit(keys)) and interval <= 2 * unit:
                counts[counts * interval < 60 * unit] = 0
    return counts


def find_ends(rows: Rows) -> np.ndarray:
    is_end = rows.get_flags(*END_FLAGS)
    is_end[:-1] |= rows.get_flags("first")[1:] | (np.diff(rows.arrays["group"]) != 0)
    if "step" in rows.arrays:
        is_end[:-1] |= np.diff(rows.arrays["step"]) <= 0
    is_end[-1] = True
    return is_end


def _infer_terminated(
    flags: dict[str, np.ndarray], lengths: np.ndarray, time_limit: int | None, ends: Ends
) -> np.ndarray:
    """Return whether each episode terminated. `flags` has the end flags of each episode's last row."""
    if "terminated" in flags and "truncated" in flags:
        return flags["terminated"]
    is_varied = lengths.min() < lengths.max()
    if end_flag := [flags[role] for role in ("terminated", "done") if role in flags]:
        terminated = end_flag[0] & ~flags.get("truncated", np.False_)
    elif "truncated" in flags:
        terminated = ~flags["truncated"]
    elif ends is None and is_varied and lengths.max() != time_limit:
        raise Refusal("its episodes differ in length, and no column says whether they terminated", *_ENDS_FIXES)
    else:
        terminated = np.full(len(lengths), ends == "terminated" or len(lengths) > 1)
    if ends or "truncated" in flags or len(flags) > 1:
        return np.asarray(terminated & (ends != "truncated"))
    # One flag stands for both kinds, even under the name `terminal`. At the time limit, it marks a truncation.
    is_common = lengths.max() > 1 and (lengths == lengths.max()).sum() > max(1, len(lengths) // 10)
    if time_limit is None and is_common and (is_varied or "terminated" not in flags):
        time_limit = int(lengths.max())
    return np.asarray(terminated & (lengths != time_limit))


def _check_final_rewards(rewards: np.ndarray, is_undecided: np.ndarray) -> None:
    """Ask before an inferred truncation drops final rewards that are unlike those of the other steps."""
    final, others = rewards[is_undecided], rewards[~is_undecided]
    if not final.any():
        return
    if len(others):
        is_outlying = np.sqrt(np.mean((final - others.mean()) ** 2)) > 3 * others.std()
        is_new = final.min() < others.min() or final.max() > others.max()
        if not (is_outlying and (is_new or (np.abs(final).sum() > np.abs(others).sum() and np.ptp(rewards)))):
            return
    raise Refusal(
        f"the last rows of {len(final):,} episodes have rewards unlike the other steps', {final.sum():,.8g} in all. "
        "They are kept if the episodes terminated, and dropped for lack of a next observation if they were truncated",
        *_ENDS_FIXES,
    )


def _find_splits(rows: Rows, is_end: np.ndarray, episode_length: int | str | None) -> np.ndarray:
    """Mark the last row of each `episode_length` rows or seconds, counted from the start of its episode."""
    if episode_length is None:
        return np.zeros(len(rows), bool)
    positions = np.arange(len(rows))
    starts = np.maximum.accumulate(np.where(np.roll(is_end, 1), positions, 0))
    if isinstance(episode_length, str):
        if "time" not in rows.arrays:
            problem = (
                f"episode_length is the duration {episode_length}, which needs dates or Unix seconds in columns.time"
            )
            raise Refusal(
                f"{problem}; name that column, or give a row count", {"episode_length": max(len(rows) // 20, 2)}
            )
        positions, episode_length = rows.arrays["time"], parse_duration(episode_length)
    return np.asarray(np.append(np.diff((positions - positions[starts]) // episode_length) != 0, False) & ~is_end)


def segment_rows(rows: Rows, time_limit: int | None, options: LogOptions) -> Segmentation:
    """Segment the rows, and record those that become no transition. `time_limit` is the env's, if known."""
    arrays, has_next = rows.arrays, "next_observations" in rows.arrays
    is_discontinuous, is_end = _find_discontinuities(rows), find_ends(rows)
    is_reset = _find_reset_steps(rows, is_discontinuous, options.reset_steps)
    is_discontinuous &= arrays["is_valid"] & np.roll(arrays["is_valid"], -1)
    if not arrays.keys() & {"episode", "step"}:  # nothing says that the episode continues
        is_end |= is_discontinuous
    is_end = (is_end & ~is_reset) | (np.arange(len(rows)) == len(rows) - 1)
    missing_counts = _count_missing_steps(rows, is_end | is_reset)
    is_gap = (is_discontinuous | (missing_counts > 0)) & ~is_end & ~is_reset

    last_rows = np.flatnonzero(is_end)
    lengths = np.diff(np.cumsum(~is_reset + missing_counts)[last_rows], prepend=0)
    flags = {role: arrays[role][last_rows] for role in END_FLAGS if role in arrays}
    is_split, terminated = _find_splits(rows, is_end, options.episode_length), np.zeros(len(rows), bool)
    is_stream = options.episode_length is not None and not flags
    terminated[last_rows] = _infer_terminated(
        flags, lengths, time_limit, options.ends or ("truncated" if is_stream else None)
    )
    terminated |= is_split & (options.ends == "terminated")

    is_usable = arrays["is_valid"] & ~is_reset
    has_successor = (~(is_end | is_gap) | np.roll(is_reset, -1)) & np.roll(arrays["is_valid"], -1)
    is_transition = is_usable & (terminated | has_successor | has_next)
    is_dropped = is_usable & ~is_transition
    if options.ends is None and "reward" in arrays:
        is_undecided = np.zeros(len(rows), bool)
        is_undecided[last_rows] = _infer_terminated(flags, lengths, time_limit, "terminated")
        _check_final_rewards(arrays["reward"], is_undecided & is_dropped)
    rows.record_dropped(is_reset, "reset steps of a vector env")
    rows.record_dropped(~arrays["is_valid"] & ~is_reset, "a missing or invalid value")
    rows.record_dropped(is_dropped & is_end, "last row of a truncated episode, with no next observation")
    rows.record_dropped(is_dropped & ~is_end, "last row before a gap, with no next observation")

    is_last = is_transition & (is_end | is_gap | is_split | ~np.roll(is_transition, -1))
    lasts = np.flatnonzero(is_last)
    starts = np.flatnonzero(is_transition & np.roll(is_last | ~is_transition, 1))
    # The value of a terminal observation is never used, so without a next one the last is repeated.
    final = arrays["next_observations"][lasts] if has_next else arrays["observations"][lasts + has_successor[lasts]]
    current = arrays["observations"] if is_transition.all() else arrays["observations"][is_transition]
    observations = np.insert(current, np.cumsum(lasts + 1 - starts), final, 0)
    has_dropped_row = (has_successor & ~is_split & np.roll(is_dropped, -1))[lasts]
    return Segmentation(starts, lasts + 1, terminated[lasts], has_dropped_row, observations, int(is_gap.sum()))
