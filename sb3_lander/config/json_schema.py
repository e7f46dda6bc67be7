"""The config as a JSON Schema, for editors."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

import pydantic

from ..core.files import StrPath
from ..core.records import Values
from ..extensions.registry import Registry, load_registry
from .options import Options
from .schema import SECTIONS, Config, Env, get_options_model


def _iter_options_models(registry: Registry, kind: str) -> Iterator[tuple[str, type[Options]]]:
    for component in registry.list_components(kind):
        try:
            yield component.name, get_options_model(component)
        except Exception:  # `sb3-lander list` reports the error
            continue


def json_schema(plugins: Iterable[StrPath] = ()) -> Values:
    """Return the config's JSON Schema, with the components of the installed plugins and of the files in `plugins`."""
    registry, create = load_registry(plugins), pydantic.create_model
    fields: Values = {"extends": (str | None, pydantic.Field(None, description="A config path or a bundled name"))}
    for kind in SECTIONS:
        entries: Any = {name: (model | bool | None, None) for name, model in _iter_options_models(registry, kind)}
        # A config's own `plugins:` may add names that are not installed.
        fields[kind] = (create(kind, __config__={"extra": "allow"}, **entries) | None, None)
    fields["env"] = (Env | Literal[False] | None, pydantic.Field(None, description="false learns from a log alone"))
    algorithms: Any = None
    for name, model in _iter_options_models(registry, "algorithm"):
        name_type: Any = Literal[name]
        algorithm_model: Any = create(name, __base__=model, name=(name_type, name))
        algorithms = algorithm_model if algorithms is None else algorithms | algorithm_model
    fields["algorithm"] = (Annotated[algorithms, pydantic.Field(description="The algorithm and its options")], None)
    return create("sb3-lander config", __base__=Config, **fields).model_json_schema()
