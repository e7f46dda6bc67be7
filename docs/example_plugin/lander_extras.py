"""An example plugin. Every command imports this module, so components that import torch are in another module."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, override

import gymnasium as gym
import numpy as np
from pydantic import PositiveInt

from sb3_lander import EnvProfile, Episode, LossBatch, LossTerm, Step, hookimpl, play


class FuelTank(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Disable the engines after they have fired for `burns` steps."""

    def __init__(self, env: gym.Env, *, burns: PositiveInt = 300) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, burns=burns)
        gym.Wrapper.__init__(self, env)
        self.burns = self.fuel_left = burns

    @override
    def reset(self, **kwargs: Any) -> Any:
        self.fuel_left = self.burns
        return self.env.reset(**kwargs)

    @override
    def step(self, action: Any) -> Any:
        action = action if self.fuel_left else 0
        self.fuel_left -= bool(action)
        *result, info = self.env.step(action)
        return *result, info | {"fuel_left": self.fuel_left}  # numbers in the final info are logged and reported


def create_spin_term(*, allowed: float = 0.1) -> Callable[[Step], float]:
    """The angular velocity in excess of `allowed`."""
    return lambda step: max(abs(float(step.next_observation[5])) - allowed, 0.0)


def record_braking_episodes(
    env: gym.Env, seed: int, *, episodes: PositiveInt = 5, speed: float = 0.3
) -> Iterator[Episode]:
    """Record a policy that fires the main engine whenever the lander descends faster than `speed`."""
    for index in range(episodes):
        yield play(env, lambda observation: 2 if observation[3] < -speed else 0, seed + index)


def create_small_values_loss() -> LossTerm:
    """Half the mean square of the Q-values, and its gradient."""

    def compute_loss(q: np.ndarray, batch: LossBatch) -> tuple[float, np.ndarray]:
        gradient = q / (batch.unit * q.size)
        return float((q * gradient).sum() / 2), gradient

    return compute_loss


def solve_backwards(num_states: int, num_actions: int, transitions: Iterable[Any], alpha: float, gamma: float) -> Any:
    """Apply Q-learning in reverse order, which propagates a reward through an episode in one pass."""
    from sb3_lander_plugins.tabular import q_learning

    return q_learning(num_states, num_actions, list(transitions)[::-1], alpha, gamma)


def create_mountain_car_profile(env: gym.Env) -> EnvProfile | None:
    """Action names and outcomes for MountainCar."""
    if env.unwrapped.spec is None or env.unwrapped.spec.name != "MountainCar":
        return None
    return EnvProfile(
        outcomes=("at_flag", "timed_out"),
        outcome=lambda terminated: "at_flag" if terminated else None,
        action_names=("push left", "roll", "push right"),
    )


@hookimpl
def register_env_wrappers() -> dict[str, Any]:
    return {"fuel_tank": FuelTank}


@hookimpl
def register_reward_terms() -> dict[str, Any]:
    return {"spin": create_spin_term}


@hookimpl
def register_demo_sources() -> dict[str, Any]:
    return {"braking": record_braking_episodes}


@hookimpl
def register_algorithms() -> dict[str, Any]:
    return {"shrinking_dqn": "lander_extras_sb3:ShrinkingDQN"}


@hookimpl
def register_loss_terms() -> dict[str, Any]:
    return {"small_values": create_small_values_loss}


@hookimpl
def register_callbacks() -> dict[str, Any]:
    return {"stop_at_return": "lander_extras_sb3:StopAtReturn"}


@hookimpl
def register_tabular_solvers() -> dict[str, Any]:
    return {"backwards": solve_backwards}


@hookimpl
def register_env_profiles() -> dict[str, Any]:
    return {"mountain_car": create_mountain_car_profile}
