"""Actors choose the actions of an episode: a trained policy, a plain function, or a user's rule."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeIs, override

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.utils.env_checker import data_equivalence

from ..core.episodes import Action, ActionFunction, Observation, copy_observation
from ..core.errors import UserError
from ..envs.recorder import TaskEnv, find_task_env
from ..envs.state_digest import compute_state_digest
from ..policies.numpy_policy import NumpyPolicy
from ..policies.policy import Policy

type Rule = Callable[..., Any]  # a function or object from observation to action, or the class of such an object
_REPEATED_EPISODE_COUNT, _MAX_RECORDED_STEPS = 3, 2000


class Actor:
    """Maps the observations of one env to actions."""

    def __call__(self, observation: Observation) -> Action:
        raise NotImplementedError

    def reset(self, seed: int) -> None:
        """Prepare for the episode that has this seed."""

    def get_mutable_state(self) -> object:
        """Return the objects through which one episode could affect the actions of the next."""
        return self


def is_policy(controller: object) -> TypeIs[Policy]:
    return hasattr(controller, "mismatch")


class PolicyActor(Actor):
    """Takes a policy's greedy action among those that the env allows."""

    def __init__(self, env: TaskEnv, policy: Policy) -> None:
        self._env, self._policy = env, policy

    @override
    def __call__(self, observation: Observation) -> Action:
        return self._policy.predict(observation, action_masks=self._env.mask)[0][()]

    @override
    def get_mutable_state(self) -> object:
        return None if isinstance(self._policy, NumpyPolicy) else self._policy


class FunctionActor(Actor):
    def __init__(self, function: ActionFunction) -> None:
        self._function = function

    @override
    def __call__(self, observation: Observation) -> Action:
        action = self._function(observation)
        return np.int64(action) if type(action) is int else action  # the type that SB3 passes to an env


class _RecordedEpisode(NamedTuple):
    generator_states: list[Any]
    steps: list[tuple[Observation, Action]]


class RuleActor(Actor):
    """Runs a user's function, class or object with fresh state for each episode, and validates its actions.

    It records its first episodes. When one of their seeds comes again, equal observations must give equal actions.
    """

    def __init__(self, env: gym.Env, rule: Rule) -> None:
        self._env, self._name = env, getattr(rule, "__name__", type(rule).__name__)
        self._task_env = find_task_env(env)
        self._is_class = inspect.isclass(rule)
        self._rule = rule
        self._callable = self._instantiate() if self._is_class else rule
        self._initial_digest = compute_state_digest(self.get_mutable_state())
        self._recorded_episodes: dict[int, _RecordedEpisode] = {}
        self._recorded_steps: list[tuple[Observation, Action]] | None = None
        self._expected_steps: Iterator[tuple[Observation, Action]] | None = None
        self._is_repeating = False
        space = env.action_space
        self._valid_actions = range(space.start, space.start + space.n) if isinstance(space, Discrete) else None

    def _instantiate(self) -> ActionFunction:
        try:
            inspect.signature(self._rule).bind()
        except TypeError as error:
            raise UserError(f"the rule class `{self._name}` must take no constructor arguments: {error}") from error
        instance: ActionFunction = self._rule()
        if not callable(instance):
            raise UserError(f"the rule class `{self._name}` must define __call__(self, observation)")
        return instance

    @override
    def get_mutable_state(self) -> object:
        return self._callable

    def _reset_rule(self) -> None:
        owner = getattr(self._callable, "__self__", self._callable)
        if isinstance(owner, gym.Env):  # a method of the env, whose reset() has just been called
            return
        if callable(reset := getattr(owner, "reset", None)):
            reset()
        elif self._is_class:
            self._callable = self._instantiate()
        else:
            # Copied generators would repeat their numbers, and a copied env would not be the one that is stepped.
            shared_objects = *self._initial_digest.generators, *self._initial_digest.envs
            with contextlib.suppress(Exception):  # an object that cannot be copied is checked for leaks instead
                self._callable = copy.deepcopy(self._rule, {id(shared): shared for shared in shared_objects})

    @override
    def reset(self, seed: int) -> None:
        generators = self._initial_digest.generators
        self._recorded_steps = None
        if self._is_repeating:
            generator_states, steps = self._recorded_episodes[seed]
            for generator, state in zip(generators, generator_states, strict=True):
                generator.__setstate__(state)  # type: ignore[union-attr]
            self._expected_steps = iter(steps)
        elif len(self._recorded_episodes) < _REPEATED_EPISODE_COUNT:
            self._recorded_steps = []
            generator_states = [generator.__getstate__() for generator in generators]
            self._recorded_episodes[seed] = _RecordedEpisode(generator_states, self._recorded_steps)
        self._reset_rule()

    def list_seeds_to_repeat(self) -> Iterator[int]:
        """Yield the seeds of the recorded episodes, unless the rule's state is still what it was at the start."""
        self._reset_rule()
        if compute_state_digest(self.get_mutable_state()).value != self._initial_digest.value:
            self._is_repeating = True
            try:
                yield from reversed(self._recorded_episodes)
            finally:
                self._is_repeating, self._expected_steps = False, None

    @override
    def __call__(self, observation: Observation) -> Action:
        if self._task_env:
            observation = self._task_env.get_nested_observation(observation)
        is_recording = self._recorded_steps is not None or self._expected_steps
        original = copy_observation(observation) if is_recording else None  # the rule may modify its argument
        action = self._callable(observation)
        if self._valid_actions is not None:
            action = self._validate_action(action, self._valid_actions, observation)
        if self._recorded_steps is not None and len(self._recorded_steps) < _MAX_RECORDED_STEPS:
            self._recorded_steps.append((original, copy_observation(action)))
        elif self._expected_steps:
            self._compare_with_record(original, action, next(self._expected_steps, (None, None)))
        return action

    def _validate_action(self, action: Action, valid_actions: range, observation: Observation) -> np.int64:
        value = action
        if type(value) is not int:
            array = np.asarray(action)
            value = array.item() if array.size == 1 and array.dtype.kind in "biuf" else None
        if value not in valid_actions:
            raise UserError(
                f"the rule `{self._name}` returned {action!r:.60}, which is not in {self._env.action_space}"
            )
        mask = self._task_env.mask if self._task_env else None
        if mask is not None and not mask[int(value) - valid_actions.start]:
            raise UserError(f"the rule `{self._name}` returned {value}, which the env's mask forbids at {observation}")
        return np.int64(value)

    def _compare_with_record(
        self, observation: Observation, action: Action, expected: tuple[Observation, Action]
    ) -> None:
        if not data_equivalence(observation, expected[0], exact=True):
            self._expected_steps = None  # the env took another path, so later actions may differ too
        elif not data_equivalence(action, expected[1], exact=True):
            raise UserError(
                f"the rule `{self._name}` keeps state between episodes: it returned {expected[1]} and later {action} "
                "for the same observations of the same episode. Write it as a class whose __init__() or reset() "
                "sets all of its state"
            )


def rule_pilot(env: gym.Env, rule: Rule) -> ActionFunction:
    """Adapt a user's rule (a function, a class or a callable object) for `play` and `demonstrate`.

    The rule gets observations in the env's own form and fresh state for each episode. An invalid action is an error.
    """
    return RuleActor(env, rule)
