"""Evaluates several policies on the same episodes, under one condition or many."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict, override

from ..config.document import parse_overrides
from ..config.resolve import TASK_KEYS
from ..config.schema import Config
from ..core.errors import UserError, as_user_error
from ..core.progress import open_progress_reporter
from ..core.records import Values, describe_statistics
from ..envs.building import build_env
from ..envs.task_matching import list_task_differences
from ..evaluation.probing import run_trials
from ..evaluation.scoring import get_test_seeds
from ..evaluation.sources import Agent, LoadedSource, Source, has_env_override, load_source
from ..evaluation.statistics import Evaluation, compute_paired_difference
from ..loading.tasks import load_task
from .study import format_label

type Across = Mapping[str, Sequence[object]] | Sequence[str]
_CONDITION_LIMIT, _TRIAL_COUNT = 1000, 5


class Difference(TypedDict):
    """The mean of a policy's score minus the first policy's, paired by episode, with Student's 95% interval."""

    name: str
    mean: float
    low: float | None
    high: float | None


class Condition(NamedTuple):
    values: Values  # of the keys that are varied
    config: Config
    evaluations: dict[str, Evaluation]

    @property
    def label(self) -> str:
        return ", ".join(f"{key}={format_label(value)}" for key, value in self.values.items())

    @property
    def differences(self) -> list[Difference]:
        (_, first), *others = self.evaluations.items()
        return [compute_difference(name, first, other) for name, other in others]


def compute_difference(name: str, first: Evaluation, other: Evaluation) -> Difference:
    figures = compute_paired_difference(other, first)
    low, high = figures["ci95"] or (None, None)
    return Difference(name=name, mean=figures["mean"], low=low, high=high)


def describe_difference(difference: Difference, first_name: str) -> str:
    name, mean, low, high = difference["name"], difference["mean"], difference["low"], difference["high"]
    if low is None or high is None:
        return f"{name} cannot be told apart from {first_name} on one episode (difference {mean:+.4g})"
    if low == high == 0:
        return f"{name} scores exactly as {first_name} in every episode (difference 0)"
    verdict = "cannot be told apart from" if low <= 0 <= high else "is better than" if mean > 0 else "is worse than"
    return f"{name} {verdict} {first_name} (difference {mean:+.4g}, 95% interval {low:+.4g} to {high:+.4g})"


@dataclass(frozen=True)
class Comparison:
    """Each policy's episodes under each condition. `pandas.DataFrame(comparison.rows)` makes a table of it."""

    conditions: list[Condition]

    @property
    def rows(self) -> list[Values]:
        """A row for each condition and policy: the score, and the paired difference from the first policy."""
        rows = []
        for condition in self.conditions:
            differences = {
                difference["name"]: {
                    "difference": difference["mean"],
                    "low": difference["low"],
                    "high": difference["high"],
                }
                for difference in condition.differences
            }
            for name, evaluation in condition.evaluations.items():
                score = {"name": name, "mean": evaluation.mean, "std": evaluation.std}
                rows.append(condition.values | score | differences.get(name, {}))
        return rows

    def as_json(self) -> list[Values]:
        """Return what `compare --json` prints."""
        return [
            {
                "condition": condition.values,
                "policies": [{"name": name, **result.figures()} for name, result in condition.evaluations.items()],
                "differences": condition.differences,
            }
            for condition in self.conditions
        ]

    @override
    def __str__(self) -> str:
        blocks = []
        for condition in self.conditions:
            first_name, width = next(iter(condition.evaluations)), max(map(len, condition.evaluations))
            lines = [condition.label] if condition.values else []
            for name, evaluation in condition.evaluations.items():
                lines.append(f"{name:{width}}  {describe_statistics(evaluation.figures())}")
            lines += [describe_difference(difference, first_name) for difference in condition.differences]
            blocks.append("\n".join(lines))
        return "\n\n".join(blocks)


def assign_names(sources: Sequence[Source] | Mapping[str, Source]) -> dict[str, Source]:
    if isinstance(sources, Mapping):
        return dict(sources)
    sources_by_name, name_counts = {}, Counter[str]()
    for source in sources:
        name = (
            os.fspath(source)
            if isinstance(source, str | os.PathLike)
            else getattr(source, "__name__", type(source).__name__)
        )
        name_counts[name] += 1
        sources_by_name[name if name_counts[name] == 1 else f"{name} ({name_counts[name]})"] = source
    return sources_by_name


def _list_conditions(across: Across) -> list[Values]:
    if not isinstance(across, Mapping):
        for text in across:
            if not text.partition("=")[2].strip():
                raise UserError(f"--across {text}: write KEY=V1,V2, such as env.options.wind_power=5,10")
        across = parse_overrides(f"{key}=[{values}]" for key, _, values in (text.partition("=") for text in across))
    if not 0 < math.prod(map(len, across.values())) <= _CONDITION_LIMIT:
        raise UserError(f"--across must give from 1 to {_CONDITION_LIMIT:,} conditions")
    return [dict(zip(across, values, strict=True)) for values in itertools.product(*across.values())]


def _find_shared_task(sources: Mapping[str, LoadedSource], overrides: Values) -> Config:
    """Return the task on which all sources that have one agree, or else the one that the overrides name."""
    tasks = {name: source.config for name, source in sources.items() if source.config}
    are_baselines = all(isinstance(source.controller, str) for source in sources.values())
    if not (tasks or has_env_override(overrides) or are_baselines):
        raise UserError("none of these says which env it is for; name one with --env")
    (first_name, task), *other_tasks = tasks.items() or [("", load_task({}, overrides))]
    with build_env(task) as env:
        differences = [
            difference.describe(f"for {name}", f"for {first_name}")
            for name, other_task in other_tasks
            for difference in list_task_differences(other_task.task(), env)
        ]
    if differences and has_env_override(overrides):
        task = load_task({"seed": task.seed, "evaluation": task.evaluation.model_dump()}, overrides)
    elif differences:
        raise UserError(
            f"their tasks differ: {'; '.join(differences[:4])}. Name the one to compare on with --env ID or --task RUN"
        )
    if "env.action_masks" in overrides:
        return task
    # Otherwise rules would follow action masks only if the first policy does.
    return load_task(task.model_dump(mode="json", include=set(TASK_KEYS)), {"env.action_masks": None})


def _load_agents(sources: Mapping[str, Source], overrides: Values) -> tuple[Config, dict[str, Agent]]:
    loaded_sources, agents = {}, {}
    for name, source in sources.items():
        with as_user_error(name):
            loaded_sources[name] = load_source(source, overrides)
    task = _find_shared_task(loaded_sources, overrides)
    for name, loaded_source in loaded_sources.items():
        with as_user_error(name):
            agents[name] = loaded_source.bind(task)
    return task, agents


def _check_keys_have_effect(conditions: Sequence[Condition]) -> None:
    """Refuse a key whose values all give the same episodes, which would read as perfect robustness."""

    def compute_trials(condition: Condition) -> list[list[bytes]]:
        return run_trials(condition.config, *get_test_seeds(condition.config)[:_TRIAL_COUNT])

    for key in conditions[0].values:
        groups: dict[str, list[Condition]] = {}  # by the values of the other keys
        for condition in conditions:
            groups.setdefault(repr(condition.values | {key: None}), []).append(condition)
        pairs = [(first, other) for first, *others in groups.values() for other in others]
        # Equal scores alone prove nothing: a good policy can reach the time limit under every condition.
        if (
            pairs
            and all(first.evaluations == other.evaluations for first, other in pairs)
            and all(compute_trials(first) == compute_trials(other) for first, other in pairs)
        ):
            raise UserError(
                f"--across {key} has no effect: all of its values give the same episodes. If it depends on another "
                "key, such as an option that enables it, add that with --set"
            )


def run_comparison(sources: Mapping[str, Source], overrides: Values, across: Across, show_progress: bool) -> Comparison:
    if len(sources) < 2:
        raise UserError(f"compare needs at least two policies, got {len(sources)}")
    # Everything is loaded first, so that invalid input fails before any episode runs.
    plans = [(values, *_load_agents(sources, overrides | values)) for values in _list_conditions(across)]
    conditions: list[Condition] = []
    with open_progress_reporter(show_progress) as report_progress:
        for condition_index, (values, task, agents) in enumerate(plans):
            conditions.append(condition := Condition(values, task, {}))
            for agent_index, (name, agent) in enumerate(agents.items()):
                report_progress((condition_index + agent_index / len(agents)) / len(plans), f"{name} {condition.label}")
                condition.evaluations[name] = agent.evaluate(get_test_seeds(task))
    _check_keys_have_effect(conditions)
    return Comparison(conditions)
