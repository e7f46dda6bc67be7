import json
from pathlib import Path

import numpy as np
import pytest

from sb3_lander import UserError, train
from sb3_lander.reports.figures import can_draw_labels, plot_trajectories
from sb3_lander.reports.page import report
from sb3_lander.reports.records import Record, Setting, read_settings
from sb3_lander.reports.statistics import compute_table_row, count_episodes_to_score
from sb3_lander.storage.episode_log import escape_csv_value


def make_record(test_scores, training_scores=(0, 2)):
    summary = {
        "seed": 0,
        "solved_score": 200,
        "teacher": None,
        "training_seconds": 1,
        "terms": {},
        "test": {"outcomes": {}, "metrics": {}},
    }
    return Record(summary, {"test": np.array(test_scores, float), "score": np.array(training_scores, float)})


def test_solving_requires_100_consecutive_episodes():
    assert count_episodes_to_score(make_record([], [0] * 50 + [250] * 100), 200) == 130  # 80 x 250 / 100
    assert count_episodes_to_score(make_record([], [300] * 99), 200) == np.inf


def test_seed_and_episode_intervals_are_independent():
    by_seed = compute_table_row(Setting("", "", [make_record([mean] * 50) for mean in (0, 10, 20, 1000)]))
    assert by_seed["reward_iqm"] == by_seed["episodes_low"] == by_seed["episodes_high"] == 15
    assert by_seed["seeds_low"] < 10 and by_seed["seeds_high"] > 100
    by_episode = compute_table_row(Setting("", "", [make_record([-10, 10] * 50)] * 2))
    assert by_episode["seeds_low"] == by_episode["seeds_high"] == 0
    assert by_episode["episodes_high"] == pytest.approx(1.96 * 10 / 200**0.5, rel=0.15)
    assert by_episode["stability"] == pytest.approx(2**0.5) and by_episode["speed"] is None


def test_trajectory_plot_limits_cover_paths_and_outlines():
    def get_x_limits(x, outlines):
        trajectories = [{"path": [[0, 9], [x, 0]], "outlines": outlines}]
        run = Record({"trajectories": trajectories, "scene": {"width": (-5, 5)}}, {})
        return plot_trajectories([Setting("", "", [run])]).axes[0].get_xlim()

    assert get_x_limits(1, []) == (-5, 5)
    assert get_x_limits(7, []) == (-7, 7)
    assert get_x_limits(1, [[[-8, 6], [-7, 6], [-7, 7]]]) == (-8, 8)


def test_seeds_form_one_setting_and_results_file_reproduces_page(tiny, rows):
    report([train(tiny, seed=seed) for seed in (0, 1)])
    (row,) = rows(Path("report_files/table.csv"))
    assert row["seeds"] == "2"
    figure_names = {file.stem.removeprefix("1-runs-") for file in Path("report_files").glob("*.png")}
    assert figure_names == {"learning_curves", "violins", "diagnostics", "flight_paths"}
    assert report(["report_files/results.npz"], "again.html").page.read_text() == Path("report.html").read_text()


def test_read_settings_includes_every_run_once(root, write):
    def copy_stored(name, kind="run", seed=0):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        (root / "tests" / "stored" / "1" / kind).copy(name)
        if seed:
            (config := Path(name, "config.yaml")).write_text(config.read_text().replace("seed: 0", f"seed: {seed}"))
        return Path(name)

    copy_stored("a/run"), copy_stored("a/same"), copy_stored("a/seed", seed=1)
    (copy_stored("a/stopped", seed=2) / "result.json").unlink()
    (copy_stored("b/run") / "test_episodes.csv").write_text("score\n5\n")
    copy_stored("a/study", "study"), copy_stored("b/study", "study")
    write("a/no run/config.yaml", "extends: quick")
    settings = read_settings([Path("a"), Path("a/study"), Path("b")])
    assert [setting.group.split(":")[0] for setting in settings] == ["a/study", "b/study", "runs", "runs"]
    assert [(setting.label, len(setting.runs), setting.missing) for setting in settings[2:]] == [
        ("a/run and 2 more", 2, ["a/stopped: not finished"]),
        ("b/run", 1, []),
    ]


@pytest.mark.parametrize(
    ("label", "count", "fits"),
    [("paper/initial_no_fly", 5, True), ("0.0001, 0.995, [128, 128]", 10, False), ("\u6708", 1, False)],
)
def test_can_draw_labels_rejects_long_or_unsupported_text(label, count, fits):
    assert can_draw_labels([Setting("", label)] * count) == fits


def test_report_deletes_stale_figures(root):
    report([root / "tests" / "stored" / "1" / "study"])
    report([root / "tests" / "stored" / "1" / "run"])
    assert {file.name.split("-")[1] for file in Path("report_files").glob("*.png")} == {"runs"}


@pytest.mark.parametrize("name", ["report_files", "report_files/table.csv", "report_files/results.npz", "report.html"])
def test_report_refuses_to_overwrite_user_file(name, root, write):
    file = write(name, content := 'my notes on <meta name="generator" content="sb3-lander">')
    with pytest.raises(UserError, match=f"{name} exists and .* choose another --out"):
        report([root / "tests" / "stored" / "1" / "run"])
    assert [path.resolve() for path in Path().rglob("*") if path.is_file()] == [file]
    assert file.read_text() == content


def test_report_replaces_only_own_figures(root, write):
    runs = [root / "tests" / "stored" / "1" / "run"]
    report(runs).page.unlink()
    figure = next(Path("report_files").glob("*violins.png"))
    user_files = [
        figure.copy(figure.with_stem(f"{figure.stem} for slides")),
        write("report_files/2-my-violins.png", "a"),
    ]
    report(runs)
    assert all(map(Path.exists, user_files))
    figure.write_text("annotated")
    with pytest.raises(UserError, match=r"violins\.png exists and was not written by `report`"):
        report(runs)
    assert figure.read_text() == "annotated"


@pytest.mark.parametrize(
    ("text", "is_escaped"), [("-10", False), ("-1e-05", False), ("a-1", False), ("-1+A1", True), (" =1", True)]
)
def test_only_spreadsheet_formulas_are_escaped(text, is_escaped):
    assert escape_csv_value(text) == "'" * is_escaped + text


def test_labels_are_escaped_in_html_and_csv(root, rows):
    (root / "tests" / "stored" / "1" / "study").copy("study")
    index = json.loads(Path("study/study.json").read_text())
    index["settings"][0] |= {"group": "../<script>alert(1)</script>", "label": r"=HYPERLINK(1) $\broken{$"}
    Path("study/study.json").write_text(json.dumps(index))
    page = report(["study"]).page.read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page and "://" not in page
    assert rows(Path("report_files/table.csv"))[0]["setting"].startswith("'=")


def test_report_refuses_to_overwrite_other_html(lander_run, write):
    with pytest.raises(UserError, match=r"index\.html exists and is not a report"):
        report([lander_run], write("index.html", "user content"))
    assert Path("index.html").read_text() == "user content"
