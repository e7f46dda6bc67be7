"""Samples many training batches at once, with the random numbers that SB3's `sample` would use."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from ..losses import NO_EXPERT_ACTION, TransitionBatch
from .buffer import Observations, TransitionBuffer, extend_buffer, map_observations
from .kernels import SamplingWeights, get_generator_addresses, sample_transitions

UNIFORM: SamplingWeights = np.zeros(0, np.uint8), np.zeros(0, np.float32), 0.0


class Batches(NamedTuple):
    """Every array has the leading shape (batch_count, batch_size)."""

    observations: Observations
    next_observations: Observations
    transitions: TransitionBatch
    indices: np.ndarray  # flat indices into the buffer


def _allocate_batches(observations: Observations, next_observations: Observations, shape: tuple[int, int]) -> Batches:
    actions, expert_actions, indices = np.full((3, *shape), NO_EXPERT_ACTION, np.int64)
    returns, discounts, td_errors = np.ones((3, *shape), np.float32)
    no_masks = np.zeros((*shape, 0), bool)
    transitions = TransitionBatch(actions, returns, discounts, expert_actions, td_errors, no_masks, no_masks)
    return Batches(observations, next_observations, transitions, indices)


def _convert_samples(samples: Sequence[ReplayBufferSamples], gamma: float) -> Batches:
    def stack(*tensors: torch.Tensor) -> np.ndarray:
        return np.stack([tensor.cpu().numpy() for tensor in tensors])

    observations = map_observations(stack, *(sample.observations for sample in samples))
    next_observations = map_observations(stack, *(sample.next_observations for sample in samples))
    batches = _allocate_batches(observations, next_observations, (len(samples), len(samples[0].actions)))
    for index, sample in enumerate(samples):
        discounts = (1 - sample.dones) * (gamma if sample.discounts is None else sample.discounts)
        for column, values in zip(batches.transitions, (sample.actions, sample.rewards, discounts), strict=False):
            column[index] = values.cpu().numpy().ravel()
    return batches


def get_reward_scaling(normalizer: VecNormalize | None) -> tuple[float, float]:
    """Return the factor and the clipping limit that `normalizer` applies to rewards."""
    if normalizer is None or not normalizer.norm_reward:
        return 1.0, math.inf
    return float(normalizer.ret_rms.var + normalizer.epsilon) ** -0.5, float(normalizer.clip_reward)


def _gather(stored: Observations, indices: np.ndarray) -> Observations:
    return map_observations(lambda array: array.reshape(-1, *array.shape[2:]).take(indices, 0), stored)


def _flatten_features(array: np.ndarray) -> np.ndarray:
    return array.reshape(*array.shape[:2], math.prod(array.shape[2:]))


class Sampler:
    """Samples batches of the shape (batch_count, batch_size) with replacement, into arrays that each call reuses."""

    def __init__(self, gamma: float, normalizer: VecNormalize | None) -> None:
        self._gamma, self._normalizer = gamma, normalizer
        self._layout: object = None

    def sample(self, buffer: ReplayBuffer, shape: tuple[int, int], weights: SamplingWeights) -> Batches:
        if (extended := extend_buffer(buffer)) and extended.supports_direct_sampling(self._normalizer):
            return self.sample_directly(extended, shape, weights)
        samples = [buffer.sample(shape[1], env=self._normalizer) for _ in range(shape[0])]
        return _convert_samples(samples, self._gamma)

    def sample_directly(self, buffer: TransitionBuffer, shape: tuple[int, int], weights: SamplingWeights) -> Batches:
        stored, normalizer = (buffer.observations, buffer.next_observations), self._normalizer
        # The kernel cannot copy dicts or float16, so NumPy gathers those afterwards.
        if not (is_copied := isinstance(stored[0], np.ndarray) and stored[0].dtype.char != "e"):
            stored = (np.empty((*buffer.rewards.shape, 0), np.float32),) * 2
        if (layout := (shape, stored[0].shape[2:], stored[0].dtype)) != self._layout:
            observations, next_observations = np.empty((2, *shape, *layout[1]), layout[2])
            self._batches = batches = _allocate_batches(observations, next_observations, shape)
            self._layout, self._last_indices = layout, np.empty(shape, np.int64)
            index_arrays = batches.indices, self._last_indices, np.empty((2, shape[1]), np.int64)
            self._outputs = *map(_flatten_features, batches[:2]), *batches.transitions[:3], *index_arrays
        arrays = (
            *(stored if stored[0].ndim == 3 else map(_flatten_features, stored)),
            buffer.actions,
            buffer.rewards,
            buffer.dones,
            buffer.timeouts,
        )
        extent = buffer.size(), (buffer.pos - 1) % buffer.buffer_size
        returns = buffer.n_steps, float(getattr(buffer, "gamma", self._gamma)), *get_reward_scaling(normalizer)
        generator = get_generator_addresses(np.random.get_bit_generator())
        sample_transitions(generator, arrays, extent, returns, weights, self._outputs)
        if is_copied and buffer.masks is None and normalizer is None:
            return self._batches
        observations, next_observations, transitions, indices = self._batches
        if not is_copied:
            observations = _gather(buffer.observations, indices)
            next_observations = _gather(buffer.next_observations, self._last_indices)
        if buffer.masks is not None:
            next_masks = _gather(buffer.next_masks, self._last_indices)
            transitions = transitions._replace(masks=_gather(buffer.masks, indices), next_masks=next_masks)
        if normalizer is not None:
            observations, next_observations = map(normalizer.normalize_obs, (observations, next_observations))
        return Batches(observations, next_observations, transitions, indices)


def concatenate_batches(first: Batches, second: Batches) -> Batches:
    def concatenate(*parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, 1)

    observations, next_observations = (map_observations(concatenate, first[i], second[i]) for i in range(2))
    transitions = TransitionBatch(*map(concatenate, first.transitions, second.transitions, strict=True))
    return Batches(observations, next_observations, transitions, concatenate(first.indices, second.indices))
