"""The direct method, which suits every convolution, dense layer and matrix product.

A task is a band of pixels by a block of output channels. The band's data is first staged, which pads it
and converts it to the dot-product step's type, unless it can be read where it is. Then each tile runs
through the block's entries (`byoc.cpu.conv.packing`), and stores its sums through the epilogue.
"""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from byoc.cpu.conv.dot import Dot
from byoc.cpu.conv.packing import pack
from byoc.cpu.conv.problem import Convolution
from byoc.cpu.conv.sampling import WeightSample
from byoc.cpu.conv.tile import (
    BYTES_PER_CYCLE,
    LEVEL_1_BYTES,
    RegisterTile,
    Sums,
    band_bytes,
    load_vectors,
    store_pixels,
    tile_shapes,
)
from byoc.cpu.emit.builder import unravel
from byoc.cpu.emit.expr import INDEX, Expr, interleave, minimum, where
from byoc.cpu.emit.schedule import Schedule, ceil_divide, even_part
from byoc.cpu.emit.tensor import Tensor, power_of_two_in
from byoc.cpu.image import ALIGNMENT
from byoc.errors import TargetError
from byoc.ir import Array, int8, int16, int32
from byoc.ops import Window

_ENOUGH_TASKS = 32
_PLACES_AHEAD = 2  # Entries. With one, LLVM would move the load down to its use.
_MOST_POINTERS = 8  # A tile that may span rows needs a scalar register for each pixel.


class Blocks(NamedTuple):
    first: Tensor
    """Each block's first channel."""
    initial: Tensor
    """What its sums start from."""
    starts: Tensor
    places: Tensor
    weights: Tensor
    """These three as in `packing.Packed`, the last with an axis for the batch."""


class Direct:
    most_fetches = 1
    """How many cache lines of the next block's weights a tile may fetch with each entry."""

    def __init__(self, conv: Convolution, dot: Dot) -> None:
        self.conv, self.dot, self.k, self.lanes = conv, dot, conv.k, dot.lanes(conv.k.machine)
        data, window = conv.data, conv.window
        # A run is a part of the window whose data lies together.
        self.runs = (window.size[0], 1) if conv.groups == 1 and window.dilation[1] == 1 else window.size
        self.run_length = math.prod(conv.weights.shape[1:]) // math.prod(self.runs)
        together = data.at(0, 0).is_dense or (window.size[1] == 1 and data.at(0, 0, 0).is_dense)
        plain = data.dtype == dot.data and not conv.offset(dot) and not np.any(window.padding)
        self.in_place = plain and together and self.run_length % dot.depth == 0 and not dot.flips
        # A band is staged as pixels of so many channels, which tiles read through this window.
        self.staged_channels, self.window = data.shape[3], window
        data_bytes = data.shape[3] * math.prod(window.stride) * dot.data.itemsize * (1 + dot.flips)
        self.pixel_bytes = data_bytes + conv.out.shape[3] * conv.out.dtype.itemsize

    def estimates(self) -> Iterator[tuple[float, Schedule]]:
        conv, dot, (batches, rows, columns, _) = self.conv, self.dot, self.conv.out.shape
        if dot.sums.kind == "f" and self.run_length % dot.depth:
            return  # A word would reach past its run, and a weight of zero does not stop a NaN.
        if dot.flips and conv.weights.shape[3] % 2:
            return  # Words must start at even bytes.
        staged_bytes = 0 if self.in_place else conv.data.size * dot.data.itemsize * (1 + dot.flips)
        # Weights that serve one pixel come with little arithmetic to hide the wait for them.
        waiting = 2 if batches * rows * columns == 1 else 1
        # A vector of weights that fills a cache line is slower to load than a word of data.
        wide_load = 0.15 * (self.k.machine.isa.vector_bytes >= ALIGNMENT)
        shapes = tile_shapes(self.k, dot, rows * columns, conv.group_outputs)
        for vectors, tiles in itertools.groupby(shapes, operator.attrgetter("vectors")):
            channels = vectors * self.lanes
            entries, blocks = self._entries(channels), conv.groups * ceil_divide(conv.group_outputs, channels)
            weight_bytes = blocks * entries * dot.chain * channels * dot.depth * dot.stored.itemsize
            moving = (staged_bytes + waiting * weight_bytes) / BYTES_PER_CYCLE
            # Two copies of the data make a large band dear, so it takes more weights to call for one.
            band = band_bytes(weight_bytes / (4 if dot.flips else 1), self.pixel_bytes)
            for pixels, _, entry_cycles in tiles:
                if pixels <= _MOST_POINTERS or not self._needs_pointers(rows, columns, pixels):
                    tile = entries * (entry_cycles + wide_load * vectors) + pixels * (3 * vectors + 1) + 10
                    count = batches * ceil_divide(rows * columns, pixels) * blocks
                    yield count * tile + moving, Schedule(dot.name, pixels, vectors, band)

    @property
    def _runs_on(self) -> bool:
        """Whether each pixel of results has its own staged data, straight after that of the pixel before."""
        return not self.in_place and self.window == Window((1, 1))

    def _needs_pointers(self, rows: int, columns: int, pixels: int) -> bool:
        """Whether a tile may span two rows of results whose data does not simply run on."""
        return rows > 1 and columns % pixels > 0 and not self._runs_on

    @property
    def _run_weights(self) -> Array:
        """[results, runs, length]"""
        return self.conv.centred.reshape(len(self.conv.centred), -1, self.run_length)

    def _entries(self, channels: int) -> float:
        """About how many a block has."""
        if self.dot.stored == int8:
            samples, depth = self.conv.samples, self.dot.depth
            if depth not in samples:
                samples[depth] = WeightSample(self._run_weights, depth)
            return samples[depth].entries(self.dot, channels)
        return math.prod(self.runs) * ceil_divide(self.run_length, self.dot.depth)

    def _words(self, first: Array, channels: int) -> Array:
        return self.conv.words(self._run_weights, self.dot, first, channels)

    def _places(self, first: Array, source: Tensor) -> Array:
        """[blocks, words]: where each word of data is, from the corner of a pixel's window."""
        conv = self.conv
        down, across = (conv.window.dilation[axis] * source.strides[axis + 1] for axis in (0, 1))
        y, x, word = np.ix_(*map(np.arange, self.runs), np.arange(0, self.run_length, self.dot.depth))
        places = (y * down + x * across + word).ravel()
        if abs(places).max() + conv.data.shape[3] >= 2**31:
            raise TargetError(f"target cpu takes no window that spans 2**31 elements, as {conv.window} does")
        return (first // conv.group_outputs * conv.weights.shape[3])[:, None] + places

    def _pack_at_run_time(self, first: Array, channels: int) -> Tensor:
        """[batches, entries, 1, channels * depth]"""
        k, conv, depth, length = self.k, self.conv, self.dot.depth, self.run_length
        batches = 1 if conv.weights_by_batch is None else conv.out.shape[0]
        rows, firsts = conv.weights.reshape(conv.weights.shape[0], -1), k.constant(first)
        rows = replace(
            rows, shape=(batches, *rows.shape), strides=(conv.weights_by_batch or 0, *rows.strides)
        )
        runs, words = math.prod(self.runs), ceil_divide(length, depth)
        packed = k.scratch((batches, len(first), runs, words, channels * depth), self.dot.weights)
        with (
            k.parallel(packed.shape[:2]) as (batch, block),
            k.loops((runs, words)) as (run, word),
            k.vectors(channels, 2 * self.lanes) as lane,
        ):
            channel = minimum(lane, conv.group_outputs - 1) if channels > conv.group_outputs else lane

            def weight(number: int) -> Expr:
                """The last word of a run is filled with zeros."""
                place, may_be_past = word * depth + number, 0 < length % depth <= number
                index = run * length + (minimum(place, length - 1) if may_be_past else place)
                centred = self.dot.convert(
                    rows[batch, firsts[block] + channel, index], conv.weight_zero_point
                )
                return where(place < length, centred, 0) if may_be_past else centred

            numbers = [weight(number).spread(lane.lanes) for number in range(depth)]
            packed[batch, block, run, word, (lane.first * depth).ramp(lane.lanes * depth)] = interleave(
                numbers
            )
        return packed.reshape(batches, -1, 1, channels * depth)

    def _initial_sums(self) -> Array:
        return self.conv.initial_sums(self.dot, self.conv.offset(self.dot))

    def _blocks(self, channels: int, source: Tensor) -> Blocks:
        k, conv, first = self.k, self.conv, self.conv.first_channels(channels)
        places = self._places(first, source)
        initial = conv.by_block(self._initial_sums(), first, channels)
        if conv.constant_weights:
            packed = pack(self.dot, self._words(first, channels), places, source.size)
            initial = initial + packed.shortfall if self.dot.flips else initial
            weights, places, starts = k.constant(packed.weights[None]), packed.places, packed.starts
        else:
            weights, starts = (
                self._pack_at_run_time(first, channels),
                np.arange(len(first) + 1) * places.shape[1],
            )
            places = places.reshape(-1, 1).astype(int32)
        tables = (
            k.constant(each)
            for each in (first, initial, starts, np.concatenate([places, *[places[:1]] * _PLACES_AHEAD]))
        )
        return Blocks._make([*tables, weights.broadcast_to((conv.out.shape[0], *weights.shape[1:]))])

    def _band(self, schedule: Schedule) -> tuple[int, int]:
        """Its rows and columns of results."""
        window, (rows, columns) = self.window, self.conv.out.shape[1:3]
        pixels = max(schedule.band // self.pixel_bytes, 1)
        is_long = columns > max(pixels, schedule.pixels) and self._runs_on
        if is_long or (rows == 1 and not any(window.padding[1])):
            tiles = even_part(ceil_divide(columns, schedule.pixels), pixels // schedule.pixels)
            return 1, min(tiles * schedule.pixels, columns)
        # A band stages the rows that it shares with the next again, so it should be taller than they.
        fewest = ceil_divide(schedule.pixels, columns)
        about = max(pixels // columns, 2 * window.reach(0) - 2, fewest)

        def cost(height: int) -> float:
            tiles = ceil_divide(rows, height) * ceil_divide(height * columns, schedule.pixels)
            return tiles * (1 + 0.02 * abs(height / about - 1))

        return min(range(max(min(about, rows) // 2, fewest), min(2 * about, rows) + 1), key=cost), columns

    def _windows(self, patch: Tensor, band: tuple[int, int], first: Expr, count: int) -> list[Tensor]:
        """The data of some pixels of a band, each from the corner of its window on."""
        down, across = (self.window.stride[axis] * patch.strides[axis] for axis in (0, 1))
        data = replace(patch, shape=(0,), strides=(1,))
        corners = self.k.constant(
            np.add.outer(np.arange(band[0]) * down, np.arange(band[1]) * across).ravel()
        )
        if self._needs_pointers(*band, count):
            return [data.moved(corners[first + pixel]).anchored() for pixel in range(count)]
        data = data.moved(corners[first] if band[0] > 1 else first * across).anchored()
        return [data.moved(pixel * across) for pixel in range(count)]

    def emit(self, schedule: Schedule) -> None:
        k, conv, window = self.k, self.conv, self.window
        (batches, rows, columns, _), band, source = conv.out.shape, self._band(schedule), conv.data
        if not self.in_place:
            sides = ((band[n] - 1) * window.stride[n] + window.reach(n) for n in (0, 1))
            shape = (*sides, self.staged_channels)
            # The last word of a run may reach past it, into weights of zero.
            size = math.prod(shape) * (1 + self.dot.flips) + self.dot.depth
            source = k.scratch([size], self.dot.data, per_thread=True).reshape(1, *shape)
        blocks = self._blocks(schedule.vectors * self.lanes, source)
        bands, count = (batches, ceil_divide(rows, band[0]), ceil_divide(columns, band[1])), blocks.first.size
        # If there are too few bands and blocks to share evenly, each is cut into runs of tiles.
        tiles, whole = ceil_divide(math.prod(band), schedule.pixels), math.prod(bands) * count
        runs = power_of_two_in(min(tiles, ceil_divide(_ENOUGH_TASKS, whole)))
        with k.tasks(whole * runs) as (first, stop):
            staged = k.variable(-1)
            with k.loop(first, stop, usual=whole * runs, never_empty=True) as task:
                number, block, run = unravel(task, (math.prod(bands), count, runs))
                batch, down, across = unravel(number, bands)
                top, left = k.block_start(down, band[0], rows), k.block_start(across, band[1], columns)
                y, x = top * window.stride[0], left * window.stride[1]
                patch = replace(source.at(0), offset=source.at(batch, y, x).offset if self.in_place else 0)
                if not self.in_place:
                    with k.when(staged.value != number), k.rarely(count * runs):
                        self._stage(patch, batch, y, x)
                    staged.value = number
                with k.loop(
                    run * tiles // runs, (run + 1) * tiles // runs, usual=tiles // runs, never_empty=True
                ) as tile:
                    self._run_tile(schedule, band, patch, blocks, block, (batch, top * columns + left), tile)

    def _stage(self, patch: Tensor, batch: Expr, top: Expr, left: Expr) -> None:
        with self.k.loop(patch.shape[0]) as row:
            self.conv.stage_row(self.dot, patch.at(row), batch, top + row, left)
        if self.dot.flips:
            plain = patch.flat
            with self.k.vectors(plain.size, 2 * self.k.lanes(int8)) as at:
                plain.moved(plain.size)[at] = (plain[at].bits_as(int16) ^ 255).bits_as(plain.dtype)

    def _run_tile(
        self,
        schedule: Schedule,
        band: tuple[int, int],
        patch: Tensor,
        blocks: Blocks,
        block: Expr,
        corner: tuple[Expr, Expr],
        number: Expr,
    ) -> None:
        """The tile of this number, in the band whose batch and first pixel are `corner`."""
        k, conv, dot, size, (batch, first_pixel) = self.k, self.conv, self.dot, math.prod(band), corner
        start, stop, weights = blocks.starts[block], blocks.starts[block + 1], blocks.weights.at(batch)
        # While a block is computed, each of its tiles fetches a share of the next block's weights.
        share, itemsize = (
            ceil_divide(weights.strides[0], ceil_divide(size, schedule.pixels)),
            weights.dtype.itemsize,
        )
        fetches = (
            conv.constant_weights
            and share * itemsize <= self.most_fetches * ALIGNMENT
            and weights.size * itemsize > LEVEL_1_BYTES
        )
        ahead = weights.flat.moved(stop * weights.strides[0] + (number * (stop - start) - start) * share)
        first = k.block_start(number, schedule.pixels, size)
        windows, ahead = self._windows(patch, band, first, schedule.pixels), ahead.anchored()
        tile = RegisterTile(k, dot, schedule.pixels, load_vectors(blocks.initial.at(block), self.lanes))

        def places(entry: Expr) -> list[Expr]:
            return [blocks.places[entry, link].cast(INDEX) for link in range(dot.chain)]

        # A step of several instructions fills the processor's queue if it must wait for its places.
        has_registers = dot.chain <= 2 and not self._needs_pointers(*band, schedule.pixels)
        lead = _PLACES_AHEAD if dot.pairs and has_registers else 0
        loaded = [list(map(k.variable, places(start + n))) for n in range(lead)]
        with k.loop(start, stop, usual=weights.shape[0] // blocks.first.size, never_empty=True) as entry:
            queue = [[each.value for each in row] for row in loaded]
            now, *later = [*queue, places(entry + lead)]
            tile.add(windows, now, weights.at(entry))
            for variable, place in zip(itertools.chain(*loaded), itertools.chain(*later), strict=True):
                variable.value = place
            for line in range(0, share, ALIGNMENT // itemsize) if fetches else ():
                ahead.prefetch(entry * share + line)
        self._store(blocks, block, (batch, first_pixel + first), windows, tile.values)

    def _store(
        self, blocks: Blocks, block: Expr, corner: tuple[Expr, Expr], windows: Sequence[Tensor], sums: Sums
    ) -> None:
        """Store the sums of the pixels that have these windows. `corner` is their batch and the first."""
        conv, (batch, first) = self.conv, corner
        out = conv.out.reshape(conv.out.shape[0], -1, conv.out.shape[3])
        pixels = [(batch, first + n) for n in range(len(windows))]
        width = min(blocks.initial.shape[1], conv.group_outputs)
        store_pixels(out, pixels, blocks.first[block], sums, width, self.dot.fold)
