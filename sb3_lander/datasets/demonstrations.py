"""Gathers a config's demonstrations: records, checks, filters and shapes them."""

import copy
import itertools
import logging
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from ..config.schema import Config, Keep, PlaceholderSpec
from ..core.episodes import Episode, Observation, random_action, select_observations, stack_observations
from ..core.errors import UserError, as_user_error, suggest_name
from ..core.records import ScoreStatistics, Summary
from ..core.seeds import derive_start_seed
from ..envs.building import build_env, build_reward_terms
from ..envs.placeholder import concatenate_observations
from ..envs.recorder import is_finite
from ..evaluation.statistics import Evaluation
from ..extensions.faults import as_run_error
from ..policies.policy import Policy
from ..policies.spaces import describe_space
from .merging import infer_spaces, match_observation_names
from .metadata import DatasetMetadata

STEP_LIMIT = 5_000_000


class Demonstrations(NamedTuple):
    """The episodes that pass each source's filter, and the expert's figures over all that were recorded."""

    episodes: list[Episode]
    teacher: ScoreStatistics | None
    metadata: DatasetMetadata


def validate_episode(episode: Episode, env: gym.Env) -> Episode:
    """The episode with arrays for its sequences, if it fits the env."""
    observations, steps = episode.observations, len(episode.actions)
    observations = observations if isinstance(observations, dict | np.ndarray) else stack_observations(observations)
    actions, rewards = np.asarray(episode.actions), np.asarray(episode.rewards, float)
    space = env.observation_space
    parts: list[tuple[Observation, gym.Space[object]]] = (
        [(observations[key], space[key]) for key in space]
        if isinstance(space, gym.spaces.Dict)
        else [(observations, space)]
    )
    for array, part in parts:
        if np.shape(array) != (steps + 1, *(part.shape or ())):
            raise UserError(
                f"{steps} actions need observations of shape {(steps + 1, *(part.shape or ()))}, not {np.shape(array)}"
            )
    if not steps or rewards.shape != (steps,) or len(episode.infos) not in (0, steps):
        raise UserError("it needs at least one step, and a reward and an info for each action")
    if not (is_finite(observations) and is_finite(rewards)):
        raise UserError("an observation or reward is not finite")
    if isinstance(env.action_space, gym.spaces.Discrete):
        is_whole = actions.dtype.kind in "iub" or (actions.dtype.kind == "f" and (actions == actions.round()).all())
        if actions.shape != (steps,) or not (is_whole and actions.min() >= 0 and actions.max() < env.action_space.n):
            raise UserError(f"an action is outside {env.action_space}")
        actions = actions.astype(np.int64)
        if episode.masks is not None and not episode.masks[np.arange(steps), actions].all():
            raise UserError("it takes an action that the env's mask forbids")
    return copy.replace(episode, observations=observations, actions=actions, rewards=rewards)


def _matches_filter(summary: Summary, keep: Keep) -> bool:
    for key in (*keep.at_most, *(["outcome"] if keep.outcomes is not None else [])):
        if key not in summary:
            raise UserError(f"`keep` needs `{key}`, which these episodes do not report; {suggest_name(key, summary)}")
    return (
        (keep.min_score is None or summary["score"] >= keep.min_score)
        and (keep.outcomes is None or summary["outcome"] in keep.outcomes)
        and all(summary[key] <= bound for key, bound in keep.at_most.items())
    )


def _iter_source_episodes(config: Config, name: str) -> Iterator[Episode]:
    source, seed = (
        config.bind("demos", name),
        derive_start_seed(config.seed, "demonstrations", zlib.crc32(name.encode())),
    )
    if config.has_env:
        with build_env(config) as env:
            yield from source(env, seed)
    elif getattr(source.func, "works_without_env", False):
        yield from source(None, seed)
    else:
        raise UserError("this source needs an env, and the config has `env: false`")


def configure_task(config: Config, episodes: Sequence[Episode], metadata: DatasetMetadata) -> Config:
    """Return `config` with the dataset's observation names and, with `env: false`, its spaces."""
    placeholder = None
    if episodes and not config.has_env:
        batches = [
            select_observations(episode.observations, slice(100)) for episode in episodes[:: len(episodes) // 100 + 1]
        ]
        placeholder = PlaceholderSpec(*infer_spaces(episodes, metadata), concatenate_observations(batches))
    return config.copy_with_dataset(metadata.observation_names, placeholder)


def collect_demonstrations(config: Config, initial_policy: Policy | None = None) -> Demonstrations:
    """Read or record every source. Logs are matched by name to `initial_policy`, or else to the first of them."""
    by_source, steps = {name: list[Episode]() for name in config.demos}, 0
    for name, episodes in by_source.items():
        with as_user_error(f"demos.{name}"), as_run_error():
            for episode in _iter_source_episodes(config, name):
                if (steps := steps + len(episode.actions)) > STEP_LIMIT:
                    raise UserError(f"the demonstrations are past the limit of {STEP_LIMIT:,} steps")
                episodes.append(episode)
    metadata = match_observation_names(by_source, initial_policy, config.has_env)
    config = configure_task(config, list(itertools.chain(*by_source.values())), metadata)

    selected, recorded = [], []
    with build_env(config) as env:
        for name, episodes in by_source.items():
            keep, passed = Keep(**config.demos[name]["keep"]), []
            with as_user_error(f"demos.{name}"):
                for number, candidate in enumerate(episodes, 1):
                    with as_user_error(f"episode {number}"):
                        episode = validate_episode(candidate, env)
                    recorded += [episode.summary] if episode.has_rewards else []
                    passed += [episode] if _matches_filter(episode.summary, keep) else []
                if len(passed) < keep.at_least:
                    raise UserError(
                        f"{len(passed)} of {len(episodes)} episodes pass `keep`, and {keep.at_least} are needed; "
                        "record more, or loosen the filter"
                    )
            selected += passed
    metadata.observation_space = describe_space(env.observation_space)
    metadata.action_space = describe_space(env.action_space, with_bounds=True)
    teacher = Evaluation(recorded, env.profile.outcomes).figures() | {"kept": len(selected)} if recorded else None
    return Demonstrations(selected, teacher, metadata)


def _has_transforming_wrappers(config: Config) -> bool:
    with build_env(config) as env:
        env.action_space.seed(0)
        env.reset(seed=0)
        for action in (random_action(env) for _ in range(100)):
            observation, _, *endings, _ = env.step(action)
            state, applied = np.ravel(env.raw_recorder.observation), env.raw_recorder.action
            if not (np.array_equal(np.ravel(observation)[: len(state)], state) and np.array_equal(applied, action)):
                return True
            if any(endings):
                break
    return False


def apply_reward_terms(episodes: Sequence[Episode], config: Config) -> list[Episode]:
    """The episodes with the run's reward terms added."""
    episodes, terms = list(episodes), build_reward_terms(config)
    lacks_view = config.wrappers and any(episode.true_actions is None for episode in episodes)
    if lacks_view and not all(term.agent_view for term in terms) and _has_transforming_wrappers(config):
        logging.getLogger(__name__).warning(
            "Some demonstrations hold only what the wrappers showed, so the reward terms read that; record them again."
        )
    for name, weight, function, agent_view in terms:
        with as_user_error(f"rewards.{name}, on the demonstrations"):
            for index, episode in enumerate(episodes):
                if not episode.has_rewards:
                    continue
                view = episode
                if episode.true_actions is not None and not agent_view:
                    view = copy.replace(episode, observations=episode.true_observations, actions=episode.true_actions)
                values = np.array([float(function(step)) for step in view.steps()])
                episodes[index] = copy.replace(episode, rewards=episode.rewards + weight * values)
    return episodes
