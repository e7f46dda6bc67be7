"""Which code a stored run or model may execute: an installed plugin, or code that this user has trained with.

Training leaves an empty marker file for each piece of code in the user's state directory, which no sender can write to.
"""

import hashlib
import json
import logging
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import entry_points
from pathlib import Path
from typing import NamedTuple

import platformdirs

from ..config.document import Document
from ..config.schema import SECTIONS
from ..config.yaml_reader import Keys
from ..extensions.code_files import find_module_files, find_source_files, hash_files
from ..extensions.hookspecs import PROJECT
from ..extensions.user_files import split_reference
from .run_inputs import RunInput


class NamedCode(NamedTuple):
    """A plugin file, a `FILE.py:NAME`, or the module of a `module:Id`, at `keys` in a config."""

    keys: Keys
    value: str
    files: list[Path]
    module: str | None = None


def _list_references(document: Document) -> Iterator[tuple[Keys, str]]:
    """Yield each `FILE.py:NAME` in `env.id` and in the components' options."""
    owners: dict[Keys, object] = {(key,): document.data.get(key) for key in ("env", "algorithm")}
    for kind in SECTIONS:
        section = document.data.get(kind)
        owners |= {(kind, name): options for name, options in section.items()} if isinstance(section, dict) else {}
    for keys, options in owners.items():
        for key, value in options.items() if isinstance(options, dict) else ():
            yield from [((*keys, key), value)] if split_reference(value) else []


def list_named_code(document: Document) -> Iterator[NamedCode]:
    plugins, env = document.data.get("plugins"), document.data.get("env")
    for index, plugin in enumerate(map(str, plugins) if isinstance(plugins, list) else ()):
        yield NamedCode(("plugins", str(index)), plugin, [document.path(("plugins", str(index)), plugin)])
    for keys, reference in _list_references(document):
        yield NamedCode(keys, reference, [document.path(keys, reference.rpartition(":")[0])])
    env_id = str(env.get("id")) if isinstance(env, dict) else ""
    if not split_reference(env_id) and (module := env_id.rpartition(":")[0]):
        is_module_name = all(map(str.isidentifier, module.split(".")))
        yield NamedCode(("env", "id"), env_id, find_module_files(module) if is_module_name else [], module)


def _get_marker(*identity: object) -> Path:
    name = hashlib.sha256(repr(identity).encode(errors="surrogateescape")).hexdigest()
    return platformdirs.user_state_path("sb3-lander") / "trusted" / name


def _get_content_marker(code: NamedCode) -> Path:
    return _get_marker(code.files, hash_files(find_source_files(code.files)))


def _get_record_marker(record: RunInput) -> Path:
    return _get_marker(json.dumps(record, sort_keys=True))


def mark_trusted(named_code: Iterable[NamedCode], records: Iterable[RunInput]) -> None:
    """Record that this user trains with `named_code` as it is now, and with the files that `records` list."""
    try:
        for marker in *map(_get_content_marker, named_code), *map(_get_record_marker, records):
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
    except OSError as error:
        logging.getLogger(__name__).warning("Opening this run will need its code named again: %s", error)


def is_trusted_code(code: NamedCode) -> bool:
    """Whether the user has trained with this content at this path, or the module is imported in any case."""
    if code.module:
        plugin_packages = {entry.module.split(".")[0] for entry in entry_points(group=PROJECT)}
        if code.module in sys.modules or code.module.split(".")[0] in plugin_packages:
            return True
    return _get_content_marker(code).exists()


def is_trusted_record(record: RunInput) -> bool:
    return _get_record_marker(record).exists()


def is_trusted_in_old_run(code: NamedCode, run_directory: Path) -> bool:
    """Whether release 0.2.0 or earlier trained this run with any version of `code`."""
    return _get_marker(code.files, run_directory.resolve()).exists()


def is_trusted_old_copy(record: RunInput, copy_directory: Path) -> bool:
    """Whether release 0.2.0 or earlier made the copy in `copy_directory` for this user."""
    files = [copy_directory / name for name in record["copied"]]
    paths = {*files, *(parent for file in files for parent in file.parents if copy_directory in parent.parents)}
    return _get_marker(sorted((path.relative_to(copy_directory).parts, hash_files([path])) for path in paths)).exists()
