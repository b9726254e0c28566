"""Operators whose results are constants once shapes are static."""

import math

import numpy as np

from byoc.ir import Array, float32, int64
from byoc.onnx.binding import Translation
from byoc.onnx.building import Ints, check_shape
from byoc.onnx.container import computed_dtype
from byoc.ops import Tensor
from byoc.ops.rules import require


def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Array:
    forms = (
        (value, None),
        (value_float, float32),
        (value_floats, float32),
        (value_int, int64),
        (value_ints, int64),
    )
    given = [np.asarray(content, dtype) for content, dtype in forms if content is not None]
    require(len(given) == 1, f"it must have one value, not {len(given)}")
    return given[0]


def constant_of_shape(shape: Ints, *, value: Array | None = None) -> Array:
    check_shape(*shape)
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), shape)


def shape_of(data: Tensor, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(data.shape[start:end], int64)


def size_of(data: Tensor) -> Array:
    return np.array(data.type.size, int64)


def count(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    first, step = start.item(), delta.item()
    require(step, "it cannot count in steps of 0")
    check_shape(length := max(math.ceil((limit.item() - first) / step), 0))
    return (first + np.arange(length) * step).astype(start.dtype)


def eye_like(data: Tensor, *, dtype: int = 0, k: int = 0) -> Array:
    rows, columns = data.shape
    return np.eye(rows, columns, k, computed_dtype(dtype) if dtype else data.dtype)


def non_zero(data: Array) -> Array:
    check_shape(data.ndim, data.size)
    return np.array(np.nonzero(np.atleast_1d(data)), int64)


TRANSLATIONS: dict[str, Translation] = {
    "Constant": constant,
    "ConstantOfShape": constant_of_shape,
    "EyeLike": eye_like,
    "NonZero": non_zero,
    "Range": count,
    "Shape": shape_of,
    "Size": size_of,
}
