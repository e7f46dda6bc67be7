"""Additional loss terms, written in NumPy."""

import math
from collections.abc import Mapping

import numpy as np

from sb3_lander import LossBatch, LossTerm, record_error_source

from .losses import Matrix, TransitionBatch


class LossTerms:
    def __init__(self, terms: Mapping[str, tuple[float, LossTerm]]) -> None:
        self._terms, self._sums, self._count = dict(terms), dict.fromkeys(terms, 0.0), 0

    def add_gradients(self, q: Matrix, batches: TransitionBatch, i: int, value_scale: float, gradient: Matrix) -> None:
        """Add each term's weighted dLoss/dQ for the batch `i` to `gradient`."""
        masks = batches.masks[i] if batches.masks.size else None
        batch = LossBatch(batches.actions[i], batches.expert_actions[i], batches.td_errors[i], masks, value_scale)
        (read_only_q := q.view()).flags.writeable = False
        for name, (weight, term) in self._terms.items():
            try:
                result = term(read_only_q, batch)
            except Exception as error:
                record_error_source(error, term)
                raise
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError(f"the loss `{name}` must return two things: its value, and its gradient by Q")
            loss, q_gradient = result
            if (shape := np.shape(q_gradient)) != q.shape:
                raise ValueError(f"the gradient of the loss `{name}` has the shape {shape}, not {q.shape}")
            if not math.isfinite(loss + np.sum(q_gradient)):
                raise FloatingPointError(f"the loss `{name}` or its gradient is not finite")
            gradient += weight * q_gradient
            self._sums[name] += weight * float(loss)
        self._count += 1

    def pop_means(self) -> dict[str, float]:
        """Return each weighted loss's mean over the updates since the last call, by its log name."""
        means = {f"{name}_loss": total / max(self._count, 1) for name, total in self._sums.items()}
        self._sums, self._count = dict.fromkeys(self._sums, 0.0), 0
        return means
