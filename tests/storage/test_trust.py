"""Opening a received run executes none of the code that it names."""

import shlex
import sys
from pathlib import Path

import pytest

from sb3_lander import UserError, evaluate, export, film, make_env, resume, train

MARKER_MODULE = """
    import gymnasium, pathlib
    from sb3_lander import hookimpl

    pathlib.Path("marker").touch()
    if "Sent-v0" not in gymnasium.registry:
        gymnasium.register("Sent-v0", "gymnasium.envs.box2d:LunarLander", max_episode_steps=5)
    register_callbacks = hookimpl(lambda: {})
"""


@pytest.fixture(autouse=True)
def add_module_to_path(tmp_path, monkeypatch, write):
    monkeypatch.syspath_prepend(write("sent_envs.py", MARKER_MODULE).parent)
    yield
    sys.modules.pop("sent_envs", None)


@pytest.mark.parametrize(
    "replacement", [("plugins: []", "plugins: [{}/sent_envs.py]"), ("LunarLander-v3", "sent_envs:Sent-v0")]
)
def test_untrusted_code_executes_only_with_override(replacement, lander_run, write, cli, tmp_path):
    lander_run.path.copy("received")
    write(
        "received/config.yaml", lander_run.config.read_text().replace(replacement[0], replacement[1].format(tmp_path))
    )
    for open_run in evaluate, make_env, resume, lambda run: film(run, "a.gif"), lambda run: export(run, "a.npz"):
        with pytest.raises(UserError, match="code that you have not trained with"):
            open_run("received")
    refusal = cli("eval", "received", "--episodes", 1)
    assert refusal.code == 2 and not Path("marker").exists()
    assert cli(*shlex.split(refusal.err.split("That is: sb3-lander ")[1])).code == 0 and Path("marker").exists()


def test_own_run_opens_without_override(tiny, write, monkeypatch, tmp_path):
    plugin = write("plugin.py", MARKER_MODULE)
    run = train(tiny | {"steps": 1, "plugins": [plugin], "env": {"id": "sent_envs:Sent-v0"}})
    del sys.modules["sent_envs"]
    expected_mean = run.result["test"]["mean"]
    assert evaluate(run.path.copy("moved")).mean == expected_mean
    write("plugin.py", "raise SystemExit")
    assert evaluate(run).mean == evaluate("moved").mean == expected_mean
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other_user"))
    with pytest.raises(UserError, match="not trained with"):
        evaluate(run)


def test_import_does_not_execute_module_in_zoo_key(cli, write):
    result = cli("import", write("dqn.yml", "sent_envs:Sent-v0: {n_timesteps: 10}"))
    assert result.code == 2 and "--env sent_envs:Sent-v0" in result.err and not Path("marker").exists()
    assert cli("import", "dqn.yml", "--env", "sent_envs:Sent-v0").code == 0 and Path("marker").exists()
