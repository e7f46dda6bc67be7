"""Runs a sequence of episodes on several cores, with exactly the result of running them in order.

Each forked worker first repeats the last episode of the preceding chunk. If that leaves it in the same state as the
process that ran that chunk, its later episodes are those of the sequential loop. Otherwise they are discarded.
"""

import contextlib
import functools
import itertools
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..core.records import Summary
from ..core.seeds import isolate_global_generators
from ..envs.state_digest import compute_state_digest

_MIN_SECONDS_PER_WORKER, _MIN_EPISODES_PER_WORKER = 0.05, 4
# Audit events through which a worker could affect the parent, or depend on something outside its own memory.
_EXTERNAL_EVENTS = ("open", "os.", "socket.", "subprocess.", "ctypes.", "sqlite3.", "mmap.", "_thread.start")


class _Chunk(NamedTuple):
    start_digest: bytes | None
    rows: list[Summary]
    end_digest: bytes | None


def _compute_digest(state: object, last_row: Summary) -> bytes | None:
    digest = compute_state_digest((state, last_row))
    return digest.value if digest.is_complete else None


def _exit_on_external_access(event: str, arguments: tuple[object, ...]) -> None:
    if event.startswith(_EXTERNAL_EVENTS):
        os._exit(1)


@contextlib.contextmanager
def _fork_worker(run_chunk: Callable[[], _Chunk]) -> Iterator[Callable[[], _Chunk | None]]:
    """Yield a function that waits for the worker's chunk. It returns None if the worker failed."""
    read_descriptor, write_descriptor = os.pipe()
    with isolate_global_generators(), warnings.catch_warnings():  # Python reseeds `random` in a child
        warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)  # BLAS restarts its own idle threads
        process_id = os.fork()
    if process_id == 0:
        try:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles a request to stop
            with os.fdopen(write_descriptor, "wb") as pipe:
                os.closerange(0, write_descriptor)  # an inherited descriptor shares its offset with the parent
                os.closerange(write_descriptor + 1, os.sysconf("SC_OPEN_MAX"))
                sys.addaudithook(_exit_on_external_access)
                pipe.write(pickle.dumps(run_chunk()))
        finally:
            os._exit(0)  # after a failure the parent runs these episodes, and so raises the error itself
    os.close(write_descriptor)
    try:
        with os.fdopen(read_descriptor, "rb") as reader:
            yield lambda: pickle.loads(content) if (content := reader.read()) else None
    finally:
        os.kill(process_id, signal.SIGKILL)
        os.waitpid(process_id, 0)


def _count_processes(episode_count: int, episode_seconds: float) -> int:
    if sys.platform != "linux" or threading.active_count() > 1:
        return 1
    useful_count = min(
        episode_count * episode_seconds / _MIN_SECONDS_PER_WORKER, episode_count / _MIN_EPISODES_PER_WORKER
    )
    return max(min(int(useful_count), os.process_cpu_count() or 1), 1)


def run_in_chunks(
    run_seeds: Callable[[range], list[Summary]], seeds: range, get_state: Callable[[], object]
) -> list[Summary]:
    """Return `run_seeds(seeds)`. `get_state` returns all that the episodes depend on."""
    start_time = time.perf_counter()
    rows = run_seeds(seeds[:1])
    process_count = _count_processes(len(seeds), time.perf_counter() - start_time)

    def run_chunk(start: int, end: int) -> _Chunk:
        (repeated_row,) = run_seeds(seeds[start - 1 : start])
        start_digest = _compute_digest(get_state(), repeated_row)
        chunk_rows = run_seeds(seeds[start:end])
        return _Chunk(start_digest, chunk_rows, _compute_digest(get_state(), chunk_rows[-1]))

    if process_count > 1 and _compute_digest(get_state(), rows[0]):
        boundaries = [len(seeds) * index // process_count for index in range(1, process_count + 1)]
        with contextlib.ExitStack() as exit_stack:
            receivers = [
                exit_stack.enter_context(_fork_worker(functools.partial(run_chunk, start, end)))
                for start, end in itertools.pairwise(boundaries)
            ]
            rows += run_seeds(seeds[1 : boundaries[0]])
            digest, worker_rows = _compute_digest(get_state(), rows[-1]), []
            for receive_chunk in receivers:
                if digest is None or (chunk := receive_chunk()) is None or chunk.start_digest != digest:
                    break
                digest = chunk.end_digest
                worker_rows += chunk.rows
            else:
                rows += worker_rows
    return rows + run_seeds(seeds[len(rows) :])
