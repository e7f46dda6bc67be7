"""Maps a vector observation to the index of its grid cell."""

import math
from bisect import bisect_right
from typing import override

import gymnasium as gym
import numpy as np

# x, y, their velocities, the angle, its velocity and the legs: 10,800 cells
LANDER_EDGES = [
    [-0.3, -0.08, 0.08, 0.3],
    [0.1, 0.5],
    [-0.3, -0.08, 0.08, 0.3],
    [-0.5, -0.2, 0.0],
    [-0.1, 0.1],
    [-0.1, 0.1],
    [0.5],
    [0.5],
]
_CELL_LIMIT = 1_000_000


class Discretize(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Return the observation's grid cell index. `edges` has each entry's bin edges; the default suits the lander."""

    def __init__(self, env: gym.Env, *, edges: list[list[float]] = LANDER_EDGES) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, edges=edges)
        gym.ObservationWrapper.__init__(self, env)
        if env.observation_space.shape != (len(edges),):
            raise ValueError(
                f"edges has {len(edges)} lists, and the observation has the shape {env.observation_space.shape}"
            )
        if (cell_count := math.prod(len(bin_edges) + 1 for bin_edges in edges)) > _CELL_LIMIT:
            raise ValueError(f"the grid has {cell_count:,} cells, past the limit of {_CELL_LIMIT:,}")
        self._edges = [sorted(bin_edges) for bin_edges in edges]
        self.observation_space = gym.spaces.Discrete(cell_count)

    @override
    def observation(self, observation: np.ndarray) -> int:
        cell = 0
        for value, bin_edges in zip(observation.tolist(), self._edges, strict=True):
            cell = cell * (len(bin_edges) + 1) + bisect_right(bin_edges, value)
        return cell
