"""Builds the SB3 model that a config describes."""

import contextlib
import inspect
import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import psutil
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from ..config import sb3_options
from ..config.options import has_parameter
from ..config.schema import Config
from ..core.errors import UserError, as_user_error, suggest_name
from ..core.records import Values
from ..extensions.faults import register_owner
from ..extensions.loss_terms import LossTerm
from ..extensions.protocols import TakesLossTerms


@contextlib.contextmanager
def bypass_dynamo() -> Iterator[None]:
    """Unwrap the optimizer methods that import torch._dynamo only to disable it, an import slower than torch's."""
    optimizer = torch.optim.Optimizer
    originals = {name: getattr(optimizer, name) for name in ("add_param_group", "state_dict", "load_state_dict")}
    for name, method in originals.items():
        setattr(optimizer, name, inspect.unwrap(method))
    try:
        yield
    finally:
        for name, method in originals.items():
            setattr(optimizer, name, method)


def _get_policy_name(config: Config, space: spaces.Space[object]) -> str:
    default = (
        "MultiInputPolicy" if isinstance(space, spaces.Dict) else "CnnPolicy" if is_image_space(space) else "MlpPolicy"
    )
    return config.algorithm.get("policy") or default


def _count_observation_bytes(space: spaces.Space[object]) -> int:
    if isinstance(space, spaces.Dict):
        return sum(map(_count_observation_bytes, space.spaces.values()))
    return math.prod(space.shape or ()) * np.dtype(space.dtype).itemsize


def _count_units_and_weights(options: Values | None) -> tuple[int, int]:
    """Return the number of hidden units in `net_arch`, and the number of weights between its layers."""
    widths = (options or {}).get("net_arch") or []
    networks = list(widths.values()) if isinstance(widths, dict) else [widths]
    return sum(map(sum, networks)), sum(a * b for network in networks for a, b in pairwise(network))


def _check_compatibility(config: Config, env: VecEnv, algorithm: type[BaseAlgorithm]) -> None:
    options, actions = config.algorithm, env.action_space
    if issubclass(algorithm, DQN) and not isinstance(actions, spaces.Discrete):
        raise UserError(f"it requires a Discrete action space, and {config.env.id} has {actions}; use ppo, sac or td3")
    if issubclass(algorithm, (SAC, TD3)) and not isinstance(actions, spaces.Box):
        raise UserError(f"it requires a Box action space, and {config.env.id} has {actions}; use auto_dqn or ppo")
    subspaces = (
        env.observation_space.values() if isinstance(env.observation_space, spaces.Dict) else [env.observation_space]
    )
    for space in *subspaces, actions:
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and np.any(space.start):
            raise UserError(f"SB3's networks count from 0, so expected start=0, got {space}; shift it with a wrapper")
    if (name := _get_policy_name(config, env.observation_space)) not in algorithm.policy_aliases:
        raise UserError(f"it has no policy `{name}`; {suggest_name(name, algorithm.policy_aliases)}")
    if isinstance(frequency := options.get("train_freq"), list) and frequency[1] == "episode" and env.num_envs > 1:
        raise UserError("train_freq can count episodes only with env.n_envs: 1")
    if config.env.normalize and not isinstance(env.observation_space, spaces.Box):
        raise UserError(f"env.normalize needs Box observations, got {env.observation_space}")

    transition_bytes = 2 * _count_observation_bytes(env.observation_space) + 20
    units, weights = _count_units_and_weights(options.get("policy_kwargs"))
    byte_counts = {
        "buffer_size": options.get("buffer_size", 0) * transition_bytes,
        "n_steps": options.get("n_steps", 0) * env.num_envs * transition_bytes,
        "policy_kwargs.net_arch": 44 * weights,
        "batch_size": options.get("batch_size", 0) * (transition_bytes + 12 * units),
    }
    if (total := sum(byte_counts.values())) > (memory := psutil.virtual_memory().total):
        raise UserError(
            f"it needs {total / 1e9:,.1f} GB of memory, and this machine has {memory / 1e9:.1f} GB; "
            f"lower {max(byte_counts, key=byte_counts.__getitem__)}"
        )


def _build_loss_term(config: Config, name: str) -> tuple[float, LossTerm]:
    with as_user_error(f"losses.{name}"):
        register_owner(config.registry.get("losses", name), term := config.bind("losses", name)())
    return config.losses[name]["weight"], term


def build_model(config: Config, env: VecEnv) -> BaseAlgorithm:
    name = config.algorithm["name"]
    bound = config.bind("algorithm", name)
    kwargs = dict(bound.keywords)
    if has_parameter(bound.func, "action_masks"):
        kwargs["action_masks"] = bool(config.env.action_masks)
    for key, value in kwargs.items():
        if isinstance(value, sb3_options.Linear):
            kwargs[key] = LinearSchedule(value.start, value.end, 1.0)
    with as_user_error(f"algorithm {name}"), bypass_dynamo():
        _check_compatibility(config, env, config.registry.get("algorithm", name).factory)
        if "policy_kwargs" in kwargs:
            kwargs["policy_kwargs"] = sb3_options.build_policy_kwargs(config.algorithm["policy_kwargs"])
        model: BaseAlgorithm = bound.func(
            _get_policy_name(config, env.observation_space), env, seed=config.seed, **kwargs
        )
    register_owner(config.registry.get("algorithm", name), model)
    if config.losses:
        assert isinstance(model, TakesLossTerms)
        model.set_loss_terms({name: _build_loss_term(config, name) for name in config.losses})
    model.set_logger(Logger(None, []))  # SB3's default leaves a temporary directory behind
    return model
