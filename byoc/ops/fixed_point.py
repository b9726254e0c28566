"""TFLite's integer arithmetic, on int64 arrays that hold int32 values."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from byoc.errors import GraphError
from byoc.ir import Array, int32, int64

INT32_MAX = 2**31 - 1
LEAST_SHIFT, GREATEST_SHIFT = -31, 30


def round_half_away(real: Any) -> Array:
    """C's `round`."""
    whole = np.trunc(real)
    return whole + np.copysign(abs(real - whole) >= 0.5, real).astype(whole.dtype)


def quantize_multiplier(real: ArrayLike) -> tuple[Array, Array]:
    """int32 multipliers and shifts with real = multiplier * 2**(shift - 31).

    A multiplier is in [2**30, 2**31), or 0 for a real too small to matter. A positive shift is to
    the left. Derive `real` from the scales in float64: a float32 product rounds differently.
    """
    fraction, shift = np.frexp(np.asarray(real, np.float64))
    multiplier = round_half_away(fraction * 2**31).astype(int64)
    carried = multiplier == 2**31
    multiplier, shift = multiplier >> carried, shift + carried
    if (shift > GREATEST_SHIFT).any():
        raise GraphError(f"its scales ask for a factor of {np.max(real):.3g}, past 2**30")
    vanishes = shift < LEAST_SHIFT
    return np.where(vanishes, 0, multiplier).astype(int32), np.where(vanishes, 0, shift).astype(int32)


def wrap(value: Any) -> Array:
    """Keep the low 32 bits, as an int32 register does."""
    return np.asarray(value).astype(int32).astype(int64)


def high_multiply(left: Any, right: Any, bits: int = 31) -> Array:
    """left * right / 2**bits, ties up. Here and below, `bits` is a register's width without its sign."""
    return np.minimum((np.asarray(left, int64) * right + 2 ** (bits - 1)) >> bits, 2**bits - 1)


def rounding_shift(value: Array, bits: Any) -> Array:
    """value / 2**bits, ties away from zero."""
    bits = np.asarray(bits, int64)
    return np.sign(value) * ((abs(value) + ((1 << bits) >> 1)) >> bits)


def saturating_shift(value: Array, places: int, bits: int = 31) -> Array:
    """value * 2**places, held within the register."""
    return np.clip(value << places, -(2**bits), 2**bits - 1)


def scale_twice(value: Array, multiplier: Any, shift: Any) -> Array:
    """value * multiplier * 2**(shift - 31), rounded after the multiply and again after the shift."""
    shift = np.asarray(shift, int64)
    return rounding_shift(
        high_multiply(wrap(value << np.maximum(shift, 0)), multiplier), np.maximum(-shift, 0)
    )


def scale_once(value: Array, multiplier: Any, shift: Any) -> Array:
    """The same product rounded once, ties away from zero."""
    return rounding_shift(value * multiplier, 31 - np.asarray(shift, int64))


def scale_coarsely(value: Array, multiplier: Any, shift: Any) -> Array:
    """The same product for 48-bit values: the multiplier is rounded to 16 bits, and ties go up."""
    short = np.minimum((np.asarray(multiplier, int64) + 2**15) >> 16, 2**15 - 1)
    bits = 15 - np.asarray(shift, int64)
    return (value * short + ((1 << bits) >> 1)) >> bits


def exp_of_negative(value: Array, integer_bits: int, bits: int = 31) -> Array:
    """exp of values <= 0 that have `integer_bits` before the point, with all the bits after it.

    A Taylor series covers the last quarter, and each higher bit multiplies in a constant.
    """

    def fixed(real: float) -> int:
        return round(real * 2**bits)

    times, fraction_bits = partial(high_multiply, bits=bits), bits - integer_bits
    quarter = 1 << (fraction_bits - 2)
    last_quarter = (value & (quarter - 1)) - quarter
    x = saturating_shift(last_quarter, integer_bits, bits) + fixed(1 / 8)
    square = times(x, x)
    cube, fourth = times(square, x), times(square, square)
    higher_terms = rounding_shift(times(rounding_shift(fourth, 2) + cube, fixed(1 / 3)) + square, 1)
    centre = fixed(math.exp(-1 / 8))
    result = np.minimum(centre + times(centre, x + higher_terms), 2**bits - 1)
    rest = last_quarter - value
    for exponent in range(-2, min(integer_bits, 5)):
        scaled = times(result, fixed(math.exp(-(2.0**exponent))))
        result = np.where(rest >> (fraction_bits + exponent) & 1, scaled, result)
    if integer_bits > 5:
        result = np.where(value < -(32 << fraction_bits), 0, result)
    return np.where(value == 0, 2**bits - 1, result)


def halved_reciprocal(value: Array, bits: int = 31) -> Array:
    """1 / ((1 + value) / 2) for values in [0, 1), by three Newton steps. It has 2 bits before the point."""
    times, one = partial(high_multiply, bits=bits), 2 ** (bits - 2)
    half_denominator = (value + 2**bits) >> 1
    estimate = round(48 / 17 * one) + times(half_denominator, round(-32 / 17 * one))
    for _ in range(3):
        error = one - times(half_denominator, estimate)
        estimate = estimate + saturating_shift(times(estimate, error), 2, bits)
    return estimate


def reciprocal_of_one_plus(value: Array) -> Array:
    """1 / (1 + value) for values in [0, 1), all with 31 bits after the point."""
    return saturating_shift(halved_reciprocal(value), 1)
