import json
from itertools import pairwise

import numpy as np
import pytest
from scipy import stats
from stable_baselines3 import A2C, DQN, PPO

from sb3_lander import UserError, evaluate, load_policy, make_env, play, train
from sb3_lander.core.seeds import STREAMS, derive_start_seed


def test_a_run_reports_the_expert_the_pretrained_network_and_the_policy(lander_run, rows):
    result = lander_run.result
    assert result["engine"] == "compiled" and result["teacher"]["mean"] > 150 and result["test"]["mean"] > 150
    assert result["pretrained"]["episodes"] == 20 and sum(result["test"]["outcomes"].values()) == pytest.approx(1)
    assert [int(row["episode"]) for row in rows(lander_run.episodes)] == list(range(1, result["episodes"] + 1))


def test_eval_repeats_the_test_score_with_students_interval(lander_run, cli):
    printed, scores = json.loads(cli("eval", lander_run.path, "--json").out), evaluate(lander_run).scores
    assert printed == lander_run.result["test"]
    assert printed["ci95"] == pytest.approx(stats.ttest_1samp(scores, 0).confidence_interval())
    np.testing.assert_array_equal(evaluate(lander_run.model, episodes=3).scores, scores[:3])
    assert evaluate(lander_run, 3, overrides={"env.options.gravity": -3}).mean != scores[:3].mean()
    assert cli("eval", lander_run.path, "--set", "algorithm.gamma=0.5").code == 2


def test_stock_sb3_gets_the_score_without_our_packages(lander_run, python, rows):
    test_rows = rows(lander_run.test_episodes)[:4]
    printed = python(
        """
        import sys
        sys.modules.update(sb3_lander=None, sb3_lander_plugins=None)
        import gymnasium as gym
        from stable_baselines3 import DQN
        env = gym.make("LunarLander-v3")
        model = DQN.load(sys.argv[1], env)
        for seed in sys.argv[2:]:
            observation, score, end_flags = env.reset(seed=int(seed))[0], 0, ()
            while not any(end_flags):
                observation, reward, *end_flags, _ = env.step(model.predict(observation)[0])
                score += reward
            print(score)
        model.learn(200)
        """,
        lander_run.model,
        *(row["seed"] for row in test_rows),
    )
    # Another order of summation can flip a near-tie, and with it the rest of one episode.
    assert (
        np.median(
            [abs(float(score) - float(row["score"])) for score, row in zip(printed.split(), test_rows, strict=True)]
        )
        < 1e-6
    )


def test_a_seed_repeats_its_run_and_so_does_the_stored_config(tiny, outcome):
    first = train(tiny | {"demos": {"heuristic": {"episodes": 2}}}, seed=3)
    assert outcome(train(first.config)) == outcome(first)
    assert train(first.config, seed=4).model.read_bytes() != first.model.read_bytes()


def test_seed_streams_do_not_overlap():
    ranges = [[derive_start_seed(seed, stream) for seed in range(50)] for stream in STREAMS]
    assert all(max(low) + 10**8 < min(high) for low, high in pairwise(ranges))


def test_the_model_is_the_best_on_validation_episodes(tiny):
    from sb3_lander.evaluation.runner import run_episodes
    from sb3_lander.loading.tasks import load_policy_and_task

    run = train(tiny, {"steps": 2000, "algorithm.learning_rate": 0.01, "evaluation.every": 200})
    scores = [entry["score"] for entry in run.result["validation"]]
    assert max(scores) > scores[-1]
    start_seed = derive_start_seed(0, "validation")
    assert run_episodes(*load_policy_and_task(run), range(start_seed, start_seed + 2)).mean == max(scores)


def test_an_existing_run_or_directory_is_never_overwritten(lander_run, tiny, write):
    for out in lander_run.path, write("notes/mine.txt", "keep").parent:
        with pytest.raises(UserError, match="--out"):
            train(tiny, out=out)


def test_an_episode_budget_ends_the_run_and_drives_the_schedules(tiny, rows, write):
    plugin_file = write(
        "watch.py",
        """
        from stable_baselines3.common.callbacks import BaseCallback
        from sb3_lander import hookimpl

        class EpsilonRecorder(BaseCallback):
            def _on_step(self):
                return True

            def _on_training_end(self):
                with open("epsilon", "w") as file:
                    file.write(str(self.model.exploration_rate))

        @hookimpl
        def register_callbacks():
            return {"watch": EpsilonRecorder}
    """,
    )
    run = train(
        tiny | {"steps": None, "episodes": 5, "plugins": [plugin_file], "callbacks": {"watch": {}}}, {"env.n_envs": 1}
    )
    assert len(rows(run.episodes)) == 5
    assert float((plugin_file.parent / "epsilon").read_text()) == 0.05


def test_demonstration_sources_are_baselines():
    assert evaluate("heuristic", 10).mean > 100 > -50 > evaluate("random", 10).mean


@pytest.mark.parametrize(
    ("kind", "algorithm", "env"),
    [
        (DQN, {"name": "dqn", "buffer_size": 500}, {"normalize": True}),
        (PPO, {"name": "ppo", "n_steps": 64, "n_epochs": 1, "learning_rate": "lin_1e-3"}, {"normalize": True}),
        (A2C, {"name": "a2c", "policy_kwargs": {"net_arch": {"pi": [8], "vf": [4]}, "activation_fn": "ELU"}}, {}),
        (PPO, {"name": "ppo", "n_steps": 64, "n_epochs": 1}, {"id": "Pendulum-v1"}),
    ],
)
def test_sb3s_own_algorithms_give_the_same_actions_in_stock_sb3(kind, algorithm, env, tiny):
    run = train(tiny | {"steps": 200, "algorithm": algorithm, "env": tiny["env"] | env})
    policy, task = load_policy(run), make_env(run)
    observations = play(task, lambda observation: policy.predict(observation)[0], 0).observations
    stock = kind.load(run.model, task)
    np.testing.assert_allclose(
        stock.predict(observations, deterministic=True)[0], policy.predict(observations)[0], atol=1e-6
    )
    assert evaluate(run).mean == run.result["test"]["mean"]


def test_normalization_is_folded_into_the_saved_model(tiny, monkeypatch):
    from sb3_lander.training import runs as training

    models, run_final_evaluation = [], training.run_final_evaluation

    def record_model(trainer, setup):
        models.append(setup.model)
        run_final_evaluation(trainer, setup)

    monkeypatch.setattr(training, "run_final_evaluation", record_model)
    run = train(tiny, {"env.normalize": True, "evaluation.validation_episodes": 0})
    observations = models[0].replay_buffer.observations[:50, 0]
    tensor, _ = models[0].policy.obs_to_tensor(models[0].get_vec_normalize_env().normalize_obs(observations))
    np.testing.assert_allclose(load_policy(run).q_values(observations), models[0].q_net(tensor).detach(), atol=1e-4)


@pytest.mark.parametrize(
    "space", ["Box(0, 255, (36, 36, 1), np.uint8)", "Dict(a=gym.spaces.Box(0, 1, (2,)), b=gym.spaces.Discrete(3))"]
)
def test_image_and_dict_observations_train_and_open(space, tiny, write):
    plugin = write(
        "other.py",
        f"""
        import gymnasium as gym, numpy as np
        from sb3_lander import hookimpl

        def replace_observation(env):
            sample = (space := gym.spaces.{space}).sample()
            return gym.wrappers.TransformObservation(env, lambda observation: sample, space)

        @hookimpl
        def register_env_wrappers():
            return {{"other": replace_observation}}
    """,
    )
    overrides = {"env.id": "CartPole-v1", "steps": 120, "algorithm.pretrain_steps": 2, "demos.random.episodes": 2}
    run = train(tiny | {"plugins": [plugin], "wrappers": {"other": {}}}, overrides)
    observation, _ = make_env(run).reset()
    assert run.result["engine"] == ("compiled" if "Dict" in space else "torch") and evaluate(run).episodes == 3
    assert DQN.load(run.model).predict(observation)[0] == load_policy(run).q_values(observation).argmax()


def test_the_pretrained_network_is_a_candidate(tiny):
    demos = {"demos.heuristic.episodes": 5, "algorithm.pretrain_steps": 1500, "algorithm.learning_rate": 3e-3}
    divergent_options = {"algorithm.target_update_interval": 1, "algorithm.gradient_steps": 30, "algorithm.gamma": 0}
    result = train(tiny, demos | divergent_options).result
    first, *later = (entry["score"] for entry in result["validation"])
    assert first > max(later) and result["chosen_step"] == 0


def test_a_run_can_start_from_a_model(lander_run, tiny):
    overrides = {"steps": 1, "init_from": lander_run.path, "env.options.enable_wind": True, "demos.random.episodes": 1}
    with pytest.raises(UserError, match=r"the model has net_arch \[128, 128\]"):
        train(tiny, overrides)
    run = train(tiny, overrides | {"algorithm.policy_kwargs.net_arch": [128, 128]})
    np.testing.assert_array_equal(load_policy(run).q_values(np.ones(8)), load_policy(lander_run).q_values(np.ones(8)))


def test_tensorboard_and_plain_progress(tiny, capsys):
    run = train(tiny | {"tensorboard": True}, show_progress=True)
    assert b"episode/score" in next((run.path / "tensorboard").iterdir()).read_bytes()
    assert "steps/s" in (err := capsys.readouterr().err) and "\x1b" not in err
