"""Prioritized replay (Schaul et al. 2016), with bounded priorities (after Fujimoto et al. 2020).

priority = clip((|TD error| / mean |TD error|) ** exponent, 1, 10). Bounded priorities need no sum tree: a uniformly
sampled transition is accepted with a probability proportional to its priority.
"""

from dataclasses import dataclass, field

import numpy as np

from ..jit import compile_kernel
from ..state import DeclaredState

MAX_LEVEL = 255  # a priority is quantized to one byte; 0 marks a new transition, which counts as MAX_LEVEL
_MAX_PRIORITY = 10
_MEAN_DECAY = 0.99  # per batch


@compile_kernel
def _update_levels(
    levels: np.ndarray, indices: np.ndarray, errors: np.ndarray, first: int, exponent: float, mean: float
) -> float:
    for batch in range(len(indices)):
        total = 0.0
        for i in range(first, indices.shape[1]):
            total += abs(errors[batch, i]) / (indices.shape[1] - first)
        mean = _MEAN_DECAY * mean + (1 - _MEAN_DECAY) * total if mean else total
        for i in range(first, indices.shape[1]):
            error = abs(errors[batch, i])
            priority = min((error / mean) ** exponent, _MAX_PRIORITY) if error > mean else 1.0
            levels[indices[batch, i]] = round(priority * MAX_LEVEL / _MAX_PRIORITY)
    return mean


@dataclass(eq=False)
class Priorities(DeclaredState):
    levels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint8))  # by flat index; empty if disabled
    mean_error: float = 0.0

    def resize(self, size: int) -> None:
        if len(self.levels) != size:
            self.levels = np.zeros(size, np.uint8)

    def update(self, indices: np.ndarray, td_errors: np.ndarray, demo_count: int, exponent: float) -> None:
        """Set the priorities of sampled transitions. The first `demo_count` of each batch are demonstrations."""
        if len(self.levels):
            self.mean_error = _update_levels(self.levels, indices, td_errors, demo_count, exponent, self.mean_error)
