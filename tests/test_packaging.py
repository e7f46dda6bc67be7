import shutil
import subprocess
import sys
from pathlib import Path

from importlinter.cli import lint_imports


def install_package(source, target):
    """Build a wheel from a copy of `source`, and install it into `target` without dependencies."""
    ignore = shutil.ignore_patterns(".*", "tests", "build", "*.egg-info", "__pycache__", "*.npz", "*.zip")
    shutil.copytree(source, copy := Path(f"{target}-source"), ignore=ignore)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--no-compile",
    ]
    subprocess.run([*pip, "--target", target, copy.resolve()], check=True)
    return Path(target).resolve()


def test_import_contracts(root):
    assert lint_imports(str(root / "pyproject.toml"), no_cache=True) == 0


def test_help_imports_neither_torch_nor_numba():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sb3_lander", "--help"], capture_output=True, text=True, check=True
    )
    assert (
        "train" in result.stdout
        and "typer" in result.stderr
        and "torch" not in result.stderr
        and "numba" not in result.stderr
    )


def test_wheel_contains_all_modules_configs_and_templates(root):
    site = install_package(root, "site")
    for directory, package in {
        "sb3_lander": "sb3_lander",
        "plugins": "sb3_lander_plugins",
        "configs": "sb3_lander_configs",
    }.items():
        files = [
            file.relative_to(root / directory)
            for file in (root / directory).rglob("*")
            if file.suffix in (".py", ".pyi", ".yaml", ".html")
        ]
        assert files and [file for file in files if not (site / package / file).exists()] == []


def test_tabular_plugin_installs_standalone(root):
    code = "from sb3_lander_tabular import q_learning; print(q_learning(2, 2, [[1, 0, 10, 0, 1]], 0.5, 0.9))"
    site = install_package(root / "plugins" / "tabular", "site")
    assert (
        subprocess.check_output([sys.executable, "-S", "-c", code], cwd=site, text=True) == "[[0.0, 0.0], [5.0, 0.0]]\n"
    )


def test_example_plugin_installs_passes_checks_and_trains(root, python):
    code = """
        import sys
        from sb3_lander import testing, train
        from sb3_lander.extensions.registry import load_registry
        checks = {
            "wrappers": testing.check_wrapper, "rewards": testing.check_reward_term,
            "demos": testing.check_demo_source, "algorithm": testing.check_algorithm,
            "callbacks": testing.check_callback, "solvers": testing.check_tabular_solver,
            "losses": testing.check_loss_term,
            "profiles": lambda factory: testing.check_env_profile(factory, env_id="MountainCar-v0"),
        }
        for component in load_registry().components:
            if component.provider == "lander-extras:extras":
                checks.pop(component.kind)(component.factory)
        print(checks, "fuel_left" in train(sys.argv[1]).result["test"]["metrics"])
    """
    example = root / "docs" / "example_plugin"
    assert python(code, example / "run.yaml", PYTHONPATH=str(install_package(example, "site"))).strip() == "{} True"


def test_top_level_package_has_only_entry_point_modules(root):
    assert {file.stem for file in (root / "sb3_lander").glob("*.py")} == {"__init__", "__main__", "testing"}
