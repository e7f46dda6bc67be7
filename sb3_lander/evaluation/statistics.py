"""The scores of some episodes."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

import numpy as np

from ..core.records import ScoreStatistics, Summary, describe_statistics


@dataclass(frozen=True)
class Evaluation:
    """A row for each episode: its score, length, outcome, and the numbers that wrappers reported.

    `pandas.DataFrame(evaluation.rows)` makes a table of them.
    """

    rows: list[Summary]
    outcome_names: Sequence[str] = ()  # listed even where no episode ended so

    @override
    def __repr__(self) -> str:
        return f"Evaluation({describe_statistics(self.figures())})"

    @property
    def episodes(self) -> int:
        """The number of episodes."""
        return len(self.rows)

    @property
    def scores(self) -> np.ndarray:
        """Each episode's score."""
        return np.array([row["score"] for row in self.rows])

    @property
    def mean(self) -> float:
        """The mean score."""
        return float(self.scores.mean())

    @property
    def std(self) -> float:
        """The sample standard deviation of the scores."""
        return float(self.scores.std(ddof=1)) if self.episodes > 1 else 0.0

    def figures(self) -> ScoreStatistics:
        """Return the summary that `eval --json` prints."""
        from scipy.special import stdtrit

        interval = None
        if self.episodes > 1:
            half_width = float(stdtrit(self.episodes - 1, 0.975)) * self.std / math.sqrt(self.episodes)
            interval = [self.mean - half_width, self.mean + half_width]
        outcomes = Counter(row["outcome"] for row in self.rows if "outcome" in row)
        listed_outcomes = self.outcome_names if outcomes else ()
        metrics = dict.fromkeys(key for row in self.rows for key in row if key not in ("score", "outcome", "seed"))
        return {
            "mean": self.mean,
            "std": self.std,
            "episodes": self.episodes,
            "ci95": interval,
            "median": float(np.median(self.scores)),
            "outcomes": {name: outcomes[name] / self.episodes for name in (*listed_outcomes, *outcomes)},
            "metrics": {key: float(np.mean([row[key] for row in self.rows if key in row])) for key in metrics},
        }


def compute_paired_difference(evaluation: Evaluation, baseline: Evaluation) -> ScoreStatistics:
    """Return the statistics of the score minus the baseline's score, over the same episodes."""
    return Evaluation(
        [{"score": difference} for difference in (evaluation.scores - baseline.scores).tolist()]
    ).figures()
