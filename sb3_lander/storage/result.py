"""What result.json holds."""

from typing import NotRequired, TypedDict

from ..core.records import LogReport, ScoreStatistics, Values
from ..extensions.profile import Point, Scene


class Validation(TypedDict):
    step: int
    seconds: float
    score: float
    shaped_return: float


class Agreement(TypedDict):
    """How often a policy took the actions of a log's held-out episodes."""

    step: int
    agreement: float


class Trajectory(TypedDict):
    """The path of one test episode, and the profile's outlines at its start."""

    path: list[Point]
    outlines: list[list[Point]]


class Result(TypedDict):
    """A finished run. It holds all that a report needs, so that no report has to run the run's plugins."""

    versions: dict[str, str]
    test: ScoreStatistics | None  # None under `env: false`, where nothing can be measured
    teacher: ScoreStatistics | None
    teacher_test: NotRequired[ScoreStatistics]  # a rule's, on the test episodes
    lead: NotRequired[ScoreStatistics]  # the paired difference between the policy and that rule
    pretrained: ScoreStatistics | None
    solved_score: float | None
    budget: NotRequired[list[int | None]]  # the config's steps and episodes, which an extension raises
    steps: int
    episodes: int
    chosen_step: int
    engine: str | None
    training_seconds: float
    validation: list[Validation]
    progress: NotRequired[list[Values]]  # the rows of progress.csv
    logs: NotRequired[list[LogReport]]  # how each log was read
    held_out: NotRequired[list[Agreement]]
    updates: NotRequired[int]  # of a run that took no steps, where `chosen_step` counts these too
    trajectories: list[Trajectory]
    scene: NotRequired[Scene]
    action_names: NotRequired[list[str]]
