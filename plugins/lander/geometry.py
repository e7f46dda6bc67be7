"""LunarLander's geometry, in metres. The origin is the position of a lander at rest in the centre of the pad."""

from typing import Protocol

import gymnasium as gym

type Point = tuple[float, float]

WORLD_WIDTH = 20.0
PAD_HALF_WIDTH = 2.0
STEP_SECONDS = 1 / 50
CRASH_REWARD = -100.0
PIXELS_PER_METRE = 30
X_UNIT, Y_UNIT = WORLD_WIDTH / 2, 20 / 3  # metres per observation unit
VX_UNIT, VY_UNIT = 5.0, 7.5  # metres per second, per observation unit
_ORIGIN = WORLD_WIDTH / 2, 10 / 3 + 0.6  # in Box2D world coordinates
_ORIGIN_PIXEL = 300, 282


class _Vector(Protocol):
    x: float
    y: float


class Body(Protocol):
    """The attributes of the lander's Box2D body that the plugins read."""

    position: _Vector
    awake: bool


def is_lander(env: gym.Env) -> bool:
    # Compare class names, so that checking another env does not import Box2D.
    return any(cls.__name__ == "LunarLander" for cls in type(env.unwrapped).__mro__)


def get_body(env: gym.Env) -> Body:
    """Return the lander's Box2D body. `reset` replaces it."""
    body: Body = env.unwrapped.get_wrapper_attr("lander")
    return body


def get_position(body: Body) -> Point:
    centre = body.position
    return centre.x - _ORIGIN[0], centre.y - _ORIGIN[1]


def to_pixel(point: Point) -> Point:
    return _ORIGIN_PIXEL[0] + point[0] * PIXELS_PER_METRE, _ORIGIN_PIXEL[1] - point[1] * PIXELS_PER_METRE
