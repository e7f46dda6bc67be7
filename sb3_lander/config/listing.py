"""Formats the output of `sb3-lander list`."""

import inspect
import json
import re
import textwrap
from collections.abc import Iterable, Iterator

from pydantic_core import to_jsonable_python

from ..core.errors import describe_error
from ..core.files import StrPath
from ..extensions.registry import HOOKS, Component, load_registry
from . import document
from .schema import get_options_model


def _wrap_text(text: str, indent: int) -> str:
    return textwrap.fill(text, 110, initial_indent=" " * indent, subsequent_indent=" " * (indent + 2 * (indent > 4)))


def _format_component(component: Component) -> Iterator[str]:
    text = inspect.getdoc(component.factory) or ""
    help_texts = dict(re.findall(r"^:param (\w+): (.*)", text, re.MULTILINE))
    yield _wrap_text(" ".join(text.split("\n\n")[0].split()), 4)
    for name, field in get_options_model(component).model_fields.items():
        if (component.kind, name) != ("algorithm", "name"):
            default = to_jsonable_python(field.get_default(call_default_factory=True), fallback=repr)
            literal = "(required)" if field.is_required() else json.dumps(default)
            yield _wrap_text(f"{name}: {literal}" + (f"  # {help_texts[name]}" if name in help_texts else ""), 6)


def list_components(plugins: Iterable[StrPath] = ()) -> str:
    """Return a text that lists the plugins, their components and options, and the bundled configs."""
    registry = load_registry(plugins)
    lines = ["plugins", *(f"  {provider}" for provider in registry.providers)]
    lines += [f"  {provider}  FAILED TO LOAD: {cause}" for provider, cause in registry.load_errors.items()]
    for kind in HOOKS:
        lines += ["", kind] if registry.list_components(kind) else []
        for component in registry.list_components(kind):
            lines.append(f"  {component.name}  (from {component.provider})")
            try:
                registry.get(kind, component.name)
                lines += _format_component(component)
            except Exception as error:
                lines.append(f"    UNUSABLE: {describe_error(error)}")
    lines += ["", "bundled configs and studies"]
    for name, file in document.list_bundled_configs().items():
        lines.append(f"  {name:22}{file.read_text(encoding='utf-8').splitlines()[0].removeprefix('# ')}")
    return "\n".join(lines)
