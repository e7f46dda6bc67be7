"""The statistics behind docs/paper.md, and the page's agreement with the committed results."""

import math
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from benchmarks import paper
from benchmarks.paper import claims
from benchmarks.paper.estimates import NOT_REPRODUCED, REPRODUCED, UNDECIDED, Estimate, estimate_mean
from sb3_lander.reports.records import Record, Setting


@pytest.mark.parametrize("seed", range(5))
def test_intervals_match_scipy_t_tests(seed):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(270, 5, 3), rng.normal(250, 30, 5)
    assert estimate_mean(first)[1:] == pytest.approx(stats.ttest_1samp(first, 0).confidence_interval())
    welch = stats.ttest_ind(first, second, equal_var=False)
    assert estimate_mean(first, -second)[1:] == pytest.approx(welch.confidence_interval())


@pytest.mark.parametrize(
    ("claim", "verdict"),
    [
        ((0, math.inf), REPRODUCED),
        ((0, 4), REPRODUCED),
        ((2, math.inf), UNDECIDED),
        ((1.5, 2.5), UNDECIDED),
        ((4, math.inf), NOT_REPRODUCED),
        ((-math.inf, 0), NOT_REPRODUCED),
    ],
)
def test_verdict_requires_entire_interval(claim, verdict):
    assert Estimate(2, 1, 3).check_claim(*claim) == verdict


def test_committed_results_contain_all_seeds():
    for axis, settings in claims.read_study(paper.RESULTS_PATH).items():
        for label, setting in settings.items():
            seeds = range(200, 210) if label == "lander" else range(100, 110)
            assert [run.summary["seed"] for run in setting.runs] == list(seeds if axis == claims.MAIN else range(3))


@pytest.mark.parametrize(
    ("alternatives", "deciding", "verdict"),
    [
        ({"4": 100, "8": 200}, "8", REPRODUCED),
        ({"4": 100, "8": 250}, "8", UNDECIDED),
        ({"4": 280, "8": 250}, "4", NOT_REPRODUCED),
    ],
)
def test_best_value_must_exceed_all_alternatives(alternatives, deciding, verdict):
    def make_setting(mean):
        return Setting("", "", [Record({}, {"test": np.array([mean + offset])}) for offset in (-1, 0, 1)])

    row = claims._check_best_value(
        "batch_size", {label: make_setting(mean) for label, mean in (alternatives | {"32": 250}).items()}
    )
    assert (row[1], row[3]) == (f"score, 32 minus {deciding}", verdict)


def test_page_tables_match_committed_results():
    page = (Path(__file__).parent.parent / "docs" / "paper.md").read_text(encoding="utf-8")
    for table in paper.format_tables(claims.read_study(paper.RESULTS_PATH)):
        assert table in page
