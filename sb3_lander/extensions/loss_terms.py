"""The inputs and outputs of a loss term."""

from typing import NamedTuple, Protocol

import numpy as np


class LossBatch(NamedTuple):
    """The data of a batch that a loss term receives with its Q-values.

    :param actions: the action of each transition
    :param taught: the expert action, or -1 for a transition that is not from a demonstration
    :param errors: each transition's TD target minus its Q-value
    :param masks: the valid actions of each transition, or None
    :param unit: the task's value scale; a loss expressed in this unit does not depend on the scale of the rewards
    """

    actions: np.ndarray
    taught: np.ndarray
    errors: np.ndarray
    masks: np.ndarray | None
    unit: float


class LossTerm(Protocol):
    """Maps Q-values of shape (batch_size, action_count) to the loss and its gradient with respect to them."""

    def __call__(self, q: np.ndarray, batch: LossBatch, /) -> tuple[float, np.ndarray]: ...
