"""The depthwise method: a lane is a channel, and a word is some neighbours down a column.

Tiles run along a strip of rows, in one block of channels. They put their words together in registers,
straight from the data. A window can start inside a word, with its weights moved to match, so the words of
four rows serve two rows of results of a 3x3 filter. If there are registers enough, a tile also leaves the
next tile the words that both need.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from byoc.cpu.conv.columns import ColumnReader
from byoc.cpu.conv.dot import Dot
from byoc.cpu.conv.problem import Convolution
from byoc.cpu.conv.tile import (
    BYTES_PER_CYCLE,
    LEVEL_1_BYTES,
    LEVEL_2_BYTES,
    RegisterTile,
    load_vectors,
    store_pixels,
)
from byoc.cpu.emit.builder import unravel
from byoc.cpu.emit.expr import Expr, Index, maximum
from byoc.cpu.emit.routine import Variable
from byoc.cpu.emit.schedule import Schedule, ceil_divide
from byoc.cpu.emit.tensor import Tensor
from byoc.ops import Window

_FEWEST_SHARED_STRIPS = 4
_MOST_SUMS, _MOST_PIXELS = 16, 8


class _Level(NamedTuple):
    """A part of a strip's windows that is one word deep."""

    rows: Sequence[Tensor]
    weights: Tensor
    """[taps, rows of results, channels * depth]"""
    kept: Sequence[Sequence[Variable]]
    """The words of a tile's first columns, as the tile before left them."""


def _turned(window: Window) -> Window:
    return Window(window.size[::-1], window.stride[::-1], window.dilation[::-1], window.padding[::-1])


class Depthwise:
    def __init__(self, conv: Convolution, dot: Dot, height: int) -> None:
        """For strips of so many rows of results."""
        self.conv, self.dot, self.height, self.k = conv, dot, height, conv.k
        window, self.lanes = conv.window, dot.lanes(conv.k.machine)
        # Words should lie along a window's longer side. So for a wide one, rows and columns trade names.
        self.turn = -1 if dot.depth > 1 and window.size[1] > window.size[0] else 1
        axes = (0, *(1, 2)[:: self.turn], 3)
        self.window = window = _turned(window) if self.turn < 0 else window
        self.data, self.filters = conv.data.view(lambda a: a.transpose(axes)), conv.centred.transpose(axes)
        self.shape = tuple(conv.out.shape[axis] for axis in axes)
        self.rows_read = (height - 1) * window.stride[0] + window.size[0]
        self.levels = ceil_divide(self.rows_read, dot.depth)
        self.taps = range(0, window.reach(1), window.dilation[1])
        # Centring integers would cost an instruction, and the first sums can do it for free.
        self.offset = conv.offset(dot) if dot.data.itemsize == 1 else 0

    def _applies(self) -> bool:
        dot, window = self.dot, self.window
        fits = dot.weights.itemsize > 1 or (self.filters.min() >= -128 and self.filters.max() <= 127)
        shares = (
            window.dilation[0] == 1 and window.stride[0] < window.size[0] and self.height <= self.shape[1]
        )
        return fits and not dot.sums_in_16_bits and not dot.byte_weights and (self.height == 1 or shares)

    def _columns(self, pixels: int) -> list[int]:
        """Those that a tile reads, counted from its corner."""
        return sorted({pixel * self.window.stride[1] + tap for pixel in range(pixels) for tap in self.taps})

    def _kept(self, pixels: int, vectors: int) -> int:
        """How many columns of words a tile takes over from the one before."""
        window, columns = self.window, self.shape[2]
        shared = max(window.size[1] - window.stride[1], 0) if window.dilation[1] == 1 else 0
        registers = vectors * (self.levels * shared + self.height * pixels + 1) + 4
        in_step = pixels < columns and columns % pixels == 0
        return shared if in_step and self.dot.depth > 1 and registers <= self.k.machine.isa.registers else 0

    def estimates(self) -> Iterator[tuple[float, Schedule]]:
        dot, isa, (batches, rows, columns, channels) = self.dot, self.k.machine.isa, self.shape
        if not self._applies():
            return
        name = f"{dot.name} in {self.height} rows" if self.height > 1 else dot.name
        for vectors in (1, 2, 4):
            if vectors * self.lanes > max(channels, self.lanes):
                break
            blocks = ceil_divide(channels, vectors * self.lanes)
            weight_bytes = blocks * vectors * self.levels * self.height * len(self.taps) * isa.vector_bytes
            # A tall band uses a block's weights longer, but its pixels may crowd a few sets of the cache.
            is_tall = weight_bytes > LEVEL_1_BYTES and channels * self.data.dtype.itemsize % 512
            band = LEVEL_2_BYTES // 2 if is_tall else LEVEL_1_BYTES
            most_pixels = min(isa.registers - 6, _MOST_SUMS) // (self.height * vectors)
            for pixels in range(1, min(columns, most_pixels, _MOST_PIXELS) + 1):
                cycles = (
                    batches * ceil_divide(rows, self.height) * blocks * self._strip_cycles(pixels, vectors)
                )
                yield cycles + weight_bytes / BYTES_PER_CYCLE, Schedule(name, pixels, vectors, band)

    def _strip_cycles(self, pixels: int, vectors: int) -> float:
        """In one block. The numbers are fitted to eight models' times, with AVX2 and with AVX-512."""
        dot, kept, sums = self.dot, self._kept(pixels, vectors), self.height * pixels * vectors
        factors = vectors * self.height * len(self.taps)
        # AVX-512 puts two vectors of words together for the price of one. A turned column is a cache line.
        cheapest = 4 if self.turn < 0 else 2 if dot.depth == 4 or self.lanes > 8 else 1
        column = 0.3 * vectors if dot.depth == 1 else max(vectors, cheapest)
        registers = sums + (factors if pixels > 1 else vectors) + vectors + (2 if dot.fused else 4)
        spilled = max(registers - self.k.machine.isa.registers, 0)
        level = (len(self._columns(pixels)) - kept) * column + factors * (pixels * dot.cycles + 0.5)
        level += 0.5 * pixels * spilled + 2 * (self.levels > 1 and not kept)
        tile = self.levels * level + 1.2 * max(sums, 4) + 1
        return ceil_divide(self.shape[2], pixels) * tile + self.levels * kept * column + 10

    def _pack(self, channels: int) -> tuple[Tensor, Tensor]:
        """Each block's words [levels, taps, rows of results, channels * depth], and its first sums."""
        dot, total, spare = self.dot, self.shape[3], self.levels * self.dot.depth - self.window.size[0]
        first = np.minimum(np.arange(0, total, channels), max(total - channels, 0))
        chosen = np.minimum(first[:, None] + np.arange(channels), total - 1)
        starts = [row * self.window.stride[0] for row in range(self.height)]
        moved = np.stack([np.pad(self.filters[..., 0], ((0, 0), (n, spare - n), (0, 0))) for n in starts], 3)
        words = moved[chosen].reshape(*chosen.shape, self.levels, dot.depth, *moved.shape[2:])
        words = words.transpose(0, 2, 4, 5, 1, 3).reshape(len(first), self.levels, *moved.shape[2:], -1)
        initial = self.conv.initial_sums(dot, self.offset)[chosen]
        return self.k.constant(words.astype(dot.weights)), self.k.constant(initial)

    def emit(self, schedule: Schedule) -> None:
        k, conv, (batches, rows, columns, total) = self.k, self.conv, self.shape
        channels, strips = schedule.vectors * self.lanes, ceil_divide(rows, self.height)
        (weights, initial), count = self._pack(channels), batches * strips
        channel_bytes = math.prod(self.window.stride) * self.data.dtype.itemsize + conv.out.dtype.itemsize
        band, blocks = (
            max(schedule.band // (self.height * columns * total * channel_bytes), 1),
            initial.shape[0],
        )
        # Threads share the rows, as in the layers around, so that each finds its data in its own cache.
        by_strips = count >= min(blocks, _FEWEST_SHARED_STRIPS)
        with k.tasks(count if by_strips else blocks) as own:
            (first, stop), own_blocks = (own, (0, blocks)) if by_strips else ((0, count), own)
            reader = ColumnReader(k, self.dot, self.data, conv.data_zero_point, self.offset, channels)
            if any(self.window.padding[0]):
                reader.fill_blank_row()
            with (
                k.loop(
                    (stop - first + (band - 1)) // band, usual=ceil_divide(count, band), never_empty=True
                ) as number,
                k.loop(*own_blocks, usual=blocks, never_empty=True) as block,
            ):
                # Backward, since what the layer before wrote last is the likeliest to be in the cache.
                end = stop - number * band
                with k.loop(
                    maximum(end - band, first), end, usual=min(band, count), never_empty=True
                ) as strip:
                    batch, down = unravel(strip, (batches, strips))
                    top, channel = (
                        k.block_start(down, self.height, rows),
                        k.block_start(block, min(channels, total), total),
                    )
                    self._run_strip(
                        schedule, reader, (batch, top, channel), weights.at(block), initial.at(block)
                    )

    def _run_strip(
        self,
        schedule: Schedule,
        reader: ColumnReader,
        corner: Sequence[Expr],
        weights: Tensor,
        initial: Tensor,
    ) -> None:
        """The results whose batch, first row and first channel are `corner`."""
        k, dot, window, pixels, (batch, top, channel) = self.k, self.dot, self.window, schedule.pixels, corner
        (columns, total), kept = self.shape[2:], self._kept(pixels, schedule.vectors)

        def level(number: Index) -> _Level:
            start = top * window.stride[0] - window.padding[0][0] + number * (dot.depth * window.dilation[0])
            count = min(self.rows_read - (number * dot.depth if isinstance(number, int) else 0), dot.depth)
            rows = [reader.row(batch, start + n * window.dilation[0], channel) for n in range(count)]
            first_words = (reader.words(rows, *[n - window.padding[1][0]] * 3) for n in range(kept))
            return _Level(rows, weights.at(number), [list(map(k.variable, words)) for words in first_words])

        # Sums that take their bias last start from nothing. LLVM drops an addition to -0, but not in a loop.
        unrolled = [level(n) for n in range(self.levels if kept or self.levels == 1 else not dot.fused)]
        with k.loop(ceil_divide(columns, pixels)) as across:
            x, sums = k.block_start(across, pixels, columns), load_vectors(initial, self.lanes)
            sums = sums if dot.fused else [k.number(-0.0, dot.sums).spread(self.lanes)] * len(sums)
            tile = RegisterTile(k, dot, self.height * pixels, sums)
            for each in unrolled:
                self._add_level(tile, reader, each, x)
            if len(unrolled) < self.levels:
                # Unrolled, this loop would have LLVM reorder the sums until they spill.
                with k.loop(len(unrolled), self.levels) as number:
                    self._add_level(tile, reader, level(number), x)
            places = [
                (batch, *(top + row, x + n)[:: self.turn]) for row, n in np.ndindex(self.height, pixels)
            ]
            store_pixels(self.conv.out, places, channel, tile.values, min(initial.size, total))

    def _add_level(self, tile: RegisterTile, reader: ColumnReader, level: _Level, x: Expr) -> None:
        """Add one level's products to the tile that starts at the column `x` of the results."""
        dot, stride, before = self.dot, self.window.stride[1], self.window.padding[1][0]
        pixels, size = len(tile.sums) // self.height, self.lanes * dot.depth
        factors = functools.cache(lambda *index: level.weights.run(index, size))
        words = {n: [each.value for each in kept] for n, kept in enumerate(level.kept)}
        for n in self._columns(pixels):
            if n not in words:
                least, greatest = n - before, n - before + (self.shape[2] - pixels) * stride
                words[n] = reader.words(level.rows, x * stride + least, least, greatest)
            for pixel, row in itertools.product(range(pixels), range(self.height)):
                if n - pixel * stride in self.taps:
                    tap, totals = self.taps.index(n - pixel * stride), tile.sums[row * pixels + pixel]
                    for vector, (total, word) in enumerate(zip(totals, words[n], strict=True)):
                        total.value = dot.step(total.value, [(word, factors(tap, row, vector * size))])
        for n, kept in enumerate(level.kept):
            for variable, word in zip(kept, words[n + pixels * stride], strict=True):
                variable.value = word
