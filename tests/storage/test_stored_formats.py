"""What a released version stored must open in every later one. Never regenerate these files; add a directory."""

import contextlib
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from sb3_lander import UserError, evaluate, export, load_policy, make_env, read_demonstrations, resume, tune
from sb3_lander.core.archives import check_format
from sb3_lander.envs.validation import load_config
from sb3_lander.reports.page import report
from sb3_lander.storage.run_directory import Run
from sb3_lander.studies.inputs import compute_fingerprint

STORED = Path(__file__).parent.parent / "stored" / "1"


@pytest.mark.parametrize("name", ["run", "run/model.zip", "policy.npz"])
def test_policies(name):
    expected = json.loads((STORED / "q_values_of_ones.json").read_text())
    np.testing.assert_allclose(load_policy(STORED / name).q_values(np.ones(8)), expected, atol=1e-6)
    assert evaluate(STORED / name, 1).rows[0]["zone_closest"] > 0


def test_demonstrations():
    (episode,) = read_demonstrations(STORED / "run" / "demonstrations.npz", make_env(STORED / "run"))
    assert episode.observations.shape == (21, 8) and episode.truncated and "zone_distance" in episode.infos[0]


def test_checkpoint_resumes(rows, caplog):
    (STORED / "run").copy("run")
    with caplog.at_level("INFO", "sb3_lander"):
        log = rows(resume("run", {"steps": 96}).episodes)
    assert "Resuming at step 48" in caplog.text
    assert len(log) == 4 and log[:2] == rows(STORED / "run" / "episodes.csv")


def test_a_run_that_was_stopped_before_its_test_is_finished():
    Run((STORED / "run").copy("run")).result_file.unlink()
    result, stored = resume("run").result, Run(STORED / "run").result
    assert result["steps"] == 48 and result["test"]["mean"] == pytest.approx(stored["test"]["mean"])


def test_a_sweep_finds_its_cells():
    (cell,) = (STORED / "study" / "cells").iterdir()
    assert cell.name == f"{compute_fingerprint(load_config(Run(cell).config))}-seed0"


@pytest.mark.parametrize("name", ["run", "study", "results.npz"])
def test_reports(name, rows):
    report([STORED / name])
    assert rows(Path("report_files/table.csv"))[0]["seeds"] == "1"


def test_a_newer_format_asks_for_an_upgrade():
    (STORED / "run").copy("run")
    run = Run(Path("run"))
    run.result_file.write_text(json.dumps(run.result | {"format_version": 99}))
    with pytest.raises(UserError, match="upgrade sb3-lander"):
        report([run])


def test_the_onnx_export_is_still_what_we_would_write(monkeypatch):
    monkeypatch.setattr("sb3_lander.exports.exporting.CHECKED_OBSERVATIONS", 20)
    stored, fresh = (onnx.load(file) for file in (STORED / "policy.onnx", export(STORED / "run", "now.onnx")))
    assert stored.metadata_props == fresh.metadata_props
    assert (stored.graph.input, stored.graph.output) == (fresh.graph.input, fresh.graph.output)
    values = (
        ReferenceEvaluator(model).run(None, {"observation": np.ones((1, 8), np.float32)}) for model in (stored, fresh)
    )
    for expected, actual in zip(*values, strict=True):
        np.testing.assert_array_equal(expected, actual)


def test_a_search_keeps_its_trials_and_its_winner():
    (STORED / "tuning").copy("tuning")
    result, stored = (
        tune("tuning/search.yaml", out="tuning/out"),
        json.loads((STORED / "tuning/out/tune.json").read_text()),
    )
    assert json.loads(Path("tuning/out/tune.json").read_text()) == stored and result["values"] == stored["values"]
    assert len(list(Path("tuning/out/cells").iterdir())) == 2


@pytest.mark.parametrize(
    ("version", "problem"), [(1, None), (2, None), (3, "upgrade"), (0, "damaged"), ("2", "damaged")]
)
def test_a_release_reads_every_version_up_to_its_own(version, problem):
    with pytest.raises(UserError, match=problem) if problem else contextlib.nullcontext():
        check_format({"format": "sb3-lander model", "format_version": version}, "model", 2)
