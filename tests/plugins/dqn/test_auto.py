"""AutoDQN and the options that it turns on."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from sb3_lander_plugins.dqn import AutoDQN, MarginDQN
from sb3_lander_plugins.dqn.normalization import Encoder, compute_mean_return, measure_inputs, measure_values
from sb3_lander_plugins.dqn.replay.priorities import MAX_LEVEL, Priorities
from sb3_lander_plugins.dqn.replay.sampling import Sampler
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env

from sb3_lander import play

SMALL = {
    "policy_kwargs": {"net_arch": [16, 16]},
    "learning_starts": 64,
    "batch_size": 32,
    "buffer_size": 5000,
    "seed": 0,
}


def make_cartpole(scale=1.0, offset=0.0, reward=1.0):
    env = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda value: value * reward)
    space = spaces.Box(-np.inf, np.inf, (4,))
    return gym.wrappers.TransformObservation(env, lambda observation: np.float32((observation + offset) * scale), space)


def compute_q_values(model, observations):
    with torch.no_grad():
        return model.q_net(model.policy.obs_to_tensor(observations)[0]).numpy()


def draw_vectors(values):
    return st.lists(values, min_size=4, max_size=4).map(np.array)


@settings(max_examples=8)
@given(draw_vectors(st.floats(-3, 3)), draw_vectors(st.floats(-2, 2)), st.floats(-3, 3), st.booleans())
def test_learning_is_independent_of_units(scale, offset, reward, has_demonstrations):
    def train(scale, offset, reward):
        model = AutoDQN("MlpPolicy", env := make_cartpole(scale, offset, reward), pretrain_steps=8, **SMALL)
        if has_demonstrations:
            model.set_demonstrations([play(env, lambda observation: int(observation[2] / scale[2] > offset[2]), 0)])
        observations = np.random.default_rng(0).normal(0, 0.1, (50, 4))
        return compute_q_values(model.learn(192), np.float32((observations + offset) * scale)) / reward

    reference = train(np.ones(4), np.zeros(4), 1.0)
    assert np.abs(train(10**scale, offset, 10**reward) - reference).mean() < 0.02 * reference.std()


def test_remeasuring_scales_leaves_q_values_unchanged():
    model = AutoDQN("MlpPolicy", make_cartpole(), **SMALL).learn(160)
    observations, before = model.replay_buffer.observations[:100, 0].copy(), model._learner.scale_estimator.scales
    model.learning_rate, values = 0.0, compute_q_values(model, observations)
    model._setup_lr_schedule()
    model.learn(400, reset_num_timesteps=False)
    assert model._learner.scale_estimator.scales.value != before.value
    np.testing.assert_array_equal(compute_q_values(model, observations), values)


def test_scales_match_hand_calculation():
    buffer = ReplayBuffer(10, spaces.Box(-9, 9, (2,)), spaces.Discrete(2))
    for observation, reward, done in ([0, 5], 2, 0), ([3, 5], 4, 1), ([6, 5], -2, 1):
        buffer.add(
            np.array([observation]), np.array([observation]), np.zeros(1), np.array([reward]), np.array([done]), [{}]
        )
    mean, gain = measure_inputs([buffer], Encoder(lambda stored, positions: stored[positions, 0], np.zeros(2, bool)))
    _, _, value_scale, lowest, highest, _ = measure_values([buffer], 0.5, (1, np.inf), bound_any_policy=False)
    # The returns are 4, 4 and -2. The episodes have mean rewards of 3 and -2, which continued forever give 6 and -4.
    assert (value_scale, lowest, highest) == pytest.approx((0.15 * 12**0.5, -4, 6))
    np.testing.assert_allclose([mean, gain], [[3, 5], [6**-0.5, 0]])
    buffer.rewards[0] = 5  # the best possible policy gets this non-terminal reward forever
    assert measure_values([buffer], 0.5, (1, np.inf), bound_any_policy=True).highest == 10


@pytest.mark.parametrize(
    "space",
    [spaces.Box(-50, 90, (3,)), spaces.Discrete(5), spaces.MultiBinary(3), spaces.Dict(a=spaces.MultiDiscrete([2, 3]))],
    ids=lambda space: type(space).__name__,
)
def test_engines_give_equal_weights(space):
    def train(engine):
        (seeded_space := copy.deepcopy(space)).seed(0)
        env = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda _: seeded_space.sample(), seeded_space)
        policy = "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy"
        return AutoDQN(policy, env, engine=engine, overlap=False, **SMALL).learn(128)

    torch.testing.assert_close(
        *(train(engine).q_net.state_dict() for engine in ("compiled", "torch")), atol=5e-3, rtol=0
    )


@pytest.mark.filterwarnings("ignore:`n_steps=3` is ignored")  # as SB3 says on loading its own n-step models
@pytest.mark.parametrize("n_envs", [1, 4])
def test_frozen_lake_is_solved_and_loads_in_stock_dqn(n_envs):
    env = make_vec_env("FrozenLake-v1", n_envs, env_kwargs={"is_slippery": False})
    AutoDQN("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [32, 32]}).learn(8000).save("lake")
    stock = DQN.load("lake")
    episode = play(
        gym.make("FrozenLake-v1", is_slippery=False), lambda state: int(stock.predict(state, deterministic=True)[0]), 0
    )
    assert episode.rewards.sum() == 1


def test_loaded_model_is_not_rescaled():
    (model := AutoDQN("MlpPolicy", make_cartpole(reward=100), **SMALL).learn(200)).save("model")
    observations = model.replay_buffer.observations[:100, 0]
    loaded = AutoDQN.load("model", make_cartpole(reward=100), learning_rate=0.0).learn(200, reset_num_timesteps=False)
    assert loaded._n_updates > model._n_updates
    np.testing.assert_array_equal(compute_q_values(loaded, observations), compute_q_values(model, observations))


def test_priorities_match_hand_calculation():
    levels, errors = np.zeros(4, np.uint8), np.float32([[99, 0.5, -4, 1000]])
    Priorities(levels, mean_error=1e-9).update(np.array([[0, 1, 2, 3]]), errors, 1, 0.5)
    mean = 0.01 * 1004.5 / 3  # the first transition is a demonstration, and is left out
    assert levels.tolist() == [0, 26, round(25.5 * (4 / mean) ** 0.5), MAX_LEVEL]


def test_sampling_is_proportional_to_priority():
    model = MarginDQN("MlpPolicy", make_vec_env("CartPole-v1", 2), train_freq=1, seed=0).learn(4)
    levels = np.uint8([25, 50, 0, 100])  # a new transition has the highest
    indices = Sampler(0.99, None).sample(model.replay_buffer, (100, 400), (levels, np.zeros(0, "f4"), 0.0)).indices
    np.testing.assert_allclose(
        np.bincount(indices.ravel()) / indices.size, np.array([25, 50, 255, 100]) / 430, atol=0.01
    )


def test_novelty_bonus_favors_rare_states_and_decays():
    model = AutoDQN("MlpPolicy", "FrozenLake-v1", **SMALL)
    model.learn(5000, lambda *_: model.num_timesteps < 500)
    bonuses, weight = model._learner.novelty.bonuses, model._learner.novelty.weight
    states = model.replay_buffer.next_observations[: len(bonuses)].ravel()
    visits = np.bincount(states)[states]
    assert weight > 0 and visits[bonuses.argmax()] == visits.min() and abs(bonuses.mean()) < 1e-6
    assert model.learn(100, reset_num_timesteps=False)._learner.novelty.weight == 0


def test_demonstration_fraction_and_margin_decay():
    model = AutoDQN("MlpPolicy", env := make_cartpole(), pretrain_steps=4, **SMALL)
    model.set_demonstrations([play(env, lambda _: 0, 0)])
    assert model._get_learner().count_demonstrations(100) == 25
    model.learn(1000)
    assert model._get_learner().count_demonstrations(100) == 1 and model.logger.name_to_value["train/margin_loss"] == 0


@pytest.mark.parametrize(
    ("expert", "is_poor"), [(lambda _: 0, True), (lambda observation: int(observation[2] + observation[3] > 0), False)]
)
def test_margin_ends_early_only_when_expert_is_matched(expert, is_poor):
    model = AutoDQN("MlpPolicy", env := make_cartpole(), pretrain_steps=4, exploration_initial_eps=1, **SMALL)
    model.set_demonstrations([play(env, expert, seed) for seed in range(12)])
    model.learn(20_000, ConvertCallback(lambda local, _: local["self"].num_timesteps < 700))
    assert (model._get_learner().compute_margin_scale() == 0) == is_poor == (model._learner.novelty.weight > 0)


def test_mean_return_excludes_unfinished_episode():
    buffer = ReplayBuffer(10, spaces.Discrete(1), spaces.Discrete(2))
    for reward, done in (2, 0), (4, 1), (-2, 1), (100, 0):
        buffer.add(np.zeros(1), np.zeros(1), np.zeros(1), np.array([reward]), np.array([done]), [{}])
    assert compute_mean_return(buffer, 0.5) == ((4 + 4 - 2) / 3, 2)
    assert compute_mean_return(buffer, 0.5, newest_fraction=0.5) == (-2, 1)
