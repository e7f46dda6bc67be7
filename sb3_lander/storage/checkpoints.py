"""Reads and writes checkpoint files.

A checkpoint is a state file and the replay segments that it lists. A segment holds the transitions that were added
between two checkpoints, so no checkpoint rewrites the whole buffer. The two newest checkpoints are kept.

Steps here are VecEnv steps, `num_timesteps // n_envs`. Each fills one position of the replay buffer.
"""

import contextlib
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..core.archives import NewerFormatError, join_arrays, read_arrays, split_arrays, write_arrays
from ..core.errors import UserError, describe_error
from ..core.migrations import migrate_segment_header
from ..core.records import Values

if TYPE_CHECKING:
    from stable_baselines3.common.buffers import ReplayBuffer

log = logging.getLogger(__name__)
_VERSIONS = {"checkpoint": 3, "replay": 2}
_MASK_ARRAYS = {"masks", "next_masks"}
BUFFER_ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts", "masks", "next_masks")
type Segment = list[int]  # its first and last vector step, counted from the start of the run


class Checkpoint(NamedTuple):
    state: Values
    lost_segments: list[Segment]  # their files are damaged


def _get_buffer_arrays(buffer: ReplayBuffer) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for name in BUFFER_ARRAYS:
        if isinstance(value := getattr(buffer, name, None), dict):
            arrays |= {f"{name}/{key}": array for key, array in value.items()}
        elif value is not None:
            arrays[name] = value
    return arrays


def _list_state_files(directory: Path) -> list[Path]:
    return sorted(directory.glob("state-*.npz"), reverse=True)


def read_states(directory: Path) -> Iterator[Values]:
    """Yield the readable states, newest first, without their replay buffers."""
    for file in _list_state_files(directory):
        with contextlib.suppress(UserError):
            header, arrays = read_arrays(file, "checkpoint", _VERSIONS["checkpoint"], math.inf)
            yield join_arrays(header["state"], arrays)


class CheckpointFiles:
    def __init__(self, directory: Path, buffer: ReplayBuffer | None) -> None:
        self._directory, self._buffer = directory, buffer
        self._segments: list[Segment] = []
        self._first_unwritten_step = 0
        self._current_files: set[Path] = set()  # those of the newest checkpoint
        self._damaged_files: set[Path] = set()

    def _get_segment_file(self, first: int, last: int) -> Path:
        return self._directory / f"replay-{first:012}-{last:012}.npz"

    def _list_files(self, state_file: Path) -> set[Path]:
        return {state_file, *(self._get_segment_file(*segment) for segment in self._segments)}

    def write(self, step: int, state: Values) -> None:
        """Write the new replay segment and the state of `step`, then delete all but the two newest checkpoints."""
        self._directory.mkdir(exist_ok=True)
        if (buffer := self._buffer) is not None:
            # The position after the newest is included: with optimize_memory_usage it holds the next observation.
            oldest = step + 1 - buffer.buffer_size
            first = max(self._first_unwritten_step, oldest)
            positions = (np.arange(first - step, 1) + buffer.pos) % buffer.buffer_size
            arrays = {name: array[positions] for name, array in _get_buffer_arrays(buffer).items()}
            header = {"position": int(positions[0])}
            write_arrays(self._get_segment_file(first, step), "replay", _VERSIONS["replay"], header, arrays)
            self._segments = [*(segment for segment in self._segments if segment[1] > oldest), [first, step]]
            self._first_unwritten_step = step
        arrays, file = {}, self._directory / f"state-{step:012}.npz"
        state_header = {"state": split_arrays(state, arrays), "segments": self._segments}
        write_arrays(file, "checkpoint", _VERSIONS["checkpoint"], state_header, arrays)
        if file not in self._current_files:  # otherwise it replaced the newest state, and the fallback must stay
            for obsolete_file in set(self._directory.iterdir()) - self._current_files - self._list_files(file):
                obsolete_file.unlink()
        self._current_files = self._list_files(file)

    def iterate_checkpoints(self) -> Iterator[Checkpoint]:
        """Yield the complete checkpoints, newest first, then those with lost segments.

        Each is loaded into the replay buffer before it is yielded, so stop at the first usable one. If the iterator is
        exhausted, the next `write` starts a new sequence of segments.
        """
        incomplete_files = []
        for file in _list_state_files(self._directory):
            if (checkpoint := self._load_checkpoint(file)) and checkpoint.lost_segments:
                incomplete_files.append(file)
            elif checkpoint:
                yield checkpoint
        yield from filter(None, map(self._load_checkpoint, incomplete_files))
        self._segments, self._current_files, self._first_unwritten_step = [], set(), 0

    def _load_checkpoint(self, file: Path) -> Checkpoint | None:
        if not (content := self._read_file(file, "checkpoint")):
            return None
        header, arrays = content
        self._segments, self._first_unwritten_step = header["segments"], int(file.stem.removeprefix("state-"))
        self._current_files = self._list_files(file)
        lost_segments = [segment for segment in self._segments if not self._load_segment(*segment)]
        return Checkpoint(join_arrays(header["state"], arrays), lost_segments)

    def _load_segment(self, first: int, last: int) -> bool:
        buffer = self._buffer
        assert buffer is not None
        if not (content := self._read_file(self._get_segment_file(first, last), "replay")):
            return False
        header, arrays = content
        first_position = migrate_segment_header(header, first)["position"]
        positions = (first_position + np.arange(last + 1 - first)) % buffer.buffer_size
        for name in arrays.keys() & _MASK_ARRAYS:
            if getattr(buffer, name, None) is None:  # a buffer allocates its masks on first use
                setattr(buffer, name, np.ones((buffer.buffer_size, *arrays[name].shape[1:]), bool))
        for name, array in _get_buffer_arrays(buffer).items():
            array[positions] = arrays.get(name, True) if name in _MASK_ARRAYS else arrays[name]
        return True

    def _read_file(self, file: Path, kind: str) -> tuple[Values, dict[str, np.ndarray]] | None:
        try:
            return read_arrays(file, kind, _VERSIONS[kind], math.inf)
        except NewerFormatError as error:
            raise UserError(f"{file}: {error}") from error
        except Exception as error:
            if file not in self._damaged_files:
                self._damaged_files.add(file)
                log.warning("%s is damaged: %s", file, describe_error(error))
            return None

    def drop_segments(self, lost_segments: list[Segment]) -> None:
        """Remove the transitions of `lost_segments` from the restored buffer, and move the rest to its front."""
        buffer, end = self._buffer, self._first_unwritten_step
        assert buffer is not None
        steps = np.arange(end - buffer.size() + (buffer.full and buffer.optimize_memory_usage), end)
        is_intact = steps >= self._segments[0][0]
        for first, last in lost_segments:
            is_intact &= (steps < first) | (steps >= last)
        count = len(intact_steps := steps[is_intact])
        for array in _get_buffer_arrays(buffer).values():
            array[:count] = array[(intact_steps - end + buffer.pos) % buffer.buffer_size]
        # Truncate the episode before each gap, so that no n-step return crosses it.
        gap_positions = np.flatnonzero(np.diff(intact_steps, append=end) > 1)
        buffer.timeouts[gap_positions] = np.maximum(buffer.timeouts[gap_positions], 1 - buffer.dones[gap_positions])
        buffer.dones[gap_positions] = 1
        buffer.pos, buffer.full = count % buffer.buffer_size, count == buffer.buffer_size
        self._segments, self._first_unwritten_step = [], end - count
        log.warning(
            "Lost %s of the replay buffer's %s transitions. Continuing with the rest, so this resume is not exact.",
            f"{(len(steps) - count) * buffer.n_envs:,}",
            f"{len(steps) * buffer.n_envs:,}",
        )
