"""Known tasks in other forms."""

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformObservation, TransformReward


def make_rescaled_env(task: str, reward: float) -> gym.Env:
    """Rewards times `reward`, and each observation with its own scale, from 0.001 to 1,000, and offset."""
    env, generator = gym.make(task), np.random.default_rng(1)
    if isinstance(env.observation_space, gym.spaces.Box):
        scale = 10 ** generator.uniform(-3, 3, shape := env.observation_space.shape)
        offset = generator.uniform(-10, 10, shape) * scale
        space = gym.spaces.Box(-np.inf, np.inf, shape)
        env = TransformObservation(env, lambda observation: (observation * scale + offset).astype(np.float32), space)
    return TransformReward(env, lambda value: float(value) * reward)


def make_breakout() -> gym.Env:
    from minatar.gym import BaseEnv

    return BaseEnv("breakout", use_minimal_action_set=True)


def push_along_velocity(observation: np.ndarray) -> int:
    """A scripted policy for MountainCar: accelerate in the direction of the velocity."""
    return 2 if observation[1] > 0 else 0


def make_image_env() -> gym.Env:
    """CartPole behind frames of Atari's size, which cost next to nothing to draw."""
    space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    texture = np.random.default_rng(0).integers(256, size=space.shape, dtype=np.uint8)
    return TransformObservation(
        gym.make("CartPole-v1"), lambda observation: np.roll(texture, int(200 * observation[2])), space
    )
