"""Explicit checkpoint state, and the files that `save` and `save_replay_buffer` write."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sb3_lander_plugins.dqn import AutoDQN
from stable_baselines3.common.buffers import NStepReplayBuffer

from sb3_lander import UserError
from sb3_lander.envs.validation import load_config
from sb3_lander.policies.algorithm_policy import capture_beyond_parameters, restore_beyond_parameters
from sb3_lander.studies.inputs import compute_fingerprint

SMALL = {"policy_kwargs": {"net_arch": [8]}, "learning_starts": 64, "batch_size": 16, "buffer_size": 500, "seed": 0}


def train_taxi():
    return AutoDQN("MlpPolicy", "Taxi-v4", priority_exponent=0.5, novelty_fraction=1, **SMALL).learn(128)


def list_dicts(state):
    return [state, *(item for value in state.values() if isinstance(value, dict) for item in list_dicts(value))]


def test_state_dict_is_plain_data_and_round_trips():
    state = train_taxi().state_dict()
    leaves = [value for item in list_dicts(state) for value in item.values()]
    assert set(map(type, leaves)) <= {dict, list, int, float, bool, np.ndarray, type(None)}
    (model := AutoDQN("MlpPolicy", "Taxi-v4", **SMALL)).load_state_dict(state)
    np.testing.assert_equal(model.state_dict(), state)
    assert state["learner"]["transition_count"] == 128 and state["masks"]["current"].shape == (1, 6)


@pytest.mark.parametrize("corrupt", [lambda state: state.update(unknown=1), dict.popitem], ids=["unknown", "missing"])
def test_wrong_key_is_rejected_at_every_level(corrupt):
    model = train_taxi()
    original = model.state_dict()
    for index in range(len(list_dicts(original))):
        corrupt(list_dicts(state := pickle.loads(pickle.dumps(original)))[index])
        with pytest.raises(UserError, match="the stored state has the keys"):
            model.load_state_dict(state)


def test_newer_state_version_is_rejected():
    model = AutoDQN("MlpPolicy", "Taxi-v4", **SMALL)
    with pytest.raises(UserError, match="version 2, expected 1"):
        model.load_state_dict(model.state_dict() | {"version": 2})


def test_checkpoint_reflects_subclass_attributes_and_stores_no_plugin_class():
    class CountingDQN(AutoDQN):
        not_in_checkpoints = ("cache",)

    source, target = (CountingDQN("MlpPolicy", "Taxi-v4", **SMALL) for _ in range(2))
    source.learn(128).visit_count, source.cache = 7, [1]
    restore_beyond_parameters(target, saved := capture_beyond_parameters(source))
    assert target.visit_count == 7 and not hasattr(target, "cache") and "sb3_lander_plugins" not in str(saved)
    np.testing.assert_equal(target.state_dict(), source.state_dict())


def test_saved_replay_buffer_is_a_stock_one_and_keeps_its_masks():
    (source := train_taxi()).save_replay_buffer("buffer.pkl")
    content = Path("buffer.pkl").read_bytes()
    assert b"sb3_lander" not in content and type(pickle.loads(content)) is NStepReplayBuffer
    (model := AutoDQN("MlpPolicy", "Taxi-v4", **SMALL)).load_replay_buffer("buffer.pkl")
    masks = model.learn(32).replay_buffer.masks
    np.testing.assert_array_equal(masks[:128], source.replay_buffer.masks[:128])
    assert masks[128:160].any(2).all() and not masks[128:160].all()


def test_bonus_without_auto_scale_stays_off_in_a_zip_of_release_0_2():
    AutoDQN("MlpPolicy", "Taxi-v4", auto_scale=False, novelty_bonus=1, **SMALL).save("old", exclude=["_saved_state"])
    assert AutoDQN.load("old").novelty_bonus == 0


@pytest.mark.parametrize(("name", "expected"), [("masks", "017478e9b9cd"), ("torch_engine", "ce7d0a45d705")])
def test_stored_config_keeps_the_fingerprint_of_release_0_2(name, expected):
    assert (
        compute_fingerprint(load_config(Path(__file__).parents[2] / "stored" / "2" / name / "config.yaml")) == expected
    )
