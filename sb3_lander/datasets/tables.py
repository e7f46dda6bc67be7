"""The one table reader: CSV, Parquet, JSON and JSON Lines as named columns."""

import contextlib
import copy
import json
import re
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet

from ..core.errors import UserError
from ..core.files import reject_lfs_pointer
from .csv_files import HeaderTest, read_csv
from .numbers import Column, find_decimal_marks, parse_column
from .options import DecimalMark, Refusal

type Format = Literal["csv", "json", "parquet", "npz", "hdf5"]
type LabelTest = Callable[[str], bool]
VALUE_LIMIT = 500_000_000
_SAMPLED_CELLS = 50_000
_SIGNATURES: dict[bytes, Format] = {
    rb"PAR1": "parquet",
    rb"\x89HDF": "hdf5",
    rb"PK\x03\x04|PK\x05\x06": "npz",
    rb'(\xef\xbb\xbf)?\s*(\{\s*["}]|\[\s*[][{]|\[[-\d.,\s]+\])': "json",
}
_UNSUPPORTED = {
    rb"\x80[\x02-\x05]": "a pickle, such as a replay buffer, which can run code; save its arrays with numpy.savez",
    rb"PK.*(Content_Types|xl/|_rels/|docProps/|opendocument)|\xd0\xcf\x11\xe0": "a workbook; save it as CSV UTF-8",
    rb"PK.*data\.pkl": "a torch file, which is a pickle; save its arrays with numpy.savez",
    rb"\x93NUMPY": "a single .npy array, which names no columns; save named arrays with numpy.savez",
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "a compressed file; unpack it first",
    rb"SQLite format": "an SQLite database; export the table as CSV",
    rb"ARROW1": "an Arrow or Feather file; save it as Parquet",
    rb"MATLAB \d": "a MATLAB file; save it as CSV",
    rb"%PDF": "a PDF document; export the table as CSV",
    rb"(\xef\xbb\xbf)?\s*<[?!a-zA-Z]+[\s>]": "an XML or HTML document; export the table as CSV",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text; save it as CSV UTF-8",
    rb"(?!PAR1|\x89HDF|PK).*\x00": "binary, with NUL bytes; save it as UTF-8 text, Parquet, .npz or HDF5",
}


@dataclass
class Table:
    """A file's columns or arrays.

    :param unreadable: the reason, by name, why a column has no values
    :param skipped_lines: counts of the lines that are not rows, by reason
    :param has_header: if False, the columns are named `0`, `1`, ...
    :param unterminated_column: the column of the last cell, if no line break follows it
    """

    columns: dict[str, Column]
    unreadable: dict[str, str] = field(default_factory=dict)
    skipped_lines: Counter[str] = field(default_factory=Counter)
    line_numbers: np.ndarray | None = None
    has_header: bool = True
    unterminated_column: str | None = None

    def locate(self, index: int) -> str:
        return f"row {index}" if self.line_numbers is None else f"line {self.line_numbers[index]}"


def detect_format(path: Path, size_limit: int) -> Format:
    """Identify a file by its first bytes. Raise a UserError that names any unsupported format."""
    reject_lfs_pointer(path)
    if path.is_dir():
        raise UserError("it is a directory; name a file, or read a Minari dataset with the source `minari`")
    if path.stat().st_size > size_limit:
        raise UserError(f"it is larger than the limit of {size_limit:,} bytes")
    with path.open("rb") as file:
        start = file.read(100)
    for signature, description in _UNSUPPORTED.items():
        if re.match(signature, start, re.DOTALL):
            raise UserError(f"it is {description}")
    by_suffix: dict[str, Format] = {".npz": "npz", ".json": "json", ".jsonl": "json"}
    matches = (name for signature, name in _SIGNATURES.items() if re.match(signature, start))
    return next(matches, by_suffix.get(path.suffix.lower(), "csv"))


def _convert_column(name: str, array: pa.ChunkedArray, decimal: DecimalMark, file_marks: str) -> Column:
    if pa.types.is_integer(array.type) and array.null_count:  # as floats, long ids would merge
        return parse_column(name, array.cast(pa.string()), ".", ".")
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        values = np.asarray(array)
        return Column(values, kind="empty" if np.isnan(values).all() else "numbers")
    if hasattr(array.type, "value_field"):  # a vector in each cell
        entries = pc.list_flatten(array, recursive=True)
        is_regular = len(pc.unique(pc.list_value_length(array))) == 1 and len(entries) % len(array) == 0
        if is_regular and len(entries) and (pa.types.is_integer(entries.type) or pa.types.is_floating(entries.type)):
            return Column(np.asarray(entries).reshape(len(array), -1))
        cells = [json.dumps(cell, default=str) if cell else None for cell in array.to_pylist()]
        return parse_column(name, pa.chunked_array([cells], pa.string()), ".", ".")
    decimal = "." if pa.types.is_decimal(array.type) else decimal
    return parse_column(name, array.cast(pa.string()), decimal, file_marks)


def _convert_table(table: pa.Table, decimal: DecimalMark, is_label: LabelTest, default_mark: str = ".") -> Table:
    while any(pa.types.is_struct(column_type) for column_type in table.schema.types):
        table = table.flatten()
    names, arrays = table.column_names, table.columns
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"two columns are named `{repeated[0]}`; rename one")
    samples = [
        array[: _SAMPLED_CELLS // len(arrays) + 1]
        for name, array in zip(names, arrays, strict=True)
        if pa.types.is_string(array.type) and not is_label(name)
    ]
    sample = pa.chunked_array([chunk for array in samples for chunk in array.chunks], pa.string()).combine_chunks()
    file_marks = find_decimal_marks(sample) or default_mark

    def convert(name: str, array: pa.ChunkedArray) -> Column | None:
        with contextlib.suppress(pa.ArrowNotImplementedError, pa.ArrowInvalid):  # such as maps and binary data
            return _convert_column(name, array, decimal, file_marks)
        return None

    with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Arrow releases the GIL
        columns = dict(zip(names, (pool.map if len(table) > 100_000 else map)(convert, names, arrays), strict=True))
    unreadable = {name: f"has the type {table[name].type}" for name, column in columns.items() if column is None}
    return Table({name: column for name, column in columns.items() if column}, unreadable)


def _read_csv_table(path: Path, is_header: HeaderTest, decimal: DecimalMark, is_label: LabelTest) -> Table:
    file = read_csv(path, is_header)
    header = file.cells.column_names if file.names is None else file.names
    names = [name or f"Unnamed: {index}" for index, name in enumerate(header)]
    # Spreadsheets use another delimiter where a point groups digits, so only there can 1.024 alone be either.
    cells = pa.Table.from_arrays(file.cells.columns[: len(names)], names)
    table = _convert_table(cells, decimal, is_label, "." if file.delimiter in ", " else "")
    for index, problem in file.short_rows.items():
        if index < len(names):
            table.columns[names[index]] = copy.replace(table.columns[names[index]], error=Refusal(problem))
    table.skipped_lines, table.line_numbers, table.has_header = file.skipped_lines, file.line_numbers, bool(file.names)
    if not file.has_final_newline and len(names) == file.cells.num_columns:
        table.unterminated_column = names[-1]
    return table


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise UserError(f"an object has the key `{Counter(key for key, _ in pairs).most_common(1)[0][0]}` twice")
    return record


def _extract_records(document: dict[str, Any]) -> list[Any]:
    """Return the rows under `transitions`, or those of a table in one of the orients of pandas' `to_json`."""
    match {key.lower(): value for key, value in document.items()}:
        case {"columns": list(names), "data": list(rows)}:
            return [dict(zip(names, row, strict=True)) for row in rows]
        case {"transitions": list(rows)} | {"data": list(rows)}:
            return rows
    values = list(document.values())
    if all(isinstance(value, dict) for value in values):
        if all(key.isdecimal() for key in document):
            return values
        keys = dict.fromkeys(key for column in values for key in column)
        return [{name: column.get(key) for name, column in document.items()} for key in keys]
    if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return [document]


def _load_records(path: Path) -> list[Any]:
    """Parse JSON Lines, a JSON list of rows, or one object that holds a table."""
    text, decoder = path.read_text(encoding="utf-8-sig"), json.JSONDecoder(object_pairs_hook=_build_object)
    documents, position, visible = [], 0, re.compile(r"[^\s\ufeff]")
    try:
        while start := visible.search(text, position):
            document, position = decoder.raw_decode(text, start.start())
            documents.append(document)
    except json.JSONDecodeError as error:
        raise UserError(f"line {error.lineno}: not valid JSON: {error.msg}") from error
    match documents:
        case [dict(document)]:
            return _extract_records(document)
        case [list(rows)] if all(isinstance(row, list | dict) for row in rows[:1]):
            return rows
    return documents


def _build_array(cells: list[Any]) -> pa.Array:
    try:
        return pa.array(cells)
    except pa.ArrowException, OverflowError:  # mixed types, or integers beyond 64 bits
        return pa.array([cell if cell is None or isinstance(cell, str) else json.dumps(cell) for cell in cells])


def _read_json(path: Path) -> tuple[pa.Table, bool]:
    """Return the table, and whether its rows name their columns."""
    # Arrow is much faster, but rounds integers beyond 64 bits, and rejects NaN, mixed types and lists of rows.
    with contextlib.suppress(pa.ArrowException), path.open("rb") as file:
        table = pyarrow.json.read_json(file)
        floats = (column for column in table.columns if pa.types.is_floating(column.type))
        if len(table) > 1 and all((pc.max(pc.abs(column)).as_py() or 0) < 2**53 for column in floats):
            return table, True
    records = _load_records(path)
    has_header = not records or isinstance(records[0], dict)
    for index, record in enumerate(records):
        if not isinstance(record, dict if has_header else list) or not (has_header or len(record) == len(records[0])):
            raise UserError(
                f"row {index}: the rows must be all objects, or all lists of one length, got {record!r:.60}"
            )
    records = records if has_header else [{str(index): cell for index, cell in enumerate(row)} for row in records]
    names = dict.fromkeys(name for record in records for name in record)
    if len(names) * len(records) > VALUE_LIMIT:
        raise UserError(f"it is past the limit of {VALUE_LIMIT:,} values")
    return pa.table({name: _build_array([record.get(name) for record in records]) for name in names}), has_header


def _read_parquet(path: Path) -> pa.Table:
    with pyarrow.parquet.ParquetFile(path) as file:
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        if sum(group.column(index).num_values for group in groups for index in range(group.num_columns)) > VALUE_LIMIT:
            raise UserError(f"it is past the limit of {VALUE_LIMIT:,} values")
        return file.read()


def read_table(
    path: Path,
    file_format: Format,
    is_header: HeaderTest,
    decimal: DecimalMark = None,
    is_label: LabelTest = lambda _: False,
) -> Table:
    """`is_label` recognizes the names of id columns, in which a cell such as 1.1 does not show the decimal mark."""
    try:
        if file_format == "csv":
            return _read_csv_table(path, is_header, decimal, is_label)
        table, has_header = _read_json(path) if file_format == "json" else (_read_parquet(path), True)
        return copy.replace(_convert_table(table, decimal, is_label), has_header=has_header)
    except (UnicodeDecodeError, pa.ArrowInvalid) as error:
        if isinstance(error, UnicodeDecodeError) or "UTF8" in str(error):
            raise UserError("it is not UTF-8 text; save it as UTF-8") from error
        raise UserError(f"it is damaged or cut off: {error}") from error
