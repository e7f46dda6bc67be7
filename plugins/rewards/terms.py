"""Reward terms that do not depend on the env."""

from collections.abc import Callable

from sb3_lander import Step, default_weight, symmetric


@symmetric
@default_weight(-0.1)
def time() -> Callable[[Step], float]:
    """1 for every step."""
    return lambda step: 1.0
