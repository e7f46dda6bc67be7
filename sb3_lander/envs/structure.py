"""Adapts the observations that SB3 cannot take: a Tuple, a Dict within a Dict, and text entries."""

from collections.abc import Iterator
from typing import override

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from ..core.episodes import Observation, get_observation_entry
from ..core.errors import UserError

_MIN_CNN_SIZE = 36  # the smallest height and width that SB3's NatureCNN takes


def _list_leaves(space: gym.Space[object], path: str = "") -> Iterator[tuple[str, gym.Space[object]]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, subspace in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _list_leaves(subspace, f"{path}/{key}" if path else str(key))
    else:
        yield path, space


def _is_text(space: gym.Space[object]) -> bool:
    """Match Text and custom string spaces, such as MiniGrid's MissionSpace."""
    return space.dtype is not None and space.dtype.kind in "US"


def needs_observation_adapter(space: gym.Space[object]) -> bool:
    """Return whether this observation space must be adapted for SB3."""
    subspaces = space.spaces.values() if isinstance(space, spaces.Dict) else [space]
    return any(isinstance(subspace, spaces.Dict | spaces.Tuple) or _is_text(subspace) for subspace in subspaces)


class ObservationAdapter(gym.ObservationWrapper):
    """Turns a Tuple of Discrete spaces into MultiDiscrete, and any other space into one Dict without text entries.

    The keys of the Dict are paths such as `0` or `arm/1`.
    """

    not_in_checkpoints = ("own_observation", "text_keys", "_grid_keys")
    own_observation: Observation = None  # the env's form, which a user's rule expects

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        space = env.observation_space
        self.text_keys = [key for key, leaf in _list_leaves(space) if _is_text(leaf)]
        leaves = {key: leaf for key, leaf in _list_leaves(space) if key not in self.text_keys}
        if not leaves:
            raise UserError(f"observation_space is {space}; expected a numeric entry, so encode the text in a wrapper")
        self._grid_keys = []
        for key, leaf in leaves.items() if self.text_keys else ():
            # SB3 would pass MiniGrid's 7x7x3 uint8 grid to a CNN that cannot take it. It flattens a float32 one.
            is_image = isinstance(leaf, spaces.Box) and leaf.dtype == np.uint8 and len(leaf.shape) == 3
            if isinstance(leaf, spaces.Box) and is_image and sorted(leaf.shape)[1] < _MIN_CNN_SIZE:
                leaves[key] = spaces.Box(leaf.low.astype(np.float32), leaf.high.astype(np.float32))
                self._grid_keys.append(key)
        subspaces = space.spaces if isinstance(space, spaces.Tuple) else ()
        counts = [int(entry.n) for entry in subspaces if isinstance(entry, spaces.Discrete) and not entry.start]
        is_discrete = 0 < len(counts) == len(subspaces)
        self.observation_space = spaces.MultiDiscrete(counts) if is_discrete else spaces.Dict(list(leaves.items()))

    @override
    def observation(self, observation: Observation) -> Observation:
        self.own_observation = observation
        if not isinstance(self.observation_space, spaces.Dict):
            return np.array(observation, np.int64)
        entries = {key: get_observation_entry(observation, key) for key in self.observation_space.spaces}
        return entries | {key: np.asarray(entries[key], np.float32) for key in self._grid_keys}
