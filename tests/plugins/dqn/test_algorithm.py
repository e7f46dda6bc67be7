import gymnasium as gym
import numba
import numpy as np
import pytest
import torch
from sb3_lander_plugins.dqn import MarginDQN, learner
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.utils import polyak_update

from sb3_lander import Episode, play


def build_model(algorithm=MarginDQN, **options):
    return algorithm("MlpPolicy", gym.make("CartPole-v1"), **{"seed": 0, "buffer_size": 20_000} | options)


def record_demonstrations(count=3):
    return [play(gym.make("CartPole-v1"), lambda x: int(x[2] + 0.5 * x[3] > 0), seed) for seed in range(count)]


def get_weights(model):
    return model.policy.parameters_to_vector()


def test_cartpole_is_learned():
    options = {
        "learning_rate": lambda remaining: 2e-3 * remaining,
        "batch_size": 64,
        "train_freq": 16,
        "gradient_steps": 8,
    }
    model = build_model(**options, n_steps=3, target_update_interval=100, double_q=True, value_scale=10).learn(20_000)
    assert evaluate_policy(model, Monitor(gym.make("CartPole-v1")), 5)[0] > 150  # a random policy scores about 22


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_pretraining_imitates_and_syncs_target(engine):
    model = build_model(
        engine=engine,
        pretrain_steps=600,
        observation_scale=10,
        learning_rate=2e-3,
        exploration_initial_eps=0,
        exploration_final_eps=0,
        gradient_steps=0,
    )
    model.set_demonstrations(episodes := record_demonstrations())
    model.learn(80)
    assert (model.predict(episodes[0].observations[:-1], deterministic=True)[0] == episodes[0].actions).mean() > 0.85
    assert all(map(torch.equal, model.q_net.parameters(), model.q_net_target.parameters(), strict=True))
    buffer = model.replay_buffer  # no random warm-up, although learning_starts is 100
    np.testing.assert_array_equal(
        buffer.actions[:80, 0, 0], model.predict(buffer.observations[:80, 0], deterministic=True)[0]
    )


def test_demos_in_replay_count_as_oldest_transitions_without_margin():
    model = build_model(buffer_size=300, pretrain_steps=5, demos_in_replay=True, learning_starts=0, margin=50)
    model.set_demonstrations([Episode(np.zeros((101, 4)), np.zeros(100), np.ones(100), True, False)])
    counts = []
    for _ in range(3):
        model.learn(100 if len(counts) != 1 else 140, reset_num_timesteps=False)
        counts.append(model._get_learner().count_demonstrations(100))
        assert model.logger.name_to_value["train/margin_loss"] == 0
    assert counts == [50, 20, 0]  # 100 of 200 transitions, 60 of 300, and none


@pytest.mark.parametrize("fraction", [0, 0.25])
def test_demonstrations_are_never_overwritten(fraction):
    model = build_model(buffer_size=20, pretrain_steps=5, demo_share=fraction)
    model.set_demonstrations(episodes := record_demonstrations(1))
    model.learn(200)
    np.testing.assert_array_equal(
        model._learner.demonstrations.buffer.observations[:, 0], episodes[0].observations[:-1]
    )
    assert (model.logger.name_to_value["train/margin_loss"] > 0) == (fraction > 0)


@pytest.mark.parametrize(
    ("observations", "actions", "rewards", "reason"),
    [
        (np.zeros((3, 5)), [0, 1], [0, 0], "cannot reshape"),
        (np.zeros((3, 4)), [0, 2], [0, 0], "actions must be in .*, got 2"),
        (np.zeros((3, 4)), [0, 1], [0, np.nan], "rewards must be finite"),
    ],
)
def test_invalid_demonstrations_are_rejected(observations, actions, rewards, reason):
    with pytest.raises(ValueError, match=f"demonstration 0 does not fit this env: {reason}"):
        build_model().set_demonstrations([Episode(observations, actions, rewards, True, False)])


def test_epsilon_decays_per_episode_to_final_value():
    model = build_model(exploration_decay=0.9, exploration_final_eps=0.2).learn(120)
    assert model.exploration_rate == pytest.approx(0.9**model._episode_num) and model._episode_num > 2
    assert model.learn(1000, reset_num_timesteps=False).exploration_rate == 0.2


def test_overlap_is_independent_of_core_count(monkeypatch):
    results = []
    for cores in 1, 2:
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", cores)
        results.append(
            get_weights(build_model(overlap=True, gradient_steps=4, tau=0.1, target_update_interval=1).learn(1000))
        )
    np.testing.assert_array_equal(*results)
    assert not np.array_equal(results[0], get_weights(build_model()))


def test_loaded_model_continues_like_stock_dqn():
    build_model().learn(300, CheckpointCallback(200, "."))
    model, stock = (
        algorithm.load("rl_model_200_steps", gym.make("CartPole-v1")).learn(300) for algorithm in (MarginDQN, DQN)
    )
    np.testing.assert_allclose(get_weights(model), get_weights(stock), atol=1e-5)


def test_load_restores_options_without_reapplying_scales():
    model = build_model(value_scale=10, value_bounds=(0, 100), loss="squared", overlap=True).learn(200)
    model.save("model")
    loaded = MarginDQN.load("model")
    assert (loaded.value_scale, list(loaded.value_bounds), loaded.loss) == (10, [0, 100], "squared")
    np.testing.assert_array_equal(get_weights(loaded), get_weights(model))
    assert MarginDQN.load("model", gym.make("CartPole-v1")).learn(120).num_timesteps == 120


@pytest.mark.parametrize(
    "change",
    [
        lambda model: polyak_update(model.q_net.parameters(), model.q_net_target.parameters(), 0.5),
        lambda model: model.policy.load_from_vector(0.5 * get_weights(model)),
        lambda model: torch.nn.init.zeros_(model.q_net_target.q_net[0].weight),
        lambda model: model.q_net.q_net[0].requires_grad_(False),
        lambda model: model.set_parameters(model.get_parameters()),
    ],
)
def test_callback_can_modify_networks_like_stock_dqn(change):
    class ChangeCallback(BaseCallback):
        def _on_step(self):
            assert {"new_obs", "rewards", "dones", "infos", "actions"} <= self.locals.keys()
            if self.num_timesteps == 200:
                change(self.model)
            return self.num_timesteps < 300

    model, stock = (
        build_model(algorithm, learning_rate=1e-3).learn(400, ChangeCallback()) for algorithm in (MarginDQN, DQN)
    )
    assert model.num_timesteps == 300
    np.testing.assert_allclose(get_weights(model), get_weights(stock), atol=1e-4)


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_non_finite_loss_leaves_weights_unchanged(engine):
    model = build_model(engine=engine).learn(200)
    before = get_weights(model)
    model.replay_buffer.observations[:] = np.nan
    with pytest.raises(FloatingPointError, match="not finite at step 200"):
        model.train(1, 8)
    np.testing.assert_array_equal(get_weights(model), before)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda buffer: buffer.actions.fill(7),
        lambda buffer: setattr(buffer, "pos", 10**9),
        lambda buffer: setattr(buffer, "pos", 0),
        lambda buffer: setattr(buffer, "dones", buffer.dones[:5]),
        lambda buffer: setattr(buffer, "observations", buffer.observations[:5]),
        lambda buffer: setattr(buffer, "next_observations", buffer.observations[..., :2]),
    ],
)
def test_corrupt_buffer_is_rejected_before_kernel_reads_it(corrupt):
    model = build_model().learn(200)
    corrupt(model.replay_buffer)
    with pytest.raises(ValueError, match="the replay buffer"):
        model.train(1, 32)


@pytest.mark.parametrize("options", [{"demo_share": 1.5}, {"loss": "l1"}, {"value_bounds": (1, 0)}, {"margin": np.nan}])
def test_invalid_options_are_rejected(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        build_model(**options)


def test_kernel_compiles_without_writable_cache(monkeypatch):
    from numba.core.caching import CacheImpl
    from sb3_lander_plugins.dqn.jit import compile_kernel

    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    assert compile_kernel(lambda x: x + 1)(1) == 2


def test_overlap_splits_large_update_without_changing_weights(monkeypatch):
    unsplit = get_weights(build_model(overlap=True, gradient_steps=5, exploration_final_eps=1).learn(300))
    monkeypatch.setattr(learner, "_MAX_FEATURES_PER_REQUEST", 2 * 32 * 4)
    split = get_weights(build_model(overlap=True, gradient_steps=5, exploration_final_eps=1).learn(300))
    np.testing.assert_array_equal(split, unsplit)
