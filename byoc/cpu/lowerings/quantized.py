"""Changes of scale."""

import numpy as np

from byoc import ops
from byoc.cpu import fixed_point, mathlib
from byoc.cpu.expr import Expr, clamp, where
from byoc.cpu.lowerings.arithmetic import bounded
from byoc.cpu.registry import Site, elementwise
from byoc.ir import Array, Node, float32, int32, int64
from byoc.ops.rules import limits

_ROUNDINGS = {
    "twice": fixed_point.scale_twice,
    "once": fixed_point.scale_once,
    "coarse": fixed_point.scale_coarsely,
}


def saturate(value: Expr, dtype: np.dtype, low: int, high: int) -> Expr:
    """Narrowing saturates for free, and the bounds that remain are cheaper on the narrow type."""
    return bounded(bounded(value, *limits(dtype)).cast(dtype), low, high)


def _scale_down(at: Site, data: Expr, multiplier: Array, shift: Array, node: Node) -> Expr:
    """Either rounding by a factor below 1/2, plus the zero point, as (data * multiplier + addend) >> bits.

    The sum's high word is all that is shifted. Even and odd lanes are multiplied apart, in place.
    """
    zero_point, twice = node.attrs["zero_point"], node.attrs["rounding"] == "twice"
    bits = 31 - shift.astype(int64)
    folded = zero_point if abs(zero_point) << int(bits.max()) < 2**61 else 0
    addend = (1 << (bits - 1)) + 2**30 * twice + (folded << bits)
    pairs = data.bits_as(int64)
    if multiplier.size > 1:
        factors, addends = at.constant(multiplier).bits_as(int64), at.constant(addend)
        parts = [
            (pairs << 32 >> 32, factors << 32 >> 32, addends.shuffle(range(0, data.lanes, 2))),
            (pairs >> 32, factors >> 32, addends.shuffle(range(1, data.lanes, 2))),
        ]
    else:
        factor = at.constant(multiplier).cast(int64)
        parts = [(half, factor, at.constant(addend)) for half in (pairs << 32 >> 32, pairs >> 32)]
    high_words = []
    for half, factor, term in parts:
        total = half * factor + term
        # Negative ties round down, which matters only if the clamp lets negative results through.
        if node.attrs["minimum"] < zero_point:
            total -= half & 2**31 if twice else (half.bits_as(np.uint64) >> 63).bits_as(int64)
        high_words.append(total.bits_as(int32))
    order = (lane | 1 if lane % 2 == 0 else lane + data.lanes for lane in range(data.lanes))
    scaled = high_words[0].shuffle(order, high_words[1]) >> at.constant((bits - 32).astype(int32))
    return scaled if folded == zero_point else scaled + zero_point


@elementwise(ops.requantize)
def requantize(at: Site, node: Node, data: Expr, multiplier: Expr, shift: Expr) -> Expr:
    attrs, (_, multipliers, shifts) = node.attrs, node.inputs
    narrowing = attrs["dtype"], attrs["minimum"], attrs["maximum"]
    centred = data if data.dtype == int64 else data.cast(int32)
    if attrs["input_zero_point"]:
        centred -= attrs["input_zero_point"]
    if multipliers.is_constant and shifts.is_constant and data.dtype != int64:
        live_shifts = np.where(multipliers.array == 0, -1, shifts.array)
        if live_shifts.max() < 0 and data.lanes % 2 == 0 and abs(attrs["zero_point"]) < 2**16:
            return saturate(_scale_down(at, centred, multipliers.array, live_shifts, node), *narrowing)
    scaled = _ROUNDINGS[attrs["rounding"]](centred.cast(int64), multiplier.cast(int64), shift.cast(int64))
    return clamp(scaled + attrs["zero_point"], attrs["minimum"], attrs["maximum"]).cast(attrs["dtype"])


@elementwise(ops.quantized_add)
def quantized_add(at: Site, node: Node, left: Expr, right: Expr) -> Expr:
    attrs = node.attrs
    bits = 31 - attrs["left_shift"]

    def scaled(operand: Expr, zero_point: int, multiplier: int, shift: int) -> Expr:
        centred = operand.cast(int32) - zero_point
        if operand.dtype.itemsize > 1 or bits > 22:
            product = (centred.cast(int64) * multiplier + (1 << (bits - 1))) >> bits
            return fixed_point.rounding_shift(product, -shift).cast(int32)
        # With the multiplier cut at the point, both products of a byte fit 32 bits.
        whole, fraction = divmod(multiplier, 1 << bits)
        product = centred * whole
        if fraction:
            product += (centred * fraction + (1 << (bits - 1))) >> bits
        return fixed_point.rounding_shift(product, min(-shift, 30))

    first, second = map(scaled, (left, right), attrs["zero_points"], attrs["multipliers"], attrs["shifts"])
    return first + second


@elementwise(ops.quantize)
def quantize(at: Site, node: Node, data: Expr) -> Expr:
    dtype, zero_point = node.attrs["dtype"], node.attrs["zero_point"]
    steps = data / node.attrs["scale"]
    steps = clamp(where(steps == steps, steps, 0.0), -(2.0**17), 2.0**17)
    # Adding the float just below 1/2 and cutting rounds ties away, and nothing else up.
    rounded = (steps + mathlib.copysign(np.nextafter(np.float32(0.5), np.float32(0)), steps)).cast(int32)
    return saturate(rounded + zero_point, dtype, *limits(dtype))


@elementwise(ops.dequantize)
def dequantize(at: Site, node: Node, data: Expr) -> Expr:
    return (data.cast(int32) - node.attrs["zero_point"]).cast(float32) * node.attrs["scale"]
