"""Bilinear resizing, a vector of channels at a time."""

from functools import reduce

import numpy as np

from byoc import ops
from byoc.cpu.emit import fixed_point
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.expr import Expr
from byoc.cpu.emit.registry import lowering
from byoc.cpu.emit.tensor import Tensor
from byoc.ir import Node, float32, int8, int16, int32, int64
from byoc.ops.resize import FIXED_POINT, WEIGHT_BITS, neighbours

_WIDE_TYPES: dict[np.dtype, np.dtype] = {int8: int32, int16: int64}


@lowering(ops.resize_bilinear, epilogue=True)
def resize_bilinear(k: KernelBuilder, node: Node, out: Tensor, data: Tensor) -> None:
    (rows, row_weights), (columns, column_weights) = (
        map(k.constant, neighbours(data.shape[axis], out.shape[axis], data.dtype, **node.attrs))
        for axis in (1, 2)
    )
    wide = _WIDE_TYPES.get(data.dtype, float32)
    with k.parallel(out.shape[:2]) as (image, y):
        sources = [(rows[side, y], row_weights[side, y].cast(wide)) for side in (0, 1)]
        with k.loop(out.shape[2]) as x:
            sides = [(columns[side, x], column_weights[side, x].cast(wide)) for side in (0, 1)]
            with k.vectors(out.shape[3], k.lanes(wide)) as channel:
                terms = (
                    data[image, row, column, channel].cast(wide) * row_weight * column_weight
                    for column, column_weight in sides
                    for row, row_weight in sources
                )
                out[image, y, x, channel] = _stored(reduce(Expr.__add__, terms), data.dtype)


def _stored(total: Expr, dtype: np.dtype) -> Expr:
    if dtype in FIXED_POINT:
        return fixed_point.rounding_shift(total, 2 * WEIGHT_BITS)
    return total if dtype == float32 else (total + 0.5).cast(int32)
