"""Matches several datasets, and the policy in `init_from`, by their observation names and spaces."""

import copy
import functools
import logging
from collections.abc import Sequence

import numpy as np

from ..core.episodes import Episode, Observation
from ..core.errors import UserError, as_user_error
from ..policies.policy import Policy
from ..policies.spaces import Space
from .columns import normalize_name
from .metadata import DatasetEpisode, DatasetMetadata
from .options import LogColumns, Refusal, map_columns

_ACTION_LIMIT = 10_000


def _find_order(metadata: DatasetMetadata, expected: list[str], has_env: bool) -> list[int] | None:
    """Return the index of each `expected` name in a dataset, or None to match by position."""
    names = metadata.observation_names
    if names is None or names == expected:
        return None
    indices = {normalize_name(name): index for index, name in enumerate(names)} | {
        name: index for index, name in enumerate(names)
    }
    matches = [indices.get(name, indices.get(normalize_name(name))) for name in expected]
    order = [index for index in matches if index is not None]
    if len(set(order)) == len(expected):
        return order
    columns = metadata.columns or LogColumns()
    if len(names) == len(expected) and (columns.observations or (has_env and not order)):
        return None
    missing = ", ".join(name for name, index in zip(expected, matches, strict=True) if index is None)
    problem = (
        f"its observations ({', '.join(names):.300}) lack {missing:.300}, of the model's {', '.join(expected):.300}"
    )
    others = (name for index, name in enumerate(names) if index not in order)
    proposal = [next(others, "") if index is None else names[index] for index in matches]
    refusal = Refusal(
        f"{problem}; list the equivalent columns in that order", *[map_columns(observations=proposal)] * all(proposal)
    )
    raise UserError(refusal.format_message(columns))


def _reorder_reports(metadata: DatasetMetadata, order: list[int]) -> None:
    names = metadata.observation_names or []
    selected = [names[index] for index in order]
    logging.getLogger(__name__).info("Observations matched by name: %.300s", ", ".join(selected))
    for report in metadata.reports:
        if report["columns"]["observations"] == names:
            report["columns"]["observations"] = selected
            report["unused_columns"] |= dict.fromkeys(sorted({*names} - {*selected}), "not an observation of the model")


def match_observation_names(
    by_source: dict[str, list[Episode]], policy: Policy | None, has_env: bool
) -> DatasetMetadata:
    """Reorder each dataset's observations, in place, to the names of `policy` or of the first named dataset."""
    merged = DatasetMetadata()
    if policy:
        merged = DatasetMetadata(policy.observation_names, policy.observation_space, policy.action_space)
    orders: dict[DatasetMetadata, list[int] | None] = {}
    for source, episodes in by_source.items():
        for index, episode in enumerate(episodes):
            if not isinstance(episode, DatasetEpisode):
                continue
            if (metadata := episode.metadata) not in orders:
                merged.observation_names = merged.observation_names or metadata.observation_names
                merged.observation_space = merged.observation_space or metadata.observation_space
                merged.action_space = merged.action_space or metadata.action_space
                merged.reports += metadata.reports
                with as_user_error(f"demos.{source}"):
                    orders[metadata] = order = _find_order(metadata, merged.observation_names or [], has_env)
                if order is not None:
                    _reorder_reports(metadata, order)
            if (order := orders[metadata]) is not None:
                episodes[index] = copy.replace(episode, observations=episode.observations[:, order])
    return merged


def _infer_space(observations: list[Observation]) -> Space:
    if isinstance(observations[0], dict):
        entries = {key: _infer_space([part[key] for part in observations]) for key in observations[0]}
        return Space(type="Dict", spaces=entries)
    first = np.asarray(observations[0])
    if first.ndim == 1 and first.dtype.kind in "iu":
        return Space(type="Discrete", n=int(functools.reduce(max, map(np.max, observations))) + 1)
    return Space(type="Box", shape=list(first.shape[1:]), dtype="float32")


def infer_spaces(episodes: Sequence[Episode], metadata: DatasetMetadata) -> tuple[Space, Space]:
    """Return the observation and action spaces that the dataset states, or else the smallest that hold it."""
    action_space = metadata.action_space
    if action_space is None:
        action_count = int(np.concatenate([episode.actions for episode in episodes]).max()) + 1
        if not 0 < action_count <= _ACTION_LIMIT:
            raise UserError(f"actions must count from 0 and be below {_ACTION_LIMIT:,}, got {action_count - 1}")
        action_space = Space(type="Discrete", n=action_count)
    return metadata.observation_space or _infer_space([episode.observations for episode in episodes]), action_space
