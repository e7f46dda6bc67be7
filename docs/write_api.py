"""Writes api.md from the docstrings of the public names. Run it after changing one: python docs/write_api.py"""

import ast
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

MODULES = (
    "sb3_lander",
    "sb3_lander.testing",
    "sb3_lander_plugins.dqn",
    "sb3_lander_plugins.no_fly_zone",
    "sb3_lander_plugins.tabular",
)
PAGE = Path(__file__).with_name("api.md")
_INTRODUCTION = (
    "# API reference\n\nWritten by `python docs/write_api.py` from the docstrings. Every other name is private."
)
_UNDEFINED_HERE = {"hookimpl": "Marks a function as a plugin's [hook](plugins.md)."}


def _call(name: str, function: ast.FunctionDef) -> str:
    """As its source spells it, less the annotations."""
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    arguments = re.sub(r"^self(, )?", "", ast.unparse(function.args))
    returns = f" -> {ast.unparse(function.returns)}" if function.returns and function.name != "__init__" else ""
    return f"{name}({arguments}){returns}"


def _text(node: ast.FunctionDef | ast.ClassDef) -> str:
    if not (text := ast.get_docstring(node)):
        raise ValueError(f"{node.name} has no docstring")
    return re.sub(r"^:param (\w+):", r"- `\1`:", text, flags=re.MULTILINE)


def _entry(name: str, value: object) -> Iterator[str]:
    yield f"### {name}"
    if name in _UNDEFINED_HERE:
        yield _UNDEFINED_HERE[name]
        return
    (node,) = ast.parse(textwrap.dedent(inspect.getsource(value))).body
    methods = (
        [each for each in node.body if isinstance(each, ast.FunctionDef)] if isinstance(node, ast.ClassDef) else []
    )
    for function in (
        [node] if isinstance(node, ast.FunctionDef) else [each for each in methods if each.name == "__init__"]
    ):
        yield textwrap.fill(_call(name, function), 116, initial_indent=" " * 4, subsequent_indent=" " * 8)
    yield _text(node)
    fields = [
        each.target.id for each in node.body if isinstance(each, ast.AnnAssign) and isinstance(node, ast.ClassDef)
    ]
    if shown := [f"`{field}`" for field in fields if field[0] != "_" and f":param {field}:" not in value.__doc__]:
        yield textwrap.fill(f"Fields: {', '.join(shown)}.", 120)
    lines = []
    for method in (each for each in methods if each.name[0] != "_" and ast.get_docstring(each)):
        is_property = "property" in map(ast.unparse, method.decorator_list)
        lines.append(
            f"- `{method.name if is_property else _call(method.name, method)}`: {' '.join(_text(method).split())}"
        )
    yield from ["\n".join(lines)] if lines else []


def page() -> str:
    parts = [_INTRODUCTION]
    for module in map(importlib.import_module, MODULES):
        names = getattr(module, "__all__", None) or [
            name for name in vars(module) if name.startswith("check_") and name != "check_env"
        ]
        parts.append(f"## {module.__name__}")
        parts += [part for name in sorted(names, key=str.lower) for part in _entry(name, getattr(module, name))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
