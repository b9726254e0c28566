"""Winograd's method for 3x3 filters: 2x2 results from 16 products instead of 36, or 4x4 from 36 and not 144.
With a stride of 2, it takes 25 products for 2x2 results.

A square patch of data and a filter each become components (`byoc.cpu.conv.transforms`). Components of one
number are multiplied and summed over channels, as in a 1x1 convolution, and those sums add up to the results.
For integers it is exact, even where the sums wrap on the way.
In floats a huge value does not cancel where it should, and an infinite one gives NaN. So the patches
that hold such a value are computed again, product by product.
A layer with huge or very uneven float weights takes another method.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from byoc.cpu.conv.dot import Dot
from byoc.cpu.conv.patches import Patches
from byoc.cpu.conv.problem import Convolution
from byoc.cpu.conv.tile import (
    BYTES_PER_CYCLE,
    LEVEL_1_BYTES,
    LEVEL_2_BYTES,
    RegisterTile,
    band_bytes,
    tile_shapes,
)
from byoc.cpu.conv.transforms import Form, both_ways
from byoc.cpu.emit.expr import Expr, Index, minimum
from byoc.cpu.emit.schedule import Schedule, ceil_divide, even_part
from byoc.cpu.emit.tensor import Tensor
from byoc.cpu.image import ALIGNMENT
from byoc.ir import Array, float32, float64, int16, int32, int64
from byoc.ops import Window

_HUGE = np.float32(2**16)
_LARGEST_WEIGHT = 2.0**64  # With data below _HUGE, no component or sum then overflows.
_MOST_UNEVEN = 16  # The trained layers that we measured give 0.5 to 6.3.
_COMPONENTS_AHEAD = 2


def _cancel_well(weights: Array) -> bool:
    """Whether each output's largest float weights, an eighth of them, are not far above all the rest.

    A weight's rounding errors also reach the results in which it meets a zero, such as the padding.
    """
    sizes = np.sort(abs(weights).reshape(len(weights), -1))
    rest, largest = (part.sum(1, float64) for part in np.split(sizes, [7 * sizes.shape[1] // 8], 1))
    return bool(sizes.max() <= _LARGEST_WEIGHT and (largest <= _MOST_UNEVEN * rest).all())


class Winograd:
    def __init__(self, conv: Convolution, dot: Dot, form: Form) -> None:
        self.conv, self.dot, self.form = conv, dot, form
        self.k, self.lanes, self.components = conv.k, dot.lanes(conv.k.machine), form.span**2
        self.patches, self.inputs = Patches(conv, dot, form), conv.data.shape[3]
        self.words = ceil_divide(self.inputs, dot.depth)
        self.patch_bytes = self.components * self.inputs * dot.data.itemsize

    def _applies(self) -> bool:
        conv, dot, stride = self.conv, self.dot, self.form.stride
        if conv.window != Window((3, 3), (stride, stride), padding=conv.window.padding) or conv.groups > 1:
            return False
        if not conv.constant_weights or dot.stored not in (int16, float32):
            return False
        if dot.sums == float32:
            # Larger patches would cost a digit of precision.
            return self.form.size == 2 and _cancel_well(conv.centred)
        growth = max(abs(each).sum() for each in self.form.filter(*np.eye(3))) ** 2
        sums_fit = np.abs(conv.bounds).max() << self.form.lost_bits < 2**31
        return sums_fit and growth * abs(conv.centred).max() < 2**15

    def estimates(self) -> Iterator[tuple[float, Schedule]]:
        conv, dot, form, patches = self.conv, self.dot, self.form, self.patches.count
        if not self._applies():
            return
        # What it takes to transform one vector of a patch's data, and one of its results.
        data = 0.8 * form.span * form.additions + 2 * self.components
        results = 0.4 * (form.span + form.size) * form.additions + self.components / 2 + 3.5 * form.size**2
        transform = data * ceil_divide(self.inputs * dot.data.itemsize, 4 * self.lanes) + 15
        for pixels, vectors, entry_cycles in tile_shapes(self.k, dot, patches, conv.group_outputs):
            tiles, blocks = (
                ceil_divide(patches, pixels),
                ceil_divide(conv.group_outputs, vectors * self.lanes),
            )
            weight_bytes = blocks * vectors * self.lanes * self.patch_bytes
            component = self.words * entry_cycles + pixels * vectors + 10
            block = tiles * self.components * component + patches * (results * vectors + 10)
            cycles = blocks * block + patches * transform + weight_bytes / BYTES_PER_CYCLE
            # A band larger than the weights would push them out of the cache, where it should keep them.
            band = min(band_bytes(weight_bytes, self.patch_bytes), max(weight_bytes, LEVEL_1_BYTES))
            schedule = Schedule(f"{form.name} {dot.name}", pixels, vectors, band)
            # Threads could not share a small odd number of tasks evenly.
            tasks = max(tiles, blocks)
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
        """[count, components, size], spaced so that the components fall in different sets of the cache."""
        spacing = (
            (ceil_divide(count * size * dtype.itemsize + 4, ALIGNMENT) | 1) * ALIGNMENT // dtype.itemsize
        )
        planes = self.k.scratch([self.components * spacing], dtype)
        return replace(planes, shape=(count, self.components, size), strides=(size, spacing, 1))

    def emit(self, schedule: Schedule) -> None:
        k, filters = self.k, self._filters(schedule.vectors * self.lanes)
        tiles, blocks = ceil_divide(self.patches.count, schedule.pixels), filters.shape[0]
        band = even_part(tiles, schedule.band // self.patch_bytes // schedule.pixels)
        # Threads share the tiles or the blocks, whichever there are more of.
        with k.tasks(max(tiles, blocks)) as own:
            (first, stop), own_blocks = (own, (0, blocks)) if tiles >= blocks else ((0, tiles), own)
            bands = (stop - first + (band - 1)) // band
            with k.loop(bands, usual=ceil_divide(tiles, band), never_empty=True) as number:
                tile = first + number * band
                self._run_band(schedule, band, tile, minimum(stop - tile, band), filters, own_blocks)

    def _run_band(
        self, schedule: Schedule, band: int, tile: Expr, tiles: Expr, filters: Tensor, blocks: Sequence[Index]
    ) -> None:
        """Some `tiles` from `tile` on, at most `band` of them, for the blocks between two bounds."""
        k, patches, pixels = self.k, self.patches, schedule.pixels
        most = min(band * pixels, patches.count)
        data = self._planes(most, self.inputs, self.dot.data)
        sums = self._planes(most, schedule.vectors * self.lanes, self.dot.sums)
        peaks = k.scratch([most], int32) if self.dot.sums == float32 else None
        start = k.block_start(tile, pixels, patches.count)
        count = minimum((tile + tiles) * pixels, patches.count) - start
        each_patch = partial(k.loop, count, usual=most, never_empty=True)
        with each_patch() as patch:
            peak = patches.transform(start + patch, data.at(patch))
            if peaks is not None:
                peaks[patch] = peak
        with k.loop(*blocks, usual=filters.shape[0], never_empty=True) as block:
            with k.loop(self.components) as component, k.loop(tiles, usual=band, never_empty=True) as across:
                first = minimum(across * pixels, count - pixels)
                planes = (each.view(lambda a: a.swapaxes(0, 1)).at(component) for each in (data, sums))
                rest, results = (plane.moved(first).anchored() for plane in planes)
                ahead = self._data_ahead(start + first + most, pixels)
                ahead = None if ahead is None else ahead.at(component).anchored()
                self._multiply(schedule, rest, results, filters.at(block, component), ahead)
            with each_patch() as patch:
                patches.store(start + patch, sums.at(patch), block)
        if peaks is not None:
            with (
                each_patch() as patch,
                k.when(peaks[patch] >= _HUGE.view(int32)),
                k.rarely(self.conv.out.size),
            ):
                patches.compute_directly(start + patch)

    def _data_ahead(self, patch: Expr, count: int) -> Tensor | None:
        """[components, words]: places to fetch, spread over about the data that `count` patches bring in.

        The transform has too little arithmetic to hide a wait for data, so the products before it do that.
        """
        data = self.conv.data
        if not data.is_dense or data.size * data.dtype.itemsize <= LEVEL_2_BYTES:
            return None
        per_patch, next_rows = data.size // self.patches.count, self.form.span * data.strides[1]
        step = ceil_divide(count * per_patch, self.components * self.words)
        start = data.flat.moved(patch * per_patch + next_rows)
        return replace(start, shape=(self.components, self.words), strides=(self.words * step, step))

    def _multiply(
        self, schedule: Schedule, data: Tensor, sums: Tensor, filters: Tensor, ahead: Tensor | None
    ) -> None:
        k, dot, word_size = self.k, self.dot, filters.shape[-1]
        zeros = k.number(0, dot.sums).spread(self.lanes)
        tile = RegisterTile(k, dot, schedule.pixels, [zeros] * schedule.vectors)
        with k.loop(self.words) as word:
            tile.add([data.at(n) for n in range(schedule.pixels)], [word * dot.depth], filters.at(word))
            # Later components' filters come from far, since they are several times the size of weights.
            for line in range(0, word_size, ALIGNMENT // filters.dtype.itemsize):
                filters.flat.prefetch(word * word_size + line + _COMPONENTS_AHEAD * filters.size)
            if ahead is not None:
                ahead.prefetch(word)
        for pixel, vectors in enumerate(tile.values):
            for number, vector in enumerate(vectors):
                sums[pixel, k.number(number * self.lanes, int64).ramp(self.lanes)] = vector
