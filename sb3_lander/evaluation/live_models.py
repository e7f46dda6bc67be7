"""The policy and the task of an SB3 model in memory."""

import contextlib
import copy
import logging
import pickle
import weakref

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from ..config.env_specs import get_env_creator
from ..config.options import has_parameter
from ..core.records import Values
from ..core.seeds import isolate_global_generators
from ..envs.state_digest import compute_state_digest
from ..policies.algorithm_policy import AlgorithmPolicy
from ..policies.model_writer import describe_model, get_model_normalizers
from ..policies.network import Declined, attach_normalizers
from ..policies.numpy_policy import NumpyPolicy
from ..policies.policy import Policy
from .env_factories import register_factory
from .probing import run_trial

_TASK_PRESERVING_LAYERS = (
    *("DummyVecEnv", "SubprocVecEnv"),
    *("VecMonitor", "VecNormalize", "VecTransposeImage", "VecCheckNan"),
)
_IGNORED_ATTRIBUTES = {"spec", "metadata", "render_mode", "_ezpickle_args", "_ezpickle_kwargs"}


def get_live_policy(model: BaseAlgorithm) -> Policy:
    normalizers = get_model_normalizers(model, clipping=True)
    policy: Policy = AlgorithmPolicy(model, normalizers)
    with contextlib.suppress(Declined):
        policy = NumpyPolicy(attach_normalizers(describe_model(model), normalizers))
    policy.takes_masks = getattr(model, "action_masks", has_parameter(model.predict, "action_masks"))
    return policy


def _read_attributes(vec_env: VecEnv, default_env: gym.Env) -> Values:
    """Return the attributes of the first env. A worker process is asked only for numbers, text and arrays."""
    if isinstance(vec_env, DummyVecEnv):
        return vars(vec_env.envs[0].unwrapped)
    defaults = {**vars(type(default_env)), **vars(default_env)}
    names = [name for name, value in defaults.items() if isinstance(value, int | float | str | np.ndarray)]
    return {name: vec_env.get_attr(name, 0)[0] for name in names if not name.startswith("__")}


def _create_env(spec: EnvSpec, attributes: Values, **options: object) -> gym.Env:
    with isolate_global_generators(0):
        env = get_env_creator(spec)(**spec.kwargs | options)
    assert isinstance(env, gym.Env)
    vars(env.unwrapped).update(copy.deepcopy(attributes))
    return env


def _find_changed_attributes(vec_env: VecEnv, spec: EnvSpec) -> Values | None:
    """Return the attributes that were set after `gym.make`, or None if one of them cannot be copied."""
    changes = {}
    with _create_env(spec, {}) as default_env:
        for name, value in _read_attributes(vec_env, default_env.unwrapped).items():
            default = getattr(default_env.unwrapped, name, None)
            if name in _IGNORED_ATTRIBUTES or isinstance(value, gym.Space):
                continue
            if compute_state_digest(value).value == compute_state_digest(default).value:
                continue
            try:
                changes[name] = pickle.loads(pickle.dumps(value))
            except Exception:
                if default is not None and default != []:  # otherwise `reset` or `render` creates it
                    return None

    def compute_digests(attributes: Values) -> Values:
        with _create_env(spec, attributes) as env:
            run_trial(env, 0)
            digests = {name: compute_state_digest(getattr(env.unwrapped, name, None)).value for name in changes}
        return digests

    # Most differences are the state of the current episode, which the next episode overwrites.
    default_digests, digests = compute_digests({}), compute_digests(changes)
    return {name: value for name, value in changes.items() if digests[name] != default_digests[name]}


def get_live_task(model: BaseAlgorithm) -> Values:
    """Return the task of the model's first env, or an empty mapping if that env cannot be rebuilt."""
    if (vec_env := model.env) is None:
        return {}
    layer: VecEnv | None = vec_env
    while layer is not None:
        if type(layer).__name__ not in _TASK_PRESERVING_LAYERS:
            return {}
        layer = vars(layer).get("venv")
    spec = vec_env.get_attr("spec", 0)[0]
    if not spec or any(wrapper.name != "Monitor" for wrapper in spec.additional_wrappers):
        return {}
    spec = copy.replace(spec, kwargs={key: value for key, value in spec.kwargs.items() if key != "render_mode"})
    # Setting TimeLimit's attribute does not update the spec.
    step_limit = vec_env.get_attr("_max_episode_steps", 0)[0] if vec_env.has_attr("_max_episode_steps") else None
    if (changes := _find_changed_attributes(vec_env.unwrapped, spec)) is None:
        return {}
    if not changes:
        return {"env": {"id": spec.id, "options": spec.kwargs, "max_episode_steps": step_limit}}
    logging.getLogger(__name__).info("Evaluating on %s with the live env's %s", spec.id, ", ".join(changes))
    env_id = register_factory(lambda **options: _create_env(spec, changes, **options))
    weakref.finalize(model, gym.registry.pop, env_id, None)
    return {"env": {"id": env_id, "max_episode_steps": step_limit}}
