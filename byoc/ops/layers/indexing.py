"""Whole operators whose indices arrive at run time. Each is checked then, against its own axis."""

import math

import numpy as np

from byoc.ir import float32, int32
from byoc.ops import layout
from byoc.ops.builder import Tensor
from byoc.ops.elementwise import cast
from byoc.ops.layers.movement import reshaped
from byoc.ops.layers.scaling import layer
from byoc.ops.reduction import argsort
from byoc.ops.rules import ANY, BYTES, SCALED, positive_axis, require, require_dtype


def _checked(indices: Tensor, extent: int) -> Tensor:
    """The same indices in int32, once a gather has checked them against their own axis."""
    return layout.gather(indices.builder.constant(np.arange(extent, dtype=int32)), indices)


@layer(types=ANY, keeps_scale=True)
def gather(data: Tensor, indices: Tensor, *, axis: int = 0, batch_dims: int = 0) -> Tensor:
    """TFLite's GATHER. The first `batch_dims` axes of data and indices go together."""
    axis, shared = positive_axis(axis, data.type.rank), batch_dims + indices.type.rank * (batch_dims < 0)
    if not shared:
        return layout.gather(data, indices, axis=axis)
    fits = 0 < shared <= axis and data.shape[:shared] == indices.shape[:shared]
    require(fits, f"{data.type} and {indices.type} do not share {batch_dims} axes before axis {axis}")
    batch, between, extent = (
        math.prod(data.shape[:shared]),
        math.prod(data.shape[shared:axis]),
        data.shape[axis],
    )
    starts = np.arange(batch * between, dtype=int32).reshape(batch, between, 1) * extent
    rows = reshaped(_checked(indices, extent), batch, 1, math.prod(indices.shape[shared:])) + starts
    gathered = layout.gather(reshaped(data, batch * between * extent, *data.shape[axis + 1 :]), rows)
    return reshaped(gathered, *data.shape[:axis], *indices.shape[shared:], *data.shape[axis + 1 :])


@layer(types=ANY, keeps_scale=True)
def gather_nd(data: Tensor, indices: Tensor) -> Tensor:
    """TFLite's GATHER_ND: the last axis of the indices holds a place in the data's first axes."""
    require(
        indices.type.rank and 0 < indices.shape[-1] <= data.type.rank,
        f"{indices.type} cannot index {data.type}",
    )
    depth = indices.shape[-1]
    rows = indices[..., 0] if depth == 1 else _checked(indices[..., 0], data.shape[0])
    for axis in range(1, depth):
        rows = rows * data.shape[axis] + _checked(indices[..., axis], data.shape[axis])
    return layout.gather(reshaped(data, math.prod(data.shape[:depth]), *data.shape[depth:]), rows)


@layer(types=(*SCALED, int32), keeps_scale=True)
def top_k(data: Tensor, *, count: int) -> tuple[Tensor, Tensor]:
    """TFLite's TOPK_V2: the greatest values along the last axis, and their indices."""
    require(data.type.rank and 0 <= count <= data.shape[-1], f"cannot take the top {count} of {data.type}")
    order = argsort(data, descending=True)[..., :count]
    return gather(data, order, axis=-1, batch_dims=data.type.rank - 1), order


@layer()
def embedding(table: Tensor, indices: Tensor, *, dtype: np.dtype) -> Tensor:
    """TFLite's EMBEDDING_LOOKUP. Rows of bytes become real values where `dtype` is float32."""
    rows = layout.gather(table, indices)
    if table.dtype == dtype:
        return rows
    require_dtype(table.type, BYTES)
    require(table.quant.axis in (None, 0), "its table's scales must run along its rows")
    scales = np.broadcast_to(np.array(table.quant.scales, float32), table.shape[:1])
    return cast(rows, dtype=float32) * layout.gather(
        scales.reshape(-1, *[1] * (table.type.rank - 1)), indices
    )
