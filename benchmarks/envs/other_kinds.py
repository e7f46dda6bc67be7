"""A queue, a stock problem and a game, each with a scripted policy. AutoDQN's defaults were not tuned on these."""

import gymnasium as gym
import numpy as np


class Polling(gym.Env):
    """One server and three queues whose waiting costs differ. Walking to another queue takes a step."""

    ARRIVALS, COSTS, CAPACITY, STEPS = np.array([0.15, 0.25, 0.3]), np.array([4, 2, 1]), 20, 200

    def __init__(self):
        self.observation_space, self.action_space = gym.spaces.Box(0, self.CAPACITY, (6,)), gym.spaces.Discrete(3)

    def _get_observation(self):
        return np.float32([*self.queue_lengths, *np.eye(3)[self.position]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.queue_lengths, self.position, self.time = np.zeros(3, int), 0, 0
        return self._get_observation(), {}

    def step(self, action):
        if action == self.position and self.queue_lengths[action]:
            self.queue_lengths[action] -= 1
        self.position, self.time = int(action), self.time + 1
        self.queue_lengths = np.minimum(self.queue_lengths + (self.np_random.random(3) < self.ARRIVALS), self.CAPACITY)
        return self._get_observation(), -float(self.queue_lengths @ self.COSTS), False, self.time == self.STEPS, {}


def serve_costliest_queue(observation):
    queue_lengths, position = observation[:3], observation[3:].argmax()
    return position if queue_lengths[position] or not queue_lengths.any() else (queue_lengths * Polling.COSTS).argmax()


class Perishables(gym.Env):
    """Goods arrive two days after the order and keep for three. The oldest sell first."""

    DEMAND, PRICE, COST, DAYS = 4, 5, 3, 100

    def __init__(self):
        self.observation_space, self.action_space = gym.spaces.Box(0, 10, (4,)), gym.spaces.Discrete(11)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lots, self.day = [0, 0, 4, 4], 0  # the oldest first; the last is on its way
        return np.float32(self.lots), {}

    def step(self, action):
        unmet_demand = demand = self.np_random.poisson(self.DEMAND)
        for age in range(3):
            sold = min(unmet_demand, self.lots[age])
            self.lots[age], unmet_demand = self.lots[age] - sold, unmet_demand - sold
        self.lots, self.day = [*self.lots[1:], int(action)], self.day + 1
        profit = float(self.PRICE * (demand - unmet_demand) - self.COST * action)
        return np.float32(self.lots), profit, False, self.day == self.DAYS, {}


def order_up_to(observation, level=15):
    return int(np.clip(level - observation.sum(), 0, 10))


class Pig(gym.Env):
    """The dice game to 100, against a player who holds at 20. Action 1 rolls, 0 holds, and a win earns 1."""

    def __init__(self):
        self.observation_space, self.action_space = gym.spaces.Box(0, 130, (3,)), gym.spaces.Discrete(2)

    def _roll(self, turn):
        die = int(self.np_random.integers(1, 7))
        return 0 if die == 1 else turn + die

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.score = self.opponent_score = self.turn = 0
        return np.zeros(3, np.float32), {}

    def step(self, action):
        self.score, self.turn = (self.score, self._roll(self.turn)) if action else (self.score + self.turn, 0)
        if not self.turn:
            while 0 < (turn := self._roll(self.turn)) < min(20, 100 - self.opponent_score):
                self.turn = turn
            self.opponent_score, self.turn = self.opponent_score + turn, 0
        has_won = self.score + self.turn >= 100
        return (
            np.float32([self.score, self.opponent_score, self.turn]),
            float(has_won),
            has_won or self.opponent_score >= 100,
            False,
            {},
        )


def hold_at_20(observation):
    return int(observation[2] < 20)
