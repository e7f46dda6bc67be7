"""Decides when a run writes a checkpoint, and saves and restores all of its state."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from ..core import plain_state
from ..core.errors import UserError
from ..core.migrations import check_checkpoint_settings, migrate_checkpoint
from ..core.records import Values
from ..policies.network import Weights
from ..storage.checkpoints import CheckpointFiles
from . import snapshot
from .envs import ReplayableEnv

log = logging.getLogger(__name__)
_MAX_TIME_FRACTION = 0.04


class Component(Protocol):
    """A part of the trainer whose state is stored in a checkpoint, under its name."""

    def state_dict(self) -> Values: ...

    def load_state_dict(self, state: Values) -> None: ...


class CheckpointManager:
    """Checkpoints are `interval_seconds` apart, or further if they would take more than 4% of the time."""

    def __init__(
        self,
        directory: Path,
        interval_seconds: float,
        model: BaseAlgorithm,
        envs: Sequence[ReplayableEnv],
        callbacks: Sequence[BaseCallback],
        components: Mapping[str, Component],
    ) -> None:
        self._files = CheckpointFiles(directory, getattr(model, "replay_buffer", None))
        self._interval_seconds, self._next_time = interval_seconds, 0.0
        self._model, self._envs, self._callbacks, self._components = model, envs, callbacks, components
        self._pending_context: Values | None = None  # loaded by `restore`, and applied by `finish_restore`

    def start_timer(self) -> None:
        self._next_time = time.monotonic() + self._interval_seconds

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_time

    def save(self, start_time: float) -> None:
        """Write a checkpoint and schedule the next. `start_time` is the `time.monotonic()` at which training paused."""
        state = {
            "model": snapshot.capture_model(self._model),
            "context": self._pending_context or snapshot.capture_context(self._model, self._callbacks),
            "envs": [env.state_dict() for env in self._envs],
            "components": {
                name: {key: plain_state.capture(value, name) for key, value in component.state_dict().items()}
                for name, component in self._components.items()
            },
        }
        self._files.write(self._model.num_timesteps // self._model.n_envs, state)
        now = time.monotonic()
        min_interval = (now - start_time) / _MAX_TIME_FRACTION if self._interval_seconds else 0
        self._next_time = now + max(self._interval_seconds, min_interval)

    def _load_component(self, name: str, state: Values) -> None:
        values = {key: plain_state.restore(value) for key, value in state["components"][name].items()}
        self._components[name].load_state_dict(values)

    def restore(self, algorithm_options: Values, write_model: Callable[[Weights, int], bytes]) -> bool | None:
        """Load the newest usable checkpoint. Return whether the resume is exact, or None if there is no checkpoint.

        :param algorithm_options: the config's `algorithm` section, which must match a version 2 checkpoint's copy
        :param write_model: serializes weights and their step as a model zip, to migrate a version 1 checkpoint
        """

        def convert_weights(weights: object, step: int) -> object:
            return plain_state.capture(write_model(plain_state.restore(weights), step))

        for stored_state, lost_segments in self._files.iterate_checkpoints():
            check_checkpoint_settings(stored_state, algorithm_options)
            state = migrate_checkpoint(stored_state, convert_weights)
            try:  # first, because this can reject the checkpoint
                self._load_component("episode_logger", state)
            except (UserError, FileNotFoundError) as error:  # episodes.csv lacks some of this checkpoint's episodes
                log.warning("Skipping a checkpoint: %s", error)
                continue
            is_replayed = [env.load_state_dict(saved) for env, saved in zip(self._envs, state["envs"], strict=True)]
            if not all(is_replayed):
                log.warning(
                    "The env did not repeat its episode from the seed and actions, so this resume is not exact."
                )
            snapshot.restore_model(self._model, state["model"])
            for name in self._components.keys() - {"episode_logger"}:
                self._load_component(name, state)
            self._pending_context = state["context"]
            if lost_segments:
                self._files.drop_segments(lost_segments)
            return all(is_replayed) and not lost_segments
        return None

    def finish_restore(self) -> None:
        """Restore the callbacks and the random generators, which the start of `learn` has reinitialized."""
        if self._pending_context:
            snapshot.restore_context(self._model, self._callbacks, self._pending_context)
            self._pending_context = None
