"""float32 functions on vectors, good to a few units in the last place, that call no C library."""

import math
from collections.abc import Sequence

import numpy as np

from byoc.cpu.emit.expr import Expr, Operand, clamp, intrinsic, maximum, where

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Of all polynomials of its degree that give exp(0) exactly, it has the least relative error within ln 2 / 2.
_EXP_SERIES = (1.0, 0.9999997, 0.4999915, 0.16667637, 0.041897975, 0.008290307)


def multiply_add(left: Operand, right: Operand, addend: Operand) -> Expr:
    """Rounds once or twice, whichever the processor does faster."""
    return intrinsic("fmuladd", left, right, addend)


def sqrt(x: Expr) -> Expr:
    return intrinsic("sqrt", x)


def copysign(magnitude: Operand, sign: Operand) -> Expr:
    return intrinsic("copysign", magnitude, sign)


def round_away(x: Expr) -> Expr:
    """To the nearest whole number, with ties away from zero."""
    return intrinsic("round", x)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The coefficients go from the constant term up."""
    total = multiply_add(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = multiply_add(total, x, coefficient)
    return total


def _split_exp(x: Expr, bias: int) -> tuple[Expr, Expr]:
    """exp(x) as a number near 1, and the exponent of a power of two. That is in low bits, with a bias."""
    # Adding 1.5 * 2**23 rounds to a whole number and leaves it in the low bits.
    shifter = np.float32(1.5 * 2**23 + bias)
    shifted = multiply_add(x, 1 / math.log(2), shifter)
    whole = shifted - shifter
    rest = multiply_add(whole, -_LN2_LOW, multiply_add(whole, -_LN2_HIGH, x))
    return polynomial(rest, _EXP_SERIES), shifted.bits_as(np.int32)


def exp(x: Expr) -> Expr:
    # Two factors reach the subnormal numbers and infinity, which one exponent field cannot.
    result, exponent = _split_exp(clamp(x, -104.0, 89.0), 2 * 127)
    half = exponent >> 1
    return result * (half << 23).bits_as(np.float32) * (exponent - half << 23).bits_as(np.float32)


def exp_of_negative(x: Expr) -> Expr:
    """Shorter than `exp`, for x up to 0. It gives 0 in place of most subnormal numbers."""
    result, exponent = _split_exp(maximum(x, -88.0), 127)
    return result * (exponent << 23).bits_as(np.float32)


def log(x: Expr) -> Expr:
    subnormal = x < 2.0**-126
    bits = where(subnormal, x * 2.0**23, x).bits_as(np.int32)
    power = (bits - np.float32(math.sqrt(0.5)).view(np.int32)) >> 23
    mantissa = (bits - (power << 23)).bits_as(np.float32)
    whole = power.cast(np.float32) - where(subnormal, 23.0, 0.0)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    rest = ratio * polynomial(ratio * ratio, [2 / n for n in (1, 3, 5, 7, 9)])
    result = multiply_add(whole, _LN2_HIGH, multiply_add(whole, _LN2_LOW, rest))
    return where(x > 0.0, where(x < math.inf, result, x), where(x == 0.0, -math.inf, math.nan))


def tanh(x: Expr) -> Expr:
    # Near zero the subtraction would cancel, so the series takes over.
    series = x * polynomial(x * x, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925])
    return where(abs(x) < 0.35, series, copysign(1.0 - 2.0 / (exp(abs(x) * 2.0) + 1.0), x))


def sigmoid(x: Expr) -> Expr:
    return 1.0 / (exp(-x) + 1.0)
