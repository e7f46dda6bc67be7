"""An env never receives an action that it masks."""

import numpy as np
import pytest
from sb3_lander_plugins.dqn import AutoDQN, MarginDQN
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_lander import evaluate, export, load_policy, make_env, train

ENV_SOURCE = """
    import gymnasium as gym
    import numpy as np

    class MethodMaskEnv(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(4)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.remaining_steps = 9
            return self.observe()

        def observe(self):
            self.mask = self.np_random.permutation([True, True, False, False])
            return self.np_random.random(2, np.float32), {}

        def action_masks(self):
            return self.mask

        def step(self, action):
            assert self.mask[action], "a masked action"
            self.remaining_steps -= 1
            observation, info = self.observe()
            return observation, float(action), False, not self.remaining_steps, info

    class InfoMaskEnv(MethodMaskEnv):
        action_masks = property()

        def observe(self):
            return super().observe()[0], {"action_mask": self.mask.astype(np.int8)}
"""
both_conventions = pytest.mark.parametrize("name", ["MethodMaskEnv", "InfoMaskEnv"])


@pytest.fixture
def masked_envs(write):
    exec(write("masked_envs.py", ENV_SOURCE).read_text(), namespace := {})
    return namespace


@both_conventions
@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_training_and_predict_respect_masks(name, engine, masked_envs):
    options = {"learning_starts": 32, "policy_kwargs": {"net_arch": [8]}, "exploration_final_eps": 0.5}
    model = AutoDQN("MlpPolicy", DummyVecEnv([masked_envs[name]] * 2), engine=engine, seed=0, **options).learn(200)
    buffer = model.replay_buffer
    assert np.take_along_axis(buffer.masks[:100], buffer.actions[:100], 2).all()
    continues = buffer.dones[:99] == 0
    np.testing.assert_array_equal(buffer.next_masks[:99][continues], buffer.masks[1:100][continues])
    for deterministic in True, False, False, False:
        actions, _ = model.predict(np.zeros((4, 2)), deterministic=deterministic, action_masks=np.eye(4))
        assert actions.tolist() == [0, 1, 2, 3]


def test_margin_dqn_ignores_masks_by_default(masked_envs):
    with pytest.raises(AssertionError, match="masked"):
        MarginDQN("MlpPolicy", masked_envs["InfoMaskEnv"](), seed=0).learn(100)


@both_conventions
def test_run_and_exports_respect_masks(name, masked_envs, tiny, needs, monkeypatch):
    monkeypatch.setattr("sb3_lander.exports.exporting.CHECKED_OBSERVATIONS", 50)
    run = train(tiny, {"env.id": f"masked_envs.py:{name}", "steps": 200, "demos.random.episodes": 2})
    for source in export(run, "masked_envs.npz"), export(run, "masked_envs.zip"):
        assert evaluate(source, 3).mean == run.result["test"]["mean"]
    observation, masks = np.stack([make_env(run).reset(seed=seed)[0] for seed in range(4)]), np.eye(4, dtype=bool)
    assert load_policy("masked_envs.npz").predict(observation, action_masks=masks)[0].tolist() == [0, 1, 2, 3]
    session = needs("onnxruntime").InferenceSession(export(run, "masked_envs.onnx"))
    assert session.run(["action"], {"observation": observation, "action_mask": masks})[0].tolist() == [0, 1, 2, 3]
