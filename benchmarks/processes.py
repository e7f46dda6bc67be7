"""Runs a measurement in a fresh process, with the same CPU affinity and environment for every library."""

import json
import os
import queue
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_BLAS_OVERRIDE_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def start_python(
    arguments: Sequence[Any], *, cores: int | Sequence[int] = 1, python: str = sys.executable, **environ: str
) -> subprocess.Popen[str]:
    env = {key: value for key, value in os.environ.items() if key not in _BLAS_OVERRIDE_VARIABLES}
    env |= dict.fromkeys(_THREAD_VARIABLES, "1")
    core_ids = sorted(os.sched_getaffinity(0))[:cores] if isinstance(cores, int) else cores
    return subprocess.Popen(
        [python, *map(str, arguments)],
        cwd=ROOT,
        env=env | environ,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: os.sched_setaffinity(0, core_ids),
    )


def wait_for_output(process: subprocess.Popen[str]) -> str:
    stdout, stderr = process.communicate()
    if process.returncode:
        raise RuntimeError(stderr)
    return stdout


def call_in_subprocess(function: str, *arguments: Any, **process_options: Any) -> Any:
    """Call `function`, a "module:name" in this package, in a subprocess. Arguments and result are passed as JSON."""
    code = "import json, pkgutil, sys; print(json.dumps(pkgutil.resolve_name(sys.argv[1])(*json.loads(sys.argv[2]))))"
    process = start_python(["-c", code, f"benchmarks.{function}", json.dumps(arguments)], **process_options)
    return json.loads(wait_for_output(process).splitlines()[-1])


def start_cli(*arguments: Any, **process_options: Any) -> subprocess.Popen[str]:
    return start_python(["-m", "sb3_lander", *arguments], **process_options)


def run_in_parallel[Result](tasks: Sequence[Callable[..., Result]]) -> list[Result]:
    """Run `tasks` concurrently. Each is called with `cores`, a list of one core that no other task is using."""
    free_cores: queue.Queue[int] = queue.Queue()
    for core in os.sched_getaffinity(0):
        free_cores.put(core)

    def run_on_free_core(task: Callable[..., Result]) -> Result:
        core = free_cores.get()
        try:
            return task(cores=[core])
        finally:
            free_cores.put(core)

    with ThreadPoolExecutor(free_cores.qsize()) as pool:
        return list(pool.map(run_on_free_core, tasks))


def format_median_range(values: Sequence[float], format_spec: str = ".1f") -> str:
    """Format `values` as "median (min-max)"."""
    return f"{statistics.median(values):{format_spec}} ({min(values):{format_spec}}-{max(values):{format_spec}})"


def format_table_row(cells: Sequence[Any]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def print_row(*cells: Any) -> None:
    print(format_table_row(cells), flush=True)
