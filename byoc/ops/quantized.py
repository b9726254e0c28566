"""Primitives that change the scale of integers, or cross between integers and floats."""

from typing import Any, Literal

import numpy as np

from byoc.errors import GraphError
from byoc.ir import Array, TensorType, float32, int32, int64
from byoc.ops import fixed_point
from byoc.ops.define import primitive
from byoc.ops.rules import (
    BYTES,
    INTEGERS,
    QUANTIZED,
    broadcasting,
    canonical_bounds,
    limits,
    require,
    require_bounds,
    require_dtype,
    require_fits,
    require_stored,
)

Rounding = Literal["twice", "once", "coarse"]
ROUNDINGS = {
    "twice": fixed_point.scale_twice,
    "once": fixed_point.scale_once,
    "coarse": fixed_point.scale_coarsely,
}


def _requantize_type(data: TensorType, multiplier: TensorType, shift: TensorType, **attrs: Any) -> TensorType:
    result = TensorType(attrs["dtype"], data.shape)
    require_dtype(data, INTEGERS)
    require_dtype(result, [*QUANTIZED, int32], "results")
    roundings = ["coarse"] if data.dtype == int64 else ["twice", "once"]
    if attrs["rounding"] not in roundings:
        raise GraphError(f"{data.dtype} rounds {' or '.join(roundings)}, not {attrs['rounding']}")
    if (
        multiplier.dtype != int32
        or multiplier.shape not in ((), data.shape[-1:])
        or not shift.stores_like(multiplier)
    ):
        wanted = f"int32 multipliers and shifts, scalar or per channel of {data}"
        raise GraphError(f"takes {wanted}, not {multiplier} and {shift}")
    require_fits(attrs["input_zero_point"], data.dtype, "input's zero point")
    require_bounds(**attrs)
    return result


@primitive(infer=_requantize_type, canonical=canonical_bounds)
def requantize(
    data: Array,
    multiplier: Array,
    shift: Array,
    *,
    dtype: np.dtype,
    rounding: Rounding = "twice",
    input_zero_point: int = 0,
    zero_point: int = 0,
    minimum: int | None = None,
    maximum: int | None = None,
) -> Array:
    """clamp((data - input_zero_point) * multiplier * 2**(shift - 31) + zero_point).

    Multipliers are in [0, 2**31) and shifts in [-31, 30], scalar or one per channel. The
    subtraction wraps in int32. On a node, `minimum` and `maximum` are always numbers.
    """
    centred = data.astype(int64) - input_zero_point
    scaled = ROUNDINGS[rounding](
        centred if data.dtype == int64 else fixed_point.wrap(centred), multiplier, shift
    )
    return np.clip(scaled + zero_point, minimum, maximum).astype(dtype)


def _quantized_add_type(left: TensorType, right: TensorType, **attrs: Any) -> TensorType:
    require_stored((left, right), attrs["zero_points"])
    require(all(-31 <= shift <= 0 for shift in attrs["shifts"]), "its shifts are from -31 to 0")
    require(
        all(0 <= each < 2**31 for each in attrs["multipliers"]), "its multipliers are from 0 to 2**31 - 1"
    )
    require(0 <= attrs["left_shift"] <= (20 if left.dtype in BYTES else 15), "its left shift would overflow")
    return TensorType(int32, broadcasting(left, right).shape)


@primitive(infer=_quantized_add_type)
def quantized_add(
    left: Array,
    right: Array,
    *,
    zero_points: tuple[int, int],
    multipliers: tuple[int, int],
    shifts: tuple[int, int],
    left_shift: int,
) -> Array:
    """Bring two tensors to one scale, rounding twice, and add them in int32. They broadcast."""
    scaled = (
        fixed_point.scale_twice((operand.astype(int64) - zero_point) << left_shift, multiplier, shift)
        for operand, zero_point, multiplier, shift in zip(
            (left, right), zero_points, multipliers, shifts, strict=True
        )
    )
    return np.add(*scaled).astype(int32)


def _quantized_multiply_type(left: TensorType, right: TensorType, **attrs: Any) -> TensorType:
    require_stored((left, right), attrs["zero_points"])
    return TensorType(int32, broadcasting(left, right).shape)


@primitive(infer=_quantized_multiply_type)
def quantized_multiply(left: Array, right: Array, *, zero_points: tuple[int, int] = (0, 0)) -> Array:
    """The products of stored integers less their zero points, in int32. The operands broadcast."""
    return (left.astype(int32) - zero_points[0]) * (right.astype(int32) - zero_points[1])


def _quantize_type(data: TensorType, *, dtype: np.dtype, scale: float, zero_point: int) -> TensorType:
    result = TensorType(dtype, data.shape)
    require_dtype(data, [float32])
    require_dtype(result, QUANTIZED, "results")
    require(scale > 0, f"a scale is positive, not {scale}")
    require_fits(zero_point, dtype, "zero point")
    return result


@primitive(infer=_quantize_type)
def quantize(data: Array, *, dtype: np.dtype, scale: float, zero_point: int = 0) -> Array:
    """data / scale in float32, ties away from zero, plus the zero point, saturated. NaN counts as 0."""
    steps = fixed_point.round_half_away(np.nan_to_num(data / np.float32(scale)))
    return np.clip(steps + zero_point, *limits(dtype)).astype(dtype)


def _dequantize_type(data: TensorType, *, scale: float, zero_point: int) -> TensorType:
    require_dtype(data, QUANTIZED)
    require_fits(zero_point, data.dtype, "zero point")
    return TensorType(float32, data.shape)


@primitive(infer=_dequantize_type)
def dequantize(data: Array, *, scale: float, zero_point: int = 0) -> Array:
    """(data - zero_point) * scale in float32."""
    return (data.astype(float32) - np.float32(zero_point)) * np.float32(scale)
