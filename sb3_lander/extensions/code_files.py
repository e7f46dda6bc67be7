"""Finds the user's own Python files that a file imports, without executing any of them."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from .hookspecs import PROJECT

_INSTALL_DIRECTORIES = {Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")}


def is_installed(file: Path) -> bool:
    return "site-packages" in file.parts or any(map(file.is_relative_to, _INSTALL_DIRECTORIES))


def find_module_files(name: str, directories: Sequence[Path] = ()) -> list[Path]:
    """Return the files that importing the dotted `name` executes: each parent package's, then the module's.

    `directories` are searched before `sys.path`.
    """
    top_level, *submodules = name.split(".")
    spec: ModuleSpec | None = PathFinder.find_spec(top_level, list(map(str, directories)))
    with contextlib.suppress(ValueError):
        spec = spec if spec and spec.origin else importlib.util.find_spec(top_level) or spec
    files = []
    for part in (*submodules, None):
        if spec is None:
            break
        files += [Path(spec.origin).resolve()] if spec.has_location and spec.origin else []
        spec = PathFinder.find_spec(part, list(spec.submodule_search_locations or ())) if part else None
    return files


@functools.lru_cache(256)
def _parse_nodes(source: bytes) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(source)))
    except SyntaxError, ValueError:  # the import reports it
        return []


def read_nodes(file: Path) -> list[ast.AST]:
    """Return every syntax node of `file`, parents first, or none if it is not Python source."""
    return _parse_nodes(file.read_bytes()) if file.suffix == ".py" and file.is_file() else []


def _list_imports(file: Path) -> Iterator[tuple[int, str]]:
    """Yield the relative level and the name of each possible module that `file` imports."""
    for node in read_nodes(file):
        match node:
            case ast.Import(names):
                yield from ((0, alias.name) for alias in names)
            case ast.ImportFrom(module, names, level):
                yield from ((level, ".".join(filter(None, (module, alias.name)))) for alias in names)
            case ast.Constant(str(text)) if entry_point := re.fullmatch(r"([A-Za-z_][\w.]*):\w+", text):
                yield 0, entry_point[1]


def find_package(file: Path) -> Path | None:
    """Return the outermost package directory that the imports of `file` need, or None for a stand-alone file."""
    imports = list(_list_imports(file))
    level = min(max((level for level, _ in imports), default=0), len(file.parents) - 1)
    package = file.parents[max(level - 1, 0)]
    while (package / "__init__.py").is_file() and (package.parent / "__init__.py").is_file():
        package = package.parent
    imports_own_package = any(name.partition(".")[0] == package.name for _, name in imports)
    return package if level or (imports_own_package and (package / "__init__.py").is_file()) else None


def list_search_directories(file: Path) -> list[Path]:
    """Return the directories in which the absolute imports of `file` find sibling modules."""
    return [file.parent, package.parent] if (package := find_package(file)) else [file.parent]


def _find_imported_files(file: Path, directories: list[Path]) -> Iterator[Path]:
    if package := find_package(file):
        initializers = (parent / "__init__.py" for parent in file.parents if parent.is_relative_to(package))
        yield from filter(Path.is_file, initializers)
    for level, name in _list_imports(file):
        if level or not (name.startswith(PROJECT) or name.split(".")[0] in sys.stdlib_module_names):
            yield from find_module_files(
                name, [file.parents[min(level, len(file.parents)) - 1]] if level else directories
            )


def find_source_files(files: Iterable[Path]) -> list[Path]:
    """Return `files` and their transitive imports, except the standard library and installed packages."""
    directories = {file: list_search_directories(file) for file in files}
    for file in (queue := list(directories)):
        for imported in _find_imported_files(file, directories[file]):
            if imported not in directories and not is_installed(imported):
                directories[imported] = directories[file]
                queue.append(imported)
    return queue


def hash_file(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def hash_files(files: Iterable[Path]) -> str:
    """Return a digest of the names and contents of `files`, independent of their directories."""
    parts = sorted(f"{file.name} {hash_file(file)}" for file in files if file.is_file())
    return hashlib.sha256("\n".join(parts).encode(errors="surrogateescape")).hexdigest()
