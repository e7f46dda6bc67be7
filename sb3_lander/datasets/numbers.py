"""Parses a column of text cells into numbers, in the formats that people, spreadsheets and `repr` write."""

import contextlib
import math
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .options import DecimalMark, Refusal, map_columns

_MISSING = pa.array(["", "-", "--", "?", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "nat", "\\n"])
_BOOLEANS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_REPR = re.compile(r"\b(?:np|numpy)\.(?:\w+\((?!\[)([^()]*)\)|(true|false)_)|,\s*(?:dtype|device)=[^()]*")
_CONTAINER = re.compile(r"(?:np\.)?(?:array|tensor)\((.*)\)", re.DOTALL)
_CURRENCY = re.compile(r"[$€£¥₹]|\b(?:usd|eur|gbp|chf)\b")
_AMBIGUOUS = r"^[^\d.,]*[1-9]\d{0,2}[.,]\d{3}[^\d.,]*$"  # 1.024 and 1,024
_ACCOUNTING_NEGATIVE = r"^\(\D*(\d{1,3}(,\d{3})+\.\d+|[\d.]+)[^\d,]*\)$"  # (1,024.50)
_NUMBERS = {  # by decimal mark
    mark: re.compile(rf"[-+]?(\d*|[1-9]\d{{0,2}}([{group}\s'\u2019]\d{{3}})+)([{mark}]\d*)?(e[-+]?\d+)?")
    for mark, group in (".,", ",.")
}
_NUMBER_LIKE = re.compile(r"\W*([a-z]{1,3}[\s$]\W*)?\d[\d.,'\s]*(e[-+]?\d+)?\D{0,8}")
_DATE_LIKE = re.compile(
    r"\d{1,4}([-/.])\d\d?\1(\d\d|\d{4}|\d)\b(?!\.).*|\d{4}-\d\d(-\d\dt.*)?|(\d+ days?\b.*|\d\d?:\d\d.*)"
    r"|(\w+,? )?(\d\d?[-. ]+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-. ]+\d.*"
)
_SAMPLE_SIZE = 1000


@dataclass(frozen=True)
class Column:
    """One column or array of a file.

    :param values: NaN where a cell is missing or is not a number
    :param text: the cells as written, if the file stores text
    :param kind: `numbers` also for a column that only looks numeric, so that it is never skipped as text
    :param error: raised if the column is used as numbers
    """

    values: np.ndarray
    text: pa.ChunkedArray | None = None
    kind: Literal["numbers", "text", "dates", "empty"] = "numbers"
    error: Refusal | None = None

    def get_cell(self, index: int) -> object:
        return self.values[index].tolist() if self.text is None else self.text[index].as_py() or ""


def _normalize(cell: str) -> str:
    cell = cell.strip().lower().replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")
    if "(" in cell or "_" in cell:
        cell = _CONTAINER.sub(r"\1", _REPR.sub(r"\1\2", cell))
    return cell


def _parse_number(cell: str, marks: str) -> float:
    """Parse a normalized cell with the first of the decimal `marks` that fits. Return NaN if none does."""
    if cell in _BOOLEANS:
        return _BOOLEANS[cell]
    cell, divisor = re.sub(r"^([-+])\s+", r"\1", _CURRENCY.sub("", cell).strip()), 1
    if cell.startswith("(") and cell.endswith(")"):  # accounting notation
        cell = f"-{cell[1:-1].strip()}"
    elif cell.endswith("-"):
        cell = f"-{cell[:-1]}"
    if cell.endswith("%"):
        cell, divisor = cell[:-1].strip(), 100
    for mark in marks:
        if _NUMBERS[mark].fullmatch(cell) and re.match(r"[-+]?[.,]?\d", cell):
            return float(re.sub(rf"[^-+\de{mark}]", "", cell).replace(",", ".")) / divisor
    return math.nan


def is_value(cell: str) -> bool:
    """Return whether a cell holds a number, a boolean or a vector."""
    cell = _normalize(cell)
    return bool(re.match(r"[\[(][-+\d\s.\[]", cell)) or not math.isnan(_parse_number(cell, ".,"))


def find_decimal_marks(cells: pa.ChunkedArray | pa.Array) -> str:
    """Return the decimal marks that some cell shows unambiguously."""
    cells = cells.filter(pc.invert(pc.match_substring_regex(cells, _AMBIGUOUS)))
    patterns = {
        mark: rf"^[^\w\[(.,]*((\d*|\d{{1,3}}([{group} ]\d{{3}})+)[{mark}]\d+([eE][-+]?\d+)?"
        rf"|\d{{1,3}}([{group}]\d{{3}}){{2,}})[^\d.,]{{0,4}}$"
        for mark, group in (".,", ",.")
    }
    return "".join(
        mark for mark, pattern in patterns.items() if pc.any(pc.match_substring_regex(cells, pattern)).as_py()
    )


def _cast(text: pa.ChunkedArray) -> np.ndarray | None:
    for cell_type in pa.float64(), pa.bool_():
        with contextlib.suppress(pa.ArrowInvalid):
            text[:8].cast(cell_type)  # a cast that fails still visits every cell
            return np.asarray(text.cast(cell_type).cast(pa.float64()))
    return None


def _choose_decimal_mark(name: str, text: pa.ChunkedArray, file_marks: str) -> str:
    """Return the mark with which to read cells such as 1.024, or raise a Refusal."""
    ambiguous = text.filter(pc.match_substring_regex(text, _AMBIGUOUS))
    marks = "".join(mark for mark in ".," if pc.any(pc.match_substring(ambiguous, mark)).as_py())
    if not marks:
        return "."
    if len(own_marks := find_decimal_marks(text)) == 1 and (own_marks in marks or _has_grouping(text)):
        return own_marks
    # In 987, 1.024 the separator probably groups digits, whatever the other columns use.
    has_hundreds = pc.any(pc.match_substring_regex(text, r"^\D*\d{3}\D*$")).as_py()
    if marks == file_marks and not own_marks and not has_hundreds:
        return marks
    problem = f"`{name}` holds {ambiguous[0].as_py()}, which is ambiguous between a decimal and a thousands mark"
    raise Refusal(problem, {"decimal": "."}, {"decimal": ","})


def _has_grouping(text: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, r"\d[.,]\d{3}[.,]\d")).as_py())


def _parse_vectors(cells: list[str]) -> np.ndarray:
    """A vector whose length differs from the median becomes NaN."""
    vectors = [re.findall(r"[^][(),;\s]+", cell) for cell in cells]
    width = sorted(map(len, vectors))[len(vectors) // 2]
    rows = (vector if len(vector) == width else [""] * width for vector in vectors)
    entries = pa.array([entry for row in rows for entry in row], pa.string())
    values = _cast(entries)
    values = np.array([_parse_number(entry, ".") for entry in entries.to_pylist()]) if values is None else values
    return values.reshape(len(cells), width)


def _classify(text: pa.ChunkedArray) -> Literal["numbers", "text", "dates"]:
    """Classify by the majority of a sample of the cells, or of its distinct values."""
    present = text.drop_null()
    sample = present.take(np.linspace(0, len(present) - 1, min(len(present), _SAMPLE_SIZE), dtype=int)).to_pylist()
    cells = {cell: _normalize(cell) for cell in set(sample)}
    if sum(bool(_DATE_LIKE.fullmatch(cell)) for cell in cells.values()) > len(cells) / 2:
        return "dates"
    numeric = {cell for cell, plain in cells.items() if is_value(cell) or _NUMBER_LIKE.fullmatch(plain)}
    is_numeric = len(numeric) > len(cells) / 2 or sum(cell in numeric for cell in sample) >= len(sample) / 2
    return "numbers" if is_numeric else "text"


def parse_column(name: str, text: pa.ChunkedArray, decimal: DecimalMark, file_marks: str) -> Column:
    """Parse text cells. `decimal` is the user's decimal mark, and `file_marks` are those that the file shows."""
    values = None if decimal == "," else _cast(text)
    if values is not None and not np.isnan(values).all():
        has_decimal_point = any(re.search(r"^\W?0\.|\.(\d\d?|\d{4,})$", cell or "") for cell in text[:8].to_pylist())
        if has_decimal_point or not pc.any(pc.match_substring(text, ".")).as_py():
            return Column(values, text)
    text = pc.utf8_trim(text, " \t\r\n\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\ufeff")
    present = pc.if_else(pc.is_in(pc.utf8_lower(text), _MISSING), None, text)
    kind = "empty" if present.null_count == len(text) else "numbers" if values is not None else _classify(present)
    if kind != "numbers":
        return Column(np.full(len(text), np.nan), text, kind)
    try:
        return Column(_parse_cells(name, present, decimal, file_marks), text)
    except Refusal as refusal:
        return Column(np.full(len(text), np.nan), text, error=refusal)


def _parse_cells(name: str, text: pa.ChunkedArray, decimal: DecimalMark, file_marks: str) -> np.ndarray:
    def matches_all(pattern: str) -> bool:
        return bool(pc.all(pc.match_substring_regex(text, pattern)).as_py())

    is_tuple = "," not in (decimal or file_marks) and matches_all(r"^\(") and not matches_all(_ACCOUNTING_NEGATIVE)
    is_vector = is_tuple or matches_all(r"\[|^\(.*,\s")
    if not is_vector:
        mark = decimal or _choose_decimal_mark(name, text, file_marks)
        has_groups = mark == "," and pc.any(pc.match_substring(text, ".")).as_py()
        is_safe = mark == "," or not pc.any(pc.match_substring_regex(text, r"^\W*[1-9]\d{0,2},\d{3}$")).as_py()
        if is_safe and not has_groups and (values := _cast(pc.replace_substring(text, ",", "."))) is not None:
            return values
    encoded = text.combine_chunks().dictionary_encode()
    cells = [_normalize(cell) for cell in encoded.dictionary.to_pylist()]
    if is_vector:
        if any("..." in cell for cell in cells):
            problem = f"`{name}` holds arrays that were printed with `...` for most values; save them with `tolist()`"
            raise Refusal(problem, map_columns(ignore=[name]))
        values = _parse_vectors(cells)
    elif len(units := {unit for cell in cells for unit in _CURRENCY.findall(cell)}) > 1:
        raise Refusal(f"`{name}` mixes the currencies {' and '.join(sorted(units))}", map_columns(ignore=[name]))
    else:
        values = np.array([_parse_number(cell, ",." if mark == "," else ".,") for cell in cells])
    with_missing = np.concatenate([values, np.full((1, *values.shape[1:]), np.nan)])
    return np.asarray(with_missing[np.asarray(encoded.indices.fill_null(len(cells)))])
