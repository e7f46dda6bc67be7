"""Steps a VecEnv without needless copies, and with a terminal observation that `reset` cannot overwrite."""

import copy
from collections.abc import Callable
from typing import Any, SupportsFloat, override

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

_IMMUTABLE_TYPES = frozenset((bool, int, float, str, type(None), np.bool, np.int64, np.float32, np.float64))
_STEP_METHODS = frozenset(("step", "step_async", "step_wait"))


class _CopyTerminalObservation(gym.Wrapper[Any, Any, Any, Any]):
    @override
    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        return copy.deepcopy(result) if result[2] or result[3] else result


def _step_with_copies(vec_env: VecEnv, actions: np.ndarray) -> VecEnvStepReturn:
    """Call `vec_env.step`. DummyVecEnv does not copy the terminal observation, and an env may reuse that array."""
    if not isinstance(inner := vec_env.unwrapped, DummyVecEnv):
        return vec_env.step(actions)
    envs, inner.envs = inner.envs, list(map(_CopyTerminalObservation, inner.envs))
    try:
        return vec_env.step(actions)
    finally:
        inner.envs = envs


def _step_without_copies(vec_env: DummyVecEnv, actions: np.ndarray) -> VecEnvStepReturn:
    """Equal to `DummyVecEnv.step`, but deep-copies an info only if it has mutable values."""
    observations, rewards, dones = vec_env.buf_obs[None], vec_env.buf_rews, vec_env.buf_dones  # type: ignore[index]
    for index, env in enumerate(vec_env.envs):
        observation, rewards[index], terminated, truncated, info = env.step(actions[index])
        if info and not _IMMUTABLE_TYPES.issuperset(map(type, info.values())):
            info = copy.deepcopy(info)
        vec_env.buf_infos[index] = info = {**info, "TimeLimit.truncated": truncated and not terminated}
        dones[index] = done = terminated or truncated
        if done:
            info["terminal_observation"] = copy.copy(observation)
            observation, vec_env.reset_infos[index] = env.reset()
        observations[index] = observation
    return observations.copy(), rewards.copy(), dones.copy(), vec_env.buf_infos.copy()


def select_step_function(env: VecEnv) -> Callable[[Any, np.ndarray], VecEnvStepReturn]:
    is_plain = type(env) is DummyVecEnv and None in env.buf_obs and _STEP_METHODS.isdisjoint(vars(env))
    return _step_without_copies if is_plain else _step_with_copies
