"""2D distances. They use Python floats, because NumPy's call overhead dominates at this size."""

import math
from collections.abc import Sequence

from ..lander.geometry import Point


def compute_segment_distance(x: float, y: float, ax: float, ay: float, bx: float, by: float) -> float:
    """Return the distance from the point (x, y) to the segment from (ax, ay) to (bx, by)."""
    dx, dy, x, y = bx - ax, by - ay, x - ax, y - ay
    projection = x * dx + y * dy
    if projection <= 0:
        return math.hypot(x, y)
    fraction = min(projection / (dx * dx + dy * dy or 1.0), 1.0)
    return math.hypot(x - fraction * dx, y - fraction * dy)


def compute_polygon_distance(x: float, y: float, vertices: Sequence[Point]) -> float:
    """Return the distance from the point (x, y) to the polygon's boundary, or 0 if the point is inside."""
    min_distance, is_inside, (ax, ay) = math.inf, False, vertices[-1]
    for bx, by in vertices:
        if (ay > y) != (by > y) and x < ax + (y - ay) * (bx - ax) / (by - ay):
            is_inside = not is_inside
        min_distance = min(min_distance, compute_segment_distance(x, y, ax, ay, bx, by))
        ax, ay = bx, by
    return 0.0 if is_inside else min_distance


def compute_sweep_distance(px: float, py: float, qx: float, qy: float, vertices: Sequence[Point]) -> float:
    """Return 0 if the segment from p to q crosses an edge of the polygon, else its distance to the nearest vertex."""
    min_distance, (ax, ay) = math.inf, vertices[-1]
    for bx, by in vertices:
        straddles = ((bx - ax) * (py - ay) > (by - ay) * (px - ax)) != ((bx - ax) * (qy - ay) > (by - ay) * (qx - ax))
        if straddles and ((qx - px) * (ay - py) > (qy - py) * (ax - px)) != (
            (qx - px) * (by - py) > (qy - py) * (bx - px)
        ):
            return 0.0
        min_distance = min(min_distance, compute_segment_distance(bx, by, px, py, qx, qy))
        ax, ay = bx, by
    return min_distance
