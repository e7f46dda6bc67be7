"""The YAML types and valid ranges of SB3's constructor arguments, for every algorithm that has them."""

from typing import Annotated, Literal

import pydantic
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat

from ..core.records import Values
from .options import Count, Options, PositiveCount, Probability

Widths = Annotated[list[Annotated[int, Field(gt=0, le=16_384)]], Field(max_length=64)]


class Linear(Options):
    """A linear schedule over the run's budget."""

    start: PositiveFloat
    end: NonNegativeFloat = 0.0


class ActorCriticWidths(Options):
    pi: Widths
    vf: Widths


class ActorQWidths(Options):
    pi: Widths
    qf: Widths


class PolicyOptions(Options):
    net_arch: Widths | ActorCriticWidths | ActorQWidths | None = None
    activation_fn: Literal["ReLU", "LeakyReLU", "Tanh", "Sigmoid", "ELU", "SiLU", "GELU"] | None = None
    optimizer_class: Literal["Adam", "AdamW", "NAdam", "RAdam", "RMSprop", "SGD"] | None = None
    optimizer_kwargs: Values | None = None
    features_extractor_kwargs: Values | None = None
    normalize_images: bool | None = None
    ortho_init: bool | None = None
    log_std_init: float | None = None
    share_features_extractor: bool | None = None
    n_critics: Annotated[int, Field(gt=0, le=10)] | None = None

    @pydantic.model_serializer(mode="wrap")
    def _omit_unset_options(self, serialize: pydantic.SerializerFunctionWrapHandler) -> Values:
        return {key: value for key, value in serialize(self).items() if value is not None}


def _parse_zoo_schedule(value: object) -> object:
    return {"start": value.removeprefix("lin_")} if isinstance(value, str) and value.startswith("lin_") else value


Scheduled = Annotated[PositiveFloat | Linear, BeforeValidator(_parse_zoo_schedule)]
TYPE_OVERRIDES: Values = {
    # None hides an option. The host passes these itself.
    **dict.fromkeys(("policy", "env", "seed", "tensorboard_log", "verbose", "action_masks", "action_noise")),
    **dict.fromkeys(("learning_rate", "clip_range", "clip_range_vf"), Scheduled),
    **dict.fromkeys(("gamma", "gae_lambda", "exploration_initial_eps", "exploration_final_eps"), Probability),
    **dict.fromkeys(("tau", "exploration_fraction"), Annotated[float, Field(gt=0, le=1)]),
    **dict.fromkeys(("buffer_size", "target_update_interval", "n_epochs", "stats_window_size"), PositiveCount),
    **dict.fromkeys(("batch_size", "n_steps"), Annotated[int, Field(gt=0, le=1 << 20)]),
    **dict.fromkeys(("use_sde", "sde_sample_freq")),  # a checkpoint does not hold gSDE's noise
    "learning_starts": Count,
    "max_grad_norm": PositiveFloat,
    "gradient_steps": Annotated[int, Field(ge=-1)],
    "train_freq": PositiveCount | tuple[PositiveCount, Literal["step", "episode"]],
    "policy_kwargs": PolicyOptions,
}


def build_policy_kwargs(options: Values | None) -> Values:
    """Return SB3's `build_policy_kwargs`, with class names replaced by torch's classes."""
    import torch

    kwargs = PolicyOptions.model_validate(options or {}).model_dump()
    for key, module in ("activation_fn", torch.nn), ("optimizer_class", torch.optim):
        if key in kwargs:
            kwargs[key] = getattr(module, kwargs[key])
    return kwargs
