"""The two wrappers that stand below and above a config's own."""

import math
import numbers
from typing import NamedTuple, override

import gymnasium as gym
import numpy as np

from ..config.schema import Config
from ..core.episodes import (
    MASK_KEY,
    SUMMARY_KEY,
    Action,
    Observation,
    ResetResult,
    Step,
    StepResult,
    copy_observation,
    read_action_mask,
)
from ..core.errors import EndlessEpisodeError, RunError
from ..core.records import Summary, Values
from ..extensions.faults import record_error_source
from ..extensions.protocols import ExtendsProfile, RewardTerm, TakesExtraStep
from .monitor import MonitorReader
from .profiles import PLAIN_OUTCOMES, find_profile
from .structure import ObservationAdapter, needs_observation_adapter

ENDLESS_STEPS = 100_000
_RESERVED_KEYS = {"episode", "step", "seconds", "seed", "score", "shaped_return", "length", "outcome"}


class WeightedTerm(NamedTuple):
    name: str
    weight: float
    function: RewardTerm
    agent_view: bool  # it is given what the agent saw and commanded, and not the env's own state and action


def is_finite(observation: Observation) -> bool:
    if isinstance(observation, np.ndarray) and observation.ndim == 1 and len(observation) < 100:
        return math.isfinite(sum(observation.tolist()))
    if isinstance(observation, dict | tuple):
        return all(map(is_finite, observation.values() if isinstance(observation, dict) else observation))
    return isinstance(observation, int | str) or bool(np.isfinite(observation).all())


class RawReturnRecorder(gym.Wrapper):
    """Records the env's own return, observation and action, below any wrapper that might change them.

    It passes on a copy of each observation, because an env may write the next one into the same array.
    """

    def __init__(self, env: gym.Env, *, is_wrapped: bool) -> None:
        super().__init__(env)
        self.score = 0.0
        self.observation: Observation = None
        self.action: Action = None
        self.steps: list[tuple[Observation, Action, Observation]] | None = None  # those that no reward term has read
        self._is_wrapped = is_wrapped  # a wrapper may modify an observation in place
        self._monitor_reader = env if isinstance(env, MonitorReader) else None

    @override
    def reset(self, *, seed: int | None = None, options: Values | None = None) -> ResetResult:
        observation, info = self.env.reset(seed=seed, options=options)
        self.score, self.observation = 0.0, copy_observation(observation)
        return copy_observation(observation), info

    @override
    def step(self, action: Action) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation = copy_observation(observation)
        if self.steps is not None:
            self.steps.append((self.observation, action, observation))
        self.observation, self.action = observation, action
        self.score += self._monitor_reader.read_new_reward() if self._monitor_reader else float(reward)
        return copy_observation(observation) if self._is_wrapped else observation, reward, terminated, truncated, info


class TaskEnv(gym.Wrapper):
    """The outermost layer of the env that `make_env` returns and that demonstration sources get.

    It adds the reward terms, rejects values that are not finite, and summarizes each episode in its last info. Its
    attributes are `task`, `profile`, `mask` (the allowed actions, or None) and `source_config` (for `make_env`).
    """

    def __init__(
        self, env: gym.Env, raw_recorder: RawReturnRecorder, terms: list[WeightedTerm], config: Config
    ) -> None:
        super().__init__(env)
        self.raw_recorder, self.terms, self.task = raw_recorder, terms, config.task()
        self.action_space = env.action_space  # some envs replace theirs on reset, which would discard its seed
        self.step_limit = math.inf if config.env.max_episode_steps or not config.has_env else ENDLESS_STEPS
        self._has_agent_view_term = any(term.agent_view for term in terms)
        self._is_masked = config.env.action_masks
        self.mask: np.ndarray | None = None  # of the actions that are allowed now
        if self._is_masked:
            self.action_masks = lambda: self.mask  # for sb3-contrib, whichever convention the env follows
        self.profile = find_profile(env, config.registry)
        for wrapper in reversed(wrappers := self.list_wrappers()):
            self.profile = wrapper.extend_profile(self.profile) if isinstance(wrapper, ExtendsProfile) else self.profile
        self._extra_step_wrappers = [wrapper for wrapper in wrappers if isinstance(wrapper, TakesExtraStep)]
        self.source_config = {**self.task, "plugins": config.plugins, "wrappers": config.wrappers}

    def list_wrappers(self) -> list[gym.Wrapper]:
        """Return the layers that the config adds to the env, from the outermost in."""
        wrappers, layer = [], self.env
        while layer is not self.raw_recorder and isinstance(layer, gym.Wrapper):
            wrappers.append(layer)
            layer = layer.env
        return wrappers

    @override
    def reset(self, *, seed: int | None = None, options: Values | None = None) -> ResetResult:
        observation, info = self.env.reset(seed=seed, options=options)
        self._observation = copy_observation(observation)
        self.raw_recorder.score = 0.0  # a wrapper may begin an episode without resetting the env
        self.raw_recorder.steps = [] if self.terms else None
        self._length, self._unshaped_return, self._term_sums = 0, 0.0, [0.0] * len(self.terms)
        if not is_finite(observation):
            raise self._create_non_finite_error("an observation")
        return observation, self._update_mask(info, is_last_step=False) if self._is_masked else info

    def _update_mask(self, info: Values, *, is_last_step: bool) -> Values:
        """Read the mask, and return the info with it. After the last step, a missing mask allows every action."""
        mask = read_action_mask(self.env, info)
        if mask is None and self.mask is not None:
            if not is_last_step:
                raise RunError(
                    f"{self.task['env']['id']} gave no `{MASK_KEY}` in the info of step {self._length} of an episode; "
                    "expected one from reset() and from every step() but the last"
                )
            mask = np.ones_like(self.mask)
        self.mask = mask
        return info if mask is None else {**info, MASK_KEY: mask}

    @override
    def step(self, action: Action) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        reward = float(reward)
        self._length += 1
        if self._is_masked:
            info = self._update_mask(info, is_last_step=terminated or truncated)
        self._unshaped_return += reward
        if not (math.isfinite(reward) and is_finite(observation)):
            raise self._create_non_finite_error("an observation" if math.isfinite(reward) else "a reward")
        if self.terms:
            reward = self._add_terms(reward, Step(self._observation, action, observation, terminated, truncated, info))
            self._observation = copy_observation(observation) if self._has_agent_view_term else None
        if terminated or truncated:
            observation = copy_observation(observation)  # a VecEnv keeps it across the next reset
            info = {**info, SUMMARY_KEY: self._summarize_episode(terminated, info)}
            info["episode"] = {"r": self._unshaped_return + sum(self._term_sums), "l": self._length}  # as SB3's Monitor
        elif self._length >= self.step_limit:
            raise EndlessEpisodeError(
                f"an episode of {self.task['env']['id']} has not ended after {self._length:,} steps; "
                "set env.max_episode_steps to truncate episodes"
            )
        return observation, reward, terminated, truncated, info

    def _add_terms(self, reward: float, agent_step: Step) -> float:
        transitions, self.raw_recorder.steps = self.raw_recorder.steps or [], []
        if agent_step.terminated and any(wrapper.has_taken_extra_step() for wrapper in self._extra_step_wrappers):
            transitions.pop()
        # A wrapper may repeat an action, so one step of the agent can be several of the env.
        raw_steps = [Step(*transition, False, False, agent_step.info) for transition in transitions[:-1]]
        raw_steps += [Step(*transition, *agent_step[3:]) for transition in transitions[-1:]]
        for index, (name, weight, function, agent_view) in enumerate(self.terms):
            for step in (agent_step,) if agent_view else raw_steps:
                try:
                    value = weight * float(function(step))
                except Exception as error:
                    record_error_source(error, function)
                    raise
                if not math.isfinite(value):
                    raise RunError(f"the reward term `{name}` gave {value}, which is not finite")
                self._term_sums[index] += value
                reward += value
        return reward

    def get_raw_step(self) -> tuple[Observation, Action] | None:
        """Return the env's own last observation and action, if there are wrappers that may have changed them."""
        is_recorded = self.task["wrappers"] and not needs_observation_adapter(self.raw_recorder.observation_space)
        return (self.raw_recorder.observation, self.raw_recorder.action) if is_recorded else None

    def get_nested_observation(self, observation: Observation) -> Observation:
        """Return the current observation in the form that it had before it was adapted for SB3."""
        return self.env.own_observation if isinstance(self.env, ObservationAdapter) else observation

    def _create_non_finite_error(self, value_name: str) -> RunError:
        is_from_env = not (math.isfinite(self.raw_recorder.score) and is_finite(self.raw_recorder.observation))
        origin = self.task["env"]["id"] if is_from_env else f"a wrapper ({', '.join(self.task['wrappers'])})"
        return RunError(f"{origin} gave {value_name} that is not finite, at step {self._length} of an episode")

    def _summarize_episode(self, terminated: bool, info: Values) -> Summary:
        score = self.raw_recorder.score
        outcome = (self.profile.outcome and self.profile.outcome(terminated)) or PLAIN_OUTCOMES[not terminated]
        summary: Summary = {"score": score, "length": self._length, "outcome": outcome}
        if self.terms or self._unshaped_return != score:
            summary["shaped_return"] = self._unshaped_return + sum(self._term_sums)
            summary |= {f"reward/{term.name}": total for term, total in zip(self.terms, self._term_sums, strict=True)}
        if self._unshaped_return != score:
            summary["reward/wrappers"] = self._unshaped_return - score
        for key, value in info.items():
            if isinstance(value, numbers.Real | np.bool) and math.isfinite(value):
                summary[f"info/{key}" if key in _RESERVED_KEYS else str(key)] = float(value)
        return summary


def find_task_env(env: gym.Env | None) -> TaskEnv | None:
    """Return the env's `TaskEnv` layer, or None if the host did not build this env."""
    while isinstance(env, gym.Wrapper) and not isinstance(env, TaskEnv):
        env = env.env
    return env if isinstance(env, TaskEnv) else None
