"""Times each use case for a custom env, scripted policy or log, at two sizes, from the CLI and the Python API."""

import json
import shutil
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .processes import ROOT, call_in_subprocess, print_row, start_cli, wait_for_output

_ENV, _POLICY = (f"{ROOT}/benchmarks/envs/other_kinds.py:{name}" for name in ("Perishables", "order_up_to"))


class UseCase(NamedTuple):
    name: str
    command: list[object]
    function: str
    arguments: dict[str, Any]


def _list_use_cases(directory: Path, is_large: bool) -> Iterator[UseCase]:
    run, out = str(directory / "run"), directory / "out"
    steps, demo_episodes, row_count, episodes = (100_000, 500, 1_000_000, 2000) if is_large else (2000, 5, 1000, 10)

    def create_config_case(name: str, subcommand: str, config: dict[str, Any]) -> UseCase:
        (path := directory / f"{name}.yaml").write_text(json.dumps(config))
        if subcommand == "check":
            return UseCase(name, [subcommand, path], subcommand, {"config": str(path)})
        return UseCase(
            name, [subcommand, path, "--out", out / "run"], subcommand, {"config": str(path), "out": str(out / "run")}
        )

    yield create_config_case(
        f"train AutoDQN, {steps:,} steps", "train", {"extends": "auto", "env": {"id": _ENV}, "steps": steps}
    )
    demos = {"expert": {"function": _POLICY, "episodes": demo_episodes}}
    yield create_config_case(
        f"train from {demo_episodes} episodes of a rule", "train", {"env": {"id": _ENV}, "steps": 2000, "demos": demos}
    )
    call_in_subprocess("logs:write_log", log := str(directory / f"{row_count}.csv"), row_count, 8)
    offline = {"env": False, "demos": {"file": {"path": log}}}
    yield create_config_case(f"check a CSV log of {row_count:,} rows", "check", offline)
    yield create_config_case(f"train offline on {row_count:,} rows", "train", offline)
    count = {"episodes": episodes}
    yield UseCase(
        f"eval a run, {episodes:,} episodes", ["eval", run, "--episodes", episodes], "evaluate", {"source": run} | count
    )
    yield UseCase(
        f"eval a rule, {episodes:,} episodes",
        ["eval", _POLICY, "--env", _ENV, "--episodes", episodes],
        "evaluate",
        {"source": _POLICY, "env": _ENV} | count,
    )
    page = str(out / "page.html")
    yield UseCase(
        f"compare the two with a page, {episodes:,} episodes",
        ["compare", run, _POLICY, "--episodes", episodes, "--out", page],
        "compare",
        {"sources": [run, _POLICY], "out": page} | count,
    )
    exported = str(out / ("policy.onnx" if is_large else "policy.npz"))
    yield UseCase(
        f"export to {Path(exported).suffix}",
        ["export", run, "--out", exported],
        "export",
        {"source": run, "out": exported},
    )


def _clear_output(directory: Path) -> None:
    shutil.rmtree(directory / "out", ignore_errors=True)
    (directory / "out").mkdir()


def time_api_calls(directory: str, calls: list[tuple[str, dict[str, Any]]]) -> list[float]:
    """Return each call's duration in seconds. The first call is run once beforehand, to exclude import time."""
    import sb3_lander

    durations = []
    for function, arguments in calls[:1] + calls:
        _clear_output(Path(directory))
        start_time = time.perf_counter()
        getattr(sb3_lander, function)(**arguments)
        durations.append(time.perf_counter() - start_time)
    return durations[1:]


def main(options: Namespace) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        wait_for_output(start_cli("train", "auto", "--env", _ENV, "--set", "steps=2000", "--out", directory / "run"))
        print_row("what", "the command, s", "from Python, s")
        for cases in zip(*(_list_use_cases(directory, is_large) for is_large in (False, True)), strict=True):
            calls = [(case.function, case.arguments) for case in cases]
            for case, api_seconds in zip(
                cases, call_in_subprocess("features:time_api_calls", temporary, calls), strict=True
            ):
                _clear_output(directory)
                start_time = time.perf_counter()
                wait_for_output(start_cli(*case.command))
                print_row(case.name, f"{time.perf_counter() - start_time:.1f}", f"{api_seconds:.2f}")
