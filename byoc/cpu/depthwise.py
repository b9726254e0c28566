"""The depthwise kernel, on the same dot-product steps: a lane is a channel, and a word runs along a row.

A task is a band of rows by a block of channels. Each row of data is staged once, into a ring, as the
words that its windows read. Tiles of pixels then share the words that their windows have in common.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from byoc.cpu.builder import Builder, power_of_two_in, ramp, unravel
from byoc.cpu.dot import Dot, convert, data_offset, dots
from byoc.cpu.expr import INDEX, Expr, Index, maximum, minimum, where
from byoc.cpu.gemm import Tile, start_tile, store_tile
from byoc.cpu.registry import take_bias
from byoc.cpu.schedule import Schedule, ceil_divide, describe, even_part, ranked
from byoc.cpu.tensor import Tensor
from byoc.ir import Array, int32, int64
from byoc.ops import Window

_BAND_BYTES = 128 << 10


@dataclass
class Depthwise:
    """NHWC data and results, and constant weights [height, width, channels], less their zero point."""

    k: Builder
    out: Tensor
    data: Tensor
    weights: Array
    window: Window
    data_zero_point: int

    def emit(self) -> None:
        self.out, bias = take_bias(self.out)
        choices = {dot.name: dot for dot in dots(self.k.machine, self.data.dtype) if self._takes(dot)}
        workload = describe("depthwise", str(self.data), str(self.out), self.window)
        schedule = self.k.schedule(
            workload, ranked(each for dot in choices.values() for each in self._estimates(dot))
        )
        self.dot, self.schedule = choices[schedule.dot], schedule
        self._emit(bias)

    def _takes(self, dot: Dot) -> bool:
        fits = dot.weights.itemsize > 1 or (self.weights.min() >= -128 and self.weights.max() <= 127)
        return fits and not dot.sums_in_16_bits and not dot.byte_weights

    def _taps(self, dot: Dot) -> list[int]:
        """The columns of a window at which its words start."""
        dilation = self.window.dilation[1]
        return list(range(0, self.window.reach(1), dot.depth if dilation == 1 else dilation))

    def _estimates(self, dot: Dot) -> Iterator[tuple[float, Schedule]]:
        lanes, (columns, channels) = dot.lanes(self.k.machine), self.out.shape[2:]
        taps = len(self._taps(dot))
        for vectors in (1, 2, 4):
            for pixels in range(1, min(columns, 8) + 1):
                if (
                    vectors * lanes > max(channels, lanes)
                    or (pixels + 1) * vectors + 4 > self.k.machine.isa.registers
                ):
                    break
                if pixels * vectors > 16:
                    break
                products = self.window.size[0] * taps * vectors * (pixels * dot.cycles + 0.4)
                tile = (
                    max(products, 0 if dot.pairs else 4 * self.window.size[0] * taps)
                    + pixels * (3 * vectors + 1)
                    + 6
                )
                row = (
                    ceil_divide(columns, pixels) * tile
                    + columns * math.prod(self.window.stride) * vectors
                    + 20
                )
                yield (
                    ceil_divide(channels, vectors * lanes) * row,
                    Schedule(dot.name, pixels, vectors, _BAND_BYTES),
                )

    def _pack(self, bias: Array | None, channels: int) -> tuple[Tensor, Tensor]:
        """Each block's words [rows, taps, channels * depth], and its first sums."""
        dot, total = self.dot, self.out.shape[3]
        first = np.minimum(np.arange(0, total, channels), max(total - channels, 0))
        chosen = np.minimum(first[:, None] + np.arange(channels), total - 1)
        rows, columns = self.window.size
        used = dot.depth if self.window.dilation[1] == 1 else 1
        words = np.pad(self.weights, ((0, 0), (0, -columns % used), (0, 0))).reshape(rows, -1, used, total)
        # A word's newest column is in its low bits.
        words = np.pad(words, ((0, 0), (0, 0), (0, dot.depth - used), (0, 0)))[:, :, ::-1, chosen]
        words = words.transpose(3, 0, 1, 4, 2).reshape(len(first), rows, -1, channels * dot.depth)
        initial = np.zeros(total, dot.sums) if bias is None else bias
        if self._padding:
            initial = (initial - self._padding * self.weights.sum((0, 1), dtype=int64)).astype(dot.sums)
        return self.k.constant(words.astype(dot.weights)), self.k.constant(initial[chosen])

    def _emit(self, bias: Array | None) -> None:
        k, out, dot, window, schedule = self.k, self.out, self.dot, self.window, self.schedule
        batches, rows, columns, total = out.shape
        channels = schedule.vectors * dot.lanes(k.machine)
        self._width = min(channels, total)
        # Whole words of integers are not centred: that would cost an instruction, and the bias can do it.
        in_words = dot.depth > 1 and dot.data.itemsize > 1
        self._offset = (
            int(np.iinfo(self.data.dtype).min)
            if in_words
            else data_offset(dot, self.data.dtype, self.data_zero_point)
        )
        self._padding = self.data_zero_point - self._offset
        weights, initial = self._pack(bias, channels)

        taps = self._taps(dot)
        self._pitch = math.gcd(window.stride[1], *taps)  # Columns from one staged word to the next.
        words = ((columns - 1) * window.stride[1] + taps[-1]) // self._pitch + 1
        slots = power_of_two_in(2 * window.reach(0) - 1)
        # One more slot stands for the rows of padding.
        ring = k.scratch((slots + 1, words, channels), dot.data if dot.depth == 1 else int32, per_thread=True)
        row_bytes = (
            columns * total * (math.prod(window.stride) * self.data.dtype.itemsize + out.dtype.itemsize)
        )
        band = even_part(rows, max(schedule.band // row_bytes, 4 * window.reach(0)))
        extents = (batches, ceil_divide(rows, band), ceil_divide(total, channels))

        with k.tasks(math.prod(extents)) as tasks:
            k.copy(ring, np.full(dot.depth, self._padding, dot.data).view(ring.dtype)[0])
            with tasks as task:
                batch, number, block = unravel(task, extents)
                first, top = k.block_start(block, self._width, total), k.block_start(number, band, rows)
                pending = k.variable(0)  # The first row of data that is not staged yet.
                with k.loop(band) as down:
                    start = (top + down) * window.stride[0] - window.padding[0][0]
                    stop = minimum(start + window.reach(0), self.data.shape[1])
                    with k.loop(maximum(pending.value, start), stop, usual=window.stride[0]) as y:
                        self._stage(ring.at(y & (slots - 1)), self.data.at(batch, y), first)
                    pending.value = maximum(stop, 0)
                    with k.loop(ceil_divide(columns, schedule.pixels)) as across:
                        x = k.block_start(across, schedule.pixels, columns)
                        sums = start_tile(k, initial.at(block), schedule)
                        # Unrolled, this loop would have LLVM reorder the sums until they spill.
                        with k.loop(window.size[0]) as row:
                            y = start + row * window.dilation[0]
                            slot = where(y.bits_as(np.uint64) < self.data.shape[1], y & (slots - 1), slots)
                            self._add_row(sums, ring.at(slot), x, weights.at(block, row))
                        pixels = [(batch, top + down, x + n) for n in range(schedule.pixels)]
                        store_tile(out, pixels, first, sums, self._width)

    def _stage(self, words: Tensor, row: Tensor, first: Expr) -> None:
        """Write the words that hold some data. The others hold padding from the start."""
        k, dot, pitch, before = self.k, self.dot, self._pitch, self.window.padding[1][0]
        depth, width, channels = dot.depth, row.shape[0], words.shape[1]

        def column(x: Index) -> Expr:
            if isinstance(x, int) and not 0 <= x < width:
                return k.number(self._padding, dot.data).spread(channels)
            pixel = row.pick((x, first), [lane % self._width for lane in range(channels)])
            if depth == 1:
                return convert(dot, pixel, self._offset)
            return pixel - self._offset if self._offset else pixel

        def widened(x: Index) -> Expr:
            pixel = column(x)
            return pixel if depth == 1 else pixel.bits_as(f"u{pixel.dtype.itemsize}").cast(int32)

        word = k.variable(k.number(0, words.dtype).spread(channels))

        def write(number: Index, fresh: int) -> None:
            """Shift the last `fresh` columns of a word in."""
            columns = [widened(number * pitch + (n - before)) for n in range(depth - fresh, depth)]
            kept = [word.value] * (fresh < depth)
            word.value = functools.reduce(lambda old, new: old << (32 // depth) | new, kept + columns)
            words[number, ramp(k.number(0, INDEX), channels)] = word.value

        count, fresh = words.shape[0], min(pitch, depth)
        touching = range(
            max(ceil_divide(before - depth + 1, pitch), 0), min(ceil_divide(before + width, pitch), count)
        )
        if not touching:
            return
        write(touching.start, depth)
        inner = range(touching.start + 1, min((before + width - depth) // pitch + 1, touching.stop))
        if inner:
            with k.loop(inner.start, inner.stop) as number:
                write(number, fresh)
        for edge in range(max(inner.start, inner.stop), touching.stop):
            write(edge, fresh)

    def _add_row(self, sums: Tile, line: Tensor, x: Expr, weights: Tensor) -> None:
        dot, lanes, step = self.dot, sums[0][0].lanes, self.window.stride[1] // self._pitch
        words = line.moved(x * step)
        for vector in range(self.schedule.vectors):
            load = functools.cache(
                lambda word, vector=vector: words.run((word, vector * lanes), lanes).bits_as(dot.data)
            )
            for number, tap in enumerate(self._taps(dot)):
                factor = weights.run((number, vector * lanes * dot.depth), lanes * dot.depth)
                for pixel, totals in enumerate(sums):
                    totals[vector].value = dot.step(
                        totals[vector].value, [(load(pixel * step + tap // self._pitch), factor)]
                    )
