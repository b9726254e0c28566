"""Winograd's method for 3x3 filters: 2x2 results from 16 products instead of 36, or 4x4 from 36 and not 144.

A square patch of data and a filter each become components (`byoc.cpu.conv.transforms`). Components of one
number are multiplied and summed over channels, as in a 1x1 convolution, and those sums add up to the results.
For integers it is exact, even where the sums wrap on the way.
In floats a huge value does not cancel where it should, and an infinite one gives NaN. So the rows of
results that read such a value are computed again, product by product.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from byoc.cpu.conv.dot import Dot
from byoc.cpu.conv.problem import Convolution
from byoc.cpu.conv.tile import (
    BYTES_PER_CYCLE,
    RegisterTile,
    band_bytes,
    store_pixels,
    tile_shapes,
)
from byoc.cpu.conv.transforms import TWO, Form, both_ways
from byoc.cpu.emit.builder import unravel
from byoc.cpu.emit.expr import Expr, maximum, split
from byoc.cpu.emit.schedule import Schedule, ceil_divide, even_part
from byoc.cpu.emit.tensor import Tensor, dense_strides
from byoc.cpu.image import ALIGNMENT
from byoc.ir import float32, int16, int32, int64
from byoc.ops import Window

_HUGE = np.float32(2**16)


class Winograd:
    def __init__(self, conv: Convolution, dot: Dot, form: Form) -> None:
        self.conv, self.dot, self.form = conv, dot, form
        self.k, self.lanes, self.components = conv.k, dot.lanes(conv.k.machine), form.span**2
        batches, rows, columns, _ = conv.out.shape
        self.grid = batches, ceil_divide(rows, form.size), ceil_divide(columns, form.size)
        self.patches, self.inputs = math.prod(self.grid), conv.data.shape[3]
        self.words = ceil_divide(self.inputs, dot.depth)
        self.patch_bytes = self.components * self.inputs * dot.data.itemsize
        # The results come out too large by an odd factor and a power of two.
        self.twos = math.gcd(form.excess**2, 2**32)

    def _applies(self) -> bool:
        conv, dot = self.conv, self.dot
        if conv.window != Window((3, 3), padding=conv.window.padding) or conv.groups > 1:
            return False
        if not conv.constant_weights or dot.stored not in (int16, float32):
            return False
        if dot.sums == float32:
            # Larger patches would cost a digit of precision.
            return self.form is TWO and bool(np.isfinite(conv.centred).all())
        growth = max(abs(each).sum() for each in self.form.filter(*np.eye(3))) ** 2
        return growth * abs(conv.centred).max() < 2**15 and self.twos * np.abs(conv.bounds).max() < 2**31

    def estimates(self) -> Iterator[tuple[float, Schedule]]:
        conv, dot, form = self.conv, self.dot, self.form
        if not self._applies():
            return
        data_cycles = 0.4 * 2 * form.span * form.additions + 2 * self.components
        result_cycles = (
            0.4 * (form.span + form.size) * form.additions + self.components / 2 + 3.5 * form.size**2
        )
        transforms = self.patches * (
            data_cycles * ceil_divide(self.inputs * dot.data.itemsize, 4 * self.lanes) + 15
        )
        for pixels, vectors in tile_shapes(self.k, dot, self.patches, conv.group_outputs):
            blocks = ceil_divide(conv.group_outputs, vectors * self.lanes)
            weight_bytes = (
                blocks * vectors * self.lanes * self.components * self.inputs * dot.weights.itemsize
            )
            component = self.words * dot.entry_cycles(pixels, vectors) + pixels * vectors + 10
            products = ceil_divide(self.patches, pixels) * self.components * component
            results = self.patches * (result_cycles * vectors + 10)
            schedule = Schedule(
                f"{form.name} {dot.name}", pixels, vectors, band_bytes(weight_bytes, self.patch_bytes)
            )
            yield blocks * (products + results) + transforms + weight_bytes / BYTES_PER_CYCLE, schedule

    def _filters(self, channels: int) -> Tensor:
        """[blocks, components, words, 1, channels * depth]"""
        conv, dot = self.conv, self.dot
        filters = conv.centred / np.float64(self.form.excess**2) if dot.sums == float32 else conv.centred
        taps = [filters[:, y, x] for y, x in np.ndindex(3, 3)]
        components = np.stack(both_ways(self.form.filter, taps), 1)
        words = conv.words(components.astype(dot.weights), dot, conv.first_channels(channels), channels)
        return self.k.constant(words.reshape(len(words), self.components, self.words, 1, -1))

    def _planes(self, count: int, size: int, dtype: np.dtype) -> Tensor:
        """[components, count, size], spaced so that the components fall in different sets of the cache."""
        spacing = (
            (ceil_divide(count * size * dtype.itemsize + 4, ALIGNMENT) | 1) * ALIGNMENT // dtype.itemsize
        )
        planes = self.k.scratch([self.components * spacing], dtype, per_thread=True)
        return replace(
            planes, shape=(self.components, count, size), strides=(spacing, *dense_strides((count, size)))
        )

    def emit(self, schedule: Schedule) -> None:
        k, conv, dot, (batches, rows, columns) = self.k, self.conv, self.dot, self.grid
        size = self.form.size
        padded = k.scratch((batches, size * rows + 2, size * columns + 2, self.inputs), dot.data)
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
                with k.loops((self.components, tiles)) as (component, across):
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
            size, span = self.form.size, self.form.span
            square = [
                padded[batch, row * size + y, column * size + x, channels] for y, x in np.ndindex(span, span)
            ]
            for component, value in enumerate(both_ways(self.form.data, square)):
                data[component, patch, channels] = value

    def _multiply(self, schedule: Schedule, data: Tensor, sums: Tensor, filters: Tensor) -> None:
        k, dot = self.k, self.dot
        tile = RegisterTile(
            k, dot, schedule.pixels, [k.number(0, dot.sums).spread(self.lanes)] * schedule.vectors
        )
        with k.loop(self.words) as word:
            tile.add([data.at(n) for n in range(schedule.pixels)], [word * dot.depth], filters.at(word))
            for line in range(0, filters.shape[-1], ALIGNMENT // filters.dtype.itemsize):
                filters.flat.prefetch(word * filters.shape[-1] + line + filters.size)
        for pixel, vectors in enumerate(tile.values):
            for number, vector in enumerate(vectors):
                sums[pixel, k.number(number * self.lanes, int64).ramp(self.lanes)] = vector

    def _store_results(self, sums: Tensor, patch: Expr, place: Sequence[Expr], block: Expr) -> None:
        """One vector of channels at a time, since the registers hold no more."""
        k, conv, size, (batch, row, column) = self.k, self.conv, self.form.size, place
        (rows, columns), channels = conv.out.shape[1:3], sums.shape[2]
        first, width = conv.first_channels(channels), min(channels, conv.group_outputs)
        biases = k.constant(conv.by_block(conv.initial_sums(self.dot, conv.data_zero_point), first, channels))
        pixels = [(batch, row * size + y, column * size + x) for y, x in np.ndindex(size, size)]
        with k.vectors(width, self.lanes) as lanes:
            square = [sums[n, patch, lanes] for n in range(self.components)]
            bias, channel = biases[block, lanes], k.constant(first)[block] + lanes.first
            results = [[self._true_size(each) + bias] for each in both_ways(self.form.results, square)]
            if rows % size == columns % size == 0:
                store_pixels(conv.out, pixels, channel, results, lanes.lanes)
                return
            for pixel, vectors in zip(pixels, results, strict=True):
                with k.when((pixel[1] < rows) & (pixel[2] < columns)):
                    store_pixels(conv.out, [pixel], channel, [vectors], lanes.lanes)

    def _true_size(self, result: Expr) -> Expr:
        """An odd factor has an inverse among integers that wrap, so no bits are lost to it."""
        if result.dtype == float32:
            return result
        odd = self.form.excess**2 // self.twos
        return (result * pow(odd, -1, 2**32) if odd > 1 else result) >> self.twos.bit_length() - 1
