"""Writes the live model as model.zip and reopens it, so that the evaluated policy is the saved one."""

import io
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from ..config.schema import Config
from ..core.errors import RunError
from ..core.seeds import isolate_global_generators
from ..evaluation.runner import collect_observations
from ..loading.custom_networks import build_algorithm_policy
from ..policies.algorithm_policy import AlgorithmPolicy
from ..policies.model_writer import ModelWriter, get_model_normalizers, swap_weights
from ..policies.network import Declined, Normalizers, Weights
from ..policies.numpy_policy import NumpyPolicy
from ..policies.policy import Policy
from ..policies.sb3_reader import build_numpy_policy, read_zip

_COMPARED_OBSERVATIONS = 64
_TOLERANCE = 1e-3  # of the largest value


class Candidate(NamedTuple):
    content: bytes
    policy: Policy
    step: int


def load_candidate(content: bytes, config: Config) -> Candidate:
    saved = read_zip(io.BytesIO(content))
    step = saved.manifest.get("step", 0) if saved.manifest else 0
    try:
        return Candidate(content, build_numpy_policy(saved), step)
    except Declined:
        return Candidate(content, build_algorithm_policy(saved, config), step)


class CandidateFactory:
    def __init__(self, model: BaseAlgorithm, config: Config) -> None:
        self._model, self._config, self._writer = model, config, ModelWriter(model, config)

    def _matches_live_policy(self, policy: Policy, weights: Weights, normalizers: Normalizers) -> bool:
        observations = collect_observations(policy, self._config, _COMPARED_OBSERVATIONS)
        with swap_weights(self._model, weights):
            live = AlgorithmPolicy(self._model, normalizers)
            with isolate_global_generators():  # so that both draw the same, should they draw
                expected = live.act(observations)
        actions = policy.act(observations)
        if isinstance(policy, NumpyPolicy) and policy.action_space["type"] != "Box":
            return bool((policy.compute_regret(observations, expected) <= _TOLERANCE).all())
        return np.allclose(actions, expected, _TOLERANCE, _TOLERANCE)

    def serialize_raw_weights(self, weights: Weights, step: int) -> bytes:
        """From weights that already take raw observations."""
        try:
            return self._writer.write_portable(weights, {}, step)
        except Declined:
            return self._writer.write_through_algorithm(weights, {}, step)

    def make(self, weights: Weights, step: int) -> Candidate:
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise RunError("the weights are not finite; lower learning_rate")
        for write, clipping in (self._writer.write_portable, False), (self._writer.write_through_algorithm, True):
            normalizers = get_model_normalizers(self._model, clipping=clipping)
            try:
                content = write(weights, normalizers, step)
            except Declined:
                continue
            with isolate_global_generators():
                candidate = load_candidate(content, self._config)
                if self._matches_live_policy(candidate.policy, weights, normalizers):
                    return candidate
        raise RunError(
            f"the saved policy does not act as `{self._config.algorithm['name']}` does; "
            "keep what its `predict` depends on in attributes of the algorithm or of its modules"
        )
