"""The exceptions that the CLI prints as one message, without a traceback."""

import contextlib
import difflib
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from types import ModuleType


class UserError(ValueError):
    """Invalid input: a config, a file or an argument. The CLI exits with 2."""


class UntrustedCodeError(UserError):
    """A run or model refers to code that the user has not trusted. `overrides` are the settings that trust it."""

    def __init__(self, problem: str, overrides: Sequence[str] = ()) -> None:
        self.problem, self.options = problem, [word for override in overrides for word in ("--set", override)]
        super().__init__(f"{problem}. If you trust it, add: {shlex.join(self.options)}" if overrides else problem)


class RunError(RuntimeError):
    """A failure after the work has started. The CLI exits with 1."""


class EndlessEpisodeError(RunError):
    """An episode of an env with no time limit exceeded the step limit."""


class Interrupted(BaseException):
    """Ctrl-C or SIGTERM stopped the work, and the message says how to resume. The CLI exits with 130."""


def describe_error(error: BaseException) -> str:
    return str(error) if isinstance(error, UserError | RunError) else f"{type(error).__name__}: {error}"


@contextlib.contextmanager
def as_user_error(subject: object) -> Iterator[None]:
    """Re-raise any exception as a UserError whose message starts with `subject`: a file, a key or a component."""
    try:
        yield
    except Exception as error:
        error_class = type(error) if isinstance(error, UserError) else UserError
        raise error_class(f"{subject}: {describe_error(error)}") from error


def suggest_name(name: object, choices: Iterable[str]) -> str:
    """Return a hint with the closest of `choices` to `name`, or with all of them if none is close."""
    by_lower_case = {choice.lower(): choice for choice in sorted(choices)}
    if nearest := difflib.get_close_matches(str(name).lower()[:100], by_lower_case, 1):
        return f"did you mean `{by_lower_case[nearest[0]]}`?"
    return f"choose from: {', '.join(by_lower_case.values())}" if by_lower_case else "none is available"


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency. If it is missing, raise a UserError that names the `extra` to install."""
    try:
        return import_module(module)
    except ImportError as error:
        if module == "h5py" and sys.version_info >= (3, 15):  # as its marker in pyproject.toml says
            raise UserError(
                f"h5py has no wheel for this Python, so the {extra} extra leaves it out; "
                "use Python 3.14, or install HDF5 and run: pip install h5py"
            ) from error
        raise UserError(
            f'{module} is not installed ({error}). In the sb3-lander checkout, run: pip install ".[{extra}]"'
        ) from error
