"""The wrapper that samples the zones for each episode and measures the lander's distance to them."""

import copy
import math
from collections.abc import Mapping
from typing import Annotated, Any, SupportsFloat, override

import gymnasium as gym
import numpy as np
from pydantic import AfterValidator, Field, NonNegativeFloat, validate_call

from ..lander.geometry import CRASH_REWARD, STEP_SECONDS, X_UNIT, Y_UNIT, Point, get_body, get_position, is_lander
from .drawing import draw_zones
from .zones import Circle, Zone, ZoneInstance, validate_range

STANDARD_ZONE = Circle(x=1.0, y=4.5, radius=0.6)
_SEED_STREAM = 0x20E


class NoFlyZone(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Add no-fly zones to LunarLander: circles, boxes and polygons, in metres.

    Each step's info has `zone_distance`, and the episode's running `zone_entries`, `zone_entered` and `zone_closest`.
    A zone's field may be a range [low, high], which is sampled uniformly for each episode.

    :param zones: {x, y, radius}, {x, y, width, height} or {points}, with an optional velocity vx, vy
    :param terminate: crash the lander when it enters a zone
    :param band: the range of distances that is shaded in rendered frames
    """

    rendering_options = ("band",)
    not_in_checkpoints = (
        "_zones", "_terminate", "_band", "_observed_fields", "_generator", "_instances", "_body", "_position",
        "_is_inside", "_entry_count", "_min_distance", "_has_taken_extra_step",
    )  # fmt: skip

    @validate_call
    def __init__(
        self,
        env: Any,
        *,
        zones: Annotated[list[Zone], Field(min_length=1, max_length=100)] = [STANDARD_ZONE],  # noqa: B006
        terminate: bool = False,
        band: Annotated[tuple[NonNegativeFloat, NonNegativeFloat], AfterValidator(validate_range)] | None = (0.0, 1.0),
    ) -> None:
        zone_options = [zone.model_dump() for zone in zones]
        gym.utils.RecordConstructorArgs.__init__(self, zones=zone_options, terminate=terminate, band=band)
        gym.Wrapper.__init__(self, env)
        if not is_lander(env):
            raise ValueError(f"no_fly_zone requires LunarLander, got {type(env.unwrapped).__name__}")
        self._zones, self._terminate, self._band = zones, terminate, band
        self._observed_fields = [(i, names) for i, zone in enumerate(zones) if (names := zone.list_observed_fields())]
        self._generator = np.random.default_rng()
        self._instances: list[ZoneInstance] = []
        if feature_count := sum(len(names) for _, names in self._observed_fields):
            space = env.observation_space
            if not isinstance(space, gym.spaces.Box) or len(space.shape) != 1:
                raise ValueError(f"varying zones require a 1-D Box observation, got {space}; put no_fly_zone first")
            limit = np.full(feature_count, np.finfo(np.float32).max, np.float32)
            self.observation_space = gym.spaces.Box(np.append(space.low, -limit), np.append(space.high, limit))

    @override
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[object, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:  # a separate generator keeps the env's random stream independent of the zones
            self._generator = np.random.default_rng([seed, _SEED_STREAM])
        self._instances = [zone.sample(self._generator) for zone in self._zones]
        self._body = get_body(self)
        self._position: Point | None = None
        self._is_inside = [False] * len(self._instances)
        self._entry_count, self._min_distance, self._has_taken_extra_step = 0, math.inf, False
        info = self._update_distances(info, 0.0)
        return self._append_zone_features(observation), info

    @override
    def step(self, action: object) -> tuple[object, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = self._update_distances(info, STEP_SECONDS)
        if self._terminate and self._entry_count:
            if not terminated:  # crash the env itself, so that its raw return includes the penalty
                self.unwrapped.game_over = True  # type: ignore[attr-defined]
                self.env.step(action)
                self._has_taken_extra_step = True
            reward, terminated, truncated = CRASH_REWARD, True, False
        return self._append_zone_features(observation), reward, terminated, truncated, info

    def _update_distances(self, info: dict[str, Any], seconds: float) -> dict[str, Any]:
        end = get_position(self._body)
        start, self._position, distance = self._position or end, end, math.inf
        for index, zone in enumerate(self._instances):
            end_distance, min_distance = zone.step(start, end, seconds)
            if min_distance < self._min_distance:
                self._min_distance = min_distance
            if min_distance == 0 and not self._is_inside[index]:
                self._entry_count += 1
            self._is_inside[index] = end_distance == 0
            if end_distance < distance:
                distance = end_distance
        return {
            **info,
            "zone_distance": distance,
            "zone_entries": self._entry_count,
            "zone_entered": self._entry_count > 0,
            "zone_closest": self._min_distance,
        }

    def _append_zone_features(self, observation: np.ndarray) -> np.ndarray:
        if not self._observed_fields:
            return observation
        assert self._position is not None
        features = observation.tolist()
        for index, names in self._observed_fields:
            zone = self._instances[index]
            features += (zone.x - self._position[0]) / X_UNIT, (zone.y - self._position[1]) / Y_UNIT
            features += [zone.fields[name] / X_UNIT for name in names[2:]]
        return np.array(features, np.float32)

    def mirrored(self, inner: Any) -> Any:
        """Extend the lander's `Mirror`, `inner`, with the zone features. Return None if a zone breaks the symmetry."""
        if not all(zone.is_mirrorable() for zone in self._zones):
            return None
        zone_signs = [-1 if name in ("x", "vx") else 1 for _, names in self._observed_fields for name in names]
        signs = [*inner.signs, *zone_signs]
        return inner._replace(order=[*inner.order, *range(len(inner.order), len(signs))], signs=signs)

    def state_dict(self) -> dict[str, Any]:
        return {"generator": self._generator.bit_generator.state}  # `reset` rebuilds everything else

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state.keys() != {"generator"}:  # this module cannot import the host's `unpack_state`
            raise ValueError(f"the stored state has the keys {sorted(state)}, expected ['generator']")
        self._generator.bit_generator.state = state["generator"]

    def load_legacy_state(self, attributes: Mapping[str, Any]) -> None:
        self._generator = attributes["_generator"]

    def has_taken_extra_step(self) -> bool:
        return self._has_taken_extra_step

    def extend_profile(self, profile: Any) -> Any:
        return copy.replace(profile, outlines=self.zone_outlines)

    def zone_outlines(self) -> list[list[Point]]:
        """Return each zone's current outline. Reports draw these under the trajectories."""
        return [zone.get_outline() for zone in self._instances]

    @override
    def render(self) -> Any:
        frame = self.env.render()
        return draw_zones(frame, self._instances, self._band) if isinstance(frame, np.ndarray) else frame
