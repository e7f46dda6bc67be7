"""Captures and restores the state of an SB3 model, apart from the transitions in its replay buffer.

The state has two parts. The `model` part is restored before `learn`. The `context` part, the callbacks and the random
generators, is restored at the first iteration, because the start of `learn` reinitializes them.
"""

import random
from collections.abc import Sequence

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from ..core import plain_state
from ..core.object_state import capture_object, restore_object
from ..core.records import Values
from ..policies.algorithm_policy import capture_beyond_parameters, restore_beyond_parameters
from ..policies.algorithms import bypass_dynamo
from ..storage.checkpoints import BUFFER_ARRAYS


def capture_model(model: BaseAlgorithm) -> Values:
    with bypass_dynamo():
        parameters = plain_state.capture(model.get_parameters())
    return capture_beyond_parameters(model) | {
        "parameters": parameters,
        "buffer": plain_state.capture_attributes(getattr(model, "replay_buffer", None), BUFFER_ARRAYS),
        "normalizer": plain_state.capture_attributes(model.get_vec_normalize_env(), ["class_attributes"]),
    }


def restore_model(model: BaseAlgorithm, saved: Values) -> None:
    with bypass_dynamo():
        model.set_parameters(plain_state.restore(saved["parameters"]))
    restore_beyond_parameters(model, saved)
    plain_state.restore_attributes(getattr(model, "replay_buffer", None), saved["buffer"])
    plain_state.restore_attributes(model.get_vec_normalize_env(), saved["normalizer"])


def capture_context(model: BaseAlgorithm, callbacks: Sequence[BaseCallback]) -> Values:
    """Capture the callbacks' state and the random generators."""
    cuda_state = torch.cuda.get_rng_state(model.device) if model.device.type == "cuda" else None
    global_states = random.getstate(), np.random.get_state(), torch.get_rng_state(), cuda_state
    return {
        "generators": plain_state.capture((*global_states, model.action_space.np_random)),
        "callbacks": list(map(capture_object, callbacks)),
    }


def restore_context(model: BaseAlgorithm, callbacks: Sequence[BaseCallback], saved: Values) -> None:
    for callback, attributes in zip(callbacks, saved["callbacks"], strict=True):
        restore_object(callback, attributes)
    python_state, numpy_state, torch_state, cuda_state, action_generator = plain_state.restore(saved["generators"])
    random.setstate(python_state)
    np.random.set_state(numpy_state)
    torch.set_rng_state(torch_state)
    if cuda_state is not None and model.device.type == "cuda":
        torch.cuda.set_rng_state(cuda_state, model.device)
    model.action_space.np_random.bit_generator.state = action_generator.bit_generator.state
