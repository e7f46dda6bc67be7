"""Finds the profile of an env."""

import copy
import functools
import logging

import gymnasium as gym

from ..core.errors import UserError, as_user_error
from ..extensions.profile import EnvProfile
from ..extensions.registry import Component, Registry

PLAIN_OUTCOMES = ("terminated", "timed_out")
_warn_once = functools.cache(logging.getLogger(__name__).warning)


def find_matching_profiles(env: gym.Env, registry: Registry) -> dict[Component, EnvProfile]:
    """Return the profile of each component that recognizes the env."""
    profiles: dict[Component, EnvProfile] = {}
    for component in registry.list_components("profiles"):
        try:
            with as_user_error(component):
                if not isinstance(profile := component.factory(env), EnvProfile | None):
                    raise TypeError(f"it returned {type(profile).__name__}, not an EnvProfile or None")
        except UserError as error:
            if component.is_from_file:
                raise
            _warn_once(f"Leaving out {error}")  # no config names it, so it must not stop runs on other envs
        else:
            profiles |= {component: profile} if profile else {}
    return profiles


def find_profile(env: gym.Env, registry: Registry) -> EnvProfile:
    """A profile from the config's own plugin files takes precedence over an installed one."""
    profiles = find_matching_profiles(env, registry)
    components = [component for component in profiles if component.is_from_file] or list(profiles)
    if len(components) > 1:
        raise UserError(f"{' and '.join(map(str, components))} both claim this env; remove one")
    profile = profiles[components[0]] if components else EnvProfile()
    if profile.solved_score is None and env.unwrapped.spec:
        return copy.replace(profile, solved_score=env.unwrapped.spec.reward_threshold)
    return profile
