"""Executes every run of a `grid`, `axes` or `include` study."""

import logging
from concurrent.futures import as_completed
from pathlib import Path
from typing import NamedTuple

from ..core.errors import describe_error
from ..core.files import StrPath
from ..core.progress import open_progress_reporter
from ..storage.run_directory import Run
from ..storage.study_directory import RUNS_DIRECTORY, lock_study_directory, write_index
from .inputs import check_data_unchanged
from .study import Study
from .workers import start_workers

log = logging.getLogger(__name__)


class SweepResult(NamedTuple):
    directory: Path
    run_count: int
    failures: dict[str, str]


def run_sweep(study: Study, out: StrPath | None, jobs: int | None, scheduler: str | None, verbose: bool) -> SweepResult:
    """Execute the runs that are not finished in `out`. A failure is recorded and does not stop the other runs."""
    settings = list(study.generate_settings())
    configs = {name: config for setting in settings for name, config in setting.run_configs.items()}
    entries = [setting.to_index_entry() for setting in settings]
    failures: dict[str, str] = {}
    with (
        start_workers(jobs, scheduler) as pool,
        lock_study_directory(study.path, out, configs) as directory,
        open_progress_reporter(verbose) as report_progress,
    ):
        for name, config in configs.items():
            check_data_unchanged(directory / RUNS_DIRECTORY / name, config)
        write_index(directory, study.path, entries, failures)
        finished = {path.name for path in directory.glob(f"{RUNS_DIRECTORY}/*") if Run(path).is_finished()}
        if unlisted := finished - configs.keys():
            log.warning("%s has %s finished runs of other configs; the report omits them", directory, len(unlisted))
        # Ordered by seed, so that an interrupted study has results for every setting.
        pending = sorted((name for name in configs if name not in finished), key=lambda name: configs[name].seed)
        futures = {pool.submit(configs[name], directory / RUNS_DIRECTORY / name): name for name in pending}
        done_count = len(configs) - len(pending)
        report_progress(done_count / len(configs), f"{done_count} of {len(configs)} runs")
        for future in as_completed(futures):
            if error := future.exception():
                failures[futures[future]] = describe_error(error)
                write_index(directory, study.path, entries, failures)
            done_count += 1
            report_progress(done_count / len(configs), f"{done_count} of {len(configs)} runs, {len(failures)} failed")
    return SweepResult(directory, len(configs), failures)
