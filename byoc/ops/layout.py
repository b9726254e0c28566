"""Primitives that move elements without changing them."""

import math
from typing import Any

import numpy as np

from byoc.errors import InputError
from byoc.ir import Array, Shape, TensorType
from byoc.ops.builder import Tensor
from byoc.ops.define import builtin_composite, primitive
from byoc.ops.rules import (
    ANY,
    INTEGERS,
    broadcast_shape,
    canonical_axis,
    positive_axis,
    require,
    require_dtype,
    require_fits,
    require_rank,
)


def _fill_in_extent(data: TensorType, *, shape: Shape) -> dict[str, Any]:
    known = math.prod(extent for extent in shape if extent != -1)
    if shape.count(-1) != 1 or not known:
        return {}
    return {"shape": tuple(data.size // known if extent == -1 else extent for extent in shape)}


def _reshape_type(data: TensorType, *, shape: Shape) -> TensorType:
    require(math.prod(shape) == data.size, f"cannot make {list(shape)} of {data}")
    return data.with_shape(shape)


@primitive(infer=_reshape_type, canonical=_fill_in_extent, types=ANY, keeps_scale=True)
def reshape(data: Array, *, shape: Shape) -> Array:
    """The same bytes under another shape. One extent may be given as -1."""
    return data.reshape(shape)


def _pad_type(data: TensorType, *, widths: tuple[tuple[int, int], ...], value: float) -> TensorType:
    well_formed = len(widths) == data.rank and all(
        np.shape(pair) == (2,) and min(pair) >= 0 for pair in widths
    )
    require(well_formed, f"takes a pair of widths from 0 up for each axis of {data}, not {widths}")
    require_fits(value, data.dtype, "padding value")
    return data.with_shape(extent + sum(pair) for extent, pair in zip(data.shape, widths, strict=True))


@primitive(infer=_pad_type, types=ANY, keeps_scale=True)
def pad(data: Array, *, widths: tuple[tuple[int, int], ...], value: float = 0) -> Array:
    """Put (before, after) copies of a stored value around each axis."""
    return np.pad(data, widths, constant_values=value) if widths else data


def _broadcast_type(data: TensorType, *, shape: Shape) -> TensorType:
    result = data.with_shape(shape)
    require(broadcast_shape(data, result) == shape, f"cannot broadcast {data} to {list(shape)}")
    return result


@primitive(infer=_broadcast_type, types=ANY, keeps_scale=True)
def broadcast(data: Array, *, shape: Shape) -> Array:
    """Repeat along new leading axes, and along axes of extent 1."""
    return np.broadcast_to(data, shape)


@builtin_composite(types=ANY, keeps_scale=True)
def fill(value: Tensor, *, shape: Shape) -> Tensor:
    """One scalar everywhere."""
    require_rank(value.type, 0, "a value")
    return broadcast(value, shape=shape)


def _axis_order(data: TensorType, *, axes: tuple[int, ...] | None) -> dict[str, Any]:
    order = range(data.rank)[::-1] if axes is None else axes
    return {"axes": tuple(positive_axis(axis, data.rank) for axis in order)}


def _transpose_type(data: TensorType, *, axes: tuple[int, ...]) -> TensorType:
    require(sorted(axes) == list(range(data.rank)), f"{list(axes)} is no order of the axes of {data}")
    return data.with_shape(data.shape[axis] for axis in axes)


@primitive(infer=_transpose_type, canonical=_axis_order, types=ANY, keeps_scale=True)
def transpose(data: Array, *, axes: tuple[int, ...] | None = None) -> Array:
    """Axis i of the result is axis `axes[i]` of the data. By default they are reversed."""
    return data.transpose(axes)


def _slice_type(data: TensorType, *, starts: Shape, steps: Shape, shape: Shape) -> TensorType:
    require(
        len(starts) == len(steps) == len(shape) == data.rank,
        f"takes a start, step and count per axis of {data}",
    )
    for extent, start, step, count in zip(data.shape, starts, steps, shape, strict=True):
        inside = count == 0 or all(0 <= index < extent for index in (start, start + (count - 1) * step))
        require(
            step and inside, f"{count} elements from {start} in steps of {step} do not lie within {extent}"
        )
    return data.with_shape(shape)


@primitive(infer=_slice_type)
def strided_slice(data: Array, *, starts: Shape, steps: Shape, shape: Shape) -> Array:
    """Along each axis, `shape` elements from `starts` in `steps`. Indexing a tensor makes one."""
    from_starts = data[tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]
    return from_starts[tuple(map(slice, shape))]


def _concatenate_type(first: TensorType, *others: TensorType, axis: int) -> TensorType:
    def rest(part: TensorType) -> tuple[Any, ...]:
        return part.dtype, part.rank, part.shape[:axis], part.shape[axis + 1 :]

    for other in others:
        require(rest(other) == rest(first), f"cannot join {first} and {other} along axis {axis}")
    extent = sum(part.shape[axis] for part in (first, *others))
    result = first.with_shape((*first.shape[:axis], extent, *first.shape[axis + 1 :]))
    return (
        result
        if all(other.quant == first.quant for other in others)
        else TensorType(result.dtype, result.shape)
    )


@primitive(infer=_concatenate_type, canonical=canonical_axis)
def concatenate(*parts: Array, axis: int = 0) -> Array:
    """Join tensors along an axis."""
    return np.concatenate(parts, axis)


def _gather_type(data: TensorType, indices: TensorType, *, axis: int) -> TensorType:
    require_dtype(indices, INTEGERS, "indices")
    return data.with_shape((*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]))


@primitive(infer=_gather_type, canonical=canonical_axis)
def gather(data: Array, indices: Array, *, axis: int = 0) -> Array:
    """The entries at some indices along an axis. An index outside it, or negative, is an error."""
    outside = indices[(indices < 0) | (indices >= data.shape[axis])]
    if outside.size:
        raise InputError(f"gather got the index {outside[0]}, outside 0 to {data.shape[axis] - 1}")
    return data.take(indices, axis)


@builtin_composite()
def embedding_lookup(table: Tensor, indices: Tensor) -> Tensor:
    """The table's row for each index."""
    return gather(table, indices)


def _dilate_type(data: TensorType, *, steps: Shape, value: float) -> TensorType:
    require(
        len(steps) == data.rank and all(step >= 1 for step in steps),
        f"takes a step from 1 up per axis of {data}",
    )
    require_fits(value, data.dtype, "value")
    return data.with_shape(
        max((extent - 1) * step + 1, 0) for extent, step in zip(data.shape, steps, strict=True)
    )


@primitive(infer=_dilate_type)
def dilate(data: Array, *, steps: Shape, value: float = 0) -> Array:
    """Set the elements `steps` apart along each axis, with `value` between them."""
    result = np.full(
        _dilate_type(TensorType(data.dtype, data.shape), steps=steps, value=value).shape, value, data.dtype
    )
    result[tuple(slice(None, None, step) for step in steps)] = data
    return result
