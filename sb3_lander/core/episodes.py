"""The steps and episodes that plugins and the host exchange."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsFloat

import numpy as np

from .records import Summary, Values

if TYPE_CHECKING:
    import gymnasium as gym

SUMMARY_KEY = "summary"  # the key, in an episode's last info, of its score, outcome and metrics
MASK_KEY = "action_mask"

# Their types follow from an env's spaces, which are known only when it runs.
type Observation = Any
type Action = Any
type ActionFunction = Callable[[Observation], Action]
type ResetResult = tuple[Observation, Values]
type StepResult = tuple[Observation, SupportsFloat, bool, bool, Values]


class Step(NamedTuple):
    """One transition, as a reward term sees it: the env's own observations, and the action that reached it."""

    observation: Observation
    action: Action
    next_observation: Observation
    terminated: bool
    truncated: bool
    info: Values


@dataclass(frozen=True, eq=False)
class Episode:
    """T steps: T + 1 observations (a dict of arrays for a Dict space), and T actions, rewards and, if known, infos.

    The rewards have no reward terms; the host adds those of each run.

    :param choices: the expert's own actions, if noise replaced some of the actions that were taken
    :param true_observations: the observations below the wrappers, which reward terms read
    :param true_actions: the actions below the wrappers
    :param masks: which actions each observation allowed, if the env forbids any
    :param has_rewards: False for a log without rewards; `rewards` are then zeros, and only the margin loss applies
    """

    observations: Observation
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    truncated: bool
    infos: Sequence[Values] = ()
    choices: np.ndarray | None = None
    true_observations: Observation = None
    true_actions: np.ndarray | None = None
    masks: np.ndarray | None = None
    has_rewards: bool = True

    @property
    def summary(self) -> Summary:
        """The score and length, with the outcome and metrics if an env from `make_env` recorded the episode."""
        recorded = self.infos[-1].get(SUMMARY_KEY) if self.infos else None
        return recorded or {"score": float(np.sum(self.rewards)), "length": len(self.actions)}

    def steps(self) -> Iterator[Step]:
        """Yield the transitions in order."""
        observation = select_observations(self.observations, 0)
        for index, action in enumerate(self.actions):
            next_observation, info = (
                select_observations(self.observations, index + 1),
                self.infos[index] if self.infos else {},
            )
            is_last = index == len(self.actions) - 1
            yield Step(
                observation, action, next_observation, self.terminated and is_last, self.truncated and is_last, info
            )
            observation = next_observation


def select_observations(observations: Observation, index: int | slice | np.ndarray) -> Observation:
    if isinstance(observations, dict):
        return {key: array[index] for key, array in observations.items()}
    return observations[index]


def get_observation_entry(observation: Observation, path: str) -> Observation:
    """Return the entry with this key, which in nested dicts and tuples is a path such as `arm/1`."""
    if isinstance(observation, dict) and path in observation:
        return observation[path]
    for key in path.split("/"):
        observation = observation[key if isinstance(observation, dict) else int(key)]
    return observation


def read_action_mask(env: gym.Env, info: Values) -> np.ndarray | None:
    """Return the current action mask, by Gymnasium's convention or by sb3-contrib's."""
    if MASK_KEY in info:
        return np.array(info[MASK_KEY], bool)
    return np.array(env.get_wrapper_attr("action_masks")(), bool) if env.has_wrapper_attr("action_masks") else None


def sample_action(space: gym.Space[Action], mask: np.ndarray | None) -> Action:
    if mask is None:
        return space.sample()
    if (counts := getattr(space, "nvec", None)) is not None:
        return space.sample(tuple(np.split(mask.astype(np.int8), np.cumsum(counts)[:-1])))
    return space.sample(mask.astype(np.int8) if mask.size == getattr(space, "n", 0) else None)


def random_action(env: gym.Env) -> Action:
    """Sample the action space. On an env from `make_env`, only the actions that its mask allows are sampled."""
    return sample_action(env.action_space, getattr(env, "mask", None))


def stack_observations(observations: Sequence[Observation]) -> Observation:
    if isinstance(observations[0], dict):
        return {key: np.array([observation[key] for observation in observations]) for key in observations[0]}
    return np.array(observations)


def copy_observation(observation: Observation) -> Observation:
    """Return a copy, because an env may write its next observation into the same array."""
    return observation.copy() if isinstance(observation, np.ndarray) else copy.deepcopy(observation)
