"""Zone specifications, and the instances that are sampled from them for each episode. Lengths are in metres."""

import math
from dataclasses import dataclass
from typing import Annotated, override

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Discriminator, Field, PositiveFloat, Tag

from ..lander.geometry import WORLD_WIDTH, Point
from .geometry import compute_polygon_distance, compute_segment_distance, compute_sweep_distance


def validate_range(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"expected a range [low, high] with low <= high, got {list(bounds)}")
    return bounds


FloatOrRange = float | Annotated[tuple[float, float], AfterValidator(validate_range)]
SizeOrRange = PositiveFloat | Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(validate_range)]


class _Zone(BaseModel):
    """A zone specification. A field that is a range [low, high] is sampled uniformly for each episode."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    x: FloatOrRange
    y: FloatOrRange
    vx: FloatOrRange = Field(0.0, description="Velocity in metres per second")
    vy: FloatOrRange = 0.0

    def list_observed_fields(self) -> list[str]:
        """Return the fields to append to the observation: x, y and every random field, or none for a fixed zone."""
        random_fields = [name for name, value in self if isinstance(value, tuple)]
        if not random_fields and not self.vx and not self.vy:
            return []
        return ["x", "y", *(name for name in random_fields if name not in ("x", "y"))]

    def is_mirrorable(self) -> bool:
        """Return whether the mirrored observation fully determines the mirrored zone."""
        observed_fields = self.list_observed_fields()
        return bool(observed_fields) and not isinstance(self, Polygon) and ("vx" in observed_fields or not self.vx)

    def sample(self, generator: np.random.Generator) -> ZoneInstance:
        fields = {name: generator.uniform(*value) if isinstance(value, tuple) else value for name, value in self}
        return ZoneInstance(fields["x"], fields["y"], fields, fields.get("radius", 0.0), self._compute_vertices(fields))

    def _compute_vertices(self, fields: dict[str, float]) -> list[Point]:
        return []


class Circle(_Zone):
    """A disc, centred on (x, y)."""

    radius: SizeOrRange


class Box(_Zone):
    """An axis-aligned rectangle, centred on (x, y)."""

    width: SizeOrRange
    height: SizeOrRange

    @override
    def _compute_vertices(self, fields: dict[str, float]) -> list[Point]:
        right, top = fields["width"] / 2, fields["height"] / 2
        return [(-right, -top), (right, -top), (right, top), (-right, top)]


class Polygon(_Zone):
    """A polygon whose `points` are relative to (x, y)."""

    x: FloatOrRange = 0.0
    y: FloatOrRange = 0.0
    points: list[Point] = Field(min_length=3, max_length=1000)

    @override
    def _compute_vertices(self, fields: dict[str, float]) -> list[Point]:
        return self.points


def _infer_shape(zone: object) -> str:
    keys = type(zone).model_fields if isinstance(zone, _Zone) else zone if isinstance(zone, dict) else ()
    return "Polygon" if "points" in keys else "Box" if "width" in keys or "height" in keys else "Circle"


Zone = Annotated[
    Annotated[Circle, Tag("Circle")] | Annotated[Box, Tag("Box")] | Annotated[Polygon, Tag("Polygon")],
    Discriminator(_infer_shape),
]


@dataclass(slots=True)
class ZoneInstance:
    """A zone in one episode, at its current position (x, y)."""

    x: float
    y: float
    fields: dict[str, float]  # the values sampled for this episode
    radius: float
    vertices: list[Point]  # relative to (x, y); empty for a circle

    def step(self, start: Point, end: Point, seconds: float) -> tuple[float, float]:
        """Move the zone while the lander goes from `start` to `end`. Return the final and the minimum distance."""
        dx, dy = self.fields["vx"] * seconds, self.fields["vy"] * seconds
        self.y += dy
        self.x += dx
        if dx and abs(self.x) > WORLD_WIDTH / 2 and dx * self.x > 0:  # wrap around at the world's edge
            self.x -= math.copysign(WORLD_WIDTH, dx)
        # In the zone's reference frame, the lander moves along the segment from p to q.
        px, py, qx, qy = start[0] - self.x + dx, start[1] - self.y + dy, end[0] - self.x, end[1] - self.y
        if self.vertices:
            end_distance = compute_polygon_distance(qx, qy, self.vertices)
            return end_distance, min(end_distance, compute_sweep_distance(px, py, qx, qy, self.vertices))
        min_distance = compute_segment_distance(0.0, 0.0, px, py, qx, qy)
        return max(math.hypot(qx, qy) - self.radius, 0.0), max(min_distance - self.radius, 0.0)

    def get_outline(self) -> list[Point]:
        angles = np.linspace(0, 2 * math.pi, 32, endpoint=False).tolist()
        vertices = self.vertices or [(self.radius * math.cos(angle), self.radius * math.sin(angle)) for angle in angles]
        return [(self.x + x, self.y + y) for x, y in vertices]
