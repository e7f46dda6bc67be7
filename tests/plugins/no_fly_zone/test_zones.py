import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path
from sb3_lander_plugins.no_fly_zone import Box, Circle, NoFlyZone, Polygon

from sb3_lander import make_env, play
from sb3_lander.core.object_state import capture_object, restore_object

L_SHAPE = [(0, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2)]


def make_zone_env(render_mode=None, **options):
    return NoFlyZone(gym.make("LunarLander-v3", render_mode=render_mode), **options)


def run_noop_episode(env, seed=0):
    return play(env, lambda observation: 0, seed)


@pytest.mark.parametrize(
    ("zone", "point", "distance"),
    [
        (Circle(x=1, y=1, radius=2), (4, 5), 3),
        (Circle(x=1, y=1, radius=2), (2, 1), 0),
        (Box(x=0, y=0, width=2, height=4), (4, 6), 5),
        (Box(x=0, y=0, width=2, height=4), (0.9, -1.9), 0),
        (Polygon(points=L_SHAPE), (1.5, 1.75), 0.5),
    ],
)
def test_distance_to_each_shape(zone, point, distance):
    assert zone.sample(None).step(point, point, 0) == pytest.approx((distance, distance))


points = st.tuples(st.floats(-2, 4), st.floats(-2, 4))


@given(points, points)
def test_minimum_distance_matches_dense_sampling(start, end):
    zone, path = Polygon(points=L_SHAPE).sample(None), np.linspace(start, end, 300)
    edge = np.concatenate([np.linspace(a, b, 100) for a, b in zip(L_SHAPE, np.roll(L_SHAPE, 1, 0), strict=True)])
    crosses = Path([*L_SHAPE, L_SHAPE[0]]).contains_points(path).any()
    expected = 0 if crosses else np.linalg.norm(path[:, None] - edge, axis=2).min()
    assert min(zone.step(start, start, 0)[0], zone.step(start, end, 0)[1]) == pytest.approx(expected, abs=0.03)


def test_zone_distance_is_metres_to_nearest_zone():
    episode = run_noop_episode(
        make_zone_env(zones=[{"x": 1, "y": 4.5, "radius": 0.6}, {"x": -50, "y": 0, "radius": 1}])
    )
    x, y = episode.observations[1:, 0] * 10, episode.observations[1:, 1] * 20 / 3
    expected = np.maximum(np.hypot(x - 1, y - 4.5) - 0.6, 0)
    np.testing.assert_allclose([info["zone_distance"] for info in episode.infos], expected, atol=1e-5)


def test_crossing_between_steps_counts_as_one_entry():
    episode = run_noop_episode(make_zone_env(zones=[{"x": 0, "y": y, "width": 20, "height": 1e-4} for y in (3, 4)]))
    assert min(info["zone_distance"] for info in episode.infos) > 0
    assert (episode.infos[-1]["zone_entries"], episode.infos[-1]["zone_closest"]) == (2, 0)


def test_terminate_penalizes_reward_and_score():
    zone = {"zones": [{"x": 0, "y": 6, "width": 20, "height": 1}], "terminate": True}
    episode = run_noop_episode(make_env({"wrappers": {"no_fly_zone": zone}}))
    timed_episode = run_noop_episode(
        make_env({"wrappers": {"no_fly_zone": zone}, "rewards": {"time": {"weight": 1}}}, shaped=True)
    )
    assert timed_episode.summary["reward/time"] == timed_episode.summary["length"]
    assert episode.terminated and episode.rewards[-1] == -100 and episode.observations[-1, 1] > 0.9
    assert episode.summary["outcome"] == "crashed"
    assert episode.summary["score"] == pytest.approx(episode.rewards.sum(), abs=5)


def test_random_zones_are_seeded_observed_and_independent_of_dynamics():
    env = make_zone_env(zones=[{"x": [-2, 2], "y": 4, "radius": [0.5, 1]}])
    first, other, repeated = run_noop_episode(env, 1), run_noop_episode(env, 2), run_noop_episode(env, 1)
    np.testing.assert_array_equal(first.observations, repeated.observations)
    np.testing.assert_array_equal(
        first.observations[:, :8], run_noop_episode(gym.make("LunarLander-v3"), 1).observations
    )
    assert first.observations[0, 10] != other.observations[0, 10]
    dx, dy, radius = first.observations[-1, 8:] * [10, 20 / 3, 10]
    assert first.infos[-1]["zone_distance"] == pytest.approx(np.hypot(dx, dy) - radius, abs=1e-5)


def test_moving_zone_wraps_around():
    observations = run_noop_episode(make_zone_env(zones=[{"x": 9.5, "y": 4, "radius": 0.5, "vx": 1}])).observations
    assert 10 * (observations[[0, 20, 50], 0] + observations[[0, 20, 50], 8]) == pytest.approx(
        [9.5, 9.9, -9.5], abs=1e-4
    )


def test_render_draws_zone_and_band():
    env = make_zone_env("rgb_array", zones=[{"x": 1, "y": 4.5, "radius": 0.6}])
    env.reset(seed=0)
    frame, unwrapped_frame = env.render(), env.unwrapped.render()
    inside, band, outside = ((282 - 135, 330 + pixels) for pixels in (0, 40, 55))
    assert frame[inside][0] > 150 and frame[inside][1] < 100
    assert (frame[band] != unwrapped_frame[band]).any() and (frame[outside] == unwrapped_frame[outside]).all()


def test_checkpoint_restores_zone_generator():
    original, restored = (make_zone_env(zones=[{"x": 0, "y": 4, "radius": [0.5, 1]}]) for _ in range(2))
    original.reset(seed=0)
    restore_object(restored, capture_object(original))
    assert restored.reset()[0][10] == original.reset()[0][10]
    with pytest.raises(ValueError, match=r"keys \['zones'\], expected \['generator'\]"):
        restored.load_state_dict({"zones": []})


def test_rejects_other_env_and_reversed_range():
    with pytest.raises(ValueError, match="requires LunarLander, got CartPoleEnv"):
        NoFlyZone(gym.make("CartPole-v1"))
    with pytest.raises(ValueError, match=r"low <= high, got \[2.0, 1.0\]"):
        make_zone_env(zones=[{"x": [2, 1], "y": 4, "radius": 1}])
