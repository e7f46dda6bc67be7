"""Records a run's training episodes in episodes.csv, and its losses and value estimates in progress.csv."""

import time
from collections import deque

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from ..core.episodes import Observation, stack_observations
from ..core.records import Summary, Values
from ..core.seeds import isolate_global_generators
from ..core.state import unpack_state
from ..storage.episode_log import EpisodeLog, write_table
from ..storage.run_directory import Run

_PROGRESS_ROW_COUNT, _EPISODES_PER_PROGRESS_ROW, _RECENT_EPISODE_COUNT = 100, 32, 100


@torch.no_grad()
def _estimate_value(model: BaseAlgorithm, observations: Observation) -> float | None:
    """Return the mean of the highest Q-value, or of the critic's value, in reward units."""
    policy, normalizer = model.policy, model.get_vec_normalize_env()
    policy.set_training_mode(False)
    tensor, _ = policy.obs_to_tensor(normalizer.normalize_obs(observations) if normalizer else observations)
    modules = dict(policy.named_children())
    if q_net := modules.get("q_net"):
        values = q_net(tensor).amax(-1)
    elif (critic := modules.get("critic")) and (actor := modules.get("actor")):
        values = critic(tensor, actor._predict(tensor, deterministic=True))[0]  # type: ignore[operator]
    elif type(policy).__module__.startswith("stable_baselines3.") and "value_net" in modules:
        values = policy.predict_values(tensor)  # type: ignore[operator]
    else:
        return None
    reward_scale = np.sqrt(normalizer.ret_rms.var) if normalizer and normalizer.norm_reward else 1
    return float(reward_scale * float(values.mean()))


class EpisodeLogger:
    """Its length is the number of finished training episodes."""

    def __init__(self, run: Run, model: BaseAlgorithm, *, uses_tensorboard: bool) -> None:
        self._run, self._model, self._uses_tensorboard = run, model, uses_tensorboard
        self._table, self._start_time = EpisodeLog(run.episodes), time.monotonic()
        self.recent_scores: deque[float] = deque(maxlen=_RECENT_EPISODE_COUNT)
        self.progress_rows: list[Values] = []
        self._progress_index = 0
        # The first observation and the discounted return of each episode since the last progress row.
        self._pending_episodes: deque[tuple[Observation, float]] = deque(maxlen=_EPISODES_PER_PROGRESS_ROW)

    def __len__(self) -> int:
        return len(self._table)

    @property
    def seconds(self) -> float:
        """The training time so far, including that before a resume."""
        return round(time.monotonic() - self._start_time, 3)

    def create_files(self) -> None:
        if not self._table.flushed_row_count:
            self._table.truncate_rows(0, self._table.columns)

    def add_episode(
        self, step: int, summary: Summary, first_observation: Observation, discounted_return: float
    ) -> None:
        self._table.add({"step": step, "seconds": self.seconds, **summary})
        self.recent_scores.append(summary["score"])
        self._pending_episodes.append((first_observation, discounted_return))
        for key, value in summary.items() if self._uses_tensorboard else ():
            if key != "outcome":
                self._model.logger.record_mean(f"episode/{key}", value)

    def record_progress(self, step: int, fraction_done: float) -> None:
        """Add a row to the progress table each time that another 1% of the run is done."""
        if (index := int(fraction_done * _PROGRESS_ROW_COUNT)) == self._progress_index:
            return
        model, row = self._model, dict[str, float]()
        for name, value in model.logger.name_to_value.items():
            if name.startswith("train/") and "loss" in name:
                row[name.removeprefix("train/")] = value
        if hasattr(model, "exploration_rate") and model.num_timesteps:
            row["epsilon"] = model.exploration_rate
        if self._pending_episodes:
            observations, returns = zip(*self._pending_episodes, strict=True)
            row["return"] = float(np.mean(returns))
            with isolate_global_generators():
                if (estimate := _estimate_value(model, stack_observations(observations))) is not None:
                    row["value"] = estimate
        self.progress_rows.append({"step": step} | {key: float(f"{float(value):.5g}") for key, value in row.items()})
        self._progress_index = index
        self._pending_episodes.clear()

    def flush(self) -> None:
        self._table.flush()
        write_table(self._run.progress, self.progress_rows)

    def state_dict(self) -> Values:
        """Call `flush` first."""
        return {
            "episode_count": self._table.flushed_row_count,
            "columns": self._table.columns,
            "seconds": self.seconds,
            "recent_scores": self.recent_scores,
            "progress_rows": self.progress_rows,
            "progress_index": self._progress_index,
            "pending_episodes": self._pending_episodes,
        }

    def load_state_dict(self, state: Values) -> None:
        """Truncate episodes.csv to the stored episode count. Raise an error, and change nothing, if it is shorter."""
        episode_count, columns, seconds, *values = unpack_state(state, *self.state_dict())
        self._table.truncate_rows(episode_count, columns)
        self.recent_scores, self.progress_rows, self._progress_index, pending_episodes = values
        self._pending_episodes = deque(pending_episodes, _EPISODES_PER_PROGRESS_ROW)
        self._start_time = time.monotonic() - seconds
