"""The interface of a trained policy."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ..core.episodes import Observation
from ..core.errors import UserError, as_user_error
from ..core.records import Task
from .spaces import Space, describe_space, find_space_mismatch


class HasSpaces(Protocol):
    """An env or a model."""

    @property
    def observation_space(self) -> object: ...
    @property
    def action_space(self) -> object: ...


class Policy(Protocol):
    """A trained policy with SB3's `predict` signature. It takes the env's observations as they are."""

    observation_space: Space
    action_space: Space
    takes_masks: bool = False  # it was trained with action masks
    task: Task | None = None  # the env and wrappers it was trained on, if the file records them
    source_file: Path | None = None  # the file that `load_policy` read
    observation_names: list[str] | None = None  # the observation's columns in order, if it learned from a log

    def predict(
        self,
        observation: Observation,
        state: object = None,
        episode_start: object = None,
        deterministic: bool = True,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, None]:
        """Return the action for one observation, or the actions for a batch. A Q-network is always greedy.

        `action_masks` says which actions are allowed, as the env gives it. A policy with `observation_names` also
        takes a mapping or a DataFrame with those names.
        """
        ...

    def q_values(self, observation: Observation) -> np.ndarray:
        """Return each action's Q-value, for one observation or a batch. An actor-critic returns its logits."""
        ...

    def act(self, observations: Observation, action_masks: np.ndarray | None = None) -> np.ndarray:
        """Return the greedy action or actions, without `predict`'s state."""
        return self.predict(observations, action_masks=action_masks)[0]

    def select_named_values(self, observation: Observation) -> Observation:
        """Turn a mapping or a DataFrame into an array in the order of `observation_names`. Other input is unchanged."""
        if not self.observation_names:
            return observation
        if isinstance(observation, list) and observation and isinstance(observation[0], Mapping):
            return np.stack([self.select_named_values(row) for row in observation])
        if not (hasattr(observation, "keys") or hasattr(observation, "columns")):
            return observation
        names: Any = getattr(observation, "column_names", observation)  # `in` fails on an Arrow table
        columns = []
        for name in self.observation_names:
            vector_name, _, index = name.removesuffix("]").rpartition("[")
            if name in names:
                with as_user_error(f"the observation's `{name}`"):
                    columns.append(np.asarray(observation[name], float))
            elif index.isdecimal() and vector_name in names:
                with as_user_error(f"the observation's `{name}`"):
                    columns.append(np.asarray(list(observation[vector_name]), float)[..., int(index)])
            else:
                raise UserError(f"the observation has no `{name}`; it needs {', '.join(self.observation_names):.300}")
        if len(shapes := {column.shape for column in columns}) > 1:
            raise UserError(f"the observation's values must be all numbers or all of one length, got {sorted(shapes)}")
        return np.stack(columns, -1)

    def mismatch(self, env: HasSpaces) -> str | None:
        """Return the reason why the policy does not match the env's spaces, or None."""
        observations = find_space_mismatch("observation", self.observation_space, describe_space(env.observation_space))
        return observations or find_space_mismatch(
            "action", self.action_space, describe_space(env.action_space, with_bounds=True)
        )
