"""A run directory: its files, and the lock that prevents concurrent writers."""

import contextlib
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import cast

import filelock

from ..config import yaml_reader
from ..config.document import Document, Overrides
from ..core.archives import build_format_header, check_format
from ..core.errors import UserError, as_user_error
from ..core.files import read_bytes, write_text
from ..core.migrations import migrate_result
from ..core.records import Values
from .manifest import flatten_config, read_digests, read_manifest, record_config
from .result import Result
from .run_inputs import RunInput
from .stored_code import bind_stored_code
from .trust import is_trusted_record

KIND, VERSION = "run", 2


@dataclass(frozen=True)
class Run:
    """A run directory. It can be passed wherever a path is expected."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def config(self) -> Path:
        """The resolved config."""
        return self.path / "config.yaml"

    @property
    def episodes(self) -> Path:
        return self.path / "episodes.csv"

    @property
    def progress(self) -> Path:
        return self.path / "progress.csv"

    @property
    def test_episodes(self) -> Path:
        return self.path / "test_episodes.csv"

    @property
    def demonstrations(self) -> Path:
        return self.path / "demonstrations.npz"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoint"

    @property
    def model(self) -> Path:
        """The selected policy."""
        return self.path / "model.zip"

    @property
    def result_file(self) -> Path:
        return self.path / "result.json"

    def exists(self) -> bool:
        return self.config.is_file()

    def is_finished(self) -> bool:
        return self.result_file.is_file()

    @property
    def result(self) -> Result:
        """The content of result.json."""
        with as_user_error(self.result_file):
            check_format(result := json.loads(read_bytes(self.result_file, 64 << 20)), KIND, VERSION)
            return cast(Result, migrate_result(result))

    def write_result(self, result: Result) -> None:
        write_text(self.result_file, json.dumps({**result, **build_format_header(KIND, VERSION)}) + "\n")

    def write_config(self, data: Values, own_inputs: dict[str, RunInput] | None = None) -> None:
        # Each file that `data` names is copied, except those in `own_inputs`, whose existing copies are kept.
        if own_inputs is None:
            values = {".".join(keys): value for keys, value in flatten_config(data)}
            inputs = read_manifest(self.path).inputs
            own_inputs = {
                key: record
                for key, record in inputs.items()
                if values.get(key) == record["value"] and is_trusted_record(record)
            }
        write_text(self.config, yaml_reader.dump(record_config(data, self.path, own_inputs)))

    def read_config(self) -> Document:
        # The code that this document names has not passed the trust check, so it must not be resolved.
        if not self.exists():
            raise UserError(f"{self.path} is not a run directory: expected a config.yaml in it")
        return Document(*yaml_reader.read_mapping(self.config, stored=True))

    def document(self, overrides: Overrides = (), only: Collection[str] | None = None) -> Document:
        """Return the stored config with `overrides`. It names the versions of its files that it was trained with."""
        bind_stored_code(document := self.read_config().override(overrides), self.path, only)
        return document

    def read_input_digests(self) -> dict[str, str]:
        return read_digests(self.read_config(), self.path)

    def check_directory_empty(self) -> None:
        if self.exists():
            raise UserError(f"{self.path} already holds a run; `resume` it, or choose another --out")
        if self.path.exists() and not (
            self.path.is_dir() and all(entry.name[0] == "." for entry in self.path.iterdir())
        ):
            raise UserError(f"{self.path} is not an empty directory; choose another --out")

    @contextlib.contextmanager
    def hold_lock(self) -> Iterator[None]:
        with lock_directory(self.path):
            for partial_file in self.path.rglob(".*.partial.*"):
                partial_file.unlink()
            yield


@contextlib.contextmanager
def lock_directory(path: Path) -> Iterator[None]:
    lock = filelock.FileLock(path / ".lock", timeout=0)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise UserError(f"another process is writing to {path}") from error
    except OSError as error:
        raise UserError(f"cannot write to {path}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()


def create_run_directory(name: str) -> Path:
    """Create a unique directory under runs/, even if other processes do so at the same time."""
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in count():
        try:
            (path := Path("runs", f"{stem}-{attempt}" if attempt else stem)).mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise UserError(f"cannot write to {path}: {error.strerror}") from error
        break
    return path
