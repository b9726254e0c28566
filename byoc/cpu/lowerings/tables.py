"""Table lookups, and requantization by a float."""

import numpy as np

from byoc import ops
from byoc.cpu.emit import mathlib
from byoc.cpu.emit.expr import Expr, clamp, where
from byoc.cpu.emit.registry import Site, elementwise
from byoc.cpu.emit.shuffles import look_up
from byoc.cpu.emit.tensor import Tensor
from byoc.ir import Node, float64, int32, uint8
from byoc.ops.rules import limits


@elementwise(ops.lookup, tables=1)
def lookup(at: Site, node: Node, data: Expr, table: Tensor) -> Expr:
    if data.dtype.itemsize == 1 and table.values is not None:
        # The table is reordered so that the data's bits are the index.
        return look_up(at.k, np.roll(table.values, limits(data.dtype)[0]), data.bits_as(uint8))
    return table[data.cast(int32) - limits(data.dtype)[0]]


@elementwise(ops.requantize_in_float)
def requantize_in_float(at: Site, node: Node, data: Expr, factor: Expr) -> Expr:
    attrs, real = node.attrs, data.cast(float64) * factor
    real = clamp(where(real == real, real, 0.0), -(2.0**17), 2.0**17)
    # Adding the float just below 1/2 and cutting rounds ties away, and nothing else up.
    rounded = (real + mathlib.copysign(np.nextafter(0.5, 0), real)).cast(int32)
    return clamp(rounded + attrs["zero_point"], attrs["minimum"], attrs["maximum"])
