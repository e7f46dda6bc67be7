"""Data augmentation with mirrored transitions."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from sb3_lander_plugins.dqn import MarginDQN
from sb3_lander_plugins.lander.profile import create_profile
from sb3_lander_plugins.no_fly_zone import NoFlyZone

from sb3_lander import Mirror, Step, check, play
from sb3_lander.envs.validation import load_config

TERMS = {"time": {}, "fuel": {}, "tilt": {}, "touchdown_speed": {}, "pad_distance": {}, "late_shaping": {}}


def test_lander_mirror_matches_simulation_and_symmetric_terms():
    order, signs, mirrored_actions = create_profile(gym.make("LunarLander-v3")).mirror
    actions, episodes = [1] * 6 + [2] * 8 + [3] * 4 + [0] * 200, []
    for action_sequence in actions, [mirrored_actions[action] for action in actions]:
        env, action_iterator = gym.make("LunarLander-v3"), iter(action_sequence)
        env.unwrapped.np_random = SimpleNamespace(
            uniform=lambda low, high, size=(): np.full(size, (low + high) / 2)[()]
        )
        episodes.append(play(env, lambda _, action_iterator=action_iterator: next(action_iterator), None))
    original, mirrored = episodes
    contact_index = original.observations[:, 6:].any(1).argmax() + 1
    assert (
        original.observations[contact_index - 1, 6] != original.observations[contact_index - 1, 7]
        and abs(original.observations[contact_index - 1, 0]) > 0.01
    )
    np.testing.assert_allclose(
        (original.observations[:, order] * signs)[: contact_index - 1],
        mirrored.observations[: contact_index - 1],
        atol=0.01,
    )
    assert original.observations[contact_index - 1, 6] == mirrored.observations[contact_index - 1, 7]
    config = load_config("quick", {"rewards": TERMS})
    for step in original.steps():
        before, after = (
            np.float32(observation[list(order)] * signs) for observation in (step.observation, step.next_observation)
        )
        mirrored_step = Step(before, mirrored_actions[step.action], after, *step[3:])
        assert all((term := config.bind("rewards", name)())(step) == term(mirrored_step) for name in TERMS)


def test_zone_mirror_matches_observation_of_mirrored_zone():
    def run_first_step(side):
        env = gym.make("LunarLander-v3")
        env.unwrapped.np_random = SimpleNamespace(
            uniform=lambda low, high, size=(): np.full(size, (low + high) / 2)[()]
        )
        zones = [{"x": 2 * side, "y": 5, "width": [1, 1], "height": 2, "vx": [side, side], "vy": [1, 1]}]
        (env := NoFlyZone(env, zones=zones)).reset()
        observation, *_, info = env.step(0)
        return observation, info["zone_distance"], env.mirrored(create_profile(env).mirror)

    (original, distance, mirror), (mirrored, mirrored_distance, _) = run_first_step(1), run_first_step(-1)
    np.testing.assert_allclose(original[mirror.order] * mirror.signs, mirrored, atol=1e-3)
    assert distance == pytest.approx(mirrored_distance, abs=1e-2)


def test_every_second_transition_is_mirrored():
    model = MarginDQN("MlpPolicy", env := gym.make("CartPole-v1"), buffer_size=10)
    model.set_demonstrations([episode := play(gym.wrappers.TimeLimit(env, 1), lambda _: 0, 0)])
    model.set_mirror(Mirror((1, 0, 2, 3), (1, 1, -1, 1), (1, 0)))
    batches = model._get_learner()._sample_batches(1, demo_count=2, replay_count=0)
    for batch, (a, b, c, d) in zip(batches[:2], episode.observations.tolist(), strict=True):
        assert batch[0].tolist() == [[b, a, -c, d], [a, b, c, d]]
    assert batches.transitions.actions.tolist() == batches.transitions.expert_actions.tolist() == [[1, 0]]
    with pytest.raises(ValueError, match=r"mirror.actions must be a permutation"):
        model.set_mirror(Mirror((0, 1, 2, 3), (1, 1, 1, 1), (1, 1)))


@pytest.mark.parametrize(
    ("overrides", "expected_reason"),
    [
        ({"rewards": TERMS}, None),
        ({"wrappers.no_fly_zone": {}}, "wrappers may break"),
        ({"wrappers.no_fly_zone.zones": [{"x": [0, 2], "y": 5, "radius": 1}], "rewards.no_fly": {}}, None),
        ({"wrappers.no_fly_zone.zones": [{"x": 1, "y": 5, "radius": 1, "vx": 1}]}, "wrappers may break"),
        ({"wrappers.sensor_noise": {}}, "wrappers may break"),
        ({"env.options.enable_wind": True}, "no symmetry"),
        ({"algorithm": {"name": "a2c"}}, "`a2c` cannot"),
        ({"plugins": ["asymmetric.py"], "rewards.right": {}}, "`right` is not marked"),
    ],
)
def test_mirror_requires_known_symmetry(overrides, expected_reason, write, caplog, monkeypatch):
    write(
        "asymmetric.py",
        """
        from sb3_lander import hookimpl

        @hookimpl
        def register_reward_terms():
            return {"right": lambda: lambda step: step.observation[0]}
        """,
    )
    caplog.set_level("INFO", "sb3_lander")
    monkeypatch.setattr(MarginDQN, "set_mirror", lambda self, mirror: mirrors.append(mirror))
    mirrors = []
    check({"steps": 1, "mirror": True}, overrides)
    assert len(mirrors) == (0 if expected_reason else 1)
    assert expected_reason is None or expected_reason in caplog.text
