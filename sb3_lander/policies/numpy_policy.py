"""Runs a `Network` in NumPy, without torch."""

import math
from collections.abc import Callable
from typing import override

import numpy as np

from ..core.episodes import Observation, get_observation_entry
from ..core.errors import UserError
from ..core.records import Task
from .network import STRIDES, Input, Network, Weights
from .policy import Policy
from .spaces import Space, get_category_counts, get_space_shape

_ZERO = np.zeros((), np.float32)


def _compute_sigmoid(x: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))


def _compute_gelu(x: np.ndarray) -> np.ndarray:
    from scipy.special import ndtr

    return np.asarray(x * ndtr(x))


_ACTIVATE: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "ReLU": lambda x: np.maximum(x, _ZERO, out=x),
    "LeakyReLU": lambda x: np.maximum(x, 0.01 * x),
    "Tanh": np.tanh,
    "Sigmoid": _compute_sigmoid,
    "ELU": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "SiLU": lambda x: x * _compute_sigmoid(x),
    "GELU": _compute_gelu,
}


def _apply_mask(values: np.ndarray, allowed: np.ndarray, space: Space) -> np.ndarray:
    per_value = 2 if space["type"] == "MultiBinary" else 1  # sb3-contrib masks both values of each binary action
    if space["type"] == "Box" or allowed.size != per_value * values.size:
        raise UserError(
            f"a mask of shape {allowed.shape} does not fit {values.shape} choices of {space['type']} actions"
        )
    if "n" in space and not allowed.reshape(values.shape).any(-1).all():
        raise UserError("the mask allows no action")
    if per_value == 1:
        return np.where(allowed.reshape(values.shape), values, -np.inf)
    may_be_off, may_be_on = np.moveaxis(allowed.reshape(*values.shape, 2), -1, 0)
    return np.where(may_be_off == may_be_on, values, np.where(may_be_on, np.inf, -np.inf))


class _Encoder:
    """Encodes one input as features for the first linear layer."""

    def __init__(self, part: Input) -> None:
        self.part, self.shape, self.counts = (
            part,
            get_space_shape(part.space),
            np.array(get_category_counts(part.space)),
        )
        self.dtype = np.int64 if self.counts.size else np.float64 if part.normalizer else np.float32
        self.is_identity = len(self.shape) == 1 and not (self.counts.size or part.normalizer)
        # Channels last, so that each window is a few contiguous runs.
        self._kernels = [(np.ascontiguousarray(w.transpose(2, 3, 1, 0), np.float32), b) for w, b, _ in part.cnn[:-1]]

    def validate(self, observation: Observation) -> np.ndarray:
        x: np.ndarray = np.asarray(
            observation if self.part.key is None else get_observation_entry(observation, self.part.key), self.dtype
        )
        if x.shape != self.shape and x.shape[1:] != self.shape:
            if self.part.space.get("image") and x.ndim in (3, 4) and (x.shape[-1], *x.shape[-3:-1]) == self.shape:
                return np.moveaxis(x, -1, -3)
            raise UserError(f"the policy takes observations of shape {self.shape}, alone or in a batch, not {x.shape}")
        if self.counts.size and ((x < 0) | (x >= self.counts.reshape(self.shape))).any():
            raise UserError(f"an observation is outside 0 to {(self.counts.reshape(self.shape) - 1).tolist()}")
        return x

    def __call__(self, observation: Observation) -> np.ndarray:
        x = self.validate(observation)
        if self.is_identity:
            return x
        rows = x.shape[: x.ndim - len(self.shape)]
        if self.counts.size:
            hot = np.zeros((*rows, self.part.width), np.float32)
            np.put_along_axis(hot, x.reshape(*rows, -1) + self.counts.cumsum() - self.counts, 1, -1)
            return hot
        x = self.part.normalizer(x) if self.part.normalizer else x
        x = x / np.float32(255) if self.part.scaled else x
        return (self._apply_convolutions(x.reshape(-1, *self.shape)) if self.part.cnn else x).reshape(
            *rows, self.part.width
        )

    def _apply_convolutions(self, images: np.ndarray) -> np.ndarray:
        x = np.ascontiguousarray(np.moveaxis(images, 1, -1))
        for (kernel, bias), stride in zip(self._kernels, STRIDES, strict=True):
            windows = np.lib.stride_tricks.sliding_window_view(x, kernel.shape[:3], (1, 2, 3))
            x = np.maximum(np.tensordot(windows[:, ::stride, ::stride, 0], kernel, 3) + bias, 0)
        weight, bias, _ = self.part.cnn[-1]
        return np.asarray(np.maximum(np.moveaxis(x, -1, 1).reshape(len(x), -1) @ weight.T + bias, 0), np.float32)


def feature_encoder(network: Network) -> Callable[[Observation], np.ndarray]:
    """Return a function that encodes an observation, or a batch, as the input of the first linear layer."""
    first, *others = encoders = [_Encoder(part) for part in network.inputs]
    return (lambda observation: np.hstack([encode(observation) for encode in encoders])) if others else first


class NumpyPolicy(Policy):
    """`weights` is the whole state dict that the network came from, if it came from one.

    :param rowwise: multiply each row of a batch on its own, so that it rounds exactly as a single observation does
    """

    def __init__(
        self, network: Network, task: Task | None = None, weights: Weights | None = None, *, rowwise: bool = False
    ) -> None:
        if not all(np.isfinite(array).all() for layer in network.all_layers for array in layer[:2]):
            raise UserError("its weights are not finite")
        self.network, self.task, self.weights = network, task, weights
        self.takes_masks = bool(task and task["env"].get("action_masks"))
        self.observation_space, self.action_space = network.observation_space, network.action_space
        self._encode = feature_encoder(network)
        self._first, *self._rest = [
            (np.array(w.T, np.float32, order="C"), b.astype(np.float32)) for w, b, _ in network.layers
        ]
        self._activate = _ACTIVATE[network.activation]
        self._multiply: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.vecmat if rowwise else np.ndarray.dot

    def outputs(self, observation: Observation) -> np.ndarray:
        """Return the last layer's outputs."""
        if self.observation_names and type(observation) is not np.ndarray:
            observation = self.select_named_values(observation)
        (weight, bias), encode = self._first, self._encode
        if "n" in self.observation_space and isinstance(
            encode, _Encoder
        ):  # index the weights instead of building a one-hot vector
            x: np.ndarray = weight[encode.validate(observation)] + bias
        else:
            x = self._multiply(encode(observation), weight)
            x += bias
        for weight, bias in self._rest:
            x = self._multiply(self._activate(x), weight)
            x += bias
        return np.asarray(x)

    @override
    def q_values(self, observation: Observation) -> np.ndarray:
        if "n" not in self.action_space:
            raise UserError("only a policy with discrete actions has a value for each")
        return self.outputs(observation)

    @override
    def predict(
        self,
        observation: Observation,
        state: object = None,
        episode_start: object = None,
        deterministic: bool = True,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, None]:
        values, space = self.outputs(observation), self.action_space
        if math.isnan(values.item(0) if values.ndim == 1 else values.sum()):
            raise UserError("an observation is not finite")
        if not deterministic:
            values = values + self._sample_noise(values.shape)
        if action_masks is not None:
            values = _apply_mask(values, np.asarray(action_masks, bool), space)
        if "n" in space:
            return np.asarray(values.argmax(-1)), None
        if "nvec" in space:
            return np.stack(
                [group.argmax(-1) for group in np.split(values, np.cumsum(space["nvec"])[:-1], -1)], -1
            ), None
        actions = self._scale_means(values) if space["type"] == "Box" else values > 0
        return actions.astype(np.float32).reshape(*values.shape[:-1], *get_space_shape(space)), None

    def compute_regret(self, observations: Observation, actions: np.ndarray) -> np.ndarray:
        """Return the gap between the greedy actions' outputs and these actions', relative to the largest output."""
        values = self.outputs(observations)
        if counts := get_category_counts(self.action_space):
            starts = np.cumsum(counts) - counts
            gaps = np.maximum.reduceat(values, starts, -1) - np.take_along_axis(
                values, actions.reshape(len(values), -1) + starts, -1
            )
        else:
            gaps = np.abs(values) * ((values > 0) != actions.reshape(values.shape))
        return np.asarray(gaps / max(np.abs(values).max(), 1e-30))

    def _sample_noise(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return the noise that turns the greedy action into a sample from the policy's distribution."""
        if self.network.outputs == "q_values":
            return np.zeros(shape)
        if self.network.outputs == "logits":
            return (
                np.random.gumbel(size=shape)
                if get_category_counts(self.action_space)
                else np.random.logistic(size=shape)
            )
        if self.network.std is None:
            raise UserError("this policy's noise depends on the state, so it opens only to act deterministically")
        return np.asarray(self.network.std * np.random.standard_normal(shape))

    def _scale_means(self, means: np.ndarray) -> np.ndarray:
        low, high = np.array([self.action_space["low"], self.action_space["high"]], np.float32)
        means = means.clip(-self.network.mean_limit, self.network.mean_limit)
        return np.asarray(
            low + 0.5 * (np.tanh(means) + 1) * (high - low) if self.network.squashed else means.clip(low, high)
        )
