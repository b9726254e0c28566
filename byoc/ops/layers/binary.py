"""Functions of two elements, with NumPy's broadcasting."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from byoc.ir import Quantization, bool_, float32, int8, int16, int32, int64
from byoc.ops import elementwise
from byoc.ops.builder import Tensor
from byoc.ops.define import Op
from byoc.ops.elementwise import equal, where
from byoc.ops.fixed_point import GREATEST_SHIFT, LEAST_SHIFT, quantize_multiplier
from byoc.ops.layers import tables
from byoc.ops.layers.scaling import (
    Activation,
    activation_range,
    centred,
    finished,
    given,
    layer,
    narrowed,
    rescaled,
    rounding_divide,
    truncating_divide,
)
from byoc.ops.lookup import every_value, lookup
from byoc.ops.quantized import quantized_add, quantized_multiply, requantize
from byoc.ops.rules import (
    ANY,
    BYTES,
    NUMBERS,
    QUANTIZED,
    SCALED,
    SIGNED,
    require,
    require_dtype,
    require_one_dtype,
)


def _are_quantized(left: Tensor, right: Tensor) -> bool:
    require_one_dtype(left.type, right.type)
    return left.dtype in QUANTIZED


def _are_plain(left: Tensor, right: Tensor, output: Quantization | None) -> bool:
    """Whether a sum or product needs no scaling. These two also take int16 as plain integers."""
    has_scale = left.type.quant or right.type.quant or output
    return not _are_quantized(left, right) or (left.dtype == int16 and not has_scale)


def _common_scale(left: Tensor, right: Tensor, left_shift: int) -> tuple[float, dict[str, Any]]:
    """A finer scale that both operands fit in, with the attributes of `quantized_add` that reach it."""
    scales = np.array([left.quant.scale, right.quant.scale])
    multipliers, shifts = quantize_multiplier(scales / (2 * scales.max()))
    return 2 * scales.max() / 2**left_shift, {
        "multipliers": multipliers,
        "shifts": shifts,
        "left_shift": left_shift,
    }


def _scale_of_sum(
    left: Tensor, right: Tensor, output: Quantization, by_shifts: bool
) -> tuple[float, dict[str, Any]]:
    exponents: list[Any] = [tables.power_of_two(each.scale) for each in (left.quant, right.quant, output)]
    if not (by_shifts and left.dtype == int16) or None in exponents:
        return _common_scale(left, right, 15 if left.dtype == int16 else 20)
    shifts = [max(exponent - exponents[2], LEAST_SHIFT) for exponent in exponents[:2]]
    require(max(shifts) == 0, "with scales that are powers of two, its output takes the larger one")
    return output.scale, {"multipliers": (2**30, 2**30), "shifts": shifts, "left_shift": 1}


def _difference(left: Tensor, right: Tensor, multipliers: Any, shifts: Any, left_shift: int) -> Tensor:
    minuend, subtrahend = (
        requantize(centred(operand) * 2**left_shift, np.int32(multiplier), np.int32(shift), dtype=int32)
        for operand, multiplier, shift in zip((left, right), multipliers, shifts, strict=True)
    )
    return minuend - subtrahend


@layer(types=NUMBERS)
def add(
    left: Tensor,
    right: Tensor,
    *,
    activation: Activation = "none",
    by_shifts: bool = False,
    output: Quantization | None = None,
) -> Tensor:
    """TFLite's ADD. With `by_shifts`, int16 operands whose scales are powers of two are only shifted."""
    if _are_plain(left, right, output):
        return finished(left + right, activation)
    output = given(output)
    scale, scaling = _scale_of_sum(left, right, output, by_shifts)
    sums = quantized_add(left, right, zero_points=(left.quant.zero_point, right.quant.zero_point), **scaling)
    return rescaled(sums, scale / output.scale, left.dtype, output, activation)


@layer(types=NUMBERS)
def subtract(
    left: Tensor,
    right: Tensor,
    *,
    activation: Activation = "none",
    by_shifts: bool = False,
    output: Quantization | None = None,
) -> Tensor:
    """TFLite's SUB, with the options of `add`."""
    if not _are_quantized(left, right):
        return finished(left - right, activation)
    output = given(output)
    scale, scaling = _scale_of_sum(left, right, output, by_shifts)
    return rescaled(_difference(left, right, **scaling), scale / output.scale, left.dtype, output, activation)


@layer(types=NUMBERS)
def multiply(
    left: Tensor,
    right: Tensor,
    *,
    activation: Activation = "none",
    dtype: np.dtype | None = None,
    output: Quantization | None = None,
) -> Tensor:
    """TFLite's MUL. int16 operands may give an 8-bit `dtype`: the top bits of the stored values' product."""
    if dtype is not None and dtype != left.dtype:
        require(left.dtype == right.dtype == int16 and dtype in BYTES, f"gives no {dtype} from {left.dtype}")
        return _narrow_product(left, right, activation, dtype, given(output))
    if _are_plain(left, right, output):
        return finished(left * right, activation)
    products = quantized_multiply(left, right, zero_points=(left.quant.zero_point, right.quant.zero_point))
    fraction, shift = math.frexp(left.quant.scale * right.quant.scale / given(output).scale)
    # A product that calibration saw only as 0 has a vanishing scale. LiteRT then shifts by the low 5 bits.
    shift = shift % 32 if shift > 0 else shift
    if shift > GREATEST_SHIFT:
        products, shift = products * 2, GREATEST_SHIFT
    return rescaled(products, math.ldexp(fraction, shift), left.dtype, given(output), activation)


def _narrow_product(
    left: Tensor, right: Tensor, activation: Activation, dtype: np.dtype, output: Quantization
) -> Tensor:
    """Whatever the scales say, LiteRT takes the operands in 32768ths and gives 128ths, by way of 32768ths."""
    low, high = activation_range(activation, dtype, output)
    products, scaling = quantized_multiply(left, right), (np.int32(2**16), np.int32(-8))
    return requantize(
        products, *scaling, dtype=dtype, zero_point=output.zero_point, minimum=low, maximum=high
    )


@layer(types=(*SCALED, int32))
def divide(
    left: Tensor, right: Tensor, *, activation: Activation = "none", output: Quantization | None = None
) -> Tensor:
    """TFLite's DIV. Integers are cut toward zero."""
    if left.dtype == float32:
        return finished(left / right, activation)
    if _are_quantized(left, right):
        return _quantized_quotient(left, right, activation, given(output))
    return finished(truncating_divide(left, right), activation)


def _quantized_quotient(left: Tensor, right: Tensor, activation: Activation, output: Quantization) -> Tensor:
    """The dividend, moved to the top of an int32, times the divisor's reciprocal. 0 divides as 1 does."""
    dividends, divisors = (every_value(left.dtype) - each.quant.zero_point for each in (left, right))
    fractions, powers = tables.reciprocals(np.maximum(abs(divisors), 1))
    flipped = centred(right) < 0
    gain = where(flipped, lookup(left, tables.headroom(-dividends)), lookup(left, tables.headroom(dividends)))
    dividend = where(flipped, -centred(left, int64), centred(left, int64)) * gain
    multiplier, shift = map(int, quantize_multiplier(left.quant.scale / (right.quant.scale * output.scale)))
    require(shift >= -15, "its scales are too far apart")
    scaled = tables.times(tables.times(dividend, lookup(right, fractions)), multiplier) * 2 ** max(shift, 0)
    steps = rounding_divide(scaled, gain * lookup(right, powers << max(-shift, 0)))
    return narrowed(steps, left.dtype, output, activation)


@layer(types=(float32, int8, int32))
def squared_difference(left: Tensor, right: Tensor, *, output: Quantization | None = None) -> Tensor:
    """TFLite's SQUARED_DIFFERENCE."""
    if not _are_quantized(left, right):
        return (difference := left - right) * difference
    scale, scaling = _common_scale(left, right, 7)
    difference = _difference(left, right, **scaling)
    return rescaled(difference * difference, scale**2 / given(output).scale, left.dtype, given(output))


@layer()
def prelu(data: Tensor, alpha: Tensor, *, output: Quantization | None = None) -> Tensor:
    """TFLite's PRELU."""
    if data.dtype == float32:
        return where(data >= 0, data, data * alpha)
    require_dtype(alpha.type, BYTES, "slopes")
    output, steps = given(output), centred(data)
    above = rescaled(steps, data.quant.scale / output.scale, data.dtype, output)
    factor = data.quant.scale * alpha.quant.scale / output.scale
    below = rescaled(steps * centred(alpha), factor, data.dtype, output)
    return where(steps >= 0, above, below)


@layer(types=(*SIGNED, int32))
def floor_divide(left: Tensor, right: Tensor) -> Tensor:
    """TFLite's FLOOR_DIV."""
    return elementwise.floor_divide_in_float64(left, right) if left.dtype == float32 else left // right


@layer(types=(*SIGNED, int32, int64))
def floor_mod(left: Tensor, right: Tensor) -> Tensor:
    """TFLite's FLOOR_MOD."""
    return elementwise.remainder(left, right) if left.dtype == float32 else left - left // right * right


@layer(types=(float32, int32))
def add_n(*terms: Tensor) -> Tensor:
    """TFLite's ADD_N."""
    return reduce(lambda total, term: finished(total + term, "none"), terms)


@layer(types=ANY, keeps_scale=True, data_operand=1)
def select(condition: Tensor, chosen: Tensor, other: Tensor, *, output: Quantization | None = None) -> Tensor:
    """TFLite's SELECT_V2, on stored values."""
    return where(condition, chosen, other)


@layer(types=ANY, keeps_scale=True, data_operand=1)
def select_rows(
    condition: Tensor, chosen: Tensor, other: Tensor, *, output: Quantization | None = None
) -> Tensor:
    """TFLite's SELECT, where a condition of rank 1 chooses along the first axis."""
    spread = (None,) * (chosen.type.rank - 1 if condition.type.rank == 1 else 0)
    return where(condition[(..., *spread)], chosen, other)


def _on_stored_values(name: str, primitive: Op) -> Op:
    def expansion(left: Tensor, right: Tensor, *, output: Quantization | None = None) -> Tensor:
        return primitive(left, right)

    return layer(name, NUMBERS, keeps_scale=True)(expansion)


def _comparison(name: str, compare: Callable[[Tensor, Any], Tensor]) -> Op:
    def expansion(left: Tensor, right: Tensor) -> Tensor:
        if left.dtype not in QUANTIZED or not left.type.quant:
            return compare(left, right)
        require_one_dtype(left.type, right.type)
        if left.dtype == int16:
            return compare(_difference(left, right, **_common_scale(left, right, 14)[1]), 0)
        scales = np.array([left.quant.scale, right.quant.scale])
        # Scales so large that the difference would wrap are both brought down by a power of two.
        excess = max(math.frexp(scales.max())[1] - 14, 0)
        multipliers, shifts = quantize_multiplier(scales / 2.0**excess)
        return compare(_difference(left, right, multipliers, shifts, 8), 0)

    return layer(name, NUMBERS)(expansion)


def _logical(name: str, combine: Callable[[Tensor, Tensor], Tensor]) -> Op:
    def expansion(left: Tensor, right: Tensor) -> Tensor:
        require_dtype(right.type, [bool_])
        return combine(left, right)

    return layer(name, (bool_,))(expansion)


@layer(types=(bool_,))
def logical_not(data: Tensor) -> Tensor:
    """TFLite's LOGICAL_NOT."""
    return where(data, np.False_, np.True_)


maximum = _on_stored_values("maximum", elementwise.maximum)
minimum = _on_stored_values("minimum", elementwise.minimum)
is_equal = _comparison("is_equal", equal)
is_not_equal = _comparison("is_not_equal", lambda left, right: logical_not(equal(left, right)))
is_less = _comparison("is_less", lambda left, right: left < right)
is_less_equal = _comparison("is_less_equal", lambda left, right: left <= right)
is_greater = _comparison("is_greater", lambda left, right: left > right)
is_greater_equal = _comparison("is_greater_equal", lambda left, right: left >= right)
logical_and = _logical("logical_and", lambda left, right: where(left, right, np.False_))
logical_or = _logical("logical_or", lambda left, right: where(left, np.True_, right))
