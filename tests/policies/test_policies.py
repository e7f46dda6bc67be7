import base64
import io
import json
import os
import pickle
import pickletools
import runpy
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_lander import UserError, evaluate, export, load_policy, make_env
from sb3_lander.exports import onnx_writer
from sb3_lander.policies.network import ACTIVATIONS

OBSERVATIONS = np.random.default_rng(0).normal(size=(200, 8)).astype(np.float32)


@pytest.fixture(autouse=True)
def short_check(monkeypatch):
    monkeypatch.setattr("sb3_lander.exports.exporting.CHECKED_OBSERVATIONS", 300)


def save_stock_model(env="LunarLander-v3", **policy_kwargs):
    model = DQN(
        "MlpPolicy",
        gym.make(env) if isinstance(env, str) else env,
        buffer_size=500,
        policy_kwargs=policy_kwargs,
        seed=0,
    )
    model.save("theirs")
    return model


def compute_torch_values(model, observations):
    return model.q_net(model.policy.obs_to_tensor(observations)[0]).detach().numpy()


def replace_member(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, change(content) if member == name else content)


@pytest.fixture(params=["onnxruntime", "reference"])
def open_onnx(request, needs, monkeypatch):
    """Each runtime, as the only one that is installed."""
    if request.param == "onnxruntime":
        return needs("onnxruntime").InferenceSession
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    return ReferenceEvaluator


@pytest.fixture
def compute_exported_values(open_onnx):
    def compute_exported_values(source, observations, **options):
        values = [load_policy(export(source, "out.npz", **options)).q_values(observations)]
        values.append(compute_torch_values(DQN.load(export(source, "out.zip", **options)), observations))
        session = open_onnx(str(export(source, "out.onnx", **options)))
        q_values, actions = session.run(["q_values", "action"], {"observation": observations})
        np.testing.assert_array_equal(actions, q_values.argmax(1))
        return [*values, q_values]

    return compute_exported_values


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_foreign_dqn_and_its_exports_match_torch(activation, compute_exported_values):
    model = save_stock_model(net_arch=[9, 33, 5, 6, 7, 8], activation_fn=getattr(torch.nn, activation))
    for values in load_policy("theirs").q_values(OBSERVATIONS), *compute_exported_values("theirs.zip", OBSERVATIONS):
        np.testing.assert_allclose(values, compute_torch_values(model, OBSERVATIONS), atol=1e-5)


def test_discrete_observations_export(compute_exported_values):
    model, states = save_stock_model("FrozenLake-v1"), np.arange(16)
    for values in compute_exported_values("theirs.zip", states, overrides={"env.id": "FrozenLake-v1"}):
        np.testing.assert_allclose(values, compute_torch_values(model, states), atol=1e-5)


def save_normalized_model(**policy_kwargs):
    env = VecNormalize(DummyVecEnv([lambda: gym.make("LunarLander-v3")]), clip_obs=1.5)
    model = save_stock_model(env, **policy_kwargs).learn(99)
    env.save("statistics.pkl")
    return compute_torch_values(model, env.normalize_obs(OBSERVATIONS))


def test_exports_hold_vecnormalize_with_its_clipping(compute_exported_values):
    expected = save_normalized_model()
    for values in compute_exported_values("theirs.zip", OBSERVATIONS, vecnormalize="statistics.pkl"):
        np.testing.assert_allclose(values, expected, atol=2e-3)


def test_export_that_differs_from_its_source_is_not_written():
    save_normalized_model(activation_fn=torch.nn.Tanh)
    with pytest.raises(UserError, match="differ from the source"):
        export("theirs.zip", "out.zip", vecnormalize="statistics.pkl")
    assert sorted(path.name for path in Path().iterdir()) == ["statistics.pkl", "theirs.zip"]


def test_wrong_onnx_graph_is_not_written(open_onnx, monkeypatch):
    save_stock_model()
    monkeypatch.setitem(onnx_writer._OPERATORS, "ReLU", "Tanh")
    with pytest.raises(UserError, match="differ from the source"):
        export("theirs.zip", "out.onnx")
    assert not Path("out.onnx").exists()


def test_model_zip_is_independent_of_the_python_version(lander_run):
    """Older Pythons read neither Zstandard members nor another version's bytecode, and NumPy 1 has no `_core`."""
    with zipfile.ZipFile(lander_run.model) as archive:
        assert {member.compress_type for member in archive.infolist()} == {zipfile.ZIP_STORED}
        entries = [item for item in json.loads(archive.read("data")).values() if isinstance(item, dict)]
    opcodes = [item for entry in entries for item in pickletools.genops(base64.b64decode(entry[":serialized:"]))]
    assert {argument for opcode, argument, _ in opcodes if opcode.name == "PROTO"} == {4}
    assert {argument for _, argument, _ in opcodes if isinstance(argument, str) and "." in argument} == {
        "gymnasium.spaces.box",
        "gymnasium.spaces.discrete",
        "stable_baselines3.dqn.policies",
        "torch.nn.modules.activation",
    }


def test_predict_has_sb3s_signature(lander_run):
    policy = load_policy(lander_run)
    action, state = policy.predict(OBSERVATIONS[0])
    assert action.shape == () and state is None and policy.predict(OBSERVATIONS)[0].shape == (200,)
    assert evaluate_policy(policy, Monitor(make_env(lander_run)), 2)[0] > -1000
    with pytest.raises(UserError, match=r"shape \(8,\)"):
        policy.predict(np.zeros(16))
    with pytest.raises(UserError, match="--force"):
        export(lander_run, lander_run.model)


def test_loading_and_acting_imports_no_torch(lander_run, python):
    code = "import sys, sb3_lander; sb3_lander.load_policy(sys.argv[1]).predict([0] * 8)"
    code += "; print({'torch', 'gymnasium'} & set(sys.modules))"
    assert python(code, lander_run.path).strip() == "set()"


def test_no_pickle_in_a_zip_is_run(cli):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("marker",)

    def add_malicious_pickles(content):
        data = json.loads(content)
        for value in data.values():
            if isinstance(value, dict) and ":serialized:" in value:
                value[":serialized:"] = base64.b64encode(pickle.dumps(Trap())).decode()
        return json.dumps(data)

    def add_malicious_weights(content):
        weights = torch.load(io.BytesIO(content))
        weights.note = Trap()
        torch.save(weights, stream := io.BytesIO())
        return stream.getvalue()

    save_stock_model()
    replace_member("theirs.zip", "data", add_malicious_pickles)
    replace_member("theirs.zip", "policy.pth", add_malicious_weights)
    assert json.loads(cli("eval", "theirs.zip", "--episodes", 2, "--json").out)["episodes"] == 2
    assert not Path("marker").exists()
    with pytest.raises(Exception):  # noqa: B017 - the trap is real: SB3's own loader springs it
        DQN.load("theirs.zip")
    assert Path("marker").exists()


def test_torchs_older_file_format():
    model = save_stock_model()
    torch.save(model.policy.state_dict(), stream := io.BytesIO(), _use_new_zipfile_serialization=False)
    replace_member("theirs.zip", "policy.pth", lambda content: stream.getvalue())
    np.testing.assert_allclose(
        load_policy("theirs.zip").q_values(OBSERVATIONS), compute_torch_values(model, OBSERVATIONS), atol=1e-5
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RecurrentPPO("MlpLstmPolicy", gym.make("CartPole-v1")).save("theirs"), "a recurrent policy"),
        (lambda: Path("theirs.zip").write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
        (lambda: torch.save(save_stock_model().policy.state_dict(), "theirs.zip"), "bare torch file"),
        (lambda: torch.save({}, "theirs.zip", _use_new_zipfile_serialization=False), "bare torch file"),
        (lambda: save_stock_model(activation_fn=torch.nn.Softplus), "unknown activation `Softplus`"),
        (lambda: Path("theirs.zip").write_bytes(b"PK not really"), "damaged"),
        (
            lambda: save_stock_model() and replace_member("theirs.zip", "policy.pth", lambda content: content[:500]),
            "damaged",
        ),
        (lambda: None, "no such run or model"),
    ],
)
def test_unsupported_model_error_names_its_cause(make, message, cli):
    make()
    done = cli("eval", "theirs.zip")
    assert done.code == 2 and message in done.err


@pytest.mark.parametrize(
    ("name", "mean", "std"),
    [
        ("dqn-LunarLander-v2", 154, 79),
        ("ppo-LunarLander-v2", 242, 32),
        ("ppo-LunarLanderContinuous-v2", 271, 32),
        ("sac-Pendulum-v1", -157, 89),
        ("qrdqn-CartPole-v1", 500, 0),
    ],
)
def test_the_zoos_agents_score_what_the_zoo_lists(name, mean, std, zoo, caplog):
    assert evaluate(zoo / name, 20).mean == pytest.approx(mean, abs=std)
    assert "VecNormalize" not in caplog.text


def test_the_zoos_mountain_car_needs_its_statistics(zoo):
    with pytest.raises(UserError, match=r"trained under VecNormalize.*--vecnormalize"):
        evaluate(zoo / "ppo-MountainCar-v0.zip")
    scored = evaluate(zoo / "ppo-MountainCar-v0.zip", 30, vecnormalize=zoo / "mountaincar-statistics.pkl")
    assert scored.mean == pytest.approx(-110, abs=12)


@pytest.mark.parametrize("is_dict", [False, True])
def test_onnx_accepts_the_dtypes_of_the_env(is_dict, needs, write):
    source = f"""
        import gymnasium as gym
        import numpy as np

        class Plant(gym.Env):
            level, count = gym.spaces.Box(0, 1, (2,), np.float64), gym.spaces.Box(0, 9, (2,), np.int64)
            observation_space = gym.spaces.Dict(level=level, count=count) if {is_dict} else level
            action_space = gym.spaces.Discrete(2)

            def reset(self, *, seed=None, options=None):
                return self.observation_space.sample(), {{}}

            def step(self, action):
                return self.observation_space.sample(), 0.0, False, False, {{}}
    """
    env = runpy.run_path(write("plant.py", source))["Plant"]()
    DQN("MultiInputPolicy" if is_dict else "MlpPolicy", env, buffer_size=1, seed=0).save("plant")
    session = needs("onnxruntime").InferenceSession(export("plant.zip", "plant.onnx", {"env.id": "plant.py:Plant"}))
    observation, _ = env.reset()
    entries = (
        {f"observation.{key}": value for key, value in observation.items()} if is_dict else {"observation": observation}
    )
    q_values, _ = session.run(None, {name: value[None] for name, value in entries.items()})
    assert np.allclose(q_values[0], load_policy("plant.zip").q_values(observation), atol=1e-5)
