"""Converts each column as its role requires."""

import contextlib
import copy

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.errors import UserError
from ..core.records import Values
from .accounting import Rows
from .columns import END_FLAGS, ColumnMapping, normalize_name
from .numbers import Column
from .options import LogOptions, Refusal, map_columns
from .tables import Table
from .times import parse_times

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_TRUE_WORDS = pa.array(["1", "1.0", "true", "t", "yes", "y", "x", "wahr", "vrai", "verdadero"])
_FALSE_WORDS = pa.array(["0", "0.0", "false", "f", "no", "n", "falsch", "faux", "falso"])


def skip_totals_row(table: Table) -> None:
    """Remove the last row if most of its numbers are the sums of those above, as a spreadsheet adds them."""
    columns = (column.values for column in table.columns.values() if column.values.ndim == 1)
    summable = [values for values in columns if np.isfinite(values[-1]) and np.count_nonzero(values[:-1]) > 2]
    sum_count = sum(abs(values[:-1].sum() - values[-1]) < 1e-3 * abs(values[-1]) for values in summable)
    if sum_count > max(len(summable) / 2, 1):
        table.skipped_lines["totals"] += 1
        for name, column in table.columns.items():
            text = None if column.text is None else column.text[:-1]
            table.columns[name] = copy.replace(column, values=column.values[:-1], text=text)


def encode_ids(table: Table, name: str) -> np.ndarray:
    """Number the distinct ids by first appearance. Text is compared as text, so long ids stay exact."""
    column = table.columns[name]
    if column.text is None:
        values = column.values.ravel()
        is_rounded = values.dtype.kind == "f" and (np.abs(values) > 2.0 ** (np.finfo(values.dtype).nmant + 1)).any()
        encoded = pa.array(values, from_pandas=True).dictionary_encode()
    else:
        encoded = column.text.combine_chunks().dictionary_encode()
        ids = pc.replace_substring_regex(pc.utf8_trim_whitespace(encoded.dictionary), r"^(\d+)\.0+$", r"\1")
        is_rounded = pc.any(
            pc.match_substring_regex(ids, r"^\d[.,]\d{1,5}[eE]\+[1-9]\d$|^\d\.\d+e\+(1[6-9]|[2-9]\d)$")
        ).as_py()
        is_missing = pc.is_in(pc.utf8_lower(ids), pa.array(["", "nan", "null", "n/a", "#n/a"]))
        encoded = pc.if_else(is_missing, None, ids).dictionary_encode().take(encoded.indices)
    if is_rounded:
        problem = f"the ids in `{name}` were rounded to floats, so some may have merged; save them as integers or text"
        raise Refusal(problem, map_columns(ignore=[name]))
    codes = np.asarray(encoded.indices.fill_null(-1), np.int64)
    if (is_empty := codes < 0).any():
        # With merged cells, each id stands once, in its first row.
        if is_empty[0] or (~is_empty).sum() > len(encoded.dictionary):
            raise Refusal(f"{table.locate(int(is_empty.argmax()))}: `{name}` is empty", map_columns(ignore=[name]))
        return np.maximum.accumulate(codes)
    return codes


class _Converter:
    def __init__(self, table: Table, options: LogOptions, row_count: int) -> None:
        self.table, self.options, self.is_valid = table, options, np.ones(row_count, bool)

    def build_cell_refusal(self, name: str, is_invalid: np.ndarray, expected: str, *fixes: Values) -> Refusal:
        index, count = int(is_invalid.argmax()), int(is_invalid.sum())
        cell = self.table.columns[name].get_cell(index)
        problem = f"{self.table.locate(index)}: `{name}` must be {expected}, got {cell!r:.60}"
        return Refusal(problem + (f" (one of {count:,} such rows)" if count > 1 else ""), *fixes)

    def get_numbers(self, name: str, *, is_droppable: bool = True, is_ignorable: bool = True) -> np.ndarray:
        if (column := self.table.columns[name]).error:
            raise column.error
        values = column.values
        if values.dtype.kind == "f" and not float(max(values.max(), -values.min())) <= _FLOAT32_MAX:
            is_finite = (np.abs(values) <= np.float64(_FLOAT32_MAX)).reshape(len(values), -1).all(1)
            is_droppable &= bool(is_finite.any())
            if not (is_droppable and self.options.drop_invalid_rows):
                fixes = [{"drop_invalid_rows": True}] * is_droppable + [map_columns(ignore=[name])] * is_ignorable
                expected = "a finite number" if values.ndim == 1 else f"{values[0].size} finite numbers"
                raise self.build_cell_refusal(name, ~is_finite, expected, *fixes)
            self.is_valid &= is_finite
        return values

    def get_scalars(self, name: str, *, is_droppable: bool = True, is_ignorable: bool = True) -> np.ndarray:
        if (values := self.table.columns[name].values).size != len(values):
            problem = f"`{name}` must hold one number per row, got the shape {values.shape}"
            raise Refusal(problem, *[map_columns(ignore=[name])] * is_ignorable)
        return self.get_numbers(name, is_droppable=is_droppable, is_ignorable=is_ignorable).ravel()

    def get_flags(self, name: str) -> np.ndarray:
        column = self.table.columns[name]
        if column.text is not None and not column.error and np.isnan(column.values).any():
            words = pc.utf8_lower(pc.utf8_trim(column.text.fill_null(""), "[] "))
            is_set = np.asarray(pc.is_in(words, _TRUE_WORDS))
            # An empty cell is a cleared flag only if no cell spells one out.
            if any((is_set | np.asarray(pc.is_in(words, cleared))).all() for cleared in (_FALSE_WORDS, pa.array([""]))):
                return is_set
        values = self.get_scalars(name, is_droppable=False)
        if (is_invalid := (values != 0) & (values != 1)).any() and len(np.unique(values)) > 4:
            raise self.build_cell_refusal(name, is_invalid, "a flag such as 0 or 1", map_columns(ignore=[name]))
        return np.asarray(values != 0)

    def get_actions(self, name: str, action_names: list[str]) -> np.ndarray:
        column = self.table.columns[name]
        if column.kind == "text" and column.text is not None:
            encoded = column.text.fill_null("").combine_chunks().dictionary_encode()
            labels, indices = (
                encoded.dictionary.to_pylist(),
                {normalize_name(label): index for index, label in enumerate(action_names)},
            )
            if set(map(normalize_name, labels)) <= indices.keys():
                return np.array([indices[normalize_name(label)] for label in labels])[np.asarray(encoded.indices)]
            names = f", or one of {', '.join(action_names)}" if action_names else ""
            raise UserError(f"`{name}` holds text ({', '.join(labels):.100}); write each action's index from 0{names}")
        actions = np.nan_to_num(self.get_scalars(name, is_ignorable=False), posinf=0, neginf=0)
        if (is_invalid := (actions != (integers := actions.astype(np.int64))) | (integers < 0)).any():
            raise self.build_cell_refusal(name, is_invalid, "an integer from 0, because actions are discrete")
        return np.asarray(integers)

    def get_observations(self, names: list[str], dtype: type | None) -> np.ndarray:
        parts = [self.get_numbers(name, is_ignorable=len(names) > 1) for name in names]
        with np.errstate(over="ignore"):  # only in invalid rows
            if len(parts) == 1 and parts[0].ndim > 1:
                return np.asarray(parts[0], dtype)
            return np.concatenate([part.reshape(len(part), -1) for part in parts], 1, dtype=dtype)

    def get_times(self, name: str) -> np.ndarray:
        column = self.table.columns[name]
        if column.kind == "numbers" or column.text is None:
            times = self.get_scalars(name, is_droppable=False).astype(float)
            if times.min() >= 19_000_101 and times.max() <= 21_001_231:
                with contextlib.suppress(Refusal):  # dates such as 20240131
                    text = pa.chunked_array([times]).cast(pa.int64(), safe=False).cast(pa.string())
                    return parse_times(name, pc.replace_substring_regex(text, r"(....)(..)", r"\1-\2-"), None)
            return times
        return parse_times(name, column.text, self.options.day_first)


def _check_reward_alignment(name: str, column: Column, arrays: dict[str, np.ndarray]) -> None:
    """dm_env logs a reward beside the observation that it arrives with, so each episode's first row has none."""
    if column.values.ndim > 1 or not np.isnan(column.values[0]):
        return
    starts = [np.diff(arrays["episode"], prepend=-1) != 0] if "episode" in arrays else []
    starts += [arrays["step"] == arrays["step"][0]] if "step" in arrays else []
    starts += [np.append(True, arrays[role][:-1]) for role in END_FLAGS if role in arrays]
    if any(1 < mask.sum() < len(mask) and np.array_equal(mask, np.isnan(column.values)) for mask in starts):
        raise UserError(
            f"`{name}` is empty in each episode's first row, so it seems to belong to the previous row's action; "
            "move it up by one row, or write 0 in those cells if it does not"
        )


def convert_rows(
    table: Table, mapping: ColumnMapping, options: LogOptions, action_names: list[str], dtype: type | None
) -> Rows:
    """Return one array per role. A cost is subtracted from `reward`, and observations get `dtype` unless it is None."""
    action_name = mapping.roles["action"][0]
    converter = _Converter(table, options, row_count := len(table.columns[action_name].values))
    arrays = {"index": np.arange(row_count), "action": converter.get_actions(action_name, action_names)}
    for role, names in mapping.roles.items():
        if role in ("observations", "next_observations"):
            arrays[role] = converter.get_observations(names, dtype)
        elif role in (*END_FLAGS, "first"):
            arrays[role] = converter.get_flags(names[0])
        elif role in ("episode", "env"):
            arrays[role] = encode_ids(table, names[0])
        elif role == "step":
            arrays[role] = converter.get_scalars(names[0], is_droppable=False).astype(float)
        elif role == "time" and ("step" not in mapping.roles or options.columns.time or options.episode_length):
            arrays[role] = np.sum([converter.get_times(name) for name in names], 0)
    for name, sign in mapping.get_reward_signs().items():
        _check_reward_alignment(name, table.columns[name], arrays)
        rewards = sign * converter.get_scalars(name, is_ignorable=False).astype(float)
        arrays["reward"] = arrays.get("reward", 0.0) + np.where(np.abs(rewards) <= _FLOAT32_MAX, rewards, 0.0)
    if "next_observations" in arrays and arrays["next_observations"].shape != arrays["observations"].shape:
        problem = "the next observations and the observations differ in size"
        raise Refusal(problem, map_columns(ignore=mapping.roles["next_observations"]))
    if not converter.is_valid.any():
        raise UserError("every row has a missing or invalid value")
    return Rows(arrays | {"is_valid": converter.is_valid})


def is_id_column(name: str, column: Column) -> bool:
    return column.kind == "text" or (
        column.kind == "numbers" and column.values.ndim == 1 and name.lower().endswith("_id")
    )
