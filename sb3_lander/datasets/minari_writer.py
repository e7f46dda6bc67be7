"""Episodes as a Minari dataset."""

import copy
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..config.schema import Config
from ..core.episodes import Episode
from ..envs.building import build_env


def write_minari(directory: Path, episodes: Sequence[Episode], config: Config) -> None:
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    if any(episode.choices is not None for episode in episodes):
        episodes = [
            copy.replace(episode, choices=episode.actions) if episode.choices is None else episode
            for episode in episodes
        ]
    keys = [key for key, value in (episodes[0].infos or [{}])[0].items() if isinstance(value, int | float)]
    buffers = []
    for episode in episodes:
        last = np.arange(len(episode.actions)) == len(episode.actions) - 1
        # Minari's infos begin with that of `reset`, which an Episode does not keep.
        infos = {
            key: np.array([np.nan, *(info.get(key, np.nan) for info in episode.infos or [{}] * len(last))])
            for key in keys
        }
        for key in "choices", "true_actions":
            if all(getattr(episode, key) is not None for episode in episodes):
                infos[f"sb3_lander_{key}"] = np.concatenate([getattr(episode, key)[:1], getattr(episode, key)])
        if all(isinstance(episode.true_observations, np.ndarray) for episode in episodes):
            infos["sb3_lander_true_observations"] = episode.true_observations
        arrays = {key: getattr(episode, key) for key in ("observations", "actions", "rewards")}
        endings = {"terminations": last & episode.terminated, "truncations": last & episode.truncated}
        buffers.append(EpisodeBuffer(**arrays, **endings, infos=infos))
    with build_env(config) as env, tempfile.TemporaryDirectory(dir=directory.parent, prefix=".") as temporary:
        (staged := Path(temporary, directory.name).resolve()).mkdir()
        spaces = env.observation_space, env.action_space
        storage = MinariStorage.new(staged / "data", *spaces, data_format="hdf5", jpeg_encoding=False)  # JPEG is lossy
        storage.update_episodes(buffers)
        task = json.dumps(config.task())
        storage.update_metadata(
            {"dataset_id": directory.name, "minari_version": minari.__version__, "sb3_lander_task": task}
        )
        staged.move(directory)
