"""The lander's reward terms. Most measure a cost, so their default weight is negative."""

import math
from collections.abc import Callable

import numpy as np
from pydantic import NonNegativeFloat

from sb3_lander import Step, default_weight, requires_profile, symmetric

from .geometry import VX_UNIT, VY_UNIT, X_UNIT, Y_UNIT
from .profile import ACTION_NAMES

_MAIN_ENGINE = ACTION_NAMES.index("main engine")


@requires_profile("lander")
@symmetric
@default_weight(-0.3)
def fuel(*, side_engine: NonNegativeFloat = 0.1) -> Callable[[Step], float]:
    """The fuel used in a step: 1 for the main engine at full power, and `side_engine` for a side engine."""

    def compute_term(step: Step) -> float:
        if not getattr(step.action, "ndim", 0):
            return 1.0 if step.action == _MAIN_ENGINE else side_engine if step.action else 0.0
        # A continuous engine is either off or between half and full power.
        main, side = min(float(step.action[0]), 1), min(abs(float(step.action[1])), 1)
        return (main + 1) / 2 * (main > 0) + side_engine * side * (side > 0.5)

    return compute_term


@requires_profile("lander")
@symmetric
@default_weight(-1.0)
def tilt(*, allowed: NonNegativeFloat = 0.0) -> Callable[[Step], float]:
    """The absolute angle in excess of `allowed`, in radians."""
    return lambda step: max(abs(step.next_observation.item(4)) - allowed, 0.0)


@requires_profile("lander")
@symmetric
@default_weight(-5.0)
def touchdown_speed(*, allowed: NonNegativeFloat = 0.0) -> Callable[[Step], float]:
    """The speed in excess of `allowed`, in metres per second, just before either leg makes ground contact."""

    def compute_term(step: Step) -> float:
        before, after = step.observation.item, step.next_observation.item
        if (after(6) > 0.5 or after(7) > 0.5) and before(6) <= 0.5 and before(7) <= 0.5:
            return max(math.hypot(before(2) * VX_UNIT, before(3) * VY_UNIT) - allowed, 0.0)
        return 0.0

    return compute_term


@requires_profile("lander")
@symmetric
@default_weight(-0.1)
def pad_distance(*, at_end: bool = False, sideways: bool = False) -> Callable[[Step], float]:
    """The distance from the pad's centre in metres, at every step or only `at_end`. `sideways` ignores height."""
    y_unit = 0.0 if sideways else Y_UNIT

    def compute_term(step: Step) -> float:
        if at_end and not (step.terminated or step.truncated):
            return 0.0
        return math.hypot(step.next_observation.item(0) * X_UNIT, step.next_observation.item(1) * y_unit)

    return compute_term


def _compute_potential(observation: np.ndarray) -> float:
    """Return the env's shaping potential, shifted so that it is 0 for a perfect landing."""
    x, y, vx, vy, angle, _, left_leg, right_leg = observation.tolist()[:8]
    return float(10 * (left_leg + right_leg - 2) - 100 * (math.hypot(x, y) + math.hypot(vx, vy) + abs(angle)))


@requires_profile("lander")
@symmetric
@default_weight(1.0)
def late_shaping() -> Callable[[Step], float]:
    """Cancel the env's potential-based shaping in each step, and add the final potential at termination."""

    # The shaping reward is many times the fuel cost, so errors in fitting it would hide the fuel cost.
    def compute_term(step: Step) -> float:
        next_potential = _compute_potential(step.next_observation)
        return next_potential if step.terminated else _compute_potential(step.observation) - next_potential

    return compute_term
