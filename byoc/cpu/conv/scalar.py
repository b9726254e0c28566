"""The scalar method: every convolution, dense layer and matrix product on a processor with no vectors.

Such a processor takes about a cycle for each instruction. A product needs a multiply and an add, so all
that can be saved is loads and branches. A tile of some pixels of a row by some channels keeps its sums
in registers, and one pass of its inner loop loads each weight and each element of data only once.
Where the channels are different groups, as in a depthwise layer, the pass covers a row of the window,
so that neighbouring pixels share their data.

Data that needs padding is copied into a ring, a row at a time. So is a depthwise layer's, into a plane
for each channel, because a tile would otherwise use one byte of each cache line that it loads.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from byoc.cpu.conv.problem import Convolution
from byoc.cpu.emit.expr import Expr, Index, maximum
from byoc.cpu.emit.routine import Variable
from byoc.cpu.emit.schedule import ceil_divide
from byoc.cpu.emit.tensor import Tensor, power_of_two_in
from byoc.ir import int8, int32

_MOST_PRODUCTS = 48  # In one pass. The loop and the stores together must fit a small instruction cache.
_LOOP_CYCLES = 6  # Of moving the pointers, and the branch.
_STORE_CYCLES = 18  # Of starting a sum, and of scaling and storing it.
_CHANNEL_CYCLES = 8  # Of loading what a channel's sums are scaled by.
_TILE_CYCLES = 24


class _Tile(NamedTuple):
    pixels: int
    channels: int
    steps: int
    """How many weights of each channel one pass of the inner loop takes."""


class Scalar:
    def __init__(self, conv: Convolution) -> None:
        self.conv, self.k, window = conv, conv.k, conv.window
        # The data keeps its type, and so its zero point. Constant weights let the first sums make up for it.
        self.dot = replace(conv.dots[0], data=conv.data.dtype)
        self.offset = 0 if conv.constant_weights else conv.data_zero_point
        self.is_depthwise = conv.groups > 1 and conv.weights.shape[3] == 1
        self.staged = self.is_depthwise or bool(np.any(window.padding))
        self.spans_groups = conv.group_outputs == 1
        self.block_room = conv.weights.shape[0] if self.spans_groups else conv.group_outputs
        """The channels within which a tile's must lie."""
        self.source = self._ring() if self.staged else conv.data.at(0)
        # A row of the window is some runs of weights, each for data that is evenly spaced.
        width, depth = conv.weights.shape[2:]
        across, along = self.source.strides[1] * window.dilation[1], self.source.strides[2]
        joins = across == depth * along and (conv.constant_weights or conv.weights.at(0, 0).is_dense)
        self.runs, self.run_length = (1, width * depth) if joins or depth == 1 else (width, depth)
        self.run_stride, self.step_stride = across, across if depth == 1 else along
        self.pixel_stride = self.source.strides[1] * window.stride[1]
        self.group_stride = depth * along

    def _ring(self) -> Tensor:
        conv, window = self.conv, self.conv.window
        columns = (conv.out.shape[2] - 1) * window.stride[1] + window.reach(1)
        slots, channels = power_of_two_in(2 * window.reach(0) - 1), conv.data.shape[3]
        if self.is_depthwise:
            planes = self.k.scratch((channels, slots, columns), conv.data.dtype, per_thread=True)
            return planes.view(lambda a: a.transpose(1, 2, 0))
        return self.k.scratch((slots, columns, channels), conv.data.dtype, per_thread=True)

    def _place(self, pixel: int, channel: int, step: int) -> int:
        """Where the data of a product is, from that of the pass's first product."""
        group = channel if self.spans_groups else 0
        return pixel * self.pixel_stride + group * self.group_stride + step * self.step_stride

    def _tiles(self) -> Iterator[_Tile]:
        """Those that fit the registers and are no larger than the work."""
        # Pointers and the products under way take a third of the registers.
        registers = self.k.machine.isa.registers - self.k.machine.isa.registers // 3
        sum_registers = self.dot.sums.itemsize // 4
        # A float's product may be a call, which keeps few registers and takes far longer than a load.
        most_products = _MOST_PRODUCTS if self.dot.sums.kind == "i" else 4
        for pixels, channels, steps in itertools.product(
            range(1, min(self.conv.out.shape[2], 10) + 1),
            range(1, min(self.block_room, 8) + 1),
            (each for each in range(1, 8) if self.run_length % each == 0),
        ):
            # LLVM starts a step's loads during the step before.
            if self.is_depthwise:
                operands = channels * (steps + pixels // 2 + 1)
            else:
                operands = min(pixels, channels) if steps == 1 else pixels + channels + 3 * (steps - 2)
            fits = pixels * channels * sum_registers + operands <= registers
            if fits and pixels * channels * steps <= most_products:
                yield _Tile(pixels, channels, steps)

    def _cycles(self, tile: _Tile) -> int:
        """About what a row of results takes."""
        conv, products = self.conv, list(itertools.product(*map(range, tile)))
        loads = len({self._place(*each) for each in products}) + tile.channels * tile.steps
        passes = conv.window.size[0] * self.runs * self.run_length // tile.steps
        stores = tile.channels * (tile.pixels * _STORE_CYCLES + _CHANNEL_CYCLES)
        count = ceil_divide(conv.out.shape[2], tile.pixels) * len(self._first_channels(tile))
        return count * (passes * (2 * len(products) + loads + _LOOP_CYCLES) + stores + _TILE_CYCLES)

    def _first_channels(self, tile: _Tile) -> np.ndarray:
        """Of each block. The last one of a group moves back to end with the group."""
        within = np.minimum(np.arange(0, self.block_room, tile.channels), self.block_room - tile.channels)
        return np.add.outer(np.arange(0, self.conv.weights.shape[0], self.block_room), within).ravel()

    def _weights(self, tile: _Tile) -> tuple[Callable[[Expr, Expr, Expr], Tensor], int]:
        """What gives [rows, runs, steps, channels] for a batch, block and channel; and their zero point."""
        conv, zero_point = self.conv, self.conv.weight_zero_point
        shape = (conv.window.size[0], self.runs, self.run_length)
        if not conv.constant_weights:
            strided = conv.weights.reshape(-1, *shape)
            strided = replace(
                strided,
                shape=(1, 1, *shape, tile.channels),
                strides=(conv.weights_by_batch or 0, *strided.strides, strided.strides[0]),
            )
            return lambda batch, _, channel: strided.at(batch, channel), zero_point
        values = conv.weights.values
        assert values is not None
        if zero_point and conv.centred.min() >= -128 and conv.centred.max() <= 127:
            values, zero_point = conv.centred.astype(int8), 0
        blocks = values[np.add.outer(self._first_channels(tile), np.arange(tile.channels))]
        packed = self.k.constant(np.moveaxis(blocks.reshape(-1, tile.channels, *shape), 1, -1))
        return lambda _, block, __: packed.at(block), zero_point

    def emit(self) -> None:
        k, conv, window = self.k, self.conv, self.conv.window
        tile, (batches, rows, columns, _) = min(self._tiles(), key=self._cycles), conv.out.shape
        weights_of, zero_point = self._weights(tile)
        initial = k.constant(conv.initial_sums(self.dot, self.offset))
        blocks = ceil_divide(self.block_room, tile.channels)
        with k.parallel([batches]) as (batch,):
            pending = k.variable(0)  # The first row of padded data that is not in the ring yet.
            with k.loop(rows) as row:
                top = row * window.stride[0]
                if self.staged:
                    self._stage(batch, top, pending)
                with self._tile_loops(ceil_divide(columns, tile.pixels), blocks) as (across, group, block):
                    x = k.block_start(across, tile.pixels, columns)
                    first = group * self.block_room + k.block_start(block, tile.channels, self.block_room)
                    channels = [first + n for n in range(tile.channels)]
                    sums = [[k.variable(initial[each]) for each in channels] for _ in range(tile.pixels)]
                    weights = weights_of(batch, group * blocks + block, first)
                    corner = x * self.pixel_stride
                    corner += (first if self.spans_groups else group) * self.group_stride
                    with k.loops((window.size[0], self.runs)) as (down, run):
                        line = self._line(batch, top + down * window.dilation[0])
                        line = line.moved(corner + run * self.run_stride)
                        self._add_run(tile, sums, line, weights.at(down, run), zero_point)
                    for number, channel in enumerate(channels):
                        for pixel, totals in enumerate(sums):
                            conv.out[batch, row, x + pixel, channel] = totals[number].value

    @contextmanager
    def _tile_loops(self, tiles: int, blocks: int) -> Iterator[tuple[Expr, Expr, Expr]]:
        """The tiles of a row, the groups and each group's blocks, in the order of the data in memory."""
        groups = self.conv.weights.shape[0] // self.block_room
        if self.is_depthwise:
            with self.k.loops((groups, blocks, tiles)) as (group, block, across):
                yield across, group, block
        else:
            with self.k.loops((tiles, groups, blocks)) as (across, group, block):
                yield across, group, block

    def _stage(self, batch: Expr, top: Expr, pending: Variable) -> None:
        """Bring the ring up to date for the windows that begin at a row of the padded data."""
        window = self.conv.window
        stop = top + window.reach(0)
        with self.k.loop(maximum(pending.value, top), stop, usual=window.stride[0], never_empty=True) as y:
            self.conv.stage_row(self.dot, self.source.at(y & (self.source.shape[0] - 1)), batch, y, 0)
        pending.value = stop

    def _line(self, batch: Expr, y: Index) -> Tensor:
        """A row of the padded data, as the elements in memory from its start on."""
        row = self.source.at(y & (self.source.shape[0] - 1)) if self.staged else self.conv.data.at(batch, y)
        return replace(row, shape=(0,), strides=(1,))

    def _add_run(
        self, tile: _Tile, sums: list[list[Variable]], line: Tensor, weights: Tensor, zero_point: int
    ) -> None:
        wide = self.dot.sums if self.dot.sums.kind == "f" else int32

        def centred(stored: Expr, zero: int) -> Expr:
            return stored.cast(wide) - zero if zero else stored.cast(wide)

        line, weights = line.anchored(), weights.anchored()
        with self.k.loop(self.run_length // tile.steps) as number:
            start = number * tile.steps
            data = functools.cache(lambda place: centred(line[start * self.step_stride + place], self.offset))
            weight = functools.cache(
                lambda step, channel: centred(weights[start + step, channel], zero_point)
            )
            for step, pixel, channel in itertools.product(*map(range, (tile.steps, *tile[:2]))):
                product = data(self._place(pixel, channel, step)) * weight(step, channel)
                sums[pixel][channel].value += product.cast(self.dot.sums)
