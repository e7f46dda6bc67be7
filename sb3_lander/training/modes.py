"""Online and offline training: how each drives the algorithm, and what it counts."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol, override

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from ..config.schema import Config
from ..core.episodes import SUMMARY_KEY
from ..core.records import Summary, Values
from ..extensions.protocols import LearnsOffline
from .envs import ReplayableEnv
from .episode_logger import EpisodeLogger


class EpisodeBudgetSpentError(Exception):
    """Exits SB3's `learn` between rollouts. If a callback returned False, the last env step would not be stored."""


class TrainingHooks(Protocol):
    """The trainer's methods that a mode calls. An iteration is one rollout and its updates, or 16 offline updates.

    When `start_iteration` is called, the model, the replay buffer and the envs are consistent, so it can checkpoint.
    """

    def evaluate_initial_policy(self) -> None: ...

    def start_training(self) -> None: ...

    def start_iteration(self, fraction_done: float) -> None: ...


class TrainingMode(Protocol):
    """`unit` names what `get_step` counts: env steps or updates. `envs` are the training envs, if any."""

    unit: str
    envs: Sequence[ReplayableEnv]

    def get_step(self) -> int: ...

    def learn(self, hooks: TrainingHooks) -> bool:
        """Train until the budget is spent. Return False if a callback stopped training within an iteration."""

    def get_result_fields(self) -> Values: ...


class OfflineTraining:
    unit = "update"
    envs: Sequence[ReplayableEnv] = ()

    def __init__(self, model: BaseAlgorithm) -> None:
        self._model = model

    def get_step(self) -> int:
        return self._model._n_updates

    def learn(self, hooks: TrainingHooks) -> bool:
        assert isinstance(self._model, LearnsOffline)
        hooks.start_training()
        self._model.learn_offline(hooks.start_iteration)
        return True

    def get_result_fields(self) -> Values:
        return {"updates": self.get_step(), "held_out": []}


class OnlineTraining:
    unit = "step"

    def __init__(
        self,
        config: Config,
        model: BaseAlgorithm,
        envs: Sequence[ReplayableEnv],
        callbacks: Sequence[BaseCallback],
        episode_logger: EpisodeLogger,
    ) -> None:
        self._config, self._model, self._callbacks, self._episode_logger = config, model, callbacks, episode_logger
        self.envs = envs

    def get_step(self) -> int:
        return self._model.num_timesteps

    def _compute_fraction_done(self) -> float:
        step_fraction = self.get_step() / (self._config.steps or math.inf)
        return min(max(step_fraction, len(self._episode_logger) / (self._config.episodes or math.inf)), 1.0)

    def _update_progress(self, num_timesteps: int, total_timesteps: int) -> None:
        self._model._current_progress_remaining = 1 - self._compute_fraction_done()

    def learn(self, hooks: TrainingHooks) -> bool:
        model, config = self._model, self._config

        def start_training() -> None:
            hooks.evaluate_initial_policy()
            hooks.start_training()

        def end_episode(env_index: int, summary: Summary) -> None:
            self._episode_logger.add_episode(model.num_timesteps, summary, *self.envs[env_index].last_episode)

        if config.steps is None:  # the budget is in episodes, so SB3's schedules must follow the episode count
            model._update_current_progress_remaining = self._update_progress  # type: ignore[method-assign]
        adapter = _CallbackAdapter(
            start_training, lambda: hooks.start_iteration(self._compute_fraction_done()), end_episode
        )
        # Without `steps`, the total is unreachable, and EpisodeBudgetSpentError ends training.
        remaining_steps = max((config.steps or 1 << 62) - model.num_timesteps, 0)
        try:
            callback = [adapter, *self._callbacks] if self._callbacks else adapter
            model.learn(remaining_steps, callback, reset_num_timesteps=model._last_obs is None)
        except EpisodeBudgetSpentError:
            for plugin_callback in self._callbacks:
                plugin_callback.on_training_end()
        return not adapter.is_in_rollout

    def get_result_fields(self) -> Values:
        return {}


class _CallbackAdapter(BaseCallback):
    """Forwards SB3's events to plain functions."""

    def __init__(
        self,
        start_training: Callable[[], None],
        start_rollout: Callable[[], None],
        end_episode: Callable[[int, Summary], None],
    ) -> None:
        super().__init__()
        self._start_training, self._start_rollout, self._end_episode = start_training, start_rollout, end_episode
        self.is_in_rollout = False

    @override
    def _on_training_start(self) -> None:
        self._start_training()

    @override
    def _on_rollout_start(self) -> None:
        self._start_rollout()
        self.is_in_rollout = True

    @override
    def _on_rollout_end(self) -> None:
        self.is_in_rollout = False

    @override
    def _on_step(self) -> bool:
        for env_index, info in enumerate(self.locals["infos"]):
            if SUMMARY_KEY in info:
                self._end_episode(env_index, info[SUMMARY_KEY])
        return True
