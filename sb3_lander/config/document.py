"""A config before validation: its files merged through `extends`, with overrides applied."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any, Self

from ..core.errors import UserError, as_user_error, suggest_name
from ..core.files import StrPath
from ..core.records import Values
from .yaml_reader import Keys, Origin, Origins, parse, read_mapping

type ConfigSource = StrPath | Mapping[str, object]  # a path, a bundled name, or the config itself
type Overrides = Mapping[str, object] | Iterable[str]
_EXTENDS_LIMIT = 32


@dataclass
class Document:
    """Parsed YAML, with the file and line that each key came from."""

    data: Values
    origins: Origins

    @classmethod
    def from_mapping(cls, data: Mapping[str, object], label: str = "config", *, stored: bool = False) -> Self:
        return cls(copy.deepcopy(dict(data)), {(): Origin(label, Path.cwd(), stored)})

    def get_origin(self, keys: Keys) -> Origin:
        return next(self.origins[keys[:end]] for end in range(len(keys), -1, -1) if keys[:end] in self.origins)

    def locate(self, keys: Keys) -> str:
        """Return the prefix of an error message, such as "run.yaml, line 3: env.id"."""
        return self.get_origin(keys).label + (f": {'.'.join(keys)}" if keys else "")

    def path(self, keys: Keys, value: StrPath) -> Path:
        """Resolve the path `value` against the directory of the file that set `keys`."""
        with as_user_error(self.locate(keys)):
            return (self.get_origin(keys).directory / Path(value).expanduser()).resolve()

    def set(self, dotted_key: str, value: object, origin: Origin) -> None:
        keys = tuple(dotted_key.split("."))
        container: Any = self.data
        for depth, key in enumerate(keys):
            if isinstance(container, list) and key.isdecimal() and int(key) < len(container):
                slot: Any = int(key)
            elif isinstance(container, dict) and key:
                slot = key
                if not container.get(key) and depth < len(keys) - 1:
                    container[key] = {}
                    self.origins[keys[: depth + 1]] = origin
            else:
                raise UserError(f"{origin.label}: `{'.'.join(keys[:depth])}` has no entry `{key}`")
            if depth == len(keys) - 1:
                container[slot] = copy.deepcopy(value)
            container = container[slot]
        self.origins = {path: old for path, old in self.origins.items() if path[: len(keys)] != keys}
        self.origins[keys] = origin

    def override(self, overrides: Overrides) -> Self:
        changed = copy.deepcopy(self)
        for dotted_key, value in parse_overrides(overrides).items():
            changed.set(dotted_key, value, Origin("--set", Path.cwd()))
        old, new = self.data.get("env"), changed.data.get("env")
        is_new_env = isinstance(old, dict) and isinstance(new, dict) and _get_env_name(old) != _get_env_name(new)
        for key in ("max_episode_steps", "action_masks") if is_new_env else ():
            if changed.get_origin(("env", key)).stored:  # a default of the stored env
                changed.set(f"env.{key}", None, Origin("--set", Path.cwd()))
        return changed


def _get_env_name(env: Values) -> str:
    """Return the env id without the directory of a FILE.py:NAME."""
    return Path(str(env.get("id"))).name


def parse_overrides(overrides: Overrides, **keywords: object) -> Values:
    """Return a dict by dotted path, from a mapping or KEY=VALUE strings, plus the `keywords` that are not None."""
    mapping = dict(overrides) if isinstance(overrides, Mapping) else dict(map(_parse_assignment, overrides))
    return mapping | {key: value for key, value in keywords.items() if value is not None}


def _parse_assignment(text: str) -> tuple[str, object]:
    key, equals, value = text.partition("=")
    with as_user_error(f"--set {text[:80]}"):
        if not equals or not value.strip():
            raise UserError("expected KEY=VALUE, such as algorithm.gamma=0.99")
        return key.strip(), parse(value.strip())[0]


def list_bundled_configs() -> dict[str, Path]:
    root = Path(str(resources.files("sb3_lander_configs")))
    return {file.relative_to(root).with_suffix("").as_posix(): file for file in sorted(root.rglob("*.yaml"))}


def find_config_file(name: StrPath, directory: Path = Path()) -> Path:
    """Return the file `name` relative to `directory`, or else the bundled config of that name."""
    with as_user_error(name):
        path = directory / Path(name).expanduser()
        if path.is_file():
            return path
        if str(name) not in list_bundled_configs():
            raise UserError(f"there is no such file or bundled config; {suggest_name(name, list_bundled_configs())}")
    return list_bundled_configs()[str(name)]


def read_document(source: ConfigSource, chain: tuple[Path, ...] = ()) -> Document:
    if isinstance(source, Mapping):
        document = Document.from_mapping(source)
    else:
        file = find_config_file(source)
        chain = (*chain, file.resolve())
        if chain[-1] in chain[:-1] or len(chain) > _EXTENDS_LIMIT:
            problem = "forms a cycle" if chain[-1] in chain[:-1] else f"exceeds the limit of {_EXTENDS_LIMIT} files"
            raise UserError(f"`extends` {problem}: {' -> '.join(map(str, chain))}")
        document = Document(*read_mapping(file))
    if (parent_name := document.data.pop("extends", None)) is None:
        return document
    with as_user_error(document.locate(("extends",))):
        parent_file = find_config_file(str(parent_name), document.get_origin(()).directory)
    return extend_document(read_document(parent_file, chain), document)


def extend_document(parent: Document, child: Document) -> Document:
    inherited = dict(parent.data)
    algorithms = [document.data.get("algorithm") for document in (parent, child)]
    if len({str(entry["name"]) for entry in algorithms if isinstance(entry, dict) and "name" in entry}) > 1:
        del inherited["algorithm"]  # options are specific to an algorithm
    return Document(_merge_values(inherited, copy.deepcopy(child.data), 0), parent.origins | child.origins)


def _merge_values(parent: object, child: object, depth: int) -> Any:
    clears_section = depth == 1 and not child
    if clears_section or not (isinstance(parent, dict) and isinstance(child, dict)):
        return child
    return parent | {key: _merge_values(parent.get(key), value, depth + 1) for key, value in child.items()}
