"""The interface between the learner and an engine."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ..loss_terms import LossTerms
from ..losses import LossConfig, Losses
from ..replay.buffer import Observations
from ..replay.sampling import Batches


class UpdateRequest(NamedTuple):
    """One gradient step for each of the batches."""

    batches: Batches
    loss_config: LossConfig
    max_grad_norm: float
    loss_terms: LossTerms | None


class Engine(Protocol):
    name: str
    supports_overlap: bool

    def is_current(self) -> bool:
        """Return False if the networks or the optimizer changed in a way that requires a new engine."""

    def select_greedy_actions(self, observations: Observations, masks: np.ndarray | None) -> np.ndarray: ...

    def sync_target(self, tau: float) -> None:
        """Set target = (1 - tau) * target + tau * online."""

    def start_update(self, request: UpdateRequest, overlap: bool) -> Callable[[], Losses]:
        """Return a function that completes the update and gives its mean losses.

        With `overlap`, the weights change only when it is called. A non-finite loss never reaches the weights.
        """

    def release_threads(self) -> None: ...
