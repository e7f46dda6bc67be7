"""A model that is normalized, reloaded, retrained or given new data uses current state."""

import json
import threading
import zipfile

import gymnasium as gym
import numba
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_lander_plugins.dqn import AutoDQN, MarginDQN
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

from sb3_lander import play

SMALL = {"policy_kwargs": {"net_arch": [16]}, "learning_starts": 64, "batch_size": 32, "buffer_size": 5000, "seed": 0}


class ChainEnv(gym.Env):
    """Pays 1,000 at position 30, which a random walk rarely reaches."""

    observation_space, action_space = spaces.Box(0, 30, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.step_count = 0
        return np.float32([0]), {}

    def step(self, action):
        self.position, self.step_count = max(self.position + 2 * int(action) - 1, 0), self.step_count + 1
        terminated = self.position == 30
        return np.float32([self.position]), 1000.0 * terminated, terminated, self.step_count >= 90, {}


class MaskedEnv(ChainEnv):
    def __init__(self, valid_action):
        self.info = {"action_mask": np.arange(2) == valid_action}

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], dict(self.info)

    def step(self, action):
        assert self.info["action_mask"][action], "invalid action"
        *result, _ = super().step(action)
        return *result, {} if result[2] or result[3] else dict(self.info)


def record_loss_batches(model):
    batches = []
    model.set_loss_terms({"probe": (1.0, lambda q, batch: (batches.append(batch) or 0.0, np.zeros_like(q)))})
    return batches


def record_episodes():
    return [play(gym.make("CartPole-v1"), lambda x: int(x[2] + 0.5 * x[3] > 0), seed) for seed in range(2)]


def test_scales_under_vec_normalize_do_not_depend_on_raw_units():
    def train(scale):
        env = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: scale * reward)
        env = gym.wrappers.TransformObservation(env, lambda x: scale * x, spaces.Box(-np.inf, np.inf, (4,)))
        model = AutoDQN("MlpPolicy", VecNormalize(DummyVecEnv([lambda: env])), **SMALL)
        batches = record_loss_batches(model)
        return model.learn(200).q_net.q_net[0].weight.abs().mean().item(), batches[-1].unit

    assert train(10_000) == pytest.approx(train(100), rel=0.2)


@pytest.mark.parametrize("has_saved_scales", [True, False], ids=["current zip", "0.2.0 zip"])
def test_solved_sparse_task_survives_save_load_learn(has_saved_scales):
    model = AutoDQN("MlpPolicy", ChainEnv(), seed=0, buffer_size=9000).learn(6000)
    model.save("chain", exclude=[] if has_saved_scales else ["_saved_state"])
    loaded = AutoDQN.load("chain", ChainEnv()).learn(3000)
    for item in model, loaded:
        assert play(ChainEnv(), lambda x, item=item: item.predict(x, deterministic=True)[0], 0).rewards.sum() == 1000
    assert loaded.q_net(torch.tensor([[29.0]])).max().item() == pytest.approx(1000, rel=0.1)


@pytest.mark.filterwarnings("ignore:`n_steps=3` is ignored")
def test_saved_zip_pickles_no_class_of_the_plugin():
    (model := AutoDQN("MlpPolicy", "CartPole-v1", **SMALL).learn(200)).save("model")
    assert "sb3_lander" not in json.dumps(json.loads(zipfile.ZipFile("model.zip").read("data")))
    np.testing.assert_array_equal(DQN.load("model").policy.parameters_to_vector(), model.policy.parameters_to_vector())


def test_each_learn_offline_call_makes_all_its_updates():
    model = AutoDQN("MlpPolicy", "CartPole-v1", pretrain_steps=32, **SMALL).learn(400)
    model.set_demonstrations(record_episodes())
    for _ in range(2):
        start, progress = model._n_updates, []
        model.learn_offline(progress.append)
        assert (model._n_updates - start, progress) == (32, [0, 0.5])
        assert model.logger.name_to_value["train/margin_loss"] > 0


def test_interrupted_learn_offline_continues():
    def interrupt(progress):
        if progress:
            raise KeyboardInterrupt

    model = AutoDQN("MlpPolicy", "CartPole-v1", pretrain_steps=48, **SMALL).learn(400)
    model.set_demonstrations(record_episodes())
    start = model._n_updates
    with pytest.raises(KeyboardInterrupt):
        model.learn_offline(interrupt)
    assert model.learn_offline()._n_updates == start + 48


def test_new_demonstrations_restart_the_margin():
    model = AutoDQN("MlpPolicy", env := gym.make("CartPole-v1"), pretrain_steps=4, **SMALL)
    model.set_demonstrations([play(env, lambda _: 0, 0)])
    assert model.learn(1000).logger.name_to_value["train/margin_loss"] == 0
    model.set_demonstrations(record_episodes())
    model.learn(400, lambda *_: model.num_timesteps < 1060, reset_num_timesteps=False)
    assert model.logger.name_to_value["train/margin_loss"] > 0


def test_set_env_reads_the_new_masks():
    model = AutoDQN("MlpPolicy", MaskedEnv(0), **SMALL).learn(16)
    model.set_env(MaskedEnv(1))
    assert model.learn(16, reset_num_timesteps=False).replay_buffer.actions[:32].ravel().tolist() == [0] * 16 + [1] * 16
    model.set_env(ChainEnv())
    assert model.learn(16, reset_num_timesteps=False).replay_buffer.masks[32:48].all()


def test_terminal_info_needs_no_mask():
    model = AutoDQN("MlpPolicy", DummyVecEnv([lambda: MaskedEnv(1), lambda: MaskedEnv(0)]), **SMALL).learn(200)
    assert model.replay_buffer.dones[:100].sum(0).tolist() == [3, 1]
    assert (model.replay_buffer.masks[:100] == [[False, True], [True, False]]).all()


@pytest.mark.parametrize(
    ("options", "update_count"),
    [
        ({}, 4),
        ({"gradient_steps": 32}, 32),
        ({"gradient_steps": -1}, 16),
        ({"target_update_interval": 64}, 16),
        ({"train_freq": (8, "step"), "gradient_steps": 3}, 3),
    ],
)
def test_default_tau_follows_the_updates_between_target_syncs(options, update_count):
    assert AutoDQN("MlpPolicy", "CartPole-v1", **SMALL, **options).tau == pytest.approx(1 - 0.98**update_count)


@pytest.mark.parametrize("algorithm", [MarginDQN, AutoDQN])
def test_novelty_bonus_works_without_auto_scale(algorithm):
    def train(bonus):
        model = algorithm("MlpPolicy", ChainEnv(), auto_scale=False, novelty_bonus=bonus, novelty_fraction=1, **SMALL)
        return model.learn(300).policy.parameters_to_vector()

    assert np.abs(train(1) - train(0)).max() > 1e-4


def test_auto_device_is_the_cpu_wherever_the_compiled_engine_applies(monkeypatch):
    AutoDQN("MlpPolicy", "CartPole-v1", **SMALL).save("model")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.nn.Module, "to", lambda module, device: module)
    for model in MarginDQN("MlpPolicy", "CartPole-v1"), AutoDQN.load("model"):
        assert (model.device.type, model.replay_buffer.device.type, model.engine_name) == ("cpu", "cpu", "compiled")
    for options in {"engine": "torch"}, {"device": "cuda"}, {"policy_kwargs": {"activation_fn": torch.nn.Mish}}:
        assert MarginDQN("MlpPolicy", "CartPole-v1", **options).device.type == "cuda"


@pytest.mark.parametrize("is_dict", [False, True])
@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: VecMonitor(DummyVecEnv([lambda: env]))])
def test_reused_observation_array_keeps_its_terminal_value(is_dict, wrap):
    class ReusedArrayEnv(gym.Env):
        action_space, box, count = spaces.Discrete(2), spaces.Box(0, 9, (1,)), np.zeros(1, np.float32)
        observation_space, observation = (spaces.Dict(count=box), {"count": count}) if is_dict else (box, count)

        def reset(self, *, seed=None, options=None):
            self.count[:] = 0
            return self.observation, {}

        def step(self, action):
            self.count += 1
            return self.observation, 1.0, False, bool(self.count[0] == 5), {}

    model = AutoDQN("MultiInputPolicy" if is_dict else "MlpPolicy", wrap(ReusedArrayEnv()), **SMALL).learn(16)
    stored = model.replay_buffer.next_observations
    assert (stored["count"] if is_dict else stored)[:6].ravel().tolist() == [1, 2, 3, 4, 5, 1]


def test_release_threads_stops_the_update_thread_and_changes_no_weight(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    existing, thread_counts = set(threading.enumerate()), set()

    class ReleaseThreads(BaseCallback):
        def _on_rollout_start(self):
            running = set(threading.enumerate()) - existing
            self.model.release_threads()
            thread_counts.add((len(running), len(set(threading.enumerate()) - existing)))

        def _on_step(self):
            return True

    models = [AutoDQN("MlpPolicy", "CartPole-v1", **SMALL).learn(200, item) for item in (ReleaseThreads(), None)]
    assert thread_counts == {(0, 0), (1, 0)} and set(threading.enumerate()) <= existing
    np.testing.assert_array_equal(*(model.policy.parameters_to_vector() for model in models))
