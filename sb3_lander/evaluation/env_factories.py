"""Turns the `env` argument of `evaluate` and `compare` into config overrides."""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import override

import gymnasium as gym

from ..config.document import ConfigSource, list_bundled_configs
from ..core.records import Values
from ..extensions.user_files import split_reference
from ..loading.tasks import load_task

type EnvSource = ConfigSource | gym.Env | Callable[[], gym.Env]
_FACTORY_PREFIX = "Factory"
_factory_numbers = itertools.count()


class _BorrowedEnv(gym.Wrapper):
    """An env that the caller owns, and closes."""

    @override
    def close(self) -> None:
        pass


def register_factory(factory: Callable[..., gym.Env]) -> str:
    """Register a function that returns an env under a new Gymnasium id, and return the id."""
    env_id = f"{_FACTORY_PREFIX}{next(_factory_numbers)}-v0"
    gym.register(env_id, lambda **options: factory(**options))  # Gymnasium would copy any other callable
    return env_id


def is_factory_id(env_id: str) -> bool:
    return env_id.startswith(_FACTORY_PREFIX)


def _list_referenced_envs(factory: Callable[..., gym.Env]) -> list[gym.Env]:
    """Return the envs that exist before the call, such as that of `lambda: env`."""
    if not inspect.isfunction(factory):
        return []
    variables = inspect.getclosurevars(factory)
    values = *variables.nonlocals.values(), *variables.globals.values(), *(factory.__defaults__ or ())
    return [value for value in values if isinstance(value, gym.Env)]


@contextlib.contextmanager
def _register_temporarily(factory: Callable[..., gym.Env]) -> Iterator[str]:
    borrowed_specs = {env.unwrapped: env.unwrapped.spec for env in _list_referenced_envs(factory)}

    def make_env(**options: object) -> gym.Env:
        env = factory(**options)
        return _BorrowedEnv(env) if isinstance(env, gym.Env) and env.unwrapped in borrowed_specs else env

    env_id = register_factory(make_env)
    try:
        yield env_id
    finally:
        del gym.registry[env_id]
        for env, spec in borrowed_specs.items():  # `gym.make` replaced it
            env.spec = spec


@contextlib.contextmanager
def convert_to_overrides(env: EnvSource | None) -> Iterator[Values]:
    """Yield the overrides that select this env: an id, an env, a function that returns one, or a config."""
    if isinstance(env, gym.Env) or callable(env):
        with _register_temporarily((lambda: env) if isinstance(env, gym.Env) else env) as env_id:
            yield {"env": {"id": env_id}, "wrappers": {}}
    elif isinstance(env, str) and (
        split_reference(env)
        or not (Path(env).exists() or env in list_bundled_configs() or env.endswith((".yaml", ".yml")))
    ):
        yield {"env.id": env}
    elif env is not None:
        task = load_task(env).model_dump(mode="json", include={"plugins", "env", "wrappers"})
        yield {**task, "env": task["env"] | {"action_masks": None}}
    else:
        yield {}
