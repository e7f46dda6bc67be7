import numpy as np
import pytest

from sb3_lander import UserError, evaluate, export, load_policy, make_env, train

ENVS = """
    import gymnasium as gym
    import numpy as np
    from gymnasium.spaces import Box, Dict, Discrete, Text

    class Grid(gym.Env):
        observation_space = Dict(image=Box(0, 255, (7, 7, 3), np.uint8), direction=Discrete(2), mission=Text(5))
        action_space = Discrete(2)

        def observe(self):
            self.direction = int(self.np_random.integers(2))
            mission = ("left", "right")[self.direction]
            return {"image": np.ones((7, 7, 3), np.uint8), "direction": self.direction, "mission": mission}

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.observe(), {}

        def step(self, action):
            reward = float(action == self.direction)
            return self.observe(), reward, False, False, {}

    class Prompt(Grid):
        observation_space = Text(5)
"""


def test_policy_trains_and_exports_without_text_entry(write, tiny, caplog, monkeypatch):
    monkeypatch.setattr("sb3_lander.exports.exporting.CHECKED_OBSERVATIONS", 20)
    run = train(tiny, {"steps": 150, "env": {"id": f"{write('grid.py', ENVS)}:Grid", "max_episode_steps": 5}})
    assert "without `mission`" in caplog.text
    observation, _ = (env := make_env(run.path)).reset(seed=0)
    assert observation.keys() == {"image", "direction"}
    exported = load_policy(export(run, "grid.npz"))
    expected = load_policy(run.path).q_values(observation)
    np.testing.assert_allclose(exported.q_values(env.unwrapped.reset(seed=0)[0]), expected, atol=1e-6)


def test_rule_receives_text_entry(write):
    overrides = {"env": {"id": f"{write('grid.py', ENVS)}:Grid", "max_episode_steps": 5}}
    assert evaluate(lambda observation: int(observation["mission"] == "right"), 3, overrides=overrides).mean == 5


def test_text_only_observation_is_refused(write):
    with pytest.raises(UserError, match=r"observation_space is Text.*expected a numeric entry"):
        make_env({"env": {"id": f"{write('grid.py', ENVS)}:Prompt"}})
