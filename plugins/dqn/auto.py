"""AutoDQN: MarginDQN with defaults that need no tuning."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.dqn.policies import DQNPolicy

from . import migrations
from .algorithm import Fraction, MarginDQN, NonNegative

_STEPS_PER_ITERATION = 16
_UPDATES_PER_STEP = 0.25
_TAU_PER_UPDATE = 0.02
_LEARNING_RATE = {"start": 2e-3, "end": 0.0}
_NETWORK = {"net_arch": [128, 128, 128]}


class AutoDQN(MarginDQN):
    """MarginDQN with defaults that learn small discrete tasks in any units, with one env or many.

    :param learning_rate: a number, a schedule, or the `start` and `end` of a linear schedule
    :param train_freq: by default about 16 env steps, however many envs there are
    :param gradient_steps: by default one for every 4 env steps
    :param target_update_interval: by default once per rollout
    :param tau: by default 0.02 for each update
    :param max_grad_norm: by default the gradient is not clipped
    :param novelty_bonus: by default 1 with `auto_scale`, and 0 without
    """

    options_added_later, options_moved_later = migrations.AUTO_DQN_FINGERPRINT_DEFAULTS, migrations.AUTO_DQN_SUCCESSORS

    def __init__(
        self,
        policy: str | type[DQNPolicy],
        env: GymEnv | str | None,
        *,
        learning_rate: float | Schedule | Mapping[str, float] = _LEARNING_RATE,
        policy_kwargs: dict[str, Any] | None = _NETWORK,
        train_freq: int | tuple[int, str] | None = None,
        gradient_steps: int | None = None,
        target_update_interval: int | None = None,
        tau: float | None = None,
        learning_starts: int = 1000,
        batch_size: int = 128,
        n_steps: int = 3,
        exploration_fraction: float = 0.3,
        exploration_initial_eps: float = 0.1,
        exploration_final_eps: float = 0.01,
        double_q: bool = True,
        advantage_learning: Fraction = 0.5,
        pretrain_steps: int | None = None,
        demo_share: Fraction = 0.25,
        margin: NonNegative = 0.08,
        auto_demos: bool = True,
        auto_scale: bool = True,
        priority_exponent: float = 0.0,
        novelty_bonus: NonNegative | None = None,
        novelty_fraction: Annotated[float, Field(gt=0, le=1)] = 0.3,
        action_masks: bool = True,
        overlap: bool = True,
        loss: Literal["huber", "squared", "unbiased"] = "unbiased",
        max_grad_norm: float | None = None,
        **kwargs: Any,
    ) -> None:
        options = {name: value for name, value in locals().items() if name not in ("self", "kwargs", "__class__")}
        n_envs = getattr(env, "num_envs", 1)
        options["train_freq"] = train_freq = train_freq or max(_STEPS_PER_ITERATION // n_envs, 1)
        frequency, unit = (train_freq, "step") if isinstance(train_freq, int) else train_freq
        steps = frequency * n_envs if unit == "step" else _STEPS_PER_ITERATION
        if gradient_steps is None:
            gradient_steps = max(round(_UPDATES_PER_STEP * steps), 1) if unit == "step" else -1
        options.update(gradient_steps=gradient_steps, target_update_interval=target_update_interval or steps)
        sync_steps = max(options["target_update_interval"] // n_envs, 1) * n_envs
        updates_per_sync = sync_steps if gradient_steps < 0 else gradient_steps * sync_steps / steps
        options["tau"] = tau or 1 - (1 - _TAU_PER_UPDATE) ** updates_per_sync
        if isinstance(learning_rate, Mapping):
            options["learning_rate"] = LinearSchedule(learning_rate["start"], learning_rate["end"], 1.0)
        options["policy_kwargs"] = _NETWORK | (policy_kwargs or {})
        options["novelty_bonus"] = float(auto_scale) if novelty_bonus is None else novelty_bonus
        options["max_grad_norm"] = math.inf if max_grad_norm is None else max_grad_norm
        super().__init__(**options, **kwargs)
