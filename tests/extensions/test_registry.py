from types import SimpleNamespace

import pytest

from sb3_lander import UserError, evaluate, make_env, train
from sb3_lander.extensions import registry

PLUGIN = '''
    import gymnasium as gym
    from sb3_lander import hookimpl

    class DoubleReward(gym.Wrapper):
        """Doubles the reward."""

        def step(self, action):
            observation, reward, terminated, truncated, info = self.env.step(action)
            return observation, 2 * reward, terminated, truncated, {"answer": 42}

    def create_wrapper(env, *, unused: int = 3):
        return DoubleReward(env)

    @hookimpl
    def register_env_wrappers():
        return {"NAME": create_wrapper}
'''


def test_wrapper_metrics_are_logged_and_score_is_unshaped(tiny, write, rows):
    run = train(tiny | {"plugins": [write("custom.py", PLUGIN)], "wrappers": {"NAME": None}})
    row = rows(run.episodes)[0]
    assert float(row["shaped_return"]) == pytest.approx(2 * float(row["score"]))
    assert float(row["answer"]) == run.result["test"]["metrics"]["answer"] == 42
    assert evaluate(run).mean == run.result["test"]["mean"]


def test_missing_plugin_file_is_named():
    with pytest.raises(UserError, match=r"plugin .*custom\.py: there is no such Python file"):
        make_env({"plugins": ["custom.py"]})


def test_eval_rejects_plugin_inside_received_run(lander_run, write, tmp_path):
    lander_run.path.copy("received")
    write("received/hook.py", "open('marker', 'w')")
    for name in "hook.py", tmp_path / "received" / "hook.py":
        write("received/config.yaml", lander_run.config.read_text().replace("plugins: []", f"plugins: [{name}]"))
        with pytest.raises(UserError, match=r"not trained with: .*received/hook\.py"):
            evaluate("received")
    assert not (tmp_path / "marker").exists()


def test_name_conflict_is_error_only_when_used(tiny, write):
    config = tiny | {"plugins": [write("custom.py", PLUGIN.replace("NAME", "no_fly_zone"))]}
    assert make_env(config).spec.id == "LunarLander-v3"
    with pytest.raises(UserError, match=r"both sb3-lander:no_fly_zone and .*custom\.py"):
        make_env(config | {"wrappers": {"no_fly_zone": {}}})


def test_unknown_hook_error_suggests_name(write):
    with pytest.raises(UserError, match="did you mean `register_env_wrappers`"):
        make_env({"plugins": [write("custom.py", PLUGIN.replace("register_env_wrappers", "register_env_wrapper"))]})


def test_broken_plugin_does_not_block_other_plugins(monkeypatch):
    broken = SimpleNamespace(name="a", dist=None, module="broken", load=lambda: 1 / 0)
    installed = registry.entry_points(group="sb3_lander")
    monkeypatch.setattr(registry, "entry_points", lambda group: [broken, *installed])
    loaded_registry = registry.Registry()
    assert loaded_registry.get("rewards", "fuel").provider == "sb3-lander:lander"
    with pytest.raises(UserError, match="broken:a failed to load: ZeroDivisionError"):
        loaded_registry.get("rewards", "unknown_term")


def test_list_shows_options_defaults_and_providers(cli, write):
    output = cli("list", "--plugin", write("custom.py", PLUGIN)).out
    for expected in "margin_dqn  (from sb3-lander:dqn)", "margin: 0.8", "unused: 3", "path: (required)", "paper/tuned":
        assert expected in output
    assert "UNUSABLE" not in output


@pytest.mark.parametrize("hook", registry.HOOKS.values())
def test_every_hook_is_documented_and_in_the_example(hook, root):
    assert hook in (root / "docs" / "plugins.md").read_text()
    assert hook in (root / "docs" / "example_plugin" / "lander_extras.py").read_text()
