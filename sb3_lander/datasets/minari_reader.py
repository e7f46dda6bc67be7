"""`read_minari`: a Minari dataset as episodes."""

import json
from collections.abc import Iterator
from pathlib import Path

import gymnasium as gym
import numpy as np

from ..core.episodes import Episode, Observation, get_observation_entry
from ..core.errors import UserError, require
from ..core.files import StrPath
from ..core.records import Values
from ..envs.recorder import find_task_env
from ..envs.structure import ObservationAdapter, needs_observation_adapter
from ..envs.task_matching import check_task
from ..policies.spaces import describe_space
from .array_files import iter_datasets
from .metadata import DatasetEpisode, DatasetMetadata

_PREFIX = "sb3_lander_"
_PASSIVE_WRAPPERS = ("Record", "HumanRendering", "RenderCollection", "DataCollector", "Monitor")


def _check_origin(metadata: Values, env: gym.Env) -> None:
    if f"{_PREFIX}task" in metadata:
        check_task(json.loads(metadata[f"{_PREFIX}task"]), env)
    elif metadata.get("env_spec") and (task_env := find_task_env(env)):
        spec, task = json.loads(metadata["env_spec"]), task_env.task
        options = {key: value for key, value in spec["kwargs"].items() if key != "render_mode"}
        check_task(task | {"env": task["env"] | {"id": spec["id"], "options": options}}, env)
        wrappers = ([wrapper["name"], wrapper["kwargs"]] for wrapper in spec.get("additional_wrappers", ()))
        recorded = [wrapper for wrapper in wrappers if not wrapper[0].startswith(_PASSIVE_WRAPPERS)]
        current = [
            [type(wrapper).__name__, json.loads(json.dumps(vars(wrapper).get("_saved_kwargs"), default=repr))]
            for wrapper in reversed(task_env.list_wrappers())
            if not isinstance(wrapper, ObservationAdapter)
        ]
        if recorded != current:
            raise UserError(
                f"it was recorded for another task: its wrappers are {recorded}, and this run's are {current}"
            )


def _flatten_space(space: gym.Space[object]) -> gym.Space[object]:
    """Return the space in which a policy sees Tuple and nested observations."""
    env: gym.Env = gym.Env()
    env.observation_space = space
    return ObservationAdapter(env).observation_space if needs_observation_adapter(space) else space


def _flatten_observations(observations: Observation, space: gym.Space[object]) -> Observation:
    if isinstance(space, gym.spaces.Dict):
        return {key: get_observation_entry(observations, key) for key in space.spaces}
    return np.stack(observations, 1) if isinstance(observations, tuple) else observations


def read_minari(path: StrPath, env: gym.Env | None = None, *, episodes: int | None = None) -> Iterator[Episode]:
    """Yield the episodes of a Minari dataset directory, or its first `episodes`. Its env's code never runs."""
    path = Path(path).expanduser()
    directory = path / "data" if (path / "data").is_dir() else path
    stored = json.loads((directory / "metadata.json").read_bytes())
    if stored.get("data_format") not in ("arrow", "parquet"):
        h5py = require("h5py", "minari")
        for file_path in directory.glob("*.hdf5"):
            with h5py.File(file_path, "r") as file:
                for _ in iter_datasets(file):  # refuses links to other files
                    pass
    library = require("minari.dataset.minari_storage", "minari")
    if not (stored.get("observation_space") and stored.get("action_space")):
        raise UserError(f"{path} does not state its spaces, and Minari would run its env's code to find them")
    if env is not None:
        _check_origin(stored, env)

    storage = library.MinariStorage.read(directory.resolve())  # a MinariDataset would also build the env's spec
    space = _flatten_space(storage.observation_space)
    metadata = DatasetMetadata(None, describe_space(space), describe_space(storage.action_space, with_bounds=True))
    for episode in storage.get_episodes(range(storage.total_episodes)[:episodes]):
        # Minari's infos begin with that of `reset`.
        arrays, step_count = episode.get("infos") or {}, len(episode["rewards"])
        fields = {key.removeprefix(_PREFIX): arrays.pop(key) for key in list(arrays) if key.startswith(_PREFIX)}
        fields = {key: array if key == "true_observations" else array[1:] for key, array in fields.items()}
        columns = {
            key: array[1:].tolist()
            for key, array in arrays.items()
            if getattr(array, "shape", None) == (step_count + 1,)
        }
        yield DatasetEpisode(
            _flatten_observations(episode["observations"], space),
            episode["actions"],
            episode["rewards"],
            bool(episode["terminations"][-1]),
            bool(episode["truncations"][-1]),
            [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
            **fields,
            metadata=metadata,
        )
