"""Converts what earlier releases stored to the current formats. Each function leaves current data unchanged."""

from collections.abc import Callable, Mapping
from typing import Any

from .errors import UserError
from .records import Values


def migrate_checkpoint(state: Values, convert_weights: Callable[[Any, int], Any] | None = None) -> Values:
    """Convert a checkpoint of version 1 or 2, which stored the trainer's attributes by reflection.

    The old keys are as those releases wrote them. Values stay in `plain_state`'s captured form, in which a container
    is a list that starts with a type tag: `["list"]` is an empty list.

    :param convert_weights: converts the selected weights, which version 1 stored, and their step to a model zip
    """
    if "components" in state:
        return state
    selection, diagnostics = state["selection"], state.get("diagnostics", {})
    _, pretrained_figures, recent_scores, validation_index, seconds = state["course"]
    content = selection.get("content")
    if selection.get("best") is not None and convert_weights:
        content = convert_weights(selection["best"], selection["best_step"])
    components = {
        "trainer": {"pretrained_figures": pretrained_figures, "validation_index": validation_index},
        "episode_logger": {
            "episode_count": state["log"][0],
            "columns": ["list", *state["log"][1]],
            "seconds": seconds,
            "recent_scores": recent_scores,
            "progress_rows": diagnostics.get("rows", ["list"]),
            "progress_index": diagnostics.get("rows_due", 0),
            "pending_episodes": diagnostics.get("episodes", ["list"]),
        },
        "averager": {"average": selection["average"] or ["dict"], "last_step": selection["averaged_at"]},
        "selector": {
            "history": selection["history"] + selection.get("agreements", ["list"])[1:],
            "selected_content": content,
            "selected_step": selection["best_step"],
        },
    }
    return {"model": state["model"], "context": state["surroundings"], "envs": state["envs"], "components": components}


def check_checkpoint_settings(state: Values, algorithm_options: Mapping[str, object]) -> None:
    """Refuse edited algorithm options. A run with a version 2 checkpoint has no manifest that would show the edit."""
    for key, value in state.get("settings", {}).items():
        if algorithm_options.get(key.removeprefix("algorithm.")) != value:
            raise UserError(f"config.yaml: {key} was {value} in training, and cannot be changed on resume")


def migrate_segment_header(header: Values, first_step: int) -> Values:
    """Add the buffer position to a version 1 replay segment, where it followed from the step."""
    return {"position": first_step} | header


def migrate_result(result: Values) -> Values:
    """Convert a version 1 result.json, or a run's entry in a version 1 results.npz."""
    if "flights" not in result:
        return result
    trajectories = [{"path": flight["path"], "outlines": flight["zones"]} for flight in result["flights"]]
    return {key: value for key, value in result.items() if key != "flights"} | {"trajectories": trajectories}
