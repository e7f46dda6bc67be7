"""Models that the real libraries made act alike when we open and export them."""

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_lander import describe_network, export, load_policy
from sb3_lander.core.episodes import select_observations, stack_observations
from sb3_lander.exports.onnx_writer import run_onnx

VECTOR, IMAGE = Box(-3, 3, (5,)), Box(0, 255, (36, 40, 3), np.uint8)
MIXED = Dict(z=VECTOR, a=Discrete(3), m=MultiDiscrete([2, 4]), b=MultiBinary(2))
FORCE = Box(np.float32([-2, 0]), np.float32([1, 0.5]))
SDE = {"use_sde": True}
CASES = [
    ("DQN", MIXED, Discrete(3), {}),
    ("DQN", IMAGE, Discrete(3), {}),
    ("QRDQN", MultiDiscrete([3, 2]), Discrete(4), {"policy_kwargs": {"n_quantiles": 5}}),
    ("PPO", VECTOR, FORCE, {"normalize": True}),
    ("PPO", VECTOR, FORCE, SDE | {"policy_kwargs": {"squash_output": True}}),
    (
        "PPO",
        Dict(camera=IMAGE, speed=VECTOR),
        MultiDiscrete([3, 2]),
        {"policy_kwargs": {"share_features_extractor": False}},
    ),
    ("A2C", Discrete(7), MultiBinary(3), {}),
    ("TRPO", MultiBinary(4), FORCE, SDE),
    ("MaskablePPO", VECTOR, MultiDiscrete([2, 3]), {}),
    ("SAC", MIXED, FORCE, {"normalize": True}),
    ("SAC", VECTOR, FORCE, SDE),
    ("TQC", VECTOR, FORCE, {}),
    ("TD3", IMAGE, FORCE, {}),
    ("DDPG", Box(-1, 1, (2, 3)), FORCE, {}),
]


class Showing(gym.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


def check_family(name, observations, actions, options, count, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Showing-v0", lambda: Showing(observations, actions), max_episode_steps=20)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    monkeypatch.setattr("sb3_lander.exports.exporting.CHECKED_OBSERVATIONS", 20)
    kind, options = getattr(stable_baselines3, name, None) or getattr(sb3_contrib, name), dict(options)
    env, statistics = DummyVecEnv([spec.entry_point]), None
    observations.seed(0)
    normalized = batch = stack_observations([observations.sample() for _ in range(count)])
    if options.pop("normalize", False):
        env = VecNormalize(env, clip_obs=1.2, norm_obs_keys=["z"] if observations is MIXED else None)
        for _ in range(5):
            env.reset()
        env.save(statistics := "statistics.pkl")
        normalized = env.normalize_obs(batch)
    options["policy_kwargs"] = options.get("policy_kwargs", {}) | {"net_arch": [9, 7]}
    options |= {"buffer_size": 1} if hasattr(kind, "save_replay_buffer") else {}
    policy = (
        "MultiInputPolicy" if isinstance(observations, Dict) else "CnnPolicy" if observations is IMAGE else "MlpPolicy"
    )
    model = kind(policy, env, seed=0, **options)
    for key, tensor in model.policy.named_parameters():  # or every action would be near 0, and none clipped
        if "extractor." not in key or "mlp_" in key:
            torch.nn.init.normal_(tensor, std=0.7)
    model.save("theirs")
    expected = model.predict(normalized, deterministic=True)[0]

    network, how = describe_network(model.policy), {"overrides": {"env.id": spec.id}, "vecnormalize": statistics}
    opened = [load_policy("theirs", vecnormalize=statistics), load_policy(export("theirs", "ours.npz", **how))]
    predictions = [policy.predict(batch)[0] for policy in opened]
    output = run_onnx(export("theirs", "ours.onnx", **how), network, batch)
    predictions.append(output.argmax(1) if isinstance(actions, Discrete) else output)
    if not statistics:
        predictions.append(
            kind.load(export("theirs", "ours.zip", **how), buffer_size=1).predict(batch, deterministic=True)[0]
        )
    for prediction in predictions:
        np.testing.assert_allclose(prediction, expected, atol=2e-4)
    np.testing.assert_allclose(opened[0].predict(select_observations(batch, 0))[0], expected[0], atol=2e-4)


@pytest.mark.parametrize(("name", "observations", "actions", "options"), CASES, ids=[case[0] for case in CASES])
def test_actions_match_the_library(name, observations, actions, options, monkeypatch):
    check_family(name, observations, actions, options, 50, monkeypatch)
