"""Softmax."""

from byoc import ops
from byoc.cpu.emit import fixed_point, mathlib
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.expr import Expr, maximum, minimum
from byoc.cpu.emit.registry import lowering
from byoc.cpu.emit.tensor import Tensor
from byoc.ir import Node, float32, float64, int32, int64
from byoc.ops.fixed_point import INT32_MAX
from byoc.ops.rules import limits

_SUM_BITS = 12  # Before the point, in the sum of exponentials.


@lowering(ops.softmax)
def softmax(k: KernelBuilder, node: Node, out: Tensor, data: Tensor) -> None:
    classes, lanes = data.shape[-1], k.lanes(float32)
    out, data = out.reshape(-1, classes), data.reshape(-1, classes)
    with k.parallel(out.shape[:1]) as (row,):
        greatest = k.reduce_vectors(classes, lambda i: data[row, i], maximum, limits(float32)[0])
        powers = k.scratch([classes], float32)
        k.compute(powers, lambda i: mathlib.exp((data[row, i] - greatest) * node.attrs["beta"]))
        total = k.reduce_vectors(classes, lambda i: powers[i].cast(float64), lanes=lanes)
        share = 1.0 / total.cast(float32)
        k.compute(out.at(row), lambda i: powers[i] * share)


@lowering(ops.quantized_softmax)
def quantized_softmax(k: KernelBuilder, node: Node, out: Tensor, data: Tensor, table: Tensor) -> None:
    classes, least, lanes = data.shape[-1], limits(data.dtype)[0], k.lanes(int32) // 2
    out, data = out.reshape(-1, classes), data.reshape(-1, classes)
    with k.parallel(out.shape[:1]) as (row,):
        greatest = k.reduce_vectors(classes, lambda i: data[row, i], maximum, least).cast(int32)
        powers = k.scratch([classes], int32)
        k.compute(powers, lambda i: table[greatest - data[row, i]], lanes=1)
        terms = k.reduce_vectors(
            classes, lambda i: fixed_point.rounding_shift(powers[i].cast(int64), _SUM_BITS), lanes=lanes
        )
        total = minimum(terms, INT32_MAX)
        length = (total.cast(float64).bits_as(int64) >> 52) - 1022
        reciprocal = fixed_point.reciprocal_of_one_plus((total << (32 - length)) - 2**31)

        def probability(i: Expr) -> Expr:
            share = fixed_point.high_multiply(powers[i].cast(int64), reciprocal)
            steps = fixed_point.rounding_shift(share, length + (_SUM_BITS - 1 - 8 * out.dtype.itemsize))
            impossible, certain = limits(out.dtype)
            return minimum(steps.cast(int32) + impossible, certain)

        k.compute(out.at(row), probability, lanes)
