import re
from pathlib import Path

import pytest
from stable_baselines3 import DQN

from sb3_lander import make_env, train
from sb3_lander.config.zoo import convert
from sb3_lander.envs.validation import load_config


def test_entry_is_converted_and_unsupported_keys_are_listed(cli, write):
    entry = """
        LunarLander-v2:
          n_envs: 16
          n_timesteps: !!float 1e6
          normalize: true
          learning_rate: lin_1e-3
          n_epochs: 4
          frame_stack: 4
          policy_kwargs: "dict(net_arch=[dict(pi=[8], vf=[9])], activation_fn=nn.ReLU, use_expln=True)"
    """
    assert cli("import", write("tuned.yml", entry), "--out", "run.yaml").code == 0
    config = load_config("run.yaml")
    assert (config.steps, config.env.id, config.env.n_envs, config.env.normalize) == (10**6, "LunarLander-v3", 16, True)
    assert config.algorithm["name"] == "ppo" and config.algorithm["learning_rate"] == {"start": 1e-3, "end": 0}
    assert config.algorithm["policy_kwargs"] == {"net_arch": {"pi": [8], "vf": [9]}, "activation_fn": "ReLU"}
    assert all(name in Path("run.yaml").read_text() for name in ("frame_stack", "use_expln", "LunarLander-v2 is gone"))


def test_code_in_entry_is_not_executed(cli, write):
    result = cli("import", write("dqn.yml", "n_timesteps: 10\npolicy_kwargs: dict(net_arch=open('marker', 'w'))"))
    assert result.code == 2 and "not a plain value" in result.err and not Path("marker").exists()


@pytest.mark.parametrize("env", ["CartPole-v1", "MountainCar-v0", "Acrobot-v1", "LunarLander-v3"])
def test_zoo_dqn_entry_trains(env, zoo, cli):
    assert cli("import", zoo / "dqn.yml", "--env", env, "--out", "run.yaml").code == 0
    assert (
        train("run.yaml", {"steps": 100, "evaluation": {"test_episodes": 1, "validation_episodes": 0}}).result["engine"]
        == "compiled"
    )


def test_zoo_saved_config_is_imported(zoo, cli):
    assert "learning_rate: 0.00063" in cli("import", zoo / "config.yml").out


@pytest.mark.parametrize(
    ("name", "text", "options", "expected"),
    [
        ("dqn.yml", "default: {n_timesteps: 7}\nCartPole-v1: {n_timesteps: 1}", ["--env", "Acrobot-v1"], "steps: 7"),
        ("dqn.yml", "default: {n_timesteps: 7}\nCartPole-v1: {n_timesteps: 1}", [], "steps: 1"),
        ("logs/a2c/Acrobot-v1_1/Acrobot-v1/config.yml", "{n_timesteps: 7, ent_coef: 0}", [], "Acrobot-v1.*name: a2c"),
        ("a2c/mine/config.yml", "{n_timesteps: 7, n_epochs: 2}", [], "name: ppo"),
        ("with_args/config.yml", "{n_timesteps: 7, ent_coef: 0}", [], "CartPole-v1.*name: a2c"),
        ("qrdqn.yml", "CartPole-v1: {n_timesteps: 7, exploration_fraction: 0.1}", [], "Error.*it is for qrdqn"),
        ("mine.yml", "{n_timesteps: 7, train_freq: 1, policy_kwargs: dict(n_quantiles=9)}", [], "Error.*for qrdqn"),
        ("mine.yml", "{n_timesteps: 7, buffer_size: 9}", [], "Error.*pass --algorithm"),
    ],
)
def test_entry_and_algorithm_selection(name, text, options, expected, cli, write):
    write("with_args/args.yml", "!!python/object/apply:collections.OrderedDict\n- [[algo, a2c], [env, CartPole-v1]]")
    result = cli("import", write(name, text), *options)
    assert re.search(expected, result.err if result.code else result.out, re.DOTALL)


def test_args_yml_overrides_config_yml(cli, write):
    write("LunarLander-v3/args.yml", "{algo: dqn, env: LunarLander-v3, n_timesteps: 50, env_kwargs: {gravity: -3}}")
    output = cli("import", write("LunarLander-v3/config.yml", "n_timesteps: 1000")).out
    assert "steps: 50" in output and "gravity: -3" in output
    DQN("MlpPolicy", "LunarLander-v3", buffer_size=1).save("LunarLander-v3.zip")
    assert make_env("LunarLander-v3.zip").unwrapped.gravity == -3


@pytest.mark.parametrize(
    ("name", "extra_keys"), [("sac", "ent_coef: auto, gamma: 0.9"), ("td3", "noise_type: normal, noise_std: 0.3")]
)
def test_continuous_entries_train_with_zones_and_terms(name, extra_keys, write, cli):
    entry = f"n_timesteps: 40, policy: MlpPolicy, learning_starts: 30, buffer_size: 99, {extra_keys}"
    write(f"{name}.yml", f"LunarLanderContinuous-v2: {{{entry}, policy_kwargs: 'dict(net_arch=[8, 8])'}}")
    assert cli("import", f"{name}.yml", "--out", "run.yaml").code == 0
    overrides = {"wrappers.no_fly_zone": {}, "rewards": {"no_fly": {}, "fuel": {}}, "env.max_episode_steps": 20}
    run = train("run.yaml", overrides | {"evaluation": {"test_episodes": 2, "validation_episodes": 0}})
    assert "zone_entered" in run.result["test"]["metrics"] and "reward/fuel" in run.episodes.read_text()
    assert ("gamma: 0.9\n" if name == "sac" else "noise_std: 0.3") in run.config.read_text()


def test_env_with_module_prefix_finds_its_entry(cli, write):
    path = write("dqn.yml", "default: {n_timesteps: 7}\nCartPole-v1: {n_timesteps: 1}")
    result = cli("import", path, "--env", "gymnasium.envs:CartPole-v1")
    assert "steps: 1\n" in result.out and "gymnasium.envs:CartPole-v1" in result.out


@pytest.mark.parametrize("env_id", ["PongNoFrameskip-v4", "ALE/Pong-v5", "ale_py:ALE/Pong-v5"])
def test_atari_game_takes_atari_entry(env_id, write):
    path = write("dqn.yml", "default: {n_timesteps: 7}\natari: {n_timesteps: 3, frame_stack: 4}")
    config, notes = convert(path, env_id)
    assert (config["steps"], config["env"]["id"]) == (3, f"ale_py:{env_id.removeprefix('ale_py:')}")
    assert notes == ["not carried over: frame_stack = 4"]
