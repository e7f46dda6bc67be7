"""Resolves env ids through Gymnasium's registry."""

import importlib
import re
import warnings
from collections.abc import Callable

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator, parse_env_id

from ..core.errors import UserError, suggest_name
from ..extensions.user_files import load_reference, split_reference

DEFAULT_ENV = "LunarLander-v3"
NO_ENV = "none"  # the id that stands for `env: false`


def find_current_env_id(name: str) -> str | None:
    """Return `name` if it is registered, or else the id of that env's newest version, or None."""
    versions = (
        [env_id for env_id, spec in gym.registry.items() if spec.name == parse_env_id(name)[1]]
        if re.fullmatch(r"[\w/.-]+", name)
        else []
    )
    return name if name in gym.registry else versions[-1] if versions else None


def get_env_creator(spec: EnvSpec) -> Callable[..., object]:
    """Return the class or function that creates the env. Its signature defines `env.options`."""
    with warnings.catch_warnings():  # under -W error, this warning crashes a Box2D built with SWIG 4.3
        warnings.filterwarnings("ignore", "builtin type .* has no __module__ attribute")
        return spec.entry_point if callable(spec.entry_point) else load_env_creator(str(spec.entry_point))


def get_env_spec(env_id: str) -> EnvSpec:
    """Return the spec of a Gymnasium id, a `module:Id` or a `file.py:Name`."""
    if parts := split_reference(env_id):
        return EnvSpec(f"{parts[1]}-v0", load_reference(env_id))
    module, _, name = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    if name not in gym.registry:
        hint = f"use `{find_current_env_id(name)}`" if find_current_env_id(name) else suggest_name(name, gym.registry)
        raise UserError(
            f"Gymnasium has no env `{name}`; {hint}"
            + " For a class of your own, write FILE.py:NAME" * (".py" in env_id)
        )
    return gym.spec(name)
