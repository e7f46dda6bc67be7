import math

import pytest

from sb3_lander.core.records import describe_score, describe_statistics


@pytest.mark.parametrize(
    ("score", "text"),
    [(285.74, "285.7"), (7.936, "7.94"), (0.855, "0.855"), (-0.000756, "-0.000756"), (0, "0.0"), (math.nan, "nan")],
)
def test_score_keeps_three_significant_digits(score, text):
    assert describe_score(score) == text


def test_interval_has_same_decimals_as_mean():
    figures = {"mean": 0.85, "std": 0.357, "episodes": 200, "ci95": [0.8002, 0.8998], "outcomes": {}}
    assert describe_statistics(figures) == "0.850 (95% interval 0.800 to 0.900, spread 0.357, 200 episodes)"
