"""A loss term for learning from logs."""

import numpy as np

from sb3_lander import LossBatch, LossTerm


def conservative() -> LossTerm:
    """CQL's term (Kumar et al. 2020): the log-sum-exp of the valid Q-values, minus the Q-value of the logged action."""

    def compute_loss(q: np.ndarray, batch: LossBatch) -> tuple[float, np.ndarray]:
        values = (q if batch.masks is None else np.where(batch.masks, q, -np.inf)).T.copy()  # long rows reduce faster
        highest, logged = values.max(0), (batch.actions, np.arange(len(q)))
        probabilities = np.exp((values - highest) / batch.unit)
        totals = probabilities.sum(0)
        loss = (highest + batch.unit * np.log(totals) - values[logged]).sum() / len(q)
        probabilities /= totals
        probabilities[logged] -= 1
        return float(loss), probabilities.T / len(q)

    return compute_loss
