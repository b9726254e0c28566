"""Sums in registers: a few pixels by a few vectors of channels."""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from byoc.cpu.conv.dot import Dot
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.expr import Expr, Index, deal, join
from byoc.cpu.emit.registry import Epilogue
from byoc.cpu.emit.schedule import ceil_divide
from byoc.cpu.emit.tensor import Tensor, power_of_two_in

LEVEL_1_BYTES, LEVEL_2_BYTES = 20 << 10, 256 << 10
"""What a band may take of each cache, on most processors."""
BYTES_PER_CYCLE = 24

Sums = Sequence[Sequence[Expr]]
"""For each pixel of a tile, its vectors."""

_PIXELS_PER_FETCH = 256  # With this many, fetching weights from beyond level 2 adds little to the arithmetic.
_LARGEST_BAND = 1 << 20
_MOST_PIXELS = 16
_SHORT_EPILOGUE = 2


def band_bytes(weight_bytes: float, pixel_bytes: int) -> int:
    if weight_bytes <= LEVEL_2_BYTES:
        return LEVEL_1_BYTES
    return min(max(_PIXELS_PER_FETCH * pixel_bytes, LEVEL_1_BYTES), _LARGEST_BAND)


class TileShape(NamedTuple):
    pixels: int
    vectors: int
    entry_cycles: float


def tile_shapes(k: KernelBuilder, dot: Dot, pixels: int, channels: int) -> list[TileShape]:
    """Each tile that fits the registers and is no larger than the work."""
    most_vectors = ceil_divide(channels, dot.lanes(k.machine))
    fitting = _fitting_shapes(dot, k.machine.isa.registers, min(pixels, _MOST_PIXELS))
    return [shape for shape in fitting if shape.vectors <= most_vectors]


@functools.cache
def _fitting_shapes(dot: Dot, registers: int, most_pixels: int) -> list[TileShape]:
    return [
        TileShape(pixels, vectors, dot.entry_cycles(pixels, vectors))
        for vectors in ((1, 2, 3, 4, 8) if most_pixels <= 2 else range(1, 8))
        for pixels in range(1 if most_pixels < 8 else 3, most_pixels + 1)
        if dot.registers(pixels, vectors) <= registers
    ]


class RegisterTile:
    def __init__(self, k: KernelBuilder, dot: Dot, pixels: int, initial: Sequence[Expr]) -> None:
        """Each pixel starts from the same vectors."""
        self.dot, self.lanes = dot, initial[0].lanes
        if dot.fold > 1:
            zeros = k.number(0, dot.sums).spread(self.lanes)
            order = [lane if part == 0 else self.lanes for lane, part in np.ndindex(self.lanes, dot.fold)]
            initial = [vector.shuffle(order, zeros) for vector in initial]
        self.sums = [[k.variable(vector) for vector in initial] for _ in range(pixels)]

    def add(self, data: Sequence[Tensor], places: Sequence[Index], weights: Tensor) -> None:
        """Multiply the words at some places in each pixel's data by weights [chain, channels * depth]."""
        dot, size = self.dot, self.lanes * self.dot.depth
        vectors = [
            [weights.run((link, first), size).cast(dot.weights) for link in range(dot.chain)]
            for first in range(0, weights.shape[1], size)
        ]
        for pixel, totals in zip(data, self.sums, strict=True):
            words = [dot.spread(pixel.run([place], dot.depth), self.lanes) for place in places]
            for total, vector in zip(totals, vectors, strict=True):
                total.value = dot.step(total.value, list(zip(words, vector, strict=True)))

    @property
    def values(self) -> list[list[Expr]]:
        return [[total.value for total in totals] for totals in self.sums]

    @values.setter
    def values(self, sums: Sums) -> None:
        for total, value in zip(itertools.chain(*self.sums), itertools.chain(*sums), strict=True):
            total.value = value


def load_vectors(row: Tensor, lanes: int) -> list[Expr]:
    return [row.run([first], lanes) for first in range(0, row.size, lanes)]


def store_pixels(
    out: Tensor,
    pixels: Sequence[Sequence[Expr]],
    first: Expr,
    sums: Sums,
    width: int,
    fold: int = 1,
) -> None:
    """Store `width` channels of each pixel, from the channel `first` on. A channel is `fold` lanes of sums.

    The epilogue takes four vectors of results at a time, since they narrow to one whole vector of bytes.
    If a pixel has fewer, those of several pixels are joined.
    """
    lanes, done = sums[0][0].lanes // fold, 0
    # A long epilogue would wait on its own results, unless it has more vectors to work on in turn.
    at_once = 4
    if isinstance(out, Epilogue) and len(out.chain) > _SHORT_EPILOGUE:
        at_once = 16 if out.builder.machine.isa.registers >= 32 else 4
    while done < width:
        count = power_of_two_in(min((width - done) // lanes, 4 * fold))
        left = min(count * lanes, width - done)
        rows = [join(vectors[done // lanes :][:count]) for vectors in sums]
        # Only powers of two are safe with LLVM, so an odd width takes two stores that overlap.
        size = power_of_two_in(left)
        for start in sorted({0, left - size}):
            channels, part = (first + done + start).ramp(size), range(start * fold, (start + size) * fold)
            for group in _groups(len(pixels), at_once * lanes * fold // size if size >= 4 else 1):
                joined = join([rows[number].shuffle(part) for number in group])
                while joined.lanes > len(group) * size:
                    joined = operator.add(*deal(joined, 2))
                out.store_pieces([(*pixels[number], channels) for number in group], joined)
        done += left


def _groups(count: int, most: int) -> Iterator[range]:
    """Cut `range(count)` into parts whose lengths are powers of two."""
    done = 0
    while done < count:
        size = power_of_two_in(min(most, count - done))
        yield range(done, done + size)
        done += size
