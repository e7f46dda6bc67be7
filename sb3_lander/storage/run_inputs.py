"""The user files that a run depends on: copying them into the run, detecting edits, and restoring them."""

import atexit
import contextlib
import functools
import hashlib
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NotRequired, TypedDict

from ..core.errors import UserError
from ..core.files import write_bytes
from ..extensions.code_files import find_package, find_source_files, hash_file
from ..extensions.file_access import find_named_files, is_hidden, list_directory
from ..extensions.source_trees import copy_roots, get_source_tree

CODE_DIRECTORY = "code"
COPY_SIZE_LIMIT, COPY_FILE_LIMIT = 64 << 20, 1000
_option_paths: set[Path] = set()  # a read of one belongs to that option, not to the code, which runs may share


class RunInput(TypedDict):
    """The files behind one config key, with their SHA-256 digests."""

    value: str  # in config.yaml
    path: str  # of the file or directory that `value` names; empty for an importable module
    root: str  # the directory that `directory` mirrors
    directory: str  # under code/
    copied: dict[str, str]  # relative to `root`
    referenced: dict[str, str]  # not copied; relative to the working directory if the code opens them so
    is_code_only: NotRequired[bool]  # copied by release 0.2.0 or earlier, which kept no data files


def _find_code_files(file: Path) -> tuple[list[Path], list[Path]]:
    """Return the files that move together with `file`, and those that its code finds at a fixed path."""
    tree, code_directory = get_source_tree(file), find_package(file) or file.parent
    imported = find_source_files([file])
    sources = [source for source in imported if any(map(source.is_relative_to, tree.directories))]
    text = b"".join(map(tree.read_source, sources))
    is_anchored = b"__file__" in text or b"resources" in text  # the code builds paths from its own location
    named = {path for source in sources if is_anchored for path in find_named_files(source)}
    scope = code_directory.parent if len(code_directory.parts) > 2 else code_directory
    movable, fixed = list(sources), [source for source in imported if source not in sources]
    for path in sorted(named | tree.access_log.list_inputs(sources)):
        resolved = path.resolve()
        is_option = any(map(resolved.is_relative_to, _option_paths)) and path not in named
        if is_option or resolved in tree.access_log.outputs or not path.is_file() or path.suffix == ".pyc":
            continue
        absolute = Path(os.path.normpath(path.absolute()))
        if absolute.is_relative_to(scope) and not is_hidden(absolute, code_directory):
            is_movable = path.is_absolute() and (is_anchored or path.suffix == ".py") and bytes(path) not in text
            (movable if is_movable else fixed).append(absolute if path.is_absolute() else path)
    return list(dict.fromkeys(movable)), fixed


def find_option_path(key: str, value: object, directory: Path) -> Path | None:
    """Return the file or directory that an option names, relative to `directory`. A plain word names none."""
    if not (isinstance(value, str) and value.strip("./") and os.path.exists(directory / value)):  # noqa: PTH110
        return None
    path = (directory / value).resolve()
    is_path = re.search(r"[./\\]", value) or re.search(r"file|path|dir|folder", key)
    if not is_path or path.name.startswith(".") or not (path.is_file() or path.is_dir()):
        return None
    _option_paths.add(path)
    return path


def list_files(path: Path) -> list[Path]:
    return list_directory(path) if path.is_dir() else [path]


def _add_files(record: RunInput, run_directory: Path, movable: Iterable[Path], fixed: Iterable[Path]) -> None:
    root, copy_directory = Path(record["root"]), run_directory / CODE_DIRECTORY / record["directory"]
    size = sum((copy_directory / name).stat().st_size for name in record["copied"])
    sources = get_source_tree(Path(record["path"])).sources if record["path"].endswith(".py") else {}
    fixed = list(fixed)
    for file in movable:
        name = file.relative_to(root).as_posix() if file.is_relative_to(root) else None
        if name in record["copied"] or str(file) in record["referenced"]:
            continue
        is_within_limit = size + file.stat().st_size <= COPY_SIZE_LIMIT and len(record["copied"]) < COPY_FILE_LIMIT
        if name is None or not (is_within_limit or file in sources):
            fixed.append(file)
            continue
        (target := copy_directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_bytes(target, content := sources.get(file) or file.read_bytes())  # a source as it was imported
        target.chmod(file.stat().st_mode & 0o777 | 0o200)
        record["copied"][name], size = hashlib.sha256(content).hexdigest(), size + len(content)
    record["referenced"] |= {str(file): hash_file(file) for file in fixed if str(file) not in record["referenced"]}


def record_input(run_directory: Path, key: str, value: str, path: Path, extra_files: Iterable[Path] = ()) -> RunInput:
    """Copy `path` into the run, with what it depends on if it is Python source. Earlier copies are kept."""
    movable, fixed = _find_code_files(path) if path.suffix == ".py" else (list_files(path), [])
    movable += extra_files
    base = re.sub(r"[^\w.-]", "_", key)
    names = (f"{base}-{number}" if number > 1 else base for number in itertools.count(1))
    directory = next(name for name in names if not (run_directory / CODE_DIRECTORY / name).exists())
    top = (find_package(path) if path.suffix == ".py" else None) or path
    root = os.path.commonpath([top.parent, *(file.parent for file in movable)])
    record = RunInput(value=value, path=str(path), root=root, directory=directory, copied={}, referenced={})
    _add_files(record, run_directory, movable, fixed)
    return record


def update_input(record: RunInput, run_directory: Path) -> None:
    """Add the files that the code first opened during training, and drop those that it wrote."""
    if (path := Path(record["path"])).suffix == ".py" and path.is_file():
        outputs = get_source_tree(path).access_log.outputs
        record["referenced"] = {
            name: digest for name, digest in record["referenced"].items() if Path(name).resolve() not in outputs
        }
        record["copied"] = {
            name: digest for name, digest in record["copied"].items() if Path(record["root"], name) not in outputs
        }
        _add_files(record, run_directory, *_find_code_files(path))


def list_changed_files(digests: Mapping[str, str], root: str | Path = "") -> list[Path]:
    """Return the files under `root` that are missing, or whose content differs from their digest."""
    files = {Path(root, name): digest for name, digest in digests.items()}
    return [file for file, digest in files.items() if not (file.is_file() and hash_file(file) == digest)]


def get_copy_path(record: RunInput, run_directory: Path) -> Path:
    relative_path = os.path.relpath(record["path"], record["root"])
    return run_directory.resolve() / CODE_DIRECTORY / record["directory"] / relative_path


def is_restored(path: str) -> bool:
    return any(map(Path(path).is_relative_to, copy_roots))


@functools.cache
def _make_restore_directory(digests: frozenset[tuple[Path, str]]) -> Path:
    """Return one directory for each version, so that its modules are imported once."""
    copy_roots.append(directory := Path(tempfile.mkdtemp(prefix="sb3-lander-code-")).resolve())
    owner_pid = os.getpid()
    atexit.register(lambda: os.getpid() == owner_pid and shutil.rmtree(directory, ignore_errors=True))
    return directory


def _list_digests(records: Iterable[RunInput]) -> Iterator[tuple[Path, str]]:
    return ((Path(record["root"], name), digest) for record in records for name, digest in record["copied"].items())


def _list_linked_paths(record: RunInput) -> Iterator[Path]:
    """Yield the original files and directories that the restored code may need, and that the run has no copy of."""
    yield from filter(Path.is_absolute, map(Path, record["referenced"]))
    if record.get("is_code_only"):
        for directory in {Path(record["root"], name).parent for name in record["copied"]}:
            yield from (path for path in directory.glob("*") if path.suffix != ".py" and path.name != "__pycache__")


def restore_inputs(records: Mapping[str, RunInput], run_directory: Path) -> dict[str, Path]:
    """Rebuild the original directory layout in a temporary directory, and return each key's path there.

    Only verified files get there, and what the code writes beside itself does not alter the run's copy.
    """
    digests = frozenset(_list_digests(records.values()))
    if len(dict(digests)) < len(digests):  # the keys were recorded with different versions of one file
        return {key: restore_inputs({key: record}, run_directory)[key] for key, record in records.items()}
    directory = _make_restore_directory(digests)

    def get_target_path(path: Path) -> Path:
        (target := directory / path.relative_to(path.anchor)).parent.mkdir(parents=True, exist_ok=True)
        return target

    for record in records.values():
        copy_directory = run_directory / CODE_DIRECTORY / record["directory"]
        for file in list_changed_files(record["copied"], copy_directory):
            raise UserError(f"the run's copy {file} is missing or was edited")
        for name in record["copied"]:
            if not (target := get_target_path(Path(record["root"], name))).exists():
                shutil.copy(copy_directory / name, target)
    for record in records.values():  # after every copy, so that none is written through a link
        for path in _list_linked_paths(record):
            with contextlib.suppress(FileExistsError):
                get_target_path(path).symlink_to(path)
    return {key: get_target_path(Path(record["path"])) for key, record in records.items()}
