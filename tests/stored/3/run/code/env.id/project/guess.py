from pathlib import Path

import gymnasium as gym

from .factors import FACTOR


class Guess(gym.Env):
    """One step, which pays FACTOR * prize if the action equals the observation."""

    action_space = observation_space = gym.spaces.Discrete(2)

    def __init__(self):
        self.prize = float((Path(__file__).parent / "prize.txt").read_text())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = int(self.np_random.integers(2))
        return self.target, {}

    def step(self, action):
        return 0, FACTOR * self.prize * (action == self.target), True, False, {}
