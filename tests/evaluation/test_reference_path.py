"""A score is that of one env running one seeded episode at a time, whatever the env and the rule do."""

import contextlib
import copy
import itertools
import os
import random
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_lander import (
    RunError,
    UserError,
    check,
    compare,
    evaluate,
    load_policy,
    load_reference,
    make_env,
    play,
    resume,
    train,
)
from sb3_lander.envs.validation import load_config
from sb3_lander.evaluation import runner, workers
from sb3_lander.training.envs import build_training_env

ENVS = Path(__file__).with_name("unusual_envs.py")


def load(name):
    return load_reference(f"{ENVS}:{name}")


def run_plain_loop(env, select_action, seeds):
    scores = []
    with env:
        for seed in seeds:
            for seed_generator in random.seed, np.random.seed, torch.manual_seed:
                seed_generator(seed)
            observation, score, end_flags = env.reset(seed=seed)[0], 0.0, ()
            while not any(end_flags):
                observation, reward, *end_flags, _ = env.step(select_action(observation))
                score += float(reward)
            scores.append(score)
    return scores


def get_seeds(evaluation):
    return [row["seed"] for row in evaluation.rows]


def make_config(name, **changes):
    algorithm = {"name": "margin_dqn", "learning_starts": 32, "buffer_size": 500, "policy_kwargs": {"net_arch": [8]}}
    evaluation = {"test_episodes": 2, "validation_episodes": 2, "every": 50}
    env = {"id": f"{ENVS}:{name}", "n_envs": 4}
    return {"steps": 160, "env": env, "algorithm": algorithm, "evaluation": evaluation} | changes


@pytest.fixture(scope="module")
def model():
    return DQN("MlpPolicy", load("Clock")(), buffer_size=1, policy_kwargs={"net_arch": [8]}, seed=0)


@pytest.fixture
def forks(monkeypatch):
    """Allows three processes however short the episodes are, and lists what each worker returned."""
    results, fork_worker = [], workers._fork_worker

    @contextlib.contextmanager
    def record_worker(run_chunk):
        with fork_worker(run_chunk) as receive_chunk:
            results.append(chunk := receive_chunk())
            yield lambda: chunk

    other_thread_count, count_threads = threading.active_count() - 1, threading.active_count
    monkeypatch.setattr(threading, "active_count", lambda: count_threads() - other_thread_count)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 3)
    monkeypatch.setattr(workers, "_MIN_SECONDS_PER_WORKER", 1e-9)
    monkeypatch.setattr(workers, "_fork_worker", record_worker)
    return results


@pytest.mark.parametrize(
    ("name", "worker_results"),
    [
        ("SeededNoise", [True, True]),
        ("GlobalNoise", [True, True]),
        ("TorchNoise", None),
        ("PrivateGenerator", None),
        ("EpisodeCounter", None),
        ("SharedSimulator", [True, True]),
        ("SingleConnection", None),
        ("ThreadPool", []),
        ("OpenFile", []),
        ("ScratchFile", [False, False]),
    ],
)
def test_score_equals_a_plain_loop(name, worker_results, model, forks):
    evaluation = evaluate(model, 45, env=f"{ENVS}:{name}")
    expected = run_plain_loop(load(name)(), lambda x: model.predict(x, deterministic=True)[0], get_seeds(evaluation))
    assert evaluation.scores.tolist() == expected
    assert worker_results is None or [chunk is not None for chunk in forks] == worker_results


def test_lander_episodes_come_from_the_workers_and_equal_a_plain_loop(lander_run, forks):
    evaluation, policy = evaluate(lander_run, 12), load_policy(lander_run)
    assert evaluation.scores.tolist() == run_plain_loop(gym.make("LunarLander-v3"), policy.act, get_seeds(evaluation))
    assert forks[0].end_digest == forks[1].start_digest is not None
    assert evaluation.rows[4:] == forks[0].rows + forks[1].rows


def test_no_fork_while_another_thread_runs(model, forks):
    timer = threading.Timer(100, print)
    timer.start()
    try:
        assert evaluate(model, 20, env=load("Clock")).mean == 12 and not forks
    finally:
        timer.cancel()
        timer.join()


def test_global_generators_are_restored(model):
    def draw():
        return random.random(), np.random.random(), float(torch.rand(()))

    draws = []
    for episode_count in 0, 3:
        for seed_generator in random.seed, np.random.seed, torch.manual_seed:
            seed_generator(5)
        for name in ("GlobalNoise", "TorchNoise", "ConstantGlobalSeed") if episode_count else ():
            evaluate(model, episode_count, env=load(name))
        draws.append(draw())
    assert draws[0] == draws[1]


def test_carried_state_is_reported(model, caplog):
    assert len(set(evaluate(model, 20, env=load("PrivateGenerator")).scores)) == 20
    assert "does not follow from its seed alone" in caplog.text


@pytest.mark.parametrize("is_wrapped_in_lambda", [False, True])
def test_existing_env_is_used_and_left_open(is_wrapped_in_lambda, model):
    with load("OpenFile")() as env:
        assert evaluate(model, 40, env=(lambda: env) if is_wrapped_in_lambda else env).scores.tolist() == [12] * 40
        assert not env.file.closed and env.spec is None


@pytest.mark.parametrize("name", ["FirstSteps", "FirstStepsWithReset", "first_steps_object", "resettable_object"])
def test_rule_gets_fresh_state_for_each_episode(name, forks):
    assert evaluate(f"{ENVS}:{name}", 12, env=load("ActionReward")).scores.tolist() == [4] * 12


def test_bound_method_gets_fresh_state_for_each_episode():
    assert evaluate(load("FirstSteps")().__call__, 3, env=load("ActionReward")).scores.tolist() == [4] * 3


def test_rule_class_as_expert():
    demos = {"expert": {"function": f"{ENVS}:FirstSteps", "episodes": 3, "noise": 0.0}}
    config = make_config("ActionReward", demos=demos, steps=16)
    result = train(config, {"algorithm.pretrain_steps": 1}).result
    assert result["teacher"]["mean"] == result["teacher_test"]["mean"] == 4


def make_leaking_rules():
    state, counter = {"count": 0}, itertools.count()

    def count_in_closure(observation):
        state["count"] += 1
        return state["count"] <= 4

    class CountInClass:
        count = 0

        def __call__(self, observation):
            CountInClass.count += 1
            return self.count <= 4

    class IncompleteReset(load("FirstSteps")):
        def reset(self):
            pass

    return [count_in_closure, CountInClass, IncompleteReset(), lambda _: next(counter) > 100]


@pytest.mark.parametrize("index", range(4))
def test_state_that_leaks_between_episodes_is_an_error(index):
    with pytest.raises(UserError, match="keeps state between episodes"):
        evaluate(make_leaking_rules()[index], 12, env=load("ActionReward"))


def test_rule_may_log_and_draw_from_its_own_generator(forks):
    def make_rule(generator, observations):
        return lambda observation: observations.append(observation) or generator.integers(2)

    observations = []
    evaluation = evaluate(make_rule(np.random.default_rng(0), observations), 12, env=load("ActionReward"))
    expected = run_plain_loop(load("ActionReward")(), make_rule(np.random.default_rng(0), []), get_seeds(evaluation))
    assert evaluation.scores.tolist() == expected and len(observations) >= 12 * 12


def test_rule_may_sample_an_action_space():
    space = gym.spaces.Discrete(2)
    assert len(set(evaluate(lambda _: space.sample(), 30, env=load("ActionReward")).scores)) > 1


def test_last_info_needs_no_mask():
    run = train(make_config("NoLastMask", demos={"random": {"episodes": 2}}), {"algorithm.pretrain_steps": 1})
    assert evaluate(run, 40).scores.tolist() == [0] * 40


def test_missing_mask_within_an_episode_is_an_error():
    with pytest.raises(RunError, match="no `action_mask` in the info of step 3"):
        evaluate("random", 1, env=f"{ENVS}:MaskOnlyAtReset")


def test_reused_array_keeps_the_last_observation():
    vec_env, _ = build_training_env(load_config(make_config("ReusedArray")))
    vec_env.reset()
    *_, (observations, _, _, infos) = (vec_env.step(np.zeros(4, int)) for _ in range(12))
    assert (infos[0]["terminal_observation"][0], observations[0, 0]) == (12, 0)


def test_reused_array_is_delayed_by_a_wrapper():
    env = make_env({"env": {"id": f"{ENVS}:ReusedArray"}, "wrappers": {"sensor_delay": {"steps": 2}}})
    assert play(env, lambda _: 0, 0).observations[:6, 0].tolist() == [0, 0, 0, 1, 2, 3]


def test_monitor_under_reward_and_life_wrappers_gives_the_score(model):
    expected = evaluate_policy(model, DummyVecEnv([load("make_arcade_env")]), 3, return_episode_rewards=True)
    for source in model, "random":
        rows = evaluate(source, 3, env=load("make_arcade_env")).rows
        assert ([row["score"] for row in rows], [row["length"] for row in rows]) == expected == ([12] * 3, [12] * 3)


def test_training_keeps_the_life_wrapper():
    vec_env, _ = build_training_env(load_config(make_config("make_arcade_env"), {"env.n_envs": 1}))
    vec_env.reset()
    steps = [vec_env.step(np.zeros(1, int)) for _ in range(12)]
    assert [infos[0]["summary"]["score"] for _, _, dones, infos in steps if dones[0]] == [5, 5, 2]
    assert {float(rewards[0]) for _, rewards, _, _ in steps} == {0.25}


@pytest.mark.parametrize(
    ("env_id", "attribute", "value"), [("CartPole-v1", "force_mag", 1.0), ("LunarLander-v3", "gravity", -3.0)]
)
def test_live_model_is_scored_on_its_modified_env(env_id, attribute, value):
    def make_modified_env():
        setattr((env := gym.make(env_id)).unwrapped, attribute, value)
        return env

    model = PPO("MlpPolicy", make_modified_env(), n_steps=64, n_epochs=1, seed=0).learn(64)
    evaluation = evaluate(model, 2)
    expected = run_plain_loop(
        make_modified_env(), lambda x: model.predict(x, deterministic=True)[0], get_seeds(evaluation)
    )
    assert evaluation.scores.tolist() == expected != evaluate(model, 2, env=env_id).scores.tolist()


@pytest.mark.parametrize("env_id", ["CartPole-v1", "LunarLander-v3", "Pendulum-v1", "Taxi-v4"])
def test_unmodified_live_env_keeps_its_id(env_id):
    model = PPO("MlpPolicy", make_vec_env(env_id, 2), n_steps=64, n_epochs=1, seed=0).learn(128)
    assert compare([model, "random"], episodes=1).conditions[0].config.env.id == env_id


def test_live_env_with_a_replaced_method_is_refused():
    env = gym.make("CartPole-v1")
    step = env.unwrapped.step
    env.unwrapped.step = lambda action: step(1 - action)
    with pytest.raises(UserError, match="name one with env="):
        evaluate(PPO("MlpPolicy", env))


@pytest.mark.parametrize("name", ["SharedSimulator", "SingleConnection"])
def test_training_on_one_simulator_per_process_matches_an_ordinary_env(name, rows, caplog):
    run, reference = train(make_config(name)), train(make_config("Clock"), {"env.n_envs": 1})
    assert "Training on 1 env instead of env.n_envs=4" in caplog.text
    assert {row["length"] for row in rows(run.episodes)} == {"12"}
    assert np.array_equal(*(load_policy(source).q_values([3]) for source in (run, reference)))


def test_training_does_not_run_copies_of_one_episode(rows):
    scores = [row["score"] for row in rows(train(make_config("PrivateGenerator")).episodes)]
    assert len(set(scores)) == len(scores) > 8


def test_env_that_seeds_the_global_generator_does_not_affect_the_learner():
    run, reference = train(make_config("ConstantGlobalSeed")), train(make_config("Clock"))
    assert np.array_equal(*(load_policy(source).q_values([3]) for source in (run, reference)))


def test_env_that_draws_from_global_generators_resumes_exactly(rows):
    config = make_config("GlobalNoise", steps=80)
    extended, reference = resume(train(config), {"steps": 208}), train(config, {"steps": 208})
    assert [row["score"] for row in rows(extended.episodes)] == [row["score"] for row in rows(reference.episodes)]


def test_across_applies_to_the_shared_task():
    run = train(make_config("ActionReward", steps=16))
    comparison = compare([run, f"{ENVS}:FirstSteps", "random"], across={"env.options.scale": [1, 3]}, episodes=2)
    assert [row["mean"] for row in comparison.rows if row["name"].endswith("FirstSteps")] == [4, 12]


@pytest.mark.parametrize(
    ("env_id", "across"),
    [("LunarLander-v3", {"env.options.wind_power": [5, 15]}), (f"{ENVS}:ActionReward", {"env.options.unused": [1, 2]})],
)
def test_across_refuses_a_key_with_no_effect(env_id, across):
    with pytest.raises(UserError, match=f"--across {next(iter(across))} has no effect"):
        compare(["random", lambda _: 0], env=env_id, across=across, episodes=2)


def test_across_accepts_a_key_to_which_every_policy_is_robust():
    across = {"wrappers.sensor_noise.std": [0.1, 0.2]}
    comparison = compare([lambda _: 0, lambda _: 1], env=load("ActionReward"), across=across, episodes=2)
    assert [row["mean"] for row in comparison.rows] == [0, 12, 0, 12]


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "Taxi-v4", "Acrobot-v1", "RandomLake-v0"])
def test_batched_episodes_equal_the_reference_path(env_id, monkeypatch):
    random_lake = copy.replace(gym.spec("FrozenLake-v1"), id="RandomLake-v0", kwargs={"map_name": None})
    monkeypatch.setitem(gym.registry, random_lake.id, random_lake)  # each instance draws its own map
    config, is_batched = {"env": {"id": env_id, "max_episode_steps": 30}}, env_id != random_lake.id
    model = PPO("MlpPolicy", gym.make(env_id), policy_kwargs={"ortho_init": False}, seed=0)
    batch_sizes, run_batched_episodes = [], runner.run_batched_episodes

    def record_batch(policy, envs, seeds):
        batch_sizes.append(len(envs))
        return run_batched_episodes(policy, envs, seeds)

    monkeypatch.setattr(runner, "run_batched_episodes", record_batch)
    rows = evaluate(model, 21, env=config).rows
    assert set(batch_sizes) == ({5} if is_batched else set())
    monkeypatch.setattr(runner, "MAX_BATCH_SIZE", 1)
    assert not is_batched or evaluate(model, 21, env=config).rows == rows


def test_check_accepts_an_env_that_draws_from_global_generators():
    assert check(make_config("GlobalNoise"))["env"]["n_envs"] == 4


@pytest.mark.parametrize("name", ["SharedSpaces", "ModuleGenerator", "GlobalNoise", "OpenFile", "EpisodeCounter"])
def test_independent_envs_train_side_by_side(name):
    vec_env, envs = build_training_env(load_config(make_config(name)))
    vec_env.close()
    assert len(envs) == 4


def test_loaded_policy_is_scored_on_the_code_of_its_run():
    Path("envs.py").write_text(source := ENVS.read_text())
    run = train(make_config("Clock", steps=16), {"env.id": "envs.py:Clock"})
    Path("envs.py").write_text(source.replace("length = 12", "length = 5"))
    assert train(make_config("Clock", steps=16), {"env.id": "envs.py:Clock"}).result["test"]["mean"] == 5
    assert evaluate(load_policy(run)).mean == 12
