"""Compiled sampling of transitions and their n-step returns."""

import ctypes
import functools

import numpy as np
from llvmlite import ir
from numba import types

from ..jit import compile_kernel, compile_subroutine, define_intrinsic
from .priorities import MAX_LEVEL

type Arrays = tuple[np.ndarray, ...]
type Generator = tuple[int, int]
type ReturnConfig = tuple[int, float, float, float]  # n_steps, gamma, and the factor and clipping limit of rewards
type SamplingWeights = tuple[np.ndarray, np.ndarray, float]  # priorities and bonuses by flat index; the bonus weight


@functools.lru_cache(1)
def get_generator_addresses(generator: np.random.BitGenerator) -> Generator:
    """Return the addresses of the `next_uint32` function and the state of `generator`."""
    interface = generator.ctypes
    return ctypes.cast(interface.next_uint32, ctypes.c_void_p).value or 0, interface.state_address


@define_intrinsic(types.int64)
def _generate_uint32(builder: ir.IRBuilder, function: ir.Value, state: ir.Value) -> ir.Value:
    pointer = ir.IntType(8).as_pointer()
    callee = builder.inttoptr(function, ir.FunctionType(ir.IntType(32), [pointer]).as_pointer())
    return builder.zext(builder.call(callee, [builder.inttoptr(state, pointer)]), ir.IntType(64))


@compile_subroutine
def _sample_integers(generator: Generator, bound: int, out: np.ndarray) -> None:
    """Fill `out` with what `np.random.randint(0, bound, len(out))` returns, without its 8 µs of overhead."""
    mask = 0
    while mask < bound - 1:
        mask = 2 * mask + 1
    for i in range(len(out)):
        out[i] = bound if mask else 0
        while out[i] >= bound:
            out[i] = _generate_uint32(generator[0], generator[1]) & mask


@compile_subroutine
def _sample_by_priority(
    generator: Generator, levels: np.ndarray, filled: int, n_envs: int, scratch: np.ndarray
) -> None:
    """Rejection sampling, as `priorities.py` describes it."""
    for i in range(scratch.shape[1]):
        while True:
            product = _generate_uint32(generator[0], generator[1]) * filled * n_envs
            index, threshold = product >> 32, _generate_uint32(generator[0], generator[1]) % MAX_LEVEL
            if levels[index] == 0 or levels[index] > threshold:
                break
        scratch[0, i], scratch[1, i] = divmod(index, n_envs)


@compile_subroutine
def _copy(source: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(out)):
        out[index] = source[index]


@compile_kernel
def sample_transitions(
    generator: Generator,
    stored: Arrays,
    extent: tuple[int, int],
    returns: ReturnConfig,
    weights: SamplingWeights,
    out: Arrays,
) -> None:
    """Sample the transitions that SB3's `sample` would from the arrays `stored`, and write n-step batches to `out`."""
    (filled, newest), (n_steps, gamma, scale, clip), (levels, bonuses, bonus_weight) = extent, returns, weights
    observations, next_observations, actions, rewards, dones, timeouts = stored
    size, n_envs = shape = rewards.shape
    if not shape == dones.shape == timeouts.shape == actions.shape[:2] == observations.shape[:2]:
        raise ValueError("the replay buffer's arrays differ in size")
    if next_observations.shape != observations.shape or not 0 < filled <= size:
        raise ValueError("the replay buffer is empty, or its arrays differ in size")
    out_observations, out_next_observations, out_actions, out_returns, out_discounts = out[:5]
    out_indices, last_indices, scratch = out[5:]
    if 0 < len(levels) < filled * n_envs:
        raise ValueError("the priorities do not cover the replay buffer")
    for batch in range(len(out_actions)):
        if len(levels):
            _sample_by_priority(generator, levels, filled, n_envs, scratch)
        else:
            _sample_integers(generator, filled, scratch[0])
            _sample_integers(generator, n_envs, scratch[1])
        for i in range(scratch.shape[1]):
            time, env = scratch[0, i], scratch[1, i]
            out_indices[batch, i] = time * n_envs + env
            _copy(observations[time, env], out_observations[batch, i])
            out_actions[batch, i], total, discount = actions[time, env, 0], 0.0, 1.0
            for step in range(1, n_steps + 1):
                total += discount * min(max(rewards[time, env] * scale, -clip), clip)
                if time * n_envs + env < len(bonuses):
                    total += discount * bonus_weight * bonuses[time * n_envs + env]
                discount *= gamma
                if step == n_steps or time == newest or dones[time, env] or timeouts[time, env]:
                    break
                time = time + 1 if time + 1 < size else 0
            _copy(next_observations[time, env], out_next_observations[batch, i])
            last_indices[batch, i] = time * n_envs + env
            terminated = dones[time, env] and not timeouts[time, env]
            out_returns[batch, i], out_discounts[batch, i] = total, 0.0 if terminated else discount
