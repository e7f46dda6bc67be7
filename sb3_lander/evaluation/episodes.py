"""The episode loop. Scores, demonstrations, videos and trajectories all come from it."""

import collections
import copy
from collections.abc import Generator, Iterator
from typing import override

import gymnasium as gym
import numpy as np

from ..core.episodes import (
    Action,
    ActionFunction,
    Episode,
    Observation,
    StepResult,
    copy_observation,
    random_action,
    read_action_mask,
    stack_observations,
)
from ..core.seeds import isolate_global_generators
from ..envs.recorder import find_task_env
from .actors import Actor, FunctionActor, RuleActor


def iterate_episode(env: gym.Env, actor: Actor, seed: int) -> Generator[tuple[Action, StepResult]]:
    """Run one episode, with the global generators seeded by `seed` until it ends.

    Yield each action with the result of `env.step`. The first item is the result of `env.reset`, with no action.
    """
    with isolate_global_generators(seed):
        observation, info = env.reset(seed=seed)
        actor.reset(seed)
        yield None, (observation, 0.0, False, False, info)
        select_action, step, terminated, truncated = actor.__call__, env.step, False, False
        while not (terminated or truncated):
            action = select_action(observation)
            observation, _, terminated, truncated, _ = transition = step(action)
            yield action, transition


def _to_actor(pilot: ActionFunction) -> Actor:
    return pilot if isinstance(pilot, Actor) else FunctionActor(pilot)


def play(env: gym.Env, pilot: ActionFunction, seed: int) -> Episode:
    """Record one episode in which `pilot` maps each observation to an action.

    Python's, NumPy's and torch's global generators are seeded with `seed` for the episode, and restored afterwards.
    """
    actions, observations, rewards, infos, raw_steps = [], [], [], [], []
    task_env = find_task_env(env)
    masks: list[np.ndarray | None] = []
    for action, (observation, reward, *end_flags, info) in iterate_episode(env, _to_actor(pilot), seed):  # noqa: B007
        actions.append(copy_observation(action))
        observations.append(copy_observation(observation))
        rewards.append(float(reward))
        infos.append(dict(info))
        if not masks or masks[0] is not None:
            masks.append(read_action_mask(env, info))
        if task_env and (raw_step := task_env.get_raw_step()):
            raw_steps.append(raw_step)
    terminated, truncated = map(bool, end_flags)
    episode = Episode(
        stack_observations(observations), np.array(actions[1:]), np.array(rewards[1:]), terminated, truncated, infos[1:]
    )
    if masks[0] is not None:  # the last info may have no mask
        all_allowed = np.ones_like(masks[0])
        episode = copy.replace(episode, masks=np.array([all_allowed if mask is None else mask for mask in masks]))
    if raw_steps:
        raw_observations, raw_actions = zip(*raw_steps, strict=True)
        episode = copy.replace(
            episode, true_observations=stack_observations(raw_observations), true_actions=np.array(raw_actions[1:])
        )
    return episode


class _NoisyActor(Actor):
    """Takes a random action with probability `noise`, and records the expert's own action."""

    def __init__(self, env: gym.Env, expert: Actor, noise: float, seed: int) -> None:
        self._env, self._expert, self._noise, self._generator = env, expert, noise, np.random.default_rng(seed)
        self.expert_actions: list[Action] = []

    @override
    def reset(self, seed: int) -> None:
        self._expert.reset(seed)
        self.expert_actions = []

    @override
    def __call__(self, observation: Observation) -> Action:
        self.expert_actions.append(action := self._expert(observation))
        return random_action(self._env) if self._generator.random() < self._noise else action


def demonstrate(env: gym.Env, pilot: ActionFunction, seed: int, episodes: int, noise: float = 0.0) -> Iterator[Episode]:
    """Record episodes with the seeds `seed`, `seed + 1`, ...

    With probability `noise`, a random action replaces that of `pilot`, which `Episode.choices` then holds.
    """
    actor = _to_actor(pilot)
    noisy_actor = _NoisyActor(env, actor, noise, seed)
    env.action_space.seed(seed + 1)
    for episode_seed in range(seed, seed + episodes):
        episode = play(env, noisy_actor if noise else actor, episode_seed)
        yield copy.replace(episode, choices=np.array(noisy_actor.expert_actions)) if noise else episode
    check_state_leak(env, actor)


def check_state_leak(env: gym.Env, actor: Actor) -> None:
    """Raise UserError if a rule's actions depend on the episodes that it ran earlier."""
    if isinstance(actor, RuleActor):
        for seed in actor.list_seeds_to_repeat():
            collections.deque(iterate_episode(env, actor, seed), maxlen=0)
