"""The reward term that penalizes proximity to a zone."""

from collections.abc import Callable

from pydantic import NonNegativeFloat

from sb3_lander import Step, UserError, default_weight, symmetric


@symmetric
@default_weight(-10.0)
def no_fly(
    *, band: tuple[NonNegativeFloat, NonNegativeFloat] = (0.0, 1.0), graded: bool = False
) -> Callable[[Step], float]:
    """1 if the distance to a zone is within `band`, in metres, else 0. `graded` ramps from 1 to 0 across the band."""
    low, high = band
    if low > high or (graded and low == high):
        raise UserError(f"band must be [low, high] with low {'<' if graded else '<='} high, got {list(band)}")

    def compute_term(step: Step) -> float:
        distance: float | None = step.info.get("zone_distance")
        if distance is None:
            raise UserError("no_fly requires `zone_distance` in the step's info; add `no_fly_zone` under `wrappers`")
        if not low <= distance <= high:
            return 0.0
        return (high - distance) / (high - low) if graded else 1.0

    return compute_term
