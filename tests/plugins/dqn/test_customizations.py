"""One list of customizations, applied to DQN and to MarginDQN alike."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_lander_plugins.dqn import MarginDQN
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.dqn.policies import DQNPolicy
from torch import nn
from torch.nn.utils import parametrizations, prune


class BoltzmannPolicy(DQNPolicy):
    def _predict(self, observation, deterministic=True):
        q = self.q_net(observation)
        return q.argmax(1) if deterministic else torch.distributions.Categorical(logits=q).sample()


class NarrowPolicy(DQNPolicy):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options | {"net_arch": [5]})


def build_model(algorithm, policy="MlpPolicy", **options):
    settings = {"buffer_size": 300, "learning_starts": 20, "target_update_interval": 16, "learning_rate": 3e-3}
    settings |= {"policy_kwargs": {"net_arch": [8, 8]}, "exploration_fraction": 0.01, "seed": 0}
    return algorithm(policy, gym.make("CartPole-v1"), **settings | options)


def get_layer(model, index=2):
    return model.q_net.q_net[index]


def apply_to_both(change):
    return lambda model: [change(network.q_net) for network in (model.q_net, model.q_net_target)]


def get_adam_state(model):
    return model.policy.optimizer.state[get_layer(model).weight]


def replace_rewards(model):
    sample = model.replay_buffer.sample
    model.replay_buffer.sample = lambda *inputs, **options: (batch := sample(*inputs, **options))._replace(
        rewards=-batch.rewards
    )


ON_TORCH = {
    "last get_layer only": lambda m: setattr(m.policy, "optimizer", torch.optim.Adam(get_layer(m, 4).parameters())),
    "weight decay": lambda m: m.policy.optimizer.param_groups[0].update(weight_decay=0.5),
    "gradient hook": lambda m: get_layer(m).weight.register_hook(lambda gradient: -gradient),
    "forward hook": lambda m: get_layer(m).register_forward_hook(lambda module, inputs, output: 2 * output),
    "target's hook": lambda m: m.q_net_target.register_forward_pre_hook(lambda module, inputs: (3 * inputs[0],)),
    "backward hook": lambda m: get_layer(m).register_full_backward_hook(lambda module, inputs, output: (-inputs[0],)),
    "optimizer hook": lambda m: m.policy.optimizer.register_step_post_hook(
        lambda *_: get_layer(m).weight.data.mul_(0.9)
    ),
    "pruning": apply_to_both(lambda layers: prune.l1_unstructured(layers[2], "weight", 0.5)),
    "spectral norm": apply_to_both(lambda layers: parametrizations.spectral_norm(layers[2])),
    "transposed": lambda m: setattr(get_layer(m).weight, "data", get_layer(m).weight.data.t()),
    "shared target": lambda m: setattr(m.q_net_target.q_net[2].weight, "data", get_layer(m).weight.data),
    "another activation": apply_to_both(lambda layers: layers.__setitem__(1, nn.Tanh())),
    "own forward": lambda m: setattr(get_layer(m, 1), "forward", torch.sin),
    "own _predict": lambda m: setattr(m.policy, "_predict", lambda x, deterministic: m.q_net(x).argmin(1)),
    "target is online": lambda m: setattr(m, "q_net_target", m.q_net),
}
COMPILED = {
    "a new Adam": lambda m: setattr(m.policy, "optimizer", torch.optim.Adam(m.q_net.parameters(), betas=(0.5, 0.6))),
    "state cleared": lambda m: m.policy.optimizer.state.clear(),
    "a moment replaced": lambda m: get_adam_state(m).update(exp_avg=torch.ones(8, 8)),
    "one count reset": lambda m: get_adam_state(m)["step"].zero_(),
    "new weights": lambda m: setattr(get_layer(m).weight, "data", torch.eye(8)),
    "other activations": apply_to_both(lambda layers: [layers.__setitem__(index, nn.Tanh()) for index in (1, 3)]),
    "own sample": replace_rewards,
    "own predict": lambda m: setattr(m, "predict", lambda *inputs, **options: (np.array([1]), None)),
}


def assert_same_training(model, stock):
    np.testing.assert_array_equal(model.replay_buffer.actions, stock.replay_buffer.actions)
    torch.testing.assert_close(model.policy.state_dict(), stock.policy.state_dict(), atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("name", ON_TORCH | COMPILED)
def test_change_during_training_matches_stock_dqn(name):
    class ChangeCallback(BaseCallback):
        def _on_step(self):
            return True

        def _on_rollout_end(self):
            if self.num_timesteps == 40:
                (ON_TORCH | COMPILED)[name](self.model)

    model, stock = (build_model(algorithm).learn(100, ChangeCallback()) for algorithm in (MarginDQN, DQN))
    assert model.engine_name == ("torch" if name in ON_TORCH else "compiled")
    assert_same_training(model, stock)


@pytest.mark.parametrize(("policy", "engine"), [(BoltzmannPolicy, "torch"), (NarrowPolicy, "compiled")])
def test_custom_policy_class_matches_stock_dqn(policy, engine):
    model, stock = (build_model(algorithm, policy).learn(100) for algorithm in (MarginDQN, DQN))
    assert model.engine_name == engine
    assert_same_training(model, stock)


def test_callback_locals_and_infos_match_stock_dqn():
    class SharedInfoWrapper(gym.Wrapper):
        def step(self, action):
            shared["actions"].append(action.item())
            return *self.env.step(action)[:4], shared

    class RecordLocals(BaseCallback):
        def _on_step(self):
            self.model.infos = [*getattr(self.model, "infos", ()), self.locals["infos"][0]]
            self.model.names = set(self.locals)
            return True

    models = []
    for algorithm in MarginDQN, DQN:
        shared, model = {"actions": []}, build_model(algorithm, max_grad_norm=0.01)
        model.set_env(SharedInfoWrapper(gym.make("CartPole-v1")))
        model.env.seed(0)
        models.append(model.learn(40, RecordLocals()))
    model, stock = models
    assert model.names >= stock.names
    assert [info["actions"] for info in model.infos] == [info["actions"] for info in stock.infos]
    torch.testing.assert_close(get_layer(model).weight.grad, get_layer(stock).weight.grad)


def test_direct_train_call_is_synchronous_with_overlap():
    model = build_model(MarginDQN, overlap=True).learn(60)
    before = model.policy.parameters_to_vector()
    assert model._n_updates == 10
    model.train(1, 32)
    assert model._n_updates == 11 and (model.policy.parameters_to_vector() != before).any()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copy_trains_independently(clone):
    copies = []
    for algorithm in MarginDQN, DQN:
        (model := build_model(algorithm)).set_logger(Logger(None, []))
        model.learn(40).env = None
        before, other = model.policy.parameters_to_vector(), clone(model)
        other.train(5, 8)
        np.testing.assert_array_equal(model.policy.parameters_to_vector(), before)
        copies.append(other)
    assert_same_training(*copies)


def test_custom_reward_normalization_and_patched_buffer_match_stock_dqn(monkeypatch):
    class SignNormalizer(VecNormalize):
        def normalize_reward(self, reward):
            return -np.sign(reward)

    def train(algorithm, wrap):
        (model := build_model(algorithm)).set_env(wrap(model.env))
        return model.learn(60)

    assert_same_training(*(train(algorithm, SignNormalizer) for algorithm in (MarginDQN, DQN)))
    monkeypatch.setattr(ReplayBuffer, "sample", lambda self, size, env: self._get_samples(np.zeros(size, int), env))
    assert_same_training(*(build_model(algorithm).learn(60) for algorithm in (MarginDQN, DQN)))
