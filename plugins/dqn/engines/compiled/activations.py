"""Activation functions and their derivatives, written so that their loops vectorize."""

import numpy as np
from numba import float32 as f32

from ...jit import compile_subroutine
from .simd import compute_power_of_two

NAMES = ("ReLU", "LeakyReLU", "Tanh", "Sigmoid", "ELU", "SiLU", "GELU")
RELU, LEAKY_RELU, TANH, SIGMOID, ELU, SILU, GELU = range(len(NAMES))
_ZERO, _HALF, _ONE, _TWO = np.array([0, 0.5, 1, 2], np.float32)


@compile_subroutine
def _compute_exp(x: float) -> float:
    """exp to float32 precision. The C library's cannot be vectorized, and would dominate the update."""
    x = f32(-60) if x < -60 else f32(60) if x > 60 else x
    integral = np.floor(x * f32(1.442695041) + _HALF)
    r = x - integral * f32(0.6931471806)
    tail = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))
    exponential: float = (_ONE + r * (_ONE + r * (_HALF + r * tail))) * compute_power_of_two(f32(integral))
    return exponential


@compile_subroutine
def activate(kind: int, values: np.ndarray, derivatives: np.ndarray) -> None:
    """Apply an activation in place and store its derivatives. ReLU stores none: they follow from its output."""
    count = len(values)
    if kind == RELU:
        for i in range(count):
            values[i] = _ZERO if values[i] < 0 else values[i]
    elif kind == LEAKY_RELU:
        for i in range(count):
            derivatives[i] = _ONE if values[i] > 0 else f32(0.01)
            values[i] *= derivatives[i]
    elif kind == TANH:
        for i in range(count):
            y = _ONE - _TWO / (_compute_exp(_TWO * values[i]) + _ONE)
            values[i], derivatives[i] = y, _ONE - y * y
    elif kind == ELU:
        for i in range(count):
            x, exponential = values[i], _compute_exp(values[i])
            values[i], derivatives[i] = (x, _ONE) if x > 0 else (exponential - _ONE, exponential)
    elif kind == GELU:
        for i in range(count):
            # The normal distribution's tail, from Abramowitz and Stegun 26.2.17.
            x = values[i]
            t, density = _ONE / (_ONE + f32(0.2316419) * abs(x)), f32(0.3989422804) * _compute_exp(-_HALF * x * x)
            high_terms = f32(1.781477937) + t * (f32(-1.821255978) + t * f32(1.330274429))
            tail = density * t * (f32(0.319381530) + t * (f32(-0.356563782) + t * high_terms))
            below = _ONE - tail if x > 0 else tail
            values[i], derivatives[i] = x * below, below + x * density
    else:
        for i in range(count):
            x, y = values[i], _ONE / (_ONE + _compute_exp(-values[i]))
            values[i], derivatives[i] = (y, y * (_ONE - y)) if kind == SIGMOID else (x * y, y + x * y * (_ONE - y))


@compile_subroutine
def apply_derivatives(kind: int, outputs: np.ndarray, derivatives: np.ndarray, gradient: np.ndarray) -> None:
    """Backpropagate `gradient` through an activation, in place."""
    if kind == RELU:
        for i in range(len(gradient)):
            value = gradient[i]
            gradient[i] = value if outputs[i] > 0 else _ZERO
    else:
        for i in range(len(gradient)):
            gradient[i] *= derivatives[i]
