"""Sums of products: convolutions and dense layers, before any bias or requantization.

Integer operands have their zero points taken off first, so padding adds nothing. Sums are int32 for
8-bit data and int64 for int16 data, and wrap.
"""

import math
from typing import Any

import numpy as np

from byoc.ir import Array, TensorType, float32, int16, int32, int64
from byoc.ops.define import primitive
from byoc.ops.rules import BYTES, QUANTIZED, require, require_dtype, require_fits, require_rank
from byoc.ops.window import NO_PADDING, Padding, Pair, Window, canonical_window


def sum_dtype(data: np.dtype) -> np.dtype:
    """The type in which products of this data are summed."""
    return float32 if data == float32 else int64 if data == int16 else int32


def _product_dtype(
    data: TensorType, weights: TensorType, *, data_zero_point: int, weight_zero_point: int, **_: Any
) -> np.dtype:
    require_dtype(data, [*QUANTIZED, float32])
    require_dtype(weights, [float32] if data.dtype == float32 else BYTES, f"weights for {data.dtype} data,")
    require(data.size and weights.size, f"takes no empty operand, got {data} and {weights}")
    require(data.dtype != float32 or data_zero_point == weight_zero_point == 0, "floats have no zero points")
    require_fits(data_zero_point, data.dtype, "data's zero point")
    require_fits(weight_zero_point, weights.dtype, "weights' zero point")
    return sum_dtype(data.dtype)


def _centred(array: Array, zero_point: int) -> Array:
    # float64 holds every integer sum that can occur here, and lets NumPy multiply with BLAS.
    return array.astype(np.float64) - zero_point


def _as_sums(total: Array, data: Array) -> Array:
    return (total if data.dtype == float32 else total.astype(int64)).astype(sum_dtype(data.dtype))


def _convolved_type(data: TensorType, weights: TensorType, channels: int, **attrs: Any) -> TensorType:
    window = Window(
        (weights.shape[1], weights.shape[2]), attrs["stride"], attrs["dilation"], attrs["padding"]
    )
    shape = (data.shape[0], *window.output_size(*data.shape[1:3]), channels)
    return TensorType(_product_dtype(data, weights, **attrs), shape)


def _conv2d_type(data: TensorType, weights: TensorType, **attrs: Any) -> TensorType:
    result = _convolved_type(data, weights, weights.shape[0], **attrs)
    groups, left_over = divmod(data.shape[3], weights.shape[3])
    require(not left_over and weights.shape[0] % groups == 0, f"weights {weights} do not fit data {data}")
    return result


@primitive(
    infer=_conv2d_type,
    canonical=canonical_window,
    macs_per_output=lambda data, weights, **_: math.prod(weights.shape[1:]),
)
def conv2d(
    data: Array,
    weights: Array,
    *,
    stride: Pair = (1, 1),
    dilation: Pair = (1, 1),
    padding: Padding = NO_PADDING,
    data_zero_point: int = 0,
    weight_zero_point: int = 0,
) -> Array:
    """NHWC data with OHWI weights. Weights with fewer input channels than the data make it grouped."""
    outputs, height, width, group_inputs = weights.shape
    groups = data.shape[3] // group_inputs
    window = Window((height, width), stride, dilation, padding)
    kernels = _centred(weights, weight_zero_point).reshape(groups, -1, height, width, group_inputs)
    total: Any = 0
    for y, x, pixels in window.taps(_centred(data, data_zero_point), 0):
        total += pixels.reshape(-1, groups, group_inputs).transpose(1, 0, 2) @ kernels[:, :, y, x].mT
    return _as_sums(total.transpose(1, 0, 2).reshape(*pixels.shape[:3], outputs), data)


def _depthwise_type(data: TensorType, weights: TensorType, **attrs: Any) -> TensorType:
    result = _convolved_type(data, weights, weights.shape[3], **attrs)
    fits = weights.shape[0] == 1 and weights.shape[3] % data.shape[3] == 0
    require(fits, f"weights {weights} do not fit data {data}")
    return result


@primitive(
    infer=_depthwise_type,
    canonical=canonical_window,
    macs_per_output=lambda data, weights, **_: math.prod(weights.shape[1:3]),
)
def depthwise_conv2d(
    data: Array,
    weights: Array,
    *,
    stride: Pair = (1, 1),
    dilation: Pair = (1, 1),
    padding: Padding = NO_PADDING,
    data_zero_point: int = 0,
    weight_zero_point: int = 0,
) -> Array:
    """NHWC data with 1HWO weights. With m outputs per input, output channel o reads channel o // m."""
    window = Window((weights.shape[1], weights.shape[2]), stride, dilation, padding)
    kernel = _centred(weights[0], weight_zero_point)
    spread = np.repeat(_centred(data, data_zero_point), weights.shape[3] // data.shape[3], axis=3)
    if data.dtype == float32:
        # LiteRT's own roundings, tap by tap: dynamic-range models keep this layer in floats, and the next
        # one's quantization can turn a last bit into a whole step.
        kernel, spread = kernel.astype(float32), spread.astype(float32)
    total: Any = sum(pixels * kernel[y, x] for y, x, pixels in window.taps(spread, 0))
    return _as_sums(total, data)


def _dense_type(data: TensorType, weights: TensorType, **attrs: Any) -> TensorType:
    require_rank(weights, 2, "weights")
    require(data.shape[-1:] == weights.shape[1:], f"weights {weights} do not fit data {data}")
    return TensorType(_product_dtype(data, weights, **attrs), (*data.shape[:-1], weights.shape[0]))


@primitive(infer=_dense_type, macs_per_output=lambda data, weights, **_: weights.shape[1])
def dense(data: Array, weights: Array, *, data_zero_point: int = 0, weight_zero_point: int = 0) -> Array:
    """Data [..., inputs] with weights [outputs, inputs]."""
    return _as_sums(_centred(data, data_zero_point) @ _centred(weights, weight_zero_point).T, data)
