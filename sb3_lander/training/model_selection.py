"""Selects the policy that a run saves as model.zip, and keeps that file up to date."""

import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, override

import numpy as np

from ..config.schema import Config
from ..core.episodes import Episode
from ..core.errors import EndlessEpisodeError
from ..core.files import write_bytes
from ..core.records import ScoreStatistics, Values
from ..core.seeds import derive_start_seed
from ..core.state import unpack_state
from ..datasets.held_out import compute_action_agreement, is_within_disagreement_tolerance
from ..envs.recorder import ENDLESS_STEPS
from ..evaluation.runner import run_episodes
from ..evaluation.statistics import Evaluation
from ..storage.result import Agreement, Validation
from .candidates import Candidate

log = logging.getLogger(__name__)
_INITIAL_EPISODE_COUNT, _MIN_STEP_LIMIT = 20, 10_000


class ModelFile:
    """model.zip. Only a policy whose validation return is at least `min_return` replaces it."""

    def __init__(self, path: Path) -> None:
        self.path, self.min_return = path, -math.inf

    def write(self, content: bytes, validation_return: float = -math.inf) -> None:
        if validation_return >= self.min_return:
            write_bytes(self.path, content)

    def protect(self) -> None:
        """Ignore further calls of `write`. The final evaluation writes the selected policy when the run ends."""
        self.min_return = math.inf


class ModelSelector:
    """Selects the last policy. Subclasses evaluate each candidate, and select by the result.

    :param create_candidate: returns the current policy, serialized as a model zip
    """

    def __init__(self, create_candidate: Callable[[], Candidate], model_file: ModelFile) -> None:
        self._create_candidate, self.model_file = create_candidate, model_file
        self.history: list[Any] = []  # an entry for each evaluated policy
        self.selected_content: bytes | None = None  # the selected policy's model zip
        self.selected_step = 0

    def _select(self, candidate: Candidate, validation_return: float = -math.inf) -> None:
        self.selected_content, self.selected_step = candidate.content, candidate.step
        self.model_file.write(candidate.content, validation_return)

    def evaluate_initial_policy(self, seconds: float) -> ScoreStatistics | None:
        """Evaluate the pre-trained or loaded policy as a candidate. Return its score statistics, or None."""
        return None

    def evaluate_policy(self, seconds: float, *, is_last: bool = False) -> None:
        """Evaluate the current policy as a candidate, after `seconds` of training."""
        if is_last:
            self._select(self._create_candidate())

    def evaluate_stored_policy(self, candidate: Candidate, seconds: float, step: int, *, competes: bool) -> None:
        """Prevent a run that resumes at `step` from overwriting a newer model.zip, `candidate`, with a worse policy.

        :param competes: make `candidate` eligible for selection. An exact resume reproduces it anyway, but an inexact
            one or one with another budget does not.
        """
        if competes or candidate.step > step or not step:
            self.model_file.protect()

    def write_provisional_model(self) -> None:
        """Until a policy has been evaluated, keep a recent one in model.zip in case the run fails."""
        if not self.history and self.model_file.min_return == -math.inf:
            self.model_file.write(self._create_candidate().content)

    def get_result_fields(self) -> Values:
        return {}

    def state_dict(self) -> Values:
        return {"history": self.history, "selected_content": self.selected_content, "selected_step": self.selected_step}

    def load_state_dict(self, state: Values) -> None:
        values = unpack_state(state, "history", "selected_content", "selected_step")
        self.history, self.selected_content, self.selected_step = values


class ValidationSelector(ModelSelector):
    """Selects the policy with the highest mean return on the validation episodes, reward terms included.

    The score alone would favor a policy that ignores the terms, such as one that crosses a penalized zone.
    """

    def __init__(self, create_candidate: Callable[[], Candidate], model_file: ModelFile, config: Config) -> None:
        super().__init__(create_candidate, model_file)
        self._config, self._episode_count = config, config.evaluation.validation_episodes

    def _run_episodes(self, candidate: Candidate, episode_count: int, step_limit: int) -> Evaluation | None:
        """Return None if an episode does not end, as under an early policy in an env with no time limit."""
        start_seed = derive_start_seed(self._config.seed, "validation")
        seeds = range(start_seed, start_seed + episode_count)
        try:
            return run_episodes(candidate.policy, self._config, seeds, shaped=True, step_limit=step_limit)
        except EndlessEpisodeError:
            log.info(f"Skipping the policy of step {candidate.step:,}: an episode did not end in {step_limit:,} steps")
            return None

    def _summarize(self, candidate: Candidate, evaluation: Evaluation, seconds: float) -> Validation:
        rows = evaluation.rows[: self._episode_count]
        score, shaped_return = (
            float(np.mean([row.get(key, row["score"]) for row in rows])) for key in ("score", "shaped_return")
        )
        return Validation(step=candidate.step, seconds=seconds, score=score, shaped_return=shaped_return)

    def _record(self, candidate: Candidate, entry: Validation) -> None:
        self.history.append(entry)
        if entry["shaped_return"] >= max(earlier["shaped_return"] for earlier in self.history):
            self._select(candidate, entry["shaped_return"])

    @override
    def evaluate_initial_policy(self, seconds: float) -> ScoreStatistics | None:
        candidate, episode_count = self._create_candidate(), max(self._episode_count, _INITIAL_EPISODE_COUNT)
        if not (evaluation := self._run_episodes(candidate, episode_count, _MIN_STEP_LIMIT)):
            return None
        if self._episode_count:
            self._record(candidate, self._summarize(candidate, evaluation, seconds))
        return Evaluation(evaluation.rows[:_INITIAL_EPISODE_COUNT], evaluation.outcome_names).figures()

    @override
    def evaluate_policy(self, seconds: float, *, is_last: bool = False) -> None:
        candidate = self._create_candidate()
        step_limit = ENDLESS_STEPS if is_last else min(max(candidate.step, _MIN_STEP_LIMIT), ENDLESS_STEPS)
        if self._episode_count and (evaluation := self._run_episodes(candidate, self._episode_count, step_limit)):
            self._record(candidate, self._summarize(candidate, evaluation, seconds))
        elif is_last and not self.history:
            self._select(candidate)

    @override
    def evaluate_stored_policy(self, candidate: Candidate, seconds: float, step: int, *, competes: bool) -> None:
        if not self._episode_count:
            super().evaluate_stored_policy(candidate, seconds, step, competes=competes)
        elif evaluation := self._run_episodes(candidate, self._episode_count, ENDLESS_STEPS):
            entry = self._summarize(candidate, evaluation, seconds)
            self.model_file.min_return = entry["shaped_return"]
            if competes:
                self._record(candidate, entry)

    @override
    def get_result_fields(self) -> Values:
        return {"validation": self.history}


class HeldOutSelector(ModelSelector):
    """Without an env, selects the last policy whose action disagreement on held-out episodes is within a tolerance."""

    def __init__(
        self, create_candidate: Callable[[], Candidate], model_file: ModelFile, episodes: Sequence[Episode]
    ) -> None:
        super().__init__(create_candidate, model_file)
        self._episodes = episodes

    @override
    def evaluate_policy(self, seconds: float, *, is_last: bool = False) -> None:
        candidate = self._create_candidate()
        self.history.append(
            Agreement(step=candidate.step, agreement=compute_action_agreement(candidate.policy, self._episodes))
        )
        if is_within_disagreement_tolerance([entry["agreement"] for entry in self.history]):
            self._select(candidate)

    @override
    def get_result_fields(self) -> Values:
        return {"held_out": self.history}
