"""With no env, a policy is chosen on episodes of the log that it did not learn from."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.episodes import Episode, select_observations
from ..envs.placeholder import concatenate_observations
from ..policies.policy import Policy

_HELD_OUT_INTERVAL = 10
_ROW_LIMIT = 50_000
_DISAGREEMENT_FACTOR, _DISAGREEMENT_OFFSET = 1.5, 0.02


def _slice_episode(episode: Episode, start: int, stop: int) -> Episode:
    """Return the steps `start:stop`, truncated unless they end the episode."""
    is_final, changes = stop == len(episode.actions), dict[str, Any]()
    for names, extra in (
        (("actions", "rewards", "choices", "true_actions"), 0),
        (("observations", "true_observations", "masks"), 1),
    ):
        fields = {name: getattr(episode, name) for name in names}
        changes |= {
            name: select_observations(value, slice(start, stop + extra))
            for name, value in fields.items()
            if value is not None
        }
    terminated, truncated = episode.terminated and is_final, episode.truncated or not is_final
    return copy.replace(episode, **changes, infos=episode.infos[start:stop], terminated=terminated, truncated=truncated)


def split_held_out(episodes: Sequence[Episode], *, split_episodes: bool = True) -> tuple[list[Episode], list[Episode]]:
    """Return the training episodes, and a held-out tenth that is spread evenly over the scores.

    Of fewer than ten episodes, the middle tenth of each is held out, so that training keeps their starts and ends.
    """
    if len(episodes) >= _HELD_OUT_INTERVAL:
        by_score = sorted(range(len(episodes)), key=lambda index: episodes[index].summary["score"])
        indices = set(by_score[_HELD_OUT_INTERVAL // 2 :: _HELD_OUT_INTERVAL])
        training = [episode for index, episode in enumerate(episodes) if index not in indices]
        return training, [episodes[index] for index in sorted(indices)]
    training, held_out = [], []
    for episode in episodes:
        length = len(episode.actions)
        if size := length // _HELD_OUT_INTERVAL * split_episodes:
            start = (length - size) // 2
            training += [_slice_episode(episode, 0, start), _slice_episode(episode, start + size, length)]
            held_out.append(_slice_episode(episode, start, start + size))
        else:
            training.append(episode)
    return training, held_out


def compute_action_agreement(policy: Policy, held_out: Sequence[Episode]) -> float:
    """Return how often `policy` takes the logged action in the episodes with at least the median return."""
    median = np.median([episode.summary["score"] for episode in held_out])
    better = [episode for episode in held_out if episode.summary["score"] >= median]
    observations = concatenate_observations(
        [select_observations(episode.observations, slice(-1)) for episode in better]
    )
    actions = np.concatenate([episode.actions for episode in better])
    sample = slice(None, None, len(actions) // _ROW_LIMIT + 1)
    return float((policy.act(select_observations(observations, sample)) == actions[sample]).mean())


def is_within_disagreement_tolerance(agreements: Sequence[float]) -> bool:
    """Return whether the latest checkpoint's disagreement is at most `1.5 * best + 0.02`.

    A later checkpoint has learned more from the rewards, and must disagree with a noisy behavior policy to beat it.
    So the tolerance grows with the lowest disagreement.
    """
    return 1 - agreements[-1] <= _DISAGREEMENT_FACTOR * (1 - max(agreements)) + _DISAGREEMENT_OFFSET
