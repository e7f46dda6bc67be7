"""Imports the Python files that a config names."""

import re
from pathlib import Path
from types import ModuleType
from typing import Any

from ..core.errors import UserError, suggest_name
from .source_trees import get_source_tree


def split_reference(value: object) -> tuple[str, str] | None:
    """Split a string such as `warehouse.py:Warehouse` into the file and the name. Return None for any other value."""
    match = re.fullmatch(r"(.+\.py):(\w+)", value) if isinstance(value, str) else None
    return (match[1], match[2]) if match else None


def import_file(file: Path) -> ModuleType:
    """Execute a user's file, which may import sibling modules, unless this version has already been executed."""
    if file.suffix != ".py" or not file.is_file():
        raise UserError("there is no such Python file")
    return get_source_tree(file).import_file(file)


def load_reference(reference: str) -> Any:
    """Return the class or function that a string such as `rules.py:reorder` names. A config passes an absolute path."""
    if not (parts := split_reference(reference)):
        raise UserError(f"expected FILE.py:NAME, such as rules.py:reorder, got {reference!r:.60}")
    module, name = import_file(Path(parts[0]).resolve()), parts[1]
    if not callable(target := getattr(module, name, None)):
        names = (key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__)
        raise UserError(f"{Path(parts[0]).name} has no class or function `{name}`; {suggest_name(name, names)}")
    return target
