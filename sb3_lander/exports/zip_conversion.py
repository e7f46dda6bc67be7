"""Converts a third-party zip or an exported .npz to a portable zip."""

import importlib
import re
from pathlib import Path

import gymnasium as gym
import torch
from stable_baselines3.common.vec_env import VecTransposeImage

from ..core.errors import UserError, as_user_error
from ..core.records import Task, Values
from ..policies import inert_pickle
from ..policies.inert_pickle import Inert
from ..policies.network import Network, fold_network_normalizers
from ..policies.numpy_policy import NumpyPolicy
from ..policies.sb3_reader import build_manifest, read_zip
from ..policies.sb3_writer import PortableWriter
from ..policies.spaces import get_space_shape

_CLASS_MODULES = (
    "torch.nn",
    "torch.optim",
    "stable_baselines3.common.torch_layers",
    "stable_baselines3.common.sb2_compat.rmsprop_tf_like",
)
_REMOVED_OPTIONS = ("device", "sde_net_arch")


def _resolve_option(value: object) -> object:
    """Return a value of `policy_kwargs`, with each class name resolved in torch or SB3."""
    if isinstance(value, dict):
        return {key: _resolve_option(item) for key, item in value.items()}
    if isinstance(value, type) and issubclass(value, Inert):
        for library in map(importlib.import_module, _CLASS_MODULES):
            if isinstance(attribute := getattr(library, value.name, None), type) and value.module.startswith(
                ("torch.", "stable_baselines3.")
            ):
                return attribute
        raise UserError(f"its policy_kwargs name the class {value.name}, which is not torch's or SB3's")
    if isinstance(value, Inert):
        raise UserError(f"its policy_kwargs hold an object, {value.name}")
    return value


def _transpose_image_spaces(space: gym.Space[object], network: Network) -> gym.Space[object]:
    def transpose(entry: gym.Space[object], shape: tuple[int, ...]) -> gym.Space[object]:
        is_transposed = isinstance(entry, gym.spaces.Box) and entry.shape != shape
        return VecTransposeImage.transpose_space(entry) if is_transposed else entry  # type: ignore[arg-type]

    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict(
            [(str(part.key), transpose(space[str(part.key)], get_space_shape(part.space))) for part in network.inputs]
        )
    return transpose(space, get_space_shape(network.inputs[0].space))


def convert_to_portable_zip(policy: NumpyPolicy, file: Path, env: gym.Env, task: Task) -> bytes:
    network, module = fold_network_normalizers(policy.network), "stable_baselines3.dqn.policies"
    data: Values = {} if file.suffix.lower() == ".npz" else read_zip(file).data
    stored = data.get("policy_kwargs") or {}
    with as_user_error(file):
        resolved = _resolve_option(inert_pickle.load_zip_entry(stored) if ":serialized:" in stored else stored)
    assert isinstance(resolved, dict)
    options = {key: value for key, value in resolved.items() if key not in _REMOVED_OPTIONS}
    weights = dict(policy.weights or {})
    if network is policy.network and weights:  # copy the whole state dict, including the critic
        module = data["policy_class"]["__module__"]
        if isinstance(widths := options.get("net_arch"), list) and len(widths) == 1 and isinstance(widths[0], dict):
            options["net_arch"] = widths[0]  # SB3 before 1.8
    elif network.outputs == "q_values" and not any(part.cnn for part in network.inputs):
        options = {key: value for key, value in options.items() if key.startswith("optimizer_")}
        options |= {"net_arch": network.hidden_widths, "activation_fn": getattr(torch.nn, network.activation)}
        options |= (
            {"normalize_images": False}
            if any(part.space.get("image") and not part.scaled for part in network.inputs)
            else {}
        )
        weights = {
            f"q_net.q_net.{2 * index}.{part}": getattr(layer, part).astype("f4")
            for index, layer in enumerate(network.layers)
            for part in ("weight", "bias")
        }
    else:
        raise UserError("this is not a DQN, and only its actor was read; export it as .onnx or .npz")

    spaces = _transpose_image_spaces(env.observation_space, network), env.action_space
    shape = "MultiInput" if isinstance(spaces[0], gym.spaces.Dict) else "Cnn" if network.inputs[0].cnn else "Mlp"
    module_name = re.sub(r"common\.maskable", "ppo_mask", module).replace("common", "ppo")
    with as_user_error(file):
        kind = getattr(importlib.import_module(module_name), f"{shape}Policy")
        writer = PortableWriter(kind, options, *spaces, bool(data.get("use_sde")))
        return writer(weights, build_manifest(task, policy.observation_names), data.get("gamma"))
