"""Operators that pick or place elements by index. A negative index counts from the end."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Literal

import numpy as np

from byoc import ops
from byoc.ir import float32, int32, int64
from byoc.onnx.binding import Translation
from byoc.onnx.building import (
    Ints,
    cast,
    check_shape,
    constant_like,
    joined,
    moved_axis,
    reshaped,
    sliced,
    taken,
    widened,
)
from byoc.onnx.operators.arithmetic import floor_quotient
from byoc.ops import Op, Tensor, layers
from byoc.ops.rules import limits, positive_axis, require, require_dtype

ScatterReduction = Literal["none", "add", "mul", "max", "min", "mean"]
_SCATTER_REDUCTIONS: dict[str, tuple[Op, Callable[[np.dtype], float]]] = {
    "add": (layers.total, lambda _: 0),
    "mean": (layers.total, lambda _: 0),
    "mul": (layers.product, lambda _: 1),
    "max": (ops.reduce_max, lambda dtype: limits(dtype)[0]),
    "min": (ops.reduce_min, lambda dtype: limits(dtype)[1]),
}
"""Each one's layer, and the number that leaves its result unchanged."""


def _from_front(indices: Tensor, extents: int | Ints) -> Tensor:
    require_dtype(indices.type, (int32, int64), "indices")
    result = layers.select(
        layers.is_less(indices, 0), layers.add(indices, constant_like(indices, extents)), indices
    )
    if result.value.is_constant:
        inside = (result.value.array >= 0) & (result.value.array < extents)
        require(inside.all(), f"it has an index outside an axis of {extents}")
    return result


def gather(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = positive_axis(axis, data.type.rank)
    indices = _from_front(indices, data.shape[axis])
    if not (indices.value.is_constant and indices.type.size == 1) or data.value.is_constant:
        return layers.gather(data, indices, axis=axis)
    index = indices.value.array.item()
    shape = *data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]
    return reshaped(sliced(data, {axis: range(index, index + 1)}), *shape)


def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = positive_axis(axis, rank := data.type.rank)
    require(indices.type.rank == rank, f"{indices.type} cannot index {data.type}")
    rows = sliced(data, {other: range(indices.shape[other]) for other in range(rank) if other != axis})
    places = moved_axis(_from_front(indices, data.shape[axis]), axis, -1)
    return moved_axis(
        layers.gather(moved_axis(rows, axis, -1), places, axis=rank - 1, batch_dims=rank - 1), -1, axis
    )


def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    *outer, depth = indices.shape
    fits = 0 <= batch_dims <= min(len(outer), data.type.rank - depth)
    require(fits, f"{indices.type} cannot index {data.type}")
    indices = _from_front(indices, data.shape[batch_dims : batch_dims + depth])
    if batch_dims:
        batches = np.moveaxis(np.indices(outer)[:batch_dims], 0, -1)
        indices = joined(constant_like(indices, batches), indices, axis=-1)
    return layers.gather_nd(data, indices)


def _flat_places(indices: Tensor, extents: Ints) -> Tensor:
    """Places on several axes, given along the last axis of `indices`, as a list of places on one."""
    places = reshaped(_from_front(indices, extents), -1, len(extents))
    columns = []
    for axis, extent in enumerate(extents):
        steps = np.arange(extent, dtype=int32) * math.prod(extents[axis + 1 :])
        # The gather checks each index against its own axis.
        columns.append(
            layers.gather(indices.builder.constant(steps), sliced(places, {1: range(axis, axis + 1)}))
        )
    return reshaped(reduce(layers.add, columns), -1)


def _scattered(data: Tensor, indices: Tensor, updates: Tensor, reduction: ScatterReduction) -> Tensor:
    """TFLite cannot write into a tensor, so each row of the result looks for the updates that name it."""
    *listed, depth = indices.shape
    outer, inner = data.shape[:depth], data.shape[depth:]
    require(updates.shape == (*listed, *inner), f"updates of {updates.type} do not fit its indices")
    if not updates.type.size:
        return data
    rows, count = math.prod(outer), math.prod(listed)
    places = _flat_places(indices, outer) if depth else indices.builder.constant(np.zeros(count, int32))
    old, new = reshaped(data, rows, -1), reshaped(updates, count, -1)
    own, later = np.arange(rows, dtype=int32), np.arange(rows, rows + count, dtype=int32)
    if reduction == "none" and places.value.is_constant:
        own[places.value.array] = later
        return reshaped(taken(joined(old, new, axis=0), own, 0), *data.shape)
    is_named = layers.is_equal(places, own[:, None])
    if reduction == "none":
        sources = ops.reduce_max(layers.select(is_named, later, own[:, None]), axes=1)
        return reshaped(layers.gather(joined(old, new, axis=0), sources), *data.shape)
    old, new = widened(old), widened(new)
    layer, neutral = _SCATTER_REDUCTIONS[reduction]
    terms = layers.select(reshaped(is_named, rows, count, 1), new, constant_like(new, neutral(new.dtype)))
    result = layer(joined(reshaped(old, rows, 1, -1), terms, axis=1), axes=1)
    if reduction == "mean":
        counts = layers.add(layers.total(cast(is_named, new.dtype), axes=1, keepdims=True), 1)
        result = layers.divide(result, counts) if new.dtype == float32 else floor_quotient(result, counts)
    return reshaped(cast(result, data.dtype), *data.shape)


def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: ScatterReduction = "none"
) -> Tensor:
    return _scattered(data, indices, updates, reduction)


def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: ScatterReduction = "none"
) -> Tensor:
    places = [constant_like(indices, each[..., None]) for each in np.indices(indices.shape)]
    places[axis] = reshaped(indices, *indices.shape, 1)
    return _scattered(data, joined(*places, axis=-1), updates, reduction)


def one_hot(indices: Tensor, depth: float, values: Tensor, *, axis: int = -1) -> Tensor:
    axis, count = positive_axis(axis, indices.type.rank + 1), int(depth)
    check_shape(count, *indices.shape)
    indices = reshaped(cast(indices, int64), *indices.shape[:axis], 1, *indices.shape[axis:])
    classes = np.arange(count).reshape(-1, *[1] * (indices.type.rank - axis - 1))
    is_hot = layers.logical_or(layers.is_equal(indices, classes), layers.is_equal(indices, classes - count))
    return layers.select(is_hot, *(reshaped(sliced(values, {0: range(at, at + 1)})) for at in (1, 0)))


def top_k(
    data: Tensor, k: int, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    rows = moved_axis(data, positive_axis(axis, data.type.rank), -1)

    def in_order(values: Tensor) -> Tensor:
        """Reverses the order, and undoes itself. Unlike negation, it cannot overflow."""
        if largest:
            return values
        if data.dtype == float32:
            return ops.negate(values)
        return cast(layers.subtract(-1, widened(values)), data.dtype)

    values, places = layers.top_k(in_order(rows), count=k)
    return moved_axis(in_order(values), -1, axis), moved_axis(cast(places, int64), -1, axis)


TRANSLATIONS: dict[str, Translation] = {
    "Gather": gather,
    "GatherElements": gather_elements,
    "GatherND": gather_nd,
    "OneHot": one_hot,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "TopK": top_k,
}
