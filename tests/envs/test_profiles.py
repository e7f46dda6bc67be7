import json
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import pytest
from PIL import ImageDraw

from sb3_lander import EnvProfile, UserError, evaluate, film, make_env, report, train
from sb3_lander.envs.profiles import find_profile
from sb3_lander.extensions.registry import Component

CARTPOLE = """
    from sb3_lander import EnvProfile, hookimpl

    def cartpole(env):
        if not hasattr(cart := env.unwrapped, "masspole"):
            return None
        return EnvProfile(
            outcomes=("fell_over", "ran_off"),
            outcome=lambda terminated: ("ran_off" if abs(cart.state[0]) > 2.4 else "fell_over") if terminated else None,
            action_names=("push left", "push <right>"),
            position=lambda: (cart.state[0], cart.state[2]),
            to_pixel=lambda point: (300 + 125 * point[0], 300 + 500 * point[1]),
            solved_score=7,
        )

    @hookimpl
    def register_env_profiles():
        return {"cartpole": cartpole}
"""


def test_profile_is_used_by_eval_video_and_report(tiny, write, cli, monkeypatch):
    run = train(tiny | {"plugins": [write("cart.py", CARTPOLE)]}, {"env.id": "CartPole-v1", "steps": 50})
    assert json.loads(cli("eval", run.path, "--json").out)["outcomes"] == {"fell_over": 1, "ran_off": 0}
    assert run.result["solved_score"] == 7

    drawn_texts, draw_text = [], ImageDraw.ImageDraw.text
    monkeypatch.setattr(
        ImageDraw.ImageDraw, "text", lambda *args, **kwargs: drawn_texts.append(args[2]) or draw_text(*args, **kwargs)
    )
    film(run, "cart.gif")
    assert {"push left", "push <right>"} <= set(drawn_texts) and any("fell over" in line for line in drawn_texts)

    page = report([run]).page.read_text()
    assert "outcome/fell_over" in page and "0 push left, 1 push &lt;right&gt;" in page
    assert len(list(Path("report_files").glob("*flight_paths*"))) == 1


def test_env_without_profile_uses_defaults(tiny):
    run = train(tiny, {"env.id": "CartPole-v1", "steps": 50})
    assert run.result["test"]["outcomes"] == {"terminated": 1}
    assert run.result["solved_score"] == 475 and run.result["trajectories"] == []
    with pytest.raises(UserError, match="no episode of CartPole-v1 ends `on_pad`; choose from: terminated, timed_out"):
        train(tiny, {"env.id": "CartPole-v1", "demos.random.keep.outcomes": ["on_pad"]})


def test_config_profile_takes_precedence_and_allows_lander_terms(write):
    plugin_path = write("custom_plugin.py", CARTPOLE.replace("masspole", "gravity"))
    env = make_env({"plugins": [plugin_path], "rewards": {"fuel": {}}}, shaped=True)
    assert env.profile.solved_score == 7


def test_failing_profile_is_skipped_and_conflict_is_error(caplog):
    def resolve_profile(**factories):
        components = [
            Component("profiles", name, f"{name}:entry", factory, entry=name) for name, factory in factories.items()
        ]
        return find_profile(gym.make("CartPole-v1"), SimpleNamespace(list_components=lambda kind: components))

    assert resolve_profile(broken=lambda env: 1 / 0, valid=lambda env: EnvProfile(solved_score=3)).solved_score == 3
    assert "Leaving out profiles.broken" in caplog.text
    with pytest.raises(UserError, match=r"profiles\.a .* and profiles\.b .* both claim"):
        resolve_profile(a=lambda env: EnvProfile(), b=lambda env: EnvProfile())


def test_stored_run_skips_required_profile_check(tiny):
    run = train(tiny, {"env.id": "CartPole-v1", "steps": 50})
    run.config.write_text(run.config.read_text().replace("wrappers: {}", "wrappers: {engine_failure: {}}"))
    assert "engine_failures" in evaluate(run).rows[0]
