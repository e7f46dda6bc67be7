"""The evaluated and saved policy computes the same actions as the trained model."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import DQN

from sb3_lander import RunError, UserError, evaluate, export, film, load_policy, make_env, play, train
from sb3_lander.training import runs

OWN = """
    import numpy as np, torch
    from stable_baselines3 import DQN
    from stable_baselines3.common.torch_layers import FlattenExtractor
    from stable_baselines3.dqn.policies import DQNPolicy
    from sb3_lander import hookimpl

    class Magnifying(FlattenExtractor):
        def forward(self, observations):
            return -30 * observations

    class Extractor(DQN):
        def _setup_model(self):
            self.policy_kwargs["features_extractor_class"] = Magnifying
            super()._setup_model()

    class Contrary(DQNPolicy):
        def _predict(self, observation, deterministic=True):
            return self.q_net(observation).argmin(1)

    class Policy(DQN):
        policy_aliases = {"MlpPolicy": Contrary}

    class Predict(DQN):
        def _on_step(self):
            super()._on_step()
            self.centre = self._last_obs[0] * 50

        def predict(self, observation, *arguments, **keywords):
            return super().predict(observation - getattr(self, "centre", 0), *arguments, **keywords)

    class Flipping(DQN):
        def predict(self, *arguments, **keywords):
            return super().predict(*arguments, **keywords)[0] ^ (self.num_timesteps > 0), None

    class Hidden(DQN):
        def _on_step(self):
            super()._on_step()
            self.choose = lambda actions: 1 - actions

        def predict(self, *arguments, **keywords):
            return getattr(self, "choose", abs)(super().predict(*arguments, **keywords)[0]), None

    @hookimpl
    def register_algorithms():
        return {kind.__name__: kind for kind in (Extractor, Policy, Predict, Flipping, Hidden)}
"""
LAST = {"evaluation": {"test_episodes": 3, "validation_episodes": 0}, "steps": 200}


@pytest.fixture
def trained(monkeypatch):
    """A run, and the model as it was in memory."""
    models, original = [], runs.run_final_evaluation
    monkeypatch.setattr(
        runs, "run_final_evaluation", lambda trainer, setup: models.append(setup.model) or original(trainer, setup)
    )
    return lambda config: (train(config), models[-1])


def build_plugin_config(write, name, **env):
    algorithm = {"name": name, "buffer_size": 300}
    return LAST | {"plugins": [write("own.py", OWN)], "env": {"id": "CartPole-v1"} | env, "algorithm": algorithm}


@pytest.mark.parametrize(
    ("name", "normalize"), [("Extractor", False), ("Extractor", True), ("Policy", False), ("Predict", False)]
)
def test_custom_network_evaluation_matches_the_trained_model(name, normalize, trained, write, rows):
    run, model = trained(build_plugin_config(write, name, normalize=normalize))
    transform = model.get_vec_normalize_env().normalize_obs if normalize else np.asarray
    live = [
        play(
            make_env(run), lambda x: model.predict(transform(x), deterministic=True)[0], int(row["seed"])
        ).rewards.sum()
        for row in rows(run.test_episodes)
    ]
    assert run.result["test"]["mean"] == np.mean(live) and evaluate(run).scores.tolist() == live
    observations = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
    expected = model.predict(transform(observations), deterministic=True)[0]
    np.testing.assert_array_equal(load_policy(run).predict(observations)[0], expected)


def test_custom_network_is_recorded_and_exported_through_its_plugin(write):
    run = train(config := build_plugin_config(write, "Extractor"))
    assert film(run, "own.gif")["score"] == evaluate(run).scores[0]
    with pytest.raises(UserError, match=r"export it as \.zip"):
        export(run, "own.npz")
    with pytest.raises(UserError, match="`Extractor` is not provided"):
        evaluate(export(run, "own.zip"))
    assert evaluate("own.zip", 3, overrides={"plugins": config["plugins"]}).mean == run.result["test"]["mean"]
    assert train(config, {"init_from": run.path, "steps": 1}).result["test"] == run.result["test"]


@pytest.mark.parametrize(("name", "normalize"), [("Flipping", False), ("Extractor", True)])
def test_init_from_rejects_partial_weights(name, normalize, write):
    run = train(build_plugin_config(write, name, normalize=normalize))
    with pytest.raises(UserError, match="init_from: its"):
        train(build_plugin_config(write, name), {"init_from": run.path})


def test_unserializable_policy_gets_no_score(write):
    with pytest.raises(RunError, match="the saved policy does not act as `Hidden` does"):
        train(build_plugin_config(write, "Hidden"))


class Showing(gym.Env):
    action_space = gym.spaces.Discrete(5)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action.item()), False, False, {}


GRID = gym.spaces.Box(0, 3, (4, 4, 2), np.uint8)


@pytest.mark.parametrize(
    "space",
    [
        GRID,
        gym.spaces.Dict(grid=GRID),
        gym.spaces.Box(0, 255, (5, 5, 1), np.uint8),
        gym.spaces.MultiBinary(6),
        gym.spaces.MultiBinary([2, 3]),
    ],
    ids=str,
)
def test_saved_policy_preprocessing_matches_the_trained_model(space, trained, monkeypatch):
    monkeypatch.setitem(
        gym.registry,
        "Showing-v0",
        gym.envs.registration.EnvSpec("Showing-v0", lambda: Showing(space), max_episode_steps=9),
    )
    policy = "MultiInputPolicy" if isinstance(space, gym.spaces.Dict) else "MlpPolicy"
    run, model = trained(
        LAST | {"env": {"id": "Showing-v0"}, "algorithm": {"name": "margin_dqn", "buffer_size": 300, "policy": policy}}
    )
    observations = play(make_env(run), lambda observation: 0, 0).observations
    expected = model.q_net(model.policy.obs_to_tensor(observations)[0]).detach()
    np.testing.assert_allclose(load_policy(run).q_values(observations), expected, atol=1e-5)
    np.testing.assert_array_equal(DQN.load(run.model).predict(observations)[0], expected.argmax(1))
