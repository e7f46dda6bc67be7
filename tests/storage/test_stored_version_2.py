"""Files written by release 0.2.0, in `tests/stored/2`. Never regenerate them.

Each run was stopped before its end. `resumed_weights.npz` holds the last weights after that release resumed it.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from sb3_lander import evaluate, load_policy, make_env, read_demonstrations, resume
from sb3_lander.core import plain_state
from sb3_lander.storage.checkpoints import read_states

STORED = Path(__file__).parent.parent / "stored" / "2"
OUTPUTS = json.loads((STORED / "outputs.json").read_text())


@pytest.mark.parametrize(
    ("name", "position"),
    [
        ("masks", "step 368"),
        ("masked_demonstrations", "step 48"),
        ("wrappers", "step 128"),
        ("torch_engine", "step 208"),
        ("mirror", "step 304"),
        ("offline", "update 96"),
        ("ppo", "step 128"),
    ],
)
def test_unfinished_run_resumes_to_the_release_weights(name, position, caplog):
    with caplog.at_level("INFO", "sb3_lander"):
        run = resume((STORED / name).copy("run"))
    assert f"Resuming at {position}" in caplog.text and "not exact" not in caplog.text
    weights = plain_state.restore(next(read_states(run.checkpoints))["model"]["parameters"])["policy"]
    with np.load(STORED / "resumed_weights.npz") as archive:
        expected = {key.removeprefix(f"{name}/"): archive[key] for key in archive if key.startswith(f"{name}/")}
    assert weights.keys() == expected.keys()
    for key, tensor in weights.items():
        np.testing.assert_allclose(tensor.numpy(), expected[key], rtol=1e-4, atol=1e-5, err_msg=key)


def test_model_with_a_plugin_network():
    overrides = {"plugins": [str(STORED / "own_network.py")]}
    policy = load_policy(STORED / "own_network", overrides=overrides)
    np.testing.assert_allclose(policy.q_values(np.ones(4)), OUTPUTS["own_network"], atol=1e-6)
    expected_mean = json.loads((STORED / "own_network" / "result.json").read_text())["test"]["mean"]
    assert evaluate(STORED / "own_network", overrides=overrides).mean == expected_mean


def test_model_trained_without_an_env():
    np.testing.assert_allclose(load_policy(STORED / "offline").q_values(np.ones(4)), OUTPUTS["offline"], atol=1e-5)


def test_policy_with_continuous_actions():
    action = load_policy(STORED / "policy.npz").act(np.full(3, 0.5))
    np.testing.assert_allclose(action, OUTPUTS["policy.npz"], atol=1e-6)


def test_onnx_export_matches_the_policy():
    from onnx.reference import ReferenceEvaluator

    (actions,) = ReferenceEvaluator(str(STORED / "policy.onnx")).run(None, {"observation": np.full((1, 3), 0.5, "f4")})
    np.testing.assert_allclose(actions[0], OUTPUTS["policy.npz"], atol=1e-6)


def test_demonstrations_with_masks():
    run = STORED / "masked_demonstrations"
    episodes = read_demonstrations(run / "demonstrations.npz", make_env(run))
    assert [episode.masks.shape for episode in episodes] == [(31, 6)] * 2
    assert all(episode.masks[np.arange(30), episode.actions].all() for episode in episodes)


def test_demonstrations_with_expert_actions_and_unwrapped_steps():
    episode, _ = read_demonstrations(STORED / "wrappers" / "demonstrations.npz", make_env(STORED / "wrappers"))
    assert episode.true_observations.shape == (51, 8) and episode.observations.shape[1] > 8
    assert 0 < (episode.choices != episode.actions).sum() < 25


def test_demonstrations_without_rewards():
    episodes = read_demonstrations(STORED / "without_rewards.npz")
    assert len(episodes) > 1 and not any(episode.has_rewards for episode in episodes)
