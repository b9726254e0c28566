"""Reductions other than the sum, and sorting."""

from typing import Any

import numpy as np

from byoc.ir import Array, TensorType, int32, int64
from byoc.ops.define import primitive
from byoc.ops.rules import NUMBERS, canonical_axes, canonical_axis, reduced_shape, require, require_dtype


def _reduced_type(data: TensorType, *, axes: tuple[int, ...], keepdims: bool) -> TensorType:
    require_dtype(data, NUMBERS)
    require(all(data.shape[axis] for axis in axes), f"reduces no empty axis, got {data}")
    return data.with_shape(reduced_shape(data, axes, keepdims))


@primitive(infer=_reduced_type, canonical=canonical_axes, types=NUMBERS, keeps_scale=True)
def reduce_max(data: Array, *, axes: tuple[int, ...] | None = None, keepdims: bool = False) -> Array:
    """The greatest value over some axes; NaN if there is one."""
    return data.max(axes, keepdims=keepdims)


@primitive(infer=_reduced_type, canonical=canonical_axes, types=NUMBERS, keeps_scale=True)
def reduce_min(data: Array, *, axes: tuple[int, ...] | None = None, keepdims: bool = False) -> Array:
    """The least value over some axes; NaN if there is one."""
    return data.min(axes, keepdims=keepdims)


@primitive(infer=_reduced_type, canonical=canonical_axes)
def reduce_prod(data: Array, *, axes: tuple[int, ...] | None = None, keepdims: bool = False) -> Array:
    """The product over some axes, in the data's type."""
    return data.prod(axes, data.dtype, keepdims=keepdims)


def _position_type(data: TensorType, *, axis: int, dtype: np.dtype) -> TensorType:
    result = TensorType(dtype, _reduced_type(data, axes=(axis,), keepdims=False).shape)
    require_dtype(result, [int32, int64], "results")
    return result


@primitive(infer=_position_type, canonical=canonical_axis, types=NUMBERS)
def arg_max(data: Array, *, axis: int = -1, dtype: np.dtype = int32) -> Array:
    """The first index of the greatest value along an axis, or of a NaN."""
    return data.argmax(axis).astype(dtype)


@primitive(infer=_position_type, canonical=canonical_axis, types=NUMBERS)
def arg_min(data: Array, *, axis: int = -1, dtype: np.dtype = int32) -> Array:
    """The first index of the least value along an axis, or of a NaN."""
    return data.argmin(axis).astype(dtype)


def _argsort_type(
    data: TensorType, valid_count: TensorType | None = None, *, axis: int, **_: Any
) -> TensorType:
    require_dtype(data, [dtype for dtype in NUMBERS if dtype != int64])
    if valid_count is not None:
        rows = TensorType(int32, reduced_shape(data, [axis], keepdims=False))
        require(valid_count.stores_like(rows), f"takes a valid count of {rows}, not {valid_count}")
    return TensorType(int32, data.shape)


@primitive(infer=_argsort_type, canonical=canonical_axis)
def argsort(
    data: Array, valid_count: Array | None = None, *, axis: int = -1, descending: bool = False
) -> Array:
    """The indices that sort each row. Equal values keep their order, and NaN comes last either way.

    Only the first `valid_count` entries of a row are sorted; the rest stay where they are.
    """
    rows = np.moveaxis(data, axis, -1).astype(np.float64)
    keys = -rows if descending else rows
    if valid_count is not None:
        keys = np.where(np.arange(rows.shape[-1]) < valid_count[..., None], keys, np.nan)
    return np.moveaxis(keys.argsort(stable=True), -1, axis).astype(int32)
