"""One kernel for convolutions, dense layers and matrix products, on every instruction set.

A task is a band of pixels by a block of output channels. The band's data is first staged, which pads
it and converts it to the dot-product step's type, unless it can be read where it is. Then each tile
keeps its sums in registers while it runs through the block's entries (`byoc.cpu.packing`), and stores
them through the epilogue.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from byoc.cpu.builder import Builder, power_of_two_in, ramp, unravel
from byoc.cpu.dot import Dot, convert, data_offset, dots
from byoc.cpu.expr import INDEX, Expr, join, minimum
from byoc.cpu.packing import pack
from byoc.cpu.registry import take_bias
from byoc.cpu.schedule import Schedule, ceil_divide, even_part, ranked
from byoc.cpu.tensor import Tensor, merge_axes
from byoc.errors import TargetError
from byoc.ir import Array, int8, int16, int32, int64
from byoc.ops import Window

_LEVEL_1_BYTES = 20 << 10
_LEVEL_2_BYTES = 256 << 10
_PIXELS_PER_FETCH = 64  # With this many, computing on weights from beyond level 2 outlasts fetching them.
_SAMPLED_WEIGHTS = 1 << 14


def store_tile(out: Tensor, pixel: tuple[Expr, ...], first: Expr, sums: list[Expr], width: int) -> None:
    """Store the first `width` channels of one pixel's vectors, as many together as narrow well."""
    lanes, done = sums[0].lanes, 0
    while done < width:
        count = power_of_two_in(min(ceil_divide(width - done, lanes), 4))
        taken = min(count * lanes, width - done)
        out[*pixel, ramp(first + done, taken)] = join(sums[done // lanes :][:count]).shuffle(range(taken))
        done += taken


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
        workload = f"conv {self.data.dtype}{list(self.data.shape)} {list(self.weights.shape)} {self.window}"
        schedule = k.schedule(
            workload, ranked(each for dot in choices.values() for each in self._estimates(dot))
        )
        self._emit(choices[schedule.dot], schedule, bias)

    # Choosing a schedule

    def _estimates(self, dot: Dot) -> Iterator[tuple[float, Schedule]]:
        """Cycles for each tile that fits the registers."""
        lanes, (*outer, columns, _) = dot.lanes(self.k.machine), self.out.shape
        staging = 0 if self._reads_in_place(dot) else self.data.size * dot.data.itemsize / 24
        for vectors in (1, 2, 3, 4, 8):
            if (vectors - 1) * lanes >= self.group_outputs or (vectors == 8 and columns > 2):
                continue
            entries, blocks = self._entries(dot, vectors * lanes), len(self._first_channels(vectors * lanes))
            weight_bytes = blocks * entries * dot.chain * vectors * lanes * dot.depth * dot.stored.itemsize
            band = _LEVEL_1_BYTES
            if weight_bytes > _LEVEL_2_BYTES:
                band = max(band, min(_PIXELS_PER_FETCH * self._pixel_bytes(dot), _LEVEL_2_BYTES))
            for pixels in range(1, min(columns, 14) + 1):
                held = vectors * dot.chain if pixels > 1 else dot.chain
                if (
                    pixels * vectors + held + dot.spare_registers + (vectors > 1) * (dot.chain - 1)
                    > self.k.machine.isa.registers
                ):
                    break
                arithmetic = vectors * (pixels * dot.cycles + 0.5 * dot.byte_weights)
                latency = 1 if dot.pairs else 4
                entry = (
                    dot.chain * (max(arithmetic, (pixels + vectors) / 2, latency) + 0.04 * (pixels + vectors))
                    + 0.4
                )
                tile = entries * entry + pixels * (3 * vectors + 1) + 10
                tiles = math.prod(outer) * ceil_divide(columns, pixels) * blocks
                yield tiles * tile + staging + weight_bytes / 24, Schedule(dot.name, pixels, vectors, band)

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
            return even_part(rows, max(pixels // columns, 2 * self.window.reach(0) - 2)), columns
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

    def _emit(self, dot: Dot, schedule: Schedule, bias: Array | None) -> None:
        k, out, stride = self.k, self.out, self.window.stride
        channels = schedule.vectors * dot.lanes(k.machine)
        first, band = self._first_channels(channels), self._band(dot, schedule)
        source, in_place = self.data, self._reads_in_place(dot)
        if not in_place:
            shape = (
                1,
                *((band[n] - 1) * stride[n] + self.window.reach(n) for n in (0, 1)),
                self.data.shape[3],
            )
            # The last word of a run may reach past it, into weights of zero.
            source = k.scratch([math.prod(shape) + dot.depth], dot.data, per_thread=True).reshape(*shape)

        places = self._places(dot, first, *source.strides[1:3])
        if self.centred is None:
            weights = self._pack_at_run_time(dot, first, channels)
            places, starts = places.reshape(-1, 1).astype(int32), np.arange(len(first) + 1) * places.shape[1]
        else:
            packed = pack(dot, self._blocked(dot, first, channels), places)
            weights, places, starts = k.constant(packed.weights[None]), packed.places, packed.starts
        weights = weights.broadcast_to((out.shape[0], *weights.shape[1:]))
        tile = partial(self._tile, dot, schedule, k.constant(places), ceil_divide(len(places), len(first)))
        initial, first_channels, bounds = (
            self._initial_sums(dot, bias, first, channels),
            k.constant(first),
            k.constant(starts),
        )

        bands = (out.shape[0], *(ceil_divide(out.shape[n + 1], band[n]) for n in (0, 1)))
        with k.tasks(math.prod(bands) * len(first)) as tasks:
            staged = k.variable(-1)
            with tasks as task:
                number, block = unravel(task, (math.prod(bands), len(first)))
                batch, *corner = unravel(number, bands)
                top, left = (k.block_start(corner[n], band[n], out.shape[n + 1]) for n in (0, 1))
                if in_place:
                    origin = source.at(batch, top * stride[0], left * stride[1]).offset
                else:
                    origin = 0
                    with k.when(staged.value != number), k.rarely(len(first)):
                        staged.value = number
                        self._stage(dot, source.at(0), batch, top * stride[0], left * stride[1])
                entries, channel = (bounds[block], bounds[block + 1]), first_channels[block]
                with k.loops((band[0], ceil_divide(band[1], schedule.pixels))) as (y, across):
                    x = k.block_start(across, schedule.pixels, band[1])
                    step = stride[1] * source.strides[2]
                    offset = y * (stride[0] * source.strides[1]) + x * step + origin
                    windows = replace(source, shape=(schedule.pixels, 0), strides=(step, 1), offset=offset)
                    for pixel, sums in enumerate(
                        tile(weights.at(batch), windows, initial.at(block), *entries)
                    ):
                        store_tile(
                            out,
                            (batch, top + y, left + x + pixel),
                            channel,
                            sums,
                            min(channels, self.group_outputs),
                        )

    def _tile(
        self,
        dot: Dot,
        schedule: Schedule,
        places: Tensor,
        usual_entries: int,
        weights: Tensor,
        windows: Tensor,
        initial: Tensor,
        start: Expr,
        stop: Expr,
    ) -> list[list[Expr]]:
        """The sums of each pixel, whose data `windows[pixel, place]` holds."""
        k, lanes = self.k, dot.lanes(self.k.machine)
        starts = [initial.run((number * lanes,), lanes) for number in range(schedule.vectors)]
        sums = [[k.variable(each) for each in starts] for _ in range(schedule.pixels)]
        with k.loop(start, stop, usual=usual_entries, never_empty=True) as entry:
            links, words = range(dot.chain), weights.at(entry)
            at = [replace(windows, offset=windows.offset + places[entry, link].cast(INDEX)) for link in links]
            columns = [
                [
                    words.run((link, number * lanes * dot.depth), lanes * dot.depth).cast(dot.weights)
                    for link in links
                ]
                for number in range(schedule.vectors)
            ]
            for pixel, totals in enumerate(sums):
                data = [dot.spread(each.run((pixel, 0), dot.depth), lanes) for each in at]
                for total, column in zip(totals, columns, strict=True):
                    total.value = dot.step(total.value, list(zip(data, column, strict=True)))
        return [[total.value for total in totals] for totals in sums]
