"""The compiled engine's matrix product beside BLAS, on the operands of one update of a trained network."""

import time
from argparse import Namespace

from .processes import call_in_subprocess, format_median_range, print_row
from .same_work import CASES

WORKLOADS = ("paper: 256/128", "Zoo: 256/256, batch 128", "CartPole: 64/64")
_TRAINED_STEPS, _CALLS = 10_000, 200


def measure_microseconds(name: str) -> list[float]:
    """Return the kernel's and BLAS's time, each the minimum over interleaved rounds, from compiled code."""
    import gymnasium as gym
    import numba
    import numpy as np
    import torch
    from sb3_lander_plugins.dqn import MarginDQN
    from sb3_lander_plugins.dqn.engines.compiled import layout
    from sb3_lander_plugins.dqn.engines.compiled.matrices import multiply

    env_id, _, widths, settings, _ = CASES[name]
    model = MarginDQN(
        "MlpPolicy", gym.make(env_id), buffer_size=50_000, policy_kwargs={"net_arch": widths}, seed=0, **settings
    )
    batch = model.learn(_TRAINED_STEPS).replay_buffer.sample(model.batch_size)
    layers, x, activations = model.q_net.q_net, batch.observations, []
    for layer in layers:
        activations.append((x, x := layer(x)))
    deltas = torch.autograd.grad(x.gather(1, batch.actions).sum(), [output for _, output in activations[::2]])
    workspace = layout.allocate_workspace(
        layout.allocate_network([layers[0].in_features, *widths, x.shape[1]], 0, [1.0] * (len(layers) + 1)),
        max(model.batch_size, *widths),
    )

    def pad_matrix(matrix: np.ndarray) -> tuple[np.ndarray, int, int]:
        """Return it in the engine's layout: a weight's rows are contiguous, and an activation's are padded."""
        if not matrix.flags.c_contiguous:
            values, row_step, _ = pad_matrix(matrix.T)
            return values, 1, row_step
        is_weight = any(np.shares_memory(matrix, parameter.detach().numpy()) for parameter in layers.parameters())
        step = matrix.shape[1] if is_weight else layout.compute_stride(matrix.shape[1])
        values = layout.allocate_aligned(1, (len(matrix) + 8) * step)[0]
        values[: len(matrix) * step].reshape(-1, step)[:, : matrix.shape[1]] = matrix
        return values, step, 1

    @numba.njit
    def run_kernel(left, right, out, shape, workspace):
        for _ in range(_CALLS):
            multiply(left, right, workspace.zeros, out, shape, workspace)

    @numba.njit
    def run_blas(left, right, out):
        for _ in range(_CALLS):
            np.dot(left, right, out)

    totals = np.zeros(2)
    for index, (layer, (inputs, _), delta) in enumerate(zip(layers[::2], activations[::2], deltas, strict=True)):
        weight, inputs, delta = (
            np.ascontiguousarray(parameter.detach()) for parameter in (layer.weight, inputs, delta)
        )
        # Two forward passes, the weights' gradient, and the inputs' gradient below the first layer.
        for left, right, repeat_count in (inputs, weight.T, 2), (delta.T, inputs, 1), (delta, weight, index > 0):
            out = np.zeros((len(left), right.shape[1]), np.float32)
            arguments = pad_matrix(left), pad_matrix(right), pad_matrix(out), (*left.shape, right.shape[1]), workspace
            rounds = []
            for _ in range(8):
                timestamps = (
                    time.perf_counter(),
                    run_kernel(*arguments),
                    time.perf_counter(),
                    run_blas(left, right, out),
                    time.perf_counter(),
                )
                rounds.append(np.diff(timestamps[::2]))
            values, step, _ = arguments[2]
            np.testing.assert_allclose(values[: len(out) * step].reshape(-1, step)[:, : out.shape[1]], out, 1e-3, 1e-3)
            totals += repeat_count * np.min(rounds, 0)
    return (1e6 * totals / _CALLS).tolist()


def main(options: Namespace) -> None:
    print_row("settings", "ours, us an update", "BLAS", "x BLAS")
    for name in WORKLOADS:
        rounds = [call_in_subprocess("products:measure_microseconds", name) for _ in range(options.repeats)]
        print_row(
            name,
            *map(format_median_range, zip(*rounds, strict=True)),
            format_median_range([blas / compiled for compiled, blas in rounds], ".2f"),
        )
