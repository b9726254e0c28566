"""A region as operations of one form: a window slides over an NHWC tensor, and each sum is requantized."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from byoc import ops
from byoc.accelerators.npu.boxes import Box, Size, ceil_div
from byoc.accelerators.npu.isa import Mode, Scale
from byoc.backend import Match, Region, Window, fold_bias, span
from byoc.ir import Array, Shape, Value, int8

POINT = Window((1, 1))


class View(NamedTuple):
    """A tensor's bytes as a batch of images. A reshape is only another view."""

    storage: Value
    batch: int
    size: Size

    @classmethod
    def of(cls, storage: Value, shape: Shape) -> "View":
        *batch, height, width, channels = (1, 1, 1, *shape)
        return cls(storage, math.prod(batch), (height, width, channels))


def scale(multiplier: int, shift: int, rounding: str, left_shift: int = 0) -> Scale:
    """The factor multiplier * 2**(shift - 31), as the requantizer takes it."""
    if rounding == "once":
        return Scale(multiplier, left_shift, 31 - shift, round_once=True)
    return Scale(multiplier, left_shift + max(shift, 0), 31 - min(shift, 0))


def reciprocal(count: int) -> Scale:
    """Rounded up, so that a tie stays one."""
    bits = 30 + (count - 1).bit_length()
    return Scale(ceil_div(1 << bits, count), 0, bits, round_once=True)


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    inputs: tuple[View, ...]
    output: View
    mode: Mode = Mode.LANEWISE
    window: Window = POINT
    weights: Array | None = None
    """uint8 [outputs, height, width, inputs of a group]. None stands for ones."""
    biases: Array = field(default_factory=lambda: np.zeros(1, np.int32))
    scales: tuple[Scale, ...] | None = (reciprocal(1),)
    """Like the biases, one for all channels or one each. None divides by the pixels in the window."""
    input_scales: tuple[Scale, ...] = ()
    """Of an add."""
    zero_points: tuple[int, ...] = (0,)
    """Of the inputs."""
    weight_zero_point: int = 0
    output_zero_point: int = 0
    bounds: tuple[int, int] = (0, 255)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The fields that all its compute commands share."""
        is_signed = self.inputs[0].storage.dtype == int8
        settings: dict[str, Any] = {
            "mode": self.mode,
            "signed_input": is_signed,
            "padding": self.zero_points[0] + 128 * is_signed,
            "weight_zero_point": self.weight_zero_point,
            "minimum": self.bounds[0] - self.output_zero_point,
            "maximum": self.bounds[1] - self.output_zero_point,
            "output_zero_point": self.output_zero_point % 256,
        }
        if self.mode is Mode.ADD:
            settings["addend_bias"] = -self.zero_points[1] - 128 * is_signed
            settings["input_scale"], settings["addend_scale"] = self.input_scales
        return settings

    @cached_property
    def folded_biases(self) -> Array:
        """The MACs take inputs with their zero point still in."""
        # A window of ones weighs as much as one weight of its area.
        weights = np.array([[math.prod(self.window.size)]]) if self.weights is None else self.weights
        return fold_bias(weights, self.biases, self.settings["padding"], self.weight_zero_point)

    @property
    def is_grouped(self) -> bool:
        """Whether a dot product's outputs read different input channels."""
        depth = self.inputs[0].size[2]
        return self.mode is Mode.DOT and self.weights is not None and self.weights.shape[3] != depth

    def kernel(self, outputs: range) -> Box:
        """The taps and input channels that some output channels sum over."""
        if self.mode is Mode.DOT and self.weights is not None:
            depth = self.weights.shape[3]
            per_group = self.output.size[2] * depth // self.inputs[0].size[2]
            outputs = range(outputs.start // per_group * depth, ceil_div(outputs.stop, per_group) * depth)
        return Box(range(self.window.size[0]), range(self.window.size[1]), outputs)

    def origin(self, axis: int, output: int, tap: int) -> int:
        """The row or column of the input that one tap of one output reads. It may be padding."""
        window = self.window
        return output * window.stride[axis] + tap * window.dilation[axis] - window.padding[axis][0]

    def reads(self, axis: int, outputs: range, taps: range | None = None) -> range:
        """The rows, columns or channels of the input that some outputs read, through some of their taps."""
        if axis == 2:
            return self.kernel(outputs).channels if taps is None else taps
        window = self.window
        if taps is not None:
            before = -self.origin(axis, 0, taps.start)
            window = replace(window, size=(len(taps),) * 2, padding=((before, 0),) * 2)
        inputs = span(window, axis, self.inputs[0].size[axis], outputs.start, outputs.stop).inputs
        return range(inputs.start, inputs.stop if outputs else inputs.start)

    def needs(self, outputs: Box, kernel: Box) -> Box:
        return Box(*(self.reads(axis, outputs[axis], kernel[axis]) for axis in range(3)))


class Lowered(NamedTuple):
    layers: list[Operation]
    outputs: list[Value]
    """The storage of each of the region's outputs."""


def lower(region: Region) -> Lowered:
    aliases: dict[Value, Value] = {}
    # Each output needs bytes of its own, which a layer writes.
    spoken_for = {*region.inputs, *region.constants, *region.outputs}
    layers = []
    for match in region.matches:
        data = aliases.get(match["data"], match["data"])
        is_output = region.is_output(match.output)
        if match.root.op is ops.reshape and not (is_output and data in spoken_for):
            aliases[match.output] = data
            spoken_for |= {data} if is_output else set()
        else:
            layers.append(_layer(match, aliases))
    return Lowered(layers, [aliases.get(output, output) for output in region.outputs])


def _layer(match: Match, aliases: dict[Value, Value]) -> Operation:
    """A copy, which the match's nodes then refine one by one."""
    operands = [match[name] for name in ("data", "addend") if name in match]
    limits = np.iinfo(match.output.dtype)
    shape = match.output.shape if match.root.op is ops.reshape else operands[0].shape
    layer = Operation(
        match.layer,
        tuple(View.of(aliases.get(operand, operand), shape) for operand in operands),
        View.of(match.output, match.output.shape),
        bounds=(limits.min, limits.max),
    )
    for node in match.nodes:
        layer = _REFINEMENTS[node.op](layer, match, **node.attrs)
    return layer


def _products(
    layer: Operation, match: Match, data_zero_point: int, weight_zero_point: int, **_: Any
) -> Operation:
    node, weights = match.nodes[0], match["weights"].array
    if weights.dtype == int8:
        weights, weight_zero_point = weights.view(np.uint8) ^ 0x80, weight_zero_point + 128
    layer = replace(layer, zero_points=(data_zero_point,), weight_zero_point=weight_zero_point)
    if node.op is ops.dense:
        return replace(layer, mode=Mode.DOT, weights=weights[:, None, None])
    if node.op is ops.depthwise_conv2d:
        weights = weights.transpose(3, 1, 2, 0)
    lanewise = weights.shape[3] == 1 and len(weights) == match["data"].shape[3]
    return replace(
        layer, mode=Mode.LANEWISE if lanewise else Mode.DOT, window=Window.of(node), weights=weights
    )


def _requantize(
    layer: Operation, match: Match, rounding: str, input_zero_point: int, zero_point: int, **attrs: Any
) -> Operation:
    factors = zip(
        match["multiplier"].array.ravel().tolist(), match["shift"].array.ravel().tolist(), strict=True
    )
    scales = tuple(scale(multiplier, shift, rounding) for multiplier, shift in factors)
    if len(scales) > 1 and layer.weights is None:
        layer = replace(layer, weights=np.ones((len(scales), 1, 1, 1), np.uint8))
    layer = replace(layer, scales=scales, biases=layer.biases - np.int32(input_zero_point))
    return replace(layer, output_zero_point=zero_point, bounds=(attrs["minimum"], attrs["maximum"]))


def _add(
    layer: Operation, _: Match, zero_points: Any, multipliers: Any, shifts: Any, left_shift: int
) -> Operation:
    factors = zip(multipliers, shifts, strict=True)
    scales = tuple(scale(multiplier, shift, "twice", left_shift) for multiplier, shift in factors)
    return replace(layer, mode=Mode.ADD, zero_points=zero_points, input_scales=scales)


def _sum(layer: Operation, match: Match, axes: tuple[int, ...], zero_point: int, **_: Any) -> Operation:
    """The last of the axes becomes the width. Any others become the height, as in a global pool."""
    shape, first, last = match["data"].shape, min(axes), max(axes)
    outer, inner = math.prod(shape[:first]), math.prod(shape[last + 1 :])
    size = math.prod(shape[first:last]), shape[last]
    batch, rows = (1, outer) if first == last else (outer, 1)
    data = View(layer.inputs[0].storage, batch, (rows * size[0], size[1], inner))
    output = View(match.output, batch, (rows, 1, inner))
    return replace(layer, inputs=(data,), output=output, window=Window(size), zero_points=(zero_point,))


def _max_pool(layer: Operation, match: Match, **_: Any) -> Operation:
    # Counted from the least value, padding is 0 and never wins.
    least = np.iinfo(match.output.dtype).min
    layer = replace(layer, mode=Mode.MAX, window=Window.of(match.nodes[0]))
    return replace(layer, zero_points=(least,), output_zero_point=least)


def _pad(layer: Operation, _: Match, widths: Any, value: int) -> Operation:
    layer = replace(layer, window=Window((1, 1), padding=widths[1:3]))
    return replace(layer, zero_points=(int(value),), output_zero_point=int(value))


_REFINEMENTS: dict[Any, Any] = {
    ops.conv2d: _products,
    ops.depthwise_conv2d: _products,
    ops.dense: _products,
    ops.bias_add: lambda layer, match: replace(layer, biases=match["bias"].array),
    ops.requantize: _requantize,
    ops.quantized_add: _add,
    ops.reduce_sum: _sum,
    ops.max_pool: _max_pool,
    ops.average_pool: lambda layer, match, **_: replace(layer, window=Window.of(match.nodes[0]), scales=None),
    ops.clamp: lambda layer, _, minimum, maximum: replace(layer, bounds=(minimum, maximum)),
    ops.pad: _pad,
    ops.reshape: lambda layer, *_, **__: layer,
}
