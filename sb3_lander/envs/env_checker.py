"""Gymnasium's env checker, with an explanation of each finding."""

import logging
import re
import warnings
from typing import override

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import check_env

from ..config.schema import Config
from ..core.episodes import Action, ResetResult, StepResult, read_action_mask
from ..core.errors import UserError, describe_error
from ..core.records import Values
from ..core.seeds import isolate_global_generators, list_global_generators
from .building import build_env

_EXPLANATIONS = {
    r"determinis|same seed|super\(\)\.reset|seed": "Replay and resume need episodes that follow from their seed. "
    "Call super().reset(seed=seed), and draw only from self.np_random.",
    r"observation space|dtype|numpy array": "The network is built from observation_space, so give it the bounds, "
    "shape and dtype of what reset and step return.",
    r"tuple|unpack|five|return": "reset returns (observation, info), and step returns "
    "(observation, reward, terminated, truncated, info).",
}
_IGNORED_WARNINGS = r"different from the unwrapped|infinity|render|symmetric and normalized|no spec|not having a spec"


class _HostConventions(gym.Wrapper):
    """Seeds the global generators on reset and replaces forbidden actions, which the checker would not do."""

    mask: np.ndarray | None = None

    @override
    def reset(self, *, seed: int | None = None, options: Values | None = None) -> ResetResult:
        for generator in list_global_generators() if seed is not None else ():
            generator.seed(seed or 0)
        result = self.env.reset(seed=seed, options=options)
        self.mask = read_action_mask(self.env, result[1])
        return result

    @override
    def step(self, action: Action) -> StepResult:
        if self.mask is not None and isinstance(self.action_space, gym.spaces.Discrete):
            action = action if self.mask[action] else self.mask.argmax()
        result = self.env.step(action)
        self.mask = read_action_mask(self.env, result[4])
        return result


def _explain_finding(finding: str) -> str:
    finding = re.sub(r"\x1b\[\d+m|WARN: ", "", finding)
    explanation = next(
        (text for pattern, text in _EXPLANATIONS.items() if re.search(pattern, finding, re.IGNORECASE)), ""
    )
    return f"{finding}\n  {explanation}" if explanation else finding


def check_own_env(config: Config) -> None:
    """Refuse an env that fails the checker, and log its warnings. Gymnasium's own envs are not checked again."""
    if not config.has_env or str(config.env_spec.entry_point).startswith("gymnasium."):
        return
    label = f"Gymnasium's checker, on {config.task()['env']['id']}"
    with isolate_global_generators(), build_env(config) as env, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            check_env(_HostConventions(env.unwrapped), skip_render_check=True, skip_close_check=True)
        except Exception as error:
            raise UserError(
                f"{label}: {_explain_finding(describe_error(error).removeprefix('AssertionError: '))}"
            ) from error
    for finding in dict.fromkeys(str(warning.message) for warning in caught):
        if not re.search(_IGNORED_WARNINGS, finding):
            logging.getLogger(__name__).warning("%s: %s", label, _explain_finding(finding))
