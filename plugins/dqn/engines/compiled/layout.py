"""The layout of a network's arrays in the kernels' flat memory."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .simd import BLOCK

# The slots (rows) of `FlatNetwork.parameters`. Each holds every weight and bias in torch's own layout.
ONLINE, TARGET, GRADIENT, FIRST_MOMENT, SECOND_MOMENT, FIRST_STEP = range(6)
BACKGROUND = 6  # an overlapped update has its own ONLINE and TARGET, at this slot offset
_CACHE_LINE = 16  # floats

# `weight`, `bias` and `end` are offsets in a slot. `input` and `output` are offsets in a workspace, for a batch of 1.
_INTEGER_FIELDS = "fan_in", "fan_out", "in_stride", "out_stride", "weight", "bias", "end", "input", "output"
LAYER = np.dtype([*((name, np.int64) for name in _INTEGER_FIELDS), ("weight_gain", float), ("bias_gain", float)])


class FlatNetwork(NamedTuple):
    layers: np.ndarray
    activation: int
    parameters: np.ndarray
    adam_steps: np.ndarray  # torch keeps one count for each tensor


class Workspace(NamedTuple):
    """Scratch memory for one batch size."""

    values: np.ndarray
    derivatives: np.ndarray  # of the activation function
    deltas: np.ndarray  # dLoss/dvalues
    masks: np.ndarray
    zeros: np.ndarray
    block: np.ndarray
    q: np.ndarray  # Q(s), the target's Q(s'), the online Q(s') and dLoss/dQ


def _round_up(count: int, unit: int = _CACHE_LINE) -> int:
    return -(-count // unit) * unit


def compute_stride(width: int) -> int:
    """Return a row stride that is an odd number of cache lines, so that a column spreads over the cache's sets."""
    return _round_up(width) | _CACHE_LINE


def allocate_aligned(rows: int, length: int) -> np.ndarray:
    """Return zeroed rows that start on cache lines, each with room for a full vector beyond `length`."""
    stride = compute_stride(length + BLOCK)
    memory = np.zeros(rows * stride + _CACHE_LINE, np.float32)
    start = -memory.ctypes.data // 4 % _CACHE_LINE
    return memory[start : start + rows * stride].reshape(rows, stride)


def allocate_network(sizes: list[int], activation: int, gains: list[float]) -> FlatNetwork:
    """`sizes` runs from the input to the actions; `gains` scale the step of each weight and bias in turn."""
    layers = np.zeros(len(sizes) - 1, LAYER)
    weight = inputs = 0
    for index, (fan_in, fan_out) in enumerate(pairwise(sizes)):
        bias = weight + _round_up(fan_in * fan_out)
        end, output = bias + _round_up(fan_out), inputs + compute_stride(fan_in)
        shape = (fan_in, fan_out, compute_stride(fan_in), compute_stride(fan_out))
        layers[index] = (*shape, weight, bias, end, inputs, output, *gains[2 * index : 2 * index + 2])
        weight, inputs = end, output
    overread = 8 * max(sizes)  # transposing reads full blocks of 8 rows
    parameters = allocate_aligned(BACKGROUND + TARGET + 1, weight + overread)
    return FlatNetwork(layers, activation, parameters, np.zeros(len(gains), np.float32))


def allocate_workspace(network: FlatNetwork, batch_size: int) -> Workspace:
    layers = network.layers
    widest = int(max(layers["fan_in"].max(), layers["fan_out"].max()))
    values, derivatives, deltas = allocate_aligned(3, batch_size * int(layers[-1]["output"] + layers[-1]["out_stride"]))
    masks = np.zeros(_round_up(widest, BLOCK) * _round_up(batch_size, BLOCK) // BLOCK, np.int64)
    zeros, block = allocate_aligned(1, widest)[0], allocate_aligned(1, BLOCK * BLOCK)[0]
    q = np.zeros((4, batch_size, layers[-1]["fan_out"]), np.float32)
    return Workspace(values, derivatives, deltas, masks, zeros, block, q)


def get_tensor_views(network: FlatNetwork, slot: int) -> list[np.ndarray]:
    """Return one slot of `parameters` as the weights and biases of torch's Linear layers."""
    memory, views = network.parameters[slot], []
    for layer in network.layers:
        fan_in, fan_out = layer["fan_in"], layer["fan_out"]
        views.append(memory[layer["weight"] :][: fan_in * fan_out].reshape(fan_out, fan_in))
        views.append(memory[layer["bias"] :][:fan_out])
    return views
