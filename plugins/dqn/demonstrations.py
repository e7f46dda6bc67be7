"""Stores demonstrations in a buffer of their own, and schedules their influence on online training."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecTransposeImage, unwrap_vec_wrapper

from .action_heads import DiscreteHead
from .losses import NO_TD_LOSS
from .normalization import compute_mean_return
from .replay.buffer import DictTransitionBuffer, NStepTransitionBuffer, Observations, TransitionBuffer, map_observations
from .replay.sampling import UNIFORM, Batches, Sampler
from .state import DeclaredState

_UPDATES_PER_TRANSITION, _MIN_UPDATES, _MAX_UPDATES = 2, 1000, 15_000
_DECAY_STEPS_PER_TRANSITION, _MAX_DECAY_FRACTION = 20, 0.3
_COMPARISON_GROWTH_FACTOR, _MIN_COMPARED_EPISODES = 1.1, 8


class Demonstration(Protocol):
    """One episode of T steps, with T + 1 observations. `sb3_lander.Episode` is one.

    It may also have `choices` (the expert's actions, if they differ from `actions`), T + 1 `masks`, and `has_rewards`.
    """

    @property
    def observations(self) -> Observations: ...
    @property
    def actions(self) -> ArrayLike: ...
    @property
    def rewards(self) -> ArrayLike: ...
    @property
    def terminated(self) -> bool: ...


class Demonstrations(NamedTuple):
    buffer: TransitionBuffer
    expert_actions: np.ndarray
    lacks_reward: np.ndarray | None  # for each transition; None if all have rewards

    def compute_pretraining_updates(self) -> int:
        return min(max(_UPDATES_PER_TRANSITION * self.buffer.size(), _MIN_UPDATES), _MAX_UPDATES)

    def compute_margin_decay_steps(self, total_steps: int) -> int:
        """The margin ends early in any run, so that a poor expert does not limit the final policy."""
        return min(_DECAY_STEPS_PER_TRANSITION * self.buffer.size(), max(int(total_steps * _MAX_DECAY_FRACTION), 1))

    def sample(self, sampler: Sampler, shape: tuple[int, int]) -> Batches:
        batches = sampler.sample_directly(self.buffer, shape, UNIFORM)
        self.expert_actions.take(batches.indices, out=batches.transitions.expert_actions)
        if self.lacks_reward is not None:
            batches.transitions.discounts[self.lacks_reward[batches.indices]] = NO_TD_LOSS
        return batches


@dataclass(eq=False)
class DemonstrationSchedule(DeclaredState):
    start_step: int = 0  # the env step at which the margin starts to decay
    has_matched_expert: bool = False
    compared_at: int = 0  # the number of transitions at the last comparison

    def compare_returns(self, count: int, buffer: ReplayBuffer, expert_buffer: ReplayBuffer, gamma: float) -> None:
        """Update `has_matched_expert` from the newer half of `buffer`, if that is due after `count` transitions."""
        if not self.has_matched_expert and count > _COMPARISON_GROWTH_FACTOR * self.compared_at:
            (mean_return, episode_count), self.compared_at = compute_mean_return(buffer, gamma, 0.5), count
            if episode_count >= _MIN_COMPARED_EPISODES:
                self.has_matched_expert = mean_return >= compute_mean_return(expert_buffer, gamma)[0]


def _get_expert_actions(episode: Demonstration) -> np.ndarray:
    choices = getattr(episode, "choices", None)
    return np.reshape(episode.actions if choices is None else choices, np.size(episode.actions))


def _store_episode(buffer: TransitionBuffer, span: slice, observations: Observations, episode: Demonstration) -> None:
    def store_observations(source: np.ndarray, stored: np.ndarray, next_stored: np.ndarray) -> np.ndarray:
        if not np.isfinite(source).all():
            raise ValueError("observations must be finite")
        stored[span], next_stored[span] = (part.reshape(stored[span].shape) for part in (source[:-1], source[1:]))
        return source

    map_observations(store_observations, observations, buffer.observations, buffer.next_observations)
    if not np.isfinite(episode.rewards).all():
        raise ValueError("rewards must be finite")
    buffer.actions[span] = np.reshape(episode.actions, buffer.actions[span].shape)
    buffer.rewards[span] = np.reshape(episode.rewards, buffer.rewards[span].shape)
    buffer.dones[span.stop - 1], buffer.timeouts[span.stop - 1] = 1, not episode.terminated


def store_demonstrations(
    episodes: Iterable[Demonstration], space: spaces.Space[object], head: DiscreteHead, env: Any, *, with_masks: bool
) -> Demonstrations:
    """If the VecEnv `env` makes images channels-first, so does this."""
    episodes, transposer = list(episodes), unwrap_vec_wrapper(env, VecTransposeImage)
    lengths = [np.size(episode.actions) for episode in episodes]
    if not lengths or min(lengths) == 0:
        raise ValueError(f"demonstrations must be one or more non-empty episodes, got the lengths {lengths[:10]}")
    buffer_class: Any = DictTransitionBuffer if isinstance(space, spaces.Dict) else NStepTransitionBuffer
    buffer: TransitionBuffer = buffer_class(sum(lengths), space, head.space, "cpu")
    buffer.full = True
    for index, (episode, end) in enumerate(zip(episodes, np.cumsum(lengths), strict=True)):
        span = slice(end - lengths[index], end)
        try:
            actions = np.array([np.ravel(episode.actions), _get_expert_actions(episode)])
            if (is_invalid := (actions % 1 != 0) | (actions < 0) | (actions >= head.output_count)).any():
                raise ValueError(f"actions must be in {head.space}, got {actions[is_invalid][0]}")
            observations = map_observations(np.asarray, episode.observations)
            observations = transposer.transpose_observations(observations) if transposer else observations
            _store_episode(buffer, span, observations, episode)
        except ValueError as error:
            raise ValueError(f"demonstration {index} does not fit this env: {error}") from error
        if with_masks and (episode_masks := getattr(episode, "masks", None)) is not None:
            masks, next_masks = buffer.allocate_masks(head.output_count)
            masks[span, 0], next_masks[span, 0] = episode_masks[:-1], episode_masks[1:]
    lacks_reward = np.repeat([not getattr(episode, "has_rewards", True) for episode in episodes], lengths)
    expert_actions = np.concatenate(list(map(_get_expert_actions, episodes))).astype(np.int64)
    return Demonstrations(buffer, expert_actions, lacks_reward if lacks_reward.any() else None)
