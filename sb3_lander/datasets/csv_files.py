"""Finds the table in a CSV file and splits it into text cells, with pyarrow."""

import contextlib
import csv
import itertools
import mmap
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..core.errors import UserError
from .numbers import is_value

type HeaderTest = Callable[[list[str]], bool]
_HEAD_LINES, _HEAD_SIZE, _TESTED_CELLS = 200, 1 << 18, 40
_TOTALS_LABEL = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)


class CsvTable(NamedTuple):
    """`names` is None without a header. `short_rows` has, by column index, the first line that ends before it."""

    names: list[str] | None
    cells: pa.Table
    line_numbers: np.ndarray
    delimiter: str
    skipped_lines: Counter[str]
    short_rows: dict[int, str]
    has_final_newline: bool


class _Layout(NamedTuple):
    rank: tuple[bool, int, int]
    delimiter: str
    names: list[str] | None
    skipped_line_count: int
    first_row: list[str]


def _split_lines(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip(" \t\r\n\N{NO-BREAK SPACE}\ufeff") for cell in cells]
    except csv.Error:  # a wrong delimiter can make a whole line one oversized cell
        return


def _count_values(cells: list[str]) -> int:
    return sum(map(is_value, itertools.islice(filter(None, cells), _TESTED_CELLS)))


def _iter_layouts(head: list[str], delimiter: str, is_header: HeaderTest) -> Iterator[_Layout]:
    """Yield a layout for each block of value rows, with the row of names above it, if any."""
    names, header_line, is_known, is_in_block = None, 0, False, False
    for line, cells in _split_lines(head, delimiter):
        cells = cells[1:] if delimiter == " " and cells[:1] == ["#"] else cells  # the header of `numpy.savetxt`
        filled_count, value_count = sum(map(bool, cells)), _count_values(cells)
        if filled_count < 2:
            continue
        is_row = value_count and names and len(cells) <= len(names) and sum(map(bool, names)) >= filled_count
        if value_count < filled_count and not is_row and is_header(cells):
            names, header_line, is_known, is_in_block = cells, line, True, False
        elif value_count == 0 or (names is None and value_count < min(filled_count, _TESTED_CELLS) / 2):
            if not is_known:
                names, header_line, is_in_block = cells, line, False
        elif not is_in_block:
            rank = is_known, min(value_count, sum(map(bool, names or cells))), -line
            yield _Layout(rank, delimiter, names, header_line if names else line - 1, cells)
            if is_known and rank[1] > 1:
                return
            is_in_block, is_known = True, False
    if is_known and names:  # a header above no row of values
        yield _Layout((True, 0, 0), delimiter, names, header_line, names)


def _find_layout(path: Path, is_header: HeaderTest) -> _Layout | None:
    with path.open(encoding="utf-8-sig") as file:
        head = (file.readlines(_HEAD_SIZE) + list(itertools.islice(file, 2)))[:_HEAD_LINES]
    delimiters = [delimiter for delimiter in ";\t|, " if any(delimiter in line for line in head)]
    layouts = [layout for delimiter in delimiters for layout in _iter_layouts(head, delimiter, is_header)]
    if not layouts and any(line.strip() for line in head):
        raise UserError("it has no table: no line holds two values separated by a comma, semicolon, tab, bar or space")
    return max(layouts, key=lambda layout: layout.rank, default=None)


def _find_skip_reason(cells: list[str], names: list[str] | None) -> str | None:
    if not any(cells):
        return "blank"
    if names and [cell for cell in cells if cell] == [name for name in names if name]:
        return "repeated header"
    if names and len({*cells} & {*names} - {""}) > max(len(names) / 2, 1) and not _count_values(cells):
        raise UserError(f"its header changes to {', '.join(cells):.200}; save each table as a file of its own")
    return "comment" if cells[0].startswith("#") and _count_values(cells) < 2 else None


def _get_row(table: pa.Table, index: int) -> list[str]:
    return [(column[index].as_py() or "").strip() for column in table.columns]


def _find_data_rows(table: pa.Table, layout: _Layout, skipped_lines: Counter[str]) -> np.ndarray:
    """Return a mask without the blank lines, comments, repeated headers, units, totals and footers."""
    is_data = np.zeros(len(table), bool)
    for column in table.columns:
        is_data |= np.asarray(column.is_valid())
        if is_data.all():
            break
    skipped_lines["blank"] += int((~is_data).sum())
    # Only a row without a digit in a numeric column needs a closer look.
    probe_index = next((index for index, cell in enumerate(layout.first_row) if index and is_value(cell)), 0)
    has_digit = pc.match_substring_regex(table.column(probe_index), r"^\W?\d").fill_null(False)
    for index in np.flatnonzero(is_data & ~np.asarray(has_digit)).tolist():
        if reason := _find_skip_reason(_get_row(table, index), layout.names):
            is_data[index] = False
            skipped_lines[reason] += 1
    indices = np.flatnonzero(is_data)
    first_row = _get_row(table, indices[0]) if len(indices) > 1 and layout.names else []
    if first_row and not _count_values(first_row) and not re.search(r"(?i)\b(n/?a|nan|null)\b", " ".join(first_row)):
        is_data[indices[0]] = False
        skipped_lines["units"] += 1
    for index in indices[:0:-1]:
        (column_index, label), *others = [item for item in enumerate(_get_row(table, index)) if item[1]]
        is_totals = _TOTALS_LABEL.fullmatch(label) and pc.index(table.column(column_index), label).as_py() == index
        if not is_totals and (others or is_value(label)):
            break
        is_data[index] = False
        skipped_lines["totals" if is_totals else "footer"] += 1
    return is_data


def _check_quotes(table: pa.Table, layout: _Layout, line_numbers: np.ndarray) -> None:
    """An unclosed quote puts the rows below it into one text cell."""
    delimiter = re.escape(layout.delimiter)
    row_pattern = rf"[\r\n]([^\r\n{delimiter}]*{delimiter}){{{min(table.num_columns - 1, _TESTED_CELLS)}}}"
    for column, first_cell in zip(table.columns, layout.first_row, strict=False):
        if not re.match(r"-?\d*\.?\d+$|(?i:true|false)$", first_cell):
            has_row = pc.match_substring_regex(column, row_pattern).fill_null(False)
            has_number = pc.match_substring_regex(
                column.filter(has_row), rf"[\r\n].*{delimiter}-?[\d.]+({delimiter}|\s)"
            )
            if pc.any(has_number).as_py() and not is_value(first_cell):
                raise UserError(
                    f"line {line_numbers[pc.index(has_row, True).as_py()]} opens a quote that it does not close"
                )


def _parse_source(
    source: Path | pa.Buffer, layout: _Layout, keys: list[str], has_quotes: bool
) -> tuple[pa.Table, dict[int, str]]:
    """Return the rows that have a cell for each key, and the text of the other rows by line number."""
    ragged_lines: dict[int, str] = {}

    def collect_ragged_line(row: pyarrow.csv.InvalidRow) -> str:
        ragged_lines[row.number] = row.text
        return "skip"

    reading = pyarrow.csv.ReadOptions(block_size=1 << 22, skip_rows=layout.skipped_line_count, column_names=keys)
    parsing = pyarrow.csv.ParseOptions(
        delimiter=layout.delimiter, newlines_in_values=has_quotes, ignore_empty_lines=False
    )
    types = dict.fromkeys(keys, pa.string())
    converting = pyarrow.csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
    with contextlib.suppress(pa.ArrowInvalid):
        return pyarrow.csv.read_csv(pa.input_stream(source, None), reading, parsing, converting), {}
    reading.use_threads, parsing.invalid_row_handler = False, collect_ragged_line  # only one thread has line numbers
    return pyarrow.csv.read_csv(pa.input_stream(source, None), reading, parsing, converting), ragged_lines


def read_csv(path: Path, is_header: HeaderTest) -> CsvTable:
    """`is_header` recognizes the row of column names among titles and notes."""
    if (layout := _find_layout(path, is_header)) is None:
        return CsvTable(None, pa.table({}), np.zeros(0, int), ",", Counter(), {}, True)
    width = max(len(layout.names or ()), len(layout.first_row))
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        has_final_newline = content[-1] in b"\r\n"
        has_quotes = content.find(b'"', content.find(b"\n") + 1) >= 0  # else no cell spans lines, which parses faster
    keys = [str(index) for index in range(width)]
    source: Path | pa.Buffer = path
    if layout.delimiter == " ":  # aligned columns
        source = pa.py_buffer(re.sub(rb"(?m)^ +| +(?=\r?$)|(?<= ) +", b"", path.read_bytes()))
    elif layout.first_row is layout.names and not has_final_newline:  # pyarrow skips only complete lines
        source = pa.py_buffer(path.read_bytes() + b"\n")
    table, ragged_lines = _parse_source(source, layout, keys, has_quotes)
    first_line = layout.skipped_line_count + 1
    line_numbers = np.arange(first_line, first_line + len(table) + len(ragged_lines))
    skipped_lines = Counter({"title": layout.skipped_line_count - bool(layout.names)})
    short_rows: dict[int, str] = {}
    if ragged_lines:
        rows, expected_width = [], len(layout.names or layout.first_row)
        for line, text in ragged_lines.items():
            _, cells = next(_split_lines([text], layout.delimiter), (0, [text]))
            problem = f"line {line} has {len(cells)} values, and the table has {expected_width} columns"
            if not _find_skip_reason(cells, layout.names):
                if any(cells[width:]) or ("\n" in text and text.count('"') % 2):
                    raise UserError(f"{problem}; check its separators and quotes")
                if line == line_numbers[-1] and not has_final_newline and len(cells) < width:
                    raise UserError(f"{problem}; the file may be cut off")
                if _count_values(cells):
                    short_rows = dict.fromkeys(range(len(cells), width), problem) | short_rows
            cells = ["#"] if _find_skip_reason(cells, layout.names) == "comment" else cells
            rows.append({key: cell or None for key, cell in zip(keys, cells, strict=False)})
        order = np.argsort(np.concatenate([np.setdiff1d(line_numbers, list(ragged_lines)), list(ragged_lines)]))
        table = pa.concat_tables([table, pa.Table.from_pylist(rows, table.schema)]).take(order)
    is_data = _find_data_rows(table, layout, skipped_lines)
    for column in table.columns[len(layout.names or keys) :]:
        if (is_extra := np.asarray(pc.match_substring_regex(column, r"\S").fill_null(False)) & is_data).any():
            raise UserError(f"line {line_numbers[is_extra.argmax()]} has more values than the header has names")
    _check_quotes(table, layout, line_numbers)
    has_final_newline |= not is_data[-1:].all()
    table = table if is_data.all() else table.filter(is_data)
    return CsvTable(
        layout.names, table, line_numbers[is_data], layout.delimiter, +skipped_lines, short_rows, has_final_newline
    )
