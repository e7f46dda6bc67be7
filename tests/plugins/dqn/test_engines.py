"""Both engines against stock DQN, and against a reference that computes the gradient with autograd."""

import copy
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sb3_lander_plugins.dqn import MarginDQN
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn
from torch.nn import functional

IMAGES = gym.spaces.Box(0, 255, (3, 36, 44), np.uint8)
both_engines = pytest.mark.parametrize("engine", ["compiled", "torch"])


class NoiseEnv(gym.Env):
    """Random observations and rewards. Episodes are short, and both terminate and time out."""

    def __init__(self, space=None, actions=3):
        self.observation_space = copy.deepcopy(space) or gym.spaces.Box(-2, 2, (5,))
        self.action_space = gym.spaces.Discrete(actions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        draw = self.np_random.random()
        return self.observation_space.sample(), 3 * self.np_random.normal(), draw < 0.15, draw > 0.85, {}


class CustomBuffer(ReplayBuffer):
    def sample(self, batch_size, env=None):
        return self._get_samples(np.arange(batch_size) % self.size(), env)


class ViewingCNN(NatureCNN):
    def forward(self, observations):
        return super().forward(observations.view(len(observations), -1).view(observations.shape))


def assert_same_weights(model, stock, tolerance=2e-5):
    for actual, expected in zip(model.parameters(), stock.parameters(), strict=True):
        torch.testing.assert_close(actual, expected, atol=tolerance, rtol=1e-4)


def train(algorithm, space=None, n_envs=1, normalize=False, actions=3, steps=120, **options):
    env = DummyVecEnv([lambda: NoiseEnv(space, actions)] * n_envs)
    defaults = {
        "buffer_size": 50,
        "learning_starts": 20,
        "target_update_interval": 16,
        "learning_rate": 1e-3,
        "seed": 1,
    }
    policy = options.pop("policy", "MlpPolicy")
    return algorithm(policy, VecNormalize(env) if normalize else env, **copy.deepcopy(defaults | options)).learn(steps)


@both_engines
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_steps": 4, "gamma": 0.9},
        {"tau": 0.1, "target_update_interval": 1, "train_freq": 1},
        {"gradient_steps": -1, "train_freq": (1, "episode"), "batch_size": 7},
        {"max_grad_norm": 0.01, "policy_kwargs": {"optimizer_kwargs": {"eps": 1e-3, "betas": (0.5, 0.9)}}},
        {"learning_rate": lambda remaining: 1e-3 * remaining},
        {"normalize": True, "n_steps": 2},
        {"replay_buffer_kwargs": {"handle_timeout_termination": False}, "optimize_memory_usage": True},
        {"replay_buffer_class": CustomBuffer},
        {"space": gym.spaces.Discrete(70)},
        {"space": gym.spaces.Box(-1, 1, (2, 3), np.float64)},
        {"space": gym.spaces.Box(-1, 1, (4,), np.float16)},
        {"space": gym.spaces.Box(-3, 3, (4,), np.int32)},
        {"space": gym.spaces.Box(1e8, 1e8 + 1, (4,), np.float64), "normalize": True},
        {"policy_kwargs": {"net_arch": []}},
        {"policy_kwargs": {"net_arch": [128, 256, 9]}, "batch_size": 130},
        *(
            {"policy_kwargs": {"activation_fn": activation}}
            for activation in (nn.Tanh, nn.LeakyReLU, nn.Sigmoid, nn.ELU, nn.SiLU, nn.GELU)
        ),
    ],
)
def test_learning_equals_stock_dqn(engine, options):
    model, stock = train(MarginDQN, engine=engine, **options), train(DQN, **options)
    assert model.engine_name == engine
    assert model._n_updates == stock._n_updates > 0
    np.testing.assert_array_equal(model.replay_buffer.actions, stock.replay_buffer.actions)
    assert_same_weights(model.policy, stock.policy, 1e-4)
    assert model.logger.name_to_value["train/loss"] == pytest.approx(stock.logger.name_to_value["train/loss"], rel=1e-3)


@both_engines
def test_multi_env_updates_equal_stock_dqn(engine):
    options = {"n_envs": 3, "n_steps": 3, "gradient_steps": 0, "learning_starts": 1000}
    model, stock = train(MarginDQN, engine=engine, **options), train(DQN, **options)
    for candidate in model, stock:
        np.random.seed(0)
        candidate.train(10, 16)
    assert_same_weights(model.policy, stock.policy)


@settings(max_examples=25)
@given(st.lists(st.integers(1, 140), max_size=4), st.integers(1, 140), st.integers(1, 70), st.integers(1, 70))
def test_gradient_equals_torch_for_any_shape(widths, batch_size, features, actions):
    options = {"space": gym.spaces.Box(-1, 1, (features,)), "actions": actions, "steps": 24, "batch_size": batch_size}
    model, stock = (train(algorithm, policy_kwargs={"net_arch": widths}, **options) for algorithm in (MarginDQN, DQN))
    for actual, expected in zip(
        model.policy.optimizer.state.values(), stock.policy.optimizer.state.values(), strict=True
    ):
        torch.testing.assert_close(actual["exp_avg"], expected["exp_avg"], atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"policy": "CnnPolicy", "space": gym.spaces.Box(0, 255, (36, 36, 1), np.uint8), "steps": 32},
        {"policy": "CnnPolicy", "space": IMAGES, "steps": 28},
        {
            "policy": "CnnPolicy",
            "space": IMAGES,
            "steps": 28,
            "policy_kwargs": {"features_extractor_class": ViewingCNN},
        },
        {"policy_kwargs": {"optimizer_class": torch.optim.RMSprop}},
        {"policy_kwargs": {"optimizer_kwargs": {"weight_decay": 0.1}}},
        {"policy_kwargs": {"activation_fn": nn.Softplus}},
        pytest.param({"device": "cuda"}, marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
    ],
)
def test_unsupported_networks_use_torch_engine(options):
    model = train(MarginDQN, **options)
    assert model.engine_name == "torch"
    assert_same_weights(model.policy, (stock := train(DQN, **options)).policy, 1e-4)
    assert model.policy.optimizer.state_dict()["param_groups"] == stock.policy.optimizer.state_dict()["param_groups"]
    with pytest.raises(ValueError, match="compiled engine cannot be used, because"):
        train(MarginDQN, engine="compiled", **options)


@pytest.mark.parametrize(
    "options",
    [
        {
            "policy": "MultiInputPolicy",
            "space": gym.spaces.Dict(z=gym.spaces.Box(0, 1, (2,)), b=gym.spaces.Discrete(3)),
        },
        {"space": gym.spaces.MultiDiscrete([2, 3])},
        {"space": gym.spaces.MultiBinary(3)},
    ],
    ids=["Dict", "MultiDiscrete", "MultiBinary"],
)
def test_structured_observations_are_compiled(options):
    model = train(MarginDQN, engine="compiled", **options)
    assert_same_weights(model.policy, train(DQN, **options).policy, 1e-4)


def apply_reference_update(model, online, target, optimizer, batches, demo_count):
    """Apply the published update, on scale_network observations and rewards."""
    scale = model.value_scale
    observations, actions, next_observations, dones, rewards, discounts = (
        torch.cat(parts) for parts in zip(*batches, strict=True)
    )
    q = online(observations * model.observation_scale)
    action_q = q.gather(1, actions)
    with torch.no_grad():
        next_q = target(next_observations * model.observation_scale)
        selector_q = online(next_observations * model.observation_scale) if model.double_q else next_q
        value = next_q.gather(1, selector_q.argmax(1, keepdim=True))
        value = value.clamp(*(bound / scale for bound in model.value_bounds)) if model.value_bounds else value
        td_target = (
            rewards / scale + (1 - dones) * discounts * value - model.advantage_learning * (q.amax(1, True) - action_q)
        )
    loss = (functional.mse_loss if model.loss == "squared" else functional.smooth_l1_loss)(action_q, td_target)
    if model.caution != 1:
        too_high, too_low = (functional.huber_loss(action_q, td_target, "none", delta) for delta in (model.caution, 1))
        loss = torch.where(action_q > td_target, too_high, too_low).mean()
    margins = model.margin / scale * (1 - functional.one_hot(actions[:, 0], 3))
    margin_scale = 1 - 120 / model.margin_decay_steps if model.margin_decay_steps else 1
    loss += margin_scale * model.margin_weight * ((q + margins).amax(1, True) - action_q)[:demo_count].sum() / len(q)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def build_demonstrations():
    generator = np.random.default_rng(0)
    return [
        SimpleNamespace(
            observations=generator.uniform(-2, 2, (5, 5)),
            actions=generator.integers(3, size=4),
            rewards=generator.normal(size=4),
            terminated=terminated,
        )
        for terminated in (True, False, True, False)
    ]


@both_engines
@pytest.mark.parametrize(
    "options",
    [
        {"loss": "squared"},
        {"double_q": True},
        {"caution": 3, "value_scale": 0.7},
        {"value_bounds": (0.0, 0.1)},
        {"advantage_learning": 0.7},
        {"observation_scale": 4},
        {"value_scale": 10},
        {"demo_share": 0.25, "margin": 0.5, "margin_weight": 2},
        {"demo_share": 0.5, "margin_decay_steps": 200},
        {"demo_share": 0.25, "loss": "squared", "double_q": True, "advantage_learning": 0.3, "value_scale": 5},
    ],
    ids=str,
)
def test_option_equals_autograd_reference(engine, options):
    tiny_eps = {"optimizer_kwargs": {"eps": 1e-12}}
    model = train(
        MarginDQN, engine=engine, gradient_steps=0, n_steps=2, max_grad_norm=1e9, policy_kwargs=tiny_eps, **options
    )
    model.set_demonstrations(build_demonstrations())
    model.num_timesteps += 120
    assert model.replay_buffer.timeouts.any() and (model.replay_buffer.dones > model.replay_buffer.timeouts).any()
    for tensor in model.q_net_target.parameters():
        tensor.data.mul_(-1)

    def scale_network(network):
        layers = copy.deepcopy(network.q_net)
        layers[0].weight.data /= model.observation_scale
        for tensor in layers[-1].parameters():
            tensor.data /= model.value_scale
        return layers

    online, target, demo_count = (
        scale_network(model.q_net),
        scale_network(model.q_net_target),
        round(32 * model.demo_share),
    )
    optimizer = torch.optim.Adam(online.parameters(), 1e-3, eps=1e-12)
    for seed in range(5):
        np.random.seed(seed)
        batches = [model._learner.demonstrations.buffer.sample(demo_count), model.replay_buffer.sample(32 - demo_count)]
        apply_reference_update(model, online, target, optimizer, batches, demo_count)
        np.random.seed(seed)
        model.train(1, 32)
    assert_same_weights(scale_network(model.q_net), online)
