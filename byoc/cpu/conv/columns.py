"""Reads the data of the depthwise method, as words that each hold some neighbours down a column.

`InPlace` puts each word together whenever a window needs it. `Ring` does so once, and keeps it in memory.
Both count rows and columns from the corner of the padding.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from byoc.cpu.conv.dot import Dot
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.expr import INDEX, Expr, Index, split, varying, where
from byoc.cpu.emit.shuffles import interleave_bytes, widen_pairs
from byoc.cpu.emit.tensor import Tensor, power_of_two_in
from byoc.ir import uint8
from byoc.ops import Window

ReadWords = Callable[[Index, range], list[Expr]]
"""Gives a vector of words for each vector of channels. It takes a column, and the range that this lies in."""


@dataclass
class WordSource:
    """NHWC data, to be read in blocks of `channels`."""

    k: KernelBuilder
    dot: Dot
    data: Tensor
    window: Window
    zero_point: int
    offset: int
    """What is taken off each number."""
    channels: int

    @property
    def vector_size(self) -> int:
        return self.dot.lanes(self.k.machine) * self.dot.depth

    def blank_row(self, columns: int) -> Tensor:
        """Some pixels of padding, as far apart as those of the data are."""
        total, step = self.data.shape[3], self.data.strides[2]
        memory = self.k.scratch([(columns - 1) * abs(step) + total], self.data.dtype)
        blank = replace(
            memory, shape=(columns, total), strides=(step, 1), offset=max((1 - columns) * step, 0)
        )
        # With no padding, only weights of zero meet rows outside the data.
        if any(self.window.padding[0]):
            self.k.copy(blank, self.zero_point)
        return blank

    def rows(self, corner: Sequence[Index], count: int, blank: Tensor) -> list[Tensor]:
        """A word's rows, each as [columns, channels]. `corner` is their batch, row, column and channel."""
        (batch, top, left, channel), rows = corner, []
        for number in range(count):
            y = self.k.number(top + (number * self.window.dilation[0] - self.window.padding[0][0]), INDEX)
            row, outside = (
                replace(each, offset=each.offset + channel)
                for each in (self.data.at(batch, y).moved(left), blank)
            )
            rows.append(row.or_else(y.bits_as(np.uint64) < self.data.shape[1], outside))
        return rows

    def words(self, rows: Sequence[Tensor], x: Index) -> list[Expr]:
        """The words in one column. If the rows do not fill a word, weights of zero meet the rest."""
        k, dot, total, words = self.k, self.dot, self.data.shape[3], []
        lanes, features = dot.lanes(k.machine), k.machine.native_features
        # AVX-512 widens pairs of bytes by interleaving zeros. Others widen the low end of a register.
        takes_zeros = dot.depth == 2 and self.data.dtype == uint8 and "avx512f" in features
        at_once = lanes if dot.depth == 2 and not takes_zeros else self.channels
        for first in range(0, self.channels, at_once):
            parts = [row.pick((x, 0), [n % total for n in range(first, first + at_once)]) for row in rows]
            parts += parts[-1:] * (dot.depth - len(parts))
            if takes_zeros:
                zeros = k.number(0, uint8).spread(at_once)
                joined = interleave_bytes(k, [parts[0], zeros, parts[1], zeros]).bits_as(dot.data)
            elif dot.depth == 2 and lanes == 8 and "avx2" in features:
                joined = widen_pairs(k, *parts)
            else:
                joined = dot.convert(interleave_bytes(k, parts), self.offset)
            words += split(joined, self.vector_size)
        return words


class WordReader(Protocol):
    """Make one among a step's tasks, and before their loops."""

    def start_strip(self, batch: Expr, top: Expr, channel: Expr, starts_band: Expr) -> None:
        """Unless the strip starts a band, it lies below the one before or at the top of an image."""

    def level(self, below: Index, count: int) -> ReadWords:
        """Reads the words that start `below` the strip's top, and of which `count` rows matter."""


class InPlace:
    def __init__(self, source: WordSource) -> None:
        self.source, self._blank = source, source.blank_row(source.data.shape[2])

    def start_strip(self, batch: Expr, top: Expr, channel: Expr, starts_band: Expr) -> None:
        self._corner = batch, top, channel

    def level(self, below: Index, count: int) -> ReadWords:
        source, (batch, top, channel) = self.source, self._corner
        k, width, before = source.k, source.data.shape[2], source.window.padding[1][0]
        rows = source.rows((batch, top + below, 0, channel), count, self._blank)

        def read(x: Index, bounds: range) -> list[Expr]:
            if before <= bounds.start and bounds.stop <= before + width:
                return source.words(rows, x - before)
            zeros = k.number(0, source.dot.data).spread(source.vector_size)
            padding = zeros + varying(source.zero_point - source.offset, zeros)
            words = [k.variable(padding) for _ in range(source.channels * source.dot.depth // zeros.lanes)]
            if bounds.start < before + width and before < bounds.stop:
                assert isinstance(x, Expr)
                with k.when((x - before).bits_as(np.uint64) < width):
                    for word, value in zip(words, source.words(rows, x - before), strict=True):
                        word.value = value
            return [word.value for word in words]

        return read


class Ring:
    """For strips of one row. Each slot of the ring holds the words that start in one row of the data."""

    def __init__(self, source: WordSource, columns: int) -> None:
        """For `columns` of results."""
        self.source, k, dot, window = source, source.k, source.dot, source.window
        self._pitch, self._span = self.rows_of(window, dot.depth)
        shape = *self.size_of(window, dot.depth, columns), source.channels * dot.depth
        self._slots, self._blank = k.scratch(shape, dot.data), source.blank_row(1)
        k.copy(self._slots, source.zero_point - source.offset)

    @staticmethod
    def rows_of(window: Window, depth: int) -> tuple[int, int]:
        """The rows of data from one slot to the next, and the slots from a window's first to its last."""
        step = depth * window.dilation[0]
        pitch = math.gcd(window.stride[0], step)
        return pitch, (window.size[0] - 1) // depth * step // pitch + 1

    @staticmethod
    def size_of(window: Window, depth: int, columns: int) -> tuple[int, int]:
        """The slots, and the columns of words in each."""
        _, span = Ring.rows_of(window, depth)
        return power_of_two_in(2 * span - 1), (columns - 1) * window.stride[1] + window.reach(1)

    def start_strip(self, batch: Expr, top: Expr, channel: Expr, starts_band: Expr) -> None:
        """Stage the words that the strip above has not."""
        source, k, self._top = self.source, self.source.k, top
        before, first = source.window.padding[1][0], top // self._pitch
        width = min(source.data.shape[2], self._slots.shape[1] - before)
        new_slots = min(source.window.stride[0] // self._pitch, self._span)
        start = where(starts_band | (top == 0), first, first + (self._span - new_slots))
        with (
            k.loop(start, first + self._span, usual=new_slots, never_empty=True) as number,
            k.loop(max(width, 0)) as x,
        ):
            rows = source.rows((batch, number * self._pitch, x, channel), source.dot.depth, self._blank)
            for vector, words in enumerate(source.words(rows, 0)):
                lanes = k.number(vector * words.lanes, INDEX).ramp(words.lanes)
                self._slot(number)[x + before, lanes] = words

    def _slot(self, number: Expr) -> Tensor:
        return self._slots.at(number & (self._slots.shape[0] - 1))

    def level(self, below: Index, count: int) -> ReadWords:
        slot, size = self._slot((self._top + below) // self._pitch).anchored(), self.source.vector_size
        return lambda x, bounds: [slot.run((x, first), size) for first in range(0, slot.shape[1], size)]
