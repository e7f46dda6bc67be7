"""TD3 with options for its exploration noise."""

import copy
from typing import Any, Literal, override

import numpy as np
import stable_baselines3
from pydantic import NonNegativeFloat
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise, VectorizedActionNoise
from stable_baselines3.common.type_aliases import MaybeCallback


class TD3(stable_baselines3.TD3):
    """SB3's TD3, with action noise that is configured by `noise_type` and `noise_std`, as in the RL Zoo."""

    def __init__(
        self,
        *args: Any,
        noise_type: Literal["normal", "ornstein-uhlenbeck"] = "normal",
        noise_std: NonNegativeFloat = 0.1,
        **kwargs: Any,
    ) -> None:
        self.noise_type, self.noise_std = noise_type, noise_std
        super().__init__(*args, **kwargs)

    @override
    def _setup_model(self) -> None:
        super()._setup_model()
        noise_class = NormalActionNoise if self.noise_type == "normal" else OrnsteinUhlenbeckActionNoise
        self.action_noise = self.action_noise or noise_class(
            np.zeros(self.action_space.shape or ()), np.full(self.action_space.shape or (), self.noise_std)
        )
        # SB3 vectorizes the noise only in `learn`, which is too late for restoring a checkpoint into it.
        if self.n_envs > 1 and not isinstance(self.action_noise, VectorizedActionNoise):
            self.action_noise = VectorizedActionNoise(self.action_noise, self.n_envs)

    @override
    def _setup_learn(
        self, total_timesteps: int, callback: MaybeCallback = None, reset_num_timesteps: bool = True, *args: Any
    ) -> tuple[int, BaseCallback]:
        noise = copy.deepcopy(self.action_noise)
        result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args)
        if not reset_num_timesteps:  # SB3 resets the noise even in the middle of an episode
            self.action_noise = noise
        return result
