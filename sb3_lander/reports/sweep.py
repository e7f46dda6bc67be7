"""`sweep`: executes a study's runs, then writes its report."""

from ..config.document import Overrides
from ..core.errors import RunError
from ..core.files import StrPath
from ..studies.study import Study
from ..studies.sweep import run_sweep
from .page import Report, report


def sweep(
    source: StrPath,
    overrides: Overrides = (),
    *,
    out: StrPath | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    show_progress: bool = False,
) -> Report:
    """Train the study's runs that are not finished in `out`, and return the report.

    If a run fails, the others continue, and RunError is raised at the end.
    """
    directory, run_count, failures = run_sweep(Study(source, overrides), out, jobs, scheduler, show_progress)
    page = report([directory], directory / "report.html") if len(failures) < run_count else None
    if page is None or failures:
        name, error = next(iter(failures.items()))
        raise RunError(
            f"{len(failures)} of {run_count} runs failed; {directory}/study.json has each error. {name}: {error}\n"
            "Fix the cause, then run the same command again."
        )
    return page
