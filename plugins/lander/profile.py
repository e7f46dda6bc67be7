"""LunarLander's `EnvProfile`."""

import math

import gymnasium as gym

from sb3_lander import EnvProfile, Mirror, Scene

from .geometry import PAD_HALF_WIDTH, WORLD_WIDTH, get_body, get_position, is_lander, to_pixel

ACTION_NAMES = ("coast", "left engine", "main engine", "right engine")
# The observation bounds of LunarLander-v2 in Gym 0.26 and Gymnasium 0.28. Earlier versions were unbounded.
_FORMER_BOUNDS = [((-xy, -xy, -5, -5, -math.pi, -5, 0, 0), (xy, xy, 5, 5, math.pi, 5, 1, 1)) for xy in (1.5, 90)]
# Negate x, vx, the angle and the angular velocity. Swap the leg contacts, and the side engines.
_MIRROR = Mirror(order=(0, 1, 2, 3, 4, 5, 7, 6), signs=(-1, 1, -1, 1, -1, -1, 1, 1), actions=(0, 3, 2, 1))
_PAD_OUTLINE = [(-PAD_HALF_WIDTH, 0.0), (PAD_HALF_WIDTH, 0.0)]


def _get_outcome(env: gym.Env) -> str | None:
    """Read the outcome from the simulation, because the leg contacts and the last reward are unreliable."""
    x, _ = get_position(body := get_body(env))
    if env.unwrapped.get_wrapper_attr("game_over"):
        return "crashed"
    if abs(x) >= WORLD_WIDTH / 2:
        return "out_of_bounds"
    if not body.awake:
        return "on_pad" if abs(x) <= PAD_HALF_WIDTH else "off_pad"
    return None


def _is_symmetric(env: gym.Env) -> bool:
    """Return True only for Gymnasium's discrete lander without wind. Another entry point may change the dynamics."""
    spec, lander = env.unwrapped.spec, vars(env.unwrapped)
    is_unmodified = spec is not None and spec.entry_point == "gymnasium.envs.box2d.lunar_lander:LunarLander"
    return is_unmodified and not (lander["continuous"] or lander["enable_wind"])


def create_profile(env: gym.Env) -> EnvProfile | None:
    """Outcomes, action names and positions in metres for LunarLander and its subclasses."""
    if not is_lander(env):
        return None
    return EnvProfile(
        outcomes=("on_pad", "off_pad", "crashed", "out_of_bounds", "timed_out"),
        outcome=lambda terminated: _get_outcome(env),
        action_names=ACTION_NAMES if env.action_space == gym.spaces.Discrete(len(ACTION_NAMES)) else (),
        position=lambda: get_position(get_body(env)),
        to_pixel=to_pixel,
        scene=Scene(unit="metres", width=(-5, 5), height=(-1, 11), landmarks=[_PAD_OUTLINE]),
        solved_score=200,
        former_bounds=_FORMER_BOUNDS,
        mirror=_MIRROR if _is_symmetric(env) else None,
    )
