"""The schema of a study file."""

from typing import Annotated, Any, Self

import pydantic
from pydantic import Field

from ..config.document import Document
from ..config.options import Options, PositiveCount, validate
from ..config.schema import Config
from ..core.errors import UserError
from ..core.records import Values

MAX_RUN_COUNT = 20_000
Choices = Annotated[list[Any], Field(min_length=1)]
Seed = Annotated[int, Field(ge=0, lt=1 << 32)]


class Range(Options):
    low: int | float
    high: int | float
    log: bool = False

    @pydantic.model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low must be below high, got low={self.low} and high={self.high}")
        if self.log and self.low <= 0:
            raise ValueError(f"low must be above 0 when log is true, got low={self.low}")
        return self


class StudyFile(Options):
    base: str | list[str] = []
    include: list[str] = []
    seeds: Annotated[list[Seed], Field(min_length=1)] | Annotated[int, Field(gt=0, le=MAX_RUN_COUNT)] | None = None
    set: Values = {}
    grid: dict[str, Choices] = {}
    axes: dict[str, Choices] = {}
    search: dict[str, Choices | Range] = {}
    trials: PositiveCount = 20
    final_seeds: PositiveCount = 3

    @property
    def varied_keys(self) -> list[str]:
        return [*self.grid, *self.axes, *self.search]

    @pydantic.field_validator("grid", "axes", mode="before")
    @classmethod
    def _reject_nested_keys(cls, section: object) -> object:
        for key, values in section.items() if isinstance(section, dict) else ():
            if isinstance(values, dict):
                raise ValueError(f"`{key}` must be a list, got {values}; use dotted paths, such as `algorithm.gamma`")
        return section

    @pydantic.model_validator(mode="after")
    def _check_sections(self) -> Self:
        if bool(self.base) == bool(self.include):
            raise ValueError("a study requires exactly one of `base` (one or more configs) and `include` (studies)")
        if len(sections := [name for name in ("grid", "axes", "search", "include") if getattr(self, name)]) > 1:
            raise ValueError(f"a study takes only one of `grid`, `axes`, `search` and `include`, got {sections}")
        if "seed" in (*self.varied_keys, *self.set):
            raise ValueError("a study cannot set or vary `seed`; use `seeds`")
        return self


def read_study_file(document: Document) -> StudyFile:
    keys = document.data.keys()
    if keys & {"algorithm", "extends"} and not keys & StudyFile.model_fields.keys():
        raise UserError(f"{document.locate(())} is a config, not a study; run it with `sb3-lander train`")
    if "extends" in keys:
        raise UserError(
            f"{document.locate(('extends',))}: a study does not take `extends`; name its config with `base`"
        )
    for key in keys & Config.model_fields.keys() - {"seed"}:
        raise UserError(f"{document.locate((key,))}: in a study, a config key must be under `set`")
    return validate(StudyFile, document.data, document)
