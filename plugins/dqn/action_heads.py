"""The layout of Q-values for an action space, action selection, and action masks.

A Discrete space has one Q-value for each action. A mask marks the valid actions, and an empty mask means all of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from .jit import compile_inline
from .state import DeclaredState

_INFO_KEY, _ENV_METHOD = "action_mask", "action_masks"


@compile_inline
def is_valid_action(mask: np.ndarray, action: int) -> bool:
    return len(mask) == 0 or bool(mask[action])


@compile_inline
def select_greedy_action(q: np.ndarray, mask: np.ndarray) -> int:
    """Return the first valid action with the highest Q-value."""
    best = 0
    for action in range(1, len(q)):
        if is_valid_action(mask, action) and (q[action] > q[best] or not is_valid_action(mask, best)):
            best = action
    return best


def select_greedy_actions(q: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Apply `select_greedy_action` to a batch, in NumPy."""
    return np.asarray(np.where(masks, q, -np.inf).argmax(1))


class DiscreteHead(NamedTuple):
    space: spaces.Discrete

    @property
    def output_count(self) -> int:
        return int(self.space.n)

    def sample_action(self, mask: np.ndarray | None) -> int:
        if mask is None:
            return int(self.space.sample())
        if not (valid_actions := np.flatnonzero(mask)).size:
            raise ValueError(f"the action mask must allow at least one action, got {mask}")
        return int(valid_actions[np.random.randint(len(valid_actions))])


def _stack_masks(masks: Sequence[object], env: VecEnv) -> np.ndarray:
    return np.array(masks, bool).reshape(env.num_envs, env.action_space.n)  # type: ignore[attr-defined]


def read_reset_masks(env: VecEnv) -> np.ndarray | None:
    """Return the masks from Gymnasium's `info["action_mask"]` or sb3-contrib's `action_masks()`, or None."""
    if _INFO_KEY in (infos := env.unwrapped.reset_infos)[0]:
        return _stack_masks([info[_INFO_KEY] for info in infos], env)
    return _stack_masks(env.env_method(_ENV_METHOD), env) if env.has_attr(_ENV_METHOD) else None


@dataclass(eq=False)
class MaskTracker(DeclaredState):
    current: np.ndarray | None = None  # of each env's current observation; None if the env has no masks

    def advance(self, env: VecEnv, dones: np.ndarray, infos: Sequence[dict[str, Any]]) -> tuple[np.ndarray, np.ndarray]:
        """Follow one env step, and return the masks of its observations and of its next observations."""
        previous = self.current
        assert previous is not None
        if _INFO_KEY in env.unwrapped.reset_infos[0] or any(_INFO_KEY in info for info in infos):
            if any(_INFO_KEY not in info and not done for info, done in zip(infos, dones, strict=True)):
                raise ValueError(f"info[{_INFO_KEY!r}] is missing from a step that did not end its episode")
            all_valid = np.ones(previous.shape[1], bool)
            self.current = next_masks = _stack_masks([info.get(_INFO_KEY, all_valid) for info in infos], env)
            if dones.any() and (reset_masks := read_reset_masks(env)) is not None:
                self.current = np.where(dones[:, None], reset_masks, next_masks)
            return previous, next_masks
        self.current = _stack_masks(env.env_method(_ENV_METHOD), env)
        return previous, self.current | dones[:, None]  # the env has already reset, so a final mask is unknown
