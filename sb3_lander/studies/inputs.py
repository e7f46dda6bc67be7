"""The input files of a config. Their content is part of its fingerprint, and is sent to cluster workers."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

from ..config.schema import Config
from ..core.errors import UserError
from ..core.records import Values
from ..extensions.code_files import find_module_files, find_source_files, hash_files, is_installed
from ..extensions.hookspecs import PROJECT
from ..extensions.user_files import split_reference
from ..policies.loading import find_model_file
from ..storage.manifest import read_manifest
from ..storage.run_directory import Run
from ..storage.run_inputs import list_changed_files

type Files = dict[str, bytes]


def read_tree(root: Path) -> Files:
    """Return the content of a file or directory, keyed by path relative to the parent of `root`."""
    files = [root] if root.is_file() else [path for path in root.rglob("*") if path.is_file() and path.name[0] != "."]
    return {file.relative_to(root.parent).as_posix(): file.read_bytes() for file in sorted(files)}


def write_tree(parent: Path, files: Files) -> None:
    for name, content in files.items():
        if not (file := parent / name).resolve().is_relative_to(parent.resolve()):
            raise ValueError(f"file name {name} resolves outside the directory {parent}")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)


def _find_local_sources(python_file: Path) -> list[Path]:
    return sorted(file for file in find_source_files([python_file]) if file.is_relative_to(python_file.parent))


def _read_input(path: Path) -> Files:
    """Read a run directory's model, a Python file and the local modules that it imports, or any other path whole."""
    if path.suffix == ".py" and path.is_file():
        return {file.relative_to(path.parent).as_posix(): file.read_bytes() for file in _find_local_sources(path)}
    if path.exists() and not Run(path).exists():
        return read_tree(path)
    try:
        file = find_model_file(path)
    except UserError:
        return {}
    return {file.relative_to(path.parent).as_posix(): file.read_bytes()}


def read_inputs(paths: Iterable[Path]) -> dict[str, Files]:
    return {str(path): files for path in paths if (files := _read_input(path))}


def replace_paths(data: Any, replacements: Mapping[str, str]) -> Any:
    """Return config data in which each path that is a key of `replacements` is replaced."""
    if isinstance(data, dict):
        return {key: replace_paths(value, replacements) for key, value in data.items()}
    if isinstance(data, list):
        return [replace_paths(value, replacements) for value in data]
    if parts := split_reference(data):
        return f"{replacements.get(parts[0], parts[0])}:{parts[1]}"
    return replacements.get(data, data) if isinstance(data, str) else data


def _describe_distribution(entry: EntryPoint) -> str:
    assert entry.dist is not None
    hashes = sorted(file.hash.value for file in entry.dist.files or () if file.suffix == ".py" and file.hash)
    return f"{entry.dist.name} {entry.dist.version} {hashes}"


def _hash_dependencies(config: Config) -> str:
    """Hash the user code that is not an input file, and the files that `env.options` names."""
    modules, distributions, python_files = set(), set(), [path for path in config.list_paths() if path.suffix == ".py"]
    if config.has_env and not split_reference(config.env.id):
        entry_point = config.env_spec.entry_point
        modules = {
            config.env.id.rpartition(":")[0],
            entry_point.partition(":")[0] if isinstance(entry_point, str) else entry_point.__module__,
        }
    for component in config.components():
        if component.entry and component.entry.dist and not component.entry.module.startswith(f"{PROJECT}_plugins."):
            modules |= {component.entry.module, getattr(component.factory, "__module__", "")}
            distributions.add(_describe_distribution(component.entry))
    roots = [file for module in modules if module for file in find_module_files(module) if not is_installed(file)]
    already_hashed = {file for path in python_files for file in _find_local_sources(path)}
    texts = (value for value in config.env.options.values() if isinstance(value, str))
    data_files = {Path(text) for text in texts if os.path.isfile(text)}  # noqa: PTH113 - Path rejects some strings
    files = set(find_source_files([*roots, *python_files])) - already_hashed | data_files
    return "".join(sorted(distributions)) + (hash_files(files) if files else "")


def _to_canonical_data(config: Config) -> Values:
    """Return the config data without unused keys added after the first release, so stored fingerprints stay valid."""
    data = config.to_dict()
    if not config.losses:
        del data["losses"]
    if not config.mirror:
        del data["mirror"]
    if config.has_env and not config.env.action_masks:
        del data["env"]["action_masks"]
    for component in config.components():
        options = data["algorithm"] if component.kind == "algorithm" else data[component.kind][component.name]
        for option, omitted_value in getattr(component.factory, "options_added_later", {}).items():
            if option in options and options[option] == omitted_value:
                del options[option]
        for option, successor in getattr(component.factory, "options_moved_later", {}).items():  # the order is hashed
            if {option, successor} <= options.keys():
                names = [name for name in options if name != option]
                for name in option, *names[names.index(successor) :]:
                    options[name] = options.pop(name)
    return data


def compute_fingerprint(config: Config) -> str:
    """Return a hash of the config, its input files and its code. The seed and the input files' paths are excluded."""
    digests = {}
    for path, files in read_inputs(
        set(config.list_paths()) - set(config.list_paths("callbacks"))
    ).items():  # these are outputs
        digests[path] = json.dumps({name: hashlib.sha256(content).hexdigest() for name, content in files.items()})
    text = json.dumps(replace_paths(_to_canonical_data(config), digests) | {"seed": None})
    return hashlib.sha256((text + _hash_dependencies(config)).encode()).hexdigest()[:12]


def check_data_unchanged(run_directory: Path, config: Config) -> None:
    """Refuse to reuse a run if a data file that the config's code opened in it has changed since.

    A fingerprint cannot cover these files, because they are known only after the code has run.
    """
    for record in read_manifest(run_directory).inputs.values():
        if record["path"].endswith(".py") and Path(record["path"]) in config.list_paths():
            changed = list_changed_files(record["copied"], record["root"]) + list_changed_files(record["referenced"])
            if edited := [str(path) for path in changed if path.suffix != ".py" and path.exists()]:
                raise UserError(
                    f"{run_directory} was trained with another version of {', '.join(edited[:3])}. "
                    "Restore that version, or use another --out"
                )
