"""An env and a scripted policy in files beside the config."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from stable_baselines3 import DQN

from sb3_lander import UserError, check, evaluate, export, load_policy, resume, train

COIN = """
    import gymnasium as gym
    import numpy as np

    class Coin(gym.Env):
        action_space = gym.spaces.Discrete(2)
        observation_space = gym.spaces.Tuple([gym.spaces.Discrete(2), gym.spaces.Dict(noise=gym.spaces.Box(0, 1))])

        def __init__(self, prize: float = 1.0):
            self.prize = prize

        def sample_observation(self):
            self.side = int(self.np_random.integers(2))
            return self.side, {"noise": self.np_random.random(1, np.float32)}

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.sample_observation(), {}

        def step(self, action):
            reward = self.prize * (action == self.side)
            return self.sample_observation(), reward, bool(self.np_random.random() < 0.2), False, {}

    def copy_observation(observation):
        return observation[0]

    def return_string(observation):
        return "heads"
"""
CONFIG = """
    steps: 200
    env: {id: "coin.py:Coin", options: {prize: 2}}
    demos: {expert: {function: "coin.py:copy_observation", episodes: 5}}
    algorithm: {pretrain_steps: 300, learning_rate: 0.01, learning_starts: 32, policy_kwargs: {net_arch: [16]}}
    evaluation: {test_episodes: 10, validation_episodes: 20}
"""


@pytest.fixture
def config(write):
    write("project/coin.py", COIN)
    return write("project/coin.yaml", CONFIG)


def test_run_matches_expert_and_opens_after_move(config, cli):
    output = cli("train", config, "--out", "first")
    assert "over the teacher, on the same episodes" in output.out, output.err
    shutil.move("first", "moved")
    shutil.rmtree("project")
    result = resume("moved").result
    assert result["engine"] == "compiled" and result["lead"]["mean"] == 0
    assert evaluate("moved").mean == result["test"]["mean"] == result["teacher_test"]["mean"] > 2
    assert resume("moved", {"steps": 264}).result["steps"] > result["steps"]


def test_eval_rejects_untrusted_env_file(config, monkeypatch, tmp_path):
    run = train(config, out="sent")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other_user"))
    with pytest.raises(UserError, match=r"not trained with: .*coin\.py:Coin"):
        evaluate(run)
    assert evaluate(run, overrides={"env.id": "project/coin.py:Coin"}).mean == run.result["test"]["mean"]


def test_error_names_rule_with_invalid_action(config):
    with pytest.raises(UserError, match=r"`return_string` returned 'heads'"):
        train(config, {"demos.expert.function": "project/coin.py:return_string"})
    assert not Path("runs").exists()


def test_check_explains_env_checker_error(config, write):
    assert check(config)["algorithm"]["name"] == "auto_dqn"
    write("project/coin.py", COIN.replace("super().reset(seed=seed)", "pass"))
    with pytest.raises(UserError, match=r"Call super\(\)\.reset"):
        check(config)


@pytest.mark.parametrize("algorithm", ["auto_dqn", "q_learning"])
def test_blackjack_export_matches_sb3(algorithm, cli, monkeypatch):
    monkeypatch.setattr("sb3_lander.exports.exporting.CHECKED_OBSERVATIONS", 50)
    overrides = "steps=1100", f"algorithm.name={algorithm}", "evaluation={test_episodes: 5, validation_episodes: 0}"
    output = cli(
        "train", "auto", "--env", "Blackjack-v1", "--out", "run", *(f"--set={override}" for override in overrides)
    )
    assert output.code == 0, output.err
    observations = [(20, 3, 0), (12, 10, 1), (5, 1, 0)]
    actions = [
        load_policy(export("run", "policy.npz", overwrite=True)).predict(observation)[0] for observation in observations
    ]
    assert actions == DQN.load("run/model.zip").predict(np.array(observations), deterministic=True)[0].tolist()
