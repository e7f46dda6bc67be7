"""The RL Zoo's tuned settings (DLR-RM/rl-baselines3-zoo 22e3ff2), and the scores that it lists for them."""

from typing import Any, NamedTuple


class ZooSettings(NamedTuple):
    algorithm: str
    env_id: str
    n_envs: int
    steps: int
    eval_interval: int
    settings: dict[str, Any]


LANDER = "LunarLander-v3"
PPO = ZooSettings(
    "PPO", LANDER, 16, 10**7, 65_536,
    {"n_steps": 1024, "batch_size": 64, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01},
)  # fmt: skip
_DQN_KEYS = (
    "learning_rate", "batch_size", "buffer_size", "learning_starts", "gamma", "target_update_interval", "train_freq",
    "gradient_steps", "exploration_fraction", "exploration_final_eps",
)  # fmt: skip


def _make_dqn_settings(env_id: str, steps: int, *values: float) -> ZooSettings:
    settings = dict(zip(_DQN_KEYS, values, strict=True)) | {"policy_kwargs": {"net_arch": [256, 256]}}
    return ZooSettings("DQN", env_id, 1, steps, steps // 20, settings)


DQN = {
    entry.env_id: entry
    for entry in (
        _make_dqn_settings("Acrobot-v1", 100_000, 6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1),
        _make_dqn_settings(LANDER, 100_000, 6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1),
        _make_dqn_settings("MountainCar-v0", 120_000, 4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8, 0.2, 0.07),
        _make_dqn_settings("CartPole-v1", 50_000, 2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128, 0.16, 0.04),
    )
}
# CartPole uses the env's reward threshold; the Zoo lists 500.
DQN_SCORES = {"Acrobot-v1": -76.6, LANDER: 154, "MountainCar-v0": -100.8, "CartPole-v1": 475}
