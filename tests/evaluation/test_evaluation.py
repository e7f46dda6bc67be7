import gymnasium as gym
import pytest
from stable_baselines3 import PPO, SAC

from sb3_lander import UserError, evaluate


def compute_reference_return(env, act, seed):
    observation, total, done_flags = env.reset(seed=seed)[0], 0.0, ()
    while not any(done_flags):
        observation, reward, *done_flags, _ = env.step(act(observation))
        total += float(reward)
    return total


@pytest.mark.parametrize(
    "env", ["CartPole-v1", lambda: gym.make("CartPole-v1"), {"env": {"id": "CartPole-v1"}}], ids=type
)
def test_evaluate_function_on_env_id_factory_or_config(env):
    def push_towards_pole(observation):
        return int(observation[2] > 0)

    rows = evaluate(push_towards_pole, 3, env=env).rows
    assert [row["score"] for row in rows] == [
        compute_reference_return(gym.make("CartPole-v1"), push_towards_pole, row["seed"]) for row in rows
    ]
    with pytest.raises(UserError, match="which env"):
        evaluate(push_towards_pole)


@pytest.mark.parametrize(("algorithm_class", "env_id"), [(PPO, "CartPole-v1"), (SAC, "Pendulum-v1")])
def test_live_model_score_matches_predict_loop(algorithm_class, env_id):
    model = algorithm_class("MlpPolicy", env_id, seed=0, policy_kwargs={"net_arch": [8]})
    for row in evaluate(model, 2).rows:
        expected = compute_reference_return(
            gym.make(env_id), lambda observation: model.predict(observation, deterministic=True)[0], row["seed"]
        )
        assert row["score"] == pytest.approx(expected, 1e-4)


def test_results_are_independent_of_core_count(lander_run, monkeypatch):
    def evaluate_on(cores):
        monkeypatch.setattr("os.process_cpu_count", lambda: cores)
        return evaluate(lander_run, 100, overrides={"env.max_episode_steps": 25}).rows

    assert evaluate_on(1) == evaluate_on(3)


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("ppo-LunarLanderContinuous-v2", 240, 300), ("sac-Pendulum-v1", -220, -100), ("qrdqn-CartPole-v1", 500, 500)],
)
def test_zoo_model_scores(name, low, high, zoo):
    assert low <= evaluate(zoo / f"{name}.zip", 20).mean <= high


def test_sac_policy_predicts_without_torch(zoo, python):
    code = """
        import sys
        from sb3_lander import load_policy
        print(load_policy(sys.argv[1]).predict([1, 0, 0])[0].shape, "torch" in sys.modules)
    """
    assert python(code, zoo / "sac-Pendulum-v1.zip") == "(1,) False\n"
