"""Checkpoint state for the plugin's dataclasses."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from sb3_lander import unpack_state


@dataclass(eq=False)
class DeclaredState:
    """The dataclass fields are the state. Renaming or adding one requires a new state version and a migration."""

    def state_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        names = [field.name for field in fields(self)]
        vars(self).update(zip(names, unpack_state(state, *names), strict=True))
