"""Epsilon-greedy exploration, and a count-based novelty bonus on SimHash codes (Tang et al. 2017)."""

from dataclasses import dataclass, field

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from .networks import Networks
from .normalization import Encoder, Scales, build_encoder, measure_inputs
from .state import DeclaredState

_HASH_BITS = 64
_VALUES_PER_CHUNK = 1 << 20
_RECOUNT_GROWTH_FACTOR = 1.02


@dataclass(eq=False)
class EpsilonGreedy(DeclaredState):
    exploring_envs: list[int] | None = None  # the envs whose next action is random; None until that is sampled

    def sample_exploring_envs(self, n_envs: int, epsilon: float, is_warming_up: bool) -> list[int]:
        """Decide for each env separately, where DQN decides once for all."""
        self.exploring_envs = [env for env in range(n_envs) if is_warming_up or np.random.random() < epsilon]
        return self.exploring_envs


def _hash_next_observations(buffer: ReplayBuffer, encoder: Encoder, scales: Scales) -> np.ndarray:
    if isinstance(buffer.observation_space, spaces.Discrete):
        return buffer.next_observations[: buffer.size()].ravel()
    mean, gain = scales[:2] if len(scales.mean) else measure_inputs([buffer], encoder)
    generator = np.random.default_rng(0)
    planes = generator.standard_normal((len(mean), _HASH_BITS), np.float32) * gain[:, None]
    offsets, codes = generator.standard_normal(_HASH_BITS, np.float32), []
    chunk_count = -(-buffer.size() * buffer.n_envs * len(planes) // _VALUES_PER_CHUNK)
    for positions in np.array_split(np.arange(buffer.size()), chunk_count):
        bits = (encoder.encode(buffer.next_observations, positions) - mean) @ planes > offsets
        codes.append(np.packbits(bits, 1).view(np.uint64).ravel())
    return np.concatenate(codes)


@dataclass(eq=False)
class NoveltyBonus(DeclaredState):
    """A transition's bonus is `weight` / sqrt(the count of its next observation's hash), minus the mean bonus."""

    bonuses: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))  # by flat index, without `weight`
    weight: float = 0.0
    counted_at: int = 0  # the number of transitions at the last count

    def update(self, weight: float, count: int, buffer: ReplayBuffer, networks: Networks, scales: Scales) -> None:
        """Set the weight, and count the hashes again if that is due after `count` transitions."""
        self.weight = weight
        if not weight:
            self.bonuses = np.zeros(0, np.float32)
        elif count > _RECOUNT_GROWTH_FACTOR * self.counted_at:
            self.counted_at = count
            if encoder := build_encoder(networks):
                codes = _hash_next_observations(buffer, encoder, scales)
                _, inverse, counts = np.unique(codes, return_inverse=True, return_counts=True)
                bonuses = counts[inverse] ** -0.5
                self.bonuses = np.asarray(bonuses - bonuses.mean(), np.float32)
