import json
import re
import shlex
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from sb3_lander_plugins.dqn import AutoDQN

from sb3_lander import Evaluation, UserError, compare, evaluate, export, load_policy, train
from sb3_lander.studies.compare import compute_difference, describe_difference


def make_evaluation(scores):
    return Evaluation([{"score": score} for score in scores])


def test_a_policy_and_its_export_differ_by_exactly_0(lander_run, monkeypatch):
    monkeypatch.setattr("sb3_lander.exports.exporting.CHECKED_OBSERVATIONS", 50)
    result = compare([lander_run, lander_run, export(lander_run, "same.npz")], episodes=3)
    assert [(row["difference"], row["low"], row["high"]) for row in result.rows[1:]] == [(0, 0, 0)] * 2
    assert result.rows[0]["mean"] == evaluate(lander_run, 3).mean


def test_an_interval_worked_by_hand():
    # The differences 1, 2 and 6 have a standard error of sqrt(7 / 3), and Student's t with 2 degrees is 4.3027.
    result = compute_difference("b", make_evaluation([10, 50, 0]), make_evaluation([11, 52, 6]))
    assert [result[key] for key in ("mean", "low", "high")] == pytest.approx([3, 3 - 6.5724, 3 + 6.5724], abs=1e-3)
    assert describe_difference(result, "a").startswith("b cannot be told apart from a")
    assert describe_difference(
        compute_difference("b", make_evaluation([5, 6, 7]), make_evaluation([1, 2, 3.1])), "a"
    ).startswith("b is worse than a")


def test_the_interval_covers_a_known_difference_95_times_in_100():
    generator, covered = np.random.default_rng(0), 0
    for _ in range(2000):
        episode_effects, noise = generator.normal(200, 50, 30), generator.normal(0, 10, (2, 30))
        result = compute_difference(
            "b", make_evaluation(episode_effects + noise[0]), make_evaluation(episode_effects + 4 + noise[1])
        )
        covered += result["low"] <= 4 <= result["high"]
    assert covered / 2000 == pytest.approx(0.95, abs=0.015)


def test_across_conditions_with_json_and_a_page(lander_run, cli):
    limit = "--set", "env.max_episode_steps=40", "--set", "env.options.enable_wind=true"
    across = "--across", "env.options.wind_power=2,19"
    completed = cli(
        "compare", lander_run.path, "heuristic", *limit, *across, "--episodes", 3, "--json", "--out", "page.html"
    )
    calm, windy = json.loads(completed.out)
    assert [policy["name"] for policy in windy["policies"]] == [str(lander_run.path), "heuristic"]
    first, second = (policy["mean"] for policy in windy["policies"])
    assert windy["differences"][0]["mean"] == pytest.approx(second - first) and calm["policies"][0]["mean"] != first

    page = unescape(Path("page.html").read_text())
    for command in re.findall(r"sb3-lander (video[^<]*)", page)[:2]:
        video_result = cli(*shlex.split(command))
        assert video_result.code == 0 and re.search(r"Score (\S+),", video_result.out)[1][:-2] in page, video_result.err


def test_policies_of_two_tasks_are_refused_until_one_is_named(tiny):
    plain, noisy = train(tiny, {"steps": 10}), train(tiny, {"steps": 10, "wrappers.sensor_noise.std": 0.5})
    with pytest.raises(UserError, match=r"their tasks differ: .*sensor_noise"):
        compare([plain, noisy])
    assert compare([plain, noisy], env=noisy).rows[1]["mean"] == noisy.result["test"]["mean"]


def test_functions_are_compared_by_name():
    result = compare(
        {"left": lambda _: 0, "lean": lambda observation: int(observation[2] + observation[3] > 0)},
        env="CartPole-v1",
        episodes=5,
    )
    assert "lean is better than left (difference +" in str(result)


def test_a_bare_model_keeps_its_masks_and_changes_no_other_score():
    for name, has_masks in ("masked", True), ("plain", False):
        AutoDQN("MlpPolicy", "Taxi-v4", action_masks=has_masks, buffer_size=10).learn(1).save(name)
        assert load_policy(name).takes_masks == has_masks
    result = compare(["plain.zip", "random"], env="Taxi-v4", episodes=2).conditions[0].evaluations
    assert result["random"].rows == evaluate("random", 2, env="Taxi-v4").rows
    with pytest.raises(UserError, match="allows no action"):
        load_policy("masked").predict(0, action_masks=[0] * 6)


@pytest.mark.parametrize(("action", "message"), [(7, "not in Discrete"), (1.7, "not in Discrete"), (5, "mask forbids")])
def test_a_rule_cannot_score_with_an_action_that_it_may_not_take(action, message):
    with pytest.raises(UserError, match=message):
        evaluate(lambda _: action, 1, env="Taxi-v4")
