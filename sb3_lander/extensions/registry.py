"""Discovers plugins and the components that they provide."""

import contextlib
import functools
import logging
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, override

import pluggy

from ..core.errors import UserError, as_user_error, describe_error, suggest_name
from ..core.files import StrPath
from . import hookspecs
from .code_files import find_module_files
from .source_trees import get_source_tree
from .user_files import import_file

HOOKS = {
    "wrappers": "register_env_wrappers",
    "rewards": "register_reward_terms",
    "demos": "register_demo_sources",
    "algorithm": "register_algorithms",
    "losses": "register_loss_terms",
    "callbacks": "register_callbacks",
    "solvers": "register_tabular_solvers",
    "profiles": "register_env_profiles",
}
stored_plugin_files: set[Path] = set()  # named by stored runs, which a plugin that was installed later must not break


@dataclass(frozen=True, eq=False)
class Component:
    kind: str
    name: str
    provider: str
    target: object
    entry: EntryPoint | None = None  # of an installed plugin

    @property
    def is_from_file(self) -> bool:
        return self.entry is None

    @override
    def __str__(self) -> str:
        return f"{self.kind}.{self.name} (from {self.provider})"

    @functools.cached_property
    def factory(self) -> Any:
        """The factory, imported on first use. It implements the protocol of its `kind`."""
        if not isinstance(self.target, str):
            return self.target
        imports = get_source_tree(Path(self.provider)).activate() if self.is_from_file else contextlib.nullcontext()
        with as_user_error(f"{self} cannot be loaded"), imports:
            return pkgutil.resolve_name(self.target)


def _takes_precedence(component: Component, other: Component) -> bool:
    """Whether `component` is from a file that a stored run names, or that `other` is an installed version of."""
    if component.entry or not other.entry:
        return False
    if (file := Path(component.provider)) in stored_plugin_files or file.stem == other.entry.module.partition(".")[0]:
        return True
    return any(installed.read_bytes() == file.read_bytes() for installed in find_module_files(other.entry.module))


@functools.cache
def _warn_about_precedence(component: Component, other: Component) -> None:
    logging.getLogger(__name__).warning("Using %s instead of the one from %s", component, other.provider)


class Registry:
    """The components of the installed plugins, and of the files that a config names."""

    def __init__(self, files: Iterable[Path] = ()) -> None:
        self.components: list[Component] = []
        self.providers: list[str] = []
        self.load_errors: dict[str, str] = {}
        # pluggy's own loader would stop at the first broken plugin, and drop one whose name is taken.
        for entry in sorted(entry_points(group=hookspecs.PROJECT), key=lambda entry: entry.name):
            provider = f"{entry.dist.name if entry.dist else entry.module}:{entry.name}"
            try:
                self._add_plugin(provider, entry.load, entry)
            except (Exception, SystemExit) as error:
                self.load_errors[provider] = describe_error(error)
        for file in files:
            with as_user_error(f"plugin {file}"):
                self._add_plugin(str(file), functools.partial(import_file, file))

    def _add_plugin(self, provider: str, load: Callable[[], object], entry: EntryPoint | None = None) -> None:
        manager = pluggy.PluginManager(hookspecs.PROJECT)
        manager.add_hookspecs(hookspecs)
        manager.register(load())
        hooks = [name for name, caller in vars(manager.hook).items() if caller.get_hookimpls()]
        if unknown_hooks := set(hooks) - set(HOOKS.values()):
            raise UserError(f"`{min(unknown_hooks)}` is not a hook; {suggest_name(min(unknown_hooks), HOOKS.values())}")
        if not hooks:
            raise UserError("it implements no hook; expected at least one function decorated with @hookimpl")
        self.components += [
            Component(kind, name, provider, target, entry)
            for kind, hook in HOOKS.items()
            for factories in getattr(manager.hook, hook)()
            for name, target in factories.items()
        ]
        self.providers.append(provider)

    def list_components(self, kind: str) -> list[Component]:
        return [component for component in self.components if component.kind == kind]

    def get(self, kind: str, name: str) -> Component:
        matches = [component for component in self.list_components(kind) if component.name == name]
        if len(matches) == 2 and _takes_precedence(matches[1], matches[0]):
            _warn_about_precedence(matches[1], matches[0])
            return matches[1]
        if len(matches) > 1:
            providers = " and ".join(component.provider for component in matches)
            raise UserError(f"`{name}` is provided by both {providers}; rename or remove one")
        if not matches:
            load_errors = "".join(
                f"\n  {provider} failed to load: {cause}" for provider, cause in self.load_errors.items()
            )
            hint = suggest_name(name, (component.name for component in self.list_components(kind)))
            raise UserError(
                f"`{name}` is not provided by any installed plugin or file under `plugins:`; {hint}{load_errors}"
            )
        return matches[0]


@functools.lru_cache(16)
def _build_registry(modules: tuple[tuple[Path, ModuleType], ...]) -> Registry:
    return Registry(file for file, _ in modules)


def load_registry(files: Iterable[StrPath] = ()) -> Registry:
    modules = {}  # an edited file gives a new module, and so a new registry
    for path in (Path(file).resolve() for file in files):
        with as_user_error(f"plugin {path}"):
            modules[path] = import_file(path)
    return _build_registry(tuple(modules.items()))
