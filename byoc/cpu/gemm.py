"""One kernel for convolutions, dense layers and matrix products, on every instruction set.

A task is a band of pixels by a block of output channels. The band's data is first staged, which pads
it and converts it to the dot-product step's type, unless it can be read where it is. Then each tile
keeps its sums in registers while it runs through the block's entries (`byoc.cpu.packing`), and stores
them through the epilogue.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from byoc.cpu.builder import Builder, power_of_two_in, unravel
from byoc.cpu.dot import Dot, convert, data_offset, dots
from byoc.cpu.expr import INDEX, Expr, join, minimum
from byoc.cpu.packing import pack
from byoc.cpu.registry import take_bias
from byoc.cpu.routine import Variable
from byoc.cpu.schedule import Schedule, ceil_divide, describe, even_part, ranked
from byoc.cpu.tensor import Tensor, merge_axes
from byoc.errors import TargetError
from byoc.ir import Array, int8, int16, int32, int64
from byoc.ops import Window

_LEVEL_1_BYTES = 20 << 10
_LEVEL_2_BYTES = 256 << 10
_PIXELS_PER_FETCH = 64  # With this many, computing on weights from beyond level 2 outlasts fetching them.
_BYTES_PER_CYCLE = 24
_SAMPLED_WEIGHTS = 1 << 14
_MOST_PIXELS = 14
_MOST_POINTERS = 8  # A tile that may span rows needs a scalar register for each pixel.

Tile = list[list[Variable]]
"""Sums, by pixel and vector of channels."""


class _Blocks(NamedTuple):
    first: Tensor
    """Each block's first channel."""
    initial: Tensor
    """What its sums start from."""
    starts: Tensor
    places: Tensor
    weights: Tensor
    """These three as in `packing.Packed`, the last with an axis for the batch."""


def store_tile(out: Tensor, pixels: Sequence[Sequence[Expr]], first: Expr, sums: Tile, width: int) -> None:
    """Store the first `width` channels of each pixel, as many vectors together as narrow well."""
    lanes, done = sums[0][0].lanes, 0
    while done < width:
        count = power_of_two_in(min(ceil_divide(width - done, lanes), 4))
        left = min(count * lanes, width - done)
        # Only powers of two are safe with LLVM, so an odd width takes two stores that overlap.
        size = power_of_two_in(left)
        for start in {0, left - size}:
            channels = (first + done + start).ramp(size)
            for pixel, totals in zip(pixels, sums, strict=True):
                vectors = [total.value for total in totals[done // lanes :][:count]]
                out[*pixel, channels] = join(vectors).shuffle(range(start, start + size))
        done += left


def start_tile(k: Builder, initial: Tensor, schedule: Schedule) -> Tile:
    lanes = initial.size // schedule.vectors
    vectors = [initial.run([first], lanes) for first in range(0, initial.size, lanes)]
    return [[k.variable(each) for each in vectors] for _ in range(schedule.pixels)]


@dataclass
class Gemm:
    """NHWC data and results, and OHWI weights. The operands may have any strides."""

    k: Builder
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
        if self.window.size == (1, 1) and not np.any(self.window.padding):
            rows, columns = self.window.stride
            self.data, self.window = self.data.view(lambda a: a[:, ::rows, ::columns]), Window((1, 1))
            if self.data.is_dense and self.weights_by_batch is None:
                self.data = self.data.reshape(1, 1, -1, self.data.shape[3])
                self.out = self.out.reshape(1, 1, -1, self.out.shape[3])
        # A run is a part of the window whose data lies together.
        whole_rows = self.groups == 1 and self.window.dilation[1] == 1
        self.runs = (self.window.size[0], 1) if whole_rows else self.window.size
        self.run_length = math.prod(self.weights.shape[1:]) // math.prod(self.runs)
        values = self.weights.values if self.weights_by_batch is None else None
        self.centred = None
        if values is not None:
            centred = values if values.dtype.kind == "f" else values.astype(int16) - self.weight_zero_point
            self.centred = centred.reshape(len(values), -1, self.run_length)

    def emit(self) -> None:
        k = self.k
        self.out, bias = take_bias(self.out)
        choices = {dot.name: dot for dot in dots(k.machine, self.data.dtype, self.centred is not None)}
        workload = describe(f"conv/{self.groups}", str(self.data), str(self.out), self.window)
        schedule = k.schedule(
            workload, ranked(each for dot in choices.values() for each in self._estimates(dot))
        )
        self._emit(choices[schedule.dot], schedule, bias)

    # Choosing a schedule

    def _estimates(self, dot: Dot) -> Iterator[tuple[float, Schedule]]:
        """Cycles for each tile that fits the registers."""
        lanes, (batches, rows, columns, _) = dot.lanes(self.k.machine), self.out.shape
        staging = 0 if self._reads_in_place(dot) else self.data.size * dot.data.itemsize / _BYTES_PER_CYCLE
        for vectors in (1, 2, 3, 4, 8):
            if (vectors - 1) * lanes >= self.group_outputs or (vectors == 8 and rows * columns > 2):
                continue
            entries, blocks = self._entries(dot, vectors * lanes), len(self._first_channels(vectors * lanes))
            weight_bytes = blocks * entries * dot.chain * vectors * lanes * dot.depth * dot.stored.itemsize
            band = _LEVEL_1_BYTES
            if weight_bytes > _LEVEL_2_BYTES:
                band = max(band, min(_PIXELS_PER_FETCH * self._pixel_bytes(dot), _LEVEL_2_BYTES))
            for pixels in range(1, min(rows * columns, _MOST_PIXELS) + 1):
                if dot.registers(pixels, vectors) > self.k.machine.isa.registers:
                    break
                if rows > 1 and columns % pixels and pixels > _MOST_POINTERS:
                    continue
                tile = entries * dot.entry_cycles(pixels, vectors) + pixels * (3 * vectors + 1) + 10
                tiles = batches * ceil_divide(rows * columns, pixels) * blocks
                cycles = tiles * tile + staging + weight_bytes / _BYTES_PER_CYCLE
                yield cycles, Schedule(dot.name, pixels, vectors, band)

    def _entries(self, dot: Dot, channels: int) -> float:
        """How many a block has, judged by a sample."""
        words = math.prod(self.runs) * ceil_divide(self.run_length, dot.depth)
        if dot.stored != int8:
            return words
        first = self._first_channels(channels)
        sample = first[:: ceil_divide(len(first) * channels * words * dot.depth, _SAMPLED_WEIGHTS)]
        weights = self._blocked(dot, sample, channels)[:, : _SAMPLED_WEIGHTS // channels]
        entries = len(pack(dot, weights, np.zeros(weights.shape[:2], int32)).places)
        return entries / len(sample) * words / weights.shape[1]

    def _pixel_bytes(self, dot: Dot) -> int:
        inputs = self.data.shape[3] * math.prod(self.window.stride)
        return inputs * dot.data.itemsize + self.out.shape[3] * self.out.dtype.itemsize

    def _reads_in_place(self, dot: Dot) -> bool:
        data = self.data
        plain = data.dtype == dot.data and not data_offset(dot, data.dtype, self.data_zero_point)
        together = data.at(0, 0).is_dense or (self.window.size[1] == 1 and data.at(0, 0, 0).is_dense)
        return plain and together and not np.any(self.window.padding) and self.run_length % dot.depth == 0

    # Laying out weights

    def _first_channels(self, channels: int) -> Array:
        """Of each block. A group's last block moves back to end with the group."""
        within = np.minimum(np.arange(0, self.group_outputs, channels), max(self.group_outputs - channels, 0))
        return (np.arange(self.groups)[:, None] * self.group_outputs + within).ravel()

    def _by_block(self, per_channel: Array, first: Array, channels: int) -> Array:
        blocked = np.zeros((len(first), channels, *per_channel.shape[1:]), per_channel.dtype)
        width = min(channels, self.group_outputs)
        blocked[:, :width] = per_channel[first[:, None] + np.arange(width)]
        return blocked

    def _blocked(self, dot: Dot, first: Array, channels: int) -> Array:
        """[blocks, words, channels, depth]"""
        assert self.centred is not None
        blocked = self._by_block(self.centred, first, channels)
        if self.run_length % dot.depth:
            blocked = np.pad(blocked, ((0, 0), (0, 0), (0, 0), (0, -self.run_length % dot.depth)))
        # Moving whole words is several times faster than moving their numbers.
        words = blocked.reshape(len(first), channels, -1).view(f"u{dot.depth * blocked.itemsize}")
        return np.ascontiguousarray(words.swapaxes(1, 2))[..., None].view(blocked.dtype)

    def _places(self, dot: Dot, first: Array, row_stride: int, column_stride: int) -> Array:
        """[blocks, words]: where each word of data is, from the corner of a pixel's window."""
        rows, columns, words = np.ix_(*map(np.arange, self.runs), np.arange(0, self.run_length, dot.depth))
        places = (
            rows * self.window.dilation[0] * row_stride
            + columns * self.window.dilation[1] * column_stride
            + words
        )
        if places.max() + self.data.shape[3] >= 2**31:
            raise TargetError(f"target cpu takes no window that spans 2**31 elements, as {self.window} does")
        return (first // self.group_outputs * self.weights.shape[3])[:, None] + places.ravel()

    def _pack_at_run_time(self, dot: Dot, first: Array, channels: int) -> Tensor:
        """[batches, entries, 1, channels]"""
        k, rows = self.k, self.weights.reshape(self.weights.shape[0], -1)
        batches = 1 if self.weights_by_batch is None else self.out.shape[0]
        rows = replace(
            rows, shape=(batches, *rows.shape), strides=(self.weights_by_batch or 0, *rows.strides)
        )
        packed, starts = (
            k.scratch((batches, len(first), rows.shape[2], channels), dot.weights),
            k.constant(first),
        )
        with (
            k.parallel(packed.shape[:2]) as (batch, block),
            k.loop(packed.shape[2]) as word,
            k.vectors(channels, 2 * dot.lanes(k.machine)) as lane,
        ):
            channel = minimum(lane, self.group_outputs - 1) if channels > self.group_outputs else lane
            weight = rows[batch, starts[block] + channel, word].cast(dot.weights)
            packed[batch, block, word, lane] = (
                weight - self.weight_zero_point if self.weight_zero_point else weight
            )
        return packed.reshape(batches, -1, 1, channels)

    # Generating code

    def _band(self, dot: Dot, schedule: Schedule) -> tuple[int, int]:
        """Its rows and columns of results."""
        rows, columns = self.out.shape[1:3]
        pixels = max(schedule.band // self._pixel_bytes(dot), 1)
        if rows > 1 or any(self.window.padding[1]):
            # A band stages the rows that it shares with the next again, so it should be taller than they.
            about = max(pixels // columns, 2 * self.window.reach(0) - 2)

            def pixels_computed(height: int) -> float:
                tiles = ceil_divide(height * columns, schedule.pixels)
                return ceil_divide(rows, height) * (tiles + abs(height / about - 1) * tiles / 50)

            fewest = ceil_divide(schedule.pixels, columns)
            heights = range(max(min(about, rows) // 2, fewest), min(max(2 * about, fewest), rows) + 1)
            return min(heights, key=pixels_computed), columns
        tiles = even_part(ceil_divide(columns, schedule.pixels), pixels // schedule.pixels)
        return 1, min(tiles * schedule.pixels, columns)

    def _stage(self, dot: Dot, patch: Tensor, batch: Expr, top: Expr, left: Expr) -> None:
        """Fill a patch with the padded data from a corner on."""
        k, data = self.k, self.data
        (above, _), (before, _) = self.window.padding
        offset = data_offset(dot, data.dtype, self.data_zero_point)
        padding, columns = self.data_zero_point - offset, patch.shape[1]
        start, stop = min(before, columns), min(before + data.shape[2], columns)

        def copy_row(row: Tensor, y: Expr) -> None:
            k.copy(row.part(0, 0, start), padding)
            source = replace(
                data.at(batch, y, left), shape=(stop - start, data.shape[3]), strides=data.strides[2:]
            )
            into, source = merge_axes([row.part(0, start, stop), source])
            k.compute(into, lambda *index: convert(dot, source[index], offset), k.lanes(int8))
            k.copy(row.part(0, stop, columns), padding)

        with k.loop(patch.shape[0]) as number:
            y, row = top + number - above, patch.at(number)
            if not any(self.window.padding[0]):
                copy_row(row, y)
                return
            with k.branches((y >= 0) & (y < data.shape[1])) as (inside, outside):
                with inside:
                    copy_row(row, y)
                with outside:
                    k.copy(row, padding)

    def _initial_sums(self, dot: Dot, bias: Array | None, first: Array, channels: int) -> Tensor:
        initial = np.zeros(self.weights.shape[0], dot.sums) if bias is None else bias
        if left_in := self.data_zero_point - data_offset(dot, self.data.dtype, self.data_zero_point):
            assert self.centred is not None
            initial = (initial - left_in * self.centred.sum((1, 2), dtype=int64)).astype(dot.sums)
        return self.k.constant(self._by_block(initial, first, channels))

    def _blocks(self, dot: Dot, channels: int, source: Tensor, bias: Array | None) -> _Blocks:
        k, first = self.k, self._first_channels(channels)
        places = self._places(dot, first, *source.strides[1:3])
        if self.centred is None:
            weights = self._pack_at_run_time(dot, first, channels)
            places, starts = places.reshape(-1, 1).astype(int32), np.arange(len(first) + 1) * places.shape[1]
        else:
            packed = pack(dot, self._blocked(dot, first, channels), places)
            weights, places, starts = k.constant(packed.weights[None]), packed.places, packed.starts
        weights = weights.broadcast_to((self.out.shape[0], *weights.shape[1:]))
        initial = self._initial_sums(dot, bias, first, channels)
        return _Blocks(k.constant(first), initial, k.constant(starts), k.constant(places), weights)

    def _windows(self, source: Tensor, band: tuple[int, int], first: Expr, count: int) -> list[Tensor]:
        """The data of some pixels of a band, each from the corner of its window on."""
        down, across = (self.window.stride[axis] * source.strides[axis] for axis in (0, 1))
        data = replace(source, shape=(0,), strides=(1,))
        corners = self.k.constant(
            np.add.outer(np.arange(band[0]) * down, np.arange(band[1]) * across).ravel()
        )
        if band[0] > 1 and band[1] % count:
            return [data.moved(corners[first + pixel]).anchored() for pixel in range(count)]
        data = data.moved(corners[first] if band[0] > 1 else first * across).anchored()
        return [data.moved(pixel * across) for pixel in range(count)]

    def _emit(self, dot: Dot, schedule: Schedule, bias: Array | None) -> None:
        k, stride, (batches, rows, columns, outputs) = self.k, self.window.stride, self.out.shape
        out, channels = (
            self.out.reshape(batches, rows * columns, outputs),
            schedule.vectors * dot.lanes(k.machine),
        )
        band, source, in_place = self._band(dot, schedule), self.data, self._reads_in_place(dot)
        if not in_place:
            shape = (*((band[n] - 1) * stride[n] + self.window.reach(n) for n in (0, 1)), source.shape[3])
            # The last word of a run may reach past it, into weights of zero.
            source = k.scratch([math.prod(shape) + dot.depth], dot.data, per_thread=True).reshape(1, *shape)
        blocks = self._blocks(dot, channels, source, bias)
        bands, count = (batches, ceil_divide(rows, band[0]), ceil_divide(columns, band[1])), blocks.first.size

        with k.tasks(math.prod(bands) * count) as tasks:
            staged = k.variable(-1)
            with tasks as task:
                number, block = unravel(task, (math.prod(bands), count))
                batch, down, across = unravel(number, bands)
                top, left = k.block_start(down, band[0], rows), k.block_start(across, band[1], columns)
                corner = batch, top * stride[0], left * stride[1]
                patch = replace(source.at(0), offset=source.at(*corner).offset if in_place else 0)
                if not in_place:
                    with k.when(staged.value != number), k.rarely(count):
                        staged.value = number
                        self._stage(dot, patch, *corner)
                channel, entries = blocks.first[block], (blocks.starts[block], blocks.starts[block + 1])
                with k.loop(ceil_divide(math.prod(band), schedule.pixels)) as tile:
                    first = k.block_start(tile, schedule.pixels, math.prod(band))
                    windows = self._windows(patch, band, first, schedule.pixels)
                    sums = start_tile(k, blocks.initial.at(block), schedule)
                    with k.loop(*entries, usual=blocks.places.shape[0] // count, never_empty=True) as entry:
                        _add_entry(
                            dot, sums, windows, blocks.places.at(entry), blocks.weights.at(batch, entry)
                        )
                    pixels = [(batch, top * columns + left + first + n) for n in range(schedule.pixels)]
                    store_tile(out, pixels, channel, sums, min(channels, self.group_outputs))


def _add_entry(dot: Dot, sums: Tile, windows: Sequence[Tensor], places: Tensor, weights: Tensor) -> None:
    lanes, links = sums[0][0].lanes, range(dot.chain)
    size, offsets = lanes * dot.depth, [places[link].cast(INDEX) for link in links]
    vectors = [
        [weights.run((link, first), size).cast(dot.weights) for link in links]
        for first in range(0, weights.shape[1], size)
    ]
    for window, totals in zip(windows, sums, strict=True):
        data = [dot.spread(window.run([offset], dot.depth), lanes) for offset in offsets]
        for total, vector in zip(totals, vectors, strict=True):
            total.value = dot.step(total.value, list(zip(data, vector, strict=True)))
