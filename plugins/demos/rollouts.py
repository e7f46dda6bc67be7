"""Demonstration sources that run a policy in the env."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import gymnasium as gym
from pydantic import Field, PositiveInt

from sb3_lander import Episode, UserError, demonstrate, load_policy, load_reference, random_action, rule_pilot

Noise = Annotated[float, Field(ge=0, le=1)]


def record_expert_episodes(
    env: gym.Env, seed: int, *, function: str, episodes: PositiveInt = 20, noise: Noise = 0.0
) -> Iterator[Episode]:
    """Record a scripted policy. `function` is FILE.py:NAME, and maps an observation to an action."""
    return demonstrate(env, rule_pilot(env, load_reference(function)), seed, episodes, noise)


record_expert_episodes.is_tested = True  # type: ignore[attr-defined]


def record_random_episodes(env: gym.Env, seed: int, *, episodes: PositiveInt = 50) -> Iterator[Episode]:
    """Record a policy that samples uniformly from the valid actions."""
    for episode_seed in range(seed, seed + episodes):  # one call per episode, so that each depends only on its seed
        yield from demonstrate(env, lambda observation: random_action(env), episode_seed, 1)


def record_policy_episodes(
    env: gym.Env, seed: int, *, path: Path, episodes: PositiveInt = 50, noise: Noise = 0.0
) -> Iterator[Episode]:
    """Record the trained policy at `path`: a run directory, an SB3 zip or an exported .npz."""
    policy = load_policy(path)
    if mismatch := policy.mismatch(env):
        raise UserError(f"{path} does not fit this env: {mismatch}")
    return demonstrate(env, lambda obs: policy.act(obs, getattr(env, "mask", None))[()], seed, episodes, noise)
