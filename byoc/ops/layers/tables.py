"""Tables with which `lookup` gives what TFLite's kernels give, for every 8- or 16-bit value."""

from collections.abc import Callable
from typing import Any

import numpy as np

from byoc.ir import Array, Quantization, float32, float64, int16, int64
from byoc.ops.fixed_point import (
    INT32_MAX,
    quantize_multiplier,
    reciprocal_of_one_plus,
    round_half_away,
    rounding_shift,
    scale_twice,
)
from byoc.ops.lookup import every_value
from byoc.ops.rules import limits, require

Function = Callable[[Array], Array]


def in_float32(function: Function) -> Function:
    """A function that rounds once, as the C library's float functions all but always do."""
    return lambda real: function(real.astype(float64)).astype(float32)


def saturated(steps: Array, dtype: np.dtype) -> Array:
    return np.clip(np.nan_to_num(steps), *limits(dtype)).astype(dtype)


def sampled(function: Function, dtype: np.dtype, source: Quantization, output: Quantization) -> Array:
    """A real function. 8-bit values get it exactly, and 16-bit ones by interpolation."""
    scale, output_scale = np.float32(source.scale), np.float32(output.scale)
    if dtype == int16:
        return interpolated(function, scale, source.zero_point, output_scale)
    with np.errstate(all="ignore"):
        real = function((every_value(dtype) - source.zero_point).astype(float32) * scale)
        return saturated(round_half_away(real * (1 / output_scale)) + output.zero_point, dtype)


def interpolated(function: Function, scale: Any, zero_point: int, output_scale: Any) -> Array:
    """512 straight pieces, each moved by half of its error in the middle. It computes in the scales' type."""
    with np.errstate(all="ignore"):
        low, high = (scale * (limit - zero_point) for limit in limits(int16))
        step, gain = (high - low) / 512, 65536 / (output_scale * 32767 + output_scale * 32768)
        places = low + np.arange(513, dtype=scale.dtype) * step
        starts, middles = function(places[:-1]) * gain, function(places[:-1] + step / 2) * gain
        knots = round_half_away(starts)
        errors = round_half_away((function(places[1:]) * gain + knots) / 2) - round_half_away(middles)
        last = round_half_away(function(np.array([high])) * gain)
        knots = saturated(np.append(knots - round_half_away(errors / 2), last), int16).astype(int64)
    slopes = np.diff(knots).astype(int16).astype(int64)
    return (knots[:-1, None] + ((slopes[:, None] * np.arange(128) + 64) >> 7)).reshape(-1).astype(int16)


def _sigmoid_knots() -> Array:
    """sigmoid(i / 24) in 65536ths, each raised by half of what a chord misses. The last is the greatest."""
    curve = 65536 / (1 + np.exp(-np.arange(-1, 256) / 24))
    return np.append(np.rint(curve[1:-1] - np.diff(curve, 2) / 16), 0xFFFF).astype(int64)


def sigmoid_16(scale: float, *, as_tanh: bool) -> Array:
    """int16 logistic, or tanh as 2 * sigmoid(2 x) - 1, in 32768ths."""
    exponent = power_of_two(scale)
    factor, shift = scale * 4096 * 3, 0
    if exponent and exponent in ((-12, -11) if as_tanh else (-12,)):
        factor = 3 << (exponent + 12)
    else:
        while factor <= 32767 / 2 and shift <= 30:
            factor, shift = factor * 2, shift + 1
    require(factor < 2**16, f"its input's scale of {scale:.3g} is too large")
    places = (every_value(int16) * int(factor) + ((1 << shift) >> 1)) >> shift
    bits, knots = 8 if as_tanh else 9, _sigmoid_knots()
    piece, within = np.minimum(abs(places) >> bits, 254), abs(places) & ((1 << bits) - 1)
    upper = (knots[piece] << bits) + within * (knots[piece + 1] - knots[piece])
    upper = np.where(abs(places) >> bits > 254, 0xFFFF << 8 if as_tanh else 0x7FFF << 10, upper)
    whole = np.where(places >= 0, upper, (1 << (16 + bits)) - upper - 1)
    return ((whole - 2**23 + 2**7) >> 8 if as_tanh else (whole + 2**9) >> 10).astype(int16)


def power_of_two(scale: float) -> int | None:
    """A scale's exponent, if TFLite counts it as a power of two."""
    exponent = np.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


def two_slopes(dtype: np.dtype, source: Quantization, output: Quantization, negative_slope: float) -> Array:
    """x from 0 up and negative_slope * x below."""
    centred = every_value(dtype) - source.zero_point
    require(np.isfinite(negative_slope), f"its slope cannot be {negative_slope}")
    factors = source.scale * np.array([abs(negative_slope), 1], float32).astype(float64) / output.scale
    (below, above), (below_shift, above_shift) = quantize_multiplier(factors)
    scaled = np.where(
        centred < 0,
        int(np.sign(negative_slope)) * scale_twice(centred, below, below_shift),
        scale_twice(centred, above, above_shift),
    )
    return saturated(scaled + output.zero_point, dtype)


def hard_swish(dtype: np.dtype, source: Quantization, output: Quantization) -> Array:
    """8-bit x * relu6(x + 3) / 6, in 16-bit fixed point."""

    def short_multiplier(real: Any) -> tuple[int, int]:
        multiplier, shift = map(int, quantize_multiplier(real))
        return min((multiplier + 2**15) >> 16, 2**15 - 1), shift

    def short_times(values: Array, multiplier: int) -> Array:
        return (values * multiplier + 2**14) >> 15

    def shifted_up(values: Array, bits: int) -> Array:
        return np.clip(values << bits, *limits(int16))

    fine = (every_value(dtype) - source.zero_point) << 7
    multiplier, shift = short_multiplier(source.scale / 128 / output.scale)
    gate_multiplier, gate_shift = short_multiplier(source.scale / 128 / (3 / 32768))
    require(shift <= 0, "its output's scale is too small for its input's")
    if gate_shift > 0:
        gate = shifted_up(short_times(shifted_up(fine, gate_shift - 1), gate_multiplier), 1)
    else:
        gate = rounding_shift(short_times(fine, gate_multiplier), -gate_shift)
    product = ((gate + 2**15) >> 1) * short_times(fine, multiplier)
    toward_zero = np.sign(product) * (abs(product) >> 15)
    return saturated(rounding_shift(toward_zero, -shift) + output.zero_point, dtype)


def times(left: Any, right: Any) -> Any:
    """`high_multiply` of int64 arrays or tensors, for operands that cannot saturate it."""
    return (left * right + 2**30) // 2**31


def newton_root(normal: Any) -> Any:
    """1 / sqrt of int64 arrays or tensors in [2**27, 2**29), by five steps with 3 bits before the point."""
    half, root = (normal // 2 + 1) // 2, 1 << 28
    for _ in range(5):
        root = (times(3 << 27, root) - times(half, times(times(root, root), root) * 64)) * 8
    return times(root, round(2**30.5))


def reciprocal_root(dtype: np.dtype, source: Quantization, output: Quantization) -> Array:
    """8-bit 1 / sqrt(x). It saturates from 0 down."""
    centred = every_value(dtype) - source.zero_point
    positive = np.maximum(centred, 1)
    pairs = (31 - np.frexp(positive)[1].astype(int64)) // 2 - 1
    root = newton_root(positive << 2 * pairs) << np.maximum(pairs - 11, 0)
    root, shift = np.where(positive == 1, INT32_MAX, root), np.minimum(pairs - 11, 0)
    fine = scale_twice(np.ones_like(root), root, shift + 20)
    multiplier, output_shift = quantize_multiplier(1 / (np.sqrt(source.scale) * output.scale))
    scaled = scale_twice(fine, multiplier, output_shift - 20) + output.zero_point
    return saturated(np.where(centred > 0, scaled, INT32_MAX), dtype)


def rescaled_bytes(dtype: np.dtype, source: Quantization, output: Quantization) -> Array:
    """The same real values in another scale, in the float32 steps of TFLite's concatenation."""
    with np.errstate(all="ignore"):
        factor = np.float32(source.scale) * (1 / np.float32(output.scale))
        steps = round_half_away(every_value(dtype).astype(float32) * factor + -source.zero_point * factor)
    return saturated(steps + output.zero_point, dtype)


def absolute(dtype: np.dtype, source: Quantization, output: Quantization) -> Array:
    steps = scale_twice(
        abs(every_value(dtype) - source.zero_point), *quantize_multiplier(source.scale / output.scale)
    )
    return saturated(steps + output.zero_point, dtype)


def reciprocals(divisors: Array) -> tuple[Array, Array]:
    """1 / divisor as a fraction with 31 bits after the point, and the power of two to divide that by."""
    length = np.frexp(divisors)[1].astype(int64)
    return reciprocal_of_one_plus((divisors << (32 - length)) - 2**31), 1 << (length - 1)


def headroom(numbers: Array) -> Array:
    """The greatest power of two that each integer can be multiplied by within int32."""
    return 1 << (31 - np.frexp(np.where(numbers < 0, ~numbers, numbers))[1].astype(int64))
