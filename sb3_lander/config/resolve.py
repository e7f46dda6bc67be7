"""Validates a document in full, and fills in every default."""

from collections.abc import Collection
from pathlib import Path

from ..core.errors import UserError, as_user_error, require, suggest_name
from ..core.records import Values
from ..extensions.user_files import load_reference, split_reference
from .document import Document
from .env_specs import get_env_creator, get_env_spec
from .options import Options, build_options_model, get_signature, iter_parameters, validate
from .schema import DEFAULT_ALGORITHM, SECTIONS, Config, Env, get_options_model
from .yaml_reader import Keys

TASK_KEYS = ("plugins", "seed", "env", "wrappers", "evaluation")


def resolve(document: Document, only: Collection[str] | None = None) -> Config:
    """Validate `document` without building an env. `only` selects top-level keys, and makes the budget optional."""
    if document.data.keys() & {"base", "include"}:
        raise UserError(f"{document.locate(())} is a study, not a config; run it with `sb3-lander sweep` or `tune`")
    data = {key: value for key, value in document.data.items() if value is not None or key not in Config.model_fields}
    config = validate(Config, data, document)
    if only is not None:
        config = Config(**{key: getattr(config, key) for key in only})
    config.plugins = [document.path(("plugins",), file) for file in config.plugins]
    config.init_from = config.init_from and document.path(("init_from",), config.init_from)
    config.registry  # noqa: B018 - a plugin file may register the env
    if config.has_env:
        _resolve_env(config.env, document)
    for kind in SECTIONS:
        section = getattr(config, kind)
        for name, options in section.items():
            section[name] = _resolve_component(config, kind, name, options, document, (kind, name))
    if only is None or "algorithm" in only:
        _resolve_algorithm(config, document)
    if only is None:
        _resolve_training(config, document)
    return config


def _resolve_component(config: Config, kind: str, name: str, values: Values, document: Document, keys: Keys) -> Values:
    with as_user_error(document.locate(keys)):
        model = get_options_model(config.registry.get(kind, name))
    options = validate(model, values, document, keys)
    for key, value in options:
        if isinstance(value, Path):
            setattr(options, key, document.path((*keys, key), value))
        elif split_reference(value):
            setattr(options, key, _resolve_reference(value, document, (*keys, key)))
    object_keys = {key for key in model.model_fields if key not in values and not _is_serializable(options, key)}
    with as_user_error(document.locate(keys)):
        resolved = options.model_dump(mode="json", exclude=object_keys, warnings=False)
    # Like an object, a default that fails validation, such as infinity, is left to the factory.
    return {key: value for key, value in resolved.items() if key in values or _is_valid(model, values | {key: value})}


def _resolve_reference(reference: str, document: Document, keys: Keys) -> str:
    file, _, name = reference.rpartition(":")
    with as_user_error(document.locate(keys)):
        load_reference(absolute := f"{document.path(keys, file)}:{name}")
    return absolute


def _is_serializable(options: Options, key: str) -> bool:
    try:
        options.model_dump(mode="json", include={key}, warnings=False)
    except ValueError:
        return False
    return True


def _is_valid(model: type[Options], options: Values) -> bool:
    try:
        model.model_validate(options)
    except ValueError:
        return False
    return True


def _resolve_env(env: Env, document: Document) -> None:
    if split_reference(env.id):
        env.id = _resolve_reference(env.id, document, ("env", "id"))
    with as_user_error(document.locate(("env", "id"))):
        creator = get_env_creator(spec := get_env_spec(env.id))
    env.max_episode_steps = env.max_episode_steps or spec.max_episode_steps
    if "render_mode" in env.options:
        raise UserError(f"{document.locate(('env', 'options', 'render_mode'))}: remove this; `video` renders a run")
    if env.options:
        # A class that forwards **kwargs may itself supply an argument that its base requires.
        inherited = {parameter.name for parameter, _ in iter_parameters(creator, 0)} - get_signature(
            creator
        ).parameters.keys()
        model = build_options_model(creator, type_overrides=dict.fromkeys(inherited - env.options.keys()))
        # Options that the signature does not describe are passed on without validation.
        outermost = get_signature(creator, follow_wrapped=False)  # a decorator may take options of its own
        has_var_keyword = any(entry.kind is entry.VAR_KEYWORD for entry in outermost.parameters.values())
        accepted = (
            env.options.keys() if has_var_keyword else {parameter.name for parameter, _ in iter_parameters(creator, 0)}
        )
        unchecked = accepted - model.model_fields.keys()
        values = {key: value for key, value in spec.kwargs.items() if key in model.model_fields}
        values |= {key: value for key, value in env.options.items() if key not in unchecked}
        env.options |= validate(model, values, document, ("env", "options")).model_dump(
            mode="json", include=set(env.options)
        )


def _resolve_algorithm(config: Config, document: Document) -> None:
    if not isinstance(name := config.algorithm.setdefault("name", DEFAULT_ALGORITHM), str):
        hint = suggest_name(name, (component.name for component in config.registry.list_components("algorithm")))
        raise UserError(f"{document.locate(('algorithm', 'name'))}: expected a name, got {name!r:.60}; {hint}")
    config.algorithm = {"name": name} | _resolve_component(
        config, "algorithm", name, config.algorithm, document, ("algorithm",)
    )


def _resolve_training(config: Config, document: Document) -> None:
    name = config.algorithm["name"]
    factory = config.registry.get("algorithm", name).factory
    if not config.has_env and config.steps is None:
        config.steps = 0
    if not config.has_env and (config.steps or config.episodes or config.wrappers or config.env.normalize):
        raise UserError(
            f"{document.locate(('env',))}: `env: false` allows no steps, episodes or wrappers; set `steps: 0`"
        )
    if config.steps == 0 and not (config.demos and hasattr(factory, "learn_offline")):
        problem = f"`{name}` cannot" if config.demos else "there are no `demos`"
        raise UserError(f"{document.locate(('steps',))}: 0 learns from demonstrations alone, and {problem}")
    if config.losses and not hasattr(factory, "set_loss_terms"):
        raise UserError(f"{document.locate(('losses',))}: `{name}` takes no loss terms; set `losses: {{}}`")
    if config.steps is None and not config.episodes:
        raise UserError(f"{document.locate(())}: give a budget: `steps`, `episodes` or both")
    if config.demos and not hasattr(factory, "set_demonstrations"):
        raise UserError(f"{document.locate(('demos',))}: `{name}` takes no demonstrations; set `demos: {{}}`")
    if config.init_from and config.env.normalize:
        raise UserError(f"{document.locate(('init_from',))}: a saved model takes raw observations; unset env.normalize")
    if config.tensorboard:
        require("tensorboard", "tensorboard")
