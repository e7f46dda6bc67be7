import numpy as np
import pytest
import torch
from sb3_lander_plugins.dqn import MarginDQN
from sb3_lander_plugins.dqn.conservative import conservative

from sb3_lander import testing, train


def test_conservative_equals_cql_term():
    def compute_reference(q, batch):
        allowed = q if batch.masks is None else q.masked_fill(~torch.as_tensor(batch.masks), -torch.inf)
        return (batch.unit * (allowed / batch.unit).logsumexp(1) - q[range(len(q)), batch.actions]).mean()

    testing.check_loss_term(conservative, reference=compute_reference)


def test_check_detects_wrong_gradient():
    def build_wrong_term():
        """Its gradient lacks a factor of 2."""
        return lambda q, batch: (float((q**2).sum()), q)

    for reference in None, lambda q, batch: (q**2).sum():
        with pytest.raises(AssertionError, match="its gradient is not"):
            testing.check_loss_term(build_wrong_term, reference=reference)


def test_both_engines_apply_loss_term():
    def train_weights(engine, weight):
        model = MarginDQN("MlpPolicy", "CartPole-v1", engine=engine, gradient_steps=3, learning_rate=1e-3, seed=0)
        model.set_loss_terms({"cql": (weight, conservative())})
        return model.learn(140).policy.parameters_to_vector()

    with_term = train_weights("compiled", 2.0)
    np.testing.assert_allclose(with_term, train_weights("torch", 2.0), atol=1e-4)
    assert np.abs(with_term - train_weights("compiled", 0.0)).max() > 0.01


def test_configured_loss_term_is_logged(tiny, rows):
    run = train(tiny | {"losses": {"conservative": {"weight": 0.5}}})
    last = {key: float(value) for key, value in rows(run.progress)[-1].items() if value}
    assert run.result["engine"] == "compiled" and last["conservative_loss"] > 0
    assert last["loss"] == pytest.approx(last["td_loss"] + last["conservative_loss"], 1e-3)
