"""For each operator, how to make a node of it that gives a wished result."""

import itertools
from collections.abc import Callable
from inspect import Parameter
from typing import Any

import numpy as np

from byoc import ops
from byoc.errors import GraphError
from byoc.explore.check.data import Stretch, fractions, noise, start_of
from byoc.explore.check.slots import Slot, Wish
from byoc.ir import Quantization, Shape, float32, int32, int64
from byoc.ops import Op, Tensor, layers
from byoc.ops.fixed_point import INT32_MAX, quantize_multiplier
from byoc.ops.probability import exponential_table
from byoc.ops.rules import limits
from byoc.ops.window import Window

_BIAS_BITS = 17
"""A larger bias than real layers have would drown the sums, and their errors with them."""


def make_node(slot: Slot) -> Tensor:
    return _RECIPES.get(slot.op, _elementwise)(slot)


def _broadcast_shapes(slot: Slot) -> tuple[Shape, Shape]:
    shape = slot.shape
    second = {
        "channels": shape[-1:],
        "scalar": (),
        "images": tuple(1 if 0 < axis < len(shape) - 1 else extent for axis, extent in enumerate(shape)),
        "pixels": (*shape[:-1], 1),
    }
    return shape[-1:] if slot["broadcast"] == "first" else shape, second.get(slot["broadcast"], shape)


def _two_operands(slot: Slot, dtype: Any) -> tuple[Tensor, Tensor]:
    first_shape, second_shape = _broadcast_shapes(slot)
    first = slot.operand(0, first_shape, dtype)
    return first, slot.second(second_shape, first.dtype)


def _elementwise(slot: Slot) -> Tensor:
    """Also the guess for an operator with no recipe: operands like the result, and default attributes."""
    parameters = slot.op.signature.parameters.values()
    needed = [
        each for each in parameters if each.kind != Parameter.KEYWORD_ONLY and each.default is Parameter.empty
    ]
    count = max(len(needed), len(slot.part.operands))
    if count == 1:
        return slot.apply(slot.operand(0, slot.shape, slot.dtype))
    first, second = _two_operands(slot, slot.dtype)
    return slot.apply(first, second, *(slot.operand(at, slot.shape, first.dtype) for at in range(2, count)))


def _bias_add(slot: Slot) -> Tensor:
    data = slot.operand(0, slot.shape, slot.dtype)
    channels = Stretch(data.shape[-1], start_of(slot.shape[-1]))
    most_bits = _BIAS_BITS if slot.maker.builder.nodes[-1:] and not data.value.name else 48
    return slot.apply(data, slot.operand(1, (channels,), data.dtype, constant=True, most_bits=most_bits))


def _bounds(slot: Slot, dtype: np.dtype, middle: float) -> dict[str, Any]:
    if not slot["clamp"]:
        return {}
    (low, high), rng = (-6, 6) if dtype.kind == "f" else limits(dtype), slot.rng("bounds")
    # The first pair is that of a ReLU.
    below, above = rng.choice([(0, high - low), (rng.randint(1, 60), rng.randint(1, 60)), (0, 100)])
    return {"minimum": int(max(low, middle - below)), "maximum": int(min(high, middle + above))}


def _clamp(slot: Slot) -> Tensor:
    data = slot.operand(0, slot.shape, slot.dtype)
    middle = slot.rng("middle").randint(0, 3) + (128 * slot["negative"] if data.dtype == np.uint8 else 0)
    return slot.apply(data, **_bounds(slot, data.dtype, middle))


def _window(slot: Slot, channels: int, dilation: tuple[int, int] = (1, 1)) -> tuple[Window, Shape]:
    """A window, and the shape of the input from which it makes the wished result."""
    if len(slot.shape) != 4:
        raise GraphError("a window needs rank 4")
    bare, rng = Window(slot.pair("kernel"), slot.pair("stride"), dilation), slot.rng("window")
    paddings, extents = [], []
    for axis, outputs in enumerate(slot.shape[1:3]):
        reach, stride = bare.reach(axis), bare.stride[axis]
        spare, share = int(rng.random() * stride), rng.random()
        covered = (outputs - 1) * stride + reach
        total = 0 if slot["padding"] == "valid" else max(reach - 1 - spare, 0)
        before = int(share * (total + 1)) if slot["padding"] == "uneven" else total // 2
        paddings.append((before, total - before))
        extents.append(Stretch(covered - total + (0 if total else spare), start_of(outputs) * stride))
    window = Window(bare.size, bare.stride, dilation, (paddings[0], paddings[1]))
    return window, (slot.shape[0], *extents, channels)


def _products(slot: Slot, data_shape: Shape, weight_shape: Shape, channel_axis: int, **attrs: Any) -> Tensor:
    data, channels = slot.operand(0, data_shape, slot["data"]), weight_shape[channel_axis]
    natural = data.dtype if data.dtype.itemsize != 2 else "int8"
    dtype = np.dtype(natural if slot["weights"] == "data" else slot["weights"])
    wishes: dict[str, Any] = {}
    if dtype == float32:
        # The rounding errors of long sums must stay within the tolerance, as they do in real layers.
        drawn = slot.maker.draw(Wish(weight_shape, dtype), slot.place)
        wishes["array"] = drawn * np.float32(channels / drawn.size / 24)
    elif slot.op.whole and slot["per_channel"]:
        scales = 0.01 + 0.005 * fractions(slot.rng("scales"), (channels,))
        wishes["quant"] = Quantization(scales, 0, channel_axis)
    weights = slot.second(weight_shape, dtype, usually_constant=True, **wishes)
    if not slot.op.whole:
        attrs["data_zero_point"] = slot.zero_point("zero_point", data.dtype)
        attrs["weight_zero_point"] = slot.zero_point("weight_zero_point", weights.dtype)
        return slot.apply(data, weights, **attrs)
    if len(slot.part.operands) == 2 and not slot.part.more_operands:
        return slot.apply(data, weights, **attrs)
    quant = data.type.quant and Quantization(np.multiply(weights.quant.scales, data.quant.scale), 0, 0)
    bias_type = {1: int32, 2: int64, 4: float32}[data.dtype.itemsize]
    bias = slot.operand(2, (channels,), bias_type, constant=True, quant=quant, most_bits=_BIAS_BITS)
    return slot.apply(data, weights, bias, **attrs)


def _convolution(slot: Slot) -> Tensor:
    groups, channels = slot["groups"], slot.shape[-1]
    channels = channels if channels % groups == 0 else channels * groups
    if slot.op in (ops.depthwise_conv2d, layers.depthwise):
        inputs = Stretch(channels // groups, start_of(channels) // groups)
        window, data = _window(slot, inputs, slot.pair("dilation"))
        weights, channel_axis = (1, *window.size, channels), 3
    else:
        depth = slot.maker.size("depth")
        window, data = _window(slot, Stretch(depth * groups, start_of(depth)), slot.pair("dilation"))
        weights, channel_axis = (channels, *window.size, depth), 0
    attrs = {"stride": window.stride, "dilation": window.dilation, "padding": window.padding}
    return _products(slot, data, weights, channel_axis, **attrs)


def _dense(slot: Slot) -> Tensor:
    depth = slot.maker.size("depth")
    return _products(slot, (*slot.shape[:-1], depth), (slot.shape[-1], depth), 0)


def _zero_points(slot: Slot, left: Tensor, right: Tensor) -> tuple[int, int]:
    return slot.zero_point("zero_point", left.dtype), slot.zero_point("weight_zero_point", right.dtype)


def _matmul(slot: Slot) -> Tensor:
    *batch, rows, columns = slot.shape if slot.shape[1:] else (1, *slot.shape)
    depth, is_stored = slot.maker.size("depth"), slot.op is ops.quantized_matmul
    turn_left, turn_right = (slot["transpose"] in (side, "both") for side in ("left", "right"))
    left_shape = (*batch, depth, rows) if turn_left else (*batch, rows, depth)
    left = slot.operand(0, left_shape, slot["data"] if is_stored else slot.dtype)
    matrix = (columns, depth) if turn_right else (depth, columns)
    right = slot.second((*batch, *matrix) if slot["broadcast"] == "none" else matrix, left.dtype)
    attrs = {"zero_points": _zero_points(slot, left, right)} if is_stored else {}
    return slot.apply(left, right, transpose_left=turn_left, transpose_right=turn_right, **attrs)


def _quantized_multiply(slot: Slot) -> Tensor:
    left, right = _two_operands(slot, slot["data"])
    return slot.apply(left, right, zero_points=_zero_points(slot, left, right))


def _quantized_add(slot: Slot) -> Tensor:
    """With the multipliers that TFLite derives: exactly a half for the input of the larger scale."""
    (left, right), rng = _two_operands(slot, slot["data"]), slot.rng("scales")
    other = 2.0 ** -rng.randint(1, 3) if slot["ties"] else rng.uniform(0.05, 0.5)
    multipliers, shifts = quantize_multiplier(rng.sample([0.5, other], 2))
    return slot.apply(
        left,
        right,
        zero_points=_zero_points(slot, left, right),
        multipliers=tuple(multipliers.tolist()),
        shifts=tuple(shifts.tolist()),
        left_shift=20 if left.dtype.itemsize == 1 else 15,
    )


def _pool(slot: Slot) -> Tensor:
    window, shape = _window(slot, slot.shape[-1])
    return slot.apply(
        slot.operand(0, shape, slot["data"]), size=window.size, stride=window.stride, padding=window.padding
    )


def _reduction(slot: Slot) -> Tensor:
    """The case's sizes are those of the input here, since the result has lost some axes."""
    data = slot.operand(
        0, (*map(slot.maker.size, ("batch", "height", "width")), slot.shape[-1]), slot["data"]
    )
    axes = {"pixels": (1, 2), "channels": (3,), "width": (2,), "all": (0, 1, 2, 3), "apart": (1, 3)}
    attrs = {"zero_point": slot.zero_point("zero_point", data.dtype)} if slot.op is ops.reduce_sum else {}
    keepdims = len(slot.shape) == 4 or slot["axes"] == "all"
    return slot.apply(data, axes=axes[slot["axes"]], keepdims=keepdims, **attrs)


def _output_dtype(slot: Slot) -> np.dtype:
    return np.dtype(slot["data"] if slot["output"] == "data" else slot["output"])


def _requantize(slot: Slot) -> Tensor:
    sums, dtype = slot.operand(0, slot.shape, slot.dtype), _output_dtype(slot)
    if "f" in (sums.dtype.kind, dtype.kind):
        raise GraphError("requantize takes and gives integers")
    input_zero_point = slot.zero_point("zero_point", sums.dtype)
    zero_point = slot.zero_point("output_zero_point", dtype)
    array = slot.array(sums)
    greatest = max(int(array.max()) - input_zero_point, input_zero_point - int(array.min()), 1)
    if (shift := slot["shift"]) == "fitted":
        # The greatest sum comes to most of the range, or well past it.
        shift = (min(limits(dtype)[1], 2**20).bit_length() - greatest.bit_length()) + 2 * slot["saturate"]
        shift = min(max(shift, -31), 6 if slot["saturate"] else 0)
    if shift > 0 and greatest << shift > INT32_MAX:
        raise GraphError("a real layer never shifts its sums out of int32")
    slot.maker.numbers["shift"] = np.int8(shift)

    channels = (Stretch(sums.shape[-1], start_of(slot.shape[-1])),) if slot["per_channel"] else ()
    bits = noise(slot.rng("multipliers"), channels)
    multipliers = 2**30 + (0 * bits if slot["ties"] else bits >> 34 & (2**30 - 1))
    # The first channel has the case's own shift, and the others have up to two bits more.
    is_later = np.arange(channels[0]) + start_of(channels[0]) > 0 if channels else False
    shifts = np.maximum(shift - (bits >> 20 & 255) % 3 * is_later, -31)
    return slot.apply(
        sums,
        slot.table(1, np.asarray(multipliers, int32)),
        slot.table(2, np.asarray(shifts, int32)),
        dtype=dtype,
        rounding="coarse" if sums.dtype == int64 else slot["rounding"],
        input_zero_point=input_zero_point,
        zero_point=zero_point,
        **_bounds(slot, dtype, zero_point),
    )


def _quantize(slot: Slot) -> Tensor:
    dtype, scale = _output_dtype(slot), 2.0**-5 if slot["ties"] else 0.03
    zero_point = slot.zero_point("output_zero_point", dtype)
    if slot.op.whole:
        data = slot.operand(0, slot.shape, slot["data"])
        return slot.apply(data, dtype=dtype, output=Quantization(scale, zero_point))
    return slot.apply(slot.operand(0, slot.shape, float32), dtype=dtype, scale=scale, zero_point=zero_point)


def _dequantize(slot: Slot) -> Tensor:
    data = slot.operand(0, slot.shape, slot["data"])
    return slot.apply(data, scale=0.03, zero_point=slot.zero_point("zero_point", data.dtype))


def _softmax(slot: Slot) -> Tensor:
    data = slot.operand(0, slot.shape, slot["data"])
    return slot.apply(data, slot.table(1, exponential_table(slot.rng("step").uniform(0.02, 0.2))))


def _bounded(slot: Slot) -> Tensor:
    """A whole operator whose results span 0 to 1, or -1 to 1. Model files always give it the same scale."""
    data = slot.operand(0, slot.shape, slot["data"])
    if data.type.quant is None:
        return slot.apply(data)
    low, high = limits(data.dtype)
    zero_point = (low + high + 1) // 2 if slot.op is layers.tanh or data.dtype.itemsize == 2 else low
    return slot.apply(data, output=Quantization(1 / (high + 1 - zero_point), zero_point))


def _lookup(slot: Slot) -> Tensor:
    data = slot.operand(0, slot.shape, slot["data"])
    if data.dtype.itemsize > 2:
        raise GraphError("a table is for 8 or 16 bits")
    entries = noise(slot.rng("table"), (256**data.dtype.itemsize,)) >> 32
    return slot.apply(data, slot.table(1, entries.astype(_output_dtype(slot))))


def _axis(slot: Slot) -> int:
    return len(slot.shape) - 1 - slot["layout"] % len(slot.shape)


def _with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _pad(slot: Slot) -> Tensor:
    """The height and width are padded, and in some layouts the other axes too."""
    rng, rank = slot.rng("widths"), len(slot.shape)
    axes = range(rank) if rank < 4 or slot["layout"] % 4 == 3 else (1, 2)
    widths = tuple((rng.randint(0, 2), rng.randint(0, 2)) if at in axes else (0, 0) for at in range(rank))
    data = slot.operand(0, slot.shape, slot.dtype)
    attrs = {} if slot.op.whole else {"value": slot.zero_point("zero_point", data.dtype)}
    return slot.apply(data, widths=widths, **attrs)


def _reshape(slot: Slot) -> Tensor:
    data = slot.operand(0, slot.shape[::-1] if slot["layout"] % 2 else (1, *slot.shape), slot.dtype)
    return slot.apply(data, shape=tuple(map(int, slot.shape)))


def _transpose(slot: Slot) -> Tensor:
    orders = list(itertools.permutations(range(len(slot.shape))))
    axes = orders[(slot["layout"] + 1) % len(orders)]
    shape = tuple(slot.shape[axes.index(axis)] for axis in range(len(axes)))
    return slot.apply(slot.operand(0, shape, slot.dtype), axes=axes)


def _slice(slot: Slot) -> Tensor:
    axis, rng, rank = _axis(slot), slot.rng("slice"), len(slot.shape)
    step, before, after = (1, 2, -1, 3, 1, -2)[slot["layout"] // 4], rng.randint(0, 3), rng.randint(0, 3)
    span = (slot.shape[axis] - 1) * abs(step)
    data = slot.operand(0, _with_extent(slot.shape, axis, before + span + 1 + after), slot.dtype)
    starts = _with_extent((0,) * rank, axis, before + (span if step < 0 else 0))
    steps = _with_extent((1,) * rank, axis, step)
    return slot.apply(data, starts=starts, steps=steps, shape=tuple(map(int, slot.shape)))


def _concatenate(slot: Slot) -> Tensor:
    """The first part has the wished shape, and short parts follow it."""
    axis, rng, listed = _axis(slot), slot.rng("parts"), len(slot.part.operands)
    count = max(listed, 2 + slot["layout"] // 8) if slot.part.more_operands else listed
    first = slot.operand(0, slot.shape, slot.dtype)
    shapes = [_with_extent(first.shape, axis, rng.choice([1, 2, 3, 8])) for _ in range(1, count)]
    others = [slot.operand(index, shape, first.dtype) for index, shape in enumerate(shapes, 1)]
    return slot.apply(first, *others, axis=axis)


def _gather(slot: Slot) -> Tensor:
    axis = _axis(slot)
    extent = slot.shape[axis] // 2 + 2
    data = slot.operand(0, _with_extent(slot.shape, axis, extent), slot.dtype)
    indices = (noise(slot.rng("indices"), (slot.shape[axis],)) >> 32) % extent
    return slot.apply(data, slot.table(1, indices.astype(int32)), axis=axis)


def _broadcast(slot: Slot) -> Tensor:
    shape = tuple(1 if (slot["layout"] + 1) >> at & 1 else extent for at, extent in enumerate(slot.shape))
    return slot.apply(slot.operand(0, shape, slot.dtype), shape=tuple(map(int, slot.shape)))


def _resize(slot: Slot) -> Tensor:
    if len(slot.shape) != 4:
        raise GraphError("a resize needs rank 4")
    factor, mode = (2, 4, 3, 8)[slot["layout"] % 4], slot["layout"] // 4 % 3
    sides = [-(-side // factor) for side in slot.shape[1:3]]
    data = slot.operand(0, (slot.shape[0], *sides, slot.shape[3]), slot["data"])
    size = tuple((side - 1) * factor + 1 if mode == 2 else side * factor for side in sides)
    return slot.apply(data, size=size, half_pixel_centers=mode == 1, align_corners=mode == 2)


_OPERATORS: dict[Callable[[Slot], Tensor], tuple[Op, ...]] = {
    _bias_add: (ops.bias_add,),
    _bounded: (layers.logistic, layers.softmax, layers.tanh),
    _broadcast: (ops.broadcast,),
    _clamp: (ops.clamp,),
    _concatenate: (ops.concatenate, layers.concatenate),
    _convolution: (ops.conv2d, ops.depthwise_conv2d, layers.convolution, layers.depthwise),
    _dense: (ops.dense, layers.fully_connected),
    _dequantize: (ops.dequantize,),
    _gather: (ops.gather, layers.gather),
    _lookup: (ops.lookup,),
    _matmul: (ops.matmul, ops.quantized_matmul, layers.batch_matmul),
    _pad: (ops.pad, layers.pad),
    _pool: (ops.average_pool, ops.max_pool, layers.average_pool, layers.max_pool),
    _quantize: (ops.quantize, layers.quantize),
    _quantized_add: (ops.quantized_add,),
    _quantized_multiply: (ops.quantized_multiply,),
    _reduction: (ops.reduce_max, ops.reduce_min, ops.reduce_sum, layers.mean, layers.total),
    _requantize: (ops.requantize,),
    _reshape: (ops.reshape,),
    _resize: (ops.resize_bilinear, layers.resize_nearest),
    _slice: (ops.strided_slice,),
    _softmax: (ops.quantized_softmax,),
    _transpose: (ops.transpose,),
    lambda slot: slot.apply(slot.operand(0, slot.shape, slot.dtype), dtype=_output_dtype(slot)): (ops.cast,),
    lambda slot: slot.apply(slot.operand(0, slot.shape, slot.dtype), alpha=0.1): (layers.leaky_relu,),
}
_RECIPES = {op: recipe for recipe, operators in _OPERATORS.items() for op in operators}
