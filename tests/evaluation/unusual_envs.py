"""Envs and rules in the styles that users write. Each env pays 1 a step for 12 steps unless it says otherwise."""

import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np


class Clock(gym.Env):
    length = 12

    def __init__(self):
        self.observation_space = gym.spaces.Box(0, 1000, (1,), np.float32)
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.full(1, self.time, np.float32), self.get_reward(action), self.time >= self.length, False, {}

    def get_reward(self, action):
        return 1.0


class SeededNoise(Clock):
    def get_reward(self, action):
        return self.np_random.normal() + action


class SharedSpaces(SeededNoise):
    observation_space, action_space = gym.spaces.Box(0, 1000, (1,), np.float32), gym.spaces.Discrete(2)

    def __init__(self):
        pass


MODULE_GENERATOR = np.random.default_rng()


class ModuleGenerator(Clock):
    def get_reward(self, action):
        return MODULE_GENERATOR.random()


class GlobalNoise(Clock):
    def get_reward(self, action):
        return np.random.normal() + random.random()


class TorchNoise(Clock):
    def get_reward(self, action):
        return float(sys.modules["torch"].rand(()))


class ConstantGlobalSeed(Clock):
    def reset(self, **kwargs):
        np.random.seed(42)
        return super().reset(**kwargs)


class PrivateGenerator(Clock):
    def __init__(self):
        super().__init__()
        self.generator = random.Random(1)

    def get_reward(self, action):
        return self.generator.random()


class EpisodeCounter(Clock):
    """The reward changes from the 30th episode on, which no short trial shows."""

    episode_count = 0

    def reset(self, **kwargs):
        self.episode_count += 1
        return super().reset(**kwargs)

    def get_reward(self, action):
        return float(self.episode_count >= 30)


SIMULATOR = {"time": 0, "owner": None}


class SharedSimulator(Clock):
    def reset(self, **kwargs):
        SIMULATOR["time"] = 0
        return super().reset(**kwargs)

    def step(self, action):
        self.time, SIMULATOR["time"] = SIMULATOR["time"], SIMULATOR["time"] + 1
        return super().step(action)


class SingleConnection(Clock):
    def __init__(self):
        super().__init__()
        if SIMULATOR["owner"] is not None:
            raise RuntimeError("the connection is already active")
        SIMULATOR["owner"] = self

    def get_reward(self, action):
        return float(SIMULATOR["owner"] is self)

    def close(self):
        SIMULATOR["owner"] = None


class ThreadPool(Clock):
    def __init__(self):
        super().__init__()
        self.pool = ThreadPoolExecutor(1)

    def get_reward(self, action):
        return self.pool.submit(float, 1).result(timeout=20)

    def close(self):
        self.pool.shutdown()


class OpenFile(Clock):
    def __init__(self):
        super().__init__()
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.file.write(bytes(range(256)))

    def get_reward(self, action):
        self.file.seek(index := int(self.np_random.integers(256)))
        return float(self.file.read(1)[0] == index)

    def close(self):
        self.file.close()


class ScratchFile(Clock):
    """Exchanges data with its simulator through a file of a fixed name."""

    def get_reward(self, action):
        Path("input.txt").write_text(text := str(self.np_random.random()))
        return float(Path("input.txt").read_text() == text)


class NoLastMask(Clock):
    """Action 0 is forbidden and costs 1."""

    def reset(self, **kwargs):
        return super().reset(**kwargs)[0], {"action_mask": [0, 1]}

    def step(self, action):
        observation, _, terminated, truncated, _ = super().step(action)
        return observation, action - 1.0, terminated, truncated, {} if terminated else {"action_mask": [0, 1]}


class MaskOnlyAtReset(NoLastMask):
    def step(self, action):
        return *super().step(action)[:4], {} if self.time > 2 else {"action_mask": [0, 1]}


class ReusedArray(Clock):
    def reset(self, **kwargs):
        observation, info = super().reset(**kwargs)
        self.array = getattr(self, "array", observation)
        self.array[:] = 0
        return self.array, info

    def step(self, action):
        self.array += 1
        return self.array, 1.0, False, super().step(action)[2], {}


class ActionReward(Clock):
    def __init__(self, scale=1.0, unused=0):
        super().__init__()
        self.scale = scale

    def get_reward(self, action):
        return self.scale * action


class LifeLoss(gym.Wrapper):
    """Terminates after every 5th step, and resets the env only when its game is over."""

    is_game_over = True

    def reset(self, **kwargs):
        return self.env.reset(**kwargs) if self.is_game_over else (np.full(1, self.unwrapped.time, np.float32), {})

    def step(self, action):
        observation, reward, self.is_game_over, truncated, info = self.env.step(action)
        return observation, reward, self.is_game_over or self.unwrapped.time % 5 == 0, truncated, info


def make_arcade_env():
    from stable_baselines3.common.monitor import Monitor

    return gym.wrappers.ClipReward(LifeLoss(Monitor(Clock())), 0, 0.25)


class FirstSteps:
    """Takes action 1 in the first 4 steps."""

    def __init__(self):
        self.step_count = 0

    def __call__(self, observation):
        self.step_count += 1
        return self.step_count <= 4


class FirstStepsWithReset(FirstSteps):
    def reset(self):
        self.step_count = 0


first_steps_object, resettable_object = FirstSteps(), FirstStepsWithReset()
