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


def _even_and_odd(at: Site, per_channel: Array, lanes: int) -> list[Expr]:
    """int64 constants for the even lanes and for the odd ones, each in one load."""
    values = per_channel.astype(int64).ravel()
    if values.size == 1:
        return [at.k.constant(values)[0].spread(lanes // 2)] * 2
    values = at.by_channel(values)
    evens, channel = values[::2], at.channel.first
    table = at.k.constant(np.concatenate([evens, values[1::2]]))
    return [table.run([(each & 1) * len(evens) + (each >> 1)], lanes // 2) for each in (channel, channel + 1)]


def _scale_down(at: Site, node: Node, data: Expr) -> Expr:
    """Scale by a factor below 1/2 and add the zero point, as (data * multiplier + addend) >> bits.

    The sum's high word is all that is shifted. Even and odd lanes are multiplied apart, in place.
    """
    zero_point, twice = node.attrs["zero_point"], node.attrs["rounding"] == "twice"

    def constants() -> tuple[list[Expr], list[Expr], Expr, int]:
        bits = 31 - _live_shifts(node).astype(int64)
        folded = zero_point if abs(zero_point) << int(bits.max()) < 2**61 else 0
        addends = _even_and_odd(at, (1 << (bits - 1)) + 2**30 * twice + (folded << bits), data.lanes)
        factors = [each << 32 >> 32 for each in _even_and_odd(at, node.inputs[1].array, data.lanes)]
        return (
            factors,
            addends,
            at.constant((bits - 32).astype(int32)).spread(data.lanes),
            zero_point - folded,
        )

    factors, addends, shift, last_addend = at.per_channel((node, data.lanes), constants)
    pairs, high_words = data.bits_as(int64), []
    for half, factor, addend in zip((pairs << 32 >> 32, pairs >> 32), factors, addends, strict=True):
        total = half * factor + addend
        # Negative ties round down, which matters only if the clamp lets negative results through.
        if node.attrs["minimum"] < zero_point:
            total -= half & 2**31 if twice else (half.bits_as(np.uint64) >> 63).bits_as(int64)
        high_words.append(total.bits_as(int32))
    order = (lane + (data.lanes if lane % 2 else 1) for lane in range(data.lanes))
    scaled = high_words[0].shuffle(order, high_words[1]) >> shift
    return scaled + last_addend if last_addend else scaled


def _live_shifts(node: Node) -> Array:
    """With a multiplier of 0, any shift will do."""
    return np.where(node.inputs[1].array == 0, -1, node.inputs[2].array)


def _scale_byte(centred: Expr, multiplier: int, bits: int) -> Expr:
    """centred * multiplier / 2**bits with ties up, for the difference of two bytes and `bits` from 10 up."""
    # With the multiplier cut in two, both products fit 32 bits.
    cut = min(bits, 22)
    high, low = divmod(multiplier, 1 << cut)
    half_high, half_low = divmod(1 << (bits - 1), 1 << cut)
    total = centred * high + half_high if half_high else centred * high
    if low:
        total += (centred * low + half_low) >> cut
    return total >> (bits - cut) if bits > cut else total


@elementwise(ops.requantize)
def requantize(at: Site, node: Node, data: Expr, multiplier: Expr, shift: Expr) -> Expr:
    attrs, (_, multipliers, shifts) = node.attrs, node.inputs
    narrowing, zero_point = (attrs["dtype"], attrs["minimum"], attrs["maximum"]), attrs["zero_point"]
    centred = data if data.dtype == int64 else data.cast(int32)
    if attrs["input_zero_point"]:
        centred -= attrs["input_zero_point"]
    if multipliers.is_constant and shifts.is_constant and data.dtype != int64 and abs(zero_point) < 2**16:
        in_pairs = data.lanes % 2 == 0 and (multipliers.type.size == 1 or getattr(at.channel, "step", 0) == 1)
        if in_pairs and _live_shifts(node).max() < 0:
            return saturate(_scale_down(at, node, centred), *narrowing)
        rescales_bytes = data.dtype.itemsize == 1 and attrs["rounding"] == "twice" and not shifts.shape
        if rescales_bytes and 0 <= shifts.array <= 21:
            scaled = _scale_byte(centred, int(multipliers.array), 31 - int(shifts.array))
            return saturate(scaled + zero_point, *narrowing)
    scaled = _ROUNDINGS[attrs["rounding"]](centred.cast(int64), multiplier.cast(int64), shift.cast(int64))
    return clamp(scaled + zero_point, attrs["minimum"], attrs["maximum"]).cast(attrs["dtype"])


@elementwise(ops.quantized_add)
def quantized_add(at: Site, node: Node, left: Expr, right: Expr) -> Expr:
    attrs = node.attrs
    bits = 31 - attrs["left_shift"]

    def scaled(operand: Expr, zero_point: int, multiplier: int, shift: int) -> Expr:
        centred = operand.cast(int32) - zero_point
        if operand.dtype.itemsize == 1:
            return fixed_point.rounding_shift(_scale_byte(centred, multiplier, bits), min(-shift, 30))
        product = (centred.cast(int64) * multiplier + (1 << (bits - 1))) >> bits
        return fixed_point.rounding_shift(product, -shift).cast(int32)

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
