"""The depthwise method: a lane is a channel, and a word is some neighbours down a column.

Tiles run along a strip of rows, in one block of channels, and `byoc.cpu.conv.columns` gives them their words.
A window can start inside a word, with its weights moved to match, so the words of four rows serve two rows of
results of a 3x3 filter. If there are registers enough, a tile also leaves the next tile the words that both
need.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from byoc.cpu.conv.columns import InPlace, ReadWords, Ring, WordReader, WordSource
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
from byoc.cpu.image import ALIGNMENT
from byoc.ops import Window

T = TypeVar("T")

_FEWEST_SHARED_STRIPS = 4
_MOST_PIXELS = 8
_LARGEST_BLANK = 1 << 20
_WAYS, _WAY_BYTES, _FEW_SETS = 8, 4096, 8  # Of a level 1 cache.


class _Cycles(NamedTuple):
    """What some parts of a tile cost, fitted to the times of layers."""

    float_column: float
    """Reading a vector of floats in place."""
    padding_test: float
    spill: float
    """For each pixel, and each register that the tile lacks."""
    pixel: float
    """Storing to one more cache line."""


_WITH_AVX2, _WITH_OTHERS = _Cycles(1.5, 0.5, 0.2, 2), _Cycles(0.3, 0, 0.5, 0)


class _Level(NamedTuple):
    """A part of a strip's windows that is one word deep."""

    read: ReadWords
    weights: Tensor
    """[taps, rows of results, channels * depth]"""
    kept: Sequence[Sequence[Variable]]
    """The words of a tile's first columns, as the tile before left them."""


def depthwise_methods(conv: Convolution) -> Iterator["Depthwise"]:
    for dot in conv.dots:
        fits = dot.weights.itemsize > 1 or (conv.centred.min() >= -128 and conv.centred.max() <= 127)
        if not fits or dot.sums_in_16_bits or dot.byte_weights:
            continue
        yield (staged := Depthwise(conv, dot, in_ring=True))
        # Read in place, a turned window needs a blank row that spans the image.
        blank_bytes = (conv.data.shape[1] - 1) * abs(conv.data.strides[1]) * conv.data.dtype.itemsize
        if staged.is_turned and blank_bytes > max(_LARGEST_BLANK, staged.ring_bytes):
            continue
        window = staged.window
        rows_overlap = window.dilation[0] == 1 and window.stride[0] < window.size[0]
        tallest = min(dot.depth, staged.shape[1]) if rows_overlap else 1
        yield from (Depthwise(conv, dot, height) for height in range(1, tallest + 1))


class Depthwise:
    def __init__(self, conv: Convolution, dot: Dot, height: int = 1, in_ring: bool = False) -> None:
        """For strips of `height` rows of results."""
        self.conv, self.dot, self.height, self.in_ring, self.k = conv, dot, height, in_ring, conv.k
        window, self.lanes = conv.window, dot.lanes(conv.k.machine)
        # Words should lie along a window's longer side. So for a wide one, rows and columns trade names.
        self.is_turned = dot.depth > 1 and window.size[1] > window.size[0]
        self.window = window = Window(
            self._turned(*window.size),
            self._turned(*window.stride),
            self._turned(*window.dilation),
            self._turned(*window.padding),
        )
        axes = (0, *self._turned(1, 2), 3)
        self.data, self.filters = conv.data.view(lambda a: a.transpose(axes)), conv.centred.transpose(axes)
        self.shape = tuple(conv.out.shape[axis] for axis in axes)
        self.rows_read = (height - 1) * window.stride[0] + window.size[0]
        self.levels = ceil_divide(self.rows_read, dot.depth)
        self.taps = range(0, window.reach(1), window.dilation[1])
        self.is_avx2 = "avx2" in conv.k.machine.native_features and conv.k.machine.isa.registers < 32
        self.cycles = _WITH_AVX2 if self.is_avx2 else _WITH_OTHERS
        # A block's part of each pixel in a row falls into so many sets of the cache.
        self.sets = _WAY_BYTES // math.gcd(self.data.strides[2] * self.data.dtype.itemsize, _WAY_BYTES)
        # Centring integers would cost an instruction, and the first sums can do it for free.
        self.offset = conv.offset(dot) if dot.data.itemsize == 1 else 0

    def _turned(self, down: T, across: T) -> tuple[T, T]:
        return (across, down) if self.is_turned else (down, across)

    @property
    def ring_bytes(self) -> int:
        """For each vector of channels."""
        words = math.prod(Ring.size_of(self.window, self.dot.depth, self.shape[2])) if self.in_ring else 0
        return words * self.k.machine.isa.vector_bytes

    def _columns(self, pixels: int) -> list[int]:
        """Those that a tile reads, counted from its corner."""
        return sorted({pixel * self.window.stride[1] + tap for pixel in range(pixels) for tap in self.taps})

    def _kept(self, pixels: int, vectors: int) -> int:
        """How many columns of words a tile takes over from the one before."""
        window, columns = self.window, self.shape[2]
        if self.in_ring or self.dot.depth == 1:
            return 0  # Loading such a word is all that it takes.
        shared = max(window.size[1] - window.stride[1], 0) if window.dilation[1] == 1 else 0
        # Besides those words and the sums: a column of new words, and four registers for the arithmetic.
        registers = vectors * (self.levels * shared + self.height * pixels + 1) + 4
        in_step = pixels < columns and columns % pixels == 0
        return shared if in_step and registers <= self.k.machine.isa.registers else 0

    def estimates(self) -> Iterator[tuple[float, Schedule]]:
        dot, isa, (batches, rows, columns, channels) = self.dot, self.k.machine.isa, self.shape
        name = dot.name + (" in a ring" if self.in_ring else f" in {self.height} rows" * (self.height > 1))
        most_sums = 16 if isa.registers >= 32 else 10
        for vectors in (1, 2, 4):
            if vectors * self.lanes > max(channels, self.lanes):
                break
            blocks = ceil_divide(channels, vectors * self.lanes)
            weight_bytes = blocks * vectors * self.levels * self.height * len(self.taps) * isa.vector_bytes
            # A tall band uses a block's weights and its ring longer.
            is_tall = self.in_ring or (weight_bytes > LEVEL_1_BYTES and self.sets > _FEW_SETS)
            band = LEVEL_2_BYTES // 2 if is_tall else LEVEL_1_BYTES
            strips = batches * ceil_divide(rows, self.height) * blocks
            moving = (weight_bytes + vectors * self.ring_bytes) / BYTES_PER_CYCLE
            for pixels in range(1, min(columns, most_sums // (self.height * vectors), _MOST_PIXELS) + 1):
                yield (
                    strips * self._strip_cycles(pixels, vectors) + moving,
                    Schedule(name, pixels, vectors, band),
                )

    def _column_cycles(self, vectors: int) -> float:
        """What it takes to put one column of words together from the data."""
        if self.shape[3] < self.lanes:
            return 3 * self.dot.depth  # Too few channels for a plain load.
        if self.dot.depth == 1:
            return self.cycles.float_column * vectors
        # AVX-512 puts two vectors of words together for the price of one.
        return 0.8 * vectors if self.is_avx2 and self.dot.depth == 2 else max(vectors, 2)

    def _miss_cycles(self, vectors: int) -> float:
        """A column's extra cost, if a strip's data crowds a few sets and so is gone by the next strip."""
        rows, columns = min(self.rows_read, self.data.shape[1]), self.data.shape[2]
        if 1 in (rows, columns) or self.sets > _FEW_SETS or rows * columns <= _WAYS * self.sets:
            return 0
        lines = ceil_divide(vectors * self.lanes * self.data.dtype.itemsize, ALIGNMENT)
        return lines * (1 if self.sets == _FEW_SETS else 2)

    def _strip_cycles(self, pixels: int, vectors: int) -> float:
        """In one block. The plain numbers are fitted as those of `_Cycles` are."""
        dot, window, kept = self.dot, self.window, self._kept(pixels, vectors)
        sums, weights = self.height * pixels * vectors, vectors * self.height * len(self.taps)
        new_columns = len(self._columns(pixels)) - kept
        column_cycles = self._column_cycles(vectors) + self._miss_cycles(vectors)
        if self.in_ring:
            pitch, span = Ring.rows_of(window, dot.depth)
            new_slots = min(window.stride[0] // pitch, span) + span / self.shape[1]
            starting = new_slots * self.data.shape[2] * (column_cycles + vectors + 2)
            reading = 0.4 * vectors * new_columns
        else:
            starting, tests = self.levels * kept * column_cycles, sum(window.padding[1]) / window.dilation[1]
            reading = new_columns * column_cycles + self.cycles.padding_test * tests
        registers = sums + (weights if pixels > 1 else vectors) + vectors + (2 if dot.fused else 4)
        spilling = self.cycles.spill * pixels * max(registers - self.k.machine.isa.registers, 0)
        looping = 2 if self.levels > 1 and not kept else 0
        multiplying = weights * (pixels * dot.cycles + 0.5)
        storing = 1.2 * max(sums, 4) + self.cycles.pixel * self.height * pixels + 1
        tile = self.levels * (reading + multiplying + spilling + looping) + storing
        return starting + ceil_divide(self.shape[2], pixels) * tile + 10

    def _pack(self, channels: int) -> tuple[Tensor, Tensor]:
        """Each block's words [levels, taps, rows of results, channels * depth], and its first sums."""
        dot, total = self.dot, self.shape[3]
        first = np.minimum(np.arange(0, total, channels), max(total - channels, 0))
        chosen = np.minimum(first[:, None] + np.arange(channels), total - 1)
        moved = np.zeros((total, self.levels * dot.depth, len(self.taps), self.height), self.filters.dtype)
        for row in range(self.height):
            moved[:, row * self.window.stride[0] :, :, row][:, : self.window.size[0]] = self.filters[..., 0]
        words = moved[chosen].reshape(*chosen.shape, self.levels, dot.depth, *moved.shape[2:])
        words = words.transpose(0, 2, 4, 5, 1, 3).reshape(len(first), self.levels, *moved.shape[2:], -1)
        initial = self.conv.initial_sums(dot, self.offset)[chosen]
        return self.k.constant(words.astype(dot.weights)), self.k.constant(initial)

    def _band_strips(self, schedule: Schedule) -> int:
        channel_bytes = (
            math.prod(self.window.stride) * self.data.dtype.itemsize + self.conv.out.dtype.itemsize
        )
        strips = schedule.band // (self.height * math.prod(self.shape[2:]) * channel_bytes)
        # A ring stages the rows that two bands share twice.
        return max(strips, 4 * self.window.reach(0) if self.in_ring else 1)

    def emit(self, schedule: Schedule) -> None:
        k, (batches, rows, columns, total) = self.k, self.shape
        channels, strips = schedule.vectors * self.lanes, ceil_divide(rows, self.height)
        weights, initial = self._pack(channels)
        count, band, blocks = batches * strips, self._band_strips(schedule), initial.shape[0]
        source = WordSource(
            k, self.dot, self.data, self.window, self.conv.data_zero_point, self.offset, channels
        )
        # Threads share the rows, as in the layers around, so that each finds its data in its own cache.
        by_strips = count >= min(blocks, _FEWEST_SHARED_STRIPS)
        with k.tasks(count if by_strips else blocks) as own:
            (first, stop), own_blocks = (own, (0, blocks)) if by_strips else ((0, count), own)
            reader = Ring(source, columns) if self.in_ring else InPlace(source)
            bands = (stop - first + (band - 1)) // band
            with (
                k.loop(bands, usual=ceil_divide(count, band), never_empty=True) as number,
                k.loop(*own_blocks, usual=blocks, never_empty=True) as block,
            ):
                # Backward, since what the layer before wrote last is the likeliest to be in the cache.
                end = stop - number * band
                start = maximum(end - band, first)
                with k.loop(start, end, usual=min(band, count), never_empty=True) as strip:
                    batch, down = unravel(strip, (batches, strips))
                    top = k.block_start(down, self.height, rows)
                    channel = k.block_start(block, min(channels, total), total)
                    reader.start_strip(batch, top * self.window.stride[0], channel, strip == start)
                    corner = batch, top, channel
                    self._run_strip(schedule, reader, corner, weights.at(block), initial.at(block))

    def _run_strip(
        self,
        schedule: Schedule,
        reader: WordReader,
        corner: Sequence[Expr],
        weights: Tensor,
        initial: Tensor,
    ) -> None:
        """The results whose batch, first row and first channel are `corner`."""
        k, dot, pixels, (batch, top, channel) = self.k, self.dot, schedule.pixels, corner
        (columns, total), kept = self.shape[2:], self._kept(pixels, schedule.vectors)

        def level(number: Index) -> _Level:
            count = min(self.rows_read - (number * dot.depth if isinstance(number, int) else 0), dot.depth)
            read = reader.level(number * (dot.depth * self.window.dilation[0]), count)
            first_words = (read(n, range(n, n + 1)) for n in range(kept))
            return _Level(read, weights.at(number), [list(map(k.variable, words)) for words in first_words])

        # Kept words are variables, so their levels cannot be a loop.
        unrolled = [level(n) for n in range(self.levels)] if kept or self.levels == 1 else []
        with k.loop(ceil_divide(columns, pixels)) as across:
            x = k.block_start(across, pixels, columns)
            tile = RegisterTile(k, dot, self.height * pixels, load_vectors(initial, self.lanes))
            for each in unrolled:
                self._add_level(tile, each, x)
            if not unrolled:
                # Unrolled, this loop would have LLVM reorder the sums until they spill.
                with k.loop(self.levels) as number:
                    self._add_level(tile, level(number), x)
            places = [(batch, *self._turned(top + row, x + n)) for row, n in np.ndindex(self.height, pixels)]
            store_pixels(self.conv.out, places, channel, tile.values, min(initial.size, total))

    def _add_level(self, tile: RegisterTile, level: _Level, x: Expr) -> None:
        """Add one level's products to the tile that starts at the column `x` of the results."""
        dot, stride = self.dot, self.window.stride[1]
        pixels, size, sums = len(tile.sums) // self.height, self.lanes * dot.depth, tile.values
        factors = functools.cache(lambda *index: level.weights.run(index, size))
        words = {n: [each.value for each in kept] for n, kept in enumerate(level.kept)}
        last_corner = (self.shape[2] - pixels) * stride
        for n in self._columns(pixels):
            if n not in words:
                words[n] = level.read(x * stride + n, range(n, last_corner + n + 1))
            for pixel, row in itertools.product(range(pixels), range(self.height)):
                if n - pixel * stride in self.taps:
                    tap, totals = self.taps.index(n - pixel * stride), sums[row * pixels + pixel]
                    for vector, word in enumerate(words[n]):
                        total = dot.step(totals[vector], [(word, factors(tap, row, vector * size))])
                        # LLVM would regroup the additions, which takes more registers than AVX2 has.
                        totals[vector] = total.opaque() if self.is_avx2 else total
        tile.values = sums
        for n, kept in enumerate(level.kept):
            for variable, word in zip(kept, words[n + pixels * stride], strict=True):
                variable.value = word
