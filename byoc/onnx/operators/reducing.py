"""Reductions over some axes, and running sums."""

from collections.abc import Callable
from typing import Any

import numpy as np

from byoc import ops
from byoc.ir import float32, int16, int64
from byoc.onnx import idioms
from byoc.onnx.binding import Translation
from byoc.onnx.building import Ints, builder_of, cast, constant_like, floats, padded, reshaped, widened
from byoc.onnx.operators.arithmetic import magnitude
from byoc.ops import Op, Tensor, layers
from byoc.ops.rules import canonical_axes, limits, positive_axis, reduced_shape

Reduction = Callable[..., Tensor]
"""It takes a tensor, and `axes` and `keepdims` as keywords."""


def _reduction(reduce: Reduction, of_nothing: Callable[[np.dtype], Any] = lambda _: 0) -> Translation:
    def translation(
        data: Tensor, axes: Ints = (), *, keepdims: bool = True, noop_with_empty_axes: bool = False
    ) -> Tensor:
        axes = canonical_axes(data.type, axes=axes if axes or noop_with_empty_axes else None)["axes"]
        shape = reduced_shape(data.type, axes, keepdims)
        if not data.type.size:
            return constant_like(data, np.broadcast_to(of_nothing(data.dtype), shape))
        if not axes:
            data, axes, keepdims = reshaped(data, *data.shape, 1), (data.type.rank,), False
        return cast(reduce(widened(data), axes=axes, keepdims=bool(keepdims)), data.dtype)

    return translation


def _sum_of(term: Callable[[Tensor], Tensor], then: Op | None = None) -> Reduction:
    def reduce(data: Tensor, **over: Any) -> Tensor:
        total = layers.total(term(data), **over)
        return then(floats(total)) if then else total

    return reduce


def _squared(data: Tensor) -> Tensor:
    return idioms.squared(data) if data.dtype == float32 else layers.multiply(data, data)


def _log_sum_exp(data: Tensor, *, axes: Ints, keepdims: bool) -> Tensor:
    # The bounds keep an infinite greatest value from being subtracted from itself.
    greatest = layers.minimum(
        layers.maximum(ops.reduce_max(floats(data), axes=axes, keepdims=True), -3e38), 3e38
    )
    total = layers.total(layers.exp(layers.subtract(data, greatest)), axes=axes, keepdims=True)
    return reshaped(layers.add(layers.log(total), greatest), *reduced_shape(data.type, axes, keepdims))


def _greatest(data: Tensor, **over: Any) -> Tensor:
    greatest = ops.reduce_max(data, **over)
    if not builder_of(data).is_mask(data.value):
        return greatest
    # LiteRT's kernel gives a finite number for a row that is all -inf, and attention tests for such rows.
    return layers.select(layers.all_true(layers.is_equal(data, -np.inf), **over), -np.inf, greatest)


def _position(op: Op, extreme: Op) -> Translation:
    def translation(
        data: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False
    ) -> Tensor:
        axis = positive_axis(axis, data.type.rank)
        # LiteRT's kernels take neither int16 nor int64.
        data, find = widened(data) if data.dtype == int16 else data, op
        if data.dtype == int64:
            data, find = widened(layers.is_equal(data, extreme(data, axes=axis, keepdims=True))), ops.arg_max
        if select_last_index:
            from_end = find(layers.reverse(data, axes=(axis,)), axis=axis, dtype=int64)
            places = layers.subtract(data.shape[axis] - 1, from_end)
        else:
            places = find(data, axis=axis, dtype=int64)
        return reshaped(places, *reduced_shape(data.type, [axis], keepdims))

    return translation


def running_sum(data: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Each round adds the sums so far to themselves, moved twice as far as in the round before."""
    axis, sums = positive_axis(axis, data.type.rank), widened(data)

    def moved(distance: int) -> Tensor:
        widths = [(0, 0)] * data.type.rank
        widths[axis] = (-distance, distance) if reverse else (distance, -distance)
        return padded(sums, widths)

    for doubling in range(max(data.shape[axis] - 1, 0).bit_length()):
        sums = layers.add(sums, moved(1 << doubling))
    return cast(moved(1) if exclusive else sums, data.dtype)


def _over_space(op: Op) -> Translation:
    def translation(data: Tensor) -> Tensor:
        return op(floats(data), axes=tuple(range(2, data.type.rank)), keepdims=True)

    return translation


global_average_pool = _over_space(layers.mean)

TRANSLATIONS: dict[str, Translation] = {
    "ArgMax": _position(ops.arg_max, ops.reduce_max),
    "ArgMin": _position(ops.arg_min, ops.reduce_min),
    "CumSum": running_sum,
    "GlobalAveragePool": global_average_pool,
    "GlobalMaxPool": _over_space(ops.reduce_max),
    "ReduceL1": _reduction(_sum_of(magnitude)),
    "ReduceL2": _reduction(_sum_of(_squared, layers.sqrt)),
    "ReduceLogSum": _reduction(_sum_of(floats, layers.log), lambda _: -np.inf),
    "ReduceLogSumExp": _reduction(_log_sum_exp, lambda _: -np.inf),
    "ReduceMax": _reduction(_greatest, lambda dtype: limits(dtype)[0]),
    "ReduceMean": _reduction(layers.mean),
    "ReduceMin": _reduction(ops.reduce_min, lambda dtype: limits(dtype)[1]),
    "ReduceProd": _reduction(layers.product, lambda _: 1),
    "ReduceSum": _reduction(layers.total),
    "ReduceSumSquare": _reduction(_sum_of(_squared)),
}
