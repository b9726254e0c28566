"""Changes of scale."""

from collections.abc import Callable

import numpy as np

from byoc import ops
from byoc.cpu.emit import fixed_point, mathlib
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.expr import Expr, clamp, maximum, minimum, varying, where
from byoc.cpu.emit.registry import Site, elementwise
from byoc.cpu.emit.shuffles import pack_saturated
from byoc.cpu.lowerings.arithmetic import bounded
from byoc.cpu.lowerings.float_scaling import Terms, find_terms, scale_in_floats
from byoc.ir import Array, Node, float32, int16, int32, int64
from byoc.ops.rules import limits

_ROUNDINGS = {
    "twice": fixed_point.scale_twice,
    "once": fixed_point.scale_once,
    "coarse": fixed_point.scale_coarsely,
}


def saturate(
    at: Site, value: Expr, dtype: np.dtype, low: int, high: int, addend: int = 0, high_halves: bool = False
) -> Expr:
    """`value + addend`, clamped and narrowed. The sum must not overflow.

    With `high_halves`, the value is `value >> 16`.
    """
    packed = pack_saturated(at.k, value, dtype, addend, high_halves)
    if packed is not None:
        return _narrow_clamp(packed, low, high)
    value = value >> 16 if high_halves else value
    value = value + varying(addend, value) if addend else value
    if at.k.machine.isa.architecture == "riscv32":
        return _clamp_with_masks(value, dtype, low, high)
    if at.k.is_scalar:
        return bounded(value, low, high).cast(dtype)
    # Narrowing saturates for free, and the bounds that remain are cheaper on the narrow type.
    return _narrow_clamp(bounded(value, *limits(dtype)).cast(dtype), low, high)


def _narrow_clamp(value: Expr, low: int, high: int) -> Expr:
    """As `bounded`, for an activation's bounds, which move with the zero point."""
    least, greatest = limits(value.dtype)
    value = maximum(value, varying(low, value)) if low > least else value
    return minimum(value, varying(high, value)) if high < greatest else value


def _centred(value: Expr, zero_point: int) -> Expr:
    """As an int32. If LLVM knows that both terms are small, it multiplies their difference more cheaply."""
    return value.cast(int32) - varying(zero_point, value, int16 if abs(zero_point) < 2**15 else int32)


def _clamp_with_masks(value: Expr, dtype: np.dtype, low: int, high: int) -> Expr:
    """For a processor with no conditional move, where each bound would be a mispredicted branch."""
    above = (value - low) & -(value > low).cast(value.dtype)
    too_high = -(value > high).cast(value.dtype)
    if (low, high) == limits(dtype):
        return ((above | too_high) + low).cast(dtype)
    return ((above ^ ((above ^ (high - low)) & too_high)) + low).cast(dtype)


def _even_and_odd(at: Site, per_channel: Array, lanes: int) -> list[Expr]:
    """int64 constants for the even lanes and for the odd ones, each in one load."""
    values = per_channel.astype(int64).ravel()
    if values.size == 1:
        return [at.k.constant(values)[0].spread(lanes // 2)] * 2
    values = at.by_channel(values)
    evens, channel = values[::2], at.channel.first
    table = at.k.constant(np.concatenate([evens, values[1::2]]))
    starts = ((each & 1) * len(evens) + (each >> 1) for each in (channel, channel + 1))
    return [table.run([start], lanes // 2 // at.pixels).repeat(at.pixels) for start in starts]


def _scale_in_high_words(at: Site, node: Node, data: Expr) -> Expr:
    """Scale and add the zero point, as (data * multiplier + addend) >> bits.

    The sum's high word is all that is shifted. On vectors, even and odd lanes are multiplied apart, in place.
    """
    attrs, shifts = node.attrs, _live_shifts(node).astype(int64)
    zero_point, twice = attrs["zero_point"], attrs["rounding"] == "twice"
    # A factor from 1/2 up shifts its data left and rounds once. Its sum is doubled to reach the high word.
    large = shifts >= 0
    bits = 31 - np.minimum(shifts, 0)
    folded = 0 if large.any() or abs(zero_point) << int(bits.max()) >= 2**61 else zero_point

    scalar = at.k.is_scalar

    def halves(name: str, values: Callable[[], Array]) -> list[Expr]:
        def load() -> list[Expr]:
            return [at.constant(values()).cast(int64)] if scalar else _even_and_odd(at, values(), data.lanes)

        return at.per_channel((node, data.lanes, name), load)

    factors = halves("factors", lambda: node.inputs[1].array)
    addends = halves("addends", lambda: (1 << (bits - 1)) + 2**30 * (twice & ~large) + (folded << bits))
    if large.any():
        data <<= at.constant(np.maximum(shifts, 0).astype(int32))
    wide, totals = data.cast(int64) if scalar else data.bits_as(int64), []
    for side, half in enumerate([wide] if scalar else [wide << 32 >> 32, wide >> 32]):
        total = half * (factors[side] << 32 >> 32) + addends[side]
        # Negative ties round down, which matters only if the clamp lets negative results through.
        if attrs["minimum"] < zero_point and twice:
            total -= half & (halves("signs", lambda: 2**31 * ~large)[side] if large.any() else 2**31)
        elif attrs["minimum"] < zero_point:
            total -= (half.bits_as(np.uint64) >> 63).bits_as(int64)
        totals.append(total << halves("large", lambda: large)[side] if large.any() else total)
    if scalar:
        high_words = (totals[0] >> 32).cast(int32)
    else:
        order = (lane + (data.lanes if lane % 2 else 1) for lane in range(data.lanes))
        high_words = totals[0].bits_as(int32).shuffle(order, totals[1].bits_as(int32))
    shift = at.per_channel(
        (node, data.lanes, "shift"), lambda: at.constant((bits - 32 + large).astype(int32))
    )
    scaled = high_words >> shift
    if large.any():
        scaled = bounded(scaled, attrs["minimum"] - zero_point, attrs["maximum"] - zero_point)
    return scaled if folded == zero_point else scaled + zero_point


def _float_terms(k: KernelBuilder, node: Node) -> Terms | None:
    data, zero_point = node.inputs[0], node.attrs["input_zero_point"]
    low, high = (bound - zero_point for bound in k.bounds.get(data) or limits(data.dtype))
    wraps = np.min(low) < -(2**31) or np.max(high) >= 2**31
    return find_terms(node, *(limits(int32) if wraps else (low, high)))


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


@elementwise(ops.requantize, unread=2)
def requantize(at: Site, node: Node, data: Expr, *factor: Callable[[], Expr]) -> Expr:
    attrs, (_, multipliers, shifts) = node.attrs, node.inputs
    narrowing, zero_point = (attrs["dtype"], attrs["minimum"], attrs["maximum"]), attrs["zero_point"]
    centred = data if data.dtype == int64 else data.cast(int32)
    if attrs["input_zero_point"]:
        centred -= attrs["input_zero_point"]
    if multipliers.is_constant and shifts.is_constant and data.dtype != int64 and abs(zero_point) < 2**16:
        rescales_bytes = data.dtype.itemsize == 1 and attrs["rounding"] == "twice" and not shifts.shape
        if rescales_bytes and 0 <= shifts.array <= 21:
            scaled = _scale_byte(centred, int(multipliers.array), 31 - int(shifts.array))
            return saturate(at, scaled + varying(zero_point, scaled), *narrowing)
        if at.k.may_round_toward_zero and (terms := at.k.once(node, lambda: _float_terms(at.k, node))):
            return saturate(at, scale_in_floats(at, node, terms, centred), *narrowing, zero_point)
        in_pairs = data.lanes % 2 == 0 and (multipliers.type.size == 1 or getattr(at.channel, "step", 0) == 1)
        fits = attrs["rounding"] == "twice" or _live_shifts(node).max() < 0
        if fits and (in_pairs or at.k.is_scalar):
            return saturate(at, _scale_in_high_words(at, node, centred), *narrowing)
    scaled = _ROUNDINGS[attrs["rounding"]](centred.cast(int64), *(read().cast(int64) for read in factor))
    return clamp(scaled + zero_point, attrs["minimum"], attrs["maximum"]).cast(attrs["dtype"])


@elementwise(ops.quantized_add)
def quantized_add(at: Site, node: Node, left: Expr, right: Expr) -> Expr:
    attrs = node.attrs
    bits = 31 - attrs["left_shift"]

    def scaled(operand: Expr, zero_point: int, multiplier: int, shift: int) -> Expr:
        centred = _centred(operand, zero_point)
        if operand.dtype.itemsize == 1:
            return fixed_point.rounding_shift(_scale_byte(centred, multiplier, bits), min(-shift, 30))
        product = (centred.cast(int64) * multiplier + (1 << (bits - 1))) >> bits
        return fixed_point.rounding_shift(product, -shift).cast(int32)

    first, second = map(scaled, (left, right), attrs["zero_points"], attrs["multipliers"], attrs["shifts"])
    return first + second


@elementwise(ops.quantized_multiply)
def quantized_multiply(at: Site, node: Node, left: Expr, right: Expr) -> Expr:
    first, second = node.attrs["zero_points"]
    return _centred(left, first) * _centred(right, second)


@elementwise(ops.quantize)
def quantize(at: Site, node: Node, data: Expr) -> Expr:
    dtype, zero_point = node.attrs["dtype"], node.attrs["zero_point"]
    steps = data / node.attrs["scale"]
    steps = clamp(where(steps == steps, steps, 0.0), -(2.0**17), 2.0**17)
    # Adding the float just below 1/2 and cutting rounds ties away, and nothing else up.
    rounded = (steps + mathlib.copysign(np.nextafter(np.float32(0.5), np.float32(0)), steps)).cast(int32)
    return saturate(at, rounded + zero_point, dtype, *limits(dtype))


@elementwise(ops.dequantize)
def dequantize(at: Site, node: Node, data: Expr) -> Expr:
    return (data.cast(int32) - node.attrs["zero_point"]).cast(float32) * node.attrs["scale"]
