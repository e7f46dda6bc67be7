"""The loss, shared by both engines. It maps Q-values to the loss values, the TD errors and dLoss/dQ."""

from typing import NamedTuple

import numpy as np

from .action_heads import is_valid_action, select_greedy_action
from .jit import compile_inline, compile_kernel

NO_EXPERT_ACTION = NO_TD_LOSS = -1
type Matrix = np.ndarray  # of the shape (batch_size, action_count)
type Losses = tuple[float, float]  # the TD loss and the margin loss


class LossConfig(NamedTuple):
    """The defaults give SB3's DQN. Values and margins are in reward units."""

    squared: bool = False
    value_scale: float = 1.0
    double_q: bool = False
    lowest_value: float = -np.inf
    highest_value: float = np.inf
    advantage_learning: float = 0.0
    margin: float = 0.0
    margin_weight: float = 0.0
    caution: float = 1.0
    invalid_action_margin: bool = True


class TransitionBatch(NamedTuple):
    """The loss's inputs for each transition, apart from the Q-values."""

    actions: np.ndarray
    returns: np.ndarray  # n-step sums of discounted rewards
    discounts: np.ndarray  # gamma ** n; 0 if terminated; NO_TD_LOSS for a demonstration without rewards
    expert_actions: np.ndarray  # NO_EXPERT_ACTION unless the transition is a demonstration
    td_errors: np.ndarray  # output: target - Q(s, a)
    masks: np.ndarray  # the valid actions in s; without action masks, each row is empty
    next_masks: np.ndarray  # the same for s'


@compile_inline
def compute_td_target(n_step_return: float, discount: float, next_value: float, lowest: float, highest: float) -> float:
    """Return the Q-learning target (Watkins 1989), with `next_value` clipped to [lowest, highest]."""
    return n_step_return + discount * min(max(next_value, lowest), highest)


@compile_inline
def compute_action_gap(q: np.ndarray, mask: np.ndarray, action: int) -> float:
    """Return max Q - Q[action]. Advantage learning (Bellemare et al. 2016) scales it into the target."""
    gap: float = q[select_greedy_action(q, mask)] - q[action]
    return gap


@compile_inline
def compute_td_loss(error: float, scale: float, squared: bool, caution: float) -> tuple[float, float]:
    """Return `scale * loss(error / scale)` and its derivative, for the squared or Huber (1964) loss of Q - target.

    The Huber delta is `scale` for a negative error, and `caution * scale` for a positive one.
    """
    relative, delta = error / scale, caution if error > 0 else 1.0
    if squared:
        return error * relative, 2 * relative
    if abs(relative) < delta:
        return 0.5 * error * relative, relative
    return delta * (abs(error) - 0.5 * delta * scale), delta if error > 0 else -delta


@compile_inline
def compute_margin_loss(q: np.ndarray, mask: np.ndarray, expert_action: int, margin: float) -> tuple[float, int]:
    """Return max_a[Q[a] + margin * (a != expert_action)] - Q[expert_action] (Hester et al. 2018), and the argmax."""
    argmax, loss = expert_action, 0.0
    for action in range(len(q)):
        violation = q[action] + margin - q[expert_action]
        if action != expert_action and is_valid_action(mask, action) and violation > loss:
            argmax, loss = action, violation
    return loss, argmax


@compile_inline
def compute_invalid_action_margin(q: np.ndarray, mask: np.ndarray, margin: float) -> tuple[float, int]:
    """Return the largest Q[a] + margin - max valid Q over the invalid actions a, or 0, and that action.

    No transition trains an invalid action's Q-value. Penalizing it lets the network act without a mask.
    """
    argmax, violation, best = 0, 0.0, q[select_greedy_action(q, mask)]
    for action in range(len(mask)):
        if not mask[action] and q[action] + margin - best > violation:
            argmax, violation = action, q[action] + margin - best
    return violation, argmax


@compile_kernel
def compute_losses_and_gradient(
    q: Matrix, next_q_target: Matrix, next_q_online: Matrix, batch: TransitionBatch, config: LossConfig, out: Matrix
) -> Losses:
    """Return the TD and margin losses, as batch means. Fill `out` with dLoss/dQ, and `batch.td_errors`."""
    batch_size, action_count = q.shape
    next_q_selector = next_q_online if config.double_q else next_q_target  # van Hasselt et al. 2016
    td_loss = margin_loss = 0.0
    for i in range(batch_size):
        action, expert_action = batch.actions[i], batch.expert_actions[i]
        if not (0 <= action < action_count and expert_action < action_count):
            raise ValueError("the replay buffer holds an action outside the action space")
        for column in range(action_count):
            out[i, column] = 0.0

        next_value = next_q_target[i, select_greedy_action(next_q_selector[i], batch.next_masks[i])]
        mask, lowest, highest = batch.masks[i], config.lowest_value, config.highest_value
        target = compute_td_target(batch.returns[i], batch.discounts[i], next_value, lowest, highest)
        target -= config.advantage_learning * compute_action_gap(q[i], mask, action)
        if batch.discounts[i] == NO_TD_LOSS:
            target = q[i, action]  # a zero TD error, so only the margin loss applies
        loss, derivative = compute_td_loss(q[i, action] - target, config.value_scale, config.squared, config.caution)
        batch.td_errors[i] = target - q[i, action]
        td_loss += loss
        out[i, action] = derivative / batch_size

        if expert_action >= 0:
            violation, argmax = compute_margin_loss(q[i], mask, expert_action, config.margin)
            if argmax != expert_action:
                margin_loss += config.margin_weight * violation
                out[i, argmax] += config.margin_weight / batch_size
                out[i, expert_action] -= config.margin_weight / batch_size
        if len(mask) and config.invalid_action_margin:
            violation, argmax = compute_invalid_action_margin(q[i], mask, config.value_scale)
            loss, derivative = compute_td_loss(violation, config.value_scale, False, 1.0)
            margin_loss += loss
            out[i, argmax] += derivative / batch_size
    return td_loss / batch_size, margin_loss / batch_size
