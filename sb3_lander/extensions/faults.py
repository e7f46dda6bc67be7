"""Traces an exception to the component that raised it."""

import contextlib
import traceback
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FrameType

from ..core.errors import RunError, UserError, describe_error
from .code_files import is_installed
from .hookspecs import PROJECT

type _Frames = Sequence[tuple[FrameType, int]]  # with line numbers, outermost first
_SOURCE_ATTRIBUTE = f"_{PROJECT}_source"
_owners: dict[int, str] = {}  # by object id


def register_owner(owner: object, instance: object) -> None:
    """Record which component created `instance`. Its module cannot tell, since a factory may return a library class."""
    with contextlib.suppress(TypeError):  # `instance` does not support weak references
        weakref.finalize(instance, _owners.pop, id(instance), None)
        _owners[id(instance)] = str(owner)


def _format_source(owner: str, frames: _Frames) -> str:
    locations = [(Path(frame.f_code.co_filename), line) for frame, line in frames]
    file, line = ([location for location in locations if not is_installed(location[0])] or locations)[-1]
    return f"{owner}, {file.name} line {line}"


def _find_failing_method(frames: _Frames) -> str | None:
    """Return the source of the innermost method of a component's object. The search ends at the host's own code."""
    for depth, (frame, _) in reversed(list(enumerate(frames))):
        is_host_frame = str(frame.f_globals.get("__name__")).startswith(f"{PROJECT}.")
        if owner := _owners.get(id(frame.f_locals.get("self"))):
            return _format_source(owner, frames[depth + is_host_frame :] or frames)
        if is_host_frame:
            break
    return None


def record_error_source(error: BaseException, function: object) -> None:
    """Attribute `error` to the component that created `function`, such as a loss term, in the run's error message.

    Call it in the `except` block around the call of `function`, and then re-raise.
    """
    if (owner := _owners.get(id(function))) and (frames := list(traceback.walk_tb(error.__traceback__))[1:]):
        vars(error).setdefault(_SOURCE_ATTRIBUTE, _find_failing_method(frames) or _format_source(owner, frames))


def find_failing_component(error: BaseException) -> str | None:
    """Return the innermost component that was executing when `error` was raised, with the file and line."""
    return vars(error).get(_SOURCE_ATTRIBUTE) or _find_failing_method(list(traceback.walk_tb(error.__traceback__)))


def describe_with_source(error: BaseException) -> str:
    source = None if isinstance(error, RunError) else find_failing_component(error)
    return describe_error(error) + (f"\n  in {source}" if source else "")


@contextlib.contextmanager
def as_run_error() -> Iterator[None]:
    """Convert an unexpected exception to a RunError that names the failing component."""
    try:
        yield
    except UserError, RunError:
        raise
    except Exception as error:
        raise RunError(describe_with_source(error)) from error
