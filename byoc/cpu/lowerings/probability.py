"""Softmax."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from byoc import ops
from byoc.cpu.emit import fixed_point, mathlib
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.expr import Expr, maximum, minimum, where
from byoc.cpu.emit.registry import lowering
from byoc.cpu.emit.schedule import ceil_divide
from byoc.cpu.emit.shuffles import look_up, shuffles_table
from byoc.cpu.emit.tensor import Tensor, power_of_two_in
from byoc.ir import Node, float32, float64, int32, int64, uint8
from byoc.ops.fixed_point import INT32_MAX
from byoc.ops.rules import limits

_SUM_BITS = 12  # Before the point, in the sum of exponentials.
_BLOCK_ELEMENTS = 2048
_SHORT_ROW = 2048  # Up to this many exponentials can be summed in 32 bits.


@contextmanager
def _blocks_of_rows(k: KernelBuilder, out: Tensor, data: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """A few rows of the result and the data.

    Each stage of a softmax waits for the one before. If a stage takes several rows, their waits overlap.
    The dearest stage runs on from row to row, so that short rows fill its vectors too.
    """
    out, data = (each.reshape(-1, data.shape[-1]) for each in (out, data))
    rows, classes = data.shape
    count = 1 if k.is_scalar else power_of_two_in(min(rows, _BLOCK_ELEMENTS // classes, k.lanes(int32)))
    with k.parallel([ceil_divide(rows, count)]) as (block,):
        first = k.block_start(block, count, rows)
        yield out.moved(first).part(0, 0, count), data.moved(first).part(0, 0, count)


@lowering(ops.softmax)
def softmax(k: KernelBuilder, node: Node, out: Tensor, data: Tensor) -> None:
    def larger(a: Expr, b: Expr) -> Expr:
        """A NaN need not win, since it reaches the whole row through the sum."""
        return where(a > b, a, b)

    with _blocks_of_rows(k, out, data) as (out, data):
        (rows, classes), lanes = data.shape, k.lanes(float32)
        wide = float32 if classes <= _SHORT_ROW else float64
        greatest, shares = (k.scratch([rows], float32) for _ in range(2))
        distances, powers = (k.scratch(data.shape, float32) for _ in range(2))
        with k.loop(rows) as row:
            greatest[row] = k.reduce_vectors(
                classes, lambda i: data[row, i], larger, limits(float32)[0], lanes
            )
        k.compute(distances, lambda r, i: (data[r, i] - greatest[r]) * node.attrs["beta"])
        exp = mathlib.exp_of_negative if node.attrs["beta"] >= 0 else mathlib.exp
        k.compute(powers.flat, lambda i: exp(distances.flat[i]), k.lanes(uint8))
        with k.loop(rows) as row:
            total = k.reduce_vectors(classes, lambda i: powers[row, i].cast(wide), lanes=lanes)
            shares[row] = 1.0 / total.cast(float32)
        k.compute(out, lambda r, i: powers[r, i] * shares[r])


@lowering(ops.quantized_softmax)
def quantized_softmax(k: KernelBuilder, node: Node, out: Tensor, data: Tensor, table: Tensor) -> None:
    with _blocks_of_rows(k, out, data) as (out, data):
        (rows, classes), lanes, least = data.shape, k.lanes(int32), limits(data.dtype)[0]
        wide = np.dtype(np.uint32 if classes <= _SHORT_ROW else np.uint64)
        greatest, distances = k.scratch([rows], data.dtype), k.scratch(data.shape, uint8)
        powers = k.scratch(data.shape, np.uint32)
        totals, reciprocals, shifts = (k.scratch([rows], np.uint32) for _ in range(3))
        entries = table.values if shuffles_table(k, table.dtype) else None

        def power(i: Expr) -> Expr:
            return table[distances.flat[i]] if entries is None else look_up(k, entries, distances.flat[i])

        def term(row: Expr, i: Expr) -> Expr:
            return ((powers[row, i] + (1 << _SUM_BITS - 1)) >> _SUM_BITS).cast(wide)

        def probability(row: Expr, i: Expr) -> Expr:
            # Nothing is negative, so TFLite's two roundings are one addition.
            power, reciprocal, shift = (
                x.cast(np.uint64) for x in (powers[row, i], reciprocals[row], shifts[row])
            )
            steps = (power * reciprocal + (2**30 + (2**30 << shift))) >> (shift + 31)
            impossible, certain = limits(out.dtype)
            return minimum(steps.cast(int32) + impossible, certain)

        with k.loop(rows) as row:
            greatest[row] = k.reduce_vectors(classes, lambda i: data[row, i], maximum, least)
        k.compute(distances, lambda row, i: greatest[row] - data[row, i])
        k.compute(powers.flat, power, 1 if entries is None else k.lanes(uint8))
        with k.loop(rows) as row:
            totals[row] = minimum(k.reduce_vectors(classes, lambda i: term(row, i), lanes=lanes), INT32_MAX)
        with k.vectors(rows, rows) as row:
            total = totals[row].cast(int64)
            length = (total.cast(float64).bits_as(int64) >> 52) - 1022
            reciprocals[row] = fixed_point.reciprocal_of_one_plus((total << (32 - length)) - 2**31)
            shifts[row] = minimum(length + (_SUM_BITS - 1 - 8 * out.dtype.itemsize), 32)
        k.compute(out, probability, lanes // 2)
