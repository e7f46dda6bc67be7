"""Puts a log's rows in order, and removes duplicates and a buffer's unfilled rows."""

import contextlib
import re
from collections.abc import Iterator

import numpy as np

from ..core.errors import UserError
from ..core.records import Values
from .accounting import Rows
from .columns import END_FLAGS, ColumnMapping, normalize_name
from .numbers import Column
from .options import LogOptions, Refusal, as_list, map_columns
from .tables import Table
from .times import DAY, parse_times
from .values import encode_ids, is_id_column

_PLAUSIBLE_ZERO_ROWS = 10
_COUNTER_NAME = re.compile(
    r"unnamed\d+|index|indexlevel0|row|(global|total)steps?|day|week|period|round|turn|tick|frame"
)


def _drop_unfilled_rows(rows: Rows) -> None:
    """Drop the trailing rows in which every value is 0. A few of them can be real steps of a discrete env."""
    arrays = [array for role, array in rows.arrays.items() if role not in ("index", "is_valid", "episode", "env")]
    if any(array[-1].any() for array in arrays):
        return
    filled = np.flatnonzero(np.any([array.reshape(len(rows), -1).any(1) for array in arrays], 0))
    if len(filled):
        longest_earlier_run = np.diff(filled, prepend=-1).max() - 1
        is_continuous = not longest_earlier_run and (rows.arrays["observations"] % 1).any()
        if len(rows) - 1 - filled[-1] > (1 if is_continuous else max(_PLAUSIBLE_ZERO_ROWS, 2 * longest_earlier_run)):
            rows.drop(np.arange(len(rows)) > filled[-1], "unfilled rows of a buffer")


def _group_rows(rows: Rows) -> bool:
    """Make each env's and episode's rows adjacent, and number them as `group`. Return whether they were apart."""
    envs, episodes = (rows.arrays.get(role, np.zeros(len(rows), int)) for role in ("env", "episode"))
    rows.arrays["group"] = groups = envs * (episodes.max() + 1) + episodes  # each env may count its episodes from 0
    if is_scattered := bool((np.diff(groups) < 0).any()):
        _, first_rows, indices = np.unique(groups, return_index=True, return_inverse=True)
        rows.arrays["group"] = envs * len(rows) + first_rows[indices]
        rows.reorder(np.argsort(rows.arrays["group"], kind="stable"))
    return is_scattered


def _compare_rows(rows: Rows, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    is_equal = np.ones(len(first), bool)
    for role, array in rows.arrays.items():
        if role != "index" and len(first):
            is_equal &= (array[first] == array[second]).reshape(len(first), -1).all(1)
    return is_equal


def _drop_duplicates(rows: Rows, indices: np.ndarray) -> None:
    rows.drop(np.isin(np.arange(len(rows)), indices), "duplicates of another row")


def _sort_rows(rows: Rows, role: str, table: Table, name: str, is_trusted: bool) -> bool:
    """Order each group by `role`. Return whether the order changed.

    :param is_trusted: False for a number that is merely named `time`, which may be a duration or an hour of the day
    """
    keys, groups = rows.arrays[role], rows.arrays["group"]
    increments, is_same_group = np.diff(keys), np.diff(groups) == 0
    if not len(drops := np.flatnonzero(is_same_group & (increments <= 0))):
        return False
    is_flagged = rows.get_flags(*END_FLAGS)[drops] | rows.get_flags("first")[drops + 1]
    is_repeat = (increments[drops] == 0) & _compare_rows(rows, drops, drops + 1)
    is_repeat &= ~is_flagged | (keys[drops] > keys.min())  # episodes of one step may be equal
    restarts = is_flagged | ((keys[drops + 1] == keys.min()) & (increments[drops] < 0) & (role == "step"))
    is_restarting = (restarts | is_repeat).all() and np.median(increments[is_same_group]) >= 0

    order = np.lexsort((keys, groups))
    ties = np.flatnonzero((np.diff(keys[order]) == 0) & (np.diff(groups[order]) == 0))
    conflicts = ties[~_compare_rows(rows, order[ties], order[ties + 1])]
    # Without ids, equal rows may be the same step of two episodes.
    is_counter_of_episodes = is_restarting and "episode" not in rows.arrays and (role == "step" or not is_trusted)
    if not len(conflicts) and not (is_counter_of_episodes and (len(ties) or is_flagged.all())):
        is_reversed = (increments[is_same_group] < 0).all()
        if not (is_trusted or is_reversed):
            problem = f"{table.locate(rows.arrays['index'][drops[0] + 1])} is out of order by `{name}`"
            raise Refusal(problem, map_columns(**{role: name}), map_columns(ignore=[name]))
        rows.reorder(order)
        _drop_duplicates(rows, ties + 1)
        return bool((np.diff(order) < 0).any())
    if role == "time" and not (increments[drops] < 0).any():  # a clock that is coarser than the steps
        return False
    if is_restarting:  # each restart of the counter begins an episode
        _drop_duplicates(rows, drops[is_repeat] + 1)
        return False
    first, second = (table.locate(index) for index in rows.arrays["index"][order[conflicts[0] + np.arange(2)]])
    raise Refusal(
        f"{first} and {second} differ, but have the same `{name}` and episode, so their order is unknown; "
        "remove one, name an `episode` or `env` column that separates them, or keep the file's order",
        map_columns(ignore=[name]),
        *[map_columns(step=name, time=None)] * (role == "time" and table.columns[name].kind == "numbers"),
    )


def _check_single_stream(rows: Rows, table: Table, mapping: ColumnMapping, options: LogOptions) -> None:
    """Rows with equal times may come from several machines or stores, which an id column then tells apart."""
    times = np.unique(rows.arrays["time"], return_inverse=True)[1]
    if rows.arrays.keys() & {"episode", "env"} or times.max() + 1 > len(rows) * 0.6:
        return
    for name in (*mapping.unused, *mapping.get_names("observations")):
        if (
            name in table.columns
            and name not in (options.columns.ignore or ())
            and is_id_column(name, table.columns[name])
        ):
            try:
                ids = encode_ids(table, name)[rows.arrays["index"]]
            except Refusal:
                continue
            if ids.max() < len(rows) / 2 and len(np.unique(times * (ids.max() + 1) + ids)) == len(rows):
                problem = f"each time has one row per `{name}`, so the log may interleave several streams"
                raise Refusal(problem, map_columns(env=name), map_columns(ignore=[name]))


def _is_unsorted_counter(rows: Rows, column: Column) -> bool:
    """Return whether a column numbers the rows of each group, and often decreases. A weekday wraps around rarely."""
    values, groups = column.values[rows.arrays["index"]], rows.arrays["group"]
    if values.ndim > 1 or (is_same_group := np.diff(groups) == 0).sum() < 10:
        return False
    if (values[1:] < values[:-1])[is_same_group].mean() <= 0.25:
        return False
    return bool(np.diff(values[np.lexsort((values, groups))])[is_same_group].all())


def _check_grouping(rows: Rows, mapping: ColumnMapping, is_scattered: bool) -> None:
    """Without a step, time or next observation, refuse rows whose episodes cannot be put together again."""
    arrays, flags = rows.arrays, rows.get_flags(*END_FLAGS, "first")
    file_order = np.argsort(arrays["index"], kind="stable") if is_scattered else slice(None)
    for role in "action", "reward":
        if role in arrays and (is_scattered or (role == "reward" and flags.sum() > 2)) and len(rows) >= 20:
            changes = np.diff(arrays[role][file_order])
            if changes.min() * changes.max() >= 0 and np.count_nonzero(changes) > (0 if is_scattered else 10):
                raise UserError(f"it is sorted by {role}, so the order of its steps is lost; add a `step` column")
    if is_scattered and "episode" in arrays and not flags.any():
        block_count = np.count_nonzero(np.diff(arrays["group"][file_order])) + 1
        if len(rows) >= 3 * block_count and block_count > np.count_nonzero(np.diff(arrays["group"])) + 1:
            name = mapping.roles["episode"][0]
            raise Refusal(
                f"the ids in `{name}` recur in separate blocks of rows. If runs were appended, give each episode an id "
                "of its own. If each block continues the earlier one, map the ids as streams",
                map_columns(env=name, episode=None),
            )


def _iter_order_refusals(
    rows: Rows, table: Table, mapping: ColumnMapping, options: LogOptions
) -> Iterator[tuple[str, Values, Values]]:
    """Yield each date or counter column that is out of order, the fix that sorts by it, and the fix that does not."""
    observations, is_same_group = mapping.roles["observations"], np.diff(rows.arrays["group"]) == 0
    names = mapping.unused.keys() - as_list(options.columns.ignore) | {*observations * mapping.is_by_elimination}
    for name, column in table.columns.items():
        if name in names and column.kind == "dates" and column.text is not None:
            with contextlib.suppress(Refusal):
                times = parse_times(name, column.text, options.day_first)[rows.arrays["index"]]
                if times.max() > DAY and (np.diff(times)[is_same_group] < 0).any():
                    yield name, map_columns(time=name), map_columns(ignore=[name])
        elif name in names and _COUNTER_NAME.fullmatch(normalize_name(name)) and _is_unsorted_counter(rows, column):
            if name in mapping.unused:
                yield name, map_columns(step=name), map_columns(ignore=[name])
            else:
                yield name, map_columns(step=name, observations=observations), map_columns(observations=observations)


def _check_file_order(rows: Rows, table: Table, mapping: ColumnMapping, options: LogOptions) -> None:
    """Without a step or time column, look for signs that the file's order is not the order of the steps."""
    flags, is_same_group = rows.get_flags(*END_FLAGS), np.diff(rows.arrays["group"]) == 0
    group_count = (~is_same_group).sum() + 1
    first_row_ends, last_row_ends = (flags[1:] & ~is_same_group).sum(), (flags[:-1] & ~is_same_group).sum()
    # A reset step may follow the flag under the same id, so only an earlier flag is out of order.
    early_ends, problem = (flags[:-2] & is_same_group[:-1] & is_same_group[1:]).sum(), None
    is_ending_early = flags.sum() <= group_count and early_ends > max(group_count / 3, 2)
    if first_row_ends > max(2 * last_row_ends, (group_count - 1) / 2, 1):
        problem = "its episodes end in their first row; sort it from the oldest row on, or add a `step` column"
    elif rows.arrays.keys() & {"episode", "next_observations"} == {"episode"} and is_ending_early:
        problem = "its episodes continue after their end flags, so its rows are shuffled; add a `step` column"
    for name, sorting_fix, other_fix in _iter_order_refusals(rows, table, mapping, options):
        raise Refusal(f"the rows are not in the order of `{name}`", sorting_fix, *[other_fix] * (not problem))
    if problem:
        raise UserError(problem)


def order_rows(rows: Rows, table: Table, mapping: ColumnMapping, options: LogOptions) -> list[str]:
    """Order `rows` in place by env, episode, and step or time. Return notes for the report."""
    _drop_unfilled_rows(rows)
    is_scattered = _group_rows(rows)
    if not (roles := [role for role in ("step", "time") if role in rows.arrays]):
        _check_file_order(rows, table, mapping, options)
        if "next_observations" not in rows.arrays:
            _check_grouping(rows, mapping, is_scattered)
        return []
    if roles == ["time"]:
        _check_single_stream(rows, table, mapping, options)
    role = "time" if roles == ["step", "time"] and options.columns.time and "episode" not in rows.arrays else roles[0]
    name = mapping.roles[role][0]
    is_date = table.columns[name].kind == "dates" and rows.arrays[role].max() > DAY
    is_trusted = role == "step" or bool(options.columns.time) or is_date or rows.arrays[role].min() > 1e7
    return [f"rows sorted by {name}"] if _sort_rows(rows, role, table, name, is_trusted) else []
