"""Data augmentation that replaces every second transition of a batch by its mirror image."""

import numpy as np
from gymnasium import spaces

from sb3_lander import Mirror

from ..jit import compile_kernel
from ..losses import NO_EXPERT_ACTION
from .sampling import Batches


@compile_kernel
def _mirror_observations(observations: np.ndarray, order: np.ndarray, signs: np.ndarray, scratch: np.ndarray) -> None:
    for batch in range(len(observations)):
        for i in range(0, observations.shape[1], 2):
            for feature in range(len(order)):
                scratch[feature] = observations[batch, i, feature]
            for feature in range(len(order)):
                observations[batch, i, feature] = signs[feature] * scratch[order[feature]]


class MirrorAugmentation:
    def __init__(self, mirror: Mirror, space: spaces.Space[object], action_count: int) -> None:
        if not (isinstance(space, spaces.Box) and space.dtype.kind == "f" and space.shape == (len(mirror.signs),)):
            raise ValueError(f"a mirror with {len(mirror.signs)} signs requires a float Box of that size, got {space}")
        for name, size in ("order", len(mirror.signs)), ("actions", action_count):
            if sorted(permutation := getattr(mirror, name)) != list(range(size)):
                raise ValueError(f"mirror.{name} must be a permutation of range({size}), got {permutation}")
        self._order, self._signs = np.array(mirror.order), np.array(mirror.signs, float)
        self._actions = np.array([*mirror.actions, NO_EXPERT_ACTION])  # index -1 maps to itself

    def apply(self, batches: Batches) -> None:
        for observations in batches.observations, batches.next_observations:
            _mirror_observations(observations, self._order, self._signs, np.empty_like(self._signs))
        transitions = batches.transitions
        for actions in transitions.actions, transitions.expert_actions:
            actions[:, ::2] = self._actions[actions[:, ::2]]
        for masks in (transitions.masks, transitions.next_masks) if transitions.masks.size else ():
            masks[:, ::2, self._actions[:-1]] = masks[:, ::2].copy()
