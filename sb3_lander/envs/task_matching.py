"""Whether something that was recorded on one task holds for another."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import gymnasium as gym

from ..config.env_specs import get_env_creator
from ..config.options import iter_parameters
from ..core.errors import UserError
from ..core.records import Task
from .recorder import find_task_env


def _flatten(value: object, prefix: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, Mapping) and (value or not prefix.startswith("wrappers.")):
        for key, inner in value.items():
            yield from _flatten(inner, f"{prefix}{key}.")
    else:
        yield prefix.rstrip("."), value


class TaskDifference(NamedTuple):
    key: str
    recorded_value: object
    current_value: object

    def describe(self, recorded_label: str, current_label: str) -> str:
        return f"{self.key} is {self.recorded_value} {recorded_label} and {self.current_value} {current_label}"


def list_task_differences(recorded: Task, env: gym.Env) -> list[TaskDifference]:
    """Compare a recorded task with the env's. An env option at its default counts as unset."""
    if (task_env := find_task_env(env)) is None:
        raise UserError(f"a task can be compared only with an env from make_env, got {env}")
    task, spec = task_env.task, env.unwrapped.spec
    if spec is None:  # there is no env to compare with
        return []
    options = {parameter.name: parameter.default for parameter, _ in iter_parameters(get_env_creator(spec), 0)} | (
        gym.registry[spec.id].kwargs if spec.id in gym.registry else {}
    )
    defaults = dict(_flatten({"env": {"options": options}}))
    recorded_values, current_values = defaults | dict(_flatten(recorded)), defaults | dict(_flatten(task))
    if task["env"]["max_episode_steps"] is None:  # a truncated episode is a valid prefix of an unlimited one
        recorded_values["env.max_episode_steps"] = None
    differences = [
        TaskDifference(key, recorded_values.get(key, "absent"), current_values.get(key, "absent"))
        for key in recorded_values | current_values
        if key != "env.action_masks"  # the recorded actions are valid either way
    ]
    order = TaskDifference("the order of the wrappers", list(recorded["wrappers"]), list(task["wrappers"]))
    return [difference for difference in differences if difference.recorded_value != difference.current_value] or [
        order
    ] * (order.recorded_value != order.current_value)


def check_task(recorded: Task, env: gym.Env) -> None:
    """Refuse demonstrations whose task differs from the env's. An env option at its default counts as unset."""
    if differences := list_task_differences(recorded, env):
        descriptions = (difference.describe("there", "here") for difference in differences[:4])
        raise UserError(f"it was recorded for another task: {'; '.join(descriptions)}")
