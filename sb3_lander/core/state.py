"""Validation of the state that a class stores in a checkpoint."""

from collections.abc import Mapping
from typing import Any

from .errors import UserError


def unpack_state(state: Mapping[str, Any], *keys: str) -> list[Any]:
    """Return the values of `keys`, for a `load_state_dict`. An unknown or a missing key is an error."""
    if state.keys() != set(keys):
        raise UserError(f"the stored state has the keys {sorted(state)}, expected {sorted(keys)}")
    return [state[key] for key in keys]
