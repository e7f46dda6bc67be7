"""The demonstrations file: episodes end to end in one .npz, with the task that they were recorded on."""

import copy
import numbers
from collections.abc import Sequence
from pathlib import Path
from typing import NotRequired, TypedDict, cast

import numpy as np

from ..core.archives import read_arrays, write_arrays
from ..core.episodes import SUMMARY_KEY, Episode, Observation, select_observations
from ..core.errors import UserError, as_user_error
from ..core.records import LogReport, ScoreStatistics, Summary, Task, Values
from ..envs.placeholder import concatenate_observations
from ..policies.spaces import Space
from .metadata import DatasetEpisode, DatasetMetadata

_KIND, _VERSION = "demonstrations", 2


class _Header(TypedDict):
    task: Task
    summaries: list[Summary]
    teacher: ScoreStatistics | None
    observation_names: NotRequired[list[str] | None]
    observation_space: NotRequired[Space | None]
    action_space: NotRequired[Space | None]
    logs: NotRequired[list[LogReport]]


def _build_observation_arrays(name: str, parts: list[Observation]) -> dict[str, np.ndarray]:
    if isinstance(observations := concatenate_observations(parts), dict):
        return {f"{name}/{key}": values for key, values in observations.items()}
    return {name: observations}


def write_demonstrations(
    path: Path,
    episodes: Sequence[Episode],
    task: Task,
    teacher: ScoreStatistics | None,
    metadata: DatasetMetadata,
) -> None:
    arrays = {
        "lengths": np.array([len(episode.actions) for episode in episodes]),
        "terminated": np.array([episode.terminated for episode in episodes], bool),
        "truncated": np.array([episode.truncated for episode in episodes], bool),
        "actions": np.concatenate([episode.actions for episode in episodes]),
        "rewards": np.concatenate([episode.rewards for episode in episodes]),
        **_build_observation_arrays("observations", [episode.observations for episode in episodes]),
    }
    if any(episode.choices is not None for episode in episodes):
        arrays["choices"] = np.concatenate(
            [episode.actions if episode.choices is None else episode.choices for episode in episodes]
        )
    if masked := [episode.masks for episode in episodes if episode.masks is not None]:
        all_allowed = np.ones(masked[0].shape[1], bool)
        arrays["masks"] = np.concatenate(
            [
                np.tile(all_allowed, (len(episode.actions) + 1, 1)) if episode.masks is None else episode.masks
                for episode in episodes
            ]
        )
    if not all(episode.has_rewards for episode in episodes):
        arrays["has_rewards"] = np.array([episode.has_rewards for episode in episodes])
    # Sources can be mixed, so each episode says whether it has the env's own view.
    if with_true_view := [episode for episode in episodes if episode.true_actions is not None]:
        arrays["has_true"] = np.array([episode.true_actions is not None for episode in episodes])
        arrays["true_actions"] = np.concatenate([np.asarray(episode.true_actions) for episode in with_true_view])
        arrays |= _build_observation_arrays(
            "true_observations", [episode.true_observations for episode in with_true_view]
        )
    for episode, start in zip(episodes, np.cumsum(arrays["lengths"]) - arrays["lengths"], strict=True):
        for step, info in enumerate(episode.infos, start):
            for key, value in info.items():
                if isinstance(value, numbers.Real | np.bool):
                    if f"info/{key}" not in arrays:
                        arrays[f"info/{key}"] = np.full(len(arrays["actions"]), np.nan)
                    arrays[f"info/{key}"][step] = value
    header = _Header(task=task, summaries=[episode.summary for episode in episodes], teacher=teacher)
    header |= {"observation_names": metadata.observation_names, "logs": metadata.reports}
    header |= {"observation_space": metadata.observation_space, "action_space": metadata.action_space}
    write_arrays(
        path,
        _KIND,
        _VERSION if arrays.keys() & {"has_true", "choices", "masks", "has_rewards"} else 1,
        dict(header),
        arrays,
    )


def _split_by_episode(arrays: dict[str, np.ndarray], name: str, lengths: np.ndarray) -> list[Observation]:
    """An array, or the dict of those below its name, split into pieces of these lengths."""
    parts = {key.partition("/")[2]: array for key, array in arrays.items() if key.partition("/")[0] == name}
    if any(len(array) != lengths.sum() for array in parts.values()):
        raise UserError(f"it is damaged: `{name}` does not match the episodes' lengths")
    whole, ends = parts.get("", parts), lengths.cumsum().tolist()
    return [
        select_observations(whole, slice(end - length, end)) for end, length in zip(ends, lengths.tolist(), strict=True)
    ]


def read_metadata(header: _Header) -> DatasetMetadata:
    spaces = header.get("observation_space"), header.get("action_space")
    return DatasetMetadata(header.get("observation_names"), *spaces, header.get("logs", []))


def read_demo_file(path: Path) -> tuple[_Header, list[Episode]]:
    with as_user_error(path):
        stored, arrays = read_arrays(path, _KIND, _VERSION)
        header, lengths = cast(_Header, stored), arrays["lengths"]
        if lengths.min() < 1 or not {"observations", "actions", "rewards"} <= {name.split("/")[0] for name in arrays}:
            raise UserError("it is damaged: an episode or an array is missing")
        has_true = arrays.get("has_true", np.zeros(len(lengths), bool))
        states = _split_by_episode(arrays, "true_observations", lengths[has_true] + 1)
        true = zip(states, _split_by_episode(arrays, "true_actions", lengths[has_true]), strict=True)
        columns = (_split_by_episode(arrays, name, lengths) for name in ("actions", "rewards", "info", "choices"))
        flags = (arrays[name].astype(bool).tolist() for name in ("terminated", "truncated"))
        episodes: list[Episode] = []
        metadata = read_metadata(header)
        for observations, actions, rewards, numbers_by_key, choices, *ending, summary, has_true_view in zip(
            _split_by_episode(arrays, "observations", lengths + 1),
            *columns,
            *flags,
            header["summaries"],
            has_true,
            strict=True,
        ):
            infos: list[Values] = [{} for _ in actions]
            for key, column in numbers_by_key.items():
                for step in np.flatnonzero(~np.isnan(column)):
                    infos[step][key] = float(column[step])
            infos[-1][SUMMARY_KEY] = summary | {"score": float(summary["score"])}
            expert_actions, (state, applied) = (
                choices if "choices" in arrays else None,
                next(true) if has_true_view else (None, None),
            )
            episodes.append(
                DatasetEpisode(
                    observations,
                    actions,
                    rewards,
                    ending[0],
                    ending[1],
                    infos,
                    expert_actions,
                    state,
                    applied,
                    metadata=metadata,
                )
            )
        for number, masks in enumerate(_split_by_episode(arrays, "masks", lengths + 1) if "masks" in arrays else ()):
            episodes[number] = copy.replace(episodes[number], masks=masks)
        for number in np.flatnonzero(~arrays.get("has_rewards", np.ones(0, bool))).tolist():
            episodes[number] = copy.replace(episodes[number], has_rewards=False)
    return header, episodes
