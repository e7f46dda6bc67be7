"""A plugin whose network only its own algorithm can run."""

import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_lander import hookimpl
from sb3_lander_plugins.dqn import MarginDQN


class SineExtractor(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 4)
        self.frequency = 3.0

    def forward(self, observations):
        return torch.sin(self.frequency * observations)


class SineDQN(MarginDQN):
    """MarginDQN on the sine of the observation."""

    def __init__(self, *args, **kwargs):
        kwargs["policy_kwargs"] = {"net_arch": [8], "features_extractor_class": SineExtractor}
        super().__init__(*args, **kwargs)


@hookimpl
def register_algorithms():
    return {"sine_dqn": SineDQN}
