"""Reads zip archives within size limits, and reads and writes the pickle-free .npz format."""

import io
import json
import math
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from .errors import UserError
from .files import reject_lfs_pointer, replace_atomically
from .records import Values

UNPACKED_LIMIT = 2 << 30
_MEMBER_LIMIT = 10_000
_CHUNK_SIZE = 64  # compressed bytes, which expand to at most 2 MB in Zstandard and about 100 MB in bzip2


class NewerFormatError(UserError):
    """The file is intact, but a later release wrote it."""


def open_zip(file: Path | IO[bytes], limit: float = UNPACKED_LIMIT) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile as error:
        if isinstance(file, Path):
            reject_lfs_pointer(file)
        raise UserError(f"it is damaged, or not a zip archive ({error})") from error
    members = archive.infolist()
    if sum(member.file_size for member in members) > limit or len(members) > _MEMBER_LIMIT:
        archive.close()
        raise UserError(f"it unpacks to more than the limit of {limit:,} bytes or {_MEMBER_LIMIT:,} members")
    return archive


def read_member(archive: zipfile.ZipFile, name: str, limit: float = UNPACKED_LIMIT) -> bytes:
    try:
        member = archive.getinfo(name)
        if member.file_size > limit:
            raise UserError(f"its member {name} is larger than the limit of {limit:,} bytes")
        with archive.open(member) as file:
            if member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                return file.read(member.file_size)  # an unbounded read would decompress past a false size
            # For other methods, early 3.14 releases decompress all that they read, whatever the size argument.
            file.MIN_READ_SIZE = _CHUNK_SIZE  # type: ignore[attr-defined]
            shutil.copyfileobj(file, content := io.BytesIO(), _CHUNK_SIZE)
            return content.getvalue()
    except (KeyError, zipfile.BadZipFile) as error:
        raise UserError(f"it is damaged or of another kind: {error.args[0]}") from error


def check_format(header: Mapping[str, object], kind: str, newest: int) -> None:
    """Raise unless `header` describes a `kind` file with a version from 1 to `newest`."""
    if header.get("format") != f"sb3-lander {kind}":
        raise UserError(f"it is not an sb3-lander {kind} file")
    if type(version := header.get("format_version")) is not int or version < 1:
        raise UserError(f"it is damaged: its format version is {version!r:.40}")
    if version > newest:
        raise NewerFormatError(
            f"it has format version {version}, and this release reads up to {newest}; upgrade sb3-lander"
        )


def build_format_header(kind: str, version: int) -> Values:
    return {"format": f"sb3-lander {kind}", "format_version": version}


def pack_arrays(
    file: IO[bytes], kind: str, version: int, header: Values, arrays: Mapping[str, np.ndarray], compressed: bool = False
) -> None:
    """Write an .npz whose `header` member is JSON in UTF-8."""
    text = json.dumps(build_format_header(kind, version) | header)
    save = np.savez_compressed if compressed else np.savez
    save(file, header=np.array(text.encode()), allow_pickle=False, **arrays)


def write_arrays(
    path: Path, kind: str, version: int, header: Values, arrays: Mapping[str, np.ndarray], *, compressed: bool = False
) -> None:
    with replace_atomically(path) as temporary, temporary.open("wb") as file:
        pack_arrays(file, kind, version, header, arrays, compressed)


def read_arrays(
    path: Path | IO[bytes], kind: str, version: int, limit: float = UNPACKED_LIMIT
) -> tuple[Values, dict[str, np.ndarray]]:
    with open_zip(path, limit) as archive:
        if "header.npy" not in archive.namelist():
            raise UserError(f"it is not an sb3-lander {kind} file")
        header = json.loads(parse_array(read_member(archive, "header.npy", limit)).item())
        check_format(header, kind, version)
        names = [name for name in archive.namelist() if name != "header.npy"]
        return header, {name.removesuffix(".npy"): parse_array(read_member(archive, name, limit)) for name in names}


def parse_array(content: bytes) -> np.ndarray:
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if math.prod(shape) * max(dtype.itemsize, 1) > len(content):
        raise UserError("it is damaged: an array is shorter than its header says")
    return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)


def split_arrays(tree: object, arrays: dict[str, np.ndarray]) -> object:
    """Return `tree` as pure JSON. Each array is added to `arrays` and replaced by its name."""
    if isinstance(tree, np.ndarray):
        arrays[name := f"array_{len(arrays)}"] = tree
        return {"$array": name}
    if isinstance(tree, dict):
        return {key: split_arrays(value, arrays) for key, value in tree.items()}
    return [split_arrays(item, arrays) for item in tree] if isinstance(tree, list) else tree


def join_arrays(tree: object, arrays: dict[str, np.ndarray]) -> Any:
    """Invert `split_arrays`."""
    if isinstance(tree, dict) and "$array" in tree:
        return arrays[tree["$array"]]
    if isinstance(tree, dict):
        return {key: join_arrays(value, arrays) for key, value in tree.items()}
    return [join_arrays(item, arrays) for item in tree] if isinstance(tree, list) else tree
