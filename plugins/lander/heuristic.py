"""A demonstration source that runs Gymnasium's scripted LunarLander policy."""

from collections.abc import Callable, Iterator
from typing import Annotated

import gymnasium as gym
from pydantic import Field, PositiveInt

from sb3_lander import Episode, UserError, demonstrate, requires_profile


@requires_profile("lander")
def record_heuristic_episodes(
    env: gym.Env, seed: int, *, episodes: PositiveInt = 50, noise: Annotated[float, Field(ge=0, le=1)] = 0.0
) -> Iterator[Episode]:
    """Record Gymnasium's scripted LunarLander policy. `noise` is the probability of a random action."""
    from gymnasium.envs.box2d import lunar_lander

    lander, shape = env.unwrapped, env.observation_space.shape
    if not isinstance(lander, lunar_lander.LunarLander) or not shape or len(shape) > 1 or shape[0] < 8:
        raise UserError(f"heuristic requires a LunarLander observation vector of 8 or more values, got shape {shape}")
    scripted_policy: Callable[[gym.Env, list[float]], object] = lunar_lander.heuristic
    return demonstrate(env, lambda observation: scripted_policy(lander, observation.tolist()), seed, episodes, noise)
