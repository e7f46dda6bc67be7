"""Fits a log's observation columns to the env."""

import math
from collections.abc import Mapping

import gymnasium as gym
import numpy as np

from ..core.episodes import Observation
from ..core.errors import UserError
from .accounting import Rows
from .columns import ColumnMapping, normalize_name
from .options import LogOptions, Refusal, map_columns
from .tables import Table

type EnvSpace = gym.Space[object]
_SAMPLE_ROWS = 2000


def get_entry_sizes(space: EnvSpace) -> dict[str, int]:
    entries: Mapping[str, EnvSpace] = space.spaces if isinstance(space, gym.spaces.Dict) else {"": space}
    return {
        key: len(entry) if isinstance(entry, gym.spaces.Tuple) else math.prod(entry.shape or ())
        for key, entry in entries.items()
    }


def list_value_columns(table: Table, names: list[str]) -> list[str]:
    """Return the column name of each value in the observation."""
    return [name for name in names for _ in range(math.prod(table.columns[name].values.shape[1:]))]


def list_value_names(table: Table, names: list[str]) -> list[str] | None:
    """Name each value of the observation, as `NAME` or `NAME[INDEX]`. A single array has no names."""
    shapes = {name: table.columns[name].values.shape[1:] for name in names}
    if len(names) == 1 and shapes[names[0]]:
        return None
    return [
        f"{name}[{index}]" if shape else name for name, shape in shapes.items() for index in range(math.prod(shape))
    ]


def match_env_columns(table: Table, mapping: ColumnMapping, space: EnvSpace, options: LogOptions) -> None:
    """Check the observation's size. Sort inferred columns by the keys of a Dict space, in place."""
    names, env_size = mapping.roles["observations"], sum(get_entry_sizes(space).values())
    if len(values := list_value_columns(table, names)) != env_size:
        raise Refusal(
            f"its observations ({', '.join(names):.300}) are {len(values)} numbers, and the env's are {env_size}; "
            "list the env's columns, in its order, in columns.observations",
            *[map_columns(observations=list(dict.fromkeys(values[:env_size])))] * (len(values) > env_size),
        )
    if isinstance(space, gym.spaces.Dict) and options.columns.observations is None:
        keys = sorted(space.spaces, key=len, reverse=True)
        owners = [next((key for key in keys if normalize_name(key) in normalize_name(name)), "") for name in names]
        if "" in owners:
            problem = f"its columns are not named after the env's keys {list(space.spaces)}; list them in that order"
            raise Refusal(problem, map_columns(observations=names))
        order = sorted(range(len(names)), key=lambda index: list(space.spaces).index(owners[index]))
        for role in "observations", "next_observations":
            if role in mapping.roles and getattr(options.columns, role) is None:
                mapping.roles[role] = [mapping.roles[role][index] for index in order]


def check_bounds(rows: Rows, value_columns: list[str], space: EnvSpace, options: LogOptions) -> None:
    """Ask about columns that fit a Box only in another order, and about values far outside its bounds."""
    values = rows.arrays["observations"].reshape(len(rows), -1)
    values = values if rows.arrays["is_valid"].all() else values[rows.arrays["is_valid"]]
    boxes = space.spaces.values() if isinstance(space, gym.spaces.Dict) else [space]
    low, high = (
        np.concatenate([
            np.broadcast_to(np.ravel(getattr(box, bound, default)), size)
            for box, size in zip(boxes, get_entry_sizes(space).values(), strict=True)
        ]).astype(float)
        for bound, default in (("low", -np.inf), ("high", np.inf))
    )  # fmt: skip
    lower, upper = np.quantile(values[:: len(values) // _SAMPLE_ROWS + 1].astype(float), [0.05, 0.95], 0)
    fits = (lower >= low) & (upper <= high)
    is_order_inferred = options.columns.observations is None and len(set(value_columns)) == len(low)
    if is_order_inferred and isinstance(space, gym.spaces.Box) and not fits.all():
        from scipy.optimize import linear_sum_assignment

        fit_matrix = (lower >= low[:, None]) & (upper <= high[:, None])  # by the env's index, then by column
        indices, order = linear_sum_assignment(fit_matrix * (len(low) + 1) + np.eye(len(low)), maximize=True)
        if fit_matrix[indices, order].all():
            raise Refusal(
                f"`{value_columns[fits.argmin()]}` lies outside the bounds of its index in the env's observation, "
                "and another order would fit",
                map_columns(observations=[value_columns[index] for index in order]),
                map_columns(observations=value_columns),
            )
    # Many envs exceed their own bounds a little.
    tolerance = np.where(np.isfinite(high - low), high - low, np.maximum(upper - lower, 1))
    minima, maxima = values.min(0), values.max(0)
    if options.check_bounds and (is_far := (minima < low - tolerance) | (maxima > high + tolerance)).any():
        index = is_far.argmax()
        raise Refusal(
            f"`{value_columns[index]}` ranges from {minima[index]:.6g} to {maxima[index]:.6g}, far outside the env's "
            f"bounds of {low[index]:.6g} to {high[index]:.6g} at index {index}; check its units",
            {"check_bounds": False},
        )


def convert_observations(values: np.ndarray, space: EnvSpace) -> Observation:
    """Give rows of numbers the structure and dtypes of `space`."""
    sizes, entries = get_entry_sizes(space), {}
    parts = np.split(values.reshape(len(values), -1), np.cumsum(list(sizes.values()))[:-1], 1)
    for key, part in zip(sizes, parts, strict=True):
        entry = space[key] if isinstance(space, gym.spaces.Dict) else space
        entries[key] = array = part.astype(entry.dtype, copy=False).reshape(len(values), *(entry.shape or ()))
        is_exact = array.dtype.kind == "f" or np.array_equal(array.reshape(part.shape), part)
        if not is_exact or not (
            isinstance(entry, gym.spaces.Box) or all(map(entry.contains, (array.min(0), array.max(0))))
        ):
            raise UserError(f"its observations from {part.min():g} to {part.max():g} are not all in the env's {entry}")
    return entries.get("", entries)
