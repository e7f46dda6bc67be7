"""Short trial episodes that detect envs whose episodes do not depend on their seeds alone."""

import contextlib
import copy
import functools
import itertools
import logging
from collections.abc import Generator
from typing import NamedTuple

import gymnasium as gym

from ..config.schema import Config
from ..core.episodes import sample_action
from ..core.seeds import GlobalGenerator, isolate_global_generators, list_global_generators
from ..envs.building import build_env
from ..envs.state_digest import compute_state_digest
from ..extensions.hookspecs import PROJECT
from .actors import FunctionActor
from .episodes import iterate_episode

_warn_once = functools.cache(logging.getLogger(__name__).warning)
_TRIAL_STEPS = 50
_KNOWN_ENV_PACKAGES = ("gymnasium.envs.box2d.", "gymnasium.envs.classic_control.", "gymnasium.envs.toy_text.")


class EnvTraits(NamedTuple):
    """What training must allow for.

    :param is_exclusive: instances in one process disturb each other, as if they shared one simulator
    :param repeats_across_instances: every instance runs the same sequence of episodes, whatever its seeds
    :param global_generators: those that the env seeds or draws from
    """

    is_exclusive: bool = False
    repeats_across_instances: bool = False
    global_generators: tuple[GlobalGenerator, ...] = ()


def _iterate_trial(env: gym.Env, seed: int) -> Generator[bytes]:
    """Yield a digest of each of the first steps under a fixed sequence of random actions."""
    (action_space := copy.deepcopy(env.action_space)).seed(0)  # instances may share theirs as a class attribute
    episode = iterate_episode(
        env, FunctionActor(lambda _: sample_action(action_space, getattr(env, "mask", None))), seed
    )
    with contextlib.closing(episode), contextlib.suppress(Exception):  # the real episodes report a failing env
        for _, transition in itertools.islice(episode, _TRIAL_STEPS):
            yield compute_state_digest(transition[:4]).value


def run_trial(env: gym.Env, seed: int) -> list[bytes]:
    return list(_iterate_trial(env, seed))


def run_trials(config: Config, *seeds: int, construction_seed: int = 0) -> list[list[bytes]]:
    with build_env(config, seed=construction_seed) as env:
        trials = [run_trial(env, seed) for seed in seeds]
    return trials


def has_independent_episodes(config: Config) -> bool:
    """Return whether the env, wrappers and terms are all known to depend on nothing but an episode's seed."""
    if not config.has_env:
        return True
    is_known_env = str(config.env_spec.entry_point).startswith(_KNOWN_ENV_PACKAGES)
    components = (component for component in config.components() if component.kind in ("wrappers", "rewards"))
    return (
        is_known_env
        and not config.env_spec.additional_wrappers
        and all(
            component.entry and component.entry.module.startswith(f"{PROJECT}_plugins.") for component in components
        )
    )


def warn_of_carried_state(config: Config) -> bool:
    """Warn, and return True, if an episode depends on the episodes before it."""
    if has_independent_episodes(config) or run_trials(config, 0, 1)[1] == run_trials(config, 1)[0]:
        return False
    _warn_once(
        f"An episode of {config.task()['env']['id']} with its wrappers does not follow from its seed alone. "
        "Each evaluation runs its episodes in order on one new env, which has none of the training env's state, "
        "and --episode-seed cannot replay one of them."
    )
    return True


def _is_exclusive(config: Config) -> bool:
    """Test whether an episode changes when a second instance is created, stepped and closed in the middle of it."""
    (expected,) = run_trials(config, 0)
    try:
        with build_env(config) as env, contextlib.closing(_iterate_trial(env, 0)) as trial:
            actual = list(itertools.islice(trial, len(expected) // 2))
            with isolate_global_generators(), build_env(config, seed=1) as other_env:
                digest = compute_state_digest(env, hashes_generators=False).value
                run_trial(other_env, 1)
                shares_state = compute_state_digest(env, hashes_generators=False).value != digest
            actual += trial
    except Exception:  # the simulator refuses a second instance
        return True
    # Different steps prove nothing about an env that never repeats an episode.
    return actual != expected and (shares_state or run_trials(config, 0) == [expected])


def _find_used_generators(config: Config) -> tuple[GlobalGenerator, ...]:
    generators = list_global_generators()

    def compute_digests() -> list[bytes]:
        return [compute_state_digest(generator.get_state()).value for generator in generators]

    with isolate_global_generators(0):
        unused_digests = digests = compute_digests()
    with build_env(config) as env:
        for _ in _iterate_trial(env, 0):
            digests = compute_digests()
    return tuple(itertools.compress(generators, map(bytes.__ne__, digests, unused_digests, strict=True)))


def probe_env(config: Config) -> EnvTraits:
    if has_independent_episodes(config):
        return EnvTraits()
    is_repeated = warn_of_carried_state(config) and run_trials(config, 0) == run_trials(config, 1, construction_seed=1)
    return EnvTraits(_is_exclusive(config), is_repeated, _find_used_generators(config))
