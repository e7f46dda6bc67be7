"""The metadata that a plugin provides for a family of envs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

type Point = tuple[float, float]


class Scene(TypedDict, total=False):
    """The axes of a report's trajectory plots. Omitted fields are derived from the trajectories."""

    unit: str
    width: tuple[float, float]  # extended to contain every trajectory
    height: tuple[float, float]
    landmarks: Sequence[Sequence[Point]]  # polylines


class Mirror(NamedTuple):
    """A symmetry of an env: a transition's mirror image has the same probability and reward as the transition.

    :param order: for each entry of the mirrored observation, its index in the original observation
    :param signs: the factor by which each entry of the mirrored observation is multiplied
    :param actions: the mirrored action for each action
    """

    order: Sequence[int]
    signs: Sequence[float]
    actions: Sequence[int]


@dataclass(frozen=True, kw_only=True)
class EnvProfile:
    """The metadata of one env. Every field is optional.

    :param outcomes: the names of the episode outcomes, in display order
    :param outcome: maps `terminated` to the outcome when an episode ends; None means `terminated` or `timed_out`
    :param action_names: for videos and reports
    :param position: returns the agent's current position, for trajectories in reports
    :param to_pixel: converts a position to pixel coordinates in a rendered frame, for trajectories in videos
    :param outlines: returns the polygons that reports draw under a trajectory, such as the initial obstacles
    :param scene: the axes of a report's trajectory plots
    :param solved_score: the mean score that counts as solved; by default Gymnasium's `reward_threshold`
    :param former_bounds: the observation bounds (low, high) of the env's earlier versions, to recognize their models
    :param mirror: the env's symmetry, for configs with `mirror: true`
    """

    outcomes: Sequence[str] = ()
    outcome: Callable[[bool], str | None] | None = None
    action_names: Sequence[str] = ()
    position: Callable[[], Point] | None = None
    to_pixel: Callable[[Point], Point] | None = None
    outlines: Callable[[], Sequence[Sequence[Point]]] | None = None
    scene: Scene | None = None
    solved_score: float | None = None
    former_bounds: Sequence[tuple[Sequence[float], Sequence[float]]] = ()
    mirror: Mirror | None = None
