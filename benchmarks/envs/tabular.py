"""Seeded random tabular MDPs and bandits with skewed rewards, and their exact values."""

from typing import Any

import gymnasium as gym
import numpy as np

_SUCCESSOR_COUNT = 3
_RARE_PROBABILITY = 0.1


class SkewedMDP(gym.Env):
    """Mean rewards are uniform on [0, 1]. One step in ten pays a bonus or a penalty, so the median misranks actions.

    An episode is truncated after `episode_length` steps. With a length of 1 it terminates, and the task is a bandit.
    """

    def __init__(self, task_seed: int, state_count: int, action_count: int, episode_length: int) -> None:
        generator, shape = np.random.default_rng(task_seed), (state_count, action_count)
        self.observation_space, self.action_space = map(gym.spaces.Discrete, shape)
        self.episode_length = episode_length
        self.mean_rewards, self.rare_rewards = generator.uniform(0, 1, shape), generator.uniform(-5, 5, shape)
        self.successors = generator.integers(state_count, size=(*shape, _SUCCESSOR_COUNT))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.step_count = int(self.np_random.integers(self.observation_space.n)), 0
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        pair, (reward_draw, successor_draw) = (self.state, action), self.np_random.random(2).tolist()
        noise = self.rare_rewards[pair] * ((reward_draw < _RARE_PROBABILITY) - _RARE_PROBABILITY)
        self.state = int(self.successors[pair][int(successor_draw * _SUCCESSOR_COUNT)])
        self.step_count += 1
        is_bandit, is_last = self.episode_length == 1, self.step_count == self.episode_length
        return self.state, float(self.mean_rewards[pair] + noise), is_bandit, is_last and not is_bandit, {}

    def compute_expected_return(self, actions: np.ndarray | None = None) -> float:
        """Return the expected episode return of taking `actions[state]`, or for None the optimal one."""
        values = np.zeros(self.observation_space.n)
        for _ in range(self.episode_length):
            q = self.mean_rewards + values[self.successors].mean(2)
            values = q.max(1) if actions is None else q[np.arange(len(q)), actions]
        return float(values.mean())
