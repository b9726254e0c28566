"""Reads the data of the depthwise method, as words that each hold some neighbours down a column."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from byoc.cpu.conv.dot import Dot
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.expr import Expr, Index, split, varying
from byoc.cpu.emit.shuffles import interleave_bytes
from byoc.cpu.emit.tensor import Tensor
from byoc.ir import uint8


class ColumnReader:
    """For blocks of so many channels of NHWC data. Outside the data it reads the zero point."""

    def __init__(
        self, k: KernelBuilder, dot: Dot, data: Tensor, zero_point: int, offset: int, channels: int
    ) -> None:
        """`offset` is taken off each number. Make it among a step's tasks, and before their loops."""
        self.k, self.dot, self.data, self.offset, self.channels = k, dot, data, offset, channels
        self.lanes, self.zero_point = dot.lanes(k.machine), zero_point
        # A row of padding, laid out as a row of the data is.
        (width, total), step = data.shape[2:], data.strides[2]
        memory = k.scratch([(width - 1) * abs(step) + total], data.dtype)
        self._blank = replace(
            memory, shape=(width, total), strides=(step, 1), offset=max((1 - width) * step, 0)
        )

    def fill_blank_row(self) -> None:
        """Until then, rows outside the data hold any numbers."""
        self.k.copy(self._blank, self.zero_point)

    def row(self, batch: Expr, y: Expr, first: Expr) -> Tensor:
        """[columns, channels], from the channel `first` on."""
        row, blank = (
            replace(each, offset=each.offset + first) for each in (self.data.at(batch, y), self._blank)
        )
        return row.or_else(y.bits_as(np.uint64) < self.data.shape[1], blank)

    def words(self, rows: Sequence[Tensor], x: Index, least: int, greatest: int) -> list[Expr]:
        """A vector of words for each vector of channels, in a column that lies between two bounds."""
        k, width, count = self.k, self.data.shape[2], self.channels // self.lanes
        if least >= 0 and greatest < width:
            return self._inside(rows, x)
        zeros = k.number(0, self.dot.data).spread(self.lanes * self.dot.depth)
        padding = zeros + varying(self.zero_point - self.offset, zeros)
        if least >= width or greatest < 0:
            return [padding] * count
        assert isinstance(x, Expr)
        words = [k.variable(padding) for _ in range(count)]
        with k.when(x.bits_as(np.uint64) < width):
            for word, value in zip(words, self._inside(rows, x), strict=True):
                word.value = value
        return [word.value for word in words]

    def _inside(self, rows: Sequence[Tensor], x: Index) -> list[Expr]:
        """If there are too few rows to fill a word, the last is repeated. Its weights are zero there."""
        k, dot, total, words = self.k, self.dot, self.data.shape[3], []
        # AVX-512 widens pairs of bytes by interleaving zeros. Others widen the low end of a register.
        takes_zeros = dot.depth == 2 and self.data.dtype == uint8 and self.lanes > 8
        at_once = self.lanes if dot.depth == 2 and not takes_zeros else self.channels
        for first in range(0, self.channels, at_once):
            lanes = [lane % total for lane in range(first, first + at_once)]
            parts = [row.pick((x, 0), lanes) for row in rows]
            parts += parts[-1:] * (dot.depth - len(parts))
            if takes_zeros:
                zeros = k.number(0, uint8).spread(at_once)
                joined = interleave_bytes(k, [parts[0], zeros, parts[1], zeros]).bits_as(dot.data)
            else:
                joined = dot.convert(interleave_bytes(k, parts), self.offset)
            words += split(joined, self.lanes * dot.depth)
        return words
