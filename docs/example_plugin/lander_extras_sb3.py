"""The example's components that import torch. They are imported only when a config names them."""

from typing import Any, override

from sb3_lander_plugins.dqn import MarginDQN
from stable_baselines3.common.callbacks import BaseCallback


class ShrinkingDQN(MarginDQN):
    """MarginDQN with weight decay. It forwards **kwargs, so it also accepts MarginDQN's options.

    :param shrink: the fraction by which each weight decays in each training iteration
    """

    def __init__(self, *args: Any, shrink: float = 1e-5, **kwargs: Any) -> None:
        self.shrink = shrink
        super().__init__(*args, **kwargs)

    @override
    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        for tensor in self.q_net.parameters():
            tensor.data.mul_(1 - self.shrink)
        super().train(gradient_steps, batch_size)


class StopAtReturn(BaseCallback):
    """Stop training at the first episode whose return reaches `target`."""

    def __init__(self, *, target: float = 300.0) -> None:
        super().__init__()
        self.target = target

    @override
    def _on_step(self) -> bool:
        return not any(info["episode"]["r"] >= self.target for info in self.locals["infos"] if "episode" in info)
