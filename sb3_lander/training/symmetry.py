"""`mirror: true` augments a run's data with mirror images, but only where the whole task is known to be symmetric."""

import logging

from stable_baselines3.common.base_class import BaseAlgorithm

from ..config.schema import Config
from ..envs.recorder import TaskEnv
from ..extensions.profile import Mirror
from ..extensions.protocols import TakesMirror


def _apply_wrappers(env: TaskEnv, mirror: Mirror | None) -> Mirror | None:
    for wrapper in reversed(env.list_wrappers()):
        if not (mirror and "mirrored" in vars(type(wrapper))):  # a subclass may break its base's symmetry
            return None
        mirror = wrapper.mirrored(mirror)
    return mirror


def _find_asymmetry_reason(config: Config, env_mirror: Mirror | None, wrapped_mirror: Mirror | None) -> str | None:
    if env_mirror is None:
        return "no symmetry of this env is known"
    if wrapped_mirror is None or config.env_spec.additional_wrappers or config.env.normalize:
        return "wrappers may break the symmetry"
    for name in config.rewards:
        if not getattr(config.registry.get("rewards", name).factory, "symmetric", False):
            return f"the reward term `{name}` is not marked as symmetric"
    return None


def configure_mirror(config: Config, model: BaseAlgorithm, env: TaskEnv) -> None:
    mirror, reason = _apply_wrappers(env, env.profile.mirror), None
    if not isinstance(model, TakesMirror):
        reason = f"`{config.algorithm['name']}` cannot learn from them"
    elif not (reason := _find_asymmetry_reason(config, env.profile.mirror, mirror)) and mirror:
        model.set_mirror(mirror)
    if reason:
        logging.getLogger(__name__).info("Training without mirror images, because %s", reason)
