"""Whole operators without weights."""

import math

import numpy as np

from byoc.ir import Quantization, float32, int16
from byoc.ops import arithmetic, layout, pooling, quantized
from byoc.ops.builder import Tensor
from byoc.ops.fixed_point import LEAST_SHIFT, quantize_multiplier
from byoc.ops.layers.scaling import Activation, activated, given, layer, rescaled
from byoc.ops.probability import exponential_table, quantized_softmax
from byoc.ops.probability import softmax as float_softmax
from byoc.ops.rules import QUANTIZED, canonical_axes, require
from byoc.ops.window import NO_PADDING, Padding, Pair, canonical_window


@layer()
def add(
    left: Tensor, right: Tensor, *, activation: Activation = "none", output: Quantization | None = None
) -> Tensor:
    """TFLite's ADD."""
    if left.dtype not in QUANTIZED:
        return activated(arithmetic.add(left, right), activation)
    output = given(output)
    left_shift = 15 if left.dtype == int16 else 20
    common_scale = 2 * max(left.quant.scale, right.quant.scale)
    multipliers, shifts = quantize_multiplier(
        [left.quant.scale / common_scale, right.quant.scale / common_scale]
    )
    sums = quantized.quantized_add(
        left,
        right,
        zero_points=(left.quant.zero_point, right.quant.zero_point),
        multipliers=multipliers,
        shifts=shifts,
        left_shift=left_shift,
    )
    return rescaled(sums, common_scale / (2**left_shift * output.scale), left.dtype, output, activation)


@layer(canonical=canonical_window)
def average_pool(
    data: Tensor,
    *,
    size: Pair,
    stride: Pair = (1, 1),
    padding: Padding = NO_PADDING,
    activation: Activation = "none",
    output: Quantization | None = None,
) -> Tensor:
    """TFLite's AVERAGE_POOL_2D. It works on stored values: `output` only places the activation."""
    pooled = pooling.average_pool(data, size=size, stride=stride, padding=padding)
    return activated(pooled, activation, output or data.type.quant)


@layer(canonical=canonical_window)
def max_pool(
    data: Tensor,
    *,
    size: Pair,
    stride: Pair = (1, 1),
    padding: Padding = NO_PADDING,
    activation: Activation = "none",
    output: Quantization | None = None,
) -> Tensor:
    """TFLite's MAX_POOL_2D. It works on stored values: `output` only places the activation."""
    pooled = pooling.max_pool(data, size=size, stride=stride, padding=padding)
    return activated(pooled, activation, output or data.type.quant)


@layer(canonical=canonical_axes)
def mean(
    data: Tensor,
    *,
    axes: tuple[int, ...] | None = None,
    keepdims: bool = False,
    output: Quantization | None = None,
) -> Tensor:
    """TFLite's MEAN."""
    count = math.prod(data.shape[axis] for axis in axes or ())
    require(count, f"takes no mean of nothing, got {data.type}")
    if data.dtype == float32:
        return arithmetic.divide(arithmetic.reduce_sum(data, axes=axes, keepdims=keepdims), count)
    output = given(output)
    sums = arithmetic.reduce_sum(data, axes=axes, keepdims=keepdims, zero_point=data.quant.zero_point)
    # The division by the count is folded into the multiplier, rounding down.
    multiplier, shift = map(int, quantize_multiplier(data.quant.scale / output.scale))
    headroom = min(count.bit_length() - 1, 32, shift - LEAST_SHIFT)
    scaling = np.int32((multiplier << headroom) // count), np.int32(shift - headroom)
    return quantized.requantize(sums, *scaling, dtype=data.dtype, zero_point=output.zero_point)


@layer()
def pad(data: Tensor, *, widths: tuple[tuple[int, int], ...], output: Quantization | None = None) -> Tensor:
    """TFLite's PAD: padding with a real zero."""
    quant = output or data.type.quant
    return layout.pad(data, widths=widths, value=quant.zero_point if quant else 0)


@layer()
def softmax(data: Tensor, *, beta: float = 1.0, output: Quantization | None = None) -> Tensor:
    """TFLite's SOFTMAX. An 8-bit result is in 256ths, whatever `output` says."""
    if data.dtype == float32:
        return float_softmax(data, beta=beta)
    given(output)
    return quantized_softmax(data, exponential_table(float(np.float32(beta)) * data.quant.scale))


@layer()
def quantize(data: Tensor, *, dtype: np.dtype, output: Quantization) -> Tensor:
    """TFLite's QUANTIZE, from floats or from another quantized type."""
    output = given(output)
    if data.dtype == float32:
        return quantized.quantize(data, dtype=dtype, scale=output.scale, zero_point=output.zero_point)
    return rescaled(
        data, data.quant.scale / output.scale, dtype, output, input_zero_point=data.quant.zero_point
    )


@layer()
def dequantize(data: Tensor) -> Tensor:
    """TFLite's DEQUANTIZE."""
    return quantized.dequantize(data, scale=data.quant.scale, zero_point=data.quant.zero_point)
