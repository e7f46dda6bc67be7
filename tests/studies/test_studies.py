import contextlib
import json
import os
import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import yaml

from sb3_lander import RunError, UserError, sweep, train
from sb3_lander.envs.validation import load_config
from sb3_lander.extensions import registry
from sb3_lander.storage.run_directory import Run
from sb3_lander.storage.study_directory import lock_study_directory, write_index
from sb3_lander.studies.study import Setting, Study
from sb3_lander.studies.tune import tune
from sb3_lander.studies.workers import WorkerPool

FAULTY_PLUGIN = """
    import os
    from sb3_lander import hookimpl

    class FaultyTerm:
        def __init__(self, *, fault: str = "none"):
            self.fault, self.count = os.environ.get("PLUGIN_FAULT", fault), 0

        def __call__(self, step):
            self.count += 1
            if self.count == 200 and self.fault == "exit":
                os._exit(1)
            return 1 / (self.count != 200 or self.fault != "raise")

    @hookimpl
    def register_reward_terms():
        return {"faulty": FaultyTerm}
"""


@pytest.fixture
def write_study(tiny, write):
    write("faulty.py", FAULTY_PLUGIN)
    write("base.yaml", yaml.dump(tiny | {"plugins": ["faulty.py"], "rewards": {"faulty": {"weight": 0.1}}}))
    return lambda **keys: write("study.yaml", yaml.dump({"base": "base.yaml"} | keys))


def list_runs(directory):
    return [Run(path) for path in sorted(Path(directory).glob("cells/[!.]*"))]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_grid_and_axes_expand_and_deduplicate_runs(write_study):
    values = {"algorithm.gamma": [0.9, 0.99], "algorithm.batch_size": [8, 16, 32]}
    for kind, setting_count, run_count in ("grid", 6, 12), ("axes", 5, 8):
        settings = list(Study(write_study(seeds=2, **{kind: values})).generate_settings())
        assert (len(settings), len({name for setting in settings for name in setting.run_configs})) == (
            setting_count,
            run_count,
        )


def test_nested_set_merges_like_extends(write_study, write):
    overrides = {"env": {"n_envs": 3}, "rewards": {"faulty": {"fault": "exit"}}, "algorithm": {"gamma": 0.5}}
    (setting,) = Study(write_study(set=overrides)).generate_settings()
    extended = load_config(write("child.yaml", yaml.dump({"extends": "base.yaml"} | overrides)))
    assert setting.config.to_dict() == extended.to_dict() and setting.config.env.max_episode_steps == 120


def test_varied_section_does_not_overwrite_varied_child_key(write):
    file = write("study.yaml", "{base: tabular, grid: {algorithm.gamma: [0.5, 0.9], algorithm: [{name: q_learning}]}}")
    settings = list(Study(file, ["seeds=2"]).generate_settings())
    assert [(setting.config.algorithm["gamma"], setting.seeds) for setting in settings] == [
        (0.5, [0, 1]),
        (0.9, [0, 1]),
    ]


def test_included_studies_with_same_group_get_prefixes(write_study, write):
    write("other.yaml", write_study(grid={"algorithm.gamma": [0.9]}).read_text() + "set: {steps: 50}")
    groups = [
        setting.group for setting in Study(write("both.yaml", "include: [study.yaml, other.yaml]")).generate_settings()
    ]
    assert groups == ["study.yaml: algorithm.gamma", "other.yaml: algorithm.gamma"]


def test_fingerprint_depends_on_file_content_not_path(tiny, write, root, lander_run):
    def get_run_names(directory, model, plugin=FAULTY_PLUGIN):
        write(f"{directory}/faulty.py", plugin)
        model.copy(f"{directory}/start.zip")
        config = write(f"{directory}/base.yaml", yaml.dump(tiny | {"plugins": ["faulty.py"], "init_from": "start"}))
        return list(Setting("", "", load_config(config), [0]).run_configs)

    first = get_run_names("original", lander_run.model)
    assert get_run_names("moved", lander_run.model) == first
    assert get_run_names("original", root / "tests" / "stored" / "1" / "run" / "model.zip") != first
    assert get_run_names("original", lander_run.model, FAULTY_PLUGIN.replace("200", "300")) != first


def test_paper_study_has_45_settings_and_5_main_configs():
    settings = list(Study("paper/study").generate_settings())
    assert len({name for setting in settings for name in setting.run_configs}) == 45 * 3 + 5 * 10


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"grid": {"algorithm.gamma": [0.5, 2]}}, r"study\.yaml, line \d+: algorithm\.gamma"),
        ({"grid": {"steps": [1]}, "axes": {"steps": [1]}}, r"only one of .*, got \['grid', 'axes'\]"),
        ({"set": {"demos.file.path": "absent.npz"}}, r"absent\.npz.* does not exist"),
        ({"gird": {}}, "did you mean `grid`"),
        ({"steps": 10}, "steps: in a study, a config key must be under `set`"),
        ({"extends": "quick"}, "name its config with `base`"),
        ({"seeds": 0}, r"(?s)seeds.*greater than 0"),
        ({"grid": {"algorithm": {"gamma": [0.9]}}}, "`algorithm` must be a list, .* use dotted paths"),
        ({"search": {"algorithm.gamma": {"low": 1, "high": 0}}}, "below high, got low=1 and high=0"),
        ({"search": {"algorithm.gamma": {"low": 0, "high": 1, "log": True}}}, "above 0 when log is true, got low=0"),
        ({"set": {"seed": 1}}, "cannot set or vary `seed`"),
        ({"base": []}, "exactly one of `base`"),
        ({"set": {"algorithm.gamma": 0.5}, "grid": {"algorithm": [{"name": "a2c"}]}}, "gamma is overwritten"),
        ({"set": {"algorithm": {"gamma": 0.5}}, "axes": {"algorithm": [{"name": "a2c"}]}}, "gamma is overwritten"),
        ({"grid": {key: list(range(100)) for key in "abc"}}, "has 1,000,000 runs, but the limit is 20,000"),
        ({"base": [], "include": ["study.yaml"]}, "`include` forms a cycle"),
    ],
)
def test_invalid_study_is_rejected_before_any_run(keys, message, write_study):
    with pytest.raises(UserError, match=message):
        sweep(write_study(**keys), out="out")
    assert not Path("out").exists()


def test_failed_runs_are_recorded_and_others_match_standalone_runs(write_study, outcome):
    with pytest.raises(RunError, match="2 of 3 runs failed"):
        sweep(write_study(grid={"rewards.faulty.fault": ["exit", "raise", "none"]}), out="out", jobs=1)
    crash, exception = json.loads(Path("out/study.json").read_text())["failures"].values()
    assert "worker process died" in crash and "rewards.faulty" in exception
    assert "ZeroDivisionError" in Path("out/report.html").read_text()
    (finished,) = (run for run in list_runs("out") if run.is_finished())
    assert outcome(finished) == outcome(train("base.yaml")) and not finished.checkpoints.exists()


def test_resumed_sweep_matches_cluster_sweep_with_killed_worker(write_study, outcome, tmp_path, in_this_process):
    file = write_study(seeds=3, set={"steps": 3000, "checkpoint_seconds": 0.1})
    process = subprocess.Popen([sys.executable, "-m", "sb3_lander", "sweep", file, "--out", "local", "--jobs", "1"])
    wait_until(lambda: any(map(Run.is_finished, list_runs("local"))) and len(list_runs("local")) > 1)
    children = psutil.Process(process.pid).children()
    process.kill()
    process.wait()
    wait_until(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children))
    finish_times = {run: run.result_file.stat().st_mtime_ns for run in list_runs("local") if run.is_finished()}
    assert 0 < len(finish_times) < 3
    sweep(file, out="local", jobs=1)
    assert finish_times == {run: run.result_file.stat().st_mtime_ns for run in finish_times}

    with contextlib.ExitStack() as exit_stack:

        def start_dask(*arguments):
            (working_directory := tmp_path / f"machine {len(list(tmp_path.glob('machine*')))}").mkdir()
            options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            options += ["--scheduler-file", tmp_path / "scheduler.json"]
            environment = os.environ | {"TMPDIR": str(working_directory)}
            dask_process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *options], cwd=working_directory, env=environment
            )
            exit_stack.callback(dask_process.wait)
            exit_stack.callback(dask_process.kill)
            return dask_process, working_directory

        start_dask("scheduler", "--port", "0")
        (killed_worker, worker_directory), _ = (start_dask("worker", "--nthreads", "1", "--no-nanny") for _ in range(2))
        wait_until(lambda: Path("scheduler.json").exists() and Path("scheduler.json").read_text().endswith("}"))
        address = json.loads(Path("scheduler.json").read_text())["address"]
        sweep_future = ThreadPoolExecutor().submit(sweep, file, out="cluster", scheduler=address)
        wait_until(lambda: any(worker_directory.glob("*/run/config.yaml")))
        assert len(list(worker_directory.glob("*/0/faulty.py"))) == 1  # the worker has its own copy
        killed_worker.kill()
        sweep_future.result(120)
    assert list(map(outcome, list_runs("cluster"))) == list(map(outcome, list_runs("local")))


def test_ranges_use_option_type_and_failed_trials_are_retried(write_study, monkeypatch, in_this_process):
    search = {"algorithm.buffer_size": {"low": 1e3, "high": 1e4}, "algorithm.gamma": {"low": 0, "high": 1}}
    file = write_study(search=search, trials=1, final_seeds=1)
    with (
        monkeypatch.context() as patch,
        pytest.raises(RunError, match=r"every trial failed.*ZeroDivision") as error_info,
    ):
        patch.setenv("PLUGIN_FAULT", "raise")
        tune(file, out="which gamma?", jobs=1)
    assert "sb3-lander resume" not in str(error_info.value)
    (failed_run,) = list_runs("which gamma?")
    values = tune(file, out="which gamma?", jobs=1)["values"]
    assert failed_run.is_finished() and Path("which gamma?/optuna.db").is_file()
    assert [file.path for file in psutil.Process().open_files() if "which gamma?" in file.path] == []
    assert isinstance(values["algorithm.buffer_size"], int) and 0 < values["algorithm.gamma"] < 1


def test_tuning_prunes_resumes_and_retests_on_fresh_seeds(write_study, request, in_this_process):
    import optuna

    search = {
        "algorithm.learning_rate": {"low": 1e-4, "high": 1e-1, "log": True},
        "algorithm.policy_kwargs.net_arch": [[4], [8, 8]],
    }
    keys = {"search": search, "seeds": 2, "final_seeds": 1, "set": {"steps": 300}}
    file = write_study(**keys, trials=12)
    result = tune(file, out="out", jobs=1)
    stored = optuna.load_study(
        study_name="tune", storage=(storage := optuna.storages.RDBStorage("sqlite:///out/optuna.db"))
    )
    request.addfinalizer(storage.engine.dispose)
    assert len(stored.trials) == 12 and stored.get_trials(states=[optuna.trial.TrialState.PRUNED])
    assert result["validation"] == stored.best_value and result["test_seeds"] == [2]
    assert train(result["config"], seed=2).result["test"]["mean"] == result["test_scores"][0]
    assert load_config(result["config"]).algorithm["learning_rate"] == result["values"]["algorithm.learning_rate"]
    assert tune(file, out="out", jobs=1) == result and len(stored.trials) == 12
    with pytest.raises(UserError, match="another base, search, seeds"):
        tune(write_study(**keys | {"seeds": 3}), out="out")


def test_fingerprint_depends_on_imported_and_installed_code(tiny, write, monkeypatch, tmp_path):
    def get_run_names(**overrides):
        return list(Setting("", "", load_config(tiny | overrides), [0]).run_configs)

    def install_version(version):
        write("site/extras-1.dist-info/METADATA", f"Name: extras\nVersion: {version}")
        registry._build_registry.cache_clear()
        return get_run_names(rewards={"faulty": {}})

    write("gain.py", "GAIN = 1")
    eager = {"plugins": [write("eager.py", "\n    import gain" + FAULTY_PLUGIN)]}
    before = get_run_names(**eager)
    assert get_run_names(**eager) == before
    write("gain.py", "GAIN = 2")
    assert get_run_names(**eager) != before

    lazy = {"plugins": [write("lazy.py", FAULTY_PLUGIN.replace(": FaultyTerm}", ': "gain:term"}'))]}
    before = get_run_names(**lazy)
    write("gain.py", "GAIN = 3")
    assert get_run_names(**lazy) != before

    write("site/extras-1.dist-info/entry_points.txt", "[sb3_lander]\nextras = fingerprint_extras")
    monkeypatch.syspath_prepend(write("site/fingerprint_extras.py", FAULTY_PLUGIN).parent)
    try:
        names = [install_version(1), install_version(1), install_version(2)]
        write("site/fingerprint_extras.py", FAULTY_PLUGIN.replace("200", "300"))
        assert names[0] == names[1] != names[2] != install_version(2)
    finally:
        registry._build_registry.cache_clear()


def test_studies_with_same_name_get_separate_directories(write):
    def open_directory(file):
        with lock_study_directory(file, None) as directory:
            write_index(directory, file, [], {})
        return directory.name

    first, second = write("a/study.yaml", ""), write("b/study.yaml", "")
    assert [open_directory(file) for file in (first, second, first, second)] == ["study", "study-2"] * 2


def test_tuning_uses_worker_that_joins_during_trial(write_study, monkeypatch):
    submitted = []

    def submit(config, directory):
        submitted.append(Future())
        if len(submitted) == 2:  # the first trial ends only once a second has started
            for future in submitted:
                future.set_exception(RunError("both ran"))
        return submitted[-1]

    sizes = iter([1, 1])
    cluster = WorkerPool(submit, lambda: next(sizes, 2))
    monkeypatch.setattr("sb3_lander.studies.tune.start_workers", lambda *_: contextlib.nullcontext(cluster))
    with pytest.raises(RunError, match="both ran"):
        tune(write_study(search={"algorithm.gamma": {"low": 0.1, "high": 0.9}}, trials=2))
