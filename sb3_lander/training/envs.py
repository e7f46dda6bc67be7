"""The envs that training steps. Each can be rebuilt in the middle of an episode."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import override

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from ..config.schema import Config
from ..core import plain_state
from ..core.episodes import Action, Observation, ResetResult, StepResult, copy_observation
from ..core.object_state import capture_object, restore_object
from ..core.records import Values
from ..core.seeds import GlobalGenerator, derive_start_seed
from ..envs.building import build_env, call_before_next_build
from ..envs.recorder import TaskEnv
from ..evaluation.probing import probe_env
from ..storage.checkpoints import read_states

log = logging.getLogger(__name__)
_warn_once = functools.cache(log.warning)


def _describe_closure(function: object) -> str:
    """Describe the variables that a function closes over, well enough to detect a change."""
    cells = getattr(function, "__closure__", None) or ()
    return repr([plain_state.capture(cell.cell_contents, "a closure") for cell in cells if "empty" not in repr(cell)])


class _GeneratorIsolation(gym.Wrapper):
    """Gives an env its own state of the global generators, so that it and the learner do not affect each other."""

    def __init__(self, env: gym.Env, generators: tuple[GlobalGenerator, ...]) -> None:
        super().__init__(env)
        self._generators, self._inactive_states = generators, [generator.get_state() for generator in generators]

    def _swap_states(self) -> None:
        for index, generator in enumerate(self._generators):
            state, self._inactive_states[index] = self._inactive_states[index], generator.get_state()
            generator.set_state(state)

    @override
    def reset(self, *, seed: int | None = None, options: Values | None = None) -> ResetResult:
        self._swap_states()
        try:
            for generator in self._generators:
                generator.seed(seed or 0)
            return self.env.reset(seed=seed, options=options)
        finally:
            self._swap_states()

    @override
    def step(self, action: Action) -> StepResult:
        self._swap_states()
        try:
            return self.env.step(action)
        finally:
            self._swap_states()


class ReplayableEnv(gym.Wrapper):
    """Gives each episode its own seed, and records its actions.

    A Box2D world cannot be copied, but the seed, the wrappers' state before `reset` and the actions rebuild it.

    :param seeds: one for each episode
    :param generators: the global generators that the env draws from
    """

    def __init__(
        self, build: Callable[[], TaskEnv], seeds: range, gamma: float, generators: tuple[GlobalGenerator, ...]
    ) -> None:
        self._build, self._generators = build, generators
        self._seed, self._seed_stride, self._gamma = seeds.start - seeds.step, seeds.step, gamma
        # The first observation and the discounted return of the last finished episode.
        self.last_episode: tuple[Observation, float] = None, 0.0
        super().__init__(self._build_env())

    def _build_env(self) -> gym.Env:
        self.recorder = self._build()
        self._stateful_objects = [*(term.function for term in self.recorder.terms), *self.recorder.list_wrappers()]
        self._initial_closures = [(term, _describe_closure(term.function)) for term in self.recorder.terms]
        return _GeneratorIsolation(self.recorder, self._generators) if self._generators else self.recorder

    @override
    def reset(self, *, seed: int | None = None, options: Values | None = None) -> ResetResult:
        self._seed += self._seed_stride
        self._actions: list[Action] = []
        self._states_before_reset = list(map(capture_object, self._stateful_objects))
        self._observation, _ = result = self.env.reset(seed=self._seed)
        self._first_observation, self._rewards = copy_observation(result[0]), list[float]()
        return result

    @override
    def step(self, action: Action) -> StepResult:
        self._actions.append(action)
        result = self.env.step(action)
        self._observation = result[0]
        self._rewards.append(float(result[1]))
        if result[2] or result[3]:
            discounts = self._gamma ** np.arange(len(self._rewards))
            self.last_episode = self._first_observation, float(discounts @ self._rewards)
        return result

    def state_dict(self) -> Values:
        for term, initial_closure in self._initial_closures:
            if _describe_closure(term.function) != initial_closure:
                plain_state.warn_of_lost_state(f"what the closure of the reward term `{term.name}` holds")
        return {
            "seed": self._seed,
            "actions": np.array(self._actions),
            "before_reset": self._states_before_reset,
            "observation": self._flatten_observation(),
        }

    def load_state_dict(self, state: Values) -> bool:
        """Replay the episode. Return whether it reached the stored observation."""
        for stateful_object, attributes in zip(self._stateful_objects, state["before_reset"], strict=True):
            restore_object(stateful_object, attributes)
        self._seed = state["seed"] - self._seed_stride
        self.reset()
        for action in state["actions"]:
            if any(self.step(action)[2:4]):
                self.reset()
                return False
        return np.array_equal(self._flatten_observation(), state["observation"])

    def _flatten_observation(self) -> np.ndarray:
        parts = self._observation.values() if isinstance(self._observation, dict) else [self._observation]
        return np.concatenate([np.ravel(part) for part in parts])


class ExclusiveEnv(ReplayableEnv):
    """For a simulator that exists once per process: it closes when another env is built, and reopens when stepped."""

    _is_open = _has_episode = False

    @override
    def _build_env(self) -> gym.Env:
        env, self._is_open = super()._build_env(), True
        call_before_next_build(self.close)
        return env

    @override
    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            super().close()

    def _reopen(self) -> None:
        if self._is_open:
            return
        state = self.state_dict() if self._has_episode else None
        self.env = self._build_env()
        if state and not self.load_state_dict(state):
            _warn_once(
                "The env does not repeat an episode from its seed and actions, so each validation interrupts one."
            )

    @override
    def reset(self, *, seed: int | None = None, options: Values | None = None) -> ResetResult:
        self._reopen()
        self._has_episode = True
        return super().reset(seed=seed, options=options)

    @override
    def step(self, action: Action) -> StepResult:
        self._reopen()
        return super().step(action)

    @override
    def load_state_dict(self, state: Values) -> bool:
        self._reopen()
        return super().load_state_dict(state)


def build_training_env(config: Config, checkpoint_directory: Path | None = None) -> tuple[VecEnv, list[ReplayableEnv]]:
    """Build `env.n_envs` envs, or one where several would give wrong or duplicate data."""
    traits, env_count = probe_env(config), config.env.n_envs if config.steps != 0 else 1
    if env_count > 1 and (traits.is_exclusive or traits.repeats_across_instances):
        states = read_states(checkpoint_directory) if checkpoint_directory else ()
        env_count = next((len(state["envs"]) for state in states), 1)  # a checkpoint fixes the count
        if env_count == 1:
            log.warning(
                "Training on 1 env instead of env.n_envs=%s, because instances of %s %s.",
                config.env.n_envs,
                config.task()["env"]["id"],
                "share one simulator" if traits.is_exclusive else "ignore their seeds and run the same episodes",
            )
    env_class = ExclusiveEnv if traits.is_exclusive and env_count == 1 else ReplayableEnv
    start_seed, gamma = derive_start_seed(config.seed, "training"), config.algorithm.get("gamma", 0.99)
    envs = [
        env_class(
            functools.partial(build_env, config, shaped=True, for_training=True, seed=seed),
            range(seed, 1 << 62, env_count),
            gamma,
            traits.global_generators,
        )
        for seed in range(start_seed, start_seed + env_count)
    ]
    vec_env: VecEnv = DummyVecEnv([lambda env=env: env for env in envs])  # type: ignore[misc]
    return VecNormalize(vec_env, gamma=gamma) if config.env.normalize else vec_env, envs
