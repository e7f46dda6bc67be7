"""Maps a table to the rows of tabular Q-learning."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import UserError, as_user_error
from .columns import normalize_name
from .numbers import Column
from .tables import Table, detect_format, read_table

SIZE_LIMIT = 256 << 20
FIELDS = ("state", "action", "reward", "next_state", "done")
_ALIASES = {field.replace("_", ""): field for field in FIELDS} | {"terminal": "done", "terminated": "done"}
_ALIASES |= {"s": "state", "a": "action", "r": "reward", "sp": "next_state", "snext": "next_state"}


class Transitions(NamedTuple):
    """A cell that is not a number stays text, for the solver to report. `locate` names a row's line in the file."""

    rows: list[list[Any]]
    locate: Callable[[int], str]


def _is_header(names: Sequence[str]) -> bool:
    return set(FIELDS[:-1]) <= {_ALIASES.get(normalize_name(name)) for name in names}


def _map_fields(table: Table) -> dict[str, str]:
    """Return the column name of each field. `done` may be absent."""
    names = [
        name
        for name, column in table.columns.items()
        if column.kind != "empty" or (table.has_header and not name.startswith("Unnamed"))
    ]
    if not table.has_header:
        if len(names) > len(FIELDS) or len(table.columns) < len(FIELDS):
            raise UserError(f"{table.locate(0)} has {len(names)} values; without a header, give {', '.join(FIELDS)}")
        return dict(zip(FIELDS, names if len(names) == len(FIELDS) else table.columns, strict=False))
    if not _is_header(names):
        raise UserError(f"the header must name the columns {', '.join(FIELDS)}, got {', '.join(names):.200}")
    mapping: dict[str, str] = {}
    for name in names:
        if (field := _ALIASES.get(normalize_name(name))) and mapping.setdefault(field, name) != name:
            raise UserError(f"both `{mapping[field]}` and `{name}` could be the {field} column; rename one")
    if "done" not in mapping and len(names) > len(mapping):
        raise UserError("no column is named done; rename the one that marks an episode's end, or remove the others")
    return mapping


def _get_cells(column: Column) -> list[Any]:
    if column.error:
        raise UserError(f"{column.error}{'; write a decimal point and no other separator' * bool(column.error.fixes)}")
    cells: list[Any] = column.values.tolist()
    for index in np.flatnonzero(np.isnan(column.values).reshape(len(cells), -1).any(1)).tolist():
        cells[index] = column.get_cell(index)
    return cells


def _check_last_cell(table: Table, field: str, column: Column) -> None:
    """A file that ends without a line break may have lost the last digits."""
    *others, last = (str(column.get_cell(index)) for index in range(len(column.values)))
    if others and (len(last) < min(map(len, others)) or any(cell.startswith(last) and cell != last for cell in others)):
        raise UserError(
            f"{table.locate(-1)}: its {field} {last} may be cut off; if the file is complete, end it with a line break"
        )
    logging.getLogger(__name__).warning("The table ends without a line break; its last %s is read as %s.", field, last)


def read_transitions(path: Path) -> Transitions:
    with as_user_error(path):
        if (file_format := detect_format(path, SIZE_LIMIT)) in ("npz", "hdf5"):
            raise UserError("it is a zip or HDF5 archive; save the table as CSV, JSON or Parquet")
        table = read_table(path, file_format, _is_header)
        if not any(len(column.values) for column in table.columns.values()):
            return Transitions([], table.locate)
        mapping = _map_fields(table)
        cells = {field: _get_cells(table.columns[name]) for field, name in mapping.items()}
        for field in FIELDS[:-1]:  # `done` cannot lose a character and stay valid
            if mapping[field] == table.unterminated_column:
                _check_last_cell(table, field, table.columns[mapping[field]])
    if "done" not in cells:
        cells["done"] = [0] * len(cells["state"])
    elif file_format == "json" and table.has_header:  # an object may leave `done` out
        cells["done"] = [0 if cell == "" else cell for cell in cells["done"]]
    for reason in table.skipped_lines.keys() & {"totals", "footer", "units"}:
        logging.getLogger(__name__).warning("Skipped %s lines: %s", reason, table.skipped_lines[reason])
    return Transitions(list(map(list, zip(*(cells[field] for field in FIELDS), strict=True))), table.locate)
