"""The last step of loading a config: build its env and take one step, so that errors are reported before training."""

import functools
import logging
from collections.abc import Collection

from ..config import document as documents
from ..config.document import ConfigSource, Document, Overrides
from ..config.options import has_parameter
from ..config.resolve import resolve
from ..config.schema import Config
from ..core.episodes import random_action, read_action_mask
from ..core.errors import UserError, as_user_error, describe_error
from ..core.seeds import isolate_global_generators
from ..extensions.faults import find_failing_component
from .building import build_env
from .profiles import PLAIN_OUTCOMES, find_matching_profiles
from .recorder import TaskEnv
from .structure import ObservationAdapter

log = logging.getLogger(__name__)


def load_config(source: ConfigSource, overrides: Overrides = ()) -> Config:
    """Parse and validate a training config from a path, a bundled name or a mapping."""
    return validate_config(documents.read_document(source).override(overrides))


def validate_config(document: Document, only: Collection[str] | None = None) -> Config:
    """Resolve `document` and check it against its env. `only` is as in `resolve`."""
    config = resolve(document, only)
    if not config.has_env:
        return config
    return config.copy_with_action_masks(_resolve_action_masks(config, document, _probe_env(config, document)))


def _probe_env(config: Config, document: Document) -> bool:
    """Take one step, to detect an incompatible wrapper or reward term. Return whether the env provides masks."""
    with as_user_error(document.locate(())):
        env = build_env(config, shaped=True)
    with env, isolate_global_generators(0):
        _check_profile(env, config, document)
        if isinstance(env.env, ObservationAdapter) and env.env.text_keys:
            _warn_of_text_entries(config.task()["env"]["id"], ", ".join(f"`{key}`" for key in env.env.text_keys))
        try:
            env.mask = read_action_mask(env.env, env.reset(seed=0)[1])
            has_masks = env.mask is not None
            env.action_space.seed(0)
            env.step(random_action(env))
        except Exception as error:
            component = find_failing_component(error) or config.env.id
            raise UserError(
                f"{document.locate(())}: {component} fails on the first step: {describe_error(error)}"
            ) from error
    return has_masks


@functools.cache
def _warn_of_text_entries(env_id: str, keys: str) -> None:
    log.warning("A network cannot read text, so policies see the observations of %s without %s.", env_id, keys)


def _resolve_action_masks(config: Config, document: Document, has_masks: bool) -> bool:
    keys = "env", "action_masks"
    algorithm = config.registry.get("algorithm", config.algorithm["name"]) if config.algorithm else None
    can_mask = (
        not algorithm or has_parameter(algorithm.factory, keys[1]) or has_parameter(algorithm.factory.predict, keys[1])
    )
    if config.env.action_masks and not (has_masks and can_mask):
        problem = f"{algorithm} cannot follow masks" if has_masks else f"{config.env.id} provides no action masks"
        raise UserError(f"{document.locate(keys)}: {problem}")
    if (
        config.env.action_masks is not None or document.get_origin(keys).stored
    ):  # a stored run without the key used none
        return bool(config.env.action_masks)
    if has_masks and not can_mask:
        log.warning("%s forbids actions, and %s will take them too; auto_dqn would not.", config.env.id, algorithm)
    return has_masks and can_mask


def _check_profile(env: TaskEnv, config: Config, document: Document) -> None:
    profile_names = {profile.name for profile in find_matching_profiles(env, config.registry)}
    for component in config.components():
        required_profile, keys = getattr(component.factory, "requires_profile", None), (component.kind, component.name)
        is_stored = document.get_origin(keys).stored and document.get_origin(("env", "id")).stored  # must still load
        if required_profile and required_profile not in profile_names and not is_stored:
            raise UserError(
                f"{document.locate(keys)}: this is for a {required_profile}, and {config.env.id} is not one; "
                f"remove it, or set `{component.name}: false`"
            )
    outcomes = dict.fromkeys((*env.profile.outcomes, *PLAIN_OUTCOMES))
    for name, options in config.demos.items():
        for outcome in set(options["keep"].get("outcomes") or ()) - outcomes.keys():
            raise UserError(
                f"{document.locate(('demos', name, 'keep', 'outcomes'))}: no episode of {config.env.id} ends "
                f"`{outcome}`; choose from: {', '.join(outcomes)}"
            )
