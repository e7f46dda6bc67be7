"""Our .npz policy: plain arrays that a few lines of NumPy can run."""

import math
from pathlib import Path

import numpy as np

from ..core.archives import read_arrays, write_arrays
from ..core.records import Task, Values
from .network import STRIDES, Input, Layer, Network, Normalizer
from .numpy_policy import NumpyPolicy
from .spaces import Space, get_space_shape

_KIND, _VERSION = "policy", 2


def _get_prefix(key: str | None) -> str:
    return "observation_" if key is None else f"observation/{key}/"


def write_npz(path: Path, network: Network, task: Task, observation_names: list[str] | None = None) -> None:
    arrays: dict[str, np.ndarray] = {}
    for prefix, layers in ("", network.layers), *((_get_prefix(part.key), part.cnn) for part in network.inputs):
        for index, (weight, bias, _) in enumerate(layers):
            arrays[f"{prefix}weight_{index}"], arrays[f"{prefix}bias_{index}"] = weight.astype("f4"), bias.astype("f4")
    for part in network.inputs:
        if part.normalizer:
            arrays |= {
                _get_prefix(part.key) + name: np.asarray(value) for name, value in part.normalizer._asdict().items()
            }
    header: Values = {key: getattr(network, key) for key in ("activation", "observation_space", "outputs")}
    header |= {"task": task, "layers": len(network.layers)}
    header |= {"observation_names": observation_names} if observation_names else {}
    scaled = [part.key for part in network.inputs if part.scaled]
    vector_or_state = network.observation_space["type"] in ("Box", "Discrete") and not network.inputs[0].cnn
    version = 1 if vector_or_state and not scaled and "n" in network.action_space else _VERSION
    if version > 1:
        limit = network.mean_limit if math.isfinite(network.mean_limit) else None
        header |= {"action_space": network.action_space, "scaled": scaled}
        header |= {"squashed": network.squashed, "mean_limit": limit}
        arrays |= {} if network.std is None else {"action_std": network.std}
    write_arrays(path, _KIND, version, header, arrays)


def read_npz(path: Path) -> NumpyPolicy:
    header, arrays = read_arrays(path, _KIND, _VERSION)

    def read_layers(prefix: str, count: int) -> list[Layer]:
        return [Layer(arrays[f"{prefix}weight_{index}"], arrays[f"{prefix}bias_{index}"]) for index in range(count)]

    def read_input(key: str | None, space: Space) -> Input:
        prefix, normalizer = _get_prefix(key), None
        if f"{prefix}mean" in arrays:
            mean, std = (arrays[prefix + name].reshape(get_space_shape(space)) for name in ("mean", "std"))
            normalizer = Normalizer(mean, std, float(arrays[f"{prefix}clip"]))
        cnn = read_layers(prefix, len(STRIDES) + 1) if f"{prefix}weight_0" in arrays else []
        return Input(key, space, key in header.get("scaled", ()), normalizer, cnn)

    space, linear = header["observation_space"], read_layers("", header["layers"])
    network = Network(
        [read_input(*entry) for entry in space.get("spaces", {None: space}).items()],
        linear,
        header["activation"],
        header["outputs"],
        header.get("action_space") or Space(type="Discrete", n=len(linear[-1].bias)),
        header.get("squashed", False),
        header.get("mean_limit") or math.inf,
        arrays.get("action_std"),
    )
    policy = NumpyPolicy(network, header["task"])
    policy.observation_names = header.get("observation_names")
    return policy
