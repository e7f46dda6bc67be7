"""Writes a zip that stock SB3 opens, on older versions of SB3, NumPy and Python too.

`save` would pickle schedules, buffers and arrays, which tie a file to the versions and packages that made it.
"""

import base64
import copy
import io
import json
import pickle
import zipfile
from collections.abc import Callable, Mapping
from typing import override

import numpy as np
import stable_baselines3
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy

from ..core.archives import build_format_header
from ..core.records import Values
from .algorithms import bypass_dynamo
from .network import Declined, Weights, add_target_weights
from .sb3_reader import KIND, MANIFEST, Manifest
from .spaces import describe_space


class _Call:
    """Pickles as a constructor call, which still loads if the class's attributes change."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self.call = function, arguments

    @override
    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return self.call


def _build_constructor_call(space: object) -> _Call:
    match space:
        case spaces.Dict():
            return _Call(spaces.Dict, [(key, _build_constructor_call(entry)) for key, entry in space.spaces.items()])
        case spaces.Box():
            bounds = (bound.flat[0] if _is_uniform_grid(bound) else bound for bound in (space.low, space.high))
            low, high = (_Call(np.array, bound.tolist(), str(space.dtype)) for bound in bounds)
            if space.low.ndim > 1:
                low, high = (_Call(np.full, space.shape, bound) for bound in (low, high))
            return _Call(spaces.Box, low, high, space.shape, str(space.dtype))
        case spaces.MultiDiscrete():
            return _Call(type(space), space.nvec.tolist())
        case spaces.Discrete() | spaces.MultiBinary():
            return _Call(type(space), np.asarray(space.n).tolist())
    raise Declined(f"SB3's own networks take no {type(space).__name__} space")


def _is_uniform_grid(bound: np.ndarray) -> bool:
    return bound.ndim > 1 and bool((bound == bound.flat[0]).all())


def _serialize_entry(kind: type, value: object, readable: Mapping[str, object]) -> Values:
    return {":type:": str(kind), ":serialized:": base64.b64encode(pickle.dumps(value, 4)).decode(), **readable}


def _serialize_tensors(value: object) -> bytes:
    torch.save(value, stream := io.BytesIO())
    return stream.getvalue()


def convert_to_tensors(weights: Weights) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array) for name, array in weights.items()}


class PortableWriter:
    """Writes the weights of one kind of policy. `options` are its `policy_kwargs`."""

    def __init__(
        self,
        kind: type[BasePolicy],
        options: Values,
        observation_space: spaces.Space[object],
        action_space: spaces.Space[object],
        use_sde: bool = False,
    ) -> None:
        with torch.random.fork_rng([]), bypass_dynamo():
            sde = {"use_sde": True} if use_sde else {}  # on-policy algorithms add this to them
            self.blank = kind(observation_space, action_space, lambda progress: 1e-4, **copy.deepcopy(options) | sde)
            self._members = {
                f"{name}.pth": _serialize_tensors(optimizer.state_dict())
                for name, optimizer in _find_optimizers(self.blank).items()
            }
        data: Values = {"verbose": 0, "n_envs": 1, **sde}
        data["policy_class"] = _serialize_entry(type(kind), kind, {"__module__": kind.__module__})
        readable = {key: str(value) if isinstance(value, type) else value for key, value in options.items()}
        data["policy_kwargs"] = options if readable == options else _serialize_entry(dict, options, readable)
        for key, space in ("observation_space", observation_space), ("action_space", action_space):
            data[key] = _serialize_entry(type(space), _build_constructor_call(space), describe_space(space))
        if hasattr(getattr(self.blank, "actor", None), "log_std"):  # SAC and TQC also learn an entropy coefficient
            data["target_entropy"] = -float(np.prod(action_space.shape or ()))
            with bypass_dynamo():
                self._members["ent_coef_optimizer.pth"] = _serialize_tensors(
                    torch.optim.Adam([torch.zeros(1)]).state_dict()
                )
        self._data = data
        self._members["_stable_baselines3_version"] = stable_baselines3.__version__.encode()

    def __call__(self, weights: Weights, manifest: Manifest, gamma: float | None) -> bytes:
        """`weights` is the policy's state dict, in which target networks may be left out."""
        members = self._members | {
            "data": json.dumps(self._data | ({} if gamma is None else {"gamma": gamma}), indent=1).encode(),
            "policy.pth": _serialize_tensors(
                convert_to_tensors(add_target_weights(weights, list(self.blank.state_dict())))
            ),
            MANIFEST: json.dumps({**build_format_header(KIND, 1), **manifest}, indent=1).encode(),
        }
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for name, member in members.items():
                archive.writestr(zipfile.ZipInfo(name), member)  # no timestamps: the same policy is the same file
        return content.getvalue()


def _find_optimizers(policy: BasePolicy) -> dict[str, torch.optim.Optimizer]:
    """Return the optimizers, by the names that SB3's `load` expects."""
    attributes = {
        f"{name or 'policy'}.optimizer": vars(module).get("optimizer") for name, module in policy.named_modules()
    }
    return {
        name: optimizer for name, optimizer in attributes.items() if optimizer is not None and "_target" not in name
    }
