"""Reads a report's data from run directories, study directories or results.npz, and writes results.npz."""

import csv
import functools
import itertools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict, cast

import numpy as np

from ..config.yaml_reader import read_mapping
from ..core.archives import read_arrays, write_arrays
from ..core.errors import UserError, as_user_error
from ..core.migrations import migrate_result
from ..core.records import ScoreStatistics, Values
from ..extensions.profile import Scene
from ..storage.result import Trajectory, Validation
from ..storage.run_directory import Run
from ..storage.study_directory import INDEX_FILE, RUNS_DIRECTORY, read_index
from ..studies.study import disambiguate_groups

_KIND, _VERSION = "results", 2
_UNFINISHED = "not finished"
SERIES = ("score", "step", "seconds", "test")


class RunSummary(TypedDict):
    """A subset of result.json, plus the run's seed and each reward term's mean over the last 100 episodes."""

    test: ScoreStatistics
    teacher: ScoreStatistics | None
    pretrained: ScoreStatistics | None
    steps: int
    training_seconds: float
    solved_score: float | None
    trajectories: list[Trajectory]
    scene: Scene
    action_names: list[str]
    progress: list[Values]
    validation: list[Validation]
    seed: int
    terms: dict[str, float]


@dataclass(eq=False)
class Record:
    summary: RunSummary
    series: dict[str, np.ndarray]  # one value per training episode, or per test episode for `test`


@dataclass
class Setting:
    group: str
    label: str
    runs: list[Record] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # "NAME: reason" for each run without a result


def _read_columns(path: Path, required: tuple[str, ...]) -> dict[str, np.ndarray]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file)
        header = next(reader)
        names = {index: name for index, name in enumerate(header) if name.startswith("reward/") or name in required}
        if missing := set(required) - set(names.values()):
            raise UserError(f"{path.name} has no column {min(missing)}")
        values = np.array([[row[index] or 0 for index in names] for row in reader if any(row)], np.float32)
    return dict(zip(names.values(), values.reshape(-1, len(names)).T, strict=True))


@functools.cache
def _get_default_scene() -> Scene:
    from ..config.schema import Config
    from ..envs.building import build_env

    with build_env(Config()) as env:
        scene = env.profile.scene
    return scene or {}


def _to_summary(stored: Mapping[str, object]) -> RunSummary:
    if "scene" not in stored:  # 0.1.0 stored none, and recorded trajectories only for the default env
        stored = {**stored, "scene": _get_default_scene() if stored["trajectories"] else {}, "action_names": []}
    stored = {"progress": [], "validation": [], **stored}
    return cast(RunSummary, {key: stored[key] for key in RunSummary.__annotations__})


def _read_run(run: Run, seed: int) -> Record:
    result = run.result
    with as_user_error(run.path):
        if not result["test"]:
            raise UserError("the run has `env: false`, so it has no test score; measure one with `eval --env ID`")
        columns = _read_columns(run.episodes, SERIES[:-1])
        series = {name: columns.pop(name) for name in SERIES[:-1]}
        terms = {name: float(column[-100:].mean()) for name, column in columns.items() if len(column)}
        summary = _to_summary({**result, "seed": seed, "terms": terms})
        series["test"] = _read_columns(run.test_episodes, ("score",))["score"]
    return Record(summary, series)


def _read_seed_and_config(run: Run) -> tuple[int, str]:
    config, _ = read_mapping(run.config)
    with as_user_error(run.config):
        return config.pop("seed"), json.dumps(config)


def _read_study(directory: Path) -> Iterator[Setting]:
    index, records = read_index(directory), {}
    with as_user_error(directory / INDEX_FILE):
        for entry in index["settings"]:
            setting = Setting(str(entry["group"]), str(entry["label"]))
            for name in entry["cells"]:
                if not (run := Run(directory / RUNS_DIRECTORY / Path(name).name)).is_finished():
                    setting.missing.append(f"{name}: {index['failures'].get(name, _UNFINISHED)}")
                    continue
                if name not in records:
                    records[name] = _read_run(run, _read_seed_and_config(run)[0])
                setting.runs.append(records[name])
            yield setting


def _find_or_add_version(versions: list[dict[str, str]], digests: dict[str, str]) -> int:
    """Return the index of the version of the code and data that agrees with `digests`, which is added if it is new.

    Two seeds may open different files of one version, so only the files that both opened are compared.
    """
    for index, version in enumerate(versions):
        if all(version[file] == digests[file] for file in version.keys() & digests.keys()):
            version |= digests
            return index
    versions.append(digests)
    return len(versions) - 1


def _read_standalone_runs(runs: dict[str, Path]) -> Iterator[Setting]:
    """Group runs that differ only in their seed. A repeated seed starts a new setting, unless its test scores match."""
    by_config: dict[tuple[str, int], list[Setting]] = {}
    versions: dict[str, list[dict[str, str]]] = {}
    for name, directory in runs.items():
        seed, config = _read_seed_and_config(run := Run(directory))
        version = _find_or_add_version(versions.setdefault(config, []), run.read_input_digests())
        settings = by_config.setdefault((config, version), [Setting("runs", name)])
        if not run.is_finished():
            settings[0].missing.append(f"{name}: {_UNFINISHED}")
            continue
        record = _read_run(run, seed)
        same_seed = [other for setting in settings for other in setting.runs if other.summary["seed"] == seed]
        if not any(np.array_equal(other.series["test"], record.series["test"]) for other in same_seed):
            if len(same_seed) == len(settings):
                settings.append(Setting("runs", name))
            settings[len(same_seed)].runs.append(record)
    for setting in itertools.chain(*by_config.values()):
        other_count = len(setting.runs) + len(setting.missing) - 1
        setting.label += f" and {other_count} more" if other_count else ""
        yield setting


def _is_study(path: Path) -> bool:
    return (path.is_file() and path.suffix.lower() == ".npz") or (path / INDEX_FILE).is_file()


def _find_sources(path: Path) -> list[Path]:
    if _is_study(path) or Run(path).exists():
        return [path]
    if not path.exists():
        raise UserError(f"{path} does not exist")
    sources = [child for child in sorted(path.glob("*/")) if _is_study(child) or Run(child).episodes.exists()]
    if not sources:
        raise UserError(f"{path} is not a run, a study, a directory of runs or a results file")
    return sources


def _name_paths(paths: list[Path]) -> dict[str, Path]:
    """Key each path by its part below the common parent directory."""
    common_parent = os.path.commonpath([path.parent for path in paths]) if paths else ""
    return {path.relative_to(common_parent).as_posix(): path for path in paths}


def read_settings(paths: Sequence[Path]) -> list[Setting]:
    sources = [source for path in paths for source in _find_sources(path.resolve())]
    studies = {
        name: _read_results_file(path) if path.is_file() else list(_read_study(path))
        for name, path in _name_paths([path for path in sources if _is_study(path)]).items()
    }
    standalone = list(_read_standalone_runs(_name_paths([path for path in sources if not _is_study(path)])))
    settings = list(disambiguate_groups(studies | {"other runs": standalone}))
    if not any(setting.runs for setting in settings):
        raise UserError("no run has finished yet; `resume` an interrupted run, or repeat the study's command")
    return settings


def write_results_file(path: Path, settings: list[Setting]) -> None:
    records = dict.fromkeys(run for setting in settings for run in setting.runs)
    indices = {record: index for index, record in enumerate(records)}
    header = {
        "runs": [record.summary for record in records],
        "settings": [vars(setting) | {"runs": [indices[run] for run in setting.runs]} for setting in settings],
    }
    arrays = {name: np.concatenate([record.series[name] for record in records]) for name in SERIES}
    arrays |= {f"{name}_lengths": np.array([len(record.series[name]) for record in records]) for name in SERIES}
    write_arrays(path, _KIND, _VERSION, header, arrays, compressed=True)


def is_results_file(path: Path) -> bool:
    try:
        with as_user_error(path):
            read_arrays(path, _KIND, _VERSION)
    except UserError:
        return False
    return True


def _read_results_file(path: Path) -> list[Setting]:
    with as_user_error(path):
        header, arrays = read_arrays(path, _KIND, _VERSION)
        parts = {name: np.split(arrays[name], np.cumsum(arrays[f"{name}_lengths"])) for name in SERIES}
        records = [
            Record(_to_summary(migrate_result(stored)), {name: parts[name][index] for name in SERIES})
            for index, stored in enumerate(header["runs"])
        ]
        return [Setting(**item | {"runs": [records[index] for index in item["runs"]]}) for item in header["settings"]]
