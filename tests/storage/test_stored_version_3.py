"""Files written by release 0.3.0, in `tests/stored/3`. Never regenerate them.

The original code of `run` no longer exists. `state` holds the trust markers of the user who trained it.
"""

from pathlib import Path

import numpy as np
import pytest

from sb3_lander import UserError, evaluate, load_policy, resume
from sb3_lander.reports.page import report

STORED = Path(__file__).parent.parent / "stored" / "3"


def test_run_opens_and_resumes_from_its_copies(monkeypatch, caplog):
    monkeypatch.setenv("XDG_STATE_HOME", str((STORED / "state").copy("state").resolve()))
    run = (STORED / "run").copy("run")
    assert evaluate(run).mean == 6
    with caplog.at_level("INFO"):
        result = resume(run, {"steps": 320}).result
    assert "Resuming at step 256" in caplog.text
    assert (result["steps"], result["test"]["mean"]) == (320, 6)


def test_other_user_must_name_the_copy():
    run = (STORED / "run").copy("run")
    with pytest.raises(UserError, match=r"--set env\.id=.*run/code/env\.id/project/guess\.py:Guess"):
        evaluate(run)
    assert evaluate(run, overrides={"env.id": "run/code/env.id/project/guess.py:Guess"}).mean == 6


def test_model_with_a_plugin_network():
    policy = load_policy(STORED / "own_network.zip", overrides={"plugins": [str(STORED.parent / "2/own_network.py")]})
    np.testing.assert_allclose(policy.q_values(np.ones(4)), [0.06433105, -0.236471], atol=1e-6)


def test_results_file_gives_its_table_and_trajectories(rows):
    report([STORED / "results.npz"])
    (row,) = rows(Path("report_files/table.csv"))
    assert float(row["reward_mean"]) == pytest.approx(-198.45175)
    assert Path("report_files/1-runs-flight_paths.png").exists()
