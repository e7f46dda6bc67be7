import zlib

import gymnasium as gym
import numpy as np
import pytest

from sb3_lander import RunError, make_env, play, read_demonstrations, resume, train
from sb3_lander.core.seeds import derive_start_seed
from sb3_lander.datasets.demonstrations import apply_reward_terms
from sb3_lander.envs.validation import load_config


class FixedLengthEnv(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, steps: int = 2600):
        self.steps = steps

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.step_count += 1
        return np.zeros(1, np.float32), 1.0, self.step_count == self.steps, False, {}


@pytest.fixture
def fixed_length_config(tiny, monkeypatch):
    monkeypatch.setitem(gym.registry, "FixedLength-v0", gym.envs.registration.EnvSpec("FixedLength-v0", FixedLengthEnv))
    return tiny | {
        "steps": 10,
        "env": {"id": "FixedLength-v0"},
        "evaluation": {"test_episodes": 1, "validation_episodes": 0},
    }


def test_no_default_time_limit_for_long_episodes(fixed_length_config):
    assert train(fixed_length_config).result["test"]["mean"] == 2600


def test_env_options_may_shadow_gym_make_parameters(fixed_length_config, monkeypatch):
    def create_env(id: int, max_episode_steps: int, disable_env_checker: int):
        return FixedLengthEnv(id + max_episode_steps + disable_env_checker)

    monkeypatch.setattr(gym.registry["FixedLength-v0"], "entry_point", create_env)
    env = make_env(fixed_length_config, {"env.options": {"id": 100, "max_episode_steps": 20, "disable_env_checker": 3}})
    assert len(play(env, lambda observation: 0, 0).actions) == 123


def test_nonterminating_episode_error_names_max_episode_steps(fixed_length_config):
    with pytest.raises(RunError, match=r"not ended after 100,000 steps.*env\.max_episode_steps"):
        train(fixed_length_config, {"env.options.steps": -1}, out="run")
    assert resume("run", {"env.max_episode_steps": 50}).result["test"]["mean"] == 50


def test_overriding_env_id_resets_time_limit(tiny):
    run = train(tiny | {"steps": 10, "env": {"id": "CartPole-v1"}})
    limits = [make_env(source, ["env.id=CartPole-v0"]).spec.max_episode_steps for source in (run, run.model)]
    assert limits == [200, 200] and make_env(run, ["env.id=CartPole-v1"]).spec.max_episode_steps == 500


FAULT_WRAPPERS = {"sensor_noise": {"std": 1}, "sensor_delay": {}, "engine_failure": {"probability": 1}}
COST_TERMS = {"fuel": {}, "tilt": {}, "pad_distance": {}}


def test_reward_terms_use_raw_observation_and_applied_action(tiny):
    faulty = play(make_env({"wrappers": FAULT_WRAPPERS, "rewards": COST_TERMS}, shaped=True), lambda observation: 2, 0)
    noop = play(make_env({"rewards": COST_TERMS}, shaped=True), lambda observation: 0, 0)
    np.testing.assert_array_equal(faulty.rewards, noop.rewards)
    assert faulty.summary["reward/fuel"] == 0

    config = tiny | {
        "steps": 1,
        "wrappers": FAULT_WRAPPERS,
        "rewards": COST_TERMS,
        "demos": {"heuristic": {"episodes": 1}},
    }
    (stored,) = apply_reward_terms(read_demonstrations(train(config).demonstrations), load_config(config))
    seed = derive_start_seed(0, "demonstrations", zlib.crc32(b"heuristic"))
    np.testing.assert_allclose(stored.rewards, play(make_env(config, shaped=True), lambda observation: 0, seed).rewards)


def test_agent_view_term_uses_wrapped_observation_and_action(write):
    plugin = """
        from sb3_lander import hookimpl

        def commanded():
            return lambda step: step.action + len(step.observation)

        commanded.agent_view = True
        register_reward_terms = hookimpl(lambda: {"commanded": commanded})
    """
    wrappers = {"engine_failure": {"probability": 1}, "no_fly_zone": {"zones": [{"x": [0, 1], "y": 4, "radius": 1}]}}
    env = make_env(
        {"plugins": [write("custom_plugin.py", plugin)], "wrappers": wrappers, "rewards": {"commanded": {}}},
        shaped=True,
    )
    summary = play(env, lambda observation: 2, 0).summary
    assert summary["reward/commanded"] == (2 + 10) * summary["length"]


class LevelCyclingEnv(FixedLengthEnv):
    level = -1

    def reset(self, **kwargs):
        self.level += 1
        return super().reset()

    def step(self, action):
        return np.zeros(1, np.float32), float(self.level % 10), True, False, {}


def test_env_with_cross_episode_state_is_evaluated_sequentially(fixed_length_config, monkeypatch, caplog):
    monkeypatch.setitem(
        gym.registry, "FixedLength-v0", gym.envs.registration.EnvSpec("FixedLength-v0", LevelCyclingEnv)
    )
    assert train(fixed_length_config, {"evaluation.test_episodes": 40}).result["test"]["mean"] == 4.5
    assert "does not follow from its seed alone" in caplog.text


def test_frame_skip_and_episode_splitting_preserve_terms_and_scores(write):
    plugin = """
        import gymnasium as gym
        from sb3_lander import hookimpl

        class Lives(gym.Wrapper):
            observation = None

            def reset(self, **options):
                return self.env.reset(**options) if self.observation is None else (self.observation, {})

            def step(self, action):
                self.observation, first, *_ = self.env.step(action)
                return self.observation, first + self.env.step(action)[1], True, False, {}

        register_env_wrappers = hookimpl(lambda: {"lives": Lives})
    """
    config = {"plugins": [write("custom_plugin.py", plugin)], "env": {"id": "CartPole-v1"}, "wrappers": {"lives": {}}}
    env = make_env(config | {"rewards": {"time": {"weight": -1}}}, shaped=True)
    summaries = [play(env, lambda observation: 0, 0).summary for _ in range(2)]
    assert [(summary["score"], summary["reward/time"]) for summary in summaries] == [(2, -2)] * 2
