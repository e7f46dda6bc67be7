import re
import runpy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Dict, Discrete, MultiDiscrete
from stable_baselines3 import DQN

from sb3_lander import UserError, evaluate, export, load_policy, make_env

LANDER_V2_HIGH = np.float32([1.5, 1.5, 5, 5, np.pi, 5, 1, 1])


def save_model(name, space=None, env_id="LunarLander-v3", **policy_kwargs):
    env = gym.make(env_id)
    env.observation_space = space or env.observation_space
    DQN("MlpPolicy", env, buffer_size=1, policy_kwargs=policy_kwargs).save(name)
    return f"{name}.zip"


@pytest.mark.parametrize(
    ("name", "space", "env_id", "evidence"),
    [
        ("model", None, "Acrobot-v1", "observation bounds"),
        (
            "model",
            gym.spaces.Box(np.float32([*-LANDER_V2_HIGH[:6], 0, 0]), LANDER_V2_HIGH),
            "LunarLander-v3",
            "observation bounds",
        ),
        ("dqn-LunarLander-v2", gym.spaces.Box(-np.inf, np.inf, (8,)), "LunarLander-v3", "name"),
    ],
)
def test_env_is_inferred_and_logged(name, space, env_id, evidence, cli):
    assert (
        f"Taking {env_id} for the env, by the model's {evidence}"
        in cli("eval", save_model(name, space, env_id), "--episodes", 1).err
    )


@pytest.mark.parametrize("high", [1, np.inf])
def test_matching_space_sizes_do_not_identify_env(high):
    with pytest.raises(UserError, match=r"does not say which env it is for; name it with --env ID, or --set env\.id"):
        evaluate(save_model("warehouse", gym.spaces.Box(-high, high, (8,))))
    with pytest.raises(UserError, match=r"observation size is \[8\], and the env's is \[4\]"):
        evaluate("warehouse.zip", overrides=["env.id=CartPole-v1"])


def test_zip_export_applies_overrides_and_keeps_optimizer_class(lander_run, monkeypatch):
    monkeypatch.setattr("sb3_lander.exports.exporting.CHECKED_OBSERVATIONS", 20)
    assert make_env(export(lander_run, "windy.zip", ["env.options.enable_wind=true"])).unwrapped.enable_wind
    source = save_model("source", optimizer_class=torch.optim.RMSprop, optimizer_kwargs={"alpha": 0.5})
    optimizer = (
        DQN.load(export(source, "ours.zip"), gym.make("LunarLander-v3"), buffer_size=200).learn(120).policy.optimizer
    )
    assert type(optimizer) is torch.optim.RMSprop and optimizer.param_groups[0]["alpha"] == 0.5


WRAPPED_ENV = """
    import gymnasium as gym
    import numpy as np

    def make():
        env = gym.make("CartPole-v1")
        space = gym.spaces.Box(env.observation_space.low * 2, env.observation_space.high * 2)
        return gym.wrappers.TransformObservation(env, lambda observation: observation * 2, space)
"""


@pytest.mark.parametrize("evidence", ["bounds", "config.yml"])
def test_model_trained_behind_wrapper_is_refused_and_both_flags_work(evidence, write, cli):
    space = runpy.run_path(write("wrapped.py", WRAPPED_ENV))["make"]().observation_space
    model = save_model("dqn-CartPole-v1", space if evidence == "bounds" else None, "CartPole-v1")
    if evidence == "config.yml":
        write("config.yml", "n_timesteps: 1\nenv_wrapper: my.Wrapper")
        write("wrapped.py", WRAPPED_ENV.replace("* 2, env", "* 1, env").replace("high * 2", "high"))
    for arguments in (), ("--env", "CartPole-v1"):
        result = cli("eval", model, "--episodes", 1, *arguments)
        assert result.code == 2 and ("range from" if evidence == "bounds" else "my.Wrapper") in result.err
        assert "--env FILE.py:NAME" in result.err and "--set wrappers=false" in result.err
    for arguments in ("--env", "wrapped.py:make"), ("--set", "wrappers=false"):
        assert cli("eval", model, "--episodes", 1, *arguments).code == 0


@pytest.mark.parametrize(
    ("observation_space", "action_space", "message"),
    [
        (Discrete(3), Discrete(2, start=1), "actions start at 0.*start=1"),
        (Discrete(3, start=-1), Discrete(2), "observations start at 0.*start=-1"),
        (MultiDiscrete([3, 2], start=[0, 5]), Discrete(2), r"observations start at 0.*start=\[0, 5\]"),
        (Dict(floor=Discrete(3, start=1)), Discrete(2), "observations start at 0.*start=1"),
    ],
)
def test_mismatch_reports_nonzero_start(observation_space, action_space, message):
    def remove_start(space):
        if isinstance(space, Dict):
            return Dict({key: remove_start(entry) for key, entry in space.items()})
        return Discrete(space.n) if isinstance(space, Discrete) else MultiDiscrete(space.nvec)

    env = gym.Env()
    env.observation_space, env.action_space = remove_start(observation_space), remove_start(action_space)
    DQN("MultiInputPolicy" if isinstance(observation_space, Dict) else "MlpPolicy", env, buffer_size=1).save("model")
    assert (policy := load_policy("model")).mismatch(env) is None
    env.observation_space, env.action_space = observation_space, action_space
    assert re.search(message, policy.mismatch(env))
