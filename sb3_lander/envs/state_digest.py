"""Hashes everything that Python code can reach from an object, to test whether two states are equal.

Besides attributes, this covers the closures, class attributes and module globals of the user's code.
"""

import functools
import hashlib
import os
import pickle
import random
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple, override

import gymnasium as gym
import numpy as np

type PrivateGenerator = np.random.BitGenerator | np.random.RandomState | random.Random

# Libraries whose classes and modules hold no state that an episode depends on. Their instances are still hashed.
_LIBRARIES = sys.stdlib_module_names | {
    *("numpy", "scipy", "pandas", "matplotlib", "PIL", "pygame", "pydantic", "gymnasium", "Box2D"),
    *("torch", "stable_baselines3", "sb3_contrib", "sb3_lander", "sb3_lander_plugins"),
}
_MAX_OBJECT_COUNT, _MAX_ARRAY_BYTES = 50_000, 64 << 20


class StateDigest(NamedTuple):
    """The hash of a state.

    :param is_complete: False if some state could not be read, such as a file, a thread or a native simulator
    :param generators: the random generators that were reached
    :param envs: the envs that were reached
    """

    value: bytes
    is_complete: bool
    generators: list[PrivateGenerator]
    envs: list[gym.Env]


def _get_package(value: object) -> str:
    name = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None)
    return str(name or "builtins").partition(".")[0]


def _list_global_names(code: types.CodeType) -> list[str]:
    nested_code = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return [*code.co_names, *(name for inner in nested_code for name in _list_global_names(inner))]


def _list_members(namespace: object) -> list[tuple[str, object]]:
    return [
        (name, member)
        for name, member in vars(namespace).items()
        if not name.startswith(("__", "_abc_")) or isinstance(member, types.FunctionType)
    ]


class _StateHasher(pickle.Pickler):
    """The pickler traverses the built-in containers. Its output is hashed, and never loaded."""

    def __init__(self, hashes_generators: bool) -> None:
        self._hashes_generators = hashes_generators
        self.hash, self.is_complete, self.generators = hashlib.sha256(), True, list[PrivateGenerator]()
        self.envs: list[gym.Env] = []
        self._visited: dict[int, tuple[int, object]] = {}  # holding each object keeps its id unique
        super().__init__(types.SimpleNamespace(write=self.hash.update), protocol=5)
        self.fast = True  # a memo would make the output depend on which equal strings are one object

    @override
    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        if isinstance(value, np.ndarray | np.generic):
            return tuple, (self._describe_array(np.asarray(value)),)
        if id(value) in self._visited:
            return tuple, (self._visited[id(value)][0],)
        if len(self._visited) > _MAX_OBJECT_COUNT:
            raise OverflowError
        self._visited[id(value)] = len(self._visited), value
        return tuple, (self._describe(value),)

    def _describe_array(self, array: np.ndarray) -> object:
        if array.nbytes > _MAX_ARRAY_BYTES:
            return self._mark_incomplete()
        return array.dtype.str, array.shape, array.tolist() if array.dtype.hasobject else array.tobytes()

    def _mark_incomplete(self, readable_part: object = None) -> object:
        self.is_complete = False
        return readable_part

    def _describe(self, value: Any) -> object:
        if isinstance(value, types.ModuleType | type | types.FunctionType | types.BuiltinFunctionType):
            return self._describe_code(value)
        if isinstance(value, np.random.BitGenerator | np.random.RandomState | random.Random):
            self.generators.append(value)
            if not self._hashes_generators:
                return None
        if isinstance(value, gym.Space):
            return type(value), value.np_random, vars(value)  # the generator is created on first use
        if isinstance(value, gym.Env):  # EzPickle would give only the constructor's arguments
            self.envs.append(value)
            return type(value), vars(value)
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, types.MethodType | staticmethod | classmethod | functools._lru_cache_wrapper):
            return [getattr(value, name, None) for name in ("__func__", "__wrapped__", "__self__")]
        package = _get_package(type(value))
        if package == "Box2D":  # Gymnasium's envs rebuild their bodies on reset
            return None
        if package == "torch" and hasattr(value, "detach"):
            return self._mark_incomplete(value.detach().cpu().numpy())
        try:
            reduced = value.__reduce_ex__(5)
        except Exception:
            # An iterator's position cannot be read, so it counts as changed.
            return self._mark_incomplete(os.urandom(16) if isinstance(value, Iterator) else None)
        return reduced if isinstance(reduced, str) else [list(p) if isinstance(p, Iterator) else p for p in reduced]

    def _describe_code(self, value: Any) -> object:
        package, contents = _get_package(value), [value.__name__]
        self.is_complete &= package != "torch"  # its native threads do not survive a fork
        if isinstance(value, types.FunctionType):
            cells = value.__closure__ or ()
            contents += [cell.cell_contents for cell in cells if cell != types.CellType()]
            if package not in _LIBRARIES:
                contents += value.__defaults__, value.__kwdefaults__, _list_members(value)
                contents += map(value.__globals__.get, _list_global_names(value.__code__))
        elif isinstance(value, types.BuiltinFunctionType):
            self.is_complete &= package in _LIBRARIES
            contents.append(value.__self__)
        elif package not in _LIBRARIES:
            contents += _list_members(value), getattr(value, "__bases__", None)
        return contents


def compute_state_digest(root: object, *, hashes_generators: bool = True) -> StateDigest:
    hasher = _StateHasher(hashes_generators)
    try:
        hasher.dump(root)
    except Exception:  # too many objects, a container that holds itself, or an object that fails when read
        hasher.is_complete = False
    return StateDigest(hasher.hash.digest(), hasher.is_complete, hasher.generators, hasher.envs)
