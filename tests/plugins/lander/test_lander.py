import gymnasium as gym
import numpy as np
import pytest
from sb3_lander_plugins.lander import geometry, terms
from sb3_lander_plugins.no_fly_zone.term import no_fly
from sb3_lander_plugins.rewards.terms import time

from sb3_lander import Step, UserError, check, make_env, play, train
from sb3_lander.envs.validation import load_config


def make_step(before=(), after=(), action=0, terminated=False, **info):
    before, after = (np.pad(np.float32(values), (0, 8 - len(values))) for values in (before, after))
    return Step(before, action, after, terminated, False, info)


@pytest.mark.parametrize(
    ("term", "transition", "value"),
    [
        *((no_fly(band=(1, 2)), make_step(zone_distance=d), v) for d, v in ((0.99, 0), (1, 1), (2, 1), (2.01, 0))),
        (no_fly(band=(0, 2), graded=True), make_step(zone_distance=0.5), 0.75),
        *((terms.fuel(), make_step(action=action), value) for action, value in enumerate((0, 0.1, 1, 0.1))),
        (terms.fuel(), make_step(action=np.array([0.5, -0.8])), 0.75 + 0.08),
        (terms.fuel(), make_step(action=np.array([0.0, 0.5])), 0),
        (terms.tilt(allowed=0.1), make_step(after=[0, 0, 0, 0, -0.5]), 0.4),
        (terms.touchdown_speed(), make_step([0, 0, 0.6, -4 / 7.5], [0, 0, 0, 0, 0, 0, 1]), 5),
        (terms.touchdown_speed(), make_step([0, 0, 1, 1, 0, 0, 1], [0, 0, 0, 0, 0, 0, 1, 1]), 0),
        (time(), make_step(), 1),
        (terms.pad_distance(), make_step(after=[0.3, 0.6]), 5),
        (terms.pad_distance(sideways=True), make_step(after=[-0.3, 0.6]), 3),
        (terms.late_shaping(), make_step([0.3, 0.4], [0, 0.1, 0, 0, -0.1, 0, 1]), -40),
        (terms.late_shaping(), make_step([0.3, 0.4], [0.02, 0, 0, 0, 0, 0, 1, 1], terminated=True), -2),
        (terms.pad_distance(at_end=True), make_step(after=[0.3, 0.6]), 0),
    ],
)
def test_reward_term_values(term, transition, value):
    assert term(transition) == pytest.approx(value, abs=1e-5)


def test_shaped_return_is_score_plus_terms(tiny, rows):
    rewards = {name: {"weight": -0.5} for name in ("no_fly", "fuel", "tilt", "touchdown_speed", "time", "pad_distance")}
    episode_rows = rows(train(tiny | {"wrappers": {"no_fly_zone": None}, "rewards": rewards}).episodes)
    assert episode_rows
    for row in episode_rows:
        assert float(row["score"]) + sum(float(row[f"reward/{name}"]) for name in rewards) == pytest.approx(
            float(row["shaped_return"])
        )
        assert float(row["reward/time"]) == -0.5 * int(row["length"]) and float(row["zone_closest"]) >= 0


def test_late_shaping_leaves_only_fuel_cost():
    from gymnasium.envs.box2d.lunar_lander import heuristic

    env, late_shaping, fuel = gym.make("LunarLander-v3"), terms.late_shaping(), terms.fuel()
    episode = play(env, lambda observation: heuristic(env, observation), 0)
    *transitions, last_transition = episode.steps()
    assert episode.rewards[:-1] + list(map(late_shaping, transitions)) == pytest.approx(
        [-0.3 * fuel(transition) for transition in transitions], abs=1e-4
    )
    assert last_transition.terminated and late_shaping(last_transition) == pytest.approx(
        env.unwrapped.prev_shaping - 20, abs=1e-4
    )


def test_no_fly_term_requires_wrapper(tiny):
    with pytest.raises(UserError, match=r"rewards\.no_fly.*add `no_fly_zone`"):
        train(tiny | {"rewards": {"no_fly": {"weight": -10}}})


def test_cost_terms_have_negative_default_weights(tiny):
    rewards = load_config(tiny | {"wrappers": {"no_fly_zone": None}, "rewards": {"no_fly": None, "fuel": None}}).rewards
    assert (rewards["no_fly"]["weight"], rewards["fuel"]["weight"]) == (-10, -0.3)


def test_engine_failure_affects_only_listed_engines():
    def run_actions(actions, **wrappers):
        return play(make_env({"wrappers": wrappers}), lambda observation: actions.pop(0) if actions else 0, 0)

    failing = run_actions([2, 1, 2, 2], engine_failure={"probability": 1, "steps": 3, "engines": [2]})
    np.testing.assert_array_equal(failing.observations, run_actions([0, 1]).observations)
    assert failing.summary["engine_failures"] == 2


@pytest.mark.parametrize(
    "key",
    [
        *(f"rewards.{name}" for name in ("fuel", "tilt", "touchdown_speed", "pad_distance", "late_shaping")),
        "wrappers.engine_failure",
        "demos.heuristic",
    ],
)
def test_lander_components_reject_other_env(key, tiny, tmp_path):
    with pytest.raises(UserError, match=f"{key}: this is for a lander, and Acrobot-v1 is not one"):
        train(tiny, {"env.id": "Acrobot-v1", key: {}})
    assert not (tmp_path / "runs").exists()


def test_geometry_matches_gymnasium():
    from gymnasium.envs.box2d import lunar_lander

    env = gym.make("LunarLander-v3", render_mode="rgb_array")
    env.reset(seed=3)
    for _ in range(30):
        observation = env.step(0)[0]
    body = geometry.get_body(env)
    units = geometry.X_UNIT, geometry.Y_UNIT, geometry.VX_UNIT, geometry.VY_UNIT
    assert observation[:4] * units == pytest.approx([*geometry.get_position(body), *body.linearVelocity], abs=1e-5)
    x, y = map(round, geometry.to_pixel(geometry.get_position(body)))
    assert env.render()[y, x].tolist() == [128, 102, 230]  # the hull's colour
    assert env.unwrapped.helipad_x2 - env.unwrapped.helipad_x1 == 2 * geometry.PAD_HALF_WIDTH
    assert lunar_lander.FPS * geometry.STEP_SECONDS == 1


def test_outcome_matches_final_reward_and_position():
    env, outcomes = make_env({}), set()
    from gymnasium.envs.box2d.lunar_lander import heuristic

    policies = [lambda x: heuristic(env, x), lambda x: 0, lambda x: 2]
    for episode in (play(env, policy, seed) for policy in policies for seed in range(12)):
        x, reward = abs(episode.observations[-1, 0]), episode.rewards[-1]
        expected = {100: "on_pad" if x <= 0.2 else "off_pad", -100: "out_of_bounds" if x >= 1 else "crashed"}
        assert episode.summary["outcome"] == expected.get(reward, "timed_out")
        outcomes.add(episode.summary["outcome"])
    assert {"on_pad", "crashed"} < outcomes


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"wrappers.engine_failure.engines": [4]}, r"engines=\[4\], got Discrete\(4\)"),
        ({"rewards.no_fly.band": [2, 1]}, r"band must be .* low <= high, got \[2.0, 1.0\]"),
        ({"rewards.no_fly": {"band": [1, 1], "graded": True}}, r"band must be .* low < high, got \[1.0, 1.0\]"),
    ],
)
def test_invalid_option_error_names_value(overrides, message):
    with pytest.raises(UserError, match=message):
        check({"steps": 1, "wrappers": {"no_fly_zone": {}}}, overrides)
