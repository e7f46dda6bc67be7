"""The options of a log, and the refusal that names the options with which a log can be read."""

import math
import operator
from typing import Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field

from ..core.errors import UserError
from ..core.records import Values

type Ends = Literal["terminated", "truncated"] | None
type DecimalMark = Literal[".", ","] | None
type EpisodeLength = int | str | None


class LogColumns(BaseModel):
    """The names of a log's columns or arrays. A role that is left out is inferred from its usual names.

    :param cost: a column, or several, to subtract from the reward
    :param done: an end of either kind, where the log has no `terminated` and `truncated`
    :param episode: an id for each row; in an .npz also each episode's length, or the index at which it starts or ends
    :param step: the row's index in its episode
    :param time: a date, time or number that orders the rows; or a date column and a time-of-day column
    :param env: which of several envs wrote the row
    :param ignore: columns that get no role
    """

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    # `cost`, `time` and `ignore` are stored only when set, so that older studies keep their fingerprints.
    observations: list[str] | str | None = None
    next_observations: list[str] | str | None = None
    action: str | None = None
    reward: str | None = None
    cost: list[str] | str | None = Field(None, exclude_if=operator.not_)
    terminated: str | None = None
    truncated: str | None = None
    done: str | None = None
    first: str | None = None
    episode: str | None = None
    step: str | None = None
    time: list[str] | str | None = Field(None, exclude_if=operator.not_)
    env: str | None = None
    ignore: list[str] | str | None = Field(None, exclude_if=operator.not_)


class LogOptions(BaseModel):
    """The keyword arguments of `read_demonstrations`."""

    columns: LogColumns = LogColumns()
    ends: Ends = None
    episode_length: EpisodeLength = None
    decimal: DecimalMark = None
    day_first: bool | None = None
    reset_steps: bool | None = None
    drop_invalid_rows: bool = False
    check_bounds: bool = True


def as_list(names: list[str] | str | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []


class Refusal(UserError):
    """A log that cannot be read without a decision. Each of `fixes` is a mapping of options that makes it."""

    def __init__(self, problem: str, *fixes: Values) -> None:
        super().__init__(problem)
        self.fixes = fixes

    def format_message(self, columns: LogColumns) -> str:
        """Return the problem with one line of YAML per fix. Each line replaces the option of the same key."""
        lines = []
        for fix in self.fixes:
            if "columns" in fix:
                fix = {"columns": _merge_columns(columns, fix["columns"])}
            text = yaml.safe_dump(fix, default_flow_style=True, sort_keys=False, allow_unicode=True, width=math.inf)
            lines.append(f"\n    {text.strip()[1:-1]}")
        request = ". Set one of these next to `path`:" if len(lines) > 1 else ". Set this next to `path`:"
        return f"{self}{request if lines else ''}{''.join(lines)}"


def _merge_columns(columns: LogColumns, changes: Values) -> Values:
    """Apply `changes`. A column that they ignore loses its role, and `ignore` keeps its earlier entries."""
    ignored, merged = changes.get("ignore", []), {}
    for role, value in columns.model_dump(exclude_none=True).items():
        if remaining := [name for name in as_list(value) if name not in ignored]:
            merged[role] = remaining if isinstance(value, list) else value
    merged |= changes | ({"ignore": [*as_list(merged.get("ignore")), *ignored]} if ignored else {})
    return {role: value for role, value in merged.items() if value is not None}


def map_columns(**roles: list[str] | str | None) -> Values:
    """Return the fix that gives columns these roles."""
    return {"columns": roles}
