"""Loads the task (the env and its wrappers) of a run, a model file or a config."""

from collections.abc import Collection, Mapping
from pathlib import Path

import gymnasium as gym

from ..config import document as documents
from ..config.document import ConfigSource, Document, Overrides, parse_overrides
from ..config.resolve import TASK_KEYS
from ..config.schema import Config, PlaceholderSpec
from ..config.zoo import read_saved_env_options
from ..core.errors import UserError
from ..core.files import StrPath
from ..core.records import Values
from ..envs.building import build_env
from ..envs.recognition import check_preprocessing, infer_env_id
from ..envs.validation import validate_config
from ..policies.loading import find_model_file
from ..policies.policy import Policy
from ..storage.run_directory import Run
from ..storage.stored_code import bind_stored_code
from .policies import load_policy


def _resolve_task(document: Document, overrides: Overrides, keys: Collection[str] = TASK_KEYS) -> Config:
    changes = parse_overrides(overrides)
    for dotted_key in changes:
        if dotted_key.split(".")[0] in Config.model_fields.keys() - keys:
            raise UserError(f"--set {dotted_key} has no effect here; these do: {', '.join(keys)}")
    return validate_config(document, keys)


def _read_model_document(file: Path, policy: Policy, overrides: Overrides) -> Document:
    run, changes = Run(file.parent), parse_overrides(overrides)
    if run.exists() and file == run.model:
        return run.document(changes, TASK_KEYS)
    task: Values = {key: value for key, value in (policy.task or {}).items() if key in ("env", "wrappers")}
    if not task and "env.id" not in changes and "id" not in changes.get("env", {}):
        task = {"env": {"id": infer_env_id(file, policy), "options": read_saved_env_options(file)}}
    if policy.takes_masks:
        task["env"] = task.get("env", {}) | {"action_masks": True}
    bind_stored_code(document := Document.from_mapping(task, str(file), stored=True).override(changes))
    return document


def load_task(source: ConfigSource, overrides: Overrides = (), keys: Collection[str] = TASK_KEYS) -> Config:
    """Return the task of a run directory, a model file, a config file, a bundled name or a mapping."""
    if not isinstance(source, Mapping):
        path = Path(source).expanduser()
        if Run(path).exists():
            return _resolve_task(Run(path).document(overrides, keys), overrides, keys)
        if path.suffix.lower() in (".zip", ".npz"):
            policy = load_policy(path, overrides=overrides)
            return _resolve_task(_read_model_document(path, policy, overrides), overrides, keys)
    return _resolve_task(documents.read_document(source).override(overrides), overrides, keys)


def load_policy_task(policy: Policy, file: Path, overrides: Overrides, *, requires_env: bool = True) -> Config:
    """Return the task of the policy that was loaded from `file`, after checking their spaces."""
    config = _resolve_task(_read_model_document(file, policy, overrides), overrides)
    if "env.action_masks" not in parse_overrides(overrides):  # on any env, a policy is evaluated as it was trained
        config = config.copy_with_action_masks(config.env.action_masks and policy.takes_masks)
    if not (requires_env or config.has_env):  # random observations suffice to verify an export
        config = config.copy_with_dataset(None, PlaceholderSpec(policy.observation_space, policy.action_space))
    check_policy_fits(policy, config, file)
    if policy.task is None and file.suffix.lower() != ".npz":
        check_preprocessing(file, config, parse_overrides(overrides))
    return config


def load_policy_and_task(
    source: StrPath, overrides: Overrides = (), vecnormalize: StrPath | None = None, *, requires_env: bool = True
) -> tuple[Policy, Config]:
    policy = load_policy(source, vecnormalize=vecnormalize, overrides=overrides)
    return policy, load_policy_task(policy, find_model_file(source), overrides, requires_env=requires_env)


def check_policy_fits(policy: Policy, config: Config, name: object) -> Config:
    with build_env(config) as env:
        if mismatch := policy.mismatch(env):
            raise UserError(f"{name} does not fit {config.env.id}: {mismatch}. Name its env with --env ID")
    return config


def make_env(
    source: ConfigSource, overrides: Overrides = (), *, shaped: bool = False, render_mode: str | None = None
) -> gym.Env:
    """Build the env of a run, model or config, with its wrappers. `shaped` adds the reward terms, as in training."""
    config = load_task(source, overrides, (*TASK_KEYS, "rewards") if shaped else TASK_KEYS)
    return build_env(config, shaped=shaped, render_mode=render_mode)
