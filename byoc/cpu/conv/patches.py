"""Both ends of Winograd's method: a patch of data becomes components, and their sums become results."""

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from byoc.cpu.conv.dot import Dot
from byoc.cpu.conv.problem import Convolution
from byoc.cpu.conv.tile import store_pixels
from byoc.cpu.conv.transforms import Form, both_ways
from byoc.cpu.emit.builder import unravel
from byoc.cpu.emit.expr import Expr, clamp, maximum, minimum, varying
from byoc.cpu.emit.schedule import ceil_divide
from byoc.cpu.emit.tensor import Tensor, power_of_two_in
from byoc.ir import float32, int32


class Patches:
    """Squares that cover a convolution's results, numbered row by row."""

    def __init__(self, conv: Convolution, dot: Dot, form: Form) -> None:
        self.conv, self.dot, self.form, self.k = conv, dot, form, conv.k
        batches, rows, columns, _ = conv.out.shape
        self.grid = batches, ceil_divide(rows, form.size), ceil_divide(columns, form.size)
        self.count = math.prod(self.grid)

    def _coordinates(self, axis: int, patch: Expr) -> Iterator[tuple[Expr, Expr | None]]:
        """Each row or column of data that a patch reads. One that may be padding has a mask of bits."""
        step, extent = self.form.size * self.form.stride, self.conv.data.shape[axis + 1]
        before, last_corner = self.conv.window.padding[axis][0], (self.grid[axis + 1] - 1) * step
        for offset in range(-before, self.form.span - before):
            at = patch * step + offset
            if offset >= 0 and last_corner + offset < extent:
                yield at, None
            else:
                inside = at.bits_as(np.uint64) < extent
                yield clamp(at, 0, extent - 1), -inside.cast(f"i{self.dot.data.itemsize}")

    def transform(self, number: Expr, components: Tensor) -> Expr:
        """Write a patch's [components, channels].

        Of floats, it gives the bits of the greatest magnitude. Those sort as floats do, with NaN on top.
        """
        k, conv, dtype, inputs = self.k, self.conv, self.dot.data, components.shape[1]
        batch, row, column = unravel(number, self.grid)
        places = list(itertools.product(self._coordinates(0, row), self._coordinates(1, column)))
        lanes = power_of_two_in(min(k.machine.isa.vector_bytes // dtype.itemsize, inputs))
        peak = k.variable(k.number(0, int32).spread(lanes))
        with k.vectors(inputs, lanes) as channels:
            square = []
            for (y, row_mask), (x, column_mask) in places:
                bits = conv.data[batch, y, x, channels].cast(dtype).bits_as(f"i{dtype.itemsize}")
                for mask in (each.spread(lanes) for each in (row_mask, column_mask) if each is not None):
                    bits = (bits & mask) | (~mask & varying(conv.data_zero_point, bits))
                square.append(bits.bits_as(dtype))
            if dtype == float32:
                sizes = (abs(each).bits_as(int32) for each in square)
                peak.value = functools.reduce(maximum, sizes, peak.value)
            # The zero point cancels only in the components that are differences.
            offsets = both_ways(self.form.data, [conv.data_zero_point] * len(square))
            for component, value in enumerate(both_ways(self.form.data, square)):
                components[component, channels] = self.dot.convert(value, offsets[component])
        return peak.value.fold(maximum)

    def store(self, number: Expr, sums: Tensor, block: Expr) -> None:
        """Store a patch's results, from its [components, channels] of one block."""
        k, conv, size, (components, channels) = self.k, self.conv, self.form.size, sums.shape
        (batch, row, column), (rows, columns) = unravel(number, self.grid), conv.out.shape[1:3]
        first = conv.first_channels(channels)
        biases = k.constant(conv.by_block(conv.initial_sums(self.dot, conv.data_zero_point), first, channels))
        pixels = [(batch, row * size + y, column * size + x) for y, x in np.ndindex(size, size)]
        # One vector of channels at a time, since the registers hold no more.
        with k.vectors(min(channels, conv.group_outputs), self.dot.lanes(k.machine)) as lanes:
            square = [sums[component, lanes] for component in range(components)]
            bias, channel = biases[block, lanes], k.constant(first)[block] + lanes.first
            results = [[self._true_size(each) + bias] for each in both_ways(self.form.results, square)]
            if rows % size == columns % size == 0:
                store_pixels(conv.out, pixels, channel, results, lanes.lanes)
                return
            for pixel, vectors in zip(pixels, results, strict=True):
                with k.when((pixel[1] < rows) & (pixel[2] < columns)):
                    store_pixels(conv.out, [pixel], channel, [vectors], lanes.lanes)

    def _true_size(self, result: Expr) -> Expr:
        """An odd factor has an inverse among integers that wrap, so only a power of two costs bits."""
        if result.dtype == float32:
            return result
        odd = self.form.excess**2 >> self.form.lost_bits
        return (result * pow(odd, -1, 2**32) if odd > 1 else result) >> self.form.lost_bits

    def compute_directly(self, number: Expr) -> None:
        """Store a patch's float results, product by product."""
        k, conv, size, stride = self.k, self.conv, self.form.size, self.form.stride
        (batch, row, column), (height, width, inputs) = unravel(number, self.grid), conv.data.shape[1:]
        (above, _), (before, _) = conv.window.padding
        weights = k.constant(np.moveaxis(conv.centred, 0, 3))
        biases = k.constant(conv.initial_sums(self.dot, 0))
        with (
            k.loop(row * size, minimum(row * size + size, conv.out.shape[1])) as y,
            k.loop(column * size, minimum(column * size + size, conv.out.shape[2])) as x,
            k.vectors(conv.out.shape[3], 4 * self.dot.lanes(k.machine)) as channels,
        ):

            def product(down: Expr, across: Expr, i: Expr) -> Expr:
                places = y * stride + down - above, x * stride + across - before
                at = [place.bits_as(np.uint64) for place in places]
                data = conv.data.load((batch, *at, i), mask=(at[0] < height) & (at[1] < width))
                return data * weights[down, across, i, channels]

            conv.out[batch, y, x, channels] = k.reduce((3, 3, inputs), product) + biases[channels]
