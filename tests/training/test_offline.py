"""Learning from a log alone."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import pyarrow as pa
import pytest

from sb3_lander import (
    RunError,
    UserError,
    evaluate,
    export,
    load_policy,
    read_demonstrations,
    record_demonstrations,
    resume,
    train,
)
from sb3_lander.datasets.held_out import is_within_disagreement_tolerance, split_held_out

OFFLINE = {
    "env": False,
    "demos": {"file": {"path": "log.csv"}},
    "algorithm": {"pretrain_steps": 600, "policy_kwargs": {"net_arch": [32]}},
}
STOPPER = """
    import pathlib
    from sb3_lander import hookimpl

    class Stopper:
        "No loss, and a fault on request."
        count = 0

        def __call__(self, q, batch):
            self.count += 1
            if self.count == 400 and pathlib.Path("stop").exists():
                raise KeyError("oops")
            return 0.0, 0 * q

    @hookimpl
    def register_loss_terms():
        return {"stopper": Stopper}
"""


def write_log(is_rewarded):
    """Action 1 is right where x is above 500. With rewards the log acts at random, and without it acts rightly."""
    generator = np.random.default_rng(0)
    x = generator.uniform(400, 600, 600)
    actions = generator.integers(2, size=600) if is_rewarded else x > 500
    columns = {"x": x, "action": actions, "terminated": np.arange(600) % 3 == 2}
    columns |= {"reward": 100 * (actions == (x > 500))} if is_rewarded else {}
    np.savetxt("log.csv", np.transpose(list(columns.values())), "%g", ",", header=",".join(columns), comments="")


@pytest.mark.parametrize("is_rewarded", [True, False])
def test_with_no_env_it_learns_and_claims_no_score(is_rewarded, cli):
    write_log(is_rewarded)
    run = train(OFFLINE)
    assert load_policy(run).predict(np.float32([[420], [470], [530], [580]]))[0].tolist() == [0, 0, 1, 1]
    assert run.result["test"] is None and not run.result["validation"] and run.result["held_out"]
    assert "not measured" in cli("resume", run.path).out
    assert cli("export", run.path, "--out", "policy.npz").code == 0
    assert "has no test score" in cli("report", run.path).err
    with pytest.raises(UserError, match="name an env"):
        evaluate(run)


def test_it_resumes_exactly(write, monkeypatch):
    monkeypatch.setattr("sb3_lander.training.checkpoint_manager._MAX_TIME_FRACTION", 100)
    write_log(True)
    config = OFFLINE | {"plugins": [write("stopper.py", STOPPER)], "losses": {"stopper": {}}}
    whole = train(config)
    Path("stop").touch()
    with pytest.raises(RunError, match="oops"):
        train(config, {"checkpoint_seconds": 0.01}, out="stopped")
    Path("stop").unlink()
    Path("log.csv").unlink()
    assert resume("stopped").model.read_bytes() == whole.model.read_bytes()


def test_with_an_env_it_takes_no_step_and_is_tested(tiny):
    run = train(tiny | {"steps": 0, "demos": {"heuristic": {"episodes": 1}}})
    assert (run.result["steps"], run.result["updates"], run.result["test"]["episodes"]) == (0, 20, 3)


def test_allowed_disagreement_grows_with_the_noise_of_the_log():
    assert is_within_disagreement_tolerance([0.6, 0.5]) and not is_within_disagreement_tolerance([0.6, 0.3])
    assert is_within_disagreement_tolerance([0.98, 0.96]) and not is_within_disagreement_tolerance([0.98, 0.88])


def write_named_log(names, path="log.csv"):
    """One stream of 200 rows, in which action 1 is logged where `x` is positive."""
    x, y, extra = np.random.default_rng(0).normal(size=(3, 200))
    columns = {name: {"x": x, "y": y}.get(name.lower(), extra) for name in names} | {"action": x > 0}
    np.savetxt(path, np.transpose(list(columns.values())), "%g", ",", header=",".join(columns), comments="")


@pytest.fixture
def named_run():
    write_named_log(["y", "x"])
    return train(OFFLINE, {"algorithm.pretrain_steps": 50})


def test_single_stream_is_held_out_and_its_account_is_stored(named_run):
    (report,) = named_run.result["logs"]
    assert named_run.result["held_out"] and report["columns"] == {"action": ["action"], "observations": ["y", "x"]}
    training, (held_out,) = split_held_out(read_demonstrations("log.csv"))
    assert [len(episode.actions) for episode in (*training, held_out)] == [90, 90, 19]
    assert np.array_equal(training[0].observations[-1], held_out.observations[0])


def test_names_survive_resume_and_every_export(named_run):
    Path("log.csv").unlink()
    (named_run.path / "result.json").unlink()
    assert resume(named_run.path).result["logs"][0]["rows_read"] == 200
    export(export(named_run, "first.zip"), "policy.npz")
    export(export("policy.npz", "second.zip"), "policy.onnx")
    assert json.loads(onnx.load("policy.onnx").metadata_props[0].value)["observation_names"] == ["y", "x"]
    for source in named_run, "first.zip", "policy.npz", "second.zip":
        policy = load_policy(source)
        assert np.array_equal(policy.q_values({"x": 2, "note": "unused", "y": -1}), policy.q_values([-1, 2]))
        assert np.array_equal(policy.act({"x": [2, -2], "y": [0, 1]}), policy.act([[0, 2], [1, -2]]))
    records = [{"x": 2, "note": "unused", "y": 0}, {"x": -2, "note": "", "y": 1}]
    for batch in records, pa.Table.from_pylist(records):
        assert np.array_equal(policy.q_values(batch), policy.q_values([[0, 2], [1, -2]]))
    with pytest.raises(UserError, match="observation's `x`"):
        policy.predict({"x": "high", "y": 0})
    with pytest.raises(UserError, match="has no `y`"):
        policy.predict({"x": 2})


def test_second_log_is_matched_by_name(named_run, write):
    expected = read_demonstrations("log.csv")[0].observations
    write_named_log(["X", "extra", "Y"], "second.csv")
    plugin = "from sb3_lander import hookimpl, read_demonstrations\n"
    plugin += "source = lambda env, seed: read_demonstrations('second.csv')\n"
    plugin += "source.works_without_env = True\n@hookimpl\ndef register_demo_sources(): return {'second': source}"
    two_sources = {"plugins": [write("second.py", plugin)], "demos.second": {}}
    continued = {"init_from": named_run.path, "demos.file.path": "second.csv"}
    for overrides in two_sources, continued:
        run = train(OFFLINE, overrides | {"algorithm.pretrain_steps": 10})
        assert np.array_equal(read_demonstrations(run.demonstrations)[-1].observations, expected)
        assert load_policy(run).observation_names == ["y", "x"] and "extra" in run.result["logs"][-1]["unused_columns"]
    write_named_log(["x", "z"], "second.csv")
    with pytest.raises(UserError, match=r"(?s)lack y.*columns: \{observations: \[z, x\]\}"):
        train(OFFLINE, continued)
    renamed = {"demos.file.columns.observations": ["z", "x"], "algorithm.pretrain_steps": 10}
    assert load_policy(train(OFFLINE, continued | renamed)).observation_names == ["y", "x"]


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "Taxi-v4"])
def test_own_demonstrations_train_without_an_env(env_id, write):
    rule = f"{write('rule.py', 'def act(observation): return int(observation >= 400)')}:act"
    env = {"id": env_id, "max_episode_steps": 20}
    record_demonstrations({"env": env, "demos": {"expert": {"function": rule, "episodes": 12}}}, "demos.npz")
    run = train(OFFLINE, {"demos.file.path": "demos.npz", "algorithm.pretrain_steps": 10})
    assert load_policy(export(run, "policy.npz")).mismatch(gym.make(env_id)) is None


@pytest.mark.parametrize("env", [False, {"id": "Blackjack-v1"}])
def test_minari_dataset_with_tuple_observations(env, needs):
    needs("h5py")
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    blackjack = gym.make("Blackjack-v1")
    storage = MinariStorage.new(Path("data").resolve(), blackjack.observation_space, blackjack.action_space)
    ends = {"terminations": [False, True], "truncations": [False, False]}
    observations = np.array([12, 20, 20]), np.array([5, 5, 5]), np.array([0, 1, 1])
    storage.update_episodes(
        [EpisodeBuffer(observations=observations, actions=np.array([1, 0]), rewards=[0, 1], **ends)]
    )
    run = train(
        OFFLINE | {"env": env, "steps": 0, "demos": {"minari": {"path": "data"}}}, {"algorithm.pretrain_steps": 10}
    )
    assert read_demonstrations(run.demonstrations)[0].observations.tolist() == [[12, 5, 0], [20, 5, 1], [20, 5, 1]]
    assert load_policy(run).observation_space["nvec"] == [32, 11, 2]
