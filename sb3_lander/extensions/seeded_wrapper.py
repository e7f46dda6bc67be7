"""A base class for wrappers that draw random numbers."""

import zlib
from typing import override

import gymnasium as gym
import numpy as np

from ..core.episodes import ResetResult
from ..core.records import Values


class SeededWrapper(gym.Wrapper):
    """A wrapper with its own `generator`, seeded on reset, so that it does not consume the env's random numbers."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.generator = np.random.default_rng()

    @override
    def reset(self, *, seed: int | None = None, options: Values | None = None) -> ResetResult:
        if seed is not None:
            self.generator = np.random.default_rng([seed, zlib.crc32(type(self).__name__.encode())])
        return super().reset(seed=seed, options=options)
