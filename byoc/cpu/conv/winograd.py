"""Winograd's method for 3x3 filters: 2x2 results from 16 products instead of 36, or 4x4 from 36 and not 144.

A square patch of data and a filter each become components (`byoc.cpu.conv.transforms`). Components of one
number are multiplied and summed over channels, as in a 1x1 convolution, and those sums add up to the results.
For integers it is exact, even where the sums wrap on the way.
In floats a huge value does not cancel where it should, and an infinite one gives NaN. So the patches
that hold such a value are computed again, product by product.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
from byoc.cpu.emit.expr import Expr, clamp, maximum, minimum, varying
from byoc.cpu.emit.schedule import Schedule, ceil_divide, even_part
from byoc.cpu.emit.tensor import Tensor, dense_strides, power_of_two_in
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
            cycles = blocks * (products + results) + transforms + weight_bytes / BYTES_PER_CYCLE
            # Threads could not share a small odd number of tasks evenly.
            tasks = max(blocks, ceil_divide(self.patches, pixels))
            yield cycles * (1 + 0.3 * (tasks % 2) / tasks), schedule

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
        k, pixels, channels = self.k, schedule.pixels, schedule.vectors * self.lanes
        filters, tiles = self._filters(channels), ceil_divide(self.patches, pixels)
        blocks, band = filters.shape[0], even_part(tiles, schedule.band // self.patch_bytes // pixels)
        most = min(band * pixels, self.patches)
        data, sums = (
            self._planes(most, self.inputs, self.dot.data),
            self._planes(most, channels, self.dot.sums),
        )
        peaks = k.scratch([most], int32, per_thread=True) if self.dot.sums == float32 else None
        # Threads share the tiles or the blocks, whichever there are more of.
        with k.tasks(max(tiles, blocks)) as own:
            (first_tile, tile_limit), own_blocks = (
                (own, (0, blocks)) if tiles >= blocks else ((0, tiles), own)
            )
            bands = ceil_divide(tiles, band)
            with k.loop(
                (tile_limit - first_tile + (band - 1)) // band, usual=bands, never_empty=True
            ) as number:
                tile = first_tile + number * band
                limit = minimum(tile + band, tile_limit)
                start = k.block_start(tile, pixels, self.patches)
                count = minimum(limit * pixels, self.patches) - start

                @contextmanager
                def patches() -> Iterator[tuple[Expr, list[Expr]]]:
                    with k.loop(count, usual=most, never_empty=True) as patch:
                        yield patch, unravel(start + patch, self.grid)

                with patches() as (patch, place):
                    self._transform_data(place, data, peaks, patch)
                with k.loop(*own_blocks, usual=blocks, never_empty=True) as block:
                    with (
                        k.loop(self.components) as component,
                        k.loop(limit - tile, usual=band, never_empty=True) as across,
                    ):
                        first = minimum(across * pixels, count - pixels)
                        rest, results = (each.at(component).moved(first).anchored() for each in (data, sums))
                        self._multiply(schedule, rest, results, filters.at(block, component))
                    with patches() as (patch, place):
                        self._store_results(sums, patch, place, block)
                if peaks is not None:
                    with (
                        patches() as (patch, place),
                        k.when(peaks[patch] >= _HUGE.view(int32)),
                        k.rarely(self.conv.out.size),
                    ):
                        self._compute_directly(place)

    def _coordinates(self, axis: int, patch: Expr) -> list[tuple[Expr, Expr | None]]:
        """Each row or column of data that a patch reads. One that may be padding comes with a mask of bits."""
        size, before, extent = (
            self.form.size,
            self.conv.window.padding[axis][0],
            self.conv.data.shape[axis + 1],
        )
        coordinates = []
        for offset in range(-before, self.form.span - before):
            at, mask = patch * size + offset, None
            if offset < 0 or (self.grid[axis + 1] - 1) * size + offset >= extent:
                mask = -(at.bits_as(np.uint64) < extent).cast(f"i{self.dot.data.itemsize}")
                at = clamp(at, 0, extent - 1)
            coordinates.append((at, mask))
        return coordinates

    def _transform_data(self, place: Sequence[Expr], data: Tensor, peaks: Tensor | None, patch: Expr) -> None:
        """A peak is the bits of the greatest magnitude. As integers they sort as floats do, with NaN on top."""
        k, conv, dtype, (batch, row, column) = self.k, self.conv, self.dot.data, place
        bits, lanes = (
            np.dtype(f"i{dtype.itemsize}"),
            power_of_two_in(min(k.machine.isa.vector_bytes // dtype.itemsize, self.inputs)),
        )
        rows, columns = self._coordinates(0, row), self._coordinates(1, column)
        peak = k.variable(k.number(0, int32).spread(lanes))
        with k.vectors(self.inputs, lanes) as channels:
            square = []
            for (y, row_mask), (x, column_mask) in itertools.product(rows, columns):
                value = conv.data[batch, y, x, channels].cast(dtype).bits_as(bits)
                for mask in (row_mask, column_mask):
                    if mask is not None:
                        value = value & mask | ~mask.spread(lanes) & varying(conv.data_zero_point, value)
                square.append(value.bits_as(dtype))
            if peaks is not None:
                peak.value = functools.reduce(
                    maximum, (abs(each).bits_as(int32) for each in square), peak.value
                )
            # The zero point cancels in all components but one.
            shares = both_ways(self.form.data, [conv.data_zero_point] * self.components)
            for component, (value, share) in enumerate(
                zip(both_ways(self.form.data, square), shares, strict=True)
            ):
                data[component, patch, channels] = self.dot.convert(value, share)
        if peaks is not None:
            peaks[patch] = peak.value.fold(maximum)

    def _compute_directly(self, place: Sequence[Expr]) -> None:
        k, conv, size, (batch, row, column) = self.k, self.conv, self.form.size, place
        weights, biases = (
            k.constant(np.moveaxis(conv.centred, 0, 3)),
            k.constant(conv.initial_sums(self.dot, 0)),
        )
        (above, _), (before, _) = conv.window.padding
        with (
            k.loop(row * size, minimum(row * size + size, conv.out.shape[1])) as y,
            k.loop(column * size, minimum(column * size + size, conv.out.shape[2])) as x,
            k.vectors(conv.out.shape[3], self.lanes) as channels,
        ):

            def product(down: Expr, across: Expr, i: Expr) -> Expr:
                at = [(y + down - above).bits_as(np.uint64), (x + across - before).bits_as(np.uint64)]
                inside = (at[0] < conv.data.shape[1]) & (at[1] < conv.data.shape[2])
                return conv.data.load((batch, *at, i), inside) * weights[down, across, i, channels]

            conv.out[batch, y, x, channels] = k.reduce((3, 3, self.inputs), product) + biases[channels]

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
