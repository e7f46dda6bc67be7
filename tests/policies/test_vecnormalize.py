from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import A2C, DQN, SAC
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_lander import UserError, load_policy


def train_and_save(algorithm, env_id, normalize, steps=200, callback=None):
    env = DummyVecEnv([lambda: gym.make(env_id)])
    options = {} if algorithm is A2C else {"buffer_size": 500, "batch_size": 16, "train_freq": 5}
    model = algorithm(
        "MlpPolicy", VecNormalize(env) if normalize else env, seed=0, policy_kwargs={"net_arch": [8]}, **options
    )
    model.learn(steps, callback).save("model")
    return model


@pytest.mark.parametrize(
    ("algorithm", "env_id"), [(A2C, "CartPole-v1"), (DQN, "CartPole-v1"), (DQN, "MountainCar-v0"), (SAC, "Pendulum-v1")]
)
def test_only_normalized_model_requires_statistics(algorithm, env_id, caplog):
    train_and_save(algorithm, env_id, normalize=False)
    assert not load_policy("model").network.inputs[0].normalizer and not caplog.text
    train_and_save(algorithm, env_id, normalize=True)
    with pytest.raises(UserError, match="--vecnormalize FILE"):
        load_policy("model")
    assert not load_policy("model", vecnormalize="none").network.inputs[0].normalizer


def test_statistics_are_found_in_sb3_and_zoo_layouts():
    model = train_and_save(A2C, "CartPole-v1", True, 20, CheckpointCallback(20, "logs", save_vecnormalize=True))
    Path("zoo/CartPole-v1").mkdir(parents=True)
    model.env.save("zoo/CartPole-v1/vecnormalize.pkl")
    for file in (
        "logs/rl_model_20_steps.zip",
        *(Path("model.zip").copy(f"zoo/{name}.zip") for name in ("CartPole-v1", "best_model")),
    ):
        np.testing.assert_array_equal(load_policy(file).network.inputs[0].normalizer.mean, model.env.obs_rms.mean)


def test_unnormalized_model_ignores_neighboring_statistics():
    Path("CartPole-v1").mkdir()
    train_and_save(A2C, "CartPole-v1", True, 20).env.save("CartPole-v1/vecnormalize.pkl")
    train_and_save(A2C, "CartPole-v1", False, 20).save("best_model")
    assert not load_policy("best_model").network.inputs[0].normalizer


@pytest.mark.parametrize(("algorithm", "env_id"), [(DQN, "MountainCar-v0"), (SAC, "Pendulum-v1")])
def test_off_policy_zip_saved_after_load_with_env(algorithm, env_id):
    train_and_save(algorithm, env_id, normalize=False)
    algorithm.load("model", env=gym.make(env_id)).save("uploaded")
    assert not load_policy("uploaded").network.inputs[0].normalizer
    train_and_save(algorithm, env_id, normalize=True)
    algorithm.load("model", env=gym.make(env_id)).save("uploaded")
    with pytest.raises(UserError, match="--vecnormalize FILE"):
        load_policy("uploaded")


def test_unit_size_inputs_are_refused_until_flag_or_zoo_config_settles_them(write):
    random, space = np.random.default_rng(0), gym.spaces.Box(-np.inf, np.inf, (4,))
    env = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda _: np.float32(random.normal(size=4)), space)
    env = gym.wrappers.TransformReward(env, lambda _: random.normal())
    DQN("MlpPolicy", env, buffer_size=300, batch_size=1, train_freq=1, seed=0).learn(300).save("dqn-CartPole-v1")
    with pytest.raises(UserError, match=r"may have been trained under VecNormalize.*--vecnormalize none"):
        load_policy("dqn-CartPole-v1")
    assert not load_policy("dqn-CartPole-v1", vecnormalize="none").network.inputs[0].normalizer
    write("config.yml", "n_timesteps: 300")
    assert not load_policy("dqn-CartPole-v1").network.inputs[0].normalizer


@pytest.mark.parametrize(
    ("setting", "exit_code"),
    [("true", 2), ("\"{'norm_reward': False}\"", 2), ("\"{'norm_obs': False}\"", 0), ("false", 0)],
)
def test_zoo_config_with_normalize_requires_statistics(setting, exit_code, write, cli):
    DQN("MlpPolicy", "CartPole-v1", buffer_size=1).save("dqn-CartPole-v1")
    write("config.yml", f"n_timesteps: 1\nnormalize: {setting}")
    result = cli("eval", "dqn-CartPole-v1.zip", "--episodes", 1)
    assert result.code == exit_code and ("--vecnormalize FILE" in result.err) == bool(exit_code)
    assert cli("eval", "dqn-CartPole-v1.zip", "--episodes", 1, "--vecnormalize", "none").code == 0
