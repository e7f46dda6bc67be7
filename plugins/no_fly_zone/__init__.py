"""No-fly zones for LunarLander. `NoFlyZone` is an ordinary Gymnasium wrapper."""

from .wrapper import NoFlyZone
from .zones import Box, Circle, Polygon

__all__ = ["Box", "Circle", "NoFlyZone", "Polygon"]
