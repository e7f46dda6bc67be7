"""A moving average of the policy's weights, which is evaluated and saved in place of the latest weights."""

from collections.abc import Callable

import numpy as np

from ..core.records import Values
from ..core.state import unpack_state
from ..policies.network import Weights

_UPDATES_PER_HORIZON = 16


class WeightAverager:
    """`horizon` is the approximate number of steps that the average covers. 0 turns averaging off."""

    def __init__(self, get_weights: Callable[[], Weights], horizon: int) -> None:
        self._get_weights, self._horizon = get_weights, horizon
        self._average: dict[str, np.ndarray] = {}
        self._last_step = 0

    def update(self, step: int) -> None:
        if self._horizon and step - self._last_step >= self._horizon / _UPDATES_PER_HORIZON:
            weights, fraction = dict(self._get_weights()), min((step - self._last_step) / self._horizon, 1.0)
            for name, average in self._average.items():
                if average.dtype.kind == "f" and name in weights:
                    weights[name] = average + fraction * (weights[name] - average)
            self._average, self._last_step = weights, step

    def get_weights(self) -> Weights:
        return {name: self._average.get(name, array) for name, array in self._get_weights().items()}

    def state_dict(self) -> Values:
        return {"average": self._average, "last_step": self._last_step}

    def load_state_dict(self, state: Values) -> None:
        self._average, self._last_step = unpack_state(state, "average", "last_step")
