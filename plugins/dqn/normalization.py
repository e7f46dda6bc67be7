"""Makes learning independent of the units of observations and rewards, while the network stays a raw one.

With W' = W / gain and b' = b + W mean, the first layer is the same function of (x - mean) * gain. The optimizer gets
the gradients of W' and b', and its step is mapped back to W and b. New statistics therefore change no weight.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, override

import numpy as np
import torch
from numba import float32 as f32
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_lander import Declined, describe_network, feature_encoder, unpack_state

from .jit import compile_kernel
from .networks import Networks, compute_checksum, get_last_layer
from .predictability import are_masks_predictable
from .replay.buffer import Observations, map_observations
from .replay.sampling import get_reward_scaling
from .state import DeclaredState

_MAX_SAMPLED_VALUES = 4_000_000
_MIN_BINARY_STD = 0.3
_VALUE_SCALE_FACTOR = 0.15  # times the root mean square of the returns
_BOUND_PADDING = 0.25  # as a fraction of the range of the returns
# A measurement reads every transition, so geometric intervals keep the total cost linear.
_GROWTH_FACTOR, _GROWTH_FACTOR_WITHOUT_REWARD = 1.5, 1.02
_MAX_REWARD_DRIFT = 1.25  # of VecNormalize's reward factor
_MAX_PROBED_OBSERVATIONS = 256


class Scales(NamedTuple):
    """The measured statistics of a task. With an empty `mean`, the inputs are not standardized."""

    mean: np.ndarray = np.zeros(0, np.float32)
    gain: np.ndarray = np.zeros(0, np.float32)  # 1 / standard deviation
    value: float = 1.0
    lowest: float = -math.inf
    highest: float = math.inf
    has_reward: bool = False  # until a reward is seen, `value` is arbitrary


class Encoder(NamedTuple):
    """Maps stored observations, by their positions in the buffer, to the inputs of the first linear layer."""

    encode: Callable[[Observations, np.ndarray], np.ndarray]
    is_categorical: np.ndarray


def build_encoder(networks: Networks) -> Encoder | None:
    """Return None for a CNN or a custom network."""
    try:
        network = describe_network(networks.policy)
    except Declined:
        return None
    if any(part.cnn for part in network.inputs):
        return None
    flags = [[part.space["type"] != "Box" or part.space["dtype"] == "bool"] * part.width for part in network.inputs]
    encode_batch = feature_encoder(network)

    def encode(stored: Observations, positions: np.ndarray) -> np.ndarray:
        return encode_batch(networks.normalize_observations(map_observations(lambda array: array[positions], stored)))

    return Encoder(encode, np.concatenate(flags))


@compile_kernel
def standardize_gradient(weight_gradient: np.ndarray, bias_gradient: np.ndarray, scales: Scales) -> None:
    """Convert the gradient of W to that of W', in place."""
    mean, gain = scales.mean, scales.gain
    for unit in range(len(bias_gradient)):
        row, unit_gradient = weight_gradient[unit], bias_gradient[unit]
        for column in range(len(mean)):
            row[column] = (row[column] - unit_gradient * mean[column]) * gain[column]


@compile_kernel
def apply_standardized_step(
    weight: np.ndarray, bias: np.ndarray, weight_step: np.ndarray, bias_step: np.ndarray, scales: Scales
) -> None:
    """Add a step of W' and b' to W and b."""
    mean, gain = scales.mean, scales.gain
    for unit in range(len(bias)):
        row, steps, shift = weight[unit], weight_step[unit], f32(0)
        for column in range(len(mean)):
            step = steps[column] * gain[column]
            row[column] += step
            shift += step * mean[column]
        bias[unit] += bias_step[unit] - shift


@compile_kernel
def _compute_returns(
    rewards: np.ndarray, dones: np.ndarray, gamma: float, returns: np.ndarray, rates: np.ndarray
) -> None:
    """Fill `returns` with discounted returns, and widen `rates` to the range of the episodes' mean rewards."""
    for env in range(rewards.shape[1]):
        discounted = total = 0.0
        length = 0
        for time in range(len(rewards) - 1, -1, -1):
            discounted = rewards[time, env] + gamma * discounted
            returns[time, env], total, length = discounted, total + rewards[time, env], length + 1
            if time == 0 or dones[time - 1, env]:
                rates[0], rates[1] = min(rates[0], total / length), max(rates[1], total / length)
                discounted = total = 0.0
                length = 0


def _list_positions(buffer: ReplayBuffer) -> np.ndarray:
    """Return the filled positions, oldest first."""
    return np.arange(buffer.pos - buffer.size(), buffer.pos) % buffer.buffer_size


def compute_mean_return(buffer: ReplayBuffer, gamma: float, newest_fraction: float = 1.0) -> tuple[float, int]:
    """Return the mean discounted return over the steps of finished episodes, and the number of those episodes."""
    positions = _list_positions(buffer)[int((1 - newest_fraction) * buffer.size()) :]
    dones, returns = buffer.dones[positions], np.empty((len(positions), buffer.n_envs))
    _compute_returns(buffer.rewards[positions], dones, gamma, returns, np.zeros(2))
    is_finished = np.logical_or.accumulate(dones[::-1] != 0)[::-1]
    return float(returns[is_finished].mean()) if dones.any() else math.nan, int(dones.sum())


def _compute_value_scale(returns: np.ndarray) -> float:
    return _VALUE_SCALE_FACTOR * math.sqrt(np.square(returns).mean())


def measure_inputs(buffers: Sequence[ReplayBuffer], encoder: Encoder) -> tuple[np.ndarray, np.ndarray]:
    """Return the `mean` and `gain` of `Scales`."""
    samples = []
    for buffer in buffers:
        stride = -(-buffer.size() * buffer.n_envs * len(encoder.is_categorical) // _MAX_SAMPLED_VALUES)
        samples.append(encoder.encode(buffer.observations, _list_positions(buffer)[::stride]))
    features = np.concatenate(samples)
    low, high = features.min(0), features.max(0)
    mean, std, span = features.mean(0, float), features.std(0, float), np.where(encoder.is_categorical, 1, high - low)
    # Standardizing each binary input separately would amplify the rare ones, so all of them share one factor.
    is_binary = (span > 0) & ((features == low) | (features == high)).all(0)
    if is_binary.any():
        shared_std = math.sqrt(((std[is_binary] / span[is_binary]) ** 2).sum() / is_binary.sum())
        std[is_binary] = span[is_binary] * max(shared_std, _MIN_BINARY_STD / math.sqrt(is_binary.sum()))
    # A binary input is centered on its mode, so that sparse inputs stay sparse.
    mean = np.where(is_binary, np.where(mean - low <= high - mean, low, high), mean)
    std = np.where(is_binary, std, np.maximum(std, span / 20))
    return mean.astype(np.float32), np.divide(1, std, np.zeros_like(std), where=std > 0).astype(np.float32)


def measure_values(
    buffers: Sequence[ReplayBuffer], gamma: float, reward_scaling: tuple[float, float], *, bound_any_policy: bool
) -> Scales:
    """With `bound_any_policy`, the bounds cover every sequence of observed rewards, and not only observed episodes."""
    buffer_returns, rates, (factor, limit) = [], np.array([math.inf, -math.inf]), reward_scaling
    extremes: list[float] = []
    for buffer in buffers:
        positions = _list_positions(buffer)
        rewards, dones = np.clip(buffer.rewards[positions] * factor, -limit, limit), buffer.dones[positions]
        _compute_returns(rewards, dones, gamma, returns := np.empty(rewards.shape), rates)
        buffer_returns.append(returns.ravel())
        if bound_any_policy and gamma < 1:
            values = np.where(dones > buffer.timeouts[positions], rewards, rewards / (1 - gamma))
            extremes += values.min(), values.max()
    value = _compute_value_scale(returns := np.concatenate(buffer_returns))
    scales = Scales(value=value or 1.0, has_reward=bool(value))
    if value and gamma < 1:
        padding = _BOUND_PADDING * np.ptp(returns)
        # A truncated episode might have continued at its mean reward forever.
        extremes += returns.min() - padding, returns.max() + padding, *rates / (1 - gamma)
        scales = scales._replace(lowest=float(min(extremes)), highest=float(max(extremes)))
    return scales


def _parse_scales(state: Mapping[str, Any]) -> Scales:
    mean, gain, *numbers = unpack_state(state, *Scales._fields)
    return Scales(np.array(mean, np.float32), np.array(gain, np.float32), *numbers)


@dataclass(eq=False)
class ScaleEstimator(DeclaredState):
    """Decides when `auto_scale` measures again, and adapts an untrained network to the first measurement."""

    scales: Scales = field(default_factory=Scales)
    measured_count: int = 0  # the number of transitions at the last measurement
    loaded_scales: Scales = field(default_factory=Scales)  # a floor until the buffer has `loaded_count` transitions
    loaded_count: int = 0
    reward_factor: float = 1.0
    initial_checksum: float = 0.0
    is_stale: bool = False
    was_trained_before: bool = False
    are_masks_predictable: bool = True

    @override
    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"scales": self.scales._asdict(), "loaded_scales": self.loaded_scales._asdict()}

    @override
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.scales, self.loaded_scales = _parse_scales(state["scales"]), _parse_scales(state["loaded_scales"])

    def export_scales(self) -> dict[str, Any] | None:
        """Return the scales as JSON for `save`, or None if no reward was seen."""
        scales = self.scales._asdict() | {"mean": self.scales.mean.tolist(), "gain": self.scales.gain.tolist()}
        count = max(self.measured_count, self.loaded_count)
        return {"scales": scales, "count": count} if self.scales.has_reward else None

    def import_scales(self, exported: Mapping[str, Any]) -> None:
        scales, self.loaded_count = unpack_state(exported, "scales", "count")
        self.scales = self.loaded_scales = _parse_scales(scales)

    def update(self, buffers: list[ReplayBuffer], count: int, networks: Networks, gamma: float, unbiased: bool) -> bool:
        """Measure the scales if that is due after `count` transitions, and return whether it was."""
        count, previous = max(count, sum(buffer.size() * buffer.n_envs for buffer in buffers)), self.scales
        reward_scaling = get_reward_scaling(networks.normalizer)
        has_drifted = not 1 / _MAX_REWARD_DRIFT < reward_scaling[0] / self.reward_factor < _MAX_REWARD_DRIFT
        growth = _GROWTH_FACTOR if previous.has_reward else _GROWTH_FACTOR_WITHOUT_REWARD
        if count < growth * self.measured_count and not (self.is_stale or has_drifted):
            return False
        is_untrained = not self.measured_count and compute_checksum(networks.q_net) == self.initial_checksum
        self.was_trained_before |= not (self.measured_count or is_untrained)

        scales = measure_values(buffers, gamma, reward_scaling, bound_any_policy=unbiased)
        if encoder := build_encoder(networks):
            mean, gain = measure_inputs(buffers, encoder)
            scales = scales._replace(mean=mean, gain=gain)
        if previous.has_reward and not scales.has_reward:
            scales = previous
        elif count < self.loaded_count:
            loaded = self.loaded_scales
            lowest, highest = min(loaded.lowest, scales.lowest), max(loaded.highest, scales.highest)
            scales = loaded._replace(value=max(loaded.value, scales.value), lowest=lowest, highest=highest)
        elif self.was_trained_before and not scales.has_reward:  # the network may know of rewards that the buffer lacks
            size = min(buffers[0].size(), _MAX_PROBED_OBSERVATIONS)
            stored = map_observations(lambda array: array[:size, 0], buffers[0].observations)
            q = networks.compute_q_values(networks.normalize_observations(stored))
            scales = scales._replace(value=_compute_value_scale(q.max(1).astype(float)) or 1.0)
        self.scales, self.measured_count, self.is_stale, self.reward_factor = scales, count, False, reward_scaling[0]
        self.are_masks_predictable = not unbiased or are_masks_predictable(buffers)

        # Only weights that have learned nothing are rescaled: a new network, or values before the first reward.
        for network in networks.q_net, networks.q_net_target:
            if is_untrained and len(scales.mean):
                weight, bias, *_ = (tensor.data for tensor in network.parameters())
                weight.mul_(torch.as_tensor(scales.gain, device=weight.device))
                bias.sub_(weight @ torch.as_tensor(scales.mean, device=weight.device))
            for tensor in () if self.was_trained_before or previous.has_reward else get_last_layer(network):
                tensor.data.mul_(scales.value / previous.value)
        return True
