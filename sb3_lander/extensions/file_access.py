"""Finds the data files of the user's code: those that it opens, and those that its path expressions name."""

import ast
import contextlib
import functools
import importlib.util
import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from .code_files import is_installed, read_nodes
from .hookspecs import PROJECT

DIRECTORY_FILE_LIMIT, DIRECTORY_SIZE_LIMIT = 1000, 64 << 20
_LOG_ATTRIBUTE = "__file_access_log__"
_PATH_FUNCTIONS = {"Path", "join", "joinpath", "with_name", "glob", "rglob"}


def get_file_version(path: Path) -> tuple[int, int] | None:
    """Return the modification time and size of `path`, or None if it does not exist."""
    with contextlib.suppress(OSError):
        return (status := path.stat()).st_mtime_ns, status.st_size
    return None


class FileAccessLog:
    """The files that a set of modules opened, directly or through a library. Paths are as the code gave them."""

    def __init__(self) -> None:
        self._versions: dict[Path, tuple[int, int] | None] = {}  # at the first read
        self._readers: set[tuple[Path, Path]] = set()
        self.outputs: set[Path] = set()  # resolved

    def attach_module(self, module: ModuleType) -> None:
        _install_audit_hook()
        vars(module)[_LOG_ATTRIBUTE] = self

    def record(self, source: Path, path: Path, *, is_write: bool) -> None:
        if is_write:
            self.outputs.add(path.resolve())
        elif (source, path) not in self._readers and path.is_file() and not is_installed(path.resolve()):
            self._readers.add((source, path))
            self._versions.setdefault(path.resolve(), get_file_version(path))

    def list_inputs(self, sources: Iterable[Path]) -> set[Path]:
        """Return the files that the modules in `sources` read, and that no module wrote."""
        readers = set(sources)
        return {path for source, path in self._readers if source in readers and path.resolve() not in self.outputs}

    def has_changed_inputs(self) -> bool:
        versions = self._versions.items()
        return any(get_file_version(path) != version for path, version in versions if path not in self.outputs)


@functools.cache
def _install_audit_hook() -> None:
    sys.addaudithook(_record_open)


def _record_open(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(arguments[0], int):
        return
    frame: FrameType | None = sys._getframe().f_back
    while frame and _LOG_ATTRIBUTE not in frame.f_globals:
        if str(frame.f_globals.get("__name__")).startswith(f"{PROJECT}."):
            return  # the host's own file
        frame = frame.f_back
    if frame:
        with contextlib.suppress(OSError, ValueError):  # `open` reports a bad path itself
            source, path = Path(frame.f_globals["__file__"]).resolve(), Path(os.fsdecode(arguments[0]))
            path = Path(importlib.util.source_from_cache(str(path))) if path.suffix == ".pyc" else path
            is_write = bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
            frame.f_globals[_LOG_ATTRIBUTE].record(source, path, is_write=is_write)


def list_directory(directory: Path) -> list[Path]:
    """Return the visible files below `directory`, or none if they exceed the limits."""
    walk = (parent / name for parent, _, names in directory.walk() for name in names)
    paths = list(itertools.islice(walk, DIRECTORY_FILE_LIMIT + 1))
    files = [path for path in paths if path.is_file() and not is_hidden(path, directory) and path.suffix != ".pyc"]
    is_too_large = (
        len(paths) > DIRECTORY_FILE_LIMIT or sum(file.stat().st_size for file in files) > DIRECTORY_SIZE_LIMIT
    )
    return [] if is_too_large else files


def is_hidden(path: Path, directory: Path) -> bool:
    return any(re.match(r"\.[^.]", part) for part in path.relative_to(directory, walk_up=True).parts)


def _build_pattern(node: ast.AST) -> str:
    """Translate a path expression to a glob pattern, with `*` for each part that is not a literal."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr(parts):
            return "".join(map(_build_pattern, parts))
        case ast.BinOp(left, ast.Div() | ast.Add() as operator, right):
            return ("/" if isinstance(operator, ast.Div) else "").join(map(_build_pattern, (left, right)))
        case ast.Call(ast.Attribute(owner, name), arguments) if name in _PATH_FUNCTIONS:
            return "/".join(map(_build_pattern, (owner, *arguments)))
        case ast.Call(ast.Name("Path"), arguments):
            return "/".join(map(_build_pattern, arguments))
    return "*"


def find_named_files(source: Path) -> Iterator[Path]:
    """Yield the files that expressions such as `HERE / "maps" / name` can name beside `source`.

    This finds what a compiled library opens, and what the code has not opened yet.
    """
    inner_nodes: set[ast.AST] = set()
    for node in read_nodes(source):
        if node in inner_nodes or not (match := re.fullmatch(r"(?:\*/)+([^*/].*)", _build_pattern(node))):
            continue
        inner_nodes.update(ast.walk(node))
        with contextlib.suppress(OSError, ValueError):
            for path in itertools.islice(source.parent.glob(re.sub(r"\*+", "*", match[1])), DIRECTORY_FILE_LIMIT):
                if not source.is_relative_to(path.resolve()):
                    yield from list_directory(path) if path.is_dir() else [path]
