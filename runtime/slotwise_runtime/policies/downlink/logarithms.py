"""Logarithms for feature kernels, in loops that the compiler vectorizes.

A kernel's `math.log` is a scalar library call. It, and numpy's, would be half the cost of the features.
"""

import numpy as np

from slotwise_runtime.arrays import Floats
from slotwise_runtime.jit import kernel

_SQRT_HALF_BITS = 0x3F3504F3
_MANTISSA_BIT_COUNT = 23


@kernel("f4(f4)")
def compute_log(value: np.float32) -> np.float32:
    """For m in [sqrt(1/2), sqrt(2)), log(m 2^e) = e log(2) + 2 atanh((m - 1) / (m + 1))."""
    bits = np.float32(value).view(np.int32)
    exponent = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> _MANTISSA_BIT_COUNT)
    mantissa = np.int32(bits - (exponent << _MANTISSA_BIT_COUNT)).view(np.float32)
    ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    square = ratio * ratio
    series = np.float32(2 / 3) + square * (np.float32(2 / 5) + square * np.float32(2 / 7))
    return np.float32(exponent) * np.float32(0.6931471805599453) + ratio * (np.float32(2) + square * series)


@kernel("void(f4[::1])")
def apply_log(values: Floats) -> None:
    """Replace each of `values`, which are positive and finite, with its natural logarithm."""
    for index in range(len(values)):
        values[index] = compute_log(values[index])


@kernel("void(f4[::1])")
def apply_asinh(values: Floats) -> None:
    """Replace each of `values` with its inverse hyperbolic sine."""
    for index in range(len(values)):
        value = values[index]
        values[index] = np.copysign(compute_log(abs(value) + np.sqrt(value * value + np.float32(1))), value)
