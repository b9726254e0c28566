"""Arithmetic and sums."""

import itertools
import math
from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from byoc import ops
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.expr import INDEX, Expr, Operand, maximum, minimum, varying
from byoc.cpu.emit.registry import Site, elementwise, lowering
from byoc.cpu.emit.schedule import ceil_divide, even_part
from byoc.cpu.emit.tensor import Tensor
from byoc.ir import Node, float32, float64, int16, int32
from byoc.ops.rules import limits

_WIDE_BYTES, _PANEL_BYTES, _ROWS_AT_ONCE = 1024, 4096, 4
_WORTH_SHARING, _MOST_PARTS = 1 << 16, 8
_MOST_NARROW_TERMS = 128  # So many differences of two bytes fit int16.
_LONGEST_FLOAT32_SUM = 256  # Terms in one lane. Longer sums would drift, and so use float64.


@elementwise(ops.add, ops.bias_add)
def add(at: Site, node: Node, left: Expr, right: Expr) -> Expr:
    return left + right


@elementwise(ops.divide)
def divide(at: Site, node: Node, left: Expr, right: Expr) -> Expr:
    return left / right


def bounded(x: Expr, low: float, high: float) -> Expr:
    """A clamp, without the bounds that the type keeps anyway."""
    least, greatest = limits(x.dtype)
    x = maximum(x, low) if low > least else x
    return minimum(x, high) if high < greatest else x


@elementwise(ops.clamp)
def clamp(at: Site, node: Node, data: Expr) -> Expr:
    return bounded(data, node.attrs["minimum"], node.attrs["maximum"])


def reduce_axes(
    k: KernelBuilder,
    out: Tensor,
    data: Tensor,
    axes: Collection[int],
    term: Callable[[Expr], Expr] = lambda x: x,
    combine: Callable[[Expr, Expr], Expr] = Expr.__add__,
    identity: Operand = 0,
    total_dtype: np.dtype | None = None,
) -> None:
    """Combine `term` of the elements along some axes, in any order. `out` may be an epilogue.

    Totals of more than 128 terms are kept in `total_dtype`, by default the terms' own type.
    """

    def wide(x: Expr) -> Expr:
        return term(x) if total_dtype is None else term(x).cast(total_dtype)

    long_axes = [axis for axis in range(data.ndim) if data.shape[axis] != 1]
    runs = [list(run) for reduced, run in itertools.groupby(long_axes, axes.__contains__) if reduced]
    extents = [math.prod(data.shape[axis] for axis in run) for run in runs]
    kept = [axis for axis in range(data.ndim) if axis not in axes]
    order = kept + sorted(axes)
    view = data.view(
        lambda array: array.transpose(order).reshape([data.shape[axis] for axis in kept] + extents)
    )

    def part(index: tuple[Expr, ...]) -> list[Expr]:
        return [index[axis] for axis in kept] if len(index) == data.ndim else list(index)

    if runs and runs[-1][-1] == long_axes[-1] and extents[-1] > 4:

        def along_rows(*index: Expr) -> Expr:
            def row(*outer: Expr) -> Expr:
                return k.reduce_vectors(
                    extents[-1], lambda i: wide(view[*part(index), *outer, i]), combine, identity
                )

            return k.reduce(extents[:-1], row, combine, identity)

        k.compute(out, along_rows, lanes=1)
    elif (
        math.prod(extents) > _ROWS_AT_ONCE and out.ndim and out.shape[-1] * data.dtype.itemsize > _WIDE_BYTES
    ):
        # Down a column of a wide tensor every load is from another page, and nothing is fetched ahead.
        lanes, panel = k.lanes(data.dtype), even_part(out.shape[-1], _PANEL_BYTES // data.dtype.itemsize)
        with k.parallel([*out.shape[:-1], ceil_divide(out.shape[-1], panel)]) as (*index, number):
            left = k.block_start(number, panel, out.shape[-1])
            # Each vector has totals of its own, since the last may overlap the one before.
            vectors, dtype = ceil_divide(panel, lanes), wide(k.number(0, data.dtype)).dtype
            totals, own = k.scratch((vectors, lanes), dtype), k.number(0, INDEX).ramp(lanes)
            k.copy(totals, identity)
            with k.loops([*extents[:-1], ceil_divide(extents[-1], _ROWS_AT_ONCE), vectors]) as (
                *outer,
                rows,
                at,
            ):
                columns = part((*index, (left + k.block_start(at, lanes, panel)).ramp(lanes)))
                top = rows * _ROWS_AT_ONCE
                count = (
                    minimum(extents[-1] - top, _ROWS_AT_ONCE)
                    if extents[-1] % _ROWS_AT_ONCE
                    else _ROWS_AT_ONCE
                )
                few = k.reduce(
                    [count], lambda row: term(view[*columns, *outer, top + row]), combine, identity
                )
                totals[at, own] = combine(totals[at, own], few.cast(dtype))
            with k.loop(vectors) as at:
                out[*index, (left + k.block_start(at, lanes, panel)).ramp(lanes)] = totals[at, own]
    elif total_dtype is not None and extents:
        usual = min(extents[-1], _MOST_NARROW_TERMS)

        def some_rows(index: tuple[Expr, ...], *outer_and_block: Expr) -> Expr:
            *outer, block = outer_and_block
            top = block * _MOST_NARROW_TERMS
            count = minimum(extents[-1] - top, _MOST_NARROW_TERMS)
            few = k.reduce(
                [count], lambda row: term(view[*part(index), *outer, top + row]), combine, identity, usual
            )
            return few.cast(total_dtype)

        blocks = [*extents[:-1], ceil_divide(extents[-1], _MOST_NARROW_TERMS)]
        k.compute(out, lambda *index: k.reduce(blocks, partial(some_rows, index), combine, identity))
    else:
        k.compute(
            out, lambda *index: k.reduce(extents, lambda *r: wide(view[*part(index), *r]), combine, identity)
        )


@lowering(ops.reduce_sum, epilogue=True)
def reduce_sum(k: KernelBuilder, node: Node, out: Tensor, data: Tensor) -> None:
    dtype, zero_point = node.output.dtype, node.attrs["zero_point"]
    term_dtype, total_dtype = dtype, None
    if dtype == float32 and data.size > _LONGEST_FLOAT32_SUM * out.size:
        total_dtype = float64
    elif data.dtype.itemsize == 1 and dtype == int32 and not k.is_scalar:
        term_dtype, total_dtype = int16, dtype

    def term(x: Expr) -> Expr:
        x = x.cast(term_dtype)
        return x - varying(zero_point, x) if zero_point else x

    axes, channels = node.attrs["axes"], math.prod(data.shape[-1:])
    if (
        total_dtype == int32
        and out.size == channels < data.size
        and data.size >= _WORTH_SHARING
        and data.ndim - 1 not in axes
    ):
        # One image's totals are too few to share, so threads first sum their own parts of its rows.
        rows = data.size // channels
        parts = k.scratch((max(n for n in range(1, _MOST_PARTS + 1) if rows % n == 0), channels), int32)
        reduce_axes(k, parts, data.reshape(parts.shape[0], -1, channels), [1], term, total_dtype=total_dtype)
        reduce_axes(k, out.reshape(channels), parts, [0])
        return
    reduce_axes(k, out, data, axes, term, total_dtype=total_dtype)
