"""SB3's replay buffers, extended with action masks and with n-step returns for every observation space."""

from collections.abc import Callable
from typing import Any, override

import numpy as np
import stable_baselines3
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

_SB3_DIRECTORY = stable_baselines3.__path__[0]
type Observations = Any  # an array, or a dict of arrays


def map_observations(function: Callable[..., np.ndarray], *observations: Observations) -> Observations:
    if isinstance(observations[0], dict):
        return {key: function(*(entries[key] for entries in observations)) for key in observations[0]}
    return function(*observations)


def flatten_batch_axes(observations: Observations, space: spaces.Space[object]) -> Observations:
    if isinstance(space, spaces.Dict):
        return {key: flatten_batch_axes(observations[key], subspace) for key, subspace in space.spaces.items()}
    return observations.reshape(-1, *(space.shape or ()))


def _is_sb3_method(method: object) -> bool:
    code = getattr(getattr(method, "__func__", None), "__code__", None)
    return code is not None and code.co_filename.startswith(_SB3_DIRECTORY)


class TransitionBuffer(ReplayBuffer):
    """A transition's flat index is `position * n_envs + env`. The masks are allocated on first use."""

    sb3_class: type[ReplayBuffer] = ReplayBuffer
    n_steps = 1
    gamma: float  # where it is not set, the model's applies
    masks: np.ndarray | None = None
    next_masks: np.ndarray | None = None

    def allocate_masks(self, action_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `masks` and `next_masks`. Transitions that were stored without masks allow every action."""
        if self.masks is None or self.next_masks is None:
            self.masks, self.next_masks = np.zeros((2, self.buffer_size, self.n_envs, action_count), bool)
            self.masks[: self.size()] = self.next_masks[: self.size()] = True
        return self.masks, self.next_masks

    def set_masks(self, masks: tuple[np.ndarray, np.ndarray] | None) -> None:
        """Set the masks of the transitions that `add` stores next. None allows every action."""
        assert self.masks is not None and self.next_masks is not None
        self.masks[self.pos], self.next_masks[self.pos] = masks or (True, True)

    def supports_direct_sampling(self, normalizer: VecNormalize | None) -> bool:
        """Return whether reading the arrays directly equals `sample`, which a user may have patched."""
        is_unpatched = _is_sb3_method(self.sample) and _is_sb3_method(self._get_samples)
        is_unpatched &= normalizer is None or _is_sb3_method(normalizer.normalize_reward)
        return is_unpatched and not self.optimize_memory_usage

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle as SB3's class, so that stock SB3 loads a file from `save_replay_buffer`.
        return object.__new__, (self.sb3_class,), vars(self)


class NStepTransitionBuffer(TransitionBuffer, NStepReplayBuffer):
    sb3_class = NStepReplayBuffer


class DictTransitionBuffer(TransitionBuffer, DictReplayBuffer):
    sb3_class = DictReplayBuffer


_SUBCLASSES = {
    subclass.sb3_class: subclass for subclass in (TransitionBuffer, NStepTransitionBuffer, DictTransitionBuffer)
}


def extend_buffer(buffer: ReplayBuffer) -> TransitionBuffer | None:
    """Convert one of SB3's buffers in place, so `replay_buffer_class` stays SB3's. Return None for a custom class."""
    if subclass := _SUBCLASSES.get(type(buffer)):
        buffer.__class__ = subclass
    return buffer if isinstance(buffer, TransitionBuffer) else None


def cut_n_step_returns(buffer: ReplayBuffer, env_indices: list[int]) -> None:
    """End n-step returns at the newest transition of these envs. A timeout without a done flag bootstraps there."""
    for env in env_indices if buffer.size() else ():
        if not buffer.dones[buffer.pos - 1, env]:
            buffer.timeouts[buffer.pos - 1, env] = 1
