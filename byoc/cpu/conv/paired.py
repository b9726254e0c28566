"""Float convolutions and dense layers in two thirds of the multiplies, by Winograd's inner product.

For data a, b and weights x, y:  ax + by = (a + y)(b + x) - ab - xy.  The sum of the ab is one number for each
pixel, and the sum of the xy is one for each channel. So a multiply becomes two additions, which pays on a
processor whose adders would be idle. The first third of the inputs is paired with the second in this way.
The last third is multiplied plainly, which keeps both kinds of unit busy.

Data and weights are added to each other, so both are first scaled to about 1, by powers of two. A result's
error then goes by the sizes of its data and of its weights, and no longer by the sizes of their products.
That would matter if most of a pixel's data met small weights, or if two large numbers were paired. So a layer
takes this method only if its weights are evenly sized, as trained weights are. And a pixel is computed again
plainly if its data is mostly in a few numbers, or is huge or not finite.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from byoc.cpu.conv.direct import Blocks, Direct
from byoc.cpu.conv.dot import PAIRED
from byoc.cpu.conv.problem import Convolution
from byoc.cpu.conv.tile import LEVEL_2_BYTES, Sums, load_vectors
from byoc.cpu.emit.expr import INDEX, Expr, maximum, minimum, where
from byoc.cpu.emit.mathlib import multiply_add
from byoc.cpu.emit.schedule import Schedule, ceil_divide
from byoc.cpu.emit.tensor import Tensor
from byoc.ir import Array, float32, float64, int32
from byoc.ops import Window

_EXPONENT_BITS = 0x7F800000
# Beyond these, a layer waits on memory and not on multiplies.
_MOST_INPUTS, _FEWEST_PIXELS = 2560, 16
_WORTH_TWO_BANDS = 128  # For fewer pixels, reading the weights twice costs more than staging twice.
_LEAST_SCALE = 2.0**-126  # The least normal float.
_LARGEST_SCALE = 2.0**48  # With no larger scales, scaling makes nothing of note overflow or vanish.
_NEARLY_ZERO = 2.0**-12
_MOST_ZEROS = 4
_LARGEST_XY = 32  # The mean size of an output's xy. Trained weights give about 5.
_LARGEST_AB = 4.0  # A pixel's sum of ab, as a multiple of the sum of its data's sizes.


class _Scaled(NamedTuple):
    """A layer's weights [outputs, inputs] are `by_output[:, None] * weights * by_input`."""

    weights: Array
    """With zeros up to three whole thirds."""
    by_input: Array
    by_output: Array
    xy: Array
    """Each output's sum of xy."""
    zeros: int
    """The most weights of any one output that are nearly zero."""
    suits: bool
    """Whether the weights are evenly sized, and none was too large or too small to be scaled."""


def _power_of_two(sizes: Array) -> Array:
    """Each size, rounded down."""
    return (sizes.view(int32) & _EXPONENT_BITS).view(float32)


def _inverse(scales: Array) -> Array:
    return np.divide(1, scales, out=np.zeros_like(scales), where=scales != 0)


@np.errstate(all="ignore")
def _scale(weights: Array, third: int) -> _Scaled:
    """Bring each output's weights, and each input's, to about 1 on average."""
    sizes = abs(weights)
    by_input = (sizes * _inverse(sizes.sum(1))[:, None]).sum(0)
    by_input = _power_of_two(by_input / by_input.max())
    by_output = _power_of_two((sizes * _inverse(by_input)).mean(1))
    # With signs that take turns, the products of positive data do not pile up in the sums.
    by_input[:third:2] *= -1
    scaled = weights * _inverse(by_input) * _inverse(by_output)[:, None]
    is_exact = np.array_equal(scaled * by_output[:, None] * by_input, weights)
    padded = np.pad(scaled, ((0, 0), (0, 3 * third - len(by_input))))
    x, y, _ = np.split(padded, 3, 1)
    xy = x * y
    is_modest = by_output.max() <= _LARGEST_SCALE and abs(xy).mean(1).max() <= _LARGEST_XY
    # Of an output's n trained weights, about t * n are smaller than t. We allow 8 * t * n and a few.
    rising = np.sort(abs(scaled[by_output != 0].compress(by_input != 0, 1)))
    count = rising.shape[1]
    is_even = (rising >= (np.arange(count, dtype=float32) + 1 - _MOST_ZEROS) / (8 * count)).all()
    zeros = int((rising < _NEARLY_ZERO).any(0).sum())
    suits = is_exact and is_modest and is_even
    return _Scaled(padded, by_input, by_output, xy.sum(1, float64).astype(float32), zeros, suits)


class Paired(Direct):
    """A staged pixel holds its scaled data, zeros up to three whole thirds, its sum of ab, and its scale.

    The sum is NaN if the pixel must be computed plainly.
    """

    most_fetches = 6

    def __init__(self, conv: Convolution) -> None:
        super().__init__(conv, PAIRED)
        self.inputs = math.prod(conv.weights.shape[1:])
        self.third = ceil_divide(self.inputs, 3)
        self.sum_place, self.scale_place = 3 * self.third, 3 * self.third + 1
        self.staged_channels = ceil_divide(self.scale_place + 1, self.lanes) * self.lanes
        self.in_place, self.window = False, Window((1, 1))
        # Each band reads all the weights, so very many outputs must not make it small.
        self.pixel_bytes = 4 * (self.staged_channels + min(conv.out.shape[3], _MOST_INPUTS))
        # An entry takes one input from each third.
        self.order = np.arange(3 * self.third).reshape(3, -1).T.ravel()

    @functools.cached_property
    def scaled(self) -> _Scaled:
        return _scale(self.conv.centred.reshape(-1, self.inputs), self.third)

    def estimates(self) -> Iterator[tuple[float, Schedule]]:
        conv, outputs = self.conv, self.conv.out.shape[3]
        pixels = conv.out.size // outputs
        if (
            conv.groups > 1
            or self.third < self.lanes
            or self.inputs > _MOST_INPUTS
            or pixels < _FEWEST_PIXELS
        ):
            return
        taps = math.prod(conv.window.size)
        gathering = 0 if conv.window == self.window else 8 * taps + self.inputs / self.lanes
        scaling = 30 + (2 * self.inputs + 1.5 * outputs) / self.lanes
        extra = pixels * (gathering + scaling)
        for cycles, schedule in super().estimates():
            # In other tiles, the loads hold the arithmetic up.
            if schedule.pixels >= 6 and schedule.vectors > 1 and self.scaled.suits:
                yield cycles + extra, schedule._replace(band=self._band_bytes(schedule, pixels))

    def _band_bytes(self, schedule: Schedule, pixels: int) -> int:
        """Large bands are faster. But with only one, every thread would stage all the pixels."""
        large = max(schedule.band, LEVEL_2_BYTES)
        half = (pixels // 2 + schedule.pixels) * self.pixel_bytes
        return min(large, half) if pixels >= _WORTH_TWO_BANDS else large

    def _entries(self, channels: int) -> float:
        return self.third

    def _words(self, first: Array, channels: int) -> Array:
        return self.conv.words(self.scaled.weights[:, None, self.order], self.dot, first, channels)

    def _places(self, first: Array, source: Tensor) -> Array:
        return np.tile(self.order, (len(first), 1))

    def _initial_sums(self) -> Array:
        return -self.scaled.xy

    def _stage(self, patch: Tensor, batch: Expr, top: Expr, left: Expr) -> None:
        with self.k.loops(patch.shape[:2]) as (y, x):
            self._stage_pixel(patch.at(y, x), self._gather(batch, top + y, left + x))

    def _gather(self, batch: Expr, row: Expr, column: Expr) -> Tensor:
        """All the data of one pixel of results, in the order of the weights."""
        k, data, window = self.k, self.conv.data, self.conv.window
        if window == self.window:
            return data.at(batch, row, column)
        gathered = k.scratch(self.conv.weights.shape[1:], float32)
        with k.loops(window.size) as tap:
            y, x = (
                at * window.stride[n] + tap[n] * window.dilation[n] - window.padding[n][0]
                for n, at in enumerate((row, column))
            )
            is_inside = (y.bits_as(np.uint64) < data.shape[1]) & (x.bits_as(np.uint64) < data.shape[2])
            with k.branches(is_inside) as (inside, outside):
                with inside:
                    k.copy(gathered.at(*tap), data.at(batch, y, x))
                with outside:
                    k.copy(gathered.at(*tap), 0.0)
        return gathered.flat

    def _stage_pixel(self, staged: Tensor, data: Tensor) -> None:
        k, third, by_input = self.k, self.third, self.k.constant(self.scaled.by_input)
        peaks = k.variable(k.number(0, int32).spread(self.lanes))

        def size(i: Expr) -> Expr:
            magnitude = abs(data[i] * by_input[i])
            peaks.value = maximum(peaks.value, magnitude.bits_as(int32))
            return magnitude

        total = k.reduce_vectors(self.inputs, size, lanes=self.lanes)
        peak = peaks.value.fold(maximum).bits_as(float32)
        # Half the geometric mean of the mean and the peak. A float's bits are near its logarithm.
        low, high = (abs(each).bits_as(int32) >> 1 for each in (total * (0.25 / self.inputs), peak))
        scale = minimum(((low + high) & _EXPONENT_BITS).bits_as(float32), _LARGEST_SCALE)
        inverse = 1.0 / maximum(scale, _LEAST_SCALE)

        def put(i: Expr) -> Expr:
            staged[i] = value = data[i] * by_input[i] * inverse
            return value

        products = k.reduce_vectors(third, lambda i: put(i) * put(i + third), lanes=self.lanes)
        with k.vectors(self.inputs - 2 * third, self.lanes) as i:
            put(i + 2 * third)
        for place in range(self.inputs, 3 * third):
            staged[place] = 0.0
        # Even if an output's zeros meet the largest numbers, twice the peak is left for its other weights.
        is_spread = peak * float(self.scaled.zeros + 2) <= total
        is_modest = (peak < _LARGEST_SCALE) & (abs(products) * scale <= total * _LARGEST_AB)
        staged[self.sum_place] = where(is_spread & is_modest, products, np.nan)
        staged[self.scale_place] = scale

    def _store(
        self, blocks: Blocks, block: Expr, corner: tuple[Expr, Expr], windows: Sequence[Tensor], sums: Sums
    ) -> None:
        k, (batch, first) = self.k, corner
        own = [window[self.sum_place] for window in windows]
        corrected = [[each - products for each in row] for row, products in zip(sums, own, strict=True)]
        self._store_unscaled(blocks, block, corner, windows, corrected)
        with k.loop(len(windows)) as number:
            window = windows[0].moved(number * self.staged_channels)
            products = window[self.sum_place]
            with k.when(products != products), k.rarely(self.conv.out.size):
                plain = self._plain_sums(window, blocks.weights.at(batch).moved(blocks.starts[block]))
                self._store_unscaled(blocks, block, (batch, first + number), [window], [plain])

    def _plain_sums(self, window: Tensor, weights: Tensor) -> list[Expr]:
        def products(entry: Expr, vector: Expr) -> Expr:
            a, b, c = (window[entry + link * self.third] for link in range(3))
            x, y, z = (weights[entry, link, vector] for link in range(3))
            return multiply_add(a, x, multiply_add(b, y, c * z))

        starts = (self.k.number(first, INDEX) for first in range(0, weights.shape[2], self.lanes))
        vectors = [start.ramp(self.lanes) for start in starts]
        return [self.k.reduce([self.third], functools.partial(products, vector=each)) for each in vectors]

    def _store_unscaled(
        self, blocks: Blocks, block: Expr, corner: tuple[Expr, Expr], windows: Sequence[Tensor], sums: Sums
    ) -> None:
        conv, channels = self.conv, blocks.initial.shape[1]

        def vectors(per_output: Array) -> list[Expr]:
            table = self.k.constant(conv.by_block(per_output, conv.first_channels(channels), channels))
            return load_vectors(table.at(block), self.lanes)

        by_output, biases = vectors(self.scaled.by_output), vectors(super()._initial_sums())
        results = [
            [
                multiply_add(total * factor, scale, bias)
                for total, factor, bias in zip(row, by_output, biases, strict=True)
            ]
            for row, scale in zip(sums, (window[self.scale_place] for window in windows), strict=True)
        ]
        super()._store(blocks, block, corner, windows, results)
