"""The env stack: the Gymnasium env, a recorder of its raw return, the config's wrappers, and `TaskEnv`."""

import copy
from collections.abc import Callable

import gymnasium as gym

from ..config.env_specs import get_env_creator
from ..config.options import has_parameter
from ..config.schema import Config
from ..core.errors import UserError, as_user_error
from ..core.records import Values
from ..core.seeds import isolate_global_generators
from ..extensions.faults import register_owner
from ..extensions.user_files import split_reference
from .monitor import MonitorReader, find_monitor
from .placeholder import PlaceholderEnv
from .recorder import RawReturnRecorder, TaskEnv, WeightedTerm
from .structure import ObservationAdapter, needs_observation_adapter

_pre_build_callbacks: list[Callable[[], None]] = []


def build_reward_terms(config: Config) -> list[WeightedTerm]:
    terms = []
    for name, options in config.rewards.items():
        with as_user_error(f"rewards.{name}"):
            component, function = config.registry.get("rewards", name), config.bind("rewards", name)()
            register_owner(component, function)
            terms.append(
                WeightedTerm(name, options["weight"], function, getattr(component.factory, "agent_view", False))
            )
    return terms


def _mark_layers(owner: object, env: gym.Env | None, inner: gym.Env | None) -> None:
    while env is not inner and env is not None:
        register_owner(owner, env)
        env = env.env if isinstance(env, gym.Wrapper) else None


def _make_base_env(config: Config, render_options: Values) -> gym.Env:
    if not config.has_env:
        if config.placeholder is None:
            raise UserError("it was learned from a log alone; name an env to play it in with --env ID")
        return PlaceholderEnv(*config.placeholder)
    if (
        render_options
        and split_reference(config.env.id)
        and not has_parameter(get_env_creator(config.env_spec), "render_mode")
    ):
        raise UserError("it cannot be rendered, because it takes no `render_mode`")
    # As keywords, an env's own `id` or `max_episode_steps` would be taken for those of `gym.make`.
    spec = copy.replace(config.env_spec, kwargs=config.env_spec.kwargs | config.env.options | render_options)
    return gym.make(spec, config.env.max_episode_steps, disable_env_checker=True)


def call_before_next_build(callback: Callable[[], None]) -> None:
    """Let an env that cannot share the process with another close itself in time."""
    _pre_build_callbacks.append(callback)


def build_env(
    config: Config, *, shaped: bool = False, for_training: bool = False, seed: int = 0, render_mode: str | None = None
) -> TaskEnv:
    """Build the config's env with its wrappers.

    :param shaped: add the reward terms
    :param for_training: keep the terminations that do not end a `Monitor`'s episode, such as a lost life
    :param seed: of the global generators, while the constructors run
    """
    while _pre_build_callbacks:
        _pre_build_callbacks.pop()()
    with isolate_global_generators(seed):
        return _build_stack(config, shaped, for_training, {"render_mode": render_mode} if render_mode else {})


def _build_stack(config: Config, shaped: bool, for_training: bool, render_options: Values) -> TaskEnv:
    with as_user_error(label := f"env {config.task()['env']['id']}"):
        env = _make_base_env(config, render_options)
    _mark_layers(label, env, None)
    if monitor := find_monitor(env):
        env = MonitorReader(env, monitor, joins_lives=not for_training)
    env = raw_recorder = RawReturnRecorder(env, is_wrapped=bool(config.wrappers))
    for name in config.wrappers:
        with as_user_error(f"wrappers.{name}"):
            inner, env = env, config.bind("wrappers", name)(env)
            if not isinstance(env, gym.Env):
                raise TypeError(f"its factory returned {type(env).__name__}, not an env")
        _mark_layers(config.registry.get("wrappers", name), env, inner)
    if needs_observation_adapter(env.observation_space):
        env = ObservationAdapter(env)
    return TaskEnv(env, raw_recorder, build_reward_terms(config) if shaped else [], config)
