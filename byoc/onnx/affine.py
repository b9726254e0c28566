"""Recognize float arithmetic that scales and shifts each channel, as a batch norm does."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from byoc.ir import Array, Node, float32
from byoc.onnx.building import LONGEST_LOOK_BACK, builder_of, moved_axis, reshaped
from byoc.ops import Tensor, layers


@dataclass(frozen=True)
class Affine:
    """source * gains + offsets, where both are vectors that run along one axis of the source."""

    source: Tensor
    axis: int
    gains: Array
    offsets: Array

    def as_depthwise(self, weights: Tensor) -> Tensor:
        """The same result from a 1x1 depthwise layer, whose `weights` hold the gains."""
        rows = moved_axis(self.source, self.axis, -1)
        *outer, channels = rows.shape
        pixels = reshaped(rows, math.prod(outer[:1]), -1, math.prod(outer[1:][-1:]), channels)
        result = layers.depthwise(pixels, weights, self.offsets.astype(float32))
        return moved_axis(reshaped(result, *rows.shape), -1, self.axis)


def find(result: Tensor, is_source: Callable[[Tensor], bool]) -> Affine | None:
    """A result, before any activation of its last layer, as such a function of the nearest source."""
    builder, tensor = builder_of(result), result
    gains, offsets = np.ones(()), np.zeros(())
    for depth in range(LONGEST_LOOK_BACK):
        node = builder.producers.get(tensor.value)
        if node is None or (step := _step(node)) is None or (depth and node.attrs["activation"] != "none"):
            return None
        gains, offsets = gains * step[0], gains * step[1] + offsets
        tensor = Tensor(builder, next(value for value in node.inputs if not value.is_constant))
        if is_source(tensor):
            return _along_one_axis(tensor, gains, offsets) if tensor.shape == result.shape else None
    return None


def _step(node: Node) -> tuple[Array | int, Array | int] | None:
    """The gain and the offset that a layer with one constant operand applies to its other one."""
    constants = [value.array for value in node.inputs if value.is_constant]
    if len(constants) != 1 or len(node.inputs) != 2:
        return None
    constant, is_second = constants[0].astype(np.float64), node.inputs[1].is_constant
    if node.op is layers.add:
        return 1, constant
    if node.op is layers.subtract:
        return (1, -constant) if is_second else (-1, constant)
    if node.op is layers.multiply:
        return constant, 0
    return (1 / constant, 0) if node.op is layers.divide and is_second else None


def _along_one_axis(source: Tensor, gains: Array, offsets: Array) -> Affine | None:
    gains, offsets = np.broadcast_arrays(gains, offsets)
    axes = [axis for axis in range(-gains.ndim, 0) if gains.shape[axis] > 1] or [-1]
    if len(axes) > 1 or not source.shape or not np.isfinite([gains, offsets]).all():
        return None
    return Affine(source, axes[0], *(np.resize(each, source.shape[axes[0]]) for each in (gains, offsets)))
