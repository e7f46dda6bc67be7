"""The functions that a worker process calls to execute one run of a study."""

import shutil
import tempfile
import threading
from pathlib import Path

from ..core.records import Values
from ..storage.run_directory import Run
from .inputs import Files, read_tree, replace_paths, write_tree

_GLOBAL_RNG_LOCK = threading.Lock()  # SB3 uses the process's global random generators


def execute_run(config_data: Values, run_directory: Path) -> None:
    """Train a run, or resume it if `run_directory` holds one. Delete its checkpoints when it finishes."""
    from ..training.runs import resume, train

    if (run := Run(run_directory)).exists():
        run.write_config(config_data)  # its input files may have moved
        resume(run_directory)
    else:
        train(config_data, out=run_directory)
    shutil.rmtree(run.checkpoints, ignore_errors=True)


def execute_remote_run(config_data: Values, inputs: dict[str, Files]) -> Files:
    """Execute a run without a shared file system, and return the files of its run directory."""
    with _GLOBAL_RNG_LOCK, tempfile.TemporaryDirectory() as temporary:
        local_paths = {}
        for index, (path, files) in enumerate(inputs.items()):
            write_tree(parent := Path(temporary, str(index)), files)
            local_paths[path] = str(parent / Path(path).name)
        execute_run(replace_paths(config_data, local_paths), run_directory := Path(temporary, "run"))
        return read_tree(run_directory)
