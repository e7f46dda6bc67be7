"""Expands a study file into settings, and each setting into one run per seed."""

import dataclasses
import functools
import itertools
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from ..config import document as documents
from ..config.document import Document, Overrides, parse_overrides
from ..config.schema import Config
from ..config.yaml_reader import read_mapping
from ..core.errors import UserError, as_user_error
from ..core.files import StrPath
from ..core.records import Values
from ..envs.validation import validate_config
from ..storage.study_directory import SettingEntry
from .inputs import compute_fingerprint
from .study_file import MAX_RUN_COUNT, read_study_file

_STUDY_KEYS = ("seeds", "trials", "final_seeds")


@dataclass(frozen=True)
class Setting:
    """A config that is run once per seed. A report plots the settings of one `group` together."""

    group: str
    label: str
    config: Config
    seeds: list[int]

    @functools.cached_property
    def run_configs(self) -> dict[str, Config]:
        """Each seed's config, by run directory name. Only identical runs have the same name."""
        digest = compute_fingerprint(self.config)
        return {f"{digest}-seed{seed}": self.config.model_copy(update={"seed": seed}) for seed in self.seeds}

    def to_index_entry(self) -> SettingEntry:
        return SettingEntry(group=self.group, label=self.label, cells=list(self.run_configs))


def format_label(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class _Grouped(Protocol):
    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[object]]]

    @property
    def group(self) -> str: ...


def disambiguate_groups[SettingT: _Grouped](by_source: Mapping[str, Sequence[SettingT]]) -> Iterator[SettingT]:
    """Yield the settings of all sources. A group name that occurs in several sources is prefixed with the source."""
    source_counts = Counter(group for settings in by_source.values() for group in {item.group for item in settings})
    for source, settings in by_source.items():
        for setting in settings:
            group = setting.group
            yield dataclasses.replace(setting, group=f"{source}: {group}") if source_counts[group] > 1 else setting


def _sort_parents_first(values: Mapping[str, object]) -> list[tuple[str, object]]:
    return sorted(values.items(), key=lambda entry: entry[0].count("."))


def _flatten_keys(key: str, value: object) -> Iterator[str]:
    yield key
    for name, child in value.items() if isinstance(value, dict) else ():
        yield from _flatten_keys(f"{key}.{name}", child)


class Study:
    """A validated study file. `outer` holds the studies that include it, outermost first."""

    def __init__(self, source: StrPath, overrides: Overrides = (), outer: tuple[Study, ...] = ()) -> None:
        self.path = documents.find_config_file(source)
        if any(study.path.resolve() == self.path.resolve() for study in outer):
            raise UserError(f"{self.path}: `include` forms a cycle")
        self._overrides, self._chain = parse_overrides(overrides), (*outer, self)
        study_overrides = {key: self._overrides.pop(key) for key in _STUDY_KEYS if key in self._overrides}
        self.document = Document(*read_mapping(self.path)).override(study_overrides)
        self.file = read_study_file(self.document)
        seeds = next((study.file.seeds for study in self._chain if study.file.seeds), 1)  # the outermost has priority
        self.seeds = list(range(seeds)) if isinstance(seeds, int) else list(dict.fromkeys(seeds))
        self.bases = [self.file.base] if isinstance(self.file.base, str) else self.file.base
        self._reject_overwritten_keys()

    def _reject_overwritten_keys(self) -> None:
        for dotted_key in self._overrides.keys() & {"seed", *self.file.varied_keys}:
            raise UserError(f"--set {dotted_key} has no effect, because {self.path} varies it")
        fixed_keys = list(self._overrides)
        for key, value in (entry for study in self._chain for entry in study.file.set.items()):
            fixed_keys += [key] if "." in key else _flatten_keys(key, value)
        for dotted_key, parent in itertools.product(fixed_keys, self.file.varied_keys):
            if dotted_key.startswith(f"{parent}."):
                raise UserError(f"{dotted_key} is overwritten: {self.path} varies {parent}; set it in each value")

    def _find_file(self, key: str, name: str) -> Path:
        with as_user_error(self.document.locate((key,))):
            return documents.find_config_file(name, self.path.parent)

    def _apply_set(self, document: Document) -> Document:
        """Apply the `set` section. Nested mappings merge, as with `extends`. Dotted keys replace, as with --set."""
        origins = {keys[1:]: origin for keys, origin in self.document.origins.items() if keys[1:] and keys[0] == "set"}
        sections = {key: value for key, value in self.file.set.items() if "." not in key}
        document = documents.extend_document(document, Document(sections, origins))
        for dotted_key, value in _sort_parents_first(self.file.set):
            if dotted_key not in sections:
                document.set(dotted_key, value, self.document.get_origin(("set", dotted_key)))
        return document

    def build_config(self, base: str, section: str, values: Values) -> Config:
        """Apply `set`, the overrides and `values` to `base`. Errors locate `values` in `section` of the file."""
        from ..training.runs import verify_training_setup

        document = documents.read_document(self._find_file("base", base))
        for study in reversed(self._chain):
            document = study._apply_set(document)
        document = document.override(self._overrides)
        for dotted_key, value in _sort_parents_first(values):
            document.set(dotted_key, value, self.document.get_origin((section, dotted_key)))
        config = validate_config(document)
        if not config.has_env:
            raise UserError(f"{self.path}: base {base} has no `env`, which a study requires to compute scores")
        with as_user_error(f"{self.path}: {base} with {format_label(values)}"):
            verify_training_setup(config)
        return config

    def generate_settings(self) -> Iterator[Setting]:
        file = self.file
        if file.search:
            raise UserError(f"{self.path} has a `search`; run it with `sb3-lander tune`")
        setting_count = sum(map(len, file.axes.values())) or math.prod(map(len, file.grid.values()))
        if (run_count := setting_count * len(self.bases) * len(self.seeds)) > MAX_RUN_COUNT:
            raise UserError(f"{self.path} has {run_count:,} runs, but the limit is {MAX_RUN_COUNT:,}")
        studies = {name: Study(self._find_file("include", name), self._overrides, self._chain) for name in file.include}
        yield from disambiguate_groups({name: list(study.generate_settings()) for name, study in studies.items()})
        for base in self.bases:
            prefix = f"{base}: " if len(self.bases) > 1 else ""
            for dotted_key, values in file.axes.items():
                for value in values:
                    config = self.build_config(base, "axes", {dotted_key: value})
                    yield Setting(prefix + dotted_key, format_label(value), config, self.seeds)
            for combination in () if file.axes else itertools.product(*file.grid.values()):
                config = self.build_config(base, "grid", dict(zip(file.grid, combination, strict=True)))
                label = prefix + ", ".join(map(format_label, combination)) if combination else base
                yield Setting(", ".join(file.grid) or "configs", label, config, self.seeds)
