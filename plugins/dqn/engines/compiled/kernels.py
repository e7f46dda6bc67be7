"""The update of an MLP: forward pass, loss, backward pass, gradient clipping and Adam."""

import math
from typing import NamedTuple, cast

import numpy as np
from numba import float32 as f32

from ...action_heads import select_greedy_action
from ...jit import compile_kernel, compile_monomorphic_kernel, compile_subroutine
from ...losses import LossConfig, Losses, TransitionBatch, compute_losses_and_gradient
from ...normalization import Scales, apply_standardized_step, standardize_gradient
from ...replay.sampling import Batches
from . import layout
from .activations import activate, apply_derivatives
from .layout import FlatNetwork, Workspace
from .matrices import multiply

# A dead unit's moments decay into denormal numbers, which are slow. This far below eps they change nothing.
_NEGLIGIBLE = np.float32(1e-30)
_ONE = cast(int, np.intp(1))  # a literal would compile `multiply` once more for each call site


class AdamConfig(NamedTuple):
    learning_rate: float
    beta1: float
    beta2: float
    eps: float
    max_grad_norm: float


type Configs = tuple[LossConfig, AdamConfig, Scales]


@compile_subroutine
def _copy_matrix(source: np.ndarray, stride: int, out: np.ndarray, out_stride: int, rows: int, columns: int) -> None:
    for row in range(rows):
        values, copies = source[row * stride :], out[row * out_stride :]
        for column in range(columns):
            copies[column] = values[column]


@compile_subroutine
def _forward(
    network: FlatNetwork, weights: np.ndarray, workspace: Workspace, observations: np.ndarray, q: np.ndarray
) -> None:
    rows, n_actions = q.shape
    layers, values, features = network.layers, workspace.values, observations.shape[1]
    _copy_matrix(observations.reshape(observations.size), features, values, layers[0].in_stride, rows, features)
    for index, layer in enumerate(layers):
        inputs, outputs = values[rows * layer.input :], values[rows * layer.output :]
        stride, transposed = layer.out_stride, (weights[layer.weight :], _ONE, layer.fan_in)
        out, shape = (outputs, stride, _ONE), (rows, layer.fan_in, layer.fan_out)
        multiply((inputs, layer.in_stride, _ONE), transposed, weights[layer.bias :], out, shape, workspace)
        if index < len(layers) - 1:
            activate(network.activation, outputs[: rows * stride], workspace.derivatives[rows * layer.output :])
        else:
            _copy_matrix(outputs, stride, q.reshape(q.size), n_actions, rows, n_actions)


@compile_subroutine
def _backward(network: FlatNetwork, weights: np.ndarray, workspace: Workspace, q_gradient: np.ndarray) -> None:
    rows, n_actions = q_gradient.shape
    layers, gradient, deltas = network.layers, network.parameters[layout.GRADIENT], workspace.deltas
    last, flat_gradient = layers[-1], q_gradient.reshape(q_gradient.size)
    _copy_matrix(flat_gradient, n_actions, deltas[rows * last.output :], last.out_stride, rows, n_actions)
    for index in range(len(layers) - 1, -1, -1):
        layer = layers[index]
        fan_in, fan_out, in_stride, stride = layer.fan_in, layer.fan_out, layer.in_stride, layer.out_stride
        delta, inputs = deltas[rows * layer.output :], workspace.values[rows * layer.input :]

        bias_gradient = gradient[layer.bias :]
        for unit in range(fan_out):
            bias_gradient[unit] = 0
        for row in range(rows):
            row_delta = delta[row * stride :]
            for unit in range(fan_out):
                bias_gradient[unit] += row_delta[unit]

        out, shape = (gradient[layer.weight :], fan_in, _ONE), (fan_out, rows, fan_in)
        multiply((delta, _ONE, stride), (inputs, in_stride, _ONE), workspace.zeros, out, shape, workspace)

        if index > 0:
            input_delta = deltas[rows * layer.input : rows * layer.output]
            weight, out = (weights[layer.weight :], fan_in, _ONE), (input_delta, in_stride, _ONE)
            multiply((delta, stride, _ONE), weight, workspace.zeros, out, (rows, fan_out, fan_in), workspace)
            apply_derivatives(network.activation, inputs, workspace.derivatives[rows * layer.input :], input_delta)


@compile_subroutine
def _compute_norm(values: np.ndarray) -> float:
    total = f32(0)
    for i in range(len(values)):
        total += values[i] * values[i]
    return math.sqrt(total)


@compile_subroutine
def _get_first_layer(network: FlatNetwork, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    layer = network.layers[0]
    weight = row[layer.weight : layer.weight + layer.fan_out * layer.fan_in].reshape(layer.fan_out, layer.fan_in)
    return weight, row[layer.bias : layer.bias + layer.fan_out]


@compile_subroutine
def _normalize_gradient(network: FlatNetwork, scales: Scales) -> None:
    gradient = network.parameters[layout.GRADIENT]
    if len(scales.mean):
        weight_gradient, bias_gradient = _get_first_layer(network, gradient)
        standardize_gradient(weight_gradient, bias_gradient, scales)
    if scales.value != 1:  # the last layer multiplies the value scale into every gradient below it
        below, fraction = gradient[: network.layers[-1].weight], f32(1 / scales.value)
        for i in range(len(below)):
            below[i] *= fraction


@compile_subroutine
def _apply_adam_step(network: FlatNetwork, weights: np.ndarray, adam: AdamConfig, scales: Scales, clip: float) -> None:
    """Apply torch.optim.Adam's step to the gradient times `clip`."""
    beta1, beta2 = f32(adam.beta1), f32(adam.beta2)
    factor1, factor2 = f32((1 - adam.beta1) * clip), f32((1 - adam.beta2) * clip * clip)
    rows, tensor, count, step_size, eps = network.parameters, 0, 0.0, 0.0, f32(0)
    for layer in network.layers:
        for start, end, gain in (layer.weight, layer.bias, layer.weight_gain), (layer.bias, layer.end, layer.bias_gain):
            network.adam_steps[tensor] += 1
            if count != network.adam_steps[tensor]:  # each tensor has its own count, though they rarely differ
                count = np.float64(network.adam_steps[tensor])
                correction = math.sqrt(1 - adam.beta2**count)
                step_size, eps = adam.learning_rate * correction / (1 - adam.beta1**count), f32(adam.eps * correction)
            tensor += 1
            values, gradient, step = weights[start:end], rows[layout.GRADIENT][start:end], f32(step_size * gain)
            first, second = rows[layout.FIRST_MOMENT][start:end], rows[layout.SECOND_MOMENT][start:end]
            if len(scales.mean) and tensor <= 2:  # the step is kept separately, and mapped to the raw layer below
                values = rows[layout.FIRST_STEP][start:end]
                for i in range(len(values)):
                    values[i] = 0
            for i in range(len(values)):
                mean = beta1 * first[i] + factor1 * gradient[i]
                square = beta2 * second[i] + factor2 * gradient[i] * gradient[i]
                first[i] = mean if abs(mean) > _NEGLIGIBLE else f32(0)
                second[i] = square if square > _NEGLIGIBLE else f32(0)
                values[i] -= step * mean / (math.sqrt(square) + eps)
    if len(scales.mean):
        weight, bias = _get_first_layer(network, weights)
        weight_step, bias_step = _get_first_layer(network, rows[layout.FIRST_STEP])
        apply_standardized_step(weight, bias, weight_step, bias_step, scales)


@compile_subroutine
def _select_batch(stacked: TransitionBatch, i: int) -> TransitionBatch:
    actions, returns, discounts, expert, errors, masks, next_masks = stacked
    return TransitionBatch(actions[i], returns[i], discounts[i], expert[i], errors[i], masks[i], next_masks[i])


@compile_monomorphic_kernel
def update_network(
    network: FlatNetwork, slot: int, workspace: Workspace, batches: Batches, configs: Configs, first: int, end: int
) -> Losses:
    """Update the weights in `slot`, whose target is the next slot. Return the summed losses.

    Each batch has two phases: up to dLoss/dQ, and from there to the step. This runs the phases in range(first, end).
    """
    (observations, next_observations, stacked, _), (config, adam, scales) = batches, configs
    if observations.shape[2] != network.layers[0].fan_in:
        raise ValueError("the replay buffer's observations do not fit the network")
    q, next_q_target, next_q_online, q_gradient = workspace.q[0], workspace.q[1], workspace.q[2], workspace.q[3]
    weights, target = network.parameters[slot + layout.ONLINE], network.parameters[slot + layout.TARGET]
    gradient = network.parameters[layout.GRADIENT][: network.layers[-1].end]
    td_total, margin_total, clip = 0.0, 0.0, 1.0
    for phase in range(first, end):
        if phase % 2 == 0:
            batch = phase // 2
            _forward(network, target, workspace, next_observations[batch], next_q_target)
            if config.double_q:
                _forward(network, weights, workspace, next_observations[batch], next_q_online)
            _forward(network, weights, workspace, observations[batch], q)
            transitions = _select_batch(stacked, batch)
            losses = compute_losses_and_gradient(q, next_q_target, next_q_online, transitions, config, q_gradient)
            td_total, margin_total = td_total + losses[0], margin_total + losses[1]
        else:
            _backward(network, weights, workspace, q_gradient)
            _normalize_gradient(network, scales)
            norm = _compute_norm(gradient)
            if not td_total + margin_total + norm < math.inf:  # isfinite tests x - x, which reordering folds to 0
                return math.nan, math.nan
            clip = min(1.0, adam.max_grad_norm / (norm + 1e-6))
            _apply_adam_step(network, weights, adam, scales, clip)
    if clip < 1:  # torch leaves the clipped gradient in `.grad`
        for i in range(len(gradient)):
            gradient[i] *= f32(clip)
    return td_total, margin_total


@compile_monomorphic_kernel
def select_greedy_actions(
    network: FlatNetwork, workspace: Workspace, observations: np.ndarray, masks: np.ndarray, actions: np.ndarray
) -> None:
    _forward(network, network.parameters[layout.ONLINE], workspace, observations, workspace.q[0])
    for row in range(len(actions)):
        actions[row] = select_greedy_action(workspace.q[0, row], masks[row])


@compile_kernel
def apply_polyak_update(source: np.ndarray, target: np.ndarray, fraction: float) -> None:
    """Set target = (1 - fraction) * target + fraction * source."""
    new, old = f32(fraction), f32(1 - fraction)
    for i in range(len(target)):
        target[i] = old * target[i] + new * source[i]
