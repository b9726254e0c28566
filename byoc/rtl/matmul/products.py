"""Convolutions, dense layers and batched products, each seen as a stack of matrix products."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from byoc import ops
from byoc.backend import Window
from byoc.ir import Array, Node
from byoc.rtl.matmul.tile import TileFormat

OPERATORS = (ops.conv2d, ops.depthwise_conv2d, ops.dense, ops.quantized_matmul)


@dataclass(frozen=True)
class Matrices:
    """A stack of matrices [groups, lines, depth], as a view that is never written out whole.

    A line is a row of the data or a column of the weights. The view's first `group_axes` axes number the
    groups, its next `line_axes` number the lines, and the rest make up the depth.
    """

    view: Array
    group_axes: int = 1
    line_axes: int = 1

    @property
    def shape(self) -> tuple[int, int, int]:
        shape, lines, depth = self.view.shape, self.group_axes, self.group_axes + self.line_axes
        return math.prod(shape[:lines]), math.prod(shape[lines:depth]), math.prod(shape[depth:])

    def block(self, groups: slice, lines: slice) -> Array:
        """A copy of some lines of some groups."""
        group, line = np.arange(groups.start, groups.stop)[:, None], np.arange(lines.start, lines.stop)
        index = (
            *np.unravel_index(group, self.view.shape[: self.group_axes]),
            *np.unravel_index(line, self.view.shape[self.group_axes :][: self.line_axes]),
        )
        return self.view[index].reshape(len(group), len(line), -1)


@dataclass(frozen=True)
class Product:
    """For each group, every line of the data times every line of the weights."""

    data: Matrices
    weights: Matrices
    sums: Array
    """Where the sums go: [groups, rows, columns]."""
    result: Array
    """The same memory in the layer's own shape."""


def zero_points(node: Node) -> tuple[int, int]:
    """The zero points of a node's data and weights."""
    attrs = node.attrs
    return attrs.get("zero_points") or (attrs["data_zero_point"], attrs["weight_zero_point"])


def product_of(node: Node, data: Array, weights: Array, tile: TileFormat) -> Product:
    if node.op is ops.depthwise_conv2d:
        return _convolution(node, data, weights.transpose(3, 1, 2, 0), tile)
    if node.op is ops.conv2d:
        return _convolution(node, data, weights, tile)
    result = np.empty(node.output.shape, node.output.dtype)
    if node.op is ops.dense:
        rows = data.reshape(1, -1, data.shape[-1])
        return Product(Matrices(rows), Matrices(weights[None]), result.reshape(1, -1, len(weights)), result)

    def stacked(lines: Array) -> Matrices:
        view = np.broadcast_to(lines, (1, *result.shape[:-2], *lines.shape[-2:]))
        return Matrices(view, group_axes=view.ndim - 2)

    left = stacked(data.mT if node.attrs["transpose_left"] else data)
    right = stacked(weights if node.attrs["transpose_right"] else weights.mT)
    return Product(left, right, result.reshape(-1, *result.shape[-2:]), result)


def _convolution(node: Node, data: Array, weights: Array, tile: TileFormat) -> Product:
    """Each pixel of the result is a row, which holds that pixel's window. The weights are OHWI."""
    window, (data_zero, weight_zero) = Window.of(node), zero_points(node)
    kernels = weights.reshape(data.shape[3] // weights.shape[3], -1, *weights.shape[1:])
    kernels = _merge_groups(kernels, _groups_per_tile(kernels, tile), weight_zero)
    groups, columns, *_, inputs = kernels.shape

    spare_channels = (0, groups * inputs - data.shape[3])
    padded = np.pad(data, ((0, 0), *window.padding, spare_channels), constant_values=data_zero)
    by_group = padded.reshape(*padded.shape[:3], groups, inputs)
    windows = sliding_window_view(by_group, (window.reach(0), window.reach(1)), axis=(1, 2))
    (down, across), (tap_down, tap_across) = window.stride, window.dilation
    rows = windows[:, ::down, ::across, :, :, ::tap_down, ::tap_across].transpose(3, 0, 1, 2, 5, 6, 4)

    *pixels, channels = node.output.shape
    result = np.empty((*pixels, groups * columns), node.output.dtype)
    sums = result.reshape(-1, groups, columns).swapaxes(0, 1)
    return Product(Matrices(rows, line_axes=3), Matrices(kernels), sums, result[..., :channels])


def _groups_per_tile(kernels: Array, tile: TileFormat) -> int:
    """How many groups to put side by side, where one group has too few outputs to fill a tile's columns."""
    groups, outputs, depth = len(kernels), kernels.shape[1], kernels[0, 0].size

    def multiplications(together: int) -> int:
        size = tile.columns.padded(together * outputs) * tile.depth.padded(together * depth)
        return -(-groups // together) * size

    # Of equally good choices the widest wins, since it has the fewest sums to bring back.
    most = min(groups, max(tile.columns.greatest // outputs, 1))
    return min(range(most, 0, -1), key=multiplications)


def _merge_groups(kernels: Array, together: int, zero_point: int) -> Array:
    """Join groups of kernels [groups, O, H, W, I]. An output has zeros for the other groups' inputs."""
    if together == 1:
        return kernels
    groups, outputs, height, width, inputs = kernels.shape
    shape = (-(-groups // together), together, outputs, height, width, together, inputs)
    merged = np.full(shape, zero_point, kernels.dtype)
    group, place = np.divmod(np.arange(groups), together)
    merged[group, place, :, :, :, place] = kernels
    return merged.reshape(-1, together * outputs, height, width, together * inputs)
