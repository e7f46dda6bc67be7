"""Reads the state that releases 0.1.0 and 0.2.0 stored. Their checkpoints held private attributes by reflection."""

from collections.abc import Mapping
from typing import Any

from .normalization import Scales

LEGACY_ATTRIBUTES = ("_adaptation", "_mirroring", "_loss_terms", "_features", "_why_torch", "_obstacle")
# Stored studies keep their fingerprints: an option is omitted at these values, and listed before these successors.
_ZERO_DEFAULTS = dict.fromkeys(("auto_demos", "auto_scale", "priority_exponent", "novelty_bonus", "demos_in_replay"), 0)
MARGIN_DQN_FINGERPRINT_DEFAULTS: dict[str, object] = {**_ZERO_DEFAULTS, "novelty_fraction": 0.2, "caution": 1.0}
_AUTO_DEFAULTS = {"auto_demos": True, "auto_scale": True, "priority_exponent": 0.6, "novelty_bonus": 1.0}
AUTO_DQN_FINGERPRINT_DEFAULTS = MARGIN_DQN_FINGERPRINT_DEFAULTS | _AUTO_DEFAULTS
AUTO_DQN_SUCCESSORS = {"novelty_fraction": "engine", "max_grad_norm": "stats_window_size"}


def migrate_options(options: dict[str, Any]) -> None:
    """Update a model's `__dict__` in place, so that it behaves as it did in those releases."""
    for name in LEGACY_ATTRIBUTES:
        options.pop(name, None)
    if not options["auto_scale"]:  # the bonus had no effect then
        options["novelty_bonus"] = 0.0


def migrate_state(attributes: Mapping[str, Any], state: dict[str, Any]) -> dict[str, Any]:
    """Write the stored `attributes` into `state`, the `state_dict` of a new model, and return it."""
    state["deferred_updates"] = attributes.get("_deferred_updates", 0)
    state["masks"]["current"] = (attributes.get("_masks") or {}).get("now")
    if old := attributes.get("_adaptation"):  # 0.1.0 had none
        learner, (basis, *bounds), (levels, bonuses, weight) = state["learner"], old["scales"], old["emphasis"]
        learner["transition_count"] = old["rows"]
        learner["priorities"] = {"levels": levels, "mean_error": old["_mean_error"]}
        learner["novelty"] = {"bonuses": bonuses, "weight": weight, "counted_at": old["_counted_rows"]}
        schedule, estimator = learner["demonstration_schedule"], learner["scale_estimator"]
        schedule.update(has_matched_expert=old["has_caught_up"], compared_at=old["_compared_rows"])
        estimator.update(measured_count=old["_measured_rows"], initial_checksum=old["_initial_sum"])
        estimator["scales"] = Scales(*basis, *bounds)._asdict()
    return state
