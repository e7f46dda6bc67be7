"""The account of a log: what became of each of its rows, columns and rewards."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from ..core.records import DroppedRows, LogReport


@dataclass
class Rows:
    """A log's rows, which can leave only through `drop`.

    :param arrays: one array per role; `index` is the row's index in the table, and `is_valid` is False if a value
        is missing
    """

    arrays: dict[str, np.ndarray]
    dropped: dict[str, DroppedRows] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.arrays["index"])

    def get_flags(self, *roles: str) -> np.ndarray:
        """Return the logical or of those of the flag `roles` that the log has."""
        flags = np.zeros(len(self), bool)
        for role in self.arrays.keys() & roles:
            flags |= self.arrays[role]
        return flags

    def reorder(self, order: np.ndarray) -> None:
        if (np.diff(order) < 0).any():
            self.arrays = {role: array[order] for role, array in self.arrays.items()}

    def record_dropped(self, mask: np.ndarray, reason: str) -> None:
        if mask.any():
            entry = self.dropped.setdefault(reason, DroppedRows(rows=0, reward=0.0))
            entry["rows"] += int(mask.sum())
            entry["reward"] += float(np.nansum(self.arrays["reward"][mask])) if "reward" in self.arrays else 0.0

    def drop(self, mask: np.ndarray, reason: str) -> None:
        if mask.any():
            self.record_dropped(mask, reason)
            self.arrays = {role: array[~mask] for role, array in self.arrays.items()}


def verify_report(report: LogReport, column_names: Collection[str], reward_scale: float) -> None:
    """Raise an AssertionError unless every row, reward and column is accounted for. No input should cause that."""
    dropped = report["dropped"].values()
    used = {name for names in report["columns"].values() for name in names}
    reward = report["reward_kept"] + sum(entry["reward"] for entry in dropped)
    if (
        report["rows_read"] != report["transitions"] + sum(entry["rows"] for entry in dropped)
        or not math.isclose(report["reward_read"], reward, abs_tol=1e-9 * reward_scale)
        or sorted([*used, *report["unused_columns"]]) != sorted(column_names)
    ):
        raise AssertionError(f"the reader lost track of a row, reward or column, which is a bug: {report}")


def format_report(report: LogReport, mean_return: float) -> str:
    has_rewards = bool(report["columns"].keys() & {"reward", "cost"})

    def format_rows(count: int, reward: float) -> str:
        return f"{count:,}" + (f" (reward {reward:,.8g})" if has_rewards else "")

    def format_names(names: list[str]) -> str:
        return ", ".join(names[:20]) + (f" and {len(names) - 20:,} more" if len(names) > 20 else "")

    unused: dict[str, list[str]] = {}
    for name, reason in report["unused_columns"].items():
        unused.setdefault(reason, []).append(name)
    lines = [
        f"{report['file']}: {report['episodes']:,} episodes ({report['terminated']:,} terminated, "
        f"{report['episodes'] - report['terminated']:,} truncated), "
        + (f"mean return {mean_return:,.4g}" if has_rewards else "no rewards, so only the margin loss learns from it"),
        f"rows read: {format_rows(report['rows_read'], report['reward_read'])}",
        f"kept: {format_rows(report['transitions'], report['reward_kept'])}",
        *(
            f"dropped: {format_rows(entry['rows'], entry['reward'])}, {reason}"
            for reason, entry in report["dropped"].items()
        ),
        *(f"skipped lines: {count:,}, {reason}" for reason, count in report["skipped_lines"].items()),
        "; ".join(f"{role}: {format_names(names)}" for role, names in report["columns"].items()),
        *(f"unused: {format_names(names)} ({reason})" for reason, names in unused.items()),
        *report["notes"],
    ]
    return "\n  ".join(lines)
