"""A convolution's operands, and what every method does to them first."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from byoc.cpu.conv.dot import Dot, dots
from byoc.cpu.conv.sampling import WeightSample
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.expr import Expr, Index
from byoc.cpu.emit.registry import Epilogue, take_bias
from byoc.cpu.emit.tensor import Tensor, merge_axes
from byoc.ir import Array, int8, int16, int32, int64
from byoc.ops import Window
from byoc.ops.rules import limits


@dataclass
class Convolution:
    """NHWC data and results, and OHWI weights. The operands may have any strides."""

    k: KernelBuilder
    out: Tensor
    data: Tensor
    weights: Tensor
    window: Window
    data_zero_point: int = 0
    weight_zero_point: int = 0
    weights_by_batch: int | None = None
    """The stride from one batch's weights to the next one's, where each has its own."""

    def __post_init__(self) -> None:
        self.groups = self.data.shape[3] // self.weights.shape[3]
        self.group_outputs = self.weights.shape[0] // self.groups
        # A float depthwise layer rounds as `depthwise_conv2d` says: at each product, with the bias last.
        in_order = self.data.dtype.kind == "f" and self.groups > 1 and self.weights.shape[3] == 1
        self.out, self._bias = (self.out, None) if in_order else take_bias(self.out)
        if self.window.size == (1, 1) and not np.any(self.window.padding):
            rows, columns = self.window.stride
            self.data, self.window = self.data.view(lambda a: a[:, ::rows, ::columns]), Window((1, 1))
            one_row = self.data.reshaped(1, 1, -1, self.data.shape[3])
            if one_row is not None and self.weights_by_batch is None:
                self.data, self.out = one_row, self.out.reshape(1, 1, -1, self.out.shape[3])
        values = self.weights.values if self.weights_by_batch is None else None
        if values is not None and values.dtype.kind != "f":
            values = values.astype(int16) - self.weight_zero_point
        self._centred = values
        self.constant_weights = values is not None
        self.samples: dict[int, WeightSample] = {}
        """By the depth of a word. The steps that are considered share them."""
        choices = dots(self.k.machine, self.data.dtype, self.constant_weights)
        self.dots = [replace(dot, fused=False) for dot in choices] if in_order else choices
        # Only requantization in floats asks for the bounds, which take a pass over the weights.
        has_bounds = self.constant_weights and self.data.dtype.itemsize == 1
        if isinstance(self.out, Epilogue) and has_bounds and self.k.may_round_toward_zero:
            (low, high), bias = self.bounds, 0 if self._bias is None else self._bias
            self.k.bounds[self.out.source] = low + bias, high + bias

    @property
    def centred(self) -> Array:
        """Constant weights, less their zero point."""
        assert self._centred is not None
        return self._centred

    @functools.cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The least and the greatest that integer data can make each channel's sum, without the bias."""
        low, high = (each - self.data_zero_point for each in limits(self.data.dtype))
        size = abs(self.centred).sum((1, 2, 3), dtype=int64)
        above, below = (size + self._totals) // 2, (self._totals - size) // 2
        return above * low + below * high, above * high + below * low

    @functools.cached_property
    def _totals(self) -> Array:
        return self.centred.sum((1, 2, 3), dtype=int64)

    def add_to_sums(self, offsets: Array) -> None:
        """Move the bias of each channel, or of all, for an epilogue that expects it."""
        self._bias = (
            np.zeros_like(self._totals) + offsets + (0 if self._bias is None else self._bias)
        ).astype(int32)

    def initial_sums(self, dot: Dot, offset: int) -> Array:
        """The bias, and the part of the data's zero point that taking `offset` off the data leaves."""
        initial = np.zeros(self.weights.shape[0], dot.sums) if self._bias is None else self._bias
        if left_in := self.data_zero_point - offset:
            return (initial - left_in * self._totals).astype(dot.sums)
        return initial

    def offset(self, dot: Dot) -> int:
        """What is taken off the data to make it the step's: the whole zero point, where there is room."""
        if dot.data == self.data.dtype:
            return 0
        if dot.data.itemsize > 1:
            return self.data_zero_point
        return int(np.iinfo(self.data.dtype).min) - int(np.iinfo(dot.data).min)

    def first_channels(self, channels: int) -> Array:
        """Of each block of so many results. A group's last block moves back to end with the group."""
        within = np.minimum(np.arange(0, self.group_outputs, channels), max(self.group_outputs - channels, 0))
        return (np.arange(self.groups)[:, None] * self.group_outputs + within).ravel()

    def by_block(self, per_channel: Array, first: Array, channels: int) -> Array:
        """[channels of results, ...] as [blocks, channels, ...], with zeros past the end of a group."""
        blocked = np.zeros((len(first), channels, *per_channel.shape[1:]), per_channel.dtype)
        width = min(channels, self.group_outputs)
        blocked[:, :width] = per_channel[first[:, None] + np.arange(width)]
        return blocked

    def words(self, runs: Array, dot: Dot, first: Array, channels: int) -> Array:
        """Weights [results, runs, length] as [blocks, words, channels, depth]. A run starts a word."""
        blocked = self.by_block(runs, first, channels)
        if filling := -runs.shape[2] % dot.depth:
            blocked = np.pad(blocked, ((0, 0), (0, 0), (0, 0), (0, filling)))
        # Moving whole words is several times faster than moving their numbers.
        words = blocked.reshape(len(first), channels, -1).view(f"V{dot.depth * blocked.itemsize}")
        return np.ascontiguousarray(words.swapaxes(1, 2))[..., None].view(blocked.dtype)

    def stage_row(self, dot: Dot, row: Tensor, batch: Expr, top: Expr, left: Index) -> None:
        """Fill [columns, channels] with padded data in the step's type. `left` is 0 if there is padding."""
        k, data, offset = self.k, self.data, self.offset(dot)
        (above, _), (before, _) = self.window.padding
        padding, columns, y = self.data_zero_point - offset, row.shape[0], top - above
        start, stop = min(before, columns), min(before + data.shape[2], columns)

        def copy_data() -> None:
            source = replace(data.at(batch, y).moved(left), shape=(stop - start, data.shape[3]))
            into, source = merge_axes([row.part(0, start, stop), source])
            k.copy(row.part(0, 0, start), padding)
            k.compute(into, lambda *index: dot.convert(source[index], offset), k.lanes(int8))
            k.copy(row.part(0, stop, columns), padding)

        if not any(self.window.padding[0]):
            copy_data()
            return
        with k.branches((y >= 0) & (y < data.shape[1])) as (inside, outside):
            with inside:
                copy_data()
            with outside, k.rarely(math.prod(data.shape[1:3]) + 1):
                k.copy(row, padding)
