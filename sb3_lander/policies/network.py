"""`Network` describes the computation from an observation to the greedy action.

`describe_weights` gives it for a stored policy, and `inspection.describe_network` for a live one. Acting in NumPy, the
compiled engine, the writers and the exports all start from it. Any other policy raises `Declined`.
"""

import copy
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ..core.errors import UserError
from .spaces import Space, get_encoded_width, get_space_shape

type Weights = Mapping[str, np.ndarray]  # a state dict
type Outputs = Literal["q_values", "logits", "means"]
ACTIVATIONS = ("ReLU", "LeakyReLU", "Tanh", "Sigmoid", "ELU", "SiLU", "GELU")
STRIDES = (4, 2, 1)  # of the three convolutions in SB3's NatureCNN
EXTRACTORS = ("FlattenExtractor", "NatureCNN", "CombinedExtractor")


class Declined(UserError):
    """Raised for a policy that `Network` cannot represent. The message names the unsupported part."""


class Layer(NamedTuple):
    weight: np.ndarray  # (outputs, inputs), and a convolution's kernel after these
    bias: np.ndarray
    name: str = ""  # in the state dict that it came from


class Normalizer(NamedTuple):
    """VecNormalize's observation transform: clip((x - mean) / std, -clip, clip)."""

    mean: np.ndarray
    std: np.ndarray
    clip: float

    def __call__(self, values: np.ndarray) -> np.ndarray:
        standardised: np.ndarray = ((values - self.mean) / self.std).clip(-self.clip, self.clip)
        return standardised.astype(np.float32)


type Normalizers = Mapping[str | None, Normalizer]  # by the key of a Dict observation, or else None


class Input(NamedTuple):
    """The observation, or one entry of a Dict observation. Discrete values are one-hot, and others flattened."""

    key: str | None
    space: Space
    scaled: bool = False  # divided by 255
    normalizer: Normalizer | None = None
    cnn: Sequence[Layer] = ()  # three convolutions and a linear layer, each followed by ReLU

    @property
    def width(self) -> int:
        return len(self.cnn[-1].bias) if self.cnn else get_encoded_width(self.space)


@dataclass(frozen=True, eq=False)
class Network:
    """A policy as concatenated inputs, linear layers with one activation function, and a mapping to the action.

    :param outputs: with `q_values` and `logits`, the action is the argmax; `means` are continuous actions
    :param squashed: means pass through tanh and are rescaled to the action bounds; otherwise they are clipped
    :param mean_limit: means are first clipped to this absolute value
    :param std: the standard deviation of sampled actions around the means, where it is constant
    """

    inputs: Sequence[Input]
    layers: Sequence[Layer]
    activation: str
    outputs: Outputs
    action_space: Space
    squashed: bool = False
    mean_limit: float = math.inf
    std: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.activation not in ACTIVATIONS:
            raise Declined(f"unknown activation `{self.activation}`; the known ones are {', '.join(ACTIVATIONS)}")
        width = sum(entry.width for entry in self.inputs)
        for weight, bias, _ in self.layers:
            if weight.ndim != 2 or weight.shape[1] != width or bias.shape != weight.shape[:1] or not weight.size:
                raise Declined(f"a layer of shape {weight.shape} follows {width} values")
            width = len(bias)
        if not self.layers or width != get_encoded_width(self.action_space):
            raise Declined(f"it has {width} outputs, and its actions need {get_encoded_width(self.action_space)}")

    @property
    def observation_space(self) -> Space:
        """The observation space of all inputs together."""
        by_key = {entry.key: entry.space for entry in self.inputs if entry.key is not None}
        return Space(type="Dict", spaces=by_key) if by_key else self.inputs[0].space

    @property
    def all_layers(self) -> list[Layer]:
        """The inputs' CNN layers, followed by the linear layers."""
        return [*(layer for entry in self.inputs for layer in entry.cnn), *self.layers]

    @property
    def hidden_widths(self) -> list[int]:
        """SB3's `net_arch`."""
        return [len(layer.bias) for layer in self.layers[:-1]]


class PolicyFamily(NamedTuple):
    """The state dict keys of the layers that compute the action, for one of SB3's policy classes."""

    extractors: tuple[str, ...]  # the first one present is used; the name changed in SB3 1.7
    trunk: tuple[str, ...]
    activation: str
    outputs: Outputs  # for discrete actions


_ACTOR_CRITIC = PolicyFamily(
    ("pi_features_extractor", "features_extractor"),
    ("mlp_extractor.shared_net", "mlp_extractor.policy_net", "action_net"),
    "Tanh",
    "logits",
)
_SOFT_ACTOR = PolicyFamily(("actor.features_extractor",), ("actor.latent_pi", "actor.mu"), "ReLU", "means")
_ACTOR = PolicyFamily(("actor.features_extractor",), ("actor.mu",), "ReLU", "means")
_QUANTILES = PolicyFamily(("quantile_net.features_extractor",), ("quantile_net.quantile_net",), "ReLU", "q_values")
FAMILIES = {  # by the module of the policy's class
    "stable_baselines3.dqn.policies": PolicyFamily(("q_net.features_extractor",), ("q_net.q_net",), "ReLU", "q_values"),
    "stable_baselines3.common.policies": _ACTOR_CRITIC,
    "stable_baselines3.sac.policies": _SOFT_ACTOR,
    "stable_baselines3.td3.policies": _ACTOR,
    "sb3_contrib.qrdqn.policies": _QUANTILES,
    "sb3_contrib.tqc.policies": _SOFT_ACTOR,
    "sb3_contrib.common.maskable.policies": _ACTOR_CRITIC,
}


class NetworkSettings(NamedTuple):
    """The settings that a state dict does not contain. The defaults are SB3's."""

    activation: str | None = None
    normalize_images: bool = True
    squash_output: bool = False
    clip_mean: float = 2.0


def get_policy_family(module: str) -> PolicyFamily:
    if "recurrent" in module:
        raise Declined("it is a recurrent policy, which acts on a memory as well as on the observation")
    if module not in FAMILIES:
        raise Declined(f"its policy class comes from {module}, and is not one of SB3's or sb3-contrib's that we know")
    return FAMILIES[module]


def _find_layers(weights: Weights, prefix: str) -> list[Layer]:
    """Return the layer of this name, or the layers of a Sequential that alternates them with activations."""
    names = {name.rpartition(".")[0] for name in weights if name.startswith(f"{prefix}.")}
    expected = [prefix] if prefix in names else [f"{prefix}.{2 * index}" for index in range(len(names))]
    tensors = {f"{name}.{part}" for name in expected for part in ("weight", "bias")}
    if others := tensors ^ {name for name in weights if name.startswith(f"{prefix}.")}:
        raise Declined(f"the network is not a plain MLP, because of `{min(others)}`")
    return [Layer(weights[f"{name}.weight"], weights[f"{name}.bias"], name) for name in expected]


def _describe_inputs(weights: Weights, extractor: str, space: Space, settings: NetworkSettings) -> list[Input]:
    inputs = []
    parts: dict[str | None, Space] = {**space["spaces"]} if "spaces" in space else {None: space}  # type: ignore[dict-item]
    for key, part in parts.items():
        flat_choices = all(isinstance(count, int) for count in part.get("nvec", ()))
        if part["type"] not in ("Box", "Discrete", "MultiDiscrete", "MultiBinary") or not flat_choices:
            raise Declined(f"it observes a {part['type']} space that SB3's own extractors do not take")
        prefix = extractor if key is None else f"{extractor}.extractors.{key}"
        cnn = _find_layers(weights, f"{prefix}.cnn") + _find_layers(weights, f"{prefix}.linear")
        if cnn and ([layer.weight.ndim for layer in cnn] != [4, 4, 4, 2] or len(get_space_shape(part)) != 3):
            raise Declined("its convolutions are not SB3's NatureCNN")
        inputs.append(Input(key, part, settings.normalize_images and part.get("image", False), None, cnn))
    known = {layer.name for entry in inputs for layer in entry.cnn}
    for name in weights:
        if name.startswith(f"{extractor}.") and name.rpartition(".")[0] not in known:
            raise Declined(f"it has a features extractor of its own, with `{name}`")
    return inputs


def describe_weights(
    family: PolicyFamily, weights: Weights, observation_space: Space, action_space: Space, settings: NetworkSettings
) -> Network:
    """Return the `Network` for a policy's weights, assuming that its modules are SB3's own."""
    present = (prefix for prefix in family.extractors if any(name.startswith(f"{prefix}.") for name in weights))
    inputs = _describe_inputs(weights, next(present, family.extractors[0]), observation_space, settings)
    layers = [layer for prefix in family.trunk for layer in _find_layers(weights, prefix)]
    if family is _QUANTILES and layers:  # the mean of the quantiles is linear too
        count, (weight, bias, _) = get_encoded_width(action_space), layers[-1]
        layers[-1] = Layer(weight.reshape(-1, count, weight.shape[1]).mean(0), bias.reshape(-1, count).mean(0))
    if action_space["type"] == "MultiBinary" and layers and len(layers[-1].bias) == 2 * get_encoded_width(action_space):
        weight, bias, _ = layers[-1]  # MaskablePPO has a logit for off and one for on
        layers[-1] = Layer(weight[1::2] - weight[::2], bias[1::2] - bias[::2])
    activation = settings.activation or family.activation
    if action_space["type"] != "Box":
        return Network(inputs, layers, activation, family.outputs, action_space)

    squashed = family is not _ACTOR_CRITIC or settings.squash_output
    limited = family is _SOFT_ACTOR and "actor.mu.0.weight" in weights  # with gSDE, a Hardtanh follows
    std = np.zeros(1) if family is _ACTOR else None
    if "log_std" in weights and weights["log_std"].ndim == 1:  # gSDE's has a row for each feature
        std = np.exp(weights["log_std"])
    limit = settings.clip_mean if limited else math.inf
    return Network(inputs, layers, activation, "means", action_space, squashed, limit, std)


def attach_normalizers(network: Network, normalizers: Normalizers) -> Network:
    inputs = {entry.key: entry for entry in network.inputs}
    for key, (mean, std, clip) in normalizers.items():
        space = inputs[key].space if key in inputs else None
        if space is None or space["type"] != "Box" or not mean.size == std.size == get_encoded_width(space):
            raise UserError(f"its {mean.size} statistics{f' for `{key}`' if key else ''} do not fit the model's input")
        normalizer = Normalizer(mean.reshape(get_space_shape(space)), std.reshape(get_space_shape(space)), clip)
        inputs[key] = inputs[key]._replace(normalizer=normalizer)
    return copy.replace(network, inputs=list(inputs.values()))


def fold_normalizer(layer: Layer, normalizer: Normalizer) -> Layer:
    """Return `layer` for raw instead of normalized observations. Weights of any further inputs are unchanged."""
    weight, columns = layer.weight.astype(float), slice(normalizer.mean.size)
    weight[:, columns] /= normalizer.std.ravel()
    bias = layer.bias - weight[:, columns] @ normalizer.mean.ravel()
    return Layer(weight.astype(np.float32), bias.astype(np.float32), layer.name)


def fold_network_normalizers(network: Network) -> Network:
    """Return the network with its normalizers folded into the layers. Only a ReLU network can also clip."""
    if not any(entry.normalizer for entry in network.inputs):
        return network
    (only, *others), (first, *rest) = network.inputs, network.layers
    if others or only.cnn or only.normalizer is None:
        raise UserError("only a network of one vector can hold VecNormalize's statistics in its layers")
    clip, identity = only.normalizer.clip, np.eye(only.width)
    if network.activation == "ReLU" and math.isfinite(clip):
        # clip(z) = z - relu(z - c) + relu(-z - c), and z = relu(z) - relu(-z)
        rest = [Layer(np.hstack([first.weight, -first.weight, -first.weight, first.weight]), first.bias), *rest]
        first = Layer(np.vstack([identity, -identity] * 2), np.repeat([0, 0, -clip, -clip], only.width))
    return copy.replace(
        network, inputs=[only._replace(normalizer=None)], layers=[fold_normalizer(first, only.normalizer), *rest]
    )


_ONLINE_OR_TARGET = re.compile(r"(q_net|quantile_net|actor|critic)(_target)?\.")


def drop_target_weights(weights: Weights) -> dict[str, np.ndarray]:
    return {
        name: array for name, array in weights.items() if not ((match := _ONLINE_OR_TARGET.match(name)) and match[2])
    }


def add_target_weights(weights: Weights, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the tensors of these names. A target network's are copies of its online network's."""
    return {
        name: weights[_ONLINE_OR_TARGET.sub(r"\1.", name, count=1) if _ONLINE_OR_TARGET.match(name) else name]
        for name in names
    }
