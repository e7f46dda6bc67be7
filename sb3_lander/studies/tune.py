"""`tune`: an Optuna search on validation episodes. A trial runs its seeds in order and can be pruned after each."""

import contextlib
import functools
import json
import logging
import sqlite3
import statistics
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from ..config import yaml_reader
from ..config.document import Overrides
from ..config.schema import Config
from ..core.archives import build_format_header
from ..core.errors import RunError, UserError, as_user_error, describe_error, require
from ..core.files import StrPath, write_text
from ..core.progress import ProgressCallback, open_progress_reporter
from ..core.records import Values
from ..storage.run_directory import Run
from ..storage.study_directory import INDEX_FILE, RUNS_DIRECTORY, lock_study_directory, write_index
from .inputs import check_data_unchanged, compute_fingerprint
from .study import Setting, Study, format_label
from .study_file import Range
from .workers import WorkerPool, start_workers

if TYPE_CHECKING:
    import optuna
    from optuna.storages import RDBStorage

_POLL_SECONDS = 1  # how soon a worker that joins a cluster gets a trial


class TuningResult(TypedDict):
    """The content of tune.json, plus `config` (the path of best.yaml) and `rows` (one per trial)."""

    values: Values
    validation: float
    test_seeds: list[int]
    test_scores: list[float]
    config: NotRequired[Path]
    rows: NotRequired[list[Values]]


def _suggest_values(trial: optuna.Trial, study: Study) -> Values:
    values: Values = {}
    for key, space in study.file.search.items():
        if isinstance(space, Range):
            if isinstance(space.low, int) and isinstance(space.high, int):
                values[key] = trial.suggest_int(key, space.low, space.high, log=space.log)
            else:
                values[key] = trial.suggest_float(key, space.low, space.high, log=space.log)
        else:  # Optuna stores only scalars, and a choice may be a list, such as net_arch
            values[key] = json.loads(trial.suggest_categorical(key, [json.dumps(choice) for choice in space]))
    return values


def _build_config(study: Study, values: Values) -> Config:
    return study.build_config(study.bases[0], "search", values)


def _get_value(path: str, config: Config) -> Any:
    value: Any = config.to_dict()
    for key in path.split("."):
        value = value[int(key)] if isinstance(value, list) else value[key]
    return value


def _validate_search_space(study: Study) -> Config:
    """Validate every choice and range bound, and cast the bounds to their option's type.

    Return the config that has the first choice or lower bound of every key.
    """
    if not study.file.search or len(study.bases) != 1:
        raise UserError(f"{study.path}: tune requires one `base` and a `search`; use `sb3-lander sweep` otherwise")
    spaces = study.file.search
    candidates = {key: [space.low, space.high] if isinstance(space, Range) else space for key, space in spaces.items()}
    first_values = {key: values[0] for key, values in candidates.items()}
    for key, values in candidates.items():
        configs = [_build_config(study, first_values | {key: value}) for value in values]
        if not all(config.evaluation.validation_episodes for config in configs):
            raise UserError("tune requires evaluation.validation_episodes of at least 1, got 0")
        if isinstance(space := spaces[key], Range):
            with as_user_error(study.document.locate(("search", key))):
                low, high = (_get_value(key, config) for config in configs)
                spaces[key] = Range(low=low, high=high, log=space.log)
    return _build_config(study, first_values)


def _read_objective(run: Run, study: Study) -> float:
    """Return the selected policy's validation shaped return, or its score if the search varies `rewards`."""
    result = run.result
    selected = next(entry for entry in result["validation"] if entry["step"] == result["chosen_step"])
    varies_terms = any(key.split(".")[0] == "rewards" for key in study.file.search)
    return selected["score"] if varies_terms else selected["shaped_return"]


@contextlib.contextmanager
def _open_database(directory: Path) -> Iterator[RDBStorage]:
    import optuna

    # The path stays out of the URL, where a `?` would end it.
    connect = functools.partial(sqlite3.connect, (directory / "optuna.db").resolve(), check_same_thread=False)
    storage = optuna.storages.RDBStorage("sqlite:///optuna.db", {"creator": connect})
    try:
        yield storage
    finally:
        storage.engine.dispose()


def _open_search(storage: RDBStorage, study: Study, first_config: Config, directory: Path) -> optuna.Study:
    import optuna

    pruner = optuna.pruners.MedianPruner()
    search = optuna.create_study(
        storage=storage, study_name="tune", direction="maximize", pruner=pruner, load_if_exists=True
    )
    identity = {"config": compute_fingerprint(first_config), "seeds": study.seeds}
    identity |= study.file.model_dump(mode="json", include={"search"})
    if search.user_attrs.get("study", identity) != identity:
        raise UserError(f"{directory} has trials of another base, search, seeds or input files; use another --out")
    for run_directory in (directory / RUNS_DIRECTORY).glob("*/"):
        check_data_unchanged(run_directory, first_config)
    search.set_user_attr("study", identity)
    search.sampler = optuna.samplers.TPESampler(seed=len(search.trials), constant_liar=True)
    return search


def _requeue_failed_trials(search: optuna.Study) -> None:
    """Enqueue every failed or interrupted trial again. Its runs resume from their checkpoints."""
    from optuna.trial import TrialState

    for trial in search.get_trials(states=[TrialState.RUNNING]):
        search.tell(trial.number, state=TrialState.FAIL)
    requeued_numbers = {trial.user_attrs.get("repeats") for trial in search.trials}
    for trial in search.get_trials(states=[TrialState.FAIL]):
        if trial.number not in requeued_numbers:
            search.enqueue_trial(trial.params, user_attrs={"repeats": trial.number})


def _run_trials(
    search: optuna.Study, study: Study, pool: WorkerPool, directory: Path, report: ProgressCallback
) -> dict[str, str]:
    from optuna.trial import TrialState

    failures: dict[str, str] = {}
    _requeue_failed_trials(search)
    done_count = len(search.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED]))
    running: dict[Future[None], tuple[optuna.Trial, list[tuple[str, Config]], list[float]]] = {}

    def submit_next_run(trial: optuna.Trial, runs: list[tuple[str, Config]], scores: list[float]) -> None:
        name, config = runs[len(scores)]
        running[pool.submit(config, directory / RUNS_DIRECTORY / name)] = trial, runs, scores

    def record_failure(trial: optuna.Trial, name: str, error: BaseException) -> None:
        failures[name] = describe_error(error)
        logging.getLogger(__name__).warning("Trial %s failed: %s", trial.number, failures[name])
        search.tell(trial, state=TrialState.FAIL)

    while done_count < study.file.trials:
        report(done_count / study.file.trials, f"{done_count} of {study.file.trials} trials")
        while len(running) < min(pool.get_size(), study.file.trials - done_count):
            trial = search.ask()
            trial.set_user_attr("values", values := _suggest_values(trial, study))
            try:
                config = _build_config(study, values)
            except UserError as error:  # values that are valid alone, but not together
                record_failure(trial, f"trial {trial.number}", error)
                done_count += 1
                continue
            config.evaluation.test_episodes = 1  # the search must not use test scores
            submit_next_run(trial, list(Setting("", "", config, study.seeds).run_configs.items()), [])
        for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
            trial, runs, scores = running.pop(future)
            name = runs[len(scores)][0]
            if run_error := future.exception():
                record_failure(trial, name, run_error)
            else:
                scores.append(_read_objective(Run(directory / RUNS_DIRECTORY / name), study))
                trial.report(statistics.fmean(scores), len(scores))
                if len(scores) == len(runs):
                    search.tell(trial, statistics.fmean(scores))
                elif trial.should_prune():
                    search.tell(trial, state=TrialState.PRUNED)
                else:
                    submit_next_run(trial, runs, scores)
                    continue
            done_count += 1
    if not search.get_trials(states=[TrialState.COMPLETE]):
        raise RunError(f"every trial failed; the last error was: {[*failures.values()][-1]}")
    return failures


def tune(
    source: StrPath,
    overrides: Overrides = (),
    *,
    out: StrPath | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    show_progress: bool = False,
) -> TuningResult:
    """Run an Optuna search, write the best config to best.yaml, and test it on seeds that the search did not use."""
    require("optuna", "tune").logging.set_verbosity(logging.ERROR)
    study = Study(source, overrides)
    first_config = _validate_search_space(study)
    with (
        start_workers(jobs, scheduler) as pool,
        lock_study_directory(study.path, out) as directory,
        open_progress_reporter(show_progress) as report,
    ):
        if not (directory / INDEX_FILE).exists():
            write_index(directory, study.path, [], {})
        with _open_database(directory) as storage:
            search = _open_search(storage, study, first_config, directory)
            failures = _run_trials(search, study, pool, directory, report)
            best_trial = search.best_trial
            rows = [
                {"trial": trial.number, "state": trial.state.name.lower(), "validation": trial.value}
                | trial.user_attrs.get("values", {})
                for trial in search.trials
            ]

        values = best_trial.user_attrs["values"]
        test_seeds = [max(study.seeds) + 1 + offset for offset in range(study.file.final_seeds)]
        best_setting = Setting("winner", format_label(values), _build_config(study, values), test_seeds)
        write_index(directory, study.path, [best_setting.to_index_entry()], failures)
        test_runs = {directory / RUNS_DIRECTORY / name: config for name, config in best_setting.run_configs.items()}
        for future in [pool.submit(config, path) for path, config in test_runs.items()]:
            future.result()
        scores = [test["mean"] for path in test_runs if (test := Run(path).result["test"])]
        result = TuningResult(values=values, validation=best_trial.values[0], test_seeds=test_seeds, test_scores=scores)
        write_text(directory / "best.yaml", yaml_reader.dump(best_setting.config.to_dict()))
        write_text(directory / "tune.json", json.dumps({**build_format_header("tuning", 1), **result}, indent=1) + "\n")
    return result | {"config": directory / "best.yaml", "rows": rows}
