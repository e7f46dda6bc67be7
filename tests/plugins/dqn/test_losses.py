import numpy as np
import pytest
from sb3_lander_plugins.dqn.action_heads import select_greedy_action
from sb3_lander_plugins.dqn.losses import (
    NO_EXPERT_ACTION,
    LossConfig,
    TransitionBatch,
    compute_action_gap,
    compute_invalid_action_margin,
    compute_losses_and_gradient,
    compute_margin_loss,
    compute_td_loss,
    compute_td_target,
)

NO_MASK = np.zeros(0, bool)


@pytest.mark.parametrize(
    ("selector_q", "bounds", "target"),
    [
        ([4, 10], (-np.inf, np.inf), 1 + 0.5 * 10),
        ([2, 1], (-np.inf, np.inf), 1 + 0.5 * 4),  # double Q: the online network selects the action worth 4
        ([4, 10], (0, 1), 1 + 0.5 * 1),
        ([3, 3], (6, 20), 1 + 0.5 * 6),  # a tie goes to the first
    ],
)
def test_td_target(selector_q, bounds, target):
    assert compute_td_target(1, 0.5, [4, 10][select_greedy_action(np.array(selector_q), NO_MASK)], *bounds) == target


def test_action_gap():
    assert [compute_action_gap(np.array([1, 3, -2]), NO_MASK, action) for action in range(3)] == [2, 0, 5]


@pytest.mark.parametrize(
    ("error", "scale", "squared", "loss", "derivative"),
    [
        (-5, 1, False, 4.5, -1),
        (0.5, 1, False, 0.125, 0.5),
        (-5, 10, False, 1.25, -0.5),
        (-5, 1, True, 25, -10),
        (4, 2, True, 8, 4),
    ],
)
def test_td_loss(error, scale, squared, loss, derivative):
    assert compute_td_loss(error, scale, squared, 1) == (loss, derivative)


@pytest.mark.parametrize(("error", "loss", "derivative"), [(20, 20, 2), (50, 105, 3), (-20, 15, -1)])
def test_caution_scales_huber_delta_only_for_overestimates(error, loss, derivative):
    assert compute_td_loss(error, 10, False, 3) == (loss, derivative)


def test_margin_loss():
    assert compute_margin_loss(np.array([1, 1.5, 0]), NO_MASK, 0, 0.75) == (1.25, 1)  # max(1, 2.25, 0.75) - 1
    assert compute_margin_loss(np.array([3, 1, 2]), NO_MASK, 0, 0.75) == (
        0,
        0,
    )  # the expert action exceeds the others by more than the margin


def compute_losses(q, actions, returns, *, expert_actions=None, discount=0, next_q=0, next_q_online=0, **settings):
    q, count = np.float32(q), len(q)
    batch = TransitionBatch(
        np.int64(actions),
        np.float32(returns),
        np.full(count, discount, np.float32),
        np.int64(expert_actions or [NO_EXPERT_ACTION] * count),
        np.full(count, np.nan, np.float32),
        *[np.zeros((count, 0), bool)] * 2,
    )
    gradient, next_values = np.full_like(q, np.nan), (np.full_like(q, values) for values in (next_q, next_q_online))
    return (
        compute_losses_and_gradient(q, *next_values, batch, LossConfig(**settings), gradient),
        gradient,
        batch.td_errors,
    )


def test_double_q_with_advantage_learning():
    settings = {"double_q": True, "advantage_learning": 0.25, "squared": True}
    (td, _), gradient, td_errors = compute_losses(
        [[1, 3]], [0], [1], discount=0.5, next_q=[4, 10], next_q_online=[2, 1], **settings
    )
    assert (td_errors.tolist(), td, gradient.tolist()) == ([1.5], 2.25, [[-3, 0]])  # the target is 1 + 2 - 0.25 * 2


def test_margin_applies_to_the_expert_action():
    q, margin = [[1, 1.5, 0], [0, 9, 0]], {"margin": 0.5, "margin_weight": 2.0}
    losses, gradient, td_errors = compute_losses(q, [2, 0], [-0.5, 4], expert_actions=[0, NO_EXPERT_ACTION], **margin)
    assert td_errors.tolist() == [-0.5, 4]
    assert losses == pytest.approx(((0.125 + 3.5) / 2, 2 * 1 / 2))
    np.testing.assert_allclose(gradient, [[-1, 1, 0.25], [-0.5, 0, 0]])


@pytest.mark.parametrize(("action", "expert_actions"), [(-1, 0), (2, 0), (0, 2)])
def test_out_of_range_action_is_rejected(action, expert_actions):
    with pytest.raises(ValueError, match="outside the action space"):
        compute_losses([[0, 0]], [action], [0], expert_actions=[expert_actions])


def test_invalid_actions_are_excluded_from_every_maximum():
    q, mask = np.array([9.0, 1, 2]), np.array([False, True, True])
    assert select_greedy_action(q, mask) == 2
    assert compute_action_gap(q, mask, 1) == 1
    assert compute_margin_loss(q, mask, 1, 0.5) == (1.5, 2)
    assert compute_invalid_action_margin(q, mask, 0.5) == (7.5, 0)
