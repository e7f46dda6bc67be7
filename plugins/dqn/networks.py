"""The torch modules that the learner trains."""

from typing import NamedTuple

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.dqn.policies import DQNPolicy

from .replay.buffer import Observations, flatten_batch_axes


class Networks(NamedTuple):
    """DQN's networks, and the VecNormalize that precedes them. A user may replace any of them between updates."""

    policy: DQNPolicy
    q_net: torch.nn.Module
    q_net_target: torch.nn.Module
    batch_norm_stats: list[torch.Tensor]
    batch_norm_stats_target: list[torch.Tensor]
    normalizer: VecNormalize | None

    @torch.no_grad()
    def compute_q_values(self, observations: Observations) -> np.ndarray:
        self.policy.set_training_mode(False)
        return np.asarray(self.q_net(self.policy.obs_to_tensor(observations)[0]).cpu())

    def normalize_observations(self, stored: Observations) -> Observations:
        """Return observations from a replay buffer, with any leading shape, as one batch of network inputs."""
        batch = flatten_batch_axes(stored, self.policy.observation_space)
        return self.normalizer.normalize_obs(batch) if self.normalizer else batch


def get_last_layer(network: torch.nn.Module) -> list[torch.nn.Parameter]:
    *_, last = filter(None, (list(module.parameters(recurse=False)) for module in network.modules()))
    return last


def compute_gains(network: torch.nn.Module, observation_scale: float, value_scale: float) -> dict[torch.Tensor, float]:
    """Return the factors for the initial values and optimizer steps of the first and last layer.

    Adam's step does not depend on the gradient's size, so these factors equal scaling the observations and rewards.
    """
    if observation_scale == value_scale == 1:
        return {}
    gains: dict[torch.Tensor, float] = dict.fromkeys(get_last_layer(network), value_scale)
    first = next(tensor for tensor in network.parameters() if tensor.ndim > 1)
    gains[first] = gains.get(first, 1.0) * observation_scale
    return {tensor: gain for tensor, gain in gains.items() if gain != 1}


def compute_checksum(network: torch.nn.Module) -> float:
    return float(next(network.parameters()).detach().double().sum())
