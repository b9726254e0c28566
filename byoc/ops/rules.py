"""Pieces of type rules that many operators share."""

from collections.abc import Collection, Iterable
from functools import cache, lru_cache
from typing import Any

import numpy as np

from byoc.errors import GraphError
from byoc.ir import Shape, TensorType, bool_, float32, int8, int16, int32, int64, uint8

BYTES = (uint8, int8)
QUANTIZED = (*BYTES, int16)
INTEGERS = (*QUANTIZED, int32, int64)
NUMBERS = (*INTEGERS, float32)
ANY = (*NUMBERS, bool_)
FLOAT = (float32,)
SCALED = (float32, *QUANTIZED)
SIGNED = (float32, int8, int16)


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise GraphError(complaint)


def require_dtype(operand: TensorType, allowed: Collection[np.dtype], role: str = "data") -> None:
    if operand.dtype not in allowed:
        raise GraphError(f"takes {' or '.join(map(str, allowed))} {role}, not {operand.dtype}")


def require_one_dtype(left: TensorType, right: TensorType) -> None:
    if left.dtype != right.dtype:
        raise GraphError(f"takes operands of one type, not {left.dtype} and {right.dtype}")


def require_rank(operand: TensorType, rank: int, role: str = "data") -> None:
    if operand.rank != rank:
        raise GraphError(f"takes {role} of rank {rank}, not {operand}")


def require_fits(number: float, dtype: np.dtype, role: str) -> None:
    low, high = limits(dtype)
    whole = dtype.kind == "f" or isinstance(number, int)
    if not (whole and low <= number <= high):
        raise GraphError(f"the {role} {number} does not fit {dtype}")


def require_bounds(dtype: np.dtype, *, minimum: float, maximum: float, zero_point: int = 0, **_: Any) -> None:
    """The bounds of a result, and its zero point, are values of its type."""
    for number, role in ((zero_point, "zero point"), (minimum, "minimum"), (maximum, "maximum")):
        require_fits(number, dtype, role)
    require(minimum <= maximum, "its minimum is above its maximum")


def require_stored(operands: Iterable[TensorType], zero_points: Iterable[int]) -> None:
    """Each operand holds the stored integers of a quantized tensor, and its zero point is one of them."""
    for operand, zero_point in zip(operands, zero_points, strict=True):
        require_dtype(operand, QUANTIZED)
        require_fits(zero_point, operand.dtype, "zero point")


@cache
def limits(dtype: np.dtype) -> tuple[Any, Any]:
    """The least and greatest values of a type; infinities for floats."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


_broadcast_shapes = lru_cache(maxsize=1024)(np.broadcast_shapes)


def broadcast_shape(*operands: TensorType) -> Shape:
    try:
        return _broadcast_shapes(*(operand.shape for operand in operands))
    except ValueError as error:
        raise GraphError(f"cannot broadcast {' with '.join(map(str, operands))}") from error


def broadcasting(left: TensorType, right: TensorType, **_: Any) -> TensorType:
    """Two numbers of one type, with NumPy's broadcasting."""
    require_dtype(left, NUMBERS)
    require_one_dtype(left, right)
    return TensorType(left.dtype, broadcast_shape(left, right))


def float_broadcasting(left: TensorType, right: TensorType) -> TensorType:
    require_dtype(left, FLOAT)
    return broadcasting(left, right)


def float_elementwise(data: TensorType, **_: Any) -> TensorType:
    require_dtype(data, [float32])
    return data


def positive_axis(axis: int, rank: int) -> int:
    require(
        isinstance(axis, int) and -rank <= axis < rank, f"there is no axis {axis} in a tensor of rank {rank}"
    )
    return axis % rank


def canonical_axis(data: TensorType, *_: TensorType, axis: int, **__: Any) -> dict[str, Any]:
    """`axis` counts from the front."""
    return {"axis": positive_axis(axis, data.rank)}


def canonical_axes(data: TensorType, *, axes: int | Iterable[int] | None, **_: Any) -> dict[str, Any]:
    """`axes` is a sorted tuple that counts from the front. None means all of them."""
    listed = range(data.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    return {"axes": tuple(sorted({positive_axis(axis, data.rank) for axis in listed}))}


def canonical_bounds(data: TensorType, *_: TensorType, **attrs: Any) -> dict[str, Any]:
    """A `minimum` or `maximum` of None becomes the limit of the result's type."""
    ends = zip(("minimum", "maximum"), limits(attrs.get("dtype", data.dtype)), strict=True)
    return {name: limit for name, limit in ends if attrs[name] is None}


def reduced_shape(data: TensorType, axes: Collection[int], keepdims: bool) -> Shape:
    return tuple(
        1 if axis in axes else extent
        for axis, extent in enumerate(data.shape)
        if keepdims or axis not in axes
    )
