"""Tests whether the observation predicts a label, by comparing each sampled transition with its nearest neighbor."""

import math
from collections.abc import Sequence

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

_MAX_SAMPLES, _MAX_FEATURES = 2000, 256
_STANDARD_ERRORS = 4
_FULL_WEIGHT_KAPPA = 0.3
_MIN_MASK_KAPPA = 0.5


def _find_neighbors(buffer: ReplayBuffer) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat indices of a sample of transitions, and of each one's nearest neighbor within the sample."""
    generator, size = np.random.default_rng(0), buffer.size() * buffer.n_envs
    indices = generator.choice(size, min(size, _MAX_SAMPLES), replace=False)
    parts = buffer.observations.values() if isinstance(buffer.observations, dict) else [buffer.observations]
    arrays = [array.reshape(buffer.buffer_size * buffer.n_envs, -1) for array in parts]
    features = np.hstack([array[:, :: -(-array.shape[1] // _MAX_FEATURES)][indices] for array in arrays], dtype=float)
    features = (features - features.mean(0)) / np.where((std := features.std(0)) > 0, std, 1)
    features += generator.normal(0, 1e-5, features.shape)  # breaks ties between equal observations
    distances = np.square(features).sum(1) - 2 * features @ features.T
    np.fill_diagonal(distances, np.inf)
    return indices, indices[distances.argmin(1)]


def measure_action_predictability(buffer: ReplayBuffer, actions: np.ndarray, action_count: int) -> float:
    """Return 0 for `actions` that are consistent with a uniformly random policy, rising to 1 for predictable ones."""
    indices, neighbors = _find_neighbors(buffer)
    masks = getattr(buffer, "masks", None)
    chance = 1 / action_count if masks is None else float(np.mean(1 / masks[indices, 0].sum(1).clip(1)))
    if chance == 1:
        return 0.0
    excess = np.mean(actions[indices] == actions[neighbors]) - chance
    excess -= _STANDARD_ERRORS * math.sqrt(chance * (1 - chance) / len(indices))
    return float(np.clip(excess / (1 - chance) / _FULL_WEIGHT_KAPPA, 0, 1))


def are_masks_predictable(buffers: Sequence[ReplayBuffer]) -> bool:
    """Return whether the observation predicts, for every action, whether it is valid. The largest buffer decides."""
    buffer = max(buffers, key=lambda buffer: buffer.size() * buffer.n_envs)
    if (masks := getattr(buffer, "masks", None)) is None:
        return True
    sampled, neighboring = (masks.reshape(-1, masks.shape[2])[indices] for indices in _find_neighbors(buffer))
    valid_rate = sampled.mean(0)
    chance_disagreement = 2 * valid_rate * (1 - valid_rate)
    return bool(((sampled != neighboring).mean(0) <= (1 - _MIN_MASK_KAPPA) * chance_disagreement).all())
