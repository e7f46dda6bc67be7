"""Steps several copies of an env in turn, so that one call of the policy serves them all."""

import contextlib
from collections.abc import Sequence
from typing import override

import numpy as np

from ..core.episodes import SUMMARY_KEY, Action, Observation, stack_observations
from ..core.records import Summary
from ..core.seeds import isolate_global_generators
from ..envs.recorder import TaskEnv
from ..envs.state_digest import compute_state_digest
from ..policies.numpy_policy import NumpyPolicy
from .actors import Actor
from .episodes import iterate_episode

MAX_BATCH_SIZE, MIN_EPISODES_PER_ENV = 16, 4


class _Slot(Actor):
    """One env and its current episode. Its action is set from outside."""

    action: Action = None

    def __init__(self, env: TaskEnv) -> None:
        self.env = env

    @override
    def __call__(self, observation: Observation) -> Action:
        return self.action

    def start_episode(self, seed: int) -> None:
        self.seed, self.episode = seed, iterate_episode(self.env, self, seed)
        self.observation = next(self.episode)[1][0]


def create_batch_policy(policy: NumpyPolicy, envs: Sequence[TaskEnv]) -> NumpyPolicy | None:
    """Return a policy whose batches round exactly as single observations do, or None if batching would not be exact."""
    if any(network_input.cnn for network_input in policy.network.inputs):
        return None
    batch_policy, observations, digests = NumpyPolicy(policy.network, rowwise=True), [], set()
    for env in envs[:2]:
        env.action_space.seed(0)
        env.observation_space.seed(0)
        observations.append(env.reset(seed=0)[0])
        digests.add(compute_state_digest(env.unwrapped).value)  # a constructor may draw a random map
    observations += [env.observation_space.sample() for _ in range(MAX_BATCH_SIZE)]
    with np.errstate(all="ignore"):  # samples of a wide space can overflow
        expected = [policy.outputs(observation) for observation in observations]
        is_exact = np.array_equal(batch_policy.outputs(stack_observations(observations)), expected, equal_nan=True)
    return batch_policy if is_exact and len(digests) == 1 else None


def run_batched_episodes(policy: NumpyPolicy, envs: Sequence[TaskEnv], seeds: range) -> list[Summary]:
    """Run the episodes of envs that are independent of each other and do not use the global generators."""
    rows, pending_seeds, slots = {}, iter(seeds[len(envs) :]), [_Slot(env) for env in envs[: len(seeds)]]
    with isolate_global_generators(), contextlib.ExitStack() as exit_stack:
        for slot, seed in zip(slots, seeds, strict=False):
            slot.start_episode(seed)
            exit_stack.callback(lambda slot=slot: slot.episode.close())  # type: ignore[misc]
        while slots:
            masks = None if envs[0].mask is None else np.array([slot.env.mask for slot in slots])
            actions = policy.act(stack_observations([slot.observation for slot in slots]), masks)
            for slot, slot.action in zip(tuple(slots), actions, strict=True):
                slot.observation, _, terminated, truncated, info = next(slot.episode)[1]
                if terminated or truncated:
                    rows[slot.seed] = {"seed": slot.seed, **info[SUMMARY_KEY]}
                    if (next_seed := next(pending_seeds, None)) is None:
                        slots.remove(slot)
                    else:
                        slot.start_episode(next_seed)
    return [rows[seed] for seed in seeds]
