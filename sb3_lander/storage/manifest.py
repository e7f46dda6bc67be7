"""manifest.json: the config that a run was trained with, and the user files that it depends on."""

import contextlib
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import pydantic

from ..config.document import Document
from ..config.yaml_reader import Keys
from ..core.archives import build_format_header, check_format
from ..core.errors import as_user_error
from ..core.files import read_bytes, write_text
from ..core.records import Values
from ..extensions.code_files import find_source_files, hash_file, hash_files, is_installed
from ..extensions.source_trees import get_source_tree
from ..extensions.user_files import split_reference
from . import trust
from .run_inputs import (
    CODE_DIRECTORY,
    RunInput,
    find_option_path,
    is_restored,
    list_changed_files,
    list_files,
    record_input,
    update_input,
)

_FILE_NAME, _KIND, _VERSION = "manifest.json", "manifest", 1


class Manifest(NamedTuple):
    config: Values | None  # None for a run of release 0.2.0 or earlier
    inputs: dict[str, RunInput]  # by dotted config key


def flatten_config(value: object, keys: Keys = ()) -> Iterator[tuple[Keys, object]]:
    """Yield each scalar and each empty container in `value`, with its keys."""
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flatten_config(item, (*keys, str(key)))
    else:
        yield keys, value


def read_manifest(run_directory: Path) -> Manifest:
    if not (file := run_directory / _FILE_NAME).exists():
        return Manifest(None, {})
    with as_user_error(file):
        check_format(content := json.loads(read_bytes(file, 64 << 20)), _KIND, _VERSION)
        inputs = content["inputs"] and pydantic.TypeAdapter(dict[str, RunInput]).validate_python(content["inputs"])
        return Manifest(dict(content["config"]), inputs)


def _write_manifest(run_directory: Path, manifest: Manifest) -> None:
    write_text(
        run_directory / _FILE_NAME,
        json.dumps(build_format_header(_KIND, _VERSION) | manifest._asdict(), indent=1) + "\n",
    )


def read_old_copy(code: trust.NamedCode, run_directory: Path) -> RunInput | None:
    """Describe the copy that release 0.2.0 or earlier kept of a `FILE.py:NAME`, if there is one."""
    directory = run_directory / CODE_DIRECTORY / (key := ".".join(code.keys))
    if not (split_reference(code.value) and (directory / (path := code.files[0]).name).is_file()):
        return None
    files = (file for file in directory.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    copied = {file.relative_to(directory).as_posix(): hash_file(file) for file in files}
    return RunInput(
        value=code.value,
        path=str(path),
        root=str(path.parent),
        directory=key,
        copied=copied,
        referenced={},
        is_code_only=True,
    )


def read_digests(document: Document, run_directory: Path) -> dict[str, str]:
    """Return the digest of each user file that the run was trained with, by its original path."""
    old_copies = (read_old_copy(code, run_directory) for code in trust.list_named_code(document))
    digests: dict[str, str] = {}
    for record in read_manifest(run_directory).inputs.values() or filter(None, old_copies):
        digests |= {str(Path(record["root"], name)): digest for name, digest in record["copied"].items()}
        digests |= record["referenced"]
    return digests


def hash_module(code: trust.NamedCode) -> dict[str, str]:
    """Return the digest of an importable env module by its name, or nothing if it is installed."""
    files = [file for file in code.files if not is_installed(file)]
    return {str(code.module): hash_files(find_source_files(files))} if files else {}


def _list_task_options(document: Document) -> Iterator[tuple[Keys, object]]:
    for keys, value in flatten_config(document.data):
        if (keys[:2] == ("env", "options") or keys[0] in ("wrappers", "rewards")) and not split_reference(value):
            yield from [] if "." in "".join(keys) else [(keys, value)]


def _record_inputs(
    document: Document, run_directory: Path, recorded_keys: Collection[str]
) -> Iterator[tuple[str, RunInput]]:
    named_code = list(trust.list_named_code(document))
    files = {code.keys: code.files[0] for code in named_code if not code.module}
    outputs = {path for file in files.values() for path in get_source_tree(file).access_log.outputs}
    env_data_files: list[Path] = []
    for keys, value in _list_task_options(document):
        if (env_file := files.get(("env", "id"))) and not Path(str(value)).is_absolute():
            path = find_option_path(keys[-1], value, env_file.parent)
            env_data_files += list_files(path) if path and path not in outputs else []
        path = find_option_path(".".join(keys), value, Path.cwd())
        if not path or path in outputs or (key := ".".join(keys)) in recorded_keys:
            continue
        if not run_directory.resolve().is_relative_to(path) and list_files(path):
            yield key, record_input(run_directory, key, str(value), path)
    for code in named_code:
        if (key := ".".join(code.keys)) in recorded_keys:
            continue
        if code.module:
            digests = hash_module(code)
            yield key, RunInput(value=code.value, path="", root="", directory="", copied={}, referenced=digests)
        elif code.files[0].is_file():
            extra_files = env_data_files if key == "env.id" else ()
            yield key, record_input(run_directory, key, code.value, code.files[0], extra_files)


def record_config(config: Values, run_directory: Path, own_inputs: dict[str, RunInput]) -> Values:
    """Write the manifest, and return `config` with the original paths in place of those of restored copies.

    :param own_inputs: the records that stay as they are. Every other file that `config` names is copied anew.
    """
    document = Document.from_mapping(config)
    inputs = own_inputs | dict(_record_inputs(document, run_directory, own_inputs))
    # A restored copy is included, because a resumed run's model.zip names it.
    trust.mark_trusted(trust.list_named_code(document), inputs.values())
    for key, record in own_inputs.items():
        document.set(key, record["value"], document.get_origin(()))
    _write_manifest(run_directory, Manifest(document.data, inputs))
    return document.data


def update_manifest(config: Values, run_directory: Path) -> list[Path]:
    """Record the files that training with `config` has opened since it began. Return the data files that changed."""
    manifest, changed = read_manifest(run_directory), []
    values = {".".join(keys): str(value) for keys, value in flatten_config(config)}
    for key, record in manifest.inputs.items():
        if record["path"] and not is_restored(values[key]):
            with contextlib.suppress(FileNotFoundError):  # the user moved the project during training
                update_input(record, run_directory)
            changed += [path for path in list_changed_files(record["copied"], record["root"]) if path.suffix != ".py"]
    if manifest.inputs:
        trust.mark_trusted((), manifest.inputs.values())
        _write_manifest(run_directory, manifest)
    return list(dict.fromkeys(changed))
