"""Infers the env of a third-party model, and checks that the model was trained without wrappers."""

import contextlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path

import gymnasium as gym
import numpy as np

from ..config.env_specs import find_current_env_id
from ..config.schema import Config, Env
from ..config.zoo import list_saved_wrappers
from ..core.errors import UserError
from ..core.records import Values
from ..extensions.user_files import split_reference
from ..policies.policy import Policy
from ..policies.sb3_reader import read_zip
from ..policies.stored_spaces import Bounds, read_bounds
from .building import build_env

_RECOGNIZABLE_MODULES = ("gymnasium.envs.classic_control", "gymnasium.envs.box2d")


def _list_env_ids(file: Path) -> list[str]:
    """The RL Zoo puts the env id in a model's file name, or in its directory's."""
    return re.findall(r"[A-Za-z0-9]+-v\d+", f"{file.stem} {file.resolve().parent.name}")


def _are_bounds_close(stored: Bounds, actual: object) -> bool:
    # Gym used 3e38 for infinity.
    first, second = (np.clip(np.array(limits, float), -1e30, 1e30) for limits in (stored, actual))
    return first.shape == second.shape and np.allclose(first, second, 1e-4)


def _find_envs_by_bounds(file: Path, policy: Policy) -> Iterator[str]:
    if len(policy.observation_space.get("shape", ())) != 1:
        return
    bounds = read_bounds(read_zip(file).data["observation_space"]).get(None)
    newest_specs = {
        spec.name: spec for spec in gym.registry.values() if str(spec.entry_point).startswith(_RECOGNIZABLE_MODULES)
    }
    visited = set()
    for spec in newest_specs.values() if bounds else ():
        with contextlib.suppress(UserError), build_env(Config(env=Env(id=spec.id))) as env:
            space, kind = env.observation_space, (type(env.unwrapped), repr(spec.kwargs))  # equal for aliases
            if bounds and kind not in visited and isinstance(space, gym.spaces.Box) and not policy.mismatch(env):
                visited.add(kind)
                known_bounds = (space.low, space.high), *env.profile.former_bounds
                yield from [spec.id] * any(_are_bounds_close(bounds, limits) for limits in known_bounds)


def infer_env_id(file: Path, policy: Policy) -> str:
    evidence, env_ids = "name", list(filter(None, map(find_current_env_id, _list_env_ids(file))))[:1]
    if not env_ids:
        evidence, env_ids = "observation bounds", list(_find_envs_by_bounds(file, policy))
    if len(env_ids) != 1:
        candidates = f" ({' and '.join(env_ids)} both fit)" if env_ids else ""
        raise UserError(
            f"{file} does not say which env it is for{candidates}; name it with --env ID, or --set env.id=ID"
        )
    logging.getLogger(__name__).info("Taking %s for the env, by the model's %s", env_ids[0], evidence)
    return env_ids[0]


def _find_bounds_difference(file: Path, config: Config) -> str | None:
    stored_space = read_zip(file).data["observation_space"]
    with build_env(config) as env:
        space, former_bounds = env.observation_space, env.profile.former_bounds
    versions = [name for name in _list_env_ids(file) if find_current_env_id(name) == config.env.id != name]
    is_older_version = bool(versions) or "'gym.spaces." in stored_space[":type:"]
    for key, (low, high) in read_bounds(stored_space).items():
        box = space[key] if isinstance(space, gym.spaces.Dict) and key is not None else space
        if not isinstance(box, gym.spaces.Box):
            continue
        accepted: list[object] = [(box.low, box.high), *former_bounds]
        if box.low.ndim == 3:  # SB3 moves an image's channels to the front
            accepted.append((box.low.transpose(2, 0, 1), box.high.transpose(2, 0, 1)))
        if former_bounds and is_older_version:  # the env declared no bounds at first
            accepted.append((np.full(box.shape, -np.inf), np.full(box.shape, np.inf)))
        if not any(_are_bounds_close((low, high), bounds) for bounds in accepted):
            stored, actual = (
                " to ".join(np.array2string(bound.ravel(), precision=3, threshold=10) for bound in bounds)
                for bounds in ((low, high), (box.low, box.high))
            )
            return f"its observations{f' `{key}`' if key else ''} range from {stored}, and the env's from {actual}"
    return None


def check_preprocessing(file: Path, config: Config, overrides: Values) -> None:
    """Refuse a third-party model that was trained behind a wrapper, unless `overrides` say which wrappers to use."""
    is_env_replaced = "env" in overrides  # `env=` clears the wrappers without the user having decided on them
    is_cleared = overrides.get("wrappers") is False or ("wrappers" in overrides and not is_env_replaced)
    if config.wrappers or is_cleared:
        return
    wrappers = [] if is_env_replaced or split_reference(config.env.id) else list_saved_wrappers(file)
    if reason := f"its config.yml has {', '.join(wrappers)}" if wrappers else _find_bounds_difference(file, config):
        raise UserError(
            f"{file} was trained on another version of {config.env.id}, or behind a wrapper: {reason}. "
            "Pass --env FILE.py:NAME, with a function that returns the env as it was trained, "
            "or --set wrappers=false to use the env as it is"
        )
