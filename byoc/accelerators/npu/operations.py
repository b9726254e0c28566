"""The kinds of work that the lanes do, and what part of its inputs each needs for a part of its output."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from byoc.accelerators.npu.boxes import Box, ceil_div
from byoc.accelerators.npu.isa import Formula, Mode, Scale
from byoc.accelerators.npu.layouts import View
from byoc.backend import Window
from byoc.ir import Array

POINT = Window((1, 1))


def scale(multiplier: int, shift: int, rounding: str, left_shift: int = 0) -> Scale:
    """The factor multiplier * 2**(shift - 31), as the requantizer takes it."""
    if rounding == "once":
        return Scale(multiplier, left_shift, 31 - shift, round_once=True)
    return Scale(multiplier, left_shift + max(shift, 0), 31 - min(shift, 0))


def reciprocal(count: int) -> Scale:
    """1 / count, rounded up so that a tie stays one."""
    bits = 30 + (count - 1).bit_length()
    return Scale(ceil_div(1 << bits, count), 0, bits, round_once=True)


class Centre(NamedTuple):
    """How the lanes read stored bytes: less a zero point, which leaves at most `limit`."""

    zero_point: int = 0
    limit: int = 255

    @classmethod
    def of(cls, dtype: np.dtype, zero_point: int) -> "Centre":
        return cls(zero_point % 256, int(np.iinfo(dtype).max) - zero_point)


@dataclass(eq=False)
class Finish:
    """What becomes of each sum. By default an unsigned byte stays as it is."""

    scale: Scale = field(default_factory=lambda: reciprocal(1))
    factors: tuple[Array, Array] | None = None
    """A multiplier and a shift for each channel, which stand for `scale` but for its rounding."""
    biases: Array | None = None
    zero_point: int = 0
    bounds: tuple[int, int] = (0, 255)
    table: Array | None = None
    """Applied last. It holds bytes, and is indexed by the result's bits."""


@dataclass(eq=False, kw_only=True)
class Operation:
    name: str
    """The layer that its cycles are charged to."""
    inputs: list[View]
    output: View
    centres: tuple[Centre, ...] = (Centre(),)
    """For the first input, and for the weights or the second input."""
    finish: Finish = field(default_factory=Finish)

    @property
    def settings(self) -> dict[str, Any]:
        """The fields that all its compute commands share."""
        finish = self.finish
        return {
            "zero_point": self.centres[0].zero_point,
            "input_limit": self.centres[0].limit,
            "weight_limit": self.centres[1].limit if self.centres[1:] else 255,
            "minimum": finish.bounds[0] - finish.zero_point,
            "maximum": finish.bounds[1] - finish.zero_point,
            "output_zero_point": finish.zero_point % 256,
            "scale": finish.scale,
        }

    def kernel(self, outputs: range) -> Box:
        """The taps and input channels that some output channels sum over."""
        return Box(range(1), range(1), range(1))

    def needs(self, outputs: Box, kernel: Box) -> list[Box]:
        """What some outputs read of each input, through a part of their kernel."""
        raise NotImplementedError


@dataclass(eq=False, kw_only=True)
class Sliding(Operation):
    """A window slides over the input: a convolution, a pool, a sum or a pad."""

    mode: Mode = Mode.LANEWISE
    formula: Formula = Formula.SUM
    window: Window = POINT
    weights: Array | None = None
    """[outputs, height, width, inputs of a group], less their zero point modulo 256. None stands for ones."""
    averages: bool = False
    """Whether each sum is divided by the number of pixels that its window has inside the input."""

    @property
    def is_grouped(self) -> bool:
        """Whether a dot product's outputs read different input channels."""
        depth = self.inputs[0].size[2]
        return self.mode is Mode.DOT and self.weights is not None and self.weights.shape[3] != depth

    def kernel(self, outputs: range) -> Box:
        if self.mode is Mode.DOT:
            depth = self.inputs[0].size[2] if self.weights is None else self.weights.shape[3]
            per_group = self.output.size[2] * depth // self.inputs[0].size[2]
            outputs = range(outputs.start // per_group * depth, ceil_div(outputs.stop, per_group) * depth)
        return Box(range(self.window.size[0]), range(self.window.size[1]), outputs)

    def origin(self, axis: int, output: int, tap: int) -> int:
        """The row or column of the input that one tap of one output reads. It may be padding."""
        window = self.window
        return output * window.stride[axis] + tap * window.dilation[axis] - window.padding[axis][0]

    def reads(self, axis: int, outputs: range, taps: range) -> range:
        """The rows or columns of the input that some outputs read, through some of their taps."""
        if not outputs:
            return outputs
        first, last = self.origin(axis, outputs.start, taps.start), self.origin(axis, outputs[-1], taps[-1])
        return range(max(first, 0), min(last + 1, self.inputs[0].size[axis]))

    def needs(self, outputs: Box, kernel: Box) -> list[Box]:
        rows, columns = (
            self.reads(0, outputs.rows, kernel.rows),
            self.reads(1, outputs.columns, kernel.columns),
        )
        return [Box(rows, columns, kernel.channels)]


@dataclass(eq=False, kw_only=True)
class Elementwise(Operation):
    """A copy of one input, or a formula of two. An input's axes of extent 1 are broadcast."""

    formula: Formula = Formula.SUM
    input_scales: tuple[Scale, ...] = ()

    def needs(self, outputs: Box, kernel: Box) -> list[Box]:
        return [
            outputs
            if view.size == self.output.size
            else Box(
                *(span if extent > 1 else range(1) for span, extent in zip(outputs, view.size, strict=True))
            )
            for view in self.inputs
        ]


@dataclass(eq=False, kw_only=True)
class MatrixProduct(Operation):
    """In each row, output[x, n] is the dot product of one input's column x and the other's column n."""

    def kernel(self, outputs: range) -> Box:
        return Box(range(1), range(1), range(self.inputs[0].size[2]))

    def needs(self, outputs: Box, kernel: Box) -> list[Box]:
        return [Box(outputs.rows, span, kernel.channels) for span in (outputs.columns, outputs.channels)]


@dataclass(eq=False, kw_only=True)
class Transposition(Operation):
    """Columns become channels, and channels columns."""

    def needs(self, outputs: Box, kernel: Box) -> list[Box]:
        return [Box(outputs.rows, outputs.channels, outputs.columns)]


class Taps(NamedTuple):
    """Along one axis, the first input that each output reads, and its weights from that one on."""

    firsts: Array
    weights: Array
    """[outputs, inputs of each]. They are never negative, and zeros come last."""

    @classmethod
    def copying(cls, inputs: Array) -> "Taps":
        return cls(inputs, np.ones((len(inputs), 1), np.int64))


@dataclass(eq=False, kw_only=True)
class Resampling(Operation):
    """Each output pixel is an input pixel, or a weighted sum of a few: a resize, or a gather."""

    taps: tuple[Taps, Taps]
    row_scales: Sequence[Scale] = ()
    """If there are any, the output's rows take them in turn, instead of the finish's scale."""

    def _reads(self, axis: int, outputs: range) -> range:
        if not outputs:
            return outputs
        firsts, weights = self.taps[axis]
        firsts = firsts[outputs.start : outputs.stop]
        return range(int(firsts.min()), min(int(firsts.max()) + weights.shape[1], self.inputs[0].size[axis]))

    def needs(self, outputs: Box, kernel: Box) -> list[Box]:
        return [Box(self._reads(0, outputs.rows), self._reads(1, outputs.columns), outputs.channels)]


@dataclass(eq=False, kw_only=True)
class Softmax(Operation):
    """Over each pixel's channels."""

    exponentials: Array

    def needs(self, outputs: Box, kernel: Box) -> list[Box]:
        return [outputs]
