"""Points a stored config at the versions of its files that it was trained with, if the user trusts them."""

import json
import logging
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path

from ..config.document import Document
from ..config.schema import SECTIONS
from ..config.yaml_reader import Keys
from ..core.errors import UntrustedCodeError, UserError
from ..extensions.registry import load_registry, stored_plugin_files
from ..extensions.user_files import split_reference
from . import trust
from .manifest import flatten_config, hash_module, read_manifest, read_old_copy
from .run_inputs import CODE_DIRECTORY, RunInput, get_copy_path, list_changed_files, restore_inputs

log = logging.getLogger(__name__)


def _replace_path(value: str, path: object) -> str:
    return f"{path}:{reference[1]}" if (reference := split_reference(value)) else str(path)


def build_overrides(document: Document, values: Mapping[str, str]) -> list[str]:
    """Return the KEY=VALUE strings that name `values`, which are by dotted key. `plugins` is given as a whole list."""
    overrides = {key: value for key, value in values.items() if not key.startswith("plugins.")}
    if len(overrides) < len(values):
        paths = (str(document.path(("plugins",), str(plugin))) for plugin in document.data["plugins"])
        plugins = [values.get(f"plugins.{index}", path) for index, path in enumerate(paths)]
        overrides["plugins"] = json.dumps(plugins, ensure_ascii=False)
    return [f"{key}={value}" for key, value in overrides.items()]


def format_overrides(document: Document, records: Mapping[str, RunInput]) -> str:
    """Return the command-line options that name the current versions of the files in `records`."""
    overrides = build_overrides(document, {key: record["value"] for key, record in records.items()})
    return shlex.join(word for override in overrides for word in ("--set", override))


def _is_provided_by_installed_plugins(document: Document, only: Collection[str] | None) -> bool:
    sections = {kind: document.data.get(kind) for kind in SECTIONS}
    names = {(kind, name) for kind, section in sections.items() if isinstance(section, dict) for name in section}
    if isinstance(algorithm := document.data.get("algorithm"), dict):
        names.add(("algorithm", str(algorithm.get("name"))))
    installed = {(component.kind, component.name) for component in load_registry().components}
    return all(name in installed for name in names if only is None or name[0] in only)


def _find_changed_references(record: RunInput, code: trust.NamedCode | None) -> list[str]:
    if code and code.module:
        return [code.module] if record["referenced"] and hash_module(code) not in ({}, record["referenced"]) else []
    # A module from elsewhere on sys.path may be at another path now.
    return [str(path) for path in list_changed_files(record["referenced"]) if path.exists() or path.suffix != ".py"]


def _select_trained_versions(
    document: Document, records: dict[str, RunInput], named_code: Mapping[str, trust.NamedCode], directory: Path
) -> None:
    for key, record in records.items():
        if changed_names := _find_changed_references(record, named_code.get(key)):
            raise UserError(
                f"{directory} was trained with another version of {', '.join(changed_names[:3])}. A copy cannot "
                "replace a file that is too large or is found at a fixed path. Restore that version, "
                f"or add {format_overrides(document, {key: record})} to use the current one"
            )
    changed = {
        key: files for key, record in records.items() if (files := list_changed_files(record["copied"], record["root"]))
    }
    # The code files may import each other, so they are restored all together or not at all.
    keys = changed.keys() | (named_code.keys() if changed.keys() & named_code.keys() else set())
    outdated = {key: record for key, record in records.items() if key in keys and record["copied"]}
    options = format_overrides(document, {key: records[key] for key in changed})
    try:
        paths = restore_inputs(outdated, directory) if outdated else {}
    except UserError as error:
        raise UserError(f"{error}, and the original has changed. Add {options} to use the current version") from error
    if edited := [path for changed_paths in changed.values() for path in changed_paths if path.exists()]:
        log.warning(
            "%s has changed since training, so the run's own copy is used. For the current one, add %s",
            edited[0],
            options,
        )
    for key, record in records.items():
        if key not in named_code and Path(record["value"]).resolve() != Path(record["path"]):
            paths.setdefault(key, Path(record["path"]))  # the working directory has changed
        if key in paths:
            document.set(key, _replace_path(record["value"], paths[key]), document.get_origin(tuple(key.split("."))))


def _is_trusted_without_record(code: trust.NamedCode, directory: Path | None) -> bool:
    if trust.is_trusted_code(code):
        return True
    if directory is None or not trust.is_trusted_in_old_run(code, directory):
        return False
    if all(map(Path.exists, code.files)):
        log.warning(
            "%s has changed since training, and an earlier release kept no copy of it in %s", code.value, directory
        )
    return True


def bind_stored_code(
    document: Document, directory: Path | None = None, only: Collection[str] | None = None
) -> dict[str, RunInput]:
    """Make `document` name the files that the run in `directory` was trained with, and return their records.

    Keys that an override has set are left as they are. Code that this user has not trained with is refused.

    :param only: the top-level keys that will be used; by default all
    """

    def is_used(keys: Keys) -> bool:
        return (only is None or keys[0] in only) and document.get_origin(keys).stored

    named_code = {".".join(code.keys): code for code in trust.list_named_code(document) if is_used(code.keys)}
    values = {".".join(keys): value for keys, value in flatten_config(document.data) if keys and is_used(keys)}
    stored = read_manifest(directory).inputs if directory else {}
    records = {key: record for key, record in stored.items() if values.get(key) == record["value"]}
    trusted_keys = {key for key, record in records.items() if trust.is_trusted_record(record)}
    for key, code in named_code.items():
        if directory and key not in stored and (old_copy := read_old_copy(code, directory)):
            records[key] = old_copy
            trusted_keys |= {key} if trust.is_trusted_old_copy(old_copy, directory / CODE_DIRECTORY / key) else set()

    untrusted, missing_plugins = {}, []
    for key in [key for key in named_code | records if key not in trusted_keys]:
        record, code_or_none = records.pop(key, None), named_code.get(key)
        if record and directory and list_changed_files(record["copied"], record["root"]):
            untrusted[key] = _replace_path(record["value"], get_copy_path(record, directory))
        elif code_or_none is None:
            continue
        elif (
            key.startswith("plugins.")
            and not code_or_none.files[0].exists()
            and _is_provided_by_installed_plugins(document, only)
        ):
            log.warning("The plugin file %s is missing, so the installed plugins are used", code_or_none.value)
            missing_plugins.append(code_or_none.value)
        elif not _is_trusted_without_record(code_or_none, directory):
            untrusted[key] = str(code_or_none.files[0]) if key.startswith("plugins.") else code_or_none.value
    if untrusted:
        raise UntrustedCodeError(
            f"{document.locate(())} names code that you have not trained with: "
            f"{', '.join(untrusted.values())}, and code from a run or model is executed only on request",
            build_overrides(document, untrusted),
        )
    if directory:
        _select_trained_versions(document, records, named_code, directory)
    if missing_plugins:
        document.data["plugins"] = [plugin for plugin in document.data["plugins"] if plugin not in missing_plugins]
    stored_plugin_files.update(code.files[0] for code in trust.list_named_code(document) if code.keys[0] == "plugins")
    return records
