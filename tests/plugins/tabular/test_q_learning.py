import itertools

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sb3_lander_plugins.tabular import q_learning

from sb3_lander import UserError, load_policy, train


def apply_formula(states, actions, rows, alpha, gamma):
    q = [[0.0] * actions for _ in range(states)]
    for s, a, reward, after, done in rows:
        target = reward if done else reward + gamma * max(q[after])
        q[s][a] = q[s][a] + alpha * (target - q[s][a])
    return q


def test_the_order_of_the_rows_matters():
    rows = [[0, 1, 0, 1, 0], [1, 0, 10, 0, 1]]
    assert q_learning(2, 2, rows, 0.5, 0.9) == [[0.0, 0.0], [5.0, 0.0]]
    assert q_learning(2, 2, rows[::-1], 0.5, 0.9) == [[0.0, 2.25], [5.0, 0.0]]


rewards = st.integers(-2, 2) | st.floats(-100, 100) | st.floats(allow_nan=False, allow_infinity=False)
transitions = st.lists(
    st.tuples(st.integers(0, 2), st.integers(0, 2), rewards, st.integers(0, 2), st.integers(0, 1)), max_size=60
)


@given(transitions, st.floats(0, 1, exclude_min=True), st.floats(0, 1))
def test_q_learning_is_bit_equal_to_the_formula_for_all_input_types(rows, alpha, gamma):
    expected = repr(apply_formula(3, 3, rows, alpha, gamma))
    for form in rows, iter(rows), [list(row) for row in rows], np.array(rows), [np.array(row) for row in rows]:
        assert repr(q_learning(3, 3, form, alpha, gamma)) == expected


@pytest.mark.parametrize(
    ("row", "field"),
    [
        ([0, 0, 1, 0], "its length"),
        (7, "its length"),
        ([-1, 0, 1, 0, 0], "state"),
        ([0.5, 0, 1, 0, 0], "state"),
        ([0, 2, 1, 0, 0], "action"),
        ([0, 0, float("inf"), 0, 0], "reward"),
        ([0, 0, float("nan"), 0, 1], "reward"),
        ([0, 0, "1", 0, 0], "reward"),
        ([0, 0, 10**400, 0, 0], "reward"),
        ([0, 0, 1, 2, 0], "next_state"),
        ([0, 0, 1, 0, 2], "done"),
    ],
)
def test_a_bad_row_is_named_with_its_field(row, field):
    with pytest.raises(ValueError, match=f"^row 1: {field} "):
        q_learning(2, 2, [[0, 0, 1, 0, 0], row], 0.5, 0.5)


@pytest.mark.parametrize(
    ("alpha", "gamma", "name"), [(0, 1, "alpha"), (1.1, 1, "alpha"), (np.nan, 1, "alpha"), (1, -0.1, "gamma")]
)
def test_bad_rates_are_refused(alpha, gamma, name):
    with pytest.raises(ValueError, match=name):
        q_learning(1, 1, [], alpha, gamma)


def test_a_terminal_rows_next_state_is_ignored():
    assert q_learning(1, 1, [[0, 0, 2, None, 1], [0, 0, 2, -5, True]], 0.5, 1) == [[1.5]]


def test_q_learning_solves_cliff_walking():
    env = gym.make("CliffWalking-v1").unwrapped
    rows = [
        [s, a, reward, after, done]
        for s, a in itertools.product(range(48), range(4))
        for _, after, reward, done in env.P[s][a]
    ]
    assert max(q_learning(48, 4, rows * 20, 1, 1)[36]) == -13


def test_tabular_agent_solves_cliff_walking_from_yaml():
    algorithm = {"name": "q_learning", "learning_rate": 0.9}
    evaluation = {"test_episodes": 2, "validation_episodes": 0}
    run = train({"steps": 15_000, "env": {"id": "CliffWalking-v1"}, "algorithm": algorithm, "evaluation": evaluation})
    assert run.result["test"]["mean"] == -13
    assert load_policy(run).predict(36)[0] == 0


def test_the_lander_needs_discretising(tiny):
    tiny["algorithm"] = {"name": "q_learning"}
    with pytest.raises(UserError, match="discretize"):
        train(tiny)
    assert load_policy(train(tiny | {"wrappers": {"discretize": {}}})).observation_space["n"] == 10_800
