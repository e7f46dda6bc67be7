import json
import math
import re
import sys

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from sb3_lander import UserError
from sb3_lander.config import document, yaml_reader
from sb3_lander.envs.validation import load_config
from sb3_lander.studies.study import Study

MINIMAL = "steps: 1e5\nalgorithm:\n  name: margin_dqn\n"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-4", 1e-4),
        ("1E5", 1e5),
        ("300_000", 300_000),
        ("010", 10),
        ("-.inf", -math.inf),
        ("no", False),
        ("1:30", "1:30"),
        ("'1e3'", "1e3"),
    ],
)
def test_parse_scalar(text, value):
    assert yaml_reader.parse(text)[0] == value
    assert yaml.safe_load("1e-4") == "1e-4"  # PyYAML itself is left as it was


json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text("ab01e-._: #\n'é")
    | st.sampled_from(["1e3", "no", "<<"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab1", min_size=1), inner, max_size=3),
)


@given(json_values)
def test_dump_and_parse_round_trip(value):
    assert yaml_reader.parse(yaml_reader.dump(value))[0] == value


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings(encoding, tmp_path):
    (path := tmp_path / "мой run.yaml").write_bytes(("# é\n\n" + MINIMAL).replace("\n", "\r\n").encode(encoding))
    assert load_config(path).steps == 100_000


def test_extends_merges_keys_and_resolves_relative_paths(write):
    write("base/a.yaml", "extends: quick\ndemos: {file: {path: d.npz}, heuristic: false}\nalgorithm: {gamma: 0.5}")
    config = load_config(
        write("b.yaml", "extends: base/a.yaml\nalgorithm: {tau: 0.25}"), ["algorithm.policy_kwargs.net_arch.1=7"]
    )
    assert (config.algorithm["gamma"], config.algorithm["tau"], config.env.n_envs) == (0.5, 0.25, 8)
    assert config.algorithm["policy_kwargs"]["net_arch"] == [128, 7]
    assert list(config.demos) == ["file"] and config.demos["file"]["path"].endswith("base/d.npz")
    assert load_config({"extends": "quick", "algorithm": {"name": "ppo"}, "demos": {}}).algorithm["gamma"] == 0.99


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("  learning_rat: 1", "line 4: algorithm.learning_rat: unknown key; did you mean `learning_rate`?"),
        ("  policy_kwargs: {netarch: [8]}", "algorithm.policy_kwargs.netarch: unknown key; did you mean `net_arch`?"),
        ("Seed: 1", "did you mean `seed`?"),
        ("steps: 5", "line 4: duplicate key `steps`, also on line 1"),
        ("  gamma: 1.5", "line 4: algorithm.gamma: Input should be less than or equal to 1"),
        ("  learning_rate: .nan", "algorithm.learning_rate: Input should be a finite number"),
        ("  batch_size: yes", "expected a number, not a boolean"),
        ("  buffer_size: 1e13", "lower buffer_size"),
        ("  value_bounds: [3, 1]", "value_bounds must be"),
        ("  policy: Mlp", "MlpPolicy"),
        ("env: {id: LunarLander-v2}", "use `LunarLander-v3`"),
        ("env: {id: Pendulum-v1}", "requires a Discrete action space"),
        ("env: {options: {wind: true}}", "env.options.wind: unknown key"),
        ("env: {options: {gravity: 5}}", "gravity"),
        ("env: CartPole-v1", "expected `key: value` entries, got 'CartPole-v1'"),
        ("wrappers: {nofly_zone: {}}", "did you mean `no_fly_zone`?"),
        (
            "wrappers: {no_fly_zone: {zones: [{x: 0, y: 0, radis: 1}]}}",
            "zones.0.radis: unknown key; did you mean `radius`?",
        ),
        (
            "wrappers: {no_fly_zone: {zones: [{x: 0, y: 0, radius: -1}]}}",
            "zones.0.radius: Input should be greater than 0",
        ),
        ("env: {id: CartPole-v1}\nwrappers: {no_fly_zone: {}}", "no_fly_zone requires LunarLander"),
        ("demos: {file: {}}", "demos.file.path: this is required"),
        ("demos: {heuristic: {keep: {outcomes: [landed]}}}", "on_pad"),
        ("base: quick", "is a study"),
        ("extends: run.yaml", "forms a cycle"),
        ("extends: quik", "did you mean `quick`?"),
        ("init_from: nowhere", "no such run or model"),
        ("plugins: [absent.py]", "no such Python file"),
        ("seed: !!python/object/apply:os.getpid []", "is not allowed"),
        ("seed: [1", "not valid YAML"),
    ],
)
def test_invalid_config_exits_with_2_before_training(addition, message, write, cli, tmp_path):
    result = cli("train", write("run.yaml", MINIMAL + addition))
    assert result.code == 2 and message in result.err and "Traceback" not in result.err
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["steps"], "KEY=VALUE"),
        (["steps.x=1"], "`steps` has no entry `x`"),
        (["steps=null"], "give a budget"),
        (["algorithm={name: ppo}"], "takes no demonstrations"),
        (["algorithm.gama=1"], "--set: algorithm.gama"),
    ],
)
def test_invalid_override_is_rejected(changes, message):
    with pytest.raises(UserError, match=message):
        load_config("quick", changes)


def test_with_methods_leave_the_config_unchanged():
    config = load_config("quick")
    changed = config.copy_with_action_masks(True).copy_with_dataset(["x"])
    assert (changed.env.action_masks, changed.observation_names) == (True, ["x"])
    assert (config.env.action_masks, config.observation_names) == (False, None)


def test_missing_extra_reports_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(UserError, match=r'pip install "\.\[tensorboard\]"'):
        load_config("quick", ["tensorboard=true"])


def test_bundled_configs_pass_check_and_json_schema(cli, write):
    schema = jsonschema.Draft202012Validator(json.loads(cli("schema").out))
    for name, file in document.list_bundled_configs().items():
        if file.read_text().startswith("# Study"):
            assert Study(name).seeds
            continue
        result = cli("check", name)
        assert result.code == 0, result.err
        assert cli("check", write("resolved.yaml", result.out)).out == result.out
        schema.validate(yaml_reader.read_mapping(file)[0])
    assert not schema.is_valid({"rewards": {"fuel": {"weight": -1, "side_engin": 1}}})


KEYS = [
    "steps",
    "seed",
    "env",
    "env.id",
    "env.options",
    "wrappers",
    "wrappers.no_fly_zone.zones",
    "rewards.no_fly",
    "demos.file.path",
    "algorithm",
    "algorithm.name",
    "algorithm.learning_rate",
    "algorithm.policy_kwargs",
    "evaluation",
    "plugins",
    "init_from",
]


@given(st.sampled_from(KEYS), json_values)
def test_arbitrary_value_returns_config_or_raises_user_error(key, value):
    try:
        assert load_config("quick", {key: value}).algorithm["name"]
    except UserError as error:
        assert re.match(r"--set|.*quick\.yaml", str(error)), "the error must name its source"


@given(
    st.binary(max_size=20)
    | st.lists(st.sampled_from([*"[]{}:,-&*!?|#\n a1", "<<: ", "extends: ", "!!int ", "*a", "&a "])).map(
        lambda parts: "".join(parts).encode()
    )
)
def test_arbitrary_bytes_raise_user_error(tmp_path, content):
    (tmp_path / "any.yaml").write_bytes(content)
    with pytest.raises(UserError, match=r"any\.yaml"):
        load_config(tmp_path / "any.yaml")
