"""The env under `env: false`. It has the dataset's spaces, and returns sample observations in turn."""

from collections.abc import Sequence
from typing import Any, override

import gymnasium as gym
import numpy as np

from ..core.episodes import Action, Observation, ResetResult, StepResult, select_observations
from ..core.records import Values
from ..policies.spaces import Space, get_space_shape


def build_space(space: Space) -> gym.Space[Any]:
    """Return the Gymnasium space of a description. A Box without stored bounds is unbounded."""
    if "spaces" in space:
        return gym.spaces.Dict([(key, build_space(entry)) for key, entry in space["spaces"].items()])
    if "n" in space:
        return gym.spaces.Discrete(space["n"])
    if "nvec" in space:
        return gym.spaces.MultiDiscrete(space["nvec"])
    shape = get_space_shape(space)
    if space["type"] == "MultiBinary":
        return gym.spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    if "low" in space:
        low, high = np.array([space["low"], space["high"]], np.float32).reshape(2, *shape)
        return gym.spaces.Box(low, high)
    return gym.spaces.Box(0, 255, shape, np.uint8) if space.get("image") else gym.spaces.Box(-np.inf, np.inf, shape)


def concatenate_observations(batches: Sequence[Observation]) -> Observation:
    if isinstance(batches[0], dict):
        return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    return np.concatenate(batches)


class PlaceholderEnv(gym.Env):
    """Serves to build a model and to compare two forms of a policy. Nothing is scored on it.

    :param observations: a batch to return in turn, or None for seeded samples of the space
    """

    def __init__(self, observation_space: Space, action_space: Space, observations: Observation = None) -> None:
        self.observation_space, self.action_space = build_space(observation_space), build_space(action_space)
        self.observation_space.seed(0)
        self._observations, self._shown = observations, 0

    @override
    def reset(self, *, seed: int | None = None, options: Values | None = None) -> ResetResult:
        return self.step(0)[0], {}

    @override
    def step(self, action: Action) -> StepResult:
        self._shown += 1
        if (batch := self._observations) is None:
            return self.observation_space.sample(), 0.0, False, False, {}
        count = len(next(iter(batch.values())) if isinstance(batch, dict) else batch)
        return select_observations(batch, self._shown % count), 0.0, False, False, {}
