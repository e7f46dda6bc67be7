"""Atomic writes and size-limited reads."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from .errors import UserError, as_user_error

FILE_MODULE_PREFIX = "sb3_lander_file_"  # the prefix of the module name under which a user's file is imported
_LFS_POINTER = b"version https://git-lfs"
type StrPath = str | os.PathLike[str]


def _remove_stale_temporaries(directory: Path) -> None:
    """Delete the temporary files of processes that no longer exist."""
    for temporary in directory.glob(".*.partial.*"):
        if (pid := temporary.name.split(".")[1]).isdecimal():
            import psutil

            if not psutil.pid_exists(int(pid)):
                temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path. On success, flush that file to disk and rename it to `path`."""
    _remove_stale_temporaries(path.parent)
    temporary = path.with_name(f".{os.getpid()}.partial.{path.name}")
    try:
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def check_output_path(out: StrPath, suffixes: tuple[str, ...], overwrite: bool) -> Path:
    """Return `out` as a path, after checking that it has one of `suffixes` and may be written."""
    path = Path(out).expanduser()
    if path.suffix.lower() not in suffixes:
        raise UserError(f"{path}: the name must end in {' or '.join(suffixes)}")
    if path.is_dir() or (path.exists() and not overwrite):
        raise UserError(f"{path} exists; choose another name" + ("" if path.is_dir() else ", or pass --force"))
    with as_user_error(f"cannot write to {path.parent}"):
        path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise UserError(f"{path.parent} is read-only")
    return path


def reject_lfs_pointer(path: Path) -> None:
    if path.is_file() and path.stat().st_size < 1024 and path.read_bytes().startswith(_LFS_POINTER):
        raise UserError("it is a Git LFS pointer, not the file itself; run `git lfs pull`, or download the file")


def read_bytes(path: Path, limit: int) -> bytes:
    reject_lfs_pointer(path)
    with path.open("rb") as file:
        content = file.read(limit + 1) if path.stat().st_size <= limit else None
    if content is None or len(content) > limit:
        raise UserError(f"it is larger than the limit of {limit:,} bytes")
    return content


def write_bytes(path: Path, content: bytes) -> None:
    with replace_atomically(path) as temporary:
        temporary.write_bytes(content)
