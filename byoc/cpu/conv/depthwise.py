"""The depthwise method: a lane is a channel, and a word is some neighbours along a row.

The work is cut into bands of rows by blocks of channels. Each row of data is staged once, into a ring, as the
words that its windows read. A tile's pixels then share the words that their windows have in common.
A window that does not fill its words can start inside one, with its weights moved to match. Fewer words
are then staged: one word of four columns holds the windows of two pixels of a 3x3 filter.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np

from byoc.cpu.conv.dot import Dot
from byoc.cpu.conv.problem import Convolution
from byoc.cpu.conv.tile import LEVEL_2_BYTES, RegisterTile, load_vectors, store_pixels
from byoc.cpu.emit.builder import unravel
from byoc.cpu.emit.expr import INDEX, Expr, Index, interleave, maximum, minimum, varying, where
from byoc.cpu.emit.schedule import Schedule, ceil_divide
from byoc.cpu.emit.tensor import Tensor, power_of_two_in

_FEWEST_SHARED_ROWS = 4
# Each place at which a window starts takes a copy of the weights, which must be fetched.
_PIXELS_PER_COPY = 32


class Depthwise:
    def __init__(self, conv: Convolution, dot: Dot) -> None:
        self.conv, self.dot, self.k, self.lanes = conv, dot, conv.k, dot.lanes(conv.k.machine)
        window = conv.window
        # The columns of a window at which its words start.
        self.taps = range(0, window.reach(1), dot.depth if window.dilation[1] == 1 else window.dilation[1])
        # Centring integers would cost an instruction, and the first sums can do it for free.
        self.offset = conv.offset(dot) if dot.data.itemsize == 1 else 0
        self.padding = conv.data_zero_point - self.offset

    def _pitch(self, pixels: int) -> int:
        """The columns from one staged word to the next, for tiles of so many pixels."""
        window, depth, columns = self.conv.window, self.dot.depth, self.conv.out.shape[2]
        stride, spare = window.stride[1], -window.size[1] % depth if window.dilation[1] == 1 else 0
        # Every tile must start at a word, also the last, which moves back to end with the row.
        tile_starts = stride * math.gcd(pixels, columns) if pixels < columns else 0
        for pitch in (4, 2):
            if math.prod(self.conv.out.shape[:3]) * stride < _PIXELS_PER_COPY * pitch:
                continue
            if pitch % stride == 0 and 0 < pitch - stride <= spare and math.gcd(depth, tile_starts) >= pitch:
                return pitch
        return math.gcd(stride, *self.taps)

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
                pitch, stride = self._pitch(pixels), conv.window.stride[1]
                words = min(pixels * taps, ((pixels - 1) * stride + self.taps[-1]) // pitch + 1)
                loads = words + taps * min(ceil_divide(pitch, stride), pixels)
                products = max(
                    vectors * (pixels * taps * dot.cycles + 0.3 * loads), 0 if dot.pairs else 4 * taps
                )
                tile = conv.window.size[0] * (products + 2) + (3 * vectors + 0.5) * pixels + 5 * vectors + 4
                # Each block of channels is one more pass over the same cache lines.
                staging = columns * (math.prod(conv.window.stride) * (1.5 * vectors + 1) / pitch + 1.5)
                row = ceil_divide(columns, pixels) * tile + staging
                cycles = ceil_divide(channels, vectors * self.lanes) * (row + 20)
                yield cycles, Schedule(dot.name, pixels, vectors, LEVEL_2_BYTES // 2)

    def _pack(self, channels: int, pitch: int) -> tuple[Tensor, Tensor]:
        """Each block's words [rows, starts within a word, taps, channels * depth], and its first sums."""
        conv, dot, total = self.conv, self.dot, self.conv.out.shape[3]
        first = np.minimum(np.arange(0, total, channels), max(total - channels, 0))
        chosen = np.minimum(first[:, None] + np.arange(channels), total - 1)
        (rows, columns), used = conv.window.size, dot.depth if conv.window.dilation[1] == 1 else 1
        starts = range(0, pitch, conv.window.stride[1])
        moved = [np.pad(conv.centred[..., 0], ((0, 0), (0, 0), (n, -columns % used - n))) for n in starts]
        words = np.stack(moved, 2).reshape(total, rows, -1, used)
        words = np.pad(words, ((0, 0), (0, 0), (0, 0), (0, dot.depth - used)))
        words = np.moveaxis(words[chosen], 1, 3).reshape(len(first), rows, len(starts), len(self.taps), -1)
        initial = conv.initial_sums(dot, self.offset)[chosen]
        return self.k.constant(words.astype(dot.weights)), self.k.constant(initial)

    def _band(self, schedule: Schedule) -> int:
        """Its rows of results. It should be tall, since rows that two bands share are staged twice."""
        conv, (rows, columns, total) = self.conv, self.conv.out.shape[1:]
        channel_bytes = math.prod(conv.window.stride) * conv.data.dtype.itemsize + conv.out.dtype.itemsize
        about = max(schedule.band // (columns * total * channel_bytes), 4 * conv.window.reach(0))
        return ceil_divide(rows, ceil_divide(rows, about))

    def emit(self, schedule: Schedule) -> None:
        k, conv, (batches, rows, columns, _) = self.k, self.conv, self.conv.out.shape
        channels, pitch = schedule.vectors * self.lanes, self._pitch(schedule.pixels)
        (weights, initial), band = self._pack(channels, pitch), self._band(schedule)
        words = ((columns - 1) * conv.window.stride[1] + self.taps[-1]) // pitch + 1
        slots = power_of_two_in(2 * min(conv.window.reach(0), conv.data.shape[1]) - 1)
        # One more slot stands for the rows of padding.
        ring = k.scratch((slots + 1, words, channels * self.dot.depth), self.dot.data, per_thread=True)
        # Threads share the rows, as in the layers around, so that each finds its data in its own cache.
        lines, blocks = batches * rows, initial.shape[0]
        by_rows = lines >= min(blocks, _FEWEST_SHARED_ROWS)
        with k.tasks(lines if by_rows else blocks) as own:
            (first, stop), own_blocks = (own, (0, blocks)) if by_rows else ((0, lines), own)
            k.copy(ring, self.padding)
            # Backward, since what the layer before wrote last is the likeliest to be in the cache.
            left = k.variable(stop)
            with k.while_(lambda: left.value > first, usual=batches * ceil_divide(rows, band)):
                batch, last = unravel(maximum(left.value - 1, 0), (batches, rows))
                count = minimum(minimum(last + 1, left.value - first), band)
                with k.loop(*own_blocks, usual=blocks, never_empty=True) as block:
                    factors = weights.at(block), initial.at(block)
                    self._run_band(schedule, ring, batch, (last + 1 - count, last + 1), block, *factors)
                left.value -= count

    def _run_band(
        self,
        schedule: Schedule,
        ring: Tensor,
        batch: Expr,
        rows: tuple[Expr, Expr],
        block: Expr,
        weights: Tensor,
        initial: Tensor,
    ) -> None:
        """The rows of results between two bounds, in one block of channels."""
        k, conv, window, pixels = self.k, self.conv, self.conv.window, schedule.pixels
        (columns, total), slots = conv.out.shape[2:], ring.shape[0] - 1
        width = min(initial.size, total)
        first = k.block_start(block, width, total)
        pending = k.variable(0)  # The first row of data that is not staged yet.
        with k.loop(*rows, usual=self._band(schedule), never_empty=True) as row:
            start = row * window.stride[0] - window.padding[0][0]
            stop = minimum(start + window.reach(0), conv.data.shape[1])
            with k.loop(maximum(pending.value, start), stop, usual=window.stride[0]) as y:
                self._stage(ring.at(y & (slots - 1)), conv.data.at(batch, y), first, self._pitch(pixels))
            pending.value = maximum(stop, 0)
            with k.loop(ceil_divide(columns, pixels)) as across:
                x = k.block_start(across, pixels, columns)
                tile = self._sum_tile(pixels, ring, start, x, weights, initial)
                store_pixels(
                    conv.out, [(batch, row, x + n) for n in range(pixels)], first, tile.values, width
                )

    def _stage(self, words: Tensor, row: Tensor, first: Expr, pitch: int) -> None:
        """Write the words that hold some data. The others hold padding from the start."""
        k, depth, before = self.k, self.dot.depth, self.conv.window.padding[1][0]
        (width, total), (count, size) = row.shape, words.shape

        def column(x: Index) -> Expr:
            if isinstance(x, int) and not 0 <= x < width:
                zeros = k.number(0, row.dtype).spread(size // depth)
                return zeros + varying(self.conv.data_zero_point, zeros)
            return row.pick((x, first), [lane % total for lane in range(size // depth)])

        def piece(number: Index, start: int, stop: int) -> Expr:
            """Some columns of a word, in one lane for each channel."""
            columns = [column(number * pitch + (n - before)) for n in range(start, stop)]
            lanes = self.dot.convert(interleave(columns), self.offset)
            return lanes.bits_as(f"u{len(columns) * lanes.dtype.itemsize}")

        # The words that hold any data, and among them those that hold no padding.
        some = range(
            max(ceil_divide(before - depth + 1, pitch), 0), min(ceil_divide(before + width, pitch), count)
        )
        inner = range(ceil_divide(before, pitch), min((before + width - depth) // pitch + 1, count))
        # Where words overlap by half, each takes its first half from the word before.
        half = k.variable(piece(some.start, 0, pitch)) if some and depth == 2 * pitch else None

        def write(number: Index) -> None:
            word = piece(number, 0 if half is None else pitch, depth)
            if half is not None:
                half.value, word = word, interleave([half.value, word])
            words[number, k.number(0, INDEX).ramp(size)] = word.bits_as(self.dot.data)

        for edge in range(some.start, inner.start) if inner else some:
            write(edge)
        if inner:
            with k.loop(inner.start, inner.stop) as number:
                write(number)
            for edge in range(inner.stop, some.stop):
                write(edge)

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
        dot, size, stride = self.dot, self.lanes * self.dot.depth, self.conv.window.stride[1]
        pitch = self._pitch(len(tile.sums))
        words = line.moved(x * (stride // pitch) if stride >= pitch else x // (pitch // stride))
        data, factors = (
            functools.cache(lambda *index, each=each: each.run(index, size)) for each in (words, weights)
        )
        for vector, totals in enumerate(zip(*tile.sums, strict=True)):
            for number, tap in enumerate(self.taps):
                for pixel, total in enumerate(totals):
                    word, start = divmod(pixel * stride + tap, pitch)
                    pair = data(word, vector * size), factors(start // stride, number, vector * size)
                    total.value = dot.step(total.value, [pair])
