"""Sensor and actuator faults, for any env in which action 0 is a no-op."""

from collections import deque
from collections.abc import Mapping
from typing import Annotated, Any, override

import gymnasium as gym
import numpy as np
from pydantic import Field, NonNegativeFloat

from sb3_lander import SeededWrapper, unpack_state

Delay = Annotated[int, Field(ge=0, le=1000)]


class SensorNoise(SeededWrapper, gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Add Gaussian noise to the observation.

    :param std: a standard deviation for each entry, or one for all continuous entries, which leaves 0/1 flags exact
    """

    not_in_checkpoints = ("_std", "_continuous_std", "_is_continuous", "_space")

    def __init__(self, env: gym.Env, *, std: NonNegativeFloat | list[NonNegativeFloat] = 0.05) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, std=std)
        SeededWrapper.__init__(self, env)
        space = env.observation_space
        if not isinstance(space, gym.spaces.Box) or space.dtype is None or space.dtype.kind != "f":
            raise ValueError(f"sensor_noise requires a Box observation of floats, got {space}")
        if isinstance(std, list) and (len(std),) != space.shape:
            raise ValueError(
                f"std must be a number or have the observation's shape {space.shape}, got {len(std)} values"
            )
        may_be_flag = (space.low == 0) & (space.high == 1) & (not isinstance(std, list))
        self._std, self._continuous_std, self._space = np.where(may_be_flag, 0, std), np.array(std), space
        self._is_continuous = np.zeros(space.shape, bool)

    @override
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._is_continuous[...] = False
        return super().reset(seed=seed, options=options)

    @override
    def observation(self, observation: np.ndarray) -> np.ndarray:
        # A Box does not declare flags: an entry with bounds [0, 1] counts as one while it has been only 0 or 1.
        self._is_continuous |= (observation != 0) & (observation != 1)
        std = np.where(self._is_continuous, self._continuous_std, self._std)
        noisy = observation + std * self.generator.standard_normal(observation.shape)
        return np.asarray(noisy.clip(self._space.low, self._space.high), self._space.dtype)

    def state_dict(self) -> dict[str, Any]:
        return {"std": self._std}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        (self._std,) = unpack_state(state, "std")

    def load_legacy_state(self, attributes: Mapping[str, Any]) -> None:
        self._std = attributes["_std"]  # up to 0.2.0 a scalar std applied to flags too, and such a run keeps that


class ActionDelay(gym.ActionWrapper, gym.utils.RecordConstructorArgs):
    """Delay each action by `steps` steps. The first `steps` actions of an episode are 0."""

    not_in_checkpoints = ("_delay", "_pending_actions")

    def __init__(self, env: gym.Env, *, steps: Delay = 1) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, steps=steps)
        gym.ActionWrapper.__init__(self, env)
        if not isinstance(env.action_space, gym.spaces.Discrete) or not env.action_space.contains(0):
            raise ValueError(f"action_delay requires a Discrete action space that contains 0, got {env.action_space}")
        self._delay = steps

    @override
    def reset(self, **kwargs: Any) -> tuple[object, dict[str, Any]]:
        self._pending_actions = deque([np.int64(0)] * self._delay)
        return self.env.reset(**kwargs)

    @override
    def action(self, action: np.int64) -> np.int64:
        self._pending_actions.append(action)
        return self._pending_actions.popleft()

    def state_dict(self) -> dict[str, Any]:
        return {}  # `reset` clears the pending actions

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        unpack_state(state)


def add_sensor_delay(env: gym.Env, *, steps: Delay = 1) -> gym.Env:
    """Delay each observation by `steps` steps (Gymnasium's DelayObservation)."""
    return gym.wrappers.DelayObservation(env, steps)


def add_sticky_actions(env: gym.Env, *, probability: Annotated[float, Field(ge=0, lt=1)] = 0.25) -> gym.Env:
    """Repeat the previous action with `probability` (Gymnasium's StickyAction)."""
    return gym.wrappers.StickyAction(env, probability)
