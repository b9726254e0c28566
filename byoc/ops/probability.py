"""Softmax over the last axis, in floats and in TFLite's 8-bit fixed point."""

import numpy as np

from byoc.ir import Array, TensorType, float32, int16, int32, int64
from byoc.ops import fixed_point
from byoc.ops.define import primitive
from byoc.ops.rules import BYTES, limits, require, require_dtype

_DIFFERENCE_BITS = 5  # before the point, in an input's distance from the greatest
_SUM_BITS = 12  # before the point, in the sum of exponentials


def _softmax_type(data: TensorType, *, beta: float) -> TensorType:
    require_dtype(data, [float32])
    require(data.rank and data.shape[-1], f"needs at least one class, got {data}")
    return data


@primitive(infer=_softmax_type)
def softmax(data: Array, *, beta: float = 1.0) -> Array:
    """exp(beta * data), scaled to sum to one along the last axis."""
    powers = np.exp((data - data.max(-1, keepdims=True)) * np.float32(beta))
    return powers / powers.sum(-1, keepdims=True)


def exponential_table(step: float) -> Array:
    """exp(-step * d) for the 256 distances d from the greatest input, with 31 bits after the point."""
    fraction_bits = 31 - _DIFFERENCE_BITS
    # A factor below 1 moves no result, so the least that LiteRT's reference kernel takes stands in for it.
    fraction, shift = np.frexp(np.clip(step * 2**fraction_bits, 1, fixed_point.INT32_MAX))
    multiplier, carry = fixed_point.quantize_multiplier(fraction)
    shift = int(shift + carry)
    distances = np.arange(256, dtype=int64)
    near = distances <= ((2**_DIFFERENCE_BITS - 1) << fraction_bits) >> shift
    exponents = fixed_point.high_multiply(np.where(near, -distances << shift, 0), multiplier)
    return np.where(near, fixed_point.exp_of_negative(exponents, _DIFFERENCE_BITS), 0).astype(int32)


def _quantized_softmax_type(data: TensorType, table: TensorType, *, wide: bool) -> TensorType:
    require_dtype(data, BYTES)
    require(data.rank and data.shape[-1], f"needs at least one class, got {data}")
    require(table.stores_like(TensorType(int32, [256])), f"takes an int32 [256] table, not {table}")
    return TensorType(int16 if wide else data.dtype, data.shape)


@primitive(infer=_quantized_softmax_type)
def quantized_softmax(data: Array, table: Array, *, wide: bool = False) -> Array:
    """Probabilities in 256ths, up from the type's least value. `table` is from `exponential_table`.

    With `wide`, they are int16 and in 65536ths.
    """
    dtype = int16 if wide else data.dtype
    powers = table[data.max(-1, keepdims=True).astype(int64) - data].astype(int64)
    total = np.minimum(
        fixed_point.rounding_shift(powers, _SUM_BITS).sum(-1, keepdims=True), fixed_point.INT32_MAX
    )
    length = np.frexp(total)[1].astype(int64)
    reciprocal = fixed_point.reciprocal_of_one_plus((total << (32 - length)) - 2**31)
    shares, (least, greatest) = fixed_point.high_multiply(reciprocal, powers), limits(dtype)
    steps = fixed_point.rounding_shift(shares, length + _SUM_BITS - 1 - 8 * dtype.itemsize)
    return np.minimum(steps + least, greatest).astype(dtype)
