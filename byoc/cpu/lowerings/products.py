"""Dense layers and matrix products."""

import math

import numpy as np

from byoc import ops
from byoc.cpu.conv import Convolution, convolve
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.expr import Expr
from byoc.cpu.emit.registry import lowering
from byoc.cpu.emit.tensor import Tensor, merge_axes
from byoc.cpu.lowerings.rearrange import copy_transposed
from byoc.cpu.lowerings.subnormal_scaling import scale_as_subnormals
from byoc.ir import Node, float32, int32, int64
from byoc.ops import Window
from byoc.ops.convolution import sum_dtype

_WORTH_PACKING = 4  # With fewer rows or columns than this, packing an operand costs more than it gains.


def _batches_as_one_axis(k: KernelBuilder, matrices: Tensor, batch_shape: tuple[int, ...]) -> Tensor:
    spread = matrices.broadcast_to((*batch_shape, *matrices.shape[-2:]))
    if merge_axes([spread.view(lambda a: a[..., :1, :1])])[0].ndim > 1:
        copied = k.scratch(spread.shape, spread.dtype)
        k.copy(copied, spread)
        spread = copied
    return spread.reshape(math.prod(batch_shape), *spread.shape[-2:])


def _with_dense_rows(k: KernelBuilder, matrices: Tensor) -> Tensor:
    if matrices.strides[-1] == 1:
        return matrices
    copied = k.scratch(matrices.shape, matrices.dtype)
    copy_transposed(k, copied, matrices)
    return copied


def _without_packing(
    k: KernelBuilder, out: Tensor, rows: Tensor, columns: Tensor, zero_points: tuple[int, int]
) -> None:
    dtype = rows.dtype if rows.dtype in (int32, int64) else sum_dtype(rows.dtype)
    depth, lanes = rows.shape[2], 2 * k.lanes(dtype)

    def product(index: tuple[Expr, ...], i: Expr) -> Expr:
        batch, m, n = index
        factors = rows[batch, m, i].cast(dtype), columns[batch, n, i].cast(dtype)
        left, right = (
            factor - zero if zero else factor for factor, zero in zip(factors, zero_points, strict=True)
        )
        return left * right

    if rows.strides[2] == columns.strides[2] == 1 and depth >= _WORTH_PACKING:
        k.compute(
            out, lambda *index: k.reduce_vectors(depth, lambda i: product(index, i), lanes=lanes), lanes=1
        )
    else:
        k.compute(out, lambda *index: k.reduce([depth], lambda i: product(index, i)), 2 * lanes)


def matmul(
    k: KernelBuilder, out: Tensor, rows: Tensor, columns: Tensor, zero_points: tuple[int, int] = (0, 0)
) -> None:
    """out[..., m, n] = sum(rows[..., m, :] * columns[..., n, :]), of any views. `out` may be an epilogue."""
    batch_shape = np.broadcast_shapes(rows.shape[:-2], columns.shape[:-2])
    (height, depth), width = rows.shape[-2:], columns.shape[-2]
    out = out.reshape(math.prod(batch_shape), height, width)
    if not depth:
        k.compute(out, lambda *_: 0)
        return
    rows, columns = (_batches_as_one_axis(k, each, batch_shape) for each in (rows, columns))
    shared = out.shape[0] == 1 or columns.strides[0] == 0
    packed_early = shared and columns.values is not None
    narrow = width < _WORTH_PACKING or (
        height * (out.shape[0] if shared else 1) < _WORTH_PACKING and not packed_early
    )
    if narrow or (rows.dtype != float32 and columns.dtype.itemsize > 1):
        _without_packing(k, out, rows, columns, zero_points)
        return
    # Data is read along its rows, and weights are packed across theirs.
    rows = _with_dense_rows(k, rows)
    if not packed_early:
        distinct = columns.part(0, 0, 1) if shared else columns
        columns = _with_dense_rows(k, distinct.view(lambda a: a.mT)).view(lambda a: a.mT)
    data, weights = rows.view(lambda a: a[:, None]), columns.view(lambda a: a[0, :, None, None])
    by_batch = None if shared else columns.strides[0]
    out = out.reshape(-1, 1, height, width)
    conv = Convolution(k, out, data, weights, Window((1, 1)), *zero_points, by_batch)
    scale_as_subnormals(conv)
    convolve(conv)


@lowering(ops.dense, epilogue=True)
def dense(k: KernelBuilder, node: Node, out: Tensor, data: Tensor, weights: Tensor) -> None:
    zero_points = node.attrs["data_zero_point"], node.attrs["weight_zero_point"]
    matmul(k, out, data.reshape(-1, data.shape[-1]), weights, zero_points)


@lowering(ops.matmul, ops.quantized_matmul, epilogue=True)
def matrix_product(k: KernelBuilder, node: Node, out: Tensor, left: Tensor, right: Tensor) -> None:
    rows = left.view(lambda a: a.mT) if node.attrs["transpose_left"] else left
    columns = right if node.attrs["transpose_right"] else right.view(lambda a: a.mT)
    matmul(k, out, rows, columns, node.attrs.get("zero_points", (0, 0)))
