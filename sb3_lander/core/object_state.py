"""Checkpoints a plugin's object: its explicit `state_dict` if it has one, and its other attributes by reflection."""

from collections.abc import Collection, Mapping
from typing import Any, Protocol, runtime_checkable

from . import plain_state
from .records import Values

_STATE_DICT_KEY = "state_dict()"  # not a valid attribute name, so it cannot collide with one


@runtime_checkable
class Stateful(Protocol):
    """An algorithm, wrapper, reward term or callback that declares its checkpoint state.

    The state holds only dicts, lists, numbers, strings and arrays. Attributes that no class in the MRO lists in
    `not_in_checkpoints` are still captured by reflection, so a subclass can add its own.
    """

    not_in_checkpoints: tuple[str, ...]

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any], /) -> None: ...


def _get_excluded_attributes(owner: object) -> set[str]:
    return {name for base in type(owner).__mro__ for name in vars(base).get("not_in_checkpoints", ())}


def _remove_class_names(captured: plain_state.Captured) -> plain_state.Captured:
    """Rewrite captured objects as dicts and named tuples as tuples, so that restoring them needs no class.

    A captured container is a list that starts with a type tag; `plain_state` defines the tags.
    """
    match captured:
        case ["of" | "reference", _, content]:
            return _remove_class_names(content)
        case ["object", dict(attributes)]:
            return ["dict", *([name, _remove_class_names(value)] for name, value in attributes.items())]
        case ["dict", *pairs]:
            return ["dict", *([key, _remove_class_names(value)] for key, value in pairs)]
        case ["list" | "tuple" as kind, *items]:
            return [kind, *map(_remove_class_names, items)]
    return captured


def capture_object(owner: object, skip: Collection[str] = ()) -> Values:
    """Return the state of `owner`, without the attributes in `skip`."""
    captured = plain_state.capture_attributes(owner, {*skip, *_get_excluded_attributes(owner)})
    if isinstance(owner, Stateful):
        captured[_STATE_DICT_KEY] = plain_state.capture(owner.state_dict(), type(owner).__name__)
    return captured


def restore_object(owner: object, saved: Values) -> None:
    """Restore the result of `capture_object`.

    If it was saved before the class had a `state_dict`, the attributes in `not_in_checkpoints` are passed to the
    class's `load_legacy_state`.
    """
    attributes = dict(saved)
    if (state := attributes.pop(_STATE_DICT_KEY, None)) is not None:
        plain_state.restore_attributes(owner, attributes)
        owner.load_state_dict(plain_state.restore(state))  # type: ignore[attr-defined]
    elif load_legacy_state := getattr(type(owner), "load_legacy_state", None):
        legacy = {name: attributes.pop(name) for name in _get_excluded_attributes(owner) & saved.keys()}
        plain_state.restore_attributes(owner, attributes)
        load_legacy_state(owner, plain_state.restore(_remove_class_names(["object", legacy])))
    else:
        plain_state.restore_attributes(owner, attributes)
