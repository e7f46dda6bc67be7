import gymnasium as gym
import numpy as np
import pytest
from sb3_lander_plugins.robustness.wrappers import SensorNoise

from sb3_lander import UserError, make_env, play
from sb3_lander.core.object_state import capture_object, restore_object


def run_actions(actions, **wrappers):
    actions = iter(actions)
    env = make_env({"wrappers": wrappers}) if wrappers else gym.make("LunarLander-v3")
    return play(env, lambda observation: next(actions, 0), 0)


def test_action_delay_prepends_noops():
    np.testing.assert_array_equal(
        run_actions([2, 1], action_delay={"steps": 3}).observations, run_actions([0, 0, 0, 2, 1]).observations
    )


def test_sensor_noise_matches_std_and_preserves_score():
    noisy, exact = run_actions([], sensor_noise={"std": [0.1] + [0] * 7}), run_actions([])
    assert (noisy.observations - exact.observations).std(0) == pytest.approx([0.1] + [0] * 7, abs=0.03)
    assert noisy.summary["score"] == pytest.approx(exact.rewards.sum())


def test_scalar_noise_leaves_flags_exact():
    def record_observations(wrappers):
        return play(make_env({"wrappers": wrappers}), lambda _: 0, 0).observations

    exact = record_observations({})
    noisy, fully_noisy = (record_observations({"sensor_noise": {"std": std}}) for std in (1e-3, [1e-3] * 8))
    assert exact[:, 6:].any() and np.array_equal(noisy[:, 6:], exact[:, 6:])
    assert np.std(noisy[:, :6] - exact[:, :6], 0) == pytest.approx([1e-3] * 6, rel=0.3)
    assert not np.array_equal(fully_noisy[:, 6:], exact[:, 6:])


def test_legacy_scalar_std_keeps_noise_on_flags_across_checkpoints():
    resumed, resumed_twice = (SensorNoise(gym.make("LunarLander-v3"), std=0.01) for _ in range(2))
    restore_object(resumed, {"_std": ["array", np.array(0.01)]})
    restore_object(resumed_twice, capture_object(resumed))
    expected = run_actions([], sensor_noise={"std": [0.01] * 8}).observations
    np.testing.assert_array_equal(play(resumed_twice, lambda observation: 0, 0).observations, expected)


@pytest.mark.parametrize(
    ("env_id", "wrappers", "message"),
    [
        ("CartPole-v1", {"sensor_noise": {"std": [1, 1]}}, r"std must .* shape \(4,\), got 2 values"),
        ("FrozenLake-v1", {"sensor_noise": {}}, r"Box observation of floats, got Discrete\(16\)"),
        ("Pendulum-v1", {"action_delay": {}}, "Discrete action space that contains 0, got Box"),
    ],
)
def test_rejects_incompatible_space(env_id, wrappers, message):
    with pytest.raises(UserError, match=message):
        make_env({"env": {"id": env_id}, "wrappers": wrappers})
