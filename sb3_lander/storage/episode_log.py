"""Episode tables: a CSV row for each episode, and a column for each number that any episode reported."""

import csv
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..core.errors import UserError
from ..core.files import replace_atomically
from ..core.records import Values

FIRST_COLUMNS = ("episode", "step", "seconds", "score", "length", "outcome")
_FORMULA = re.compile(r"\s*[=+@-](?!(?<=-)\d+(\.\d+)?(e-?\d+)?\Z)")  # but not a negative number


def escape_csv_value(value: object) -> object:
    """Escape a CSV value that a spreadsheet would interpret as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _format_row(row: Mapping[str, object], columns: Iterable[str]) -> list[object]:
    return [escape_csv_value(row.get(column, "")) for column in columns]


def write_table(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    columns = dict.fromkeys(column for row in rows for column in row)
    _write_csv(path, columns, (_format_row(row, columns) for row in rows))


def _write_csv(path: Path, columns: Iterable[str], rows: Iterable[Sequence[object]]) -> None:
    with replace_atomically(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(itertools.chain([map(escape_csv_value, columns)], rows))


class EpisodeLog:
    """The table of training episodes. Rows are buffered in memory until `flush`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._pending_rows: list[Values] = []
        self.columns, self.flushed_row_count = list(FIRST_COLUMNS), 0

    def __len__(self) -> int:
        return self.flushed_row_count + len(self._pending_rows)

    def add(self, row: Values) -> None:
        self._pending_rows.append({"episode": len(self) + 1, **row})

    def truncate_rows(self, row_count: int, columns: Sequence[str]) -> None:
        """Truncate the file to `row_count` rows, and truncate or pad each row to `columns`."""

        def read_rows() -> Iterator[list[str]]:
            with self._path.open(encoding="utf-8", newline="") as file:
                reader = itertools.islice(csv.reader(file), 1, None)
                for _ in range(row_count):
                    if (row := next(reader, None)) is None:
                        raise UserError(f"{self._path} has fewer than the expected {row_count} episodes")
                    yield (row + [""] * len(columns))[: len(columns)]

        _write_csv(self._path, columns, read_rows() if row_count else ())
        self.columns, self.flushed_row_count = list(columns), row_count

    def flush(self) -> None:
        columns = list(dict.fromkeys(itertools.chain(self.columns, *self._pending_rows)))
        if columns != self.columns:
            self.truncate_rows(self.flushed_row_count, columns)
        with self._path.open("a", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(_format_row(row, columns) for row in self._pending_rows)
            file.flush()
            os.fsync(file.fileno())
        self.flushed_row_count, self._pending_rows = len(self), []
