"""Winograd's F(2x2, 3x3): four results of a 3x3 convolution from 16 products instead of 36.

A patch of 4x4 data and a filter each become 16 components, by additions alone. Components of one number
are multiplied and summed over channels, as in a 1x1 convolution, and the 16 sums add up to the results.
For integers it is exact: the filters' components are kept four times too large, so that they are whole.
In floats a huge value does not cancel where it should, and an infinite one gives NaN. So the rows of
results that read such a value are computed again, product by product.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from byoc.cpu.conv.dot import Dot
from byoc.cpu.conv.problem import Convolution
from byoc.cpu.conv.tile import (
    BYTES_PER_CYCLE,
    RegisterTile,
    band_bytes,
    load_vectors,
    store_pixels,
    tile_shapes,
)
from byoc.cpu.emit.builder import unravel
from byoc.cpu.emit.expr import Expr, maximum, split
from byoc.cpu.emit.schedule import Schedule, ceil_divide, even_part
from byoc.cpu.emit.tensor import Tensor, dense_strides
from byoc.cpu.image import ALIGNMENT
from byoc.ir import float32, int16, int32, int64
from byoc.ops import Window

_COMPONENTS = 16
_HUGE = np.float32(2**16)


def _data(a: Any, b: Any, c: Any, d: Any) -> list[Any]:
    return [a - c, b + c, c - b, b - d]


def _doubled_filter(a: Any, b: Any, c: Any) -> list[Any]:
    return [a + a, a + b + c, a - b + c, c + c]


def _results(a: Any, b: Any, c: Any, d: Any) -> list[Any]:
    return [a + b + c, b - c - d]


def _both_ways(transform: Callable[..., list[Any]], rows: Sequence[Sequence[Any]]) -> list[Any]:
    """Along the rows of a square and then its columns; in row-major order."""
    columns = [transform(*column) for column in zip(*(transform(*row) for row in rows), strict=True)]
    return [each for row in zip(*columns, strict=True) for each in row]


class Winograd:
    def __init__(self, conv: Convolution, dot: Dot) -> None:
        self.conv, self.dot, self.k, self.lanes = conv, dot, conv.k, dot.lanes(conv.k.machine)
        batches, rows, columns, _ = conv.out.shape
        self.grid = batches, ceil_divide(rows, 2), ceil_divide(columns, 2)
        self.patches, self.inputs = math.prod(self.grid), conv.data.shape[3]
        self.words = ceil_divide(self.inputs, dot.depth)
        self.patch_bytes = _COMPONENTS * self.inputs * dot.data.itemsize

    def _applies(self) -> bool:
        conv, dot = self.conv, self.dot
        if conv.window != Window((3, 3), padding=conv.window.padding) or conv.groups > 1:
            return False
        if not conv.constant_weights or dot.stored not in (int16, float32):
            return False
        if dot.sums == float32:
            return bool(np.isfinite(conv.centred).all())
        return 4 * 255 * abs(conv.centred).sum((1, 2, 3), dtype=int64).max() < 2**31

    def estimates(self) -> Iterator[tuple[float, Schedule]]:
        conv, dot = self.conv, self.dot
        if not self._applies():
            return
        transforms = self.patches * (50 * ceil_divide(self.inputs * dot.data.itemsize, 4 * self.lanes) + 15)
        for pixels, vectors in tile_shapes(self.k, dot, self.patches, conv.group_outputs):
            blocks = ceil_divide(conv.group_outputs, vectors * self.lanes)
            weight_bytes = blocks * vectors * self.lanes * _COMPONENTS * self.inputs * dot.weights.itemsize
            component = self.words * dot.entry_cycles(pixels, vectors) + pixels * vectors + 10
            tile = _COMPONENTS * component + pixels * (26 * vectors + 10)
            tiles = blocks * ceil_divide(self.patches, pixels)
            schedule = Schedule(
                f"winograd {dot.name}", pixels, vectors, band_bytes(weight_bytes, self.patch_bytes)
            )
            yield tiles * tile + transforms + weight_bytes / BYTES_PER_CYCLE, schedule

    def _filters(self, channels: int) -> Tensor:
        """[blocks, components, words, 1, channels * depth]"""
        conv, dot = self.conv, self.dot
        filters = conv.centred / np.float64(4) if dot.sums == float32 else conv.centred
        components = np.stack(_both_ways(_doubled_filter, list(np.moveaxis(filters, (1, 2), (0, 1)))), 1)
        words = conv.words(components.astype(dot.weights), dot, conv.first_channels(channels), channels)
        return self.k.constant(words.reshape(len(words), _COMPONENTS, self.words, 1, -1))

    def _planes(self, count: int, size: int, dtype: np.dtype) -> Tensor:
        """[components, count, size], spaced so that the components fall in different sets of the cache."""
        spacing = (
            (ceil_divide(count * size * dtype.itemsize + 4, ALIGNMENT) | 1) * ALIGNMENT // dtype.itemsize
        )
        planes = self.k.scratch([_COMPONENTS * spacing], dtype, per_thread=True)
        return replace(
            planes, shape=(_COMPONENTS, count, size), strides=(spacing, *dense_strides((count, size)))
        )

    def emit(self, schedule: Schedule) -> None:
        k, conv, dot, (batches, rows, columns) = self.k, self.conv, self.dot, self.grid
        padded = k.scratch((batches, 2 * rows + 2, 2 * columns + 2, self.inputs), dot.data)
        peaks = k.scratch(padded.shape[:2], int32) if dot.sums == float32 else None
        with k.parallel(padded.shape[:2]) as (batch, row):
            if peaks is None:
                conv.stage_row(dot, padded.at(batch, row), batch, row, 0)
            else:
                peaks[batch, row] = self._stage_floats(padded.at(batch, row), batch, row)

        channels, pixels = schedule.vectors * self.lanes, schedule.pixels
        tiles = even_part(ceil_divide(self.patches, pixels), schedule.band // self.patch_bytes // pixels)
        band, filters = min(tiles * pixels, self.patches), self._filters(channels)
        data, sums = self._planes(band, self.inputs, dot.data), self._planes(band, channels, dot.sums)
        extents = ceil_divide(self.patches, band), filters.shape[0]
        with k.tasks(math.prod(extents)) as tasks:
            staged = k.variable(-1)
            with tasks as task:
                number, block = unravel(task, extents)
                start = k.block_start(number, band, self.patches)
                with k.when(staged.value != number), k.rarely(extents[1]), k.loop(band) as patch:
                    self._transform_data(padded, unravel(start + patch, self.grid), data, patch)
                staged.value = number
                with k.loops((_COMPONENTS, tiles)) as (component, across):
                    first = k.block_start(across, pixels, band)
                    rest, results = (each.at(component).moved(first).anchored() for each in (data, sums))
                    self._multiply(schedule, rest, results, filters.at(block, component))
                with k.loop(band) as patch:
                    self._store_results(sums, patch, unravel(start + patch, self.grid), block)
        if peaks is not None:
            self._redo_huge_rows(padded, peaks)

    def _stage_floats(self, staged: Tensor, batch: Expr, row: Expr) -> Expr:
        """Gives the bits of the greatest magnitude. As integers they sort as floats do, with NaN on top."""
        peak = self.k.variable(self.k.number(0, int32).spread(self.lanes))

        def watch(data: Expr) -> Expr:
            bits = abs(data).bits_as(int32)
            parts = split(bits, self.lanes) if bits.lanes >= self.lanes else [bits.fold(maximum)]
            peak.value = maximum(functools.reduce(maximum, parts), peak.value)
            return data

        self.conv.stage_row(self.dot, staged, batch, row, 0, watch)
        return peak.value.fold(maximum)

    def _redo_huge_rows(self, padded: Tensor, peaks: Tensor) -> None:
        k, conv, (batches, rows, columns, outputs) = self.k, self.conv, self.conv.out.shape
        weights = k.constant(np.moveaxis(conv.centred, 0, 3))
        biases = k.constant(conv.initial_sums(self.dot, 0))
        with k.parallel((batches, rows)) as (batch, row):
            peak = k.reduce([3], lambda y: peaks[batch, row + y], maximum)
            with (
                k.when(peak >= _HUGE.view(int32)),
                k.rarely(conv.out.size * self.inputs),
                k.loop(columns) as column,
                k.vectors(outputs, 4 * self.lanes) as channels,
            ):
                total = k.reduce(
                    (3, 3, self.inputs),
                    lambda y, x, i: padded[batch, row + y, column + x, i] * weights[y, x, i, channels],
                )
                conv.out[batch, row, column, channels] = total + biases[channels]

    def _transform_data(self, padded: Tensor, place: Sequence[Expr], data: Tensor, patch: Expr) -> None:
        batch, row, column = place
        with self.k.vectors(self.inputs, self.k.machine.isa.vector_bytes // data.dtype.itemsize) as channels:
            square = [
                [padded[batch, row * 2 + y, column * 2 + x, channels] for x in range(4)] for y in range(4)
            ]
            for component, value in enumerate(_both_ways(_data, square)):
                data[component, patch, channels] = value

    def _multiply(self, schedule: Schedule, data: Tensor, sums: Tensor, filters: Tensor) -> None:
        k, dot = self.k, self.dot
        tile = RegisterTile(
            k, dot, schedule.pixels, [k.number(0, dot.sums).spread(self.lanes)] * schedule.vectors
        )
        with k.loop(self.words) as word:
            tile.add([data.at(n) for n in range(schedule.pixels)], [word * dot.depth], filters.at(word))
        for pixel, vectors in enumerate(tile.values):
            for number, vector in enumerate(vectors):
                sums[pixel, k.number(number * self.lanes, int64).ramp(self.lanes)] = vector

    def _store_results(self, sums: Tensor, patch: Expr, place: Sequence[Expr], block: Expr) -> None:
        k, conv, channels = self.k, self.conv, sums.shape[2]
        first = conv.first_channels(channels)
        biases = k.constant(conv.by_block(conv.initial_sums(self.dot, conv.data_zero_point), first, channels))
        by_vector = []
        for number, bias in enumerate(load_vectors(biases.at(block), self.lanes)):
            loaded = [sums.run((n, patch, number * self.lanes), self.lanes) for n in range(_COMPONENTS)]
            results = _both_ways(_results, [loaded[at : at + 4] for at in range(0, _COMPONENTS, 4)])
            by_vector.append([(each if each.dtype == float32 else each >> 2) + bias for each in results])
        (batch, row, column), (rows, columns) = place, conv.out.shape[1:3]
        channel, width = k.constant(first)[block], min(channels, conv.group_outputs)
        pixels = [(batch, row * 2 + y, column * 2 + x) for y, x in np.ndindex(2, 2)]
        by_pixel = list(zip(*by_vector, strict=True))
        if rows % 2 == columns % 2 == 0:
            store_pixels(conv.out, pixels, channel, by_pixel, width)
            return
        for pixel, vectors in zip(pixels, by_pixel, strict=True):
            with k.when((pixel[1] < rows) & (pixel[2] < columns)):
                store_pixels(conv.out, [pixel], channel, [vectors], width)
