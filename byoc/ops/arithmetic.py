"""Arithmetic on stored numbers. Integers wrap, as they do in hardware."""

import numpy as np

from byoc.ir import Array, TensorType, float32, int32, int64
from byoc.ops.define import primitive
from byoc.ops.rules import (
    NUMBERS,
    QUANTIZED,
    broadcasting,
    canonical_axes,
    canonical_bounds,
    float_broadcasting,
    reduced_shape,
    require,
    require_bounds,
    require_dtype,
    require_fits,
)


@primitive(infer=broadcasting, commutative=True)
def add(left: Array, right: Array) -> Array:
    """left + right, with NumPy's broadcasting."""
    return left + right


@primitive(infer=float_broadcasting)
def divide(left: Array, right: Array) -> Array:
    """left / right, with NumPy's broadcasting."""
    return left / right


def _bias_add_type(data: TensorType, bias: TensorType) -> TensorType:
    require_dtype(data, [int32, int64, float32])
    require(data.rank and bias.shape == data.shape[-1:], f"a bias of {bias} does not fit data {data}")
    return broadcasting(data, bias)


@primitive(infer=_bias_add_type)
def bias_add(data: Array, bias: Array) -> Array:
    """Add one value per channel, along the last axis."""
    return data + bias


def _clamp_type(data: TensorType, *, minimum: float, maximum: float) -> TensorType:
    require_dtype(data, NUMBERS)
    require_bounds(data.dtype, minimum=minimum, maximum=maximum)
    return data


@primitive(infer=_clamp_type, canonical=canonical_bounds)
def clamp(data: Array, *, minimum: float | None = None, maximum: float | None = None) -> Array:
    """Hold values within bounds; NaN stays NaN. On a node both bounds are always numbers."""
    return np.clip(data, minimum, maximum)


def _total_dtype(data: np.dtype) -> np.dtype:
    return int32 if data in QUANTIZED else data


def _reduce_sum_type(
    data: TensorType, *, axes: tuple[int, ...], keepdims: bool, zero_point: int
) -> TensorType:
    require_dtype(data, NUMBERS)
    require(data.dtype in QUANTIZED or zero_point == 0, f"{data.dtype} has no zero point")
    require_fits(zero_point, data.dtype, "zero point")
    return TensorType(_total_dtype(data.dtype), reduced_shape(data, axes, keepdims))


@primitive(infer=_reduce_sum_type, canonical=canonical_axes)
def reduce_sum(
    data: Array, *, axes: tuple[int, ...] | None = None, keepdims: bool = False, zero_point: int = 0
) -> Array:
    """The sum of data - zero_point over some axes. 8- and 16-bit data gives int32."""
    wide = data.astype(np.float64 if data.dtype == float32 else int64) - zero_point
    return wide.sum(axes, keepdims=keepdims).astype(_total_dtype(data.dtype))
