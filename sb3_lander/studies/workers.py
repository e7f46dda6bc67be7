"""A worker pool that executes runs in local processes or on a dask.distributed cluster."""

import contextlib
import os
import queue
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import loky

from ..config.schema import Config
from ..core.errors import RunError, UserError, as_user_error, require
from ..storage.run_directory import Run
from .inputs import read_inputs, write_tree
from .jobs import execute_remote_run, execute_run

if TYPE_CHECKING:
    from distributed import Client

_SINGLE_THREAD_ENV = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
_SINGLE_THREAD_ENV["PYTHON_CPU_COUNT"] = "1"
_MAX_PENDING_REMOTE_RUNS = 256


class WorkerPool(NamedTuple):
    submit: Callable[[Config, Path], Future[None]]
    get_size: Callable[[], int]  # a function, because workers can join a cluster at any time


def _exit_with_parent(parent_pid: int) -> None:
    """Exit when process `parent_pid` dies. An orphaned worker would keep training and hold its run's lock."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()


def _make_local_runner(jobs: int, exit_stack: contextlib.ExitStack) -> Callable[[Config, Path], None]:
    # One pool per process, because a crash fails every task of its pool.
    def start_pool() -> ProcessPoolExecutor:
        pool: ProcessPoolExecutor = loky.ProcessPoolExecutor(
            1, initializer=_exit_with_parent, initargs=(os.getpid(),), env=_SINGLE_THREAD_ENV
        )
        exit_stack.callback(pool.shutdown, kill_workers=True)  # type: ignore[call-arg]
        return pool

    idle_pools: queue.SimpleQueue[ProcessPoolExecutor | None] = queue.SimpleQueue()
    for _ in range(jobs):
        idle_pools.put(None)

    def run_job(config: Config, directory: Path) -> None:
        pool = idle_pools.get()
        try:
            (pool := pool or start_pool()).submit(execute_run, config.to_dict(), directory.resolve()).result()
        except loky.BrokenProcessPool as error:
            pool = None
            raise RunError("the worker process died") from error
        finally:
            idle_pools.put(pool)

    return run_job


def _make_remote_runner(client: Client) -> Callable[[Config, Path], None]:
    def run_job(config: Config, directory: Path) -> None:
        files = client.submit(
            execute_remote_run, config.to_dict(), read_inputs(config.list_paths()), pure=False
        ).result()
        directory.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory.parent, prefix=".") as temporary:
            write_tree(Path(temporary), files)
            (received_run := Run(Path(temporary, "run"))).write_config(config.to_dict())
            shutil.rmtree(directory, ignore_errors=True)  # at most an unfinished local attempt at this run
            received_run.path.move(directory)

    return run_job


@contextlib.contextmanager
def start_workers(jobs: int | None, scheduler: str | None) -> Iterator[WorkerPool]:
    if jobs and scheduler:
        raise UserError(f"--jobs and --scheduler are mutually exclusive, got {jobs} and {scheduler}")
    local_size = jobs or loky.cpu_count()
    threads = ThreadPoolExecutor(_MAX_PENDING_REMOTE_RUNS if scheduler else local_size)
    run_locks: dict[Path, threading.Lock] = {}
    with contextlib.ExitStack() as exit_stack:
        if scheduler:
            distributed = require("distributed", "cluster")
            with as_user_error(f"--scheduler {scheduler}"):
                client = exit_stack.enter_context(distributed.Client(scheduler, timeout=10, set_as_default=False))
            run_job, get_size = _make_remote_runner(client), lambda: max(len(client.nthreads()), 1)
        else:
            run_job, get_size = _make_local_runner(local_size, exit_stack), lambda: local_size

        def ensure_finished(config: Config, directory: Path) -> None:
            with run_locks.setdefault(directory, threading.Lock()):  # two trials can sample the same values
                if not Run(directory).is_finished():
                    run_job(config, directory)

        try:
            yield WorkerPool(lambda config, directory: threads.submit(ensure_finished, config, directory), get_size)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
