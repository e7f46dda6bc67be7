"""A study directory: study.json, and one run directory under cells/ for each setting and seed."""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NotRequired, TypedDict

from ..config.document import list_bundled_configs
from ..core.archives import build_format_header, check_format
from ..core.errors import Interrupted, UserError, as_user_error
from ..core.files import StrPath, read_bytes, write_text
from ..core.interruption import StopRequest
from .run_directory import lock_directory

INDEX_FILE, RUNS_DIRECTORY = "study.json", "cells"
_KIND, _VERSION = "study", 1


class SettingEntry(TypedDict):
    group: str
    label: str
    cells: list[str]


class StudyIndex(TypedDict):
    settings: list[SettingEntry]
    failures: dict[str, str]  # by run name
    source: NotRequired[str]  # the study file, relative to this directory


def _format_source(directory: Path, source: Path) -> str:
    return next(
        (name for name, file in list_bundled_configs().items() if file == source),
        os.path.relpath(source.resolve(), directory.resolve()),
    )


def write_index(directory: Path, source: Path, settings: list[SettingEntry], failures: dict[str, str]) -> None:
    index = build_format_header(_KIND, _VERSION) | StudyIndex(
        settings=settings, failures=failures, source=_format_source(directory, source)
    )
    write_text(directory / INDEX_FILE, json.dumps(index, indent=1, ensure_ascii=False) + "\n")


def read_index(directory: Path) -> StudyIndex:
    with as_user_error(directory / INDEX_FILE):
        index: StudyIndex = json.loads(read_bytes(directory / INDEX_FILE, 64 << 20))
        check_format(index, _KIND, _VERSION)
    return index


def _find_default_directory(source: Path, run_names: Collection[str]) -> Path:
    """Return the directory that belongs to `source`, so that repeating a command continues the same study."""
    for attempt in itertools.count(1):
        directory = Path("runs", source.stem + (f"-{attempt}" if attempt > 1 else ""))
        if not (directory / INDEX_FILE).is_file():
            break
        if (owner := read_index(directory).get("source")) == _format_source(directory, source):
            break
        if owner is None and (
            not run_names or any((directory / RUNS_DIRECTORY / name).exists() for name in run_names)
        ):  # from 0.1.0
            break
    return directory


@contextlib.contextmanager
def lock_study_directory(source: Path, out: StrPath | None, run_names: Collection[str] = ()) -> Iterator[Path]:
    """Lock and yield the output directory of the study file `source`."""
    directory = _find_default_directory(source, run_names) if out is None else Path(out).expanduser()
    if (
        directory.exists()
        and not (directory / INDEX_FILE).is_file()
        and (directory.is_file() or any(directory.glob("[!.]*")))
    ):
        raise UserError(f"{directory} is neither empty nor a study directory; choose another --out")
    with lock_directory(directory), StopRequest().handle_signals():
        for partial_run in (directory / RUNS_DIRECTORY).glob(".*/"):  # an interrupted transfer from a cluster
            shutil.rmtree(partial_run)
        try:
            yield directory
        except KeyboardInterrupt as interruption:
            raise Interrupted("Stopped. To continue, run the same command again.") from interruption
