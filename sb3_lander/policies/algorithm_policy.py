"""A policy that `describe_network` declines, which is saved and run through its own algorithm."""

import io
import json
import zipfile
from typing import override

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from ..core import plain_state
from ..core.archives import build_format_header, join_arrays, pack_arrays, read_arrays, split_arrays
from ..core.episodes import Observation
from ..core.errors import UserError
from ..core.object_state import capture_object, restore_object
from ..core.records import Values
from .algorithms import bypass_dynamo
from .network import Normalizer, Normalizers
from .policy import Policy
from .sb3_reader import KIND, MANIFEST, STATE, VERSION, Manifest, SavedModel
from .sb3_writer import convert_to_tensors
from .spaces import describe_space

_REBUILT_ATTRIBUTES = ("start_time", "batch_norm_stats", "batch_norm_stats_target", "replay_buffer", "rollout_buffer")
_HOST_OVERRIDES = ("_update_current_progress_remaining",)
_STATE_KIND, _STATE_VERSION = "algorithm state", 2


class AlgorithmPolicy(Policy):
    def __init__(self, model: BaseAlgorithm, normalizers: Normalizers) -> None:
        self.model, self.normalizers = model, normalizers
        self.observation_space = describe_space(model.observation_space)
        self.action_space = describe_space(model.action_space, with_bounds=True)

    def _normalize_observation(self, observation: Observation) -> Observation:
        observation = self.select_named_values(observation)
        if isinstance(observation, dict):
            return observation | {key: normalize(observation[key]) for key, normalize in self.normalizers.items()}
        return self.normalizers[None](observation) if self.normalizers else observation

    @override
    def predict(
        self,
        observation: Observation,
        state: object = None,
        episode_start: object = None,
        deterministic: bool = True,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, None]:
        greedy = deterministic or hasattr(self.model, "exploration_rate")
        mask_arguments: Values = {} if action_masks is None else {"action_masks": action_masks}
        actions, recurrent_state = self.model.predict(
            self._normalize_observation(observation), deterministic=greedy, **mask_arguments
        )
        if recurrent_state is not None:
            raise UserError("it is a recurrent policy, which acts on a hidden state as well as on the observation")
        return np.asarray(actions), None

    @override
    @torch.no_grad()
    def q_values(self, observation: Observation) -> np.ndarray:
        network = self.model.policy
        network.set_training_mode(False)
        tensor, batched = network.obs_to_tensor(self._normalize_observation(observation))
        if "n" in self.action_space and hasattr(network, "q_net"):
            values = network.q_net(tensor)  # type: ignore[operator]
        elif "n" in self.action_space and hasattr(network, "get_distribution"):
            values = network.get_distribution(tensor).distribution.logits  # type: ignore[operator]
        else:
            raise UserError("only a Q-network or an actor with discrete actions has a value for each")
        return np.asarray(values.cpu() if batched else values.cpu()[0])


def capture_beyond_parameters(model: BaseAlgorithm) -> Values:
    """Capture the algorithm's state that its `get_parameters` and its buffers do not hold."""
    saved_by_sb3 = {name.split(".")[0] for name in model._get_torch_save_params()[0]}
    modules = set(map(id, model.policy.modules()))
    aliases = (name for name, value in vars(model).items() if id(value) in modules)
    with bypass_dynamo():
        return {
            "attributes": capture_object(model, (*_REBUILT_ATTRIBUTES, *_HOST_OVERRIDES, *saved_by_sb3, *aliases)),
            "submodules": plain_state.capture_submodules(model.policy, "policy"),
        }


def restore_beyond_parameters(model: BaseAlgorithm, saved: Values) -> None:
    with bypass_dynamo():
        restore_object(model, saved["attributes"])
    plain_state.restore_submodules(model.policy, saved.get("submodules", {}))


def save_through_algorithm(model: BaseAlgorithm, normalizers: Normalizers, manifest: Manifest) -> bytes:
    """Return the algorithm's own zip, with the members needed to load it without running its pickles."""
    with bypass_dynamo():
        model.save(content := io.BytesIO(), exclude=_HOST_OVERRIDES)
        names = model._get_torch_save_params()[0]
        modules = {name: getattr(model, name) for name in names if "." not in name and name != "policy"}
        state = capture_beyond_parameters(model) | {
            "modules": {name: plain_state.capture(module) for name, module in modules.items()},
            "normalizers": plain_state.capture(dict(normalizers)),
        }
    arrays: dict[str, np.ndarray] = {}
    pack_arrays(packed := io.BytesIO(), _STATE_KIND, _STATE_VERSION, {"state": split_arrays(state, arrays)}, arrays)
    with zipfile.ZipFile(content, "a") as archive:
        archive.writestr(MANIFEST, json.dumps({**build_format_header(KIND, VERSION), **manifest}, indent=1))
        archive.writestr(STATE, packed.getvalue())
    return content.getvalue()


def load_algorithm_policy(model: BaseAlgorithm, saved: SavedModel) -> AlgorithmPolicy:
    """Load the state in a zip into a newly built model."""
    model.policy.load_state_dict(convert_to_tensors(saved.weights))
    if saved.state is None:  # 0.1.0 saved only the weights
        return AlgorithmPolicy(model, {})
    header, arrays = read_arrays(io.BytesIO(saved.state), _STATE_KIND, _STATE_VERSION)
    restore_beyond_parameters(model, state := join_arrays(header["state"], arrays))
    with bypass_dynamo():
        plain_state.restore_attributes(model, state["modules"])
    normalizers = plain_state.restore(state["normalizers"])
    return AlgorithmPolicy(model, {key: Normalizer(*fields) for key, fields in normalizers.items()})
