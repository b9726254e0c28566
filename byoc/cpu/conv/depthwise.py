"""The depthwise method: a lane is a channel, and a word is some neighbours along a row.

A task is a band of rows by a block of channels. Each row of data is staged once, into a ring, as the
words that its windows read. A tile's pixels then share the words that their windows have in common.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np

from byoc.cpu.conv.dot import Dot
from byoc.cpu.conv.problem import Convolution
from byoc.cpu.conv.tile import LEVEL_2_BYTES, RegisterTile, load_vectors, store_pixels
from byoc.cpu.emit.builder import unravel
from byoc.cpu.emit.expr import INDEX, Expr, Index, maximum, minimum, where
from byoc.cpu.emit.schedule import Schedule, ceil_divide, even_part
from byoc.cpu.emit.tensor import Tensor, power_of_two_in
from byoc.ir import int16, int32, uint8


class Depthwise:
    def __init__(self, conv: Convolution, dot: Dot) -> None:
        self.conv, self.dot, self.k, self.lanes = conv, dot, conv.k, dot.lanes(conv.k.machine)
        window = conv.window
        # The columns of a window at which its words start, and the columns from one staged word to the next.
        self.taps = range(0, window.reach(1), dot.depth if window.dilation[1] == 1 else window.dilation[1])
        self.pitch = math.gcd(window.stride[1], *self.taps)
        # Centring integers would cost an instruction, and the first sums can do it for free.
        self.offset = conv.offset(dot) if dot.data.itemsize == 1 else 0
        self.padding = conv.data_zero_point - self.offset

    def estimates(self) -> Iterator[tuple[float, Schedule]]:
        conv, dot, (columns, channels) = self.conv, self.dot, self.conv.out.shape[2:]
        fits = dot.weights.itemsize > 1 or (conv.centred.min() >= -128 and conv.centred.max() <= 127)
        if not fits or dot.sums_in_16_bits or dot.byte_weights:
            return
        taps, most_sums = len(self.taps), min(self.k.machine.isa.registers - 6, 16)
        for vectors in (1, 2, 4):
            if vectors * self.lanes > max(channels, self.lanes):
                break
            for pixels in range(1, min(columns, most_sums // vectors, 8) + 1):
                loads = taps + min(
                    pixels * taps, (pixels - 1) * conv.window.stride[1] // self.pitch + 2 * taps - 1
                )
                products = max(
                    vectors * (pixels * taps * dot.cycles + 0.3 * loads), 0 if dot.pairs else 4 * taps
                )
                tile = conv.window.size[0] * (products + 2) + (3 * vectors + 0.5) * pixels + 5 * vectors + 4
                # Each block of channels is one more pass over the same cache lines.
                staging = columns * math.prod(conv.window.stride) * (vectors + 0.8)
                row = ceil_divide(columns, pixels) * tile + staging
                cycles = ceil_divide(channels, vectors * self.lanes) * (row + 20)
                yield cycles, Schedule(dot.name, pixels, vectors, LEVEL_2_BYTES // 2)

    def _pack(self, channels: int) -> tuple[Tensor, Tensor]:
        """Each block's words [rows, taps, channels * depth], and its first sums."""
        conv, dot, total = self.conv, self.dot, self.conv.out.shape[3]
        first = np.minimum(np.arange(0, total, channels), max(total - channels, 0))
        chosen = np.minimum(first[:, None] + np.arange(channels), total - 1)
        (rows, columns), used = conv.window.size, dot.depth if conv.window.dilation[1] == 1 else 1
        words = np.pad(conv.centred[..., 0], ((0, 0), (0, 0), (0, -columns % used))).reshape(
            total, rows, -1, used
        )
        words = np.pad(words, ((0, 0), (0, 0), (0, 0), (0, dot.depth - used)))
        # A word's last column is in its low bits.
        words = np.moveaxis(words[chosen, :, :, ::-1], 1, 3).reshape(
            len(first), rows, -1, channels * dot.depth
        )
        initial = conv.initial_sums(dot, self.offset)[chosen]
        return self.k.constant(words.astype(dot.weights)), self.k.constant(initial)

    def emit(self, schedule: Schedule) -> None:
        k, conv, dot, window = self.k, self.conv, self.dot, self.conv.window
        (batches, rows, columns, total), height = conv.out.shape, conv.data.shape[1]
        channels = schedule.vectors * self.lanes
        (weights, initial), width = self._pack(channels), min(channels, total)
        words = ((columns - 1) * window.stride[1] + self.taps[-1]) // self.pitch + 1
        slots = power_of_two_in(2 * min(window.reach(0), height) - 1)
        # One more slot stands for the rows of padding.
        ring = k.scratch((slots + 1, words, channels), dot.data if dot.depth == 1 else int32, per_thread=True)
        pixel_bytes = total * (math.prod(window.stride) * conv.data.dtype.itemsize + conv.out.dtype.itemsize)
        band = even_part(rows, max(schedule.band // (columns * pixel_bytes), 4 * window.reach(0)))
        extents = (batches, ceil_divide(rows, band), ceil_divide(total, channels))
        with k.tasks(math.prod(extents)) as tasks:
            k.copy(ring, np.full(dot.depth, self.padding, dot.data).view(ring.dtype)[0])
            with tasks as task:
                batch, number, block = unravel(task, extents)
                first, top = k.block_start(block, width, total), k.block_start(number, band, rows)
                pending = k.variable(0)  # The first row of data that is not staged yet.
                with k.loop(band) as down:
                    start = (top + down) * window.stride[0] - window.padding[0][0]
                    stop = minimum(start + window.reach(0), height)
                    with k.loop(maximum(pending.value, start), stop, usual=window.stride[0]) as y:
                        self._stage(ring.at(y & (slots - 1)), conv.data.at(batch, y), first)
                    pending.value = maximum(stop, 0)
                    with k.loop(ceil_divide(columns, schedule.pixels)) as across:
                        x = k.block_start(across, schedule.pixels, columns)
                        tile = self._sum_tile(
                            schedule.pixels, ring, start, x, weights.at(block), initial.at(block)
                        )
                        pixels = [(batch, top + down, x + n) for n in range(schedule.pixels)]
                        store_pixels(conv.out, pixels, first, tile.values, width)

    def _stage(self, words: Tensor, row: Tensor, first: Expr) -> None:
        """Write the words that hold some data. The others hold padding from the start."""
        k, dot, pitch, before = self.k, self.dot, self.pitch, self.conv.window.padding[1][0]
        depth, (width, total), (count, channels) = dot.depth, row.shape, words.shape
        carried = k.variable(k.number(0, int32).spread(channels))

        def column(x: Index) -> Expr:
            if isinstance(x, int) and not 0 <= x < width:
                return k.number(self.conv.data_zero_point, row.dtype).spread(channels)
            return row.pick((x, first), [lane % total for lane in range(channels)])

        def write(number: Index, fresh: int) -> None:
            """Of a word's columns, all but the last `fresh` are the end of the word before."""
            columns = [column(number * pitch + (n - before)) for n in range(depth - fresh, depth)]
            if depth == 4:
                widened = [dot.convert(each, self.offset).bits_as(uint8).cast(int32) for each in columns]
                word = functools.reduce(lambda old, new: old << 8 | new, widened)
                carried.value = word = word if fresh == depth else carried.value << 8 * fresh | word
            elif depth == 2:
                old, new = [carried.value, *(each.cast(int32) for each in columns)][-2:]
                carried.value = new
                # A blend of halves drops the sign of `new` in the same instruction.
                order = (half + 2 * channels * (half % 2) for half in range(2 * channels))
                word = new.bits_as(int16).shuffle(order, (old << 16).bits_as(int16)).bits_as(int32)
            else:
                (word,) = columns
            words[number, k.number(0, INDEX).ramp(channels)] = word

        start, stop = (
            max(ceil_divide(before - depth + 1, pitch), 0),
            min(ceil_divide(before + width, pitch), count),
        )
        if start >= stop:
            return
        write(start, depth)
        inner_stop = min((before + width - depth) // pitch + 1, stop)
        if inner_stop > start + 1:
            with k.loop(start + 1, inner_stop) as number:
                write(number, min(pitch, depth))
        for edge in range(max(start + 1, inner_stop), stop):
            write(edge, min(pitch, depth))

    def _sum_tile(
        self, pixels: int, ring: Tensor, start: Expr, x: Expr, weights: Tensor, initial: Tensor
    ) -> RegisterTile:
        """The sums of some pixels from column `x` on, whose windows begin at the row `start`."""
        k, window, slots = self.k, self.conv.window, ring.shape[0] - 1
        vectors = load_vectors(initial, self.lanes)
        # Sums that take their bias last start from nothing. LLVM drops an addition to -0, but not in a loop.
        peeled = int(not self.dot.fused)
        tile = RegisterTile(
            k,
            self.dot,
            pixels,
            [k.number(-0.0, self.dot.sums).spread(self.lanes)] * len(vectors) if peeled else vectors,
        )

        def add(row: Index) -> None:
            y = start + row * window.dilation[0]
            slot = where(y.bits_as(np.uint64) < self.conv.data.shape[1], y & (slots - 1), slots)
            self._add_row(tile, ring.at(slot), x, weights.at(row))

        if peeled:
            add(0)
        # Unrolled, this loop would have LLVM reorder the sums until they spill.
        with k.loop(peeled, window.size[0]) as row:
            add(row)
        return tile

    def _add_row(self, tile: RegisterTile, line: Tensor, x: Expr, weights: Tensor) -> None:
        dot, lanes, step = self.dot, self.lanes, self.conv.window.stride[1] // self.pitch
        words = line.moved(x * step)
        load = functools.cache(lambda word, first: words.run((word, first), lanes).bits_as(dot.data))
        for vector, totals in enumerate(zip(*tile.sums, strict=True)):
            for number, tap in enumerate(self.taps):
                factor = weights.run((number, vector * lanes * dot.depth), lanes * dot.depth)
                for pixel, total in enumerate(totals):
                    word = load(pixel * step + tap // self.pitch, vector * lanes)
                    total.value = dot.step(total.value, [(word, factor)])
