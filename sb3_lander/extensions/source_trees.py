"""Imports the user's files so that several versions of a module can coexist in one process.

Modules keep their own names, which pickles and checkpoints store. Each version of a directory is a `SourceTree` with
its own module table, which is swapped into `sys.modules` whenever one of its modules executes an import.
"""

import builtins
import contextlib
import importlib.util
import sys
import threading
import zlib
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, cast, override

import gymnasium as gym
from gymnasium.envs.registration import EnvCreator, EnvSpec, load_env_creator

from ..core.files import FILE_MODULE_PREFIX
from .code_files import find_package, find_source_files, is_installed, list_search_directories
from .file_access import FileAccessLog

_import_lock = threading.RLock()
_importing_trees: list[SourceTree] = []  # innermost last
_added_to_path: set[str] = set()
_registering_files: dict[str, Path] = {}  # by env id


def _get_top_level(module_name: str) -> str:
    return module_name.partition(".")[0]


def _get_tree(module: ModuleType | None) -> SourceTree | None:
    loader = getattr(module, "__loader__", None)
    return loader.tree if isinstance(loader, _Loader) else None


def _pop_modules(top_level: str) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _get_top_level(name) == top_level}


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, tree: SourceTree) -> None:
        super().__init__(name, path)
        self.tree = tree

    @override
    def get_code(self, fullname: str) -> CodeType:
        # Cached bytecode misses an edit within the same second, and could differ from the source in a received run.
        return self.source_to_code(self.tree.read_source(Path(self.path).resolve()), self.path)

    @override
    def exec_module(self, module: ModuleType) -> None:
        if not Path(self.path).exists():  # a package without __init__.py
            return
        self.tree.access_log.attach_module(module)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self.tree.import_name}
        super().exec_module(module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        tree = _get_tree(sys.modules.get(_get_top_level(name))) if path else None
        if tree is None and _importing_trees and _importing_trees[-1].provides_module(_get_top_level(name)):
            tree = _importing_trees[-1]
        if tree is None:
            return None
        spec = PathFinder.find_spec(name, path or tree.directories)
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.origin, tree)
        elif spec and not spec.origin and (locations := list(spec.submodule_search_locations or ())):
            # A namespace package would otherwise follow sys.path to another version.
            spec = ModuleSpec(name, _Loader(name, str(Path(locations[0], "__init__.py")), tree))
            spec.submodule_search_locations = locations
        return spec


class SourceTree:
    """One version of the modules in `directories`.

    :param is_copy: it was restored from a run, so its modules take precedence over installed ones
    """

    def __init__(self, directories: Sequence[Path], *, is_copy: bool) -> None:
        self.directories, self._is_copy = list(map(str, directories)), is_copy
        self.sources: dict[Path, bytes] = {}
        self.access_log = FileAccessLog()
        self._modules: dict[str, ModuleType] = {}
        self._entry_modules: dict[Path, ModuleType] = {}
        self._env_specs: dict[str, EnvSpec] = {}
        self._provided: dict[str, bool] = {}

    def read_source(self, file: Path) -> bytes:
        """Return the content that `file` had when this tree first read it."""
        if file not in self.sources:
            self.sources[file] = file.read_bytes()
        return self.sources[file]

    def is_outdated(self) -> bool:
        is_edited = any(not file.is_file() or file.read_bytes() != source for file, source in self.sources.items())
        return is_edited or self.access_log.has_changed_inputs()

    def provides_module(self, top_level: str) -> bool:
        if top_level not in self._provided:
            self._provided[top_level] = self._is_sibling_module(top_level)
        return self._provided[top_level]

    def _is_sibling_module(self, top_level: str) -> bool:
        if top_level in sys.stdlib_module_names or not (spec := PathFinder.find_spec(top_level, self.directories)):
            return False
        other_spec = PathFinder.find_spec(top_level, [entry for entry in sys.path if entry not in _added_to_path])
        if not (other_spec and other_spec.origin):
            return True
        if spec.origin is None:  # a directory without __init__.py yields to any module
            return False
        return not is_installed(Path(other_spec.origin)) or (
            self._is_copy and Path(spec.origin) not in self._entry_modules
        )

    def _is_active(self, top_level: str) -> bool:
        """Whether `sys.modules` has this tree's module, or one that the caller's program imported from its file."""
        if (module := sys.modules.get(top_level)) is None or (tree := _get_tree(module)):
            return module is not None and tree is self
        spec = PathFinder.find_spec(top_level, self.directories)
        file = getattr(module, "__file__", None)
        return module is self._modules.get(top_level) or bool(
            spec and file and spec.origin == str(Path(file).resolve())
        )

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        """Make imports resolve to this tree's modules. Modules of the caller's program are put back afterwards."""
        with _import_lock:
            if _Finder not in sys.meta_path:
                sys.meta_path.insert(0, _Finder)
            displaced: dict[str, dict[str, ModuleType]] = {}
            for top_level in [
                name for name, provided in self._provided.items() if provided and not self._is_active(name)
            ]:
                removed = _pop_modules(top_level)
                if removed and not any(map(_get_tree, removed.values())):
                    displaced[top_level] = removed
                sys.modules |= {
                    name: module for name, module in self._modules.items() if _get_top_level(name) == top_level
                }
            _importing_trees.append(self)
            try:
                yield
            finally:
                _importing_trees.pop()
                for name, module in list(sys.modules.items()):
                    if self._provided.get(top_level := _get_top_level(name)) and (
                        top_level in displaced or _get_tree(sys.modules.get(top_level)) in (self, None)
                    ):
                        self._modules[name] = module
                for top_level, modules in displaced.items():
                    _pop_modules(top_level)
                    sys.modules |= modules

    def import_name(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        """The `__import__` of this tree's modules. An import inside a function gets the same version as any other."""
        top_level = _get_top_level((globals.get("__package__") or "") if level else name)
        is_current = not self.provides_module(top_level) or _get_tree(sys.modules.get(top_level)) is self
        with contextlib.nullcontext() if is_current else self.activate():
            return builtins.__import__(name, globals, locals, fromlist, level)

    def import_file(self, file: Path) -> ModuleType:
        """Execute `file` once, and make the Gymnasium ids that it registers refer to this version."""
        with _import_lock:
            if file not in self._entry_modules:
                self._entry_modules[file] = ModuleType(file.stem)
                try:
                    self._entry_modules[file] = self._execute_and_record_envs(file)
                except BaseException:
                    del self._entry_modules[file]
                    raise
            gym.registry.update(self._env_specs)
            return self._entry_modules[file]

    def _execute_and_record_envs(self, file: Path) -> ModuleType:
        importlib.invalidate_caches()
        for source in (sources := find_source_files([file])):
            self.read_source(source)
            for directory in filter(source.is_relative_to, self.directories if source != file else ()):
                self.provides_module(source.relative_to(directory).parts[0].removesuffix(".py"))
        if len(sources) > 1:  # for the processes that the user's code spawns
            missing = [entry for entry in self.directories if entry not in sys.path or entry in _added_to_path]
            _added_to_path.update(missing)
            others = [entry for entry in sys.path if entry not in missing]
            sys.path[:] = sorted([*missing, *others], key=_added_to_path.__contains__)
        for env_id, other_file in _registering_files.items():
            if other_file.name == file.name and env_id not in self._env_specs:  # another version of this file
                gym.registry.pop(env_id, None)
        previous_specs = dict(gym.registry)
        top_level, top_file, name = self._resolve_module_name(file)
        known_sources = set(self.sources)
        with self.activate():
            if top_file and (top_file == file or top_level not in sys.modules):
                self._execute_as(top_level, top_file)
            module = importlib.import_module(name)
            for source in self.sources.keys() - known_sources:  # imported by a computed name
                self.access_log.record(file, source, is_write=False)
            for env_id, spec in list(gym.registry.items()):
                if previous_specs.get(env_id) is not spec and self._claim_env_spec(spec):
                    self._env_specs[env_id], _registering_files[env_id] = spec, file
        return module

    def _claim_env_spec(self, spec: EnvSpec) -> bool:
        if isinstance(spec.entry_point, str) and self.provides_module(
            _get_top_level(spec.entry_point.partition(":")[0])
        ):
            # Load it now, since another version may be active when the env is made.
            spec.entry_point = cast(EnvCreator, load_env_creator(spec.entry_point))
        return _get_tree(sys.modules.get(getattr(spec.entry_point, "__module__", ""))) is self

    def _resolve_module_name(self, file: Path) -> tuple[str, Path | None, str]:
        """Return the top-level module for `file`, its source if no import would find it, and the name of `file`."""
        if (package := find_package(file)) is None:
            return (name := f"{FILE_MODULE_PREFIX}{zlib.crc32(bytes(file)):08x}"), file, name
        top_level, top_file = package.name, None
        if not (top_level.isidentifier() and self.provides_module(top_level)):
            top_level, top_file = f"{FILE_MODULE_PREFIX}{zlib.crc32(bytes(package)):08x}", package / "__init__.py"
            self._provided[top_level] = True
        name = ".".join((top_level, *file.relative_to(package).with_suffix("").parts))
        return top_level, top_file, name.removesuffix(".__init__")

    def _execute_as(self, name: str, file: Path) -> None:
        spec = importlib.util.spec_from_file_location(name, file, loader=(loader := _Loader(name, str(file), self)))
        assert spec is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        loader.exec_module(module)


_trees: dict[tuple[Path, ...], SourceTree] = {}
_frozen_key_sets: list[set[tuple[Path, ...]]] = []
copy_roots: list[Path] = []  # the directories into which runs' copies were restored


def get_source_tree(file: Path) -> SourceTree:
    """Return the tree that imports `file`. An edit to a file that it has read starts a new one."""
    key = tuple(list_search_directories(file))
    is_frozen = any(key in keys for keys in _frozen_key_sets)
    if key not in _trees or (not is_frozen and _trees[key].is_outdated()):
        _trees[key] = SourceTree(key, is_copy=any(map(file.is_relative_to, copy_roots)))
    for keys in _frozen_key_sets:
        keys.add(key)
    return _trees[key]


@contextlib.contextmanager
def freeze_sources() -> Iterator[None]:
    """Ignore edits to each tree after its first use in this context, so that a run executes one version throughout."""
    _frozen_key_sets.append(set())
    try:
        yield
    finally:
        _frozen_key_sets.pop()
