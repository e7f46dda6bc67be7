"""Parses YAML as plain data, within size limits, and records the line of each key."""

import re
from pathlib import Path
from typing import Any, NamedTuple, override

import yaml

from ..core.errors import UserError, as_user_error
from ..core.files import read_bytes
from ..core.records import Values

SIZE_LIMIT, DEPTH_LIMIT, VALUE_LIMIT = 256 << 10, 32, 10_000
_TAG = "tag:yaml.org,2002:"
# YAML 1.2's numbers, with digit separators: PyYAML alone reads 1e-4 as text and 010 as 8.
_INTEGER = re.compile(r"[-+]?[0-9][0-9_]*$")
_FLOAT = re.compile(r"[-+]?(([0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?|\.(inf|nan))$", re.IGNORECASE)


class Origin(NamedTuple):
    label: str  # such as "run.yaml, line 3"
    directory: Path  # the base of relative paths
    stored: bool = False  # read from a run or a model, and therefore untrusted


type Keys = tuple[str, ...]
type Origins = dict[Keys, Origin]


class _LimitedLoader(yaml.SafeLoader):
    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.removeprefix(_TAG) in ("bool", "null", "merge")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    depth = count = 0

    @override
    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        self.count += 1
        _check_limits(self.depth, self.count)
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


_LimitedLoader.add_implicit_resolver(f"{_TAG}int", _INTEGER, list("-+0123456789"))
_LimitedLoader.add_implicit_resolver(f"{_TAG}float", _FLOAT, list("-+.0123456789"))
_SCALARS: Values = {
    "str": str,
    "null": lambda text: None,
    "bool": lambda text: yaml.SafeLoader.bool_values[text.lower()],
    "int": lambda text: int(text.replace("_", "")),
    "float": lambda text: float(re.sub(r"_|\.(?=inf|nan)", "", text.lower())),
}


def _check_limits(depth: int, count: int) -> None:
    if depth > DEPTH_LIMIT or count > VALUE_LIMIT:
        raise UserError(
            f"the YAML exceeds the limit of {DEPTH_LIMIT} levels or {VALUE_LIMIT:,} values, aliases included"
        )


def parse(text: bytes | str, *, python_tags: bool = False) -> tuple[Any, dict[Keys, int]]:
    """Return the data and the line of each key. With `python_tags`, a tagged object is read as plain data."""
    lines: dict[Keys, int] = {}
    count = 0

    def convert(node: yaml.Node, keys: Keys) -> Any:
        nonlocal count
        count += 1
        _check_limits(len(keys), count)
        tag, line = node.tag.removeprefix(_TAG), node.start_mark.line + 1
        if tag not in (*_SCALARS, "map", "seq") and not (python_tags and tag.startswith("python/")):
            raise UserError(f"line {line}: the tag `{tag}` is not allowed; write plain values")
        if isinstance(node, yaml.ScalarNode):
            with as_user_error(f"line {line}"):
                return _SCALARS[tag](node.value) if tag in _SCALARS else node.value or f"<{tag}>"
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, (*keys, str(index))) for index, item in enumerate(node.value)]
        inherited: Values = {}
        mapping: Values = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise UserError(f"line {line}: a key must be a plain name")
            path = (*keys, key.value)
            if key.tag == f"{_TAG}merge":
                merged = convert(value, path)
                for parent in merged if isinstance(merged, list) else [merged]:
                    inherited = parent | inherited
            elif key.value in mapping:
                raise UserError(f"line {line}: duplicate key `{'.'.join(path)}`, also on line {lines[path]}; keep one")
            else:
                lines[path], mapping[key.value] = line, convert(value, path)
        return inherited | mapping

    try:
        root = yaml.compose(text, _LimitedLoader)
    except yaml.MarkedYAMLError as error:
        location = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise UserError(
            f"{location}not valid YAML: {' '.join(filter(None, (error.context, error.problem)))}"
        ) from error
    except yaml.reader.ReaderError as error:
        raise UserError(f"byte {error.position}: {error.reason}; save the file as UTF-8") from error
    return root and convert(root, ()), lines


def read_mapping(path: Path, *, stored: bool = False) -> tuple[Values, Origins]:
    with as_user_error(path):
        data, lines = parse(read_bytes(path, SIZE_LIMIT))
        if not isinstance(data, dict):
            raise UserError("expected `key: value` lines")
    directory = path.resolve().parent
    origins = {keys: Origin(f"{path}, line {line}", directory, stored) for keys, line in lines.items()}
    return data, {(): Origin(str(path), directory, stored)} | origins


class _Dumper(yaml.SafeDumper):
    """Quotes the strings that `parse` would read as numbers."""

    yaml_implicit_resolvers = _LimitedLoader.yaml_implicit_resolvers

    @override
    def ignore_aliases(self, data: Any) -> bool:
        return True

    @override
    def represent_list(self, data: Any) -> Any:
        return self.represent_sequence(f"{_TAG}seq", data, flow_style=not any(isinstance(x, dict) for x in data))


_Dumper.add_representer(list, _Dumper.represent_list)


def dump(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
