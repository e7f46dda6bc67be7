"""Declared dependency versions, and the Makefile's choice of interpreter, compiler and virtual environment."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

CLEAR_COMMAND = "--clear .venv\n"
PROJECTS = ("pyproject.toml", "plugins/tabular/pyproject.toml", "docs/example_plugin/pyproject.toml")


@pytest.mark.parametrize("name", PROJECTS)
def test_lower_bounds_match_constraints(name, root):
    declared = tomllib.loads((root / name).read_text())
    project, python_version = declared["project"], (root / ".python-version").read_text().strip()
    assert project["requires-python"] == f">={python_version}"
    lines = (line.split("==") for line in (root / "constraints.txt").read_text().splitlines() if line[0] != "#")
    pins = {canonicalize_name(library): Version(version) for library, version in lines}
    requirement_lists = (
        declared["build-system"]["requires"],
        project.get("dependencies", ()),
        *project.get("optional-dependencies", {}).values(),
    )
    for requirement in (
        Requirement(text) for group in requirement_lists for text in group if not text.startswith("sb3-lander")
    ):
        lower_bounds = [Version(spec.version) for spec in requirement.specifier if spec.operator == ">="]
        assert lower_bounds == [pins[canonicalize_name(requirement.name)]], requirement


@pytest.fixture
def make(root):
    """Dry-run `make train` with a PATH that holds only make, cat, this Python as python3, and `compilers`."""
    for name in "Makefile", ".python-version", "pyproject.toml", "constraints.txt":
        (root / name).copy_into(".")
    (programs := Path("programs").resolve()).mkdir()
    for name in "make", "cat":
        (programs / name).symlink_to(shutil.which(name))
    (programs / "python3").symlink_to(sys.executable)

    def make(*arguments, compilers=("g++",)):
        for name in compilers:
            (programs / name).touch(0o755)
        command = ["make", "--dry-run", "train", *arguments]
        result = subprocess.run(command, env={"PATH": str(programs)}, capture_output=True, text=True)
        return result.stderr if result.returncode else result.stdout

    return make


def fake_python_version(path, version="3, 11"):
    path.unlink(missing_ok=True)
    lines = f"import sys, sysconfig; sys.version_info = {version}; sys.executable = '$0'"
    path.write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "{lines}; $2"\n')
    path.chmod(0o755)


def create_installed_venv():
    Path(".venv/bin").mkdir(parents=True)
    (python := Path(".venv/bin/python")).symlink_to(sys.executable)
    for name in "bin/pip", ".base", ".installed":
        Path(".venv", name).touch()
    return python


def test_make_selects_compiler_or_reports_it_missing(make):
    assert "the C++ compiler c++ is missing" in make(compilers=())
    assert 'CXX="clang++"' in make(compilers=["clang++"])
    assert "the C++ compiler icpx is missing" in make("CXX=icpx")


def test_make_recreates_only_outdated_or_broken_venv(make):
    python = create_installed_venv()
    assert make() == ".venv/bin/sb3-lander train quick\n"
    for invalidate in fake_python_version, os.remove:
        invalidate(python)
        commands = make()
        assert commands.startswith("python3 -m venv --clear .venv") and "box2d-py" in commands and "-e ." in commands


def test_make_does_not_clear_newer_venv_or_venv_without_pip(make):
    fake_python_version(create_installed_venv(), "3, 99")
    assert CLEAR_COMMAND not in make() and CLEAR_COMMAND in make("PYTHON=python3")
    Path(".venv/bin/pip").unlink()
    assert "-m venv  .venv" in make() and CLEAR_COMMAND not in make()


def test_make_resolves_pyenv_shim_outside_project_directory(make):
    (shim := Path("programs/python3")).unlink()
    shim.write_text(f'#!/bin/sh\n[ ! -e .python-version ] && exec "{sys.executable}" "$@"\n')
    shim.chmod(0o755)
    assert make().startswith(f"{sys.executable} -m venv") and make("PYTHON=python3") == make()


def test_make_skips_unsupported_python3(make):
    fake_python_version(Path("programs/python3"))
    assert "python3 does not run, or is older than Python 3.14" in make()
    Path("programs/python3.15").symlink_to(sys.executable)
    assert make().startswith("python3.15 -m venv")
