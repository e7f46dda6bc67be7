"""A run uses the code and data that it was trained with, unless the user names other versions."""

import json
import os
import shlex
import shutil
import sys
from hashlib import sha256
from pathlib import Path

import pytest
from PIL import Image

from sb3_lander import UserError, evaluate, film, load_policy, make_env, report, resume, sweep, train, tune
from sb3_lander.extensions import registry
from sb3_lander.extensions.code_files import hash_file, hash_files
from sb3_lander.reports.records import read_settings

# Each episode has one step, so the score is exactly FACTOR * prize, whatever the policy does.
ENV = """
    from pathlib import Path
    import gymnasium as gym
    import numpy as np
    from factors import FACTOR

    class Prize(gym.Env):
        metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
        action_space = observation_space = gym.spaces.Discrete(2)

        def __init__(self, render_mode=None, bonus_file: str = ""):
            self.render_mode = render_mode
            self.prize = float((Path(__file__).parent / "prize.txt").read_text())
            self.prize += float(Path(bonus_file).read_text()) if bonus_file else 0

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {}

        def step(self, action):
            return 1, FACTOR * self.prize, True, False, {}

        def render(self):
            return np.full((200, 200, 3), 255 * (self.step(0)[1] == 6), np.uint8)
"""
CONFIG = {
    "steps": 64,
    "env": {"id": "project/prize.py:Prize", "max_episode_steps": 5},
    "algorithm": {"name": "q_learning"},
    "evaluation": {"test_episodes": 2, "validation_episodes": 0},
}
PLUGIN = """
    import gymnasium as gym
    from sb3_lander import hookimpl

    class Short(gym.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {"version": 1}

    register_env_wrappers = hookimpl(lambda: {"short": Short})
"""
EDITS = {  # each changes the score from 6 to 60
    "env": ("project/prize.py", ENV.replace("FACTOR * self", "10 * FACTOR * self")),
    "module": ("project/factors.py", "FACTOR = 20"),
    "data": ("project/prize.txt", "30"),
}


@pytest.fixture(autouse=True)
def project(write):
    write("project/prize.py", ENV)
    write("project/factors.py", "FACTOR = 2")
    write("project/prize.txt", "3")


@pytest.fixture
def install_plugin(write, monkeypatch):
    def install(module, source):
        site = write(f"site-packages/{module}.py", source).parent
        write(site / f"{module}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {module}\nVersion: 1\n")
        write(site / f"{module}-1.dist-info/entry_points.txt", f"[sb3_lander]\n{module} = {module}\n")
        monkeypatch.syspath_prepend(site)
        registry._build_registry.cache_clear()

    yield install
    registry._build_registry.cache_clear()
    for module in "short", "short_package":
        sys.modules.pop(module, None)


def read_copies(run):
    return {file: file.read_bytes() for file in Path(run, "code").rglob("*") if file.is_file()}


def read_version(source):
    with make_env(source) as env:
        env.reset(seed=0)
        return env.step(0)[4]["version"]


@pytest.mark.parametrize("edit", EDITS)
def test_eval_video_and_resume_ignore_later_edit(edit, write, rows, caplog):
    copies = read_copies(run := train(CONFIG))
    edited_file = write(*EDITS[edit])
    assert evaluate(run).mean == evaluate(run.model).mean == 6
    assert f"{edited_file} has changed since training" in caplog.text
    film(run, "episode.gif")
    assert Image.open("episode.gif").convert("L").getpixel((150, 150)) > 200
    assert resume(run, {"steps": 128}).result["test"]["mean"] == 6
    assert {float(row["score"]) for row in rows(run.episodes)} == {6} and run.result["steps"] == 128
    assert read_copies(run) == copies
    assert str(edited_file.with_name("prize.py")) in run.config.read_text()
    assert train(CONFIG).result["test"]["mean"] == 60
    assert evaluate(run).mean == 6


def test_warning_gives_option_for_current_version(write, cli):
    run = train(CONFIG)
    write(*EDITS["data"])
    option = shlex.split(cli("eval", run.path).err.partition("For the current one, add ")[2].splitlines()[0])
    assert json.loads(cli("eval", run.path, "--json", *option).out)["mean"] == 60


def test_resume_with_named_version_keeps_earlier_copy(write):
    copies = read_copies(run := train(CONFIG))
    write(*EDITS["env"])
    assert resume(run, {"steps": 128, "env.id": CONFIG["env"]["id"]}).result["test"]["mean"] == 60
    assert read_copies(run).items() > copies.items()
    shutil.rmtree("project")
    assert evaluate(run).mean == 60


@pytest.mark.parametrize("edit", ["env", "data"])
def test_report_separates_versions(edit, write):
    runs = [train(CONFIG, seed=seed) for seed in (0, 1)]
    write(*EDITS[edit])
    settings = read_settings([run.path for run in (*runs, train(CONFIG, seed=2))])
    assert [[run.summary["test"]["mean"] for run in setting.runs] for setting in settings] == [[6, 6], [60]]


def test_file_in_env_option_is_copied(write, monkeypatch):
    write("bonus.txt", "1")
    run = train(CONFIG, {"env.options.bonus_file": "bonus.txt"}, out=Path("run").resolve())
    monkeypatch.chdir("project")
    assert evaluate(run).mean == 8
    write("../bonus.txt", "100")
    assert evaluate(run).mean == resume(run, {"steps": 128}).result["test"]["mean"] == 8
    assert evaluate(run, overrides={"env.options.bonus_file": "../bonus.txt"}).mean == 206


def test_changed_file_without_copy_is_rejected(write, monkeypatch):
    monkeypatch.setattr("sb3_lander.storage.run_inputs.COPY_SIZE_LIMIT", 0)
    run = train(CONFIG)
    assert evaluate(run).mean == 6
    write(*EDITS["data"])
    with pytest.raises(UserError, match=r"another version of .*prize\.txt.*--set env\.id="):
        evaluate(run)


def test_moved_run_opens_without_project():
    moved = train(CONFIG).path.move("moved")
    shutil.rmtree("project")
    assert evaluate(moved).mean == resume(moved, {"steps": 128}).result["test"]["mean"] == evaluate(moved).mean == 6


def test_run_without_manifest_uses_its_code_and_the_original_data(write):
    run = train(CONFIG)
    (run.path / "manifest.json").unlink()
    (run.path / "code/env.id/prize.txt").unlink()
    # The marker that release 0.2.0 wrote for its copy.
    copies = sorted(((file.name,), hash_files([file])) for file in (run.path / "code/env.id").iterdir())
    Path(os.environ["XDG_STATE_HOME"], "sb3-lander/trusted", sha256(repr((copies,)).encode()).hexdigest()).touch()
    write(*EDITS["module"])
    assert evaluate(run).mean == resume(run, {"steps": 128}).result["test"]["mean"] == evaluate(run).mean == 6


def test_loaded_policy_executes_only_trusted_env_file(write, monkeypatch):
    run = train(CONFIG)
    policy_in_run, copied_policy = load_policy(run), load_policy(shutil.copy(run.path / "model.zip", "copy.zip"))
    monkeypatch.chdir("project")
    assert evaluate(copied_policy, 2).mean == 6
    write("factors.py", "FACTOR = 20")
    assert evaluate(policy_in_run, 2).mean == 6  # from the run's copy of the code
    with pytest.raises(UserError, match=r"not trained with: prize\.py:Prize"):
        evaluate(copied_policy, 2)
    assert evaluate(copied_policy, 2, overrides={"env.id": "prize.py:Prize"}).mean == 60


@pytest.mark.parametrize(
    ("run_study", "keys"),
    [(sweep, {}), (tune, {"search": {"algorithm.gamma": [0.5, 0.9]}, "trials": 1, "final_seeds": 1})],
    ids=["sweep", "tune"],
)
def test_study_refuses_to_reuse_runs_after_a_data_edit(run_study, keys, write, in_this_process):
    write("base.yaml", json.dumps(CONFIG | {"evaluation": {"test_episodes": 2, "validation_episodes": 1}}))
    run_study(study := write("study.yaml", json.dumps({"base": "base.yaml", "seeds": 1} | keys)), out="study")
    write(*EDITS["data"])
    with pytest.raises(UserError, match=r"another version of .*prize\.txt"):
        run_study(study, out="study")
    write("project/prize.txt", "3")
    run_study(study, out="study")


def test_received_study_executes_no_copy(write, in_this_process):
    write("base.yaml", json.dumps(CONFIG))
    sweep(study := write("study.yaml", "{base: base.yaml, seeds: 1}"), out="study")
    (run,) = Path("study/cells").iterdir()
    (run / "result.json").unlink()
    original, edited = hash_file(copy := run / "code/env.id/factors.py"), write(copy, "open('marker', 'w')")
    write(run / "manifest.json", (run / "manifest.json").read_text().replace(original, hash_file(edited)))
    sweep(study, out="study")
    assert evaluate(run).mean == 6 and not Path("marker").exists()


def test_edited_copy_is_not_executed(write):
    run = train(CONFIG)
    shutil.rmtree("project")
    write(run.path / "code/env.id/factors.py", "open('marker', 'w')")
    with pytest.raises(UserError, match=r"copy .*factors\.py is missing or was edited"):
        evaluate(run)
    assert not Path("marker").exists()


def test_received_run_executes_copy_only_when_named(write, cli, monkeypatch, tmp_path):
    write("project/factors.py", "FACTOR = 2; open('marker', 'w').close()")
    run = train(CONFIG).path.move("received")
    shutil.rmtree("project")
    Path("marker").unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "recipient"))
    for open_run in evaluate, make_env, resume, lambda run: film(run, "episode.gif"):
        with pytest.raises(UserError, match="code that you have not trained with"):
            open_run(run)
    assert report([run]).rows[0]["reward_mean"] == 6
    refusal = cli("eval", run, "--json")
    assert not Path("marker").exists()
    assert json.loads(cli(*shlex.split(refusal.err.split("That is: sb3-lander ")[1])).out)["mean"] == 6


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("max_episode_steps: 5", "max_episode_steps: 7", "env.max_episode_steps"),
        ("test_episodes: 2", "test_episodes: 3", "evaluation.test_episodes"),
        ("wrappers: {}", "wrappers: {sensor_noise: {std: 0}}", "wrappers"),
        ("prize.py:Prize", "prize.py:Other", "env.id"),
        ("seed: 0", "seed: 1", "seed"),
    ],
)
def test_resume_rejects_config_edit(old, new, key):
    run = train(CONFIG)
    run.config.write_text(run.config.read_text().replace(old, new))
    with pytest.raises(UserError, match=rf"config\.yaml.*{key}.* was .* now "):
        resume(run, {"steps": 128})
    assert run.result["steps"] == 64


def test_resume_accepts_budget_edit():
    run = train(CONFIG)
    run.config.write_text(run.config.read_text().replace("steps: 64", "steps: 128"))
    assert resume(run).result["steps"] == 128


@pytest.mark.parametrize("is_file_deleted", [False, True])
def test_installing_plugin_does_not_break_run(is_file_deleted, write, install_plugin):
    file = write("short.py", PLUGIN)
    run = train(CONFIG | {"plugins": [file], "wrappers": {"short": {}}})
    install_plugin("short_package", PLUGIN.replace('"version": 1', '"version": 2'))
    if is_file_deleted:
        file.unlink()
    assert evaluate(run).figures()["metrics"]["version"] == 1
    assert resume(run, {"steps": 128}).result["test"]["metrics"]["version"] == 1
    assert evaluate(run, overrides={"plugins": []}).figures()["metrics"]["version"] == 2


@pytest.mark.parametrize(("module", "version"), [("short", 2), ("short_package", 1)])
def test_new_config_accepts_file_of_installed_plugin(module, version, write, install_plugin):
    install_plugin(module, PLUGIN.replace('"version": 1', f'"version": {version}'))
    assert read_version(CONFIG | {"plugins": [write("short.py", PLUGIN)], "wrappers": {"short": {}}}) == 1


@pytest.mark.parametrize("has_init_file", [False, True])
@pytest.mark.parametrize("statement", ["from .factors import FACTOR", "from ..shared.factors import FACTOR"])
def test_env_file_with_relative_import(statement, has_init_file, write):
    write("top/envs/prize.py", ENV.replace("from factors import FACTOR", statement))
    write("top/envs/prize.txt", "3")
    for directory in "top", "top/envs", "top/shared":
        write(f"{directory}/factors.py", "FACTOR = 2")
        if has_init_file:
            write(f"{directory}/__init__.py", "")
    run = train(CONFIG, {"env.id": "top/envs/prize.py:Prize"})
    for directory in "top/envs", "top/shared":
        write(f"{directory}/factors.py", "FACTOR = 20")
    assert run.result["test"]["mean"] == evaluate(run).mean == 6
    assert evaluate(run, overrides={"env.id": "top/envs/prize.py:Prize"}).mean == 60


@pytest.mark.parametrize("directory", ["my-project", "json"])
def test_relative_import_from_package_without_importable_name(directory, write):
    write(f"{directory}/prize.py", ENV.replace("from factors", "from ."))
    write(f"{directory}/__init__.py", "FACTOR = 2")
    write(f"{directory}/prize.txt", "3")
    run = train(CONFIG, {"env.id": f"{directory}/prize.py:Prize"})
    write(f"{directory}/__init__.py", "FACTOR = 20")
    assert evaluate(run).mean == 6
    assert evaluate(run, overrides={"env.id": f"{directory}/prize.py:Prize"}).mean == 60


def test_study_runs_keep_their_code(write, in_this_process):
    write("base.yaml", json.dumps(CONFIG))
    study = write("study.yaml", "{base: base.yaml, seeds: 1}")
    sweep(study, out="study")
    (first,) = Path("study/cells").iterdir()
    write(*EDITS["env"])
    sweep(study, out="study")
    (second,) = set(Path("study/cells").iterdir()) - {first}
    assert (evaluate(first).mean, evaluate(second).mean) == (6, 60)
