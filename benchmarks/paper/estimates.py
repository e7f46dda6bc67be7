"""Means over seeds with their 95% intervals, and the verdict that an interval gives on a claim."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

REPRODUCED, NOT_REPRODUCED, UNDECIDED = "reproduced", "not reproduced", "inconclusive"


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:,.0f} ({self.low:,.0f} to {self.high:,.0f})"

    def check_claim(self, lower_bound: float = -math.inf, upper_bound: float = math.inf) -> str:
        """Return the verdict on the claim `lower_bound <= true mean <= upper_bound`."""
        if lower_bound <= self.low and self.high <= upper_bound:
            return REPRODUCED
        return NOT_REPRODUCED if self.high < lower_bound or self.low > upper_bound else UNDECIDED


def estimate_mean(*samples: Sequence[float]) -> Estimate:
    """Return the sum of the samples' means, with Welch's interval. Negate a sample to subtract it."""
    mean = float(sum(map(np.mean, samples)))
    variances = np.array([np.var(sample, ddof=1) / len(sample) for sample in samples])
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / [len(sample) - 1 for sample in samples]).sum()
    half_width = float(stats.t.ppf(0.975, degrees_of_freedom) * math.sqrt(variances.sum()))
    return Estimate(mean, mean - half_width, mean + half_width)
