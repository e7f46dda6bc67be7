import copy
import csv
import importlib
import logging
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

os.environ.update(SDL_VIDEODRIVER="dummy", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import hypothesis
import pytest

from sb3_lander import train
from sb3_lander.commands import cli as command_line
from sb3_lander.studies.jobs import execute_run

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")

ROOT = Path(__file__).parent.parent
TINY = {
    "steps": 600,
    "env": {"n_envs": 2, "max_episode_steps": 120},
    "algorithm": {"name": "margin_dqn", "buffer_size": 1000, "policy_kwargs": {"net_arch": [16]}, "pretrain_steps": 20},
    "evaluation": {"test_episodes": 3, "validation_episodes": 2, "every": 400},
}


@pytest.fixture(scope="session", autouse=True)
def isolate_state_directory(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture
def tiny():
    return copy.deepcopy(TINY)


@pytest.fixture(scope="session")
def lander_run(tmp_path_factory):
    """A short run that can already land. Tests must not change it."""
    overrides = {"steps": 12_000, "evaluation.test_episodes": 10, "evaluation.validation_episodes": 2}
    return train("quick", overrides, out=tmp_path_factory.mktemp("lander") / "run")


@pytest.fixture
def zoo():
    directory = ROOT.parent / "shared" / "outside" / "rl-zoo"
    if not directory.is_dir():
        pytest.skip("the RL Zoo's public files are not beside the checkout")
    return directory


@pytest.fixture(scope="session")
def needs():
    """Imports a library that has no wheel for Python 3.15. There, and only there, its absence skips the test."""

    def import_library(name):
        if sys.version_info < (3, 15):
            return importlib.import_module(name)
        return pytest.importorskip(name, reason=f"{name} has no wheel for Python 3.15")

    return import_library


@pytest.fixture
def write():
    def write(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text), encoding="utf-8")
        return Path(name).resolve()

    return write


def reset_loggers():
    """Undo the command line's logging setup, which hides records from `caplog`."""
    for name in "sb3_lander", "sb3_lander_plugins":
        logging.getLogger(name).handlers, logging.getLogger(name).propagate = [], True


@pytest.fixture(autouse=True)
def reset_loggers_before_test():
    reset_loggers()


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sb3-lander", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            command_line.main()
        reset_loggers()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=exit.value.code or 0, out=out, err=err)

    return run


@pytest.fixture
def in_this_process(monkeypatch):
    """Executes a study's runs without workers, each of which takes seconds to import torch."""
    monkeypatch.setattr(
        "sb3_lander.studies.workers._make_local_runner",
        lambda *_: lambda config, directory: execute_run(config.to_dict(), directory),
    )


@pytest.fixture
def python():
    """Runs code in a fresh interpreter, and returns what it prints."""

    def run(code, *arguments, **env):
        command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
        completed = subprocess.run(command, capture_output=True, text=True, env=os.environ | env, timeout=200)
        assert completed.returncode == 0, completed.stderr
        return completed.stdout

    return run


@pytest.fixture
def rows():
    def read(path):
        with path.open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return read


@pytest.fixture
def outcome(rows):
    """Returns all that must be equal between two runs of one experiment."""

    def read(run):
        log = [{key: value for key, value in row.items() if key != "seconds"} for row in rows(run.episodes)]
        validation = [entry["score"] for entry in run.result["validation"]]
        return run.model.read_bytes(), log, validation, run.result["test"]

    return read
