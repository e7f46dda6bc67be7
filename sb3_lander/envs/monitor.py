"""Scores an env by the SB3 `Monitor` inside it, as SB3's `evaluate_policy` does."""

import sys
from typing import TYPE_CHECKING, override

import gymnasium as gym

from ..core.episodes import Action, ResetResult, StepResult, copy_observation
from ..core.records import Values

if TYPE_CHECKING:
    from stable_baselines3.common.monitor import Monitor


def find_monitor(env: gym.Env) -> Monitor[object, object] | None:
    """Return the innermost `Monitor`. Importing its class would import torch, and an env that has one already has."""
    module, monitor = sys.modules.get("stable_baselines3.common.monitor"), None
    while module and isinstance(env, gym.Wrapper):
        monitor, env = env if isinstance(env, module.Monitor) else monitor, env.env
    return monitor


class MonitorReader(gym.Wrapper):
    """Reads the rewards that a `Monitor` received below wrappers that clip or scale them.

    :param joins_lives: continue after a termination that does not end the Monitor's episode, such as a lost life
    """

    def __init__(self, env: gym.Env, monitor: Monitor[object, object], *, joins_lives: bool) -> None:
        super().__init__(env)
        self._monitor, self._joins_lives = monitor, joins_lives
        self._rewards: list[float] = []  # the Monitor starts a new list for each of its episodes
        self._read_count = 0

    @override
    def reset(self, *, seed: int | None = None, options: Values | None = None) -> ResetResult:
        result = self.env.reset(seed=seed, options=options)
        if self._monitor.rewards is not self._rewards:
            self._rewards, self._read_count = self._monitor.rewards, 0
        return result

    @override
    def step(self, action: Action) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self._joins_lives and terminated and not (truncated or self._monitor.needs_reset):
            observation, (next_observation, reset_info) = copy_observation(observation), self.env.reset()
            if self._monitor.rewards is self._rewards:
                return next_observation, reward, False, False, {**info, **reset_info}
        return observation, reward, terminated, truncated, info

    def read_new_reward(self) -> float:
        """Return the sum of the Monitor's rewards since the last call."""
        new_rewards, self._read_count = self._rewards[self._read_count :], len(self._rewards)
        return sum(new_rewards)
