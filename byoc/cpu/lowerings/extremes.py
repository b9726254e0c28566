"""Reductions other than the sum."""

import math

from byoc import ops
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.expr import Expr, maximum, minimum, where
from byoc.cpu.emit.registry import lowering
from byoc.cpu.emit.tensor import Tensor
from byoc.cpu.lowerings.arithmetic import reduce_axes
from byoc.ir import Node, int32
from byoc.ops.rules import limits

_SHORTEST_VECTOR_ROW = 8


@lowering(ops.reduce_max, ops.reduce_min, ops.reduce_prod, epilogue=True)
def reduce(k: KernelBuilder, node: Node, out: Tensor, data: Tensor) -> None:
    least, greatest = limits(data.dtype)
    rules = {ops.reduce_max.name: (maximum, least), ops.reduce_min.name: (minimum, greatest)}
    combine, identity = rules.get(node.op.name, (Expr.__mul__, 1))
    reduce_axes(k, out, data, node.attrs["axes"], combine=combine, identity=identity)


@lowering(ops.arg_max, ops.arg_min)
def position_of_extreme(k: KernelBuilder, node: Node, out: Tensor, data: Tensor) -> None:
    """Finds the extreme, and then the first place that holds it."""
    axis, (least, greatest) = node.attrs["axis"], limits(data.dtype)
    combine, identity = (maximum, least) if node.op is ops.arg_max else (minimum, greatest)
    before, extent, after = math.prod(data.shape[:axis]), data.shape[axis], math.prod(data.shape[axis + 1 :])
    rows = data.reshape(before, extent, after)
    along_vectors = after == 1 and extent >= _SHORTEST_VECTOR_ROW

    def position(outer: Expr, inner: Expr) -> Expr:
        def place(i: Expr) -> Expr:
            x = rows[outer, i, inner]
            return where((x == extreme) | (x != x), i.cast(int32), extent)

        if along_vectors:
            extreme = k.reduce_vectors(extent, lambda i: rows[outer, i, inner], combine, identity)
            return k.reduce_vectors(extent, place, minimum, extent)
        extreme = k.reduce([extent], lambda i: rows[outer, i, inner], combine, identity)
        return k.reduce([extent], place, minimum, extent)

    k.compute(out.reshape(before, after), position, lanes=1 if along_vectors else None)
