"""Captures the state of any object as JSON and arrays, and restores it, without pickle.

It stores numbers, strings, arrays, tensors, random generators, anything with a `state_dict`, and the containers and
objects that hold these. Code, envs and models are left unchanged. Any other value is lost, and a warning names it.
Within one call, the attributes and items that refer to one object are restored to one object.
"""

import copy
import enum
import functools
import inspect
import logging
import os
import random
import sys
import types
from collections import deque
from collections.abc import Collection
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from .files import FILE_MODULE_PREFIX
from .records import Values

type Captured = Any  # JSON whose leaves may be arrays. Each list starts with a tag that names its type.
_SEQUENCES: dict[str, type] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_UNCHANGED = ["same"]
_CONTAINERS = (list, dict, set, deque, np.ndarray)
_CONSTANTS = (type, types.ModuleType, os.PathLike, np.ufunc, np.dtype, torch.dtype, torch.device, gym.Space)
_STORED_ELSEWHERE = (gym.Env, gym.envs.registration.EnvSpec, VecEnv, BaseAlgorithm, Logger, logging.Logger)
_BASE_MODULE_ATTRIBUTES = vars(torch.nn.Module()).keys()
_LIBRARIES = ("torch.", "stable_baselines3.", "sb3_contrib.")


@functools.cache
def warn_of_lost_state(description: str) -> None:
    logging.getLogger(__name__).warning("A checkpoint cannot keep %s, so a resumed run will not have it.", description)


def _get_bound_state(value: object) -> object:
    """Return the objects that a method or a partial is bound to, or None."""
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value) or (inspect.isbuiltin(value) and isinstance(value.__self__, _CONTAINERS)):
        return value.__self__
    return None


def _get_class_name(cls: type) -> list[str]:
    # A plugin file's module is named after its path, which may have changed by the time of a resume.
    return ["" if cls.__module__.startswith(FILE_MODULE_PREFIX) else cls.__module__, cls.__qualname__]


def _find_loaded_class(module: str, qualname: str) -> type | None:
    """Nothing is imported, so a checkpoint can name only classes that the run's own code has loaded."""
    for name in [module] if module else [name for name in reversed(sys.modules) if name.startswith(FILE_MODULE_PREFIX)]:
        cls = functools.reduce(
            lambda owner, part: inspect.getattr_static(owner, part, None), qualname.split("."), sys.modules.get(name)
        )
        if isinstance(cls, type):
            return cls
    return None


def _get_attributes(owner: object) -> Values:
    state = object.__getstate__(owner)  # the instance's dict, or a tuple of that and its slots
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {}  # type: ignore[return-value]


class _Capturer:
    """Tags each mutable object, and each container that occurs twice, as ["reference", index, content]."""

    def __init__(self) -> None:
        self._visited: dict[int, tuple[int, Captured, object]] = {}  # holding each object keeps its id unique

    def capture(self, value: Any, name: str = "", ancestors: tuple[int, ...] = ()) -> Captured:
        """`name` is for the warning, and `ancestors` holds the ids of the objects that contain `value`."""
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, (*_CONSTANTS, *_STORED_ELSEWHERE)) or id(value) in ancestors:
            return _UNCHANGED
        if is_repeated := id(value) in self._visited:
            index, captured, _ = self._visited[id(value)]
        else:
            captured = self._capture_content(value, name, (*ancestors, id(value)))
            is_immutable = isinstance(value, tuple | frozenset | enum.Enum | np.generic | bytes | range | slice)
            if is_immutable or captured is _UNCHANGED or captured[0] == "bound":
                return captured
            self._visited[id(value)] = (index := len(self._visited)), captured, value
        if captured[0] != "reference" and (is_repeated or not isinstance(value, (*_CONTAINERS, torch.Tensor))):
            captured[:] = ["reference", index, list(captured)]  # in place, to tag the first occurrence too
        return captured

    def _capture_content(self, value: Any, name: str, ancestors: tuple[int, ...]) -> Captured:
        cls, inner = type(value), functools.partial(self.capture, name=name, ancestors=ancestors)
        if isinstance(value, enum.Enum):
            return ["of", _get_class_name(cls), ["member", value.name]]
        if (bound_state := _get_bound_state(value)) is not None:
            return ["bound", inner(bound_state)]
        if inspect.isroutine(value):
            return _UNCHANGED
        if isinstance(value, tuple) and hasattr(cls, "_make"):
            return ["of", _get_class_name(cls), ["tuple", *map(inner, value)]]
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return ["array" if isinstance(value, np.ndarray) else "scalar", np.array(value)]
        if isinstance(value, torch.Tensor):
            return ["tensor", value.detach().cpu().numpy().copy()]
        if isinstance(value, list | tuple | set | frozenset):
            tag, items = next(tag for tag in _SEQUENCES if isinstance(value, _SEQUENCES[tag])), [*map(inner, value)]
            # A set has no positions from which to take its classes or functions on restore.
            return _UNCHANGED if tag.endswith("set") and any(item is _UNCHANGED for item in items) else [tag, *items]
        if cls in (range, slice):
            return [cls.__name__, *map(inner, (value.start, value.stop, value.step))]
        if cls is deque:
            return ["deque", value.maxlen, *map(inner, value)]
        if isinstance(value, dict):
            return ["dict", *([inner(key), inner(item)] for key, item in value.items())]
        if cls is bytes:
            return ["bytes", np.frombuffer(value, np.uint8)]
        if cls is np.random.Generator:
            return ["generator", inner(value.bit_generator.state)]
        if cls is np.random.RandomState:
            return ["legacy generator", inner(value.get_state())]
        if cls is random.Random:
            return ["python generator", inner(value.getstate())]
        if cls is torch.Generator:
            return ["torch generator", inner(value.get_state())]
        if hasattr(cls, "state_dict") and hasattr(cls, "load_state_dict"):
            state = _Capturer().capture(value.state_dict(), name, ancestors)  # it is loaded by value
            return ["state dict", state, self.capture_submodules(value, name, ancestors), name]
        if not cls.__module__.startswith(("_", "builtins")) and (
            hasattr(value, "__dict__") or hasattr(cls, "__slots__")
        ):
            return ["of", _get_class_name(cls), ["object", self.capture_attributes(value, (), name, ancestors)]]
        warn_of_lost_state(f"`{name}` ({cls.__name__})")
        return _UNCHANGED

    def capture_attributes(self, owner: object, skip: Collection[str], name: str, ancestors: tuple[int, ...]) -> Values:
        name, skip = name or type(owner).__name__, {*skip, *getattr(owner, "not_in_checkpoints", ())}
        skip |= {"locals", "globals", "parent"} if isinstance(owner, BaseCallback) else set()
        if _get_bound_state(owner) is not None:
            return {"": self.capture(owner, name, ancestors)}
        captured = {
            key: self.capture(value, f"{name}.{key}", (*ancestors, id(owner)))
            for key, value in _get_attributes(owner).items()
            if key not in skip
        }
        return {key: value for key, value in captured.items() if value is not _UNCHANGED}

    def capture_submodules(self, module: object, name: str, ancestors: tuple[int, ...]) -> Values:
        saved, skip = {}, (*_BASE_MODULE_ATTRIBUTES, "optimizer", "action_dist")
        for path, submodule in module.named_modules() if isinstance(module, torch.nn.Module) else ():
            if not type(submodule).__module__.startswith(_LIBRARIES):
                buffers = {key: submodule._buffers[key] for key in submodule._non_persistent_buffers_set}
                saved[path] = [self.capture_attributes(submodule, skip, f"{name}.{path}", ancestors), capture(buffers)]
        return saved


class _Restorer:
    """Restores each reference once, into a live object that stands at one of its occurrences if there is any."""

    def __init__(self, saved: Captured = None, current: object = None) -> None:
        self._targets: dict[int, object] = {}
        self._restored: dict[int, object] = {}
        self._restored_ids: set[int] = set()
        self._find_targets(saved, current)

    def _find_targets(self, saved: Captured, current: Any) -> None:
        match saved:
            case ["reference", index, content] if current is not None and index not in self._targets:
                self._targets[index] = current
                self._find_targets(content, current)
            case ["of", _, content]:
                self._find_targets(content, current)
            case ["object", attributes]:
                for name, value in _get_attributes(current).items():
                    self._find_targets(attributes.get(name), value)
            case ["dict", *pairs] if isinstance(current, dict):
                for key, item in pairs:
                    self._find_targets(item, None if isinstance(key, list) else current.get(key))
            case ["list" | "tuple", *items] if isinstance(current, list | tuple):
                for item, value in zip(items, current, strict=False):
                    self._find_targets(item, value)

    def _restore_reference(self, index: int, content: Captured, current: Any, in_place: bool) -> object:
        if index not in self._restored:
            target = self._targets.get(index) if current is None else current
            if id(target) in self._restored_ids:  # one object after construction, but two in the checkpoint
                target = copy.copy(target) if content[0] == "of" else copy.deepcopy(target)
            self._restored[index] = self.restore(content, target, in_place)
            self._restored_ids.add(id(self._restored[index]))
        elif in_place and current is not self._restored[index]:  # a partial's argument, which cannot be rebound
            self.restore(content, current, in_place)
        return self._restored[index]

    def _restore_instance(self, cls: Any, saved: Captured, current: object) -> object:
        if current is not None and (cls is None or type(current).__qualname__ == cls.__qualname__):
            cls = type(current)
        match saved:
            case ["member", name] if cls and issubclass(cls, enum.Enum):
                return cls[name]
            case ["tuple", *_] if cls and issubclass(cls, tuple):
                return tuple.__new__(cls, self.restore(saved, current if isinstance(current, tuple) else None))
            case ["object", _] if cls and type(current) is not cls:
                # It was created on first use. A class that runs code when freed or called is never built from a file.
                is_passive = (
                    not hasattr(cls, "__del__") and cls.__new__ is object.__new__ and "__call__" not in dir(cls)
                )
                if not (is_passive and cls.__module__.split(".")[0] not in sys.stdlib_module_names):
                    warn_of_lost_state(f"a {cls.__name__} that is not made until it is used")
                    return current
                current = object.__new__(cls)
        return self.restore(saved, current)

    def restore(self, saved: Captured, current: Any = None, in_place: bool = False) -> Any:
        match saved:
            case ["same"]:
                pass
            case ["reference", index, content]:
                return self._restore_reference(index, content, current, in_place)
            case ["of", [module, qualname], content]:
                return self._restore_instance(_find_loaded_class(module, qualname), content, current)
            case ["bound", content]:
                if (bound_state := _get_bound_state(current)) is not None:
                    self.restore(content, bound_state, in_place=True)
            case ["array", array]:
                is_writable = in_place and isinstance(current, np.ndarray) and current.flags.writeable
                if not (is_writable and (current.shape, current.dtype) == (array.shape, array.dtype)):
                    return array.copy()
                current[...] = array
            case ["scalar", array]:
                return array[()]
            case ["bytes", array]:
                return array.tobytes()
            case ["range" | "slice" as tag, *limits]:
                return (range if tag == "range" else slice)(*map(self.restore, limits))
            case ["tensor", array]:
                if not (isinstance(current, torch.Tensor) and current.shape == array.shape and current.requires_grad):
                    return torch.tensor(array, device=getattr(current, "device", None))
                current.data.copy_(torch.tensor(array))  # an optimizer refers to this tensor
            case ["deque", max_length, *items]:
                if not (in_place and isinstance(current, deque)):
                    return deque(map(self.restore, items), max_length)
                current.clear()
                current.extend(map(self.restore, items))
            case ["dict", *pairs]:
                old = current if isinstance(current, dict) else {}
                (mapping := copy.copy(old)).clear()  # keeps the type of a defaultdict
                for key, item in pairs:
                    mapping[self.restore(key)] = self.restore(item, old.get(self.restore(key)), in_place)
                if not in_place:
                    return mapping
                (current := old).clear()
                current.update(mapping)
            case ["generator", state]:
                (current := current or np.random.default_rng()).bit_generator.state = restore(state)
            case ["legacy generator", state]:
                (current := current or np.random.RandomState()).set_state(restore(state))
            case ["python generator", state]:
                (current := current or random.Random()).setstate(restore(state))
            case ["torch generator", state]:
                (current := current or torch.Generator()).set_state(restore(state))
            case ["state dict", _, _, name] if current is None:
                warn_of_lost_state(f"`{name}`, which is not made until it is used")
            case ["state dict", state, submodules, _]:
                current.load_state_dict(restore(state))
                self.restore_submodules(current, submodules)
            case ["object", attributes]:
                self.restore_attributes(current := types.SimpleNamespace() if current is None else current, attributes)
            case [tag, *items]:
                old_items = dict(enumerate(current)) if isinstance(current, list | tuple) else {}
                values = [self.restore(item, old_items.get(index), in_place) for index, item in enumerate(items)]
                if not (in_place and isinstance(current, list | set)):
                    return current._make(values) if hasattr(current, "_make") else _SEQUENCES[tag](values)
                current.clear()
                (current.extend if isinstance(current, list) else current.update)(values)
            case _:
                return saved
        return current

    def restore_attributes(self, owner: object, saved: Values) -> None:
        current, saved = _get_attributes(owner), dict(saved)
        self.restore(saved.pop("", None), owner)
        arrays = [value for value in current.values() if isinstance(value, np.ndarray)]
        # Methods and partials come first: their state is updated in place, and other attributes may refer to it.
        for name in sorted(saved, key=lambda name: _get_bound_state(current.get(name)) is None):
            old = current.get(name)
            is_view = isinstance(old, np.ndarray) and any(a is not old and np.may_share_memory(old, a) for a in arrays)
            value = self.restore(saved[name], old, in_place=is_view)
            is_slot = isinstance(getattr(type(owner), name, None), types.MemberDescriptorType)
            if hasattr(owner, "__dict__") and not is_slot:
                vars(owner)[name] = value  # also works for a frozen class
            else:
                object.__setattr__(owner, name, value)

    def restore_submodules(self, module: torch.nn.Module, saved: Values) -> None:
        for path, (attributes, buffers) in saved.items():
            self.restore_attributes(submodule := module.get_submodule(path), attributes)
            submodule._buffers |= restore(buffers, submodule._buffers)


def capture(value: Any, name: str = "") -> Captured:
    """Return a copy of `value` as JSON and arrays. `name` identifies it in warnings."""
    return _Capturer().capture(value, name)


def restore(saved: Captured, current: Any = None) -> Any:
    """Return the captured value. The objects and generators in `current` are updated in place."""
    return _Restorer(saved, current).restore(saved, current)


def capture_attributes(owner: object, skip: Collection[str] = ()) -> Values:
    """Capture the attributes of `owner` that are in neither `skip` nor its `not_in_checkpoints`."""
    return _Capturer().capture_attributes(owner, skip, "", ())


def restore_attributes(owner: object, saved: Values) -> None:
    _Restorer(["object", saved], owner).restore_attributes(owner, saved)


def capture_submodules(module: object, name: str) -> Values:
    """Capture the state that a plugin's torch modules hold outside their state dict."""
    return _Capturer().capture_submodules(module, name, ())


def restore_submodules(module: torch.nn.Module, saved: Values) -> None:
    _Restorer().restore_submodules(module, saved)
