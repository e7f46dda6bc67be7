"""`solve_table`: a Q-table from a file of transitions."""

import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path

from ..core.errors import UserError
from ..core.files import StrPath
from ..datasets.transition_files import read_transitions
from ..extensions.protocols import TabularSolver
from ..extensions.registry import load_registry


def _count_indices(values: Iterator[object]) -> int:
    indices = (value for value in values if isinstance(value, int | float) and 0 <= value < math.inf)
    return int(max(indices, default=0)) + 1


class Table(list[list[float]]):
    """A row for each state, and a column for each action. `first` is the file's number for the first of each."""

    first = 0


def _infer_first_index(rows: list[list[object]]) -> int:
    """Return 1 if states and actions both start at 1. Otherwise the table would have an unused action 0 with Q = 0."""
    if any(0 in (row[0], row[1], row[4] or row[3]) for row in rows) or all(row[1] != 1 for row in rows):
        return 0
    logging.getLogger(__name__).warning(
        "No state or action is 0, so they are taken to count from 1. If not, pass --count-from 0."
    )
    return 1


def solve_table(
    file: StrPath,
    alpha: float,
    gamma: float,
    *,
    states: int | None = None,
    actions: int | None = None,
    solver: str = "q_learning",
    count_from: int | None = None,
) -> Table:
    """Run Q-learning on a CSV, JSON or Parquet file of transitions. The table's size is inferred by default.

    `count_from` is the file's first state and action index, 0 or 1. It is inferred by default.
    """
    solve: TabularSolver = load_registry().get("solvers", solver).factory
    rows, locate = read_transitions(Path(file).expanduser())
    count_from = _infer_first_index(rows) if count_from is None else count_from
    for row in rows if count_from else ():
        for index in 0, 1, 3:
            row[index] = row[index] - count_from if isinstance(row[index], int | float) else row[index]
    if not rows and not (states and actions):
        raise UserError(f"{file} holds no transitions, so the table's size needs --states and --actions")
    states = states or _count_indices(value for row in rows for value in (row[0], 0 if row[4] else row[3]))
    try:
        table = Table(solve(states, actions or _count_indices(row[1] for row in rows), rows, alpha, gamma))
    except ValueError as error:
        raise UserError(re.sub(r"^row (\d+)", lambda row: f"{file}: {locate(int(row[1]))}", str(error))) from error
    table.first = count_from
    return table
