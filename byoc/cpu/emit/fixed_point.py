"""`byoc.ops.fixed_point` for generated code, on int64 expressions that hold int32 values."""

from byoc.cpu.emit.expr import Expr, Operand, clamp, maximum, minimum
from byoc.ir import int32, int64
from byoc.ops.fixed_point import INT32_MAX


def wrap(value: Expr) -> Expr:
    return value.cast(int32).cast(int64)


def high_multiply(left: Expr, right: Operand) -> Expr:
    return minimum((left * right + 2**30) >> 31, INT32_MAX)


def rounding_shift(value: Expr, bits: Expr | int) -> Expr:
    """In any signed type that has room for half of 2**bits more."""
    if isinstance(bits, int) and bits == 0:
        return value
    # Negative ties go down, which takes one less than half. A shift of 0 has no ties.
    sign = value >> (8 * value.dtype.itemsize - 1)
    return (value + (((1 << bits) + sign) >> 1)) >> bits


def saturating_shift(value: Expr, bits: int) -> Expr:
    return clamp(value << bits, -INT32_MAX - 1, INT32_MAX)


def scale_twice(value: Expr, multiplier: Expr, shift: Expr) -> Expr:
    return rounding_shift(high_multiply(wrap(value << maximum(shift, 0)), multiplier), maximum(-shift, 0))


def scale_once(value: Expr, multiplier: Expr, shift: Expr) -> Expr:
    return rounding_shift(value * multiplier, 31 - shift)


def scale_coarsely(value: Expr, multiplier: Expr, shift: Expr) -> Expr:
    short, bits = minimum((multiplier + 2**15) >> 16, 2**15 - 1), 15 - shift
    return (value * short + ((1 << bits) >> 1)) >> bits


def reciprocal_of_one_plus(value: Expr) -> Expr:
    half_denominator = (value + 2**31) >> 1
    estimate = round(48 / 17 * 2**29) + high_multiply(half_denominator, round(-32 / 17 * 2**29))
    for _ in range(3):
        error = 2**29 - high_multiply(half_denominator, estimate)
        estimate = estimate + saturating_shift(high_multiply(estimate, error), 2)
    return saturating_shift(estimate, 1)
