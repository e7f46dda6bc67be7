"""Converts RL Zoo hyperparameters into a config. Python expressions are parsed, and never evaluated."""

import ast
import contextlib
import logging
import re
import shlex
from pathlib import Path
from typing import Any

from ..core.errors import UserError, as_user_error, suggest_name
from ..core.files import read_bytes
from ..core.records import Values
from ..extensions.registry import load_registry
from . import yaml_reader
from .env_specs import DEFAULT_ENV, find_current_env_id, get_env_spec
from .sb3_options import PolicyOptions
from .schema import get_options_model

log = logging.getLogger(__name__)
_WRAPPER_KEYS = ("env_wrapper", "vec_env_wrapper", "frame_stack")
_ALGORITHM_NAMES = {"dqn": "margin_dqn"}
# For each of the Zoo's algorithms, the keys that no other algorithm has.
_DISTINCTIVE_KEYS = {
    "qrdqn": {"n_quantiles"},
    "tqc": {"top_quantiles_to_drop_per_net"},
    "ppo_lstm": {"lstm_hidden_size", "enable_critic_lstm"},
    "trpo": {"n_critic_updates", "cg_max_steps", "cg_damping", "sub_sampling_factor"},
    "ars": {"n_delta", "n_top", "delta_std"},
    "dqn": {"exploration_fraction", "exploration_final_eps", "exploration_initial_eps"},
    "td3": {"policy_delay", "target_policy_noise", "target_noise_clip"},
    "a2c": {"use_rms_prop", "rms_prop_eps"},
    "ppo": {"n_epochs", "clip_range", "clip_range_vf"},
    "sac": {"target_entropy"},
    "ddpg": set(),
    "crossq": set(),
}


def _evaluate_literal(node: ast.expr) -> Any:
    """Evaluate literals and `dict(...)` calls. A dotted name such as nn.Tanh becomes its last part."""
    match node:
        case ast.Call(func=ast.Name("dict"), args=[], keywords=keywords):
            return {keyword.arg: _evaluate_literal(keyword.value) for keyword in keywords}
        case ast.Dict(keys, values):
            return {ast.literal_eval(key): _evaluate_literal(value) for key, value in zip(keys, values, strict=True)}  # type: ignore[arg-type]
        case ast.List(items) | ast.Tuple(items):
            return [_evaluate_literal(item) for item in items]
        case ast.Attribute(attr=name) | ast.Name(id=name):
            return name
    return ast.literal_eval(node)


def _parse_value(key: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return _evaluate_literal(ast.parse(value.strip(), mode="eval").body)
    except (ValueError, SyntaxError) as error:
        raise UserError(f"{key} holds code that is not a plain value: {value:.80}") from error


def _read_saved_arguments(path: Path) -> Values:
    """The Zoo writes its command line to args.yml, beside a trained model's config.yml."""
    file = path.with_name("args.yml")
    return _read_zoo_file(file) if path.name == "config.yml" and file.is_file() else {}


def _read_saved_entry(model: Path) -> Values:
    """Return the hyperparameters that the Zoo keeps beside a model that it trained or uploaded."""
    paths = list(model.parent.glob("*-v[0-9]*/config.yml"))
    file = model.with_suffix("") / "config.yml" if len(paths) != 1 else paths[0]
    is_checkpoint = model.stem == "best_model" or model.stem.endswith("_steps")
    if not (file.is_file() and (model.stem == file.parent.name or is_checkpoint)):
        file = model.with_name("config.yml")  # an upload is ALGORITHM-ENV.zip, beside config.yml and args.yml
        is_upload = model.stem.partition("-")[0] in _DISTINCTIVE_KEYS or model.with_name("args.yml").is_file()
        if not (file.is_file() and is_upload):
            return {}
    with as_user_error(file):
        return _add_saved_arguments(_read_zoo_file(file), file)


def _add_saved_arguments(entry: Values, path: Path) -> Values:
    arguments = _read_saved_arguments(path)
    if options := arguments.get("env_kwargs"):
        entry["env_kwargs"] = (_parse_value("env_kwargs", entry.get("env_kwargs")) or {}) | options
    if arguments.get("n_timesteps", -1) > 0:  # -1 keeps the file's
        entry["n_timesteps"] = arguments["n_timesteps"]
    return entry


def read_saved_env_options(model: Path) -> Values:
    with as_user_error(model):
        return dict(_parse_value("env_kwargs", _read_saved_entry(model).get("env_kwargs")) or {})


def list_saved_wrappers(model: Path) -> list[str]:
    entry = _read_saved_entry(model)
    return [f"{key}: {entry[key]}" for key in _WRAPPER_KEYS if entry.get(key) not in (None, 1, [], False)]


def read_saved_normalization(model: Path) -> bool | None:
    """Return whether the model's config.yml normalizes observations, or None if the model has no such file."""
    if not (entry := _read_saved_entry(model)):
        return None
    setting = _parse_value("normalize", entry.get("normalize", False))
    return bool(setting.get("norm_obs", True) if isinstance(setting, dict) else setting)


def _strip_version(env_id: str) -> str:
    return re.sub(r"-v\d+$", "", env_id.rpartition(":")[2])


def _is_atari(env_id: str) -> bool:
    """The Zoo's own test: the env's entry point is `AtariEnv`."""
    with contextlib.suppress(UserError, ImportError):
        return "AtariEnv" in str(get_env_spec(env_id).entry_point)
    return bool(re.search(r"(^|:)ALE/|NoFrameskip-v\d", env_id))  # ale_py has not been imported


def _find_entry_key(data: Values, env_id: str) -> str:
    same_env = [key for key in data if _strip_version(key) == _strip_version(env_id)]
    candidates = [env_id, env_id.rpartition(":")[2], *reversed(same_env)]
    if key := next((key for key in candidates if key in data), None):
        return key
    if (key := "atari" if "atari" in data and _is_atari(env_id) else "default") not in data:
        raise UserError(f"it has no entry {env_id}; {suggest_name(env_id, data)}")
    log.warning("There is no entry %s; taking `%s`, as the Zoo does.", env_id, key)
    return key


def _read_zoo_file(path: Path) -> Values:
    data, _ = yaml_reader.parse(read_bytes(path, yaml_reader.SIZE_LIMIT), python_tags=True)
    if isinstance(data, list):  # a saved OrderedDict: one argument, which lists the pairs
        data = dict(data[0])
    if not isinstance(data, dict):
        raise UserError("expected a mapping of RL Zoo hyperparameters")
    return data


def _select_entry(path: Path, env: str | None) -> tuple[str, Values]:
    data = _read_zoo_file(path)
    if "n_timesteps" in data:
        saved_id = (
            _read_saved_arguments(path).get("env")
            or (re.fullmatch(r".+-v\d+", path.resolve().parent.name) or [None])[0]
        )
        if env is None and saved_id is None:
            log.warning("%s names no env; taking %s. Pass --env for another.", path, DEFAULT_ENV)
        entry_id, entry = saved_id or DEFAULT_ENV, _add_saved_arguments(data, path)
    else:
        env_ids = [name for name in data if name not in ("default", "atari")]
        if env is None and len(env_ids) != 1:
            raise UserError(
                f"pass --env with one of {', '.join(env_ids)}" + ", or any env for its default" * ("default" in data)
            )
        entry_id = env or env_ids[0]
        entry = dict(data[_find_entry_key(data, entry_id)])
    if env is None and ":" in entry_id:
        raise UserError(f"its env {entry_id} imports a module; if you trust that, pass --env {shlex.quote(entry_id)}")
    if env and ":" not in env and not find_current_env_id(env) and _is_atari(env):
        return f"ale_py:{env}", entry  # the module that registers the games
    return env or entry_id, entry


def _infer_algorithm(entry: Values, path: Path) -> str:
    """Return the Zoo's name for the entry's algorithm."""
    keys = entry.keys() | (_parse_value("policy_kwargs", entry.get("policy_kwargs")) or {}).keys()
    by_keys = next((name for name, distinctive in _DISTINCTIVE_KEYS.items() if distinctive & keys), None)
    # The Zoo keeps a model's hyperparameters in ALGORITHM/ENV_1/ENV/config.yml. Other directory names are ignored.
    *_, algorithm_name, run_name, env_name, _ = ("", "", "", *path.resolve().parts)
    in_layout = algorithm_name if re.fullmatch(rf"{re.escape(env_name)}_\d+.*", run_name) else None
    for name in _read_saved_arguments(path).get("algo"), path.stem.lower(), in_layout:
        if name in _DISTINCTIVE_KEYS:
            return str(name)
    if by_keys is None:
        raise UserError("neither the file name nor the keys identify the algorithm; pass --algorithm")
    log.info("Inferred the algorithm %s from the keys of %s", by_keys, path)
    return by_keys


def convert(path: Path, env: str | None = None, algorithm: str | None = None) -> tuple[Values, list[str]]:
    """Return the config, and a note for each setting that could not be converted."""
    with as_user_error(path):
        env, entry = _select_entry(path, env)
        name, notes = algorithm or _ALGORITHM_NAMES.get(zoo_name := _infer_algorithm(entry, path), zoo_name), []
        if all(component.name != name for component in load_registry().list_components("algorithm")) and not algorithm:
            raise UserError(
                f"it is for {name}, which no installed plugin provides; --algorithm takes its settings for another"
            )
        env_section: Values = {
            "id": env if ":" in env else find_current_env_id(env) or env,
            "n_envs": entry.pop("n_envs", 1),
        }
        if env_section["id"] != env:
            notes.append(f"{env} is gone from Gymnasium, so this trains on {env_section['id']}")
        if options := _parse_value("env_kwargs", entry.pop("env_kwargs", None)):
            env_section["options"] = options
        if normalize := _parse_value("normalize", entry.pop("normalize", False)):
            env_section["normalize"] = True
            if normalize is not True:
                notes.append(f"not carried over: normalize {normalize}; observations and rewards are both normalized")
        config = {
            "steps": entry.pop("n_timesteps", None),
            "env": env_section,
            "algorithm": (section := {"name": name}),
        }
        if isinstance(config["steps"], float):
            config["steps"] = int(config["steps"])

        if kwargs := _parse_value("policy_kwargs", entry.pop("policy_kwargs", None)):
            if isinstance(widths := kwargs.get("net_arch"), list) and widths and isinstance(widths[0], dict):
                kwargs["net_arch"] = widths[0]  # SB3 before 1.8
            if kwargs.get("optimizer_class") == "RMSpropTFLike":
                kwargs["optimizer_class"] = "RMSprop"
                notes.append("not carried over: RMSpropTFLike; this uses torch's RMSprop")
            entry["policy_kwargs"] = {key: value for key, value in kwargs.items() if key in PolicyOptions.model_fields}
            notes += [f"not carried over: policy_kwargs.{key}" for key in kwargs if key not in entry["policy_kwargs"]]
        known_options = get_options_model(load_registry().get("algorithm", name)).model_fields
        section |= {key: value for key, value in entry.items() if key in known_options}
        notes += [f"not carried over: {key} = {value}" for key, value in entry.items() if key not in known_options]
    return config, notes
