"""Cut a product into tiles, have them multiplied a batch at a time, and put the sums together."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from byoc.ir import Array, read_only
from byoc.rtl.matmul.products import Product
from byoc.rtl.matmul.tile import Encoding, TileFormat

BATCH_BYTES = 1 << 21
"""The size of a batch of tiles with their sums. It bounds the memory that a layer of any size needs."""

Multiply = Callable[[Array, Array], Array]
"""The hardware: from tiles of data and tiles of weights to their sums."""


class Tiling:
    """The way in which one product is cut. Every tile of it has the same shape."""

    def __init__(self, product: Product, tile: TileFormat) -> None:
        self.product, self.tile = product, tile
        self.groups, rows, depth = product.data.shape
        self.row_tiles, self.rows = tile.rows.cut(rows)
        self.column_tiles, self.columns = tile.columns.cut(product.weights.shape[1])
        self.depth_tiles, self.depth = tile.depth.cut(depth)
        # The bytes of the three kinds of strip, which is a run of tiles through the whole depth.
        self._data_strip = self.depth_tiles * self.rows * self.depth * tile.data.dtype.itemsize
        self._weight_strip = self.depth_tiles * self.columns * self.depth * tile.weights.dtype.itemsize
        self._sum_strip = self.depth_tiles * self.rows * self.columns * product.sums.itemsize

    def host_bytes(self, constant_weights: bool) -> int:
        """The bytes that the host rearranges: each tile once, however often it is sent, and all the sums.

        Constant weights do not count, since they can be laid out ahead of time.
        """
        weights = 0 if constant_weights else self.column_tiles * self._weight_strip
        return self.groups * (
            weights + self.row_tiles * (self._data_strip + self.column_tiles * self._sum_strip)
        )

    def run(self, multiply: Multiply) -> None:
        """Fill the product's sums."""
        product, tile = self.product, self.tile
        for groups, rows, columns in self._batches():
            data = self._encoded(product.data.block(groups, rows), tile.data, self.rows)
            weights = self._encoded(product.weights.block(groups, columns), tile.weights, self.columns)
            sums = self._corrected(self._multiplied(data, weights, multiply), data, weights)
            place = product.sums[groups, rows, columns]
            place[...] = sums[:, : place.shape[1], : place.shape[2]]

    def _batches(self) -> Iterator[tuple[slice, ...]]:
        """The groups, rows and columns of each batch."""
        room = max(BATCH_BYTES // (self._data_strip + self._weight_strip + self._sum_strip), 1)
        # A square batch reuses each tile of data and of weights the most, so the fewest are laid out.
        across = min(self.column_tiles, room // min(self.row_tiles, math.isqrt(room)))
        down = min(self.row_tiles, room // across)
        steps = room // (down * across), down * self.rows, across * self.columns
        return itertools.product(*map(_slices, self.product.sums.shape, steps))

    def _encoded(self, block: Array, encoding: Encoding, tile_lines: int) -> Array:
        """[groups, lines, depth] in the hardware's type, filled up to whole tiles with real zeros."""
        groups, lines, depth = block.shape
        shape = (groups, lines + -lines % tile_lines, self.depth_tiles * self.depth)
        filled = np.full(shape, encoding.zero_point, encoding.dtype)
        encoding.encode(block, filled[:, :lines, :depth])
        return filled

    def _multiplied(self, data: Array, weights: Array, multiply: Multiply) -> Array:
        """What the hardware makes of encoded blocks: [groups, rows, columns]."""
        data_axes, weight_axes, sum_axes = self.tile.axes
        groups, rows, columns = len(data), data.shape[1], weights.shape[1]
        grid = (groups, rows // self.rows, columns // self.columns, self.depth_tiles)

        def tiles(block: Array, lines: int, axes: str, shared_along: int) -> Array:
            cut = block.reshape(groups, -1, lines, self.depth_tiles, self.depth).swapaxes(2, 3)
            # Each tile is put in order before it is repeated, so that the repeats are plain copies.
            cut = np.ascontiguousarray(cut.mT if axes[0] == "d" else cut)
            repeated = np.broadcast_to(np.expand_dims(cut, shared_along), (*grid, *cut.shape[-2:]))
            return read_only(np.ascontiguousarray(repeated).reshape(-1, *cut.shape[-2:]))

        sums = multiply(tiles(data, self.rows, data_axes, 2), tiles(weights, self.columns, weight_axes, 1))
        sums = sums.astype(self.product.sums.dtype, copy=False).reshape(*grid, *sums.shape[1:])
        total = sums.sum(axis=3, dtype=sums.dtype) if self.depth_tiles > 1 else sums[:, :, :, 0]
        return (total.mT if sum_axes == "cr" else total).swapaxes(2, 3).reshape(groups, rows, columns)

    def _corrected(self, sums: Array, data: Array, weights: Array) -> Array:
        """Take off the zero points that the hardware left in. This wraps as the layer's sums do.

        If the multipliers saw x and w too large by a and b, then (x - a)(w - b) is xw - bx - a(w - b).
        """
        of_data, of_weights = self.tile.data, self.tile.weights

        def totals(block: Array, less: int, times: int) -> Array:
            lines = block.sum(axis=2, dtype=sums.dtype).astype(np.int64) - less * block.shape[2]
            return (times * lines).astype(sums.dtype)

        if of_weights.excess:
            sums = sums - totals(data, of_data.zero_point - of_data.excess, of_weights.excess)[:, :, None]
        if of_data.excess:
            sums = sums - totals(weights, of_weights.zero_point, of_data.excess)[:, None]
        return sums


def _slices(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]
