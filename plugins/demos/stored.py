"""Sources that read recorded episodes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import gymnasium as gym
from pydantic import PositiveInt

from sb3_lander import Episode, LogColumns, read_demonstrations, read_minari

_LATER_OPTIONS: dict[str, bool | None] = {"drop_invalid_rows": False, "check_bounds": True}
_LATER_OPTIONS |= dict.fromkeys(("episode_length", "decimal", "day_first", "reset_steps"))


def file(
    env: gym.Env | None,
    seed: int,
    *,
    path: Path,
    episodes: PositiveInt | None = None,
    columns: LogColumns | None = None,
    ends: Literal["terminated", "truncated"] | None = None,
    episode_length: PositiveInt | str | None = None,
    decimal: Literal[".", ","] | None = None,
    day_first: bool | None = None,
    reset_steps: bool | None = None,
    drop_invalid_rows: bool = False,
    check_bounds: bool = True,
) -> list[Episode]:
    """A file from `sb3-lander demos`, or a log as CSV, Parquet, JSON Lines, .npz or HDF5; or its first `episodes`.

    :param columns: the roles that the column names do not show: observations, action, reward, cost, time, ignore, ...
    :param ends: whether the episodes terminated or were truncated, where the log does not say
    :param episode_length: split a stream after this many rows, or after a duration such as `1d`
    :param decimal: the decimal mark, where a number such as 1.024 is ambiguous
    :param day_first: whether 01/02/2024 is the first of February
    :param reset_steps: whether the row after each end is a vector env's reset step
    :param drop_invalid_rows: drop a row with a missing or invalid value, and truncate its episode there
    :param check_bounds: refuse observations far outside the env's bounds
    """
    return read_demonstrations(
        path,
        env,
        columns=columns,
        ends=ends,
        episode_length=episode_length,
        decimal=decimal,
        day_first=day_first,
        reset_steps=reset_steps,
        drop_invalid_rows=drop_invalid_rows,
        check_bounds=check_bounds,
    )[:episodes]


def minari(env: gym.Env | None, seed: int, *, path: Path, episodes: PositiveInt | None = None) -> Iterator[Episode]:
    """The Minari dataset in a directory, or its first `episodes`."""
    return read_minari(path, env, episodes=episodes)


file.works_without_env = minari.works_without_env = True  # type: ignore[attr-defined]
file.options_added_later = _LATER_OPTIONS  # type: ignore[attr-defined]
