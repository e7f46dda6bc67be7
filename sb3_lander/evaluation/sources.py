"""Loads whatever can be evaluated: a stored policy, a live model, a rule or a baseline."""

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, NamedTuple, cast

from threadpoolctl import threadpool_limits

from ..config.document import Document
from ..config.resolve import TASK_KEYS
from ..config.schema import Config
from ..core.episodes import ActionFunction
from ..core.errors import UserError, suggest_name
from ..core.files import StrPath
from ..core.records import Values
from ..extensions.faults import as_run_error
from ..extensions.protocols import DemoSource
from ..extensions.user_files import load_reference, split_reference
from ..loading.tasks import check_policy_fits, load_policy_and_task, load_policy_task, load_task
from ..policies.loading import is_stored
from ..policies.policy import Policy
from ..storage.stored_code import bind_stored_code
from .actors import Rule, is_policy
from .probing import warn_of_carried_state
from .runner import run_episodes, run_source_episodes
from .statistics import Evaluation

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

type Source = StrPath | BaseAlgorithm | Policy | Rule


class Agent(NamedTuple):
    """A loaded source, and the task on which it is evaluated.

    :param controller: a policy, a rule, or the name of a demonstration source that serves as a baseline
    """

    controller: Policy | ActionFunction | str
    config: Config

    def evaluate(self, seeds: range) -> Evaluation:
        with as_run_error(), threadpool_limits(self.config.threads):
            if isinstance(self.controller, str):
                evaluation = run_source_episodes(self.bind_baseline(len(seeds)), self.config, seeds.start)
            else:
                evaluation = run_episodes(self.controller, self.config, seeds)
            if len(seeds) > 1:
                warn_of_carried_state(self.config)
        return evaluation

    def bind_baseline(self, episode_count: int) -> DemoSource:
        name, task = str(self.controller), self.config.model_dump(mode="json", include={"plugins", "env", "wrappers"})
        return load_task(task | {"demos": {name: {"episodes": episode_count}}}, (), (*TASK_KEYS, "demos")).bind(
            "demos", name
        )


class LoadedSource(NamedTuple):
    """`config` is the source's own task with the overrides applied, or None if it has none."""

    controller: Policy | ActionFunction | str
    config: Config | None = None

    def bind(self, config: Config) -> Agent:
        """Check that it fits this task. A policy follows action masks only if it was trained with them."""
        controller = self.controller
        if isinstance(controller, str):
            if controller not in (names := [component.name for component in config.registry.list_components("demos")]):
                hint = suggest_name(controller, names)
                raise UserError(f"{controller}: there is no such run or model, and no such baseline; {hint}")
        elif is_policy(controller) and config is not self.config:
            uses_masks = (
                self.config.env.action_masks if self.config else config.env.action_masks and controller.takes_masks
            )
            config = check_policy_fits(controller, config.copy_with_action_masks(uses_masks), "the model")
        return Agent(controller, config)


def has_env_override(overrides: Mapping[str, object]) -> bool:
    return bool(overrides.keys() & {"env", "env.id"})


def load_source(source: Source, overrides: Values, vecnormalize: StrPath | None = None) -> LoadedSource:
    if isinstance(source, str) and split_reference(source):
        source = load_reference(source)
    if isinstance(source, str) and not is_stored(source):
        return LoadedSource(source)
    if isinstance(source, str | PathLike):
        return LoadedSource(*load_policy_and_task(source, overrides, vecnormalize))
    task: Values
    if hasattr(source, "policy") and hasattr(source, "learn"):
        from .live_models import get_live_policy, get_live_task

        model = cast("BaseAlgorithm", source)
        policy, task = get_live_policy(model), {} if has_env_override(overrides) else get_live_task(model)
    elif is_policy(source) and source.task and source.source_file:  # its run may hold the code of its env
        return LoadedSource(source, load_policy_task(source, source.source_file, overrides))
    elif is_policy(source):
        policy, task = source, dict(source.task or {})
        bind_stored_code(
            Document.from_mapping(task, "the policy", stored=True).override(overrides)
        )  # the task is from a file
    elif callable(source):
        return LoadedSource(source)
    else:
        raise UserError(f"cannot evaluate a {type(source).__name__}; expected a path, an SB3 model or a callable")
    unbound = LoadedSource(policy)
    return LoadedSource(*unbound.bind(load_task(task, overrides))) if task else unbound


def load_agent(source: Source, overrides: Values, vecnormalize: StrPath | None = None) -> Agent:
    """Load a source on its own task, or on the one that the overrides name."""
    loaded = load_source(source, overrides, vecnormalize)
    if not (loaded.config or has_env_override(overrides) or isinstance(loaded.controller, str)):
        raise UserError("the source does not say which env it is for; name one with env=, or --env")
    return loaded.bind(loaded.config or load_task({}, overrides))
