"""The reference path that defines a score: one new env, which runs one seeded episode at a time."""

import collections
import contextlib
import itertools

import gymnasium as gym

from ..config.schema import Config
from ..core.episodes import SUMMARY_KEY, ActionFunction, Observation, copy_observation, stack_observations
from ..core.records import Summary
from ..core.seeds import derive_start_seed
from ..envs.building import build_env
from ..envs.recorder import TaskEnv
from ..extensions.faults import as_run_error
from ..extensions.protocols import DemoSource
from ..policies.numpy_policy import NumpyPolicy
from ..policies.policy import Policy
from .actors import Actor, PolicyActor, RuleActor, is_policy
from .batching import MAX_BATCH_SIZE, MIN_EPISODES_PER_ENV, create_batch_policy, run_batched_episodes
from .episodes import check_state_leak, iterate_episode
from .probing import has_independent_episodes
from .statistics import Evaluation
from .workers import run_in_chunks

_MAX_COLLECTED_VALUES, _MIN_COLLECTED_OBSERVATIONS = 5_000_000, 32


def build_actor(env: TaskEnv, policy: Policy | ActionFunction) -> Actor:
    return PolicyActor(env, policy) if is_policy(policy) else RuleActor(env, policy)


def _run_episode(env: TaskEnv, actor: Actor, seed: int) -> Summary:
    ((_, (*_, last_info)),) = collections.deque(iterate_episode(env, actor, seed), maxlen=1)
    return {"seed": seed, **last_info[SUMMARY_KEY]}


def run_episodes(
    policy: Policy | ActionFunction,
    config: Config,
    seeds: range,
    *,
    shaped: bool = False,
    step_limit: int | None = None,
) -> Evaluation:
    """Evaluate a policy or a rule on the episodes that have these seeds.

    :param shaped: also sum the config's reward terms
    :param step_limit: in an env with no time limit, the episode length at which EndlessEpisodeError is raised
    """
    can_batch = isinstance(policy, NumpyPolicy) and has_independent_episodes(config)
    env_count = max(min(len(seeds) // MIN_EPISODES_PER_ENV, MAX_BATCH_SIZE), 1) if can_batch else 1
    with contextlib.ExitStack() as exit_stack:
        envs = [exit_stack.enter_context(build_env(config, shaped=shaped)) for _ in range(env_count)]
        if step_limit and not config.env.max_episode_steps:
            for env in envs:
                env.step_limit = step_limit
        actor = build_actor(env := envs[0], policy)
        batch_policy = create_batch_policy(policy, envs) if isinstance(policy, NumpyPolicy) and env_count > 1 else None

        def run_seeds(chunk: range) -> list[Summary]:
            if batch_policy:
                return run_batched_episodes(batch_policy, envs, chunk)
            return [_run_episode(env, actor, seed) for seed in chunk]

        def get_state() -> object:
            return None if batch_policy else (env, actor.get_mutable_state())

        # A forked child has none of the parent's threads.
        rows = run_seeds(seeds) if config.threads > 1 else run_in_chunks(run_seeds, seeds, get_state)
        check_state_leak(env, actor)
    return Evaluation(rows, env.profile.outcomes)


def run_source_episodes(source: DemoSource, config: Config, start_seed: int) -> Evaluation:
    """Evaluate a demonstration source, which runs its episodes itself."""
    with build_env(config) as env:
        rows = [{"seed": seed, **episode.summary} for seed, episode in enumerate(source(env, start_seed), start_seed)]
    return Evaluation(rows, env.profile.outcomes)


def collect_observations(policy: Policy, config: Config, count: int) -> Observation:
    """Return the first `count` observations of the policy's validation episodes, or fewer if they are large."""
    with as_run_error(), build_env(config) as env:
        max_count = max(_MAX_COLLECTED_VALUES // gym.spaces.flatdim(env.observation_space), _MIN_COLLECTED_OBSERVATIONS)
        observations = (
            copy_observation(observation)
            for seed in itertools.count(derive_start_seed(config.seed, "validation"))
            for _, (observation, _, terminated, truncated, _) in iterate_episode(env, PolicyActor(env, policy), seed)
            if not (terminated or truncated)
        )
        with contextlib.closing(observations):
            return stack_observations(list(itertools.islice(observations, min(count, max_count))))
