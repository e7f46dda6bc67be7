"""Drives one run from its start or a checkpoint: logging, validation, checkpoints and progress."""

import logging
import math
import time

from ..core.errors import RunError, UserError, describe_error
from ..core.interruption import StopRequest
from ..core.progress import ProgressCallback
from ..core.records import ScoreStatistics, Values, describe_score
from ..core.state import unpack_state
from ..extensions.protocols import ReleasesThreads
from ..policies.model_writer import get_model_weights
from ..storage.run_directory import Run
from .candidates import Candidate, CandidateFactory, load_candidate
from .checkpoint_manager import CheckpointManager
from .episode_logger import EpisodeLogger
from .model_selection import HeldOutSelector, ModelFile, ModelSelector, ValidationSelector
from .modes import EpisodeBudgetSpentError, OfflineTraining, OnlineTraining, TrainingMode
from .setup import TrainingSetup
from .weight_averaging import WeightAverager

log = logging.getLogger(__name__)
_REPORT_INTERVAL_SECONDS, _DEFAULT_VALIDATION_COUNT = 0.2, 10


class Trainer:
    """Implements `TrainingHooks`: `learn` starts the training mode, which calls `start_iteration` between rollouts."""

    def __init__(self, run: Run, setup: TrainingSetup) -> None:
        config, model, envs, callbacks, _, held_out_episodes = setup
        self.run, self.config, self.model, self.stop_request = run, config, model, StopRequest()
        self.episode_logger = EpisodeLogger(run, model, uses_tensorboard=config.tensorboard)
        self.mode: TrainingMode = (
            OfflineTraining(model)
            if config.steps == 0
            else OnlineTraining(config, model, envs, callbacks, self.episode_logger)
        )
        self._candidates, model_file = CandidateFactory(model, config), ModelFile(run.model)
        self._averager = WeightAverager(lambda: get_model_weights(model), config.evaluation.average_steps)
        self.selector = ModelSelector(self._create_candidate, model_file)
        if config.has_env:
            self.selector = ValidationSelector(self._create_candidate, model_file, config)
        elif held_out_episodes:
            self.selector = HeldOutSelector(self._create_candidate, model_file, held_out_episodes)
        self._checkpoints = CheckpointManager(
            run.checkpoints,
            config.checkpoint_seconds,
            model,
            self.mode.envs,
            callbacks,
            {
                "trainer": self,
                "episode_logger": self.episode_logger,
                "averager": self._averager,
                "selector": self.selector,
            },
        )
        self.pretrained_figures: ScoreStatistics | None = None
        self._validation_index = 0  # the number of validation intervals that have elapsed
        self._is_restored = False

    def state_dict(self) -> Values:
        return {"pretrained_figures": self.pretrained_figures, "validation_index": self._validation_index}

    def load_state_dict(self, state: Values) -> None:
        self.pretrained_figures, self._validation_index = unpack_state(state, *self.state_dict())
        self._is_restored = True

    def _create_candidate(self) -> Candidate:
        if isinstance(self.model, ReleasesThreads):  # evaluation forks only a process that has no other thread
            self.model.release_threads()
        return self._candidates.make(self._averager.get_weights(), self.mode.get_step())

    def restore(self, *, has_same_budget: bool) -> None:
        """Load a checkpoint. Without one, an unfinished run starts over and gives the same result.

        :param has_same_budget: False if `steps` or `episodes` changed, which changes the schedules
        """
        is_exact = self._checkpoints.restore(self.config.algorithm, self._candidates.serialize_raw_weights)
        if is_exact is not None:
            log.info(f"Resuming at {self.mode.unit} {self.mode.get_step():,}")
        elif self.run.is_finished():
            raise UserError(
                f"{self.run.path} has no usable checkpoint to extend; train {self.run.config} with the new budget"
            )
        else:
            log.info("There is no usable checkpoint, so training starts over")
        if self.run.is_finished():  # model.zip must match result.json until the extended run replaces both
            self.selector.model_file.protect()
        else:
            self._evaluate_stored_model(competes=is_exact is False or not has_same_budget)

    def _evaluate_stored_model(self, *, competes: bool) -> None:
        """Handle a model.zip that is not the checkpoint's selection: it was written later, or it is damaged."""
        path, selected_content = self.run.model, self.selector.selected_content
        if not path.is_file() or (content := path.read_bytes()) == selected_content:
            return
        try:
            candidate = load_candidate(content, self.config)
        except Exception as error:
            log.warning("%s is damaged, and will be replaced: %s", path, describe_error(error))
            if selected_content:
                self.selector.model_file.write(selected_content)
        else:
            seconds, step = self.episode_logger.seconds, self.mode.get_step()
            self.selector.evaluate_stored_policy(candidate, seconds, step, competes=competes)

    def learn(self, report_progress: ProgressCallback) -> None:
        self._report_progress = report_progress
        self.episode_logger.create_files()
        self.stop_request.is_deferred = True  # a signal now waits for the checkpoint in `start_iteration`
        is_between_iterations = self.mode.learn(self)
        self._check_loss()
        history = self.selector.history
        if not history or history[-1]["step"] != self.mode.get_step():
            self.selector.evaluate_policy(self.episode_logger.seconds, is_last=True)
        if is_between_iterations:
            self._save_checkpoint()
        else:  # a callback stopped training within a rollout, where the state is not consistent
            self.episode_logger.flush()
        self.stop_request.is_deferred = False
        if self.stop_request.is_requested:
            raise KeyboardInterrupt

    def evaluate_initial_policy(self) -> None:
        if (self.config.demos or self.config.init_from) and not self._is_restored:
            figures = self.selector.evaluate_initial_policy(self.episode_logger.seconds)
            self.pretrained_figures = figures if self.config.demos else None

    def start_training(self) -> None:
        self.selector.write_provisional_model()
        self._checkpoints.start_timer()
        self._next_report_time = self._start_time = time.monotonic()
        self._start_step = self.mode.get_step()

    def start_iteration(self, fraction_done: float) -> None:
        step, evaluation = self.mode.get_step(), self.config.evaluation
        self._checkpoints.finish_restore()
        self._check_loss()
        self.episode_logger.record_progress(step, fraction_done)
        if self.config.episodes and len(self.episode_logger) >= self.config.episodes:
            raise EpisodeBudgetSpentError
        self._averager.update(step)

        index = step // evaluation.every if evaluation.every else int(_DEFAULT_VALIDATION_COUNT * fraction_done)
        if index > self._validation_index and step >= evaluation.start and evaluation.validation_episodes:
            self.selector.evaluate_policy(self.episode_logger.seconds)
        self._validation_index = index

        if (is_stopping := self.stop_request.is_requested) or self._checkpoints.is_due():
            self._save_checkpoint()
            if is_stopping:
                raise KeyboardInterrupt
        if (now := time.monotonic()) >= self._next_report_time:
            self._next_report_time = now + _REPORT_INTERVAL_SECONDS
            self._report_progress(fraction_done, self._describe_status(step, now))

    def _describe_status(self, step: int, now: float) -> str:
        rate, scores = (step - self._start_step) / max(now - self._start_time, 1e-9), self.episode_logger.recent_scores
        score_text = f"  recent score {describe_score(sum(scores) / len(scores))}" if scores else ""
        return f"{self.mode.unit} {step:,}{score_text}  {rate:,.0f} {self.mode.unit}s/s"

    def _check_loss(self) -> None:
        values = self.model.logger.name_to_value
        if not math.isfinite(sum(values.get(f"train/{name}", 0) for name in ("loss", "value_loss", "critic_loss"))):
            raise RunError("the loss is not finite; lower learning_rate")

    def _save_checkpoint(self) -> None:
        start_time = time.monotonic()
        self.episode_logger.flush()
        self.selector.write_provisional_model()
        self._checkpoints.save(start_time)
