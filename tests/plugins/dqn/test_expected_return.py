"""AutoDQN's defaults maximise the expected return. Each env here exposes one source of bias."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_lander_plugins.dqn import AutoDQN
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_lander import Episode, play

SMALL = {"policy_kwargs": {"net_arch": [32]}, "seed": 0, "buffer_size": 30_000}


class TabularEnv(gym.Env):
    """`transition(state, action, draw)` returns the next state, or None to terminate, and the reward."""

    def __init__(self, transition, state_count=1, action_count=2):
        self.transition = transition
        self.observation_space, self.action_space = spaces.Discrete(state_count), spaces.Discrete(action_count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        self.state, reward = self.transition(self.state, int(action), self.np_random.random())
        return self.state or 0, float(reward), self.state is None, False, {}


def train_online(make_env, steps, **options):
    return AutoDQN("MlpPolicy", DummyVecEnv([make_env] * 8), **SMALL | options).learn(steps)


def train_offline(env, episode_count, **options):
    generator = np.random.default_rng(0)
    model = AutoDQN("MlpPolicy", env, **SMALL | {"pretrain_steps": 2000} | options)
    model.set_demonstrations(play(env, lambda _: generator.integers(2), seed) for seed in range(episode_count))
    return model.learn_offline()


def compute_q_values(model, state=0):
    return model.q_net(model.policy.obs_to_tensor(np.array([state]))[0]).detach().numpy()[0]


@pytest.mark.parametrize("is_offline", [False, True])
@pytest.mark.parametrize(
    ("transition", "best_action", "best_value"),
    [
        (lambda _, action, draw: (None, (2 * (draw < 0.8), 20 * (draw < 0.2))[action]), 1, 4),
        (lambda _, action, draw: (None, (1, -200 if draw < 0.02 else 2)[action]), 0, 1),
    ],
    ids=["rare sale", "rare loss"],
)
def test_skewed_bandit_gets_the_best_mean(transition, best_action, best_value, is_offline):
    env = TabularEnv(transition)
    model = train_offline(env, 3000) if is_offline else train_online(lambda: TabularEnv(transition), 6000)
    q = compute_q_values(model)
    assert q.argmax() == best_action and q.max() == pytest.approx(best_value, rel=0.15)


def test_random_log_resolves_a_small_action_gap():
    model = train_offline(TabularEnv(lambda _, action, draw: (None, 100 + 0.2 * action)), 500)
    np.testing.assert_allclose(compute_q_values(model), [100.2 - 0.2 / 0.5, 100.2], atol=0.03)  # advantage learning


def test_value_bounds_admit_returns_above_those_of_the_log():
    env = gym.wrappers.TimeLimit(TabularEnv(lambda _, action, draw: (0, 2 * action - 1)), 400)
    model = train_offline(env, 3, gamma=0.97, pretrain_steps=12_000)
    assert compute_q_values(model).max() == pytest.approx(1 / (1 - 0.97), rel=0.05)


def test_n_step_returns_exclude_exploratory_actions():
    def walk_along_cliff(state, action, _):
        return (None, -10) if action else (state + 1, 0) if state < 2 else (None, 1)

    epsilon = {"exploration_initial_eps": 0.5, "exploration_final_eps": 0.5, "novelty_bonus": 0}
    model = train_online(lambda: TabularEnv(walk_along_cliff, 3), 6000, **epsilon)
    assert compute_q_values(model)[0] == pytest.approx(0.99**2, abs=0.15)


def test_action_that_is_rarely_valid_keeps_its_value():
    class RareOfferEnv(TabularEnv):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)[0], {"action_mask": np.array([True, self.np_random.random() < 0.1])}

    model = train_online(lambda: RareOfferEnv(lambda _, action, draw: (None, 1 + 0.2 * action)), 16_000)
    assert compute_q_values(model)[1] == pytest.approx(1.2, abs=0.02)


@pytest.mark.parametrize("has_rewards", [False, True])
def test_predictable_log_keeps_unseen_actions_down(has_rewards):
    model = AutoDQN("MlpPolicy", TabularEnv(None, 2, 3), **SMALL, pretrain_steps=500)
    states = np.arange(101) % 2
    model.set_demonstrations([Episode(states, states[:-1], -np.ones(100), True, False, has_rewards=has_rewards)])
    assert model.learn_offline().predict(np.arange(2), deterministic=True)[0].tolist() == [0, 1]


def test_offline_margin_weakens_as_a_predictable_log_grows():
    def measure_margin_loss(size):
        model = AutoDQN("MlpPolicy", TabularEnv(None), **SMALL, pretrain_steps=1)
        model.set_demonstrations([Episode(np.zeros(2), np.zeros(1), np.ones(1), True, False)] * size)
        return model.learn_offline().logger.name_to_value["train/margin_loss"]

    assert measure_margin_loss(5000) == pytest.approx(1.5 * measure_margin_loss(45_000))
