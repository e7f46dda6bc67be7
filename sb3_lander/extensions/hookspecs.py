"""The plugin hooks. Each returns `{name: factory}`; a factory may be a "module:attr" string, imported on use."""

import pluggy

from . import protocols
from .protocols import Factories

PROJECT = "sb3_lander"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def register_env_wrappers() -> Factories[protocols.WrapperFactory]:  # type: ignore[empty-body]
    """`(env, *, options) -> gymnasium.Env`. Wrappers define the task, in training and in evaluation."""


@hookspec
def register_reward_terms() -> Factories[protocols.RewardTermFactory]:  # type: ignore[empty-body]
    """`(*, options) -> Callable[[Step], float]`. Terms shape training; the host multiplies each by its `weight`."""


@hookspec
def register_demo_sources() -> Factories[protocols.DemoSource]:  # type: ignore[empty-body]
    """`(env, seed, *, options) -> Iterable[Episode]`. The host filters the episodes by `keep`."""


@hookspec
def register_algorithms() -> Factories[protocols.AlgorithmFactory]:  # type: ignore[empty-body]
    """An SB3 algorithm class. It accepts demonstrations if it has `set_demonstrations`."""


@hookspec
def register_callbacks() -> Factories[protocols.CallbackFactory]:  # type: ignore[empty-body]
    """`(*, options) ->` an SB3 callback."""


@hookspec
def register_tabular_solvers() -> Factories[protocols.TabularSolver]:  # type: ignore[empty-body]
    """`(num_states, num_actions, transitions, alpha, gamma) ->` the Q-table as a list of rows."""


@hookspec
def register_env_profiles() -> Factories[protocols.ProfileFactory]:  # type: ignore[empty-body]
    """`(env) -> EnvProfile`, or None if it does not apply to `env`. Every factory is called on each env."""


@hookspec
def register_loss_terms() -> Factories[protocols.LossTermFactory]:  # type: ignore[empty-body]
    """`(*, options) -> LossTerm`, a function of a batch's Q-values. The host multiplies each by its `weight`."""
