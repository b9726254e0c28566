"""Pools and reductions, and the normalizations that are built on them."""

import math

import numpy as np

from byoc.ir import Quantization, float32, int16, int32, int64
from byoc.ops import arithmetic, elementwise, pooling, quantized, reduction
from byoc.ops.builder import Tensor
from byoc.ops.elementwise import cast, where
from byoc.ops.fixed_point import LEAST_SHIFT, quantize_multiplier
from byoc.ops.layers import tables
from byoc.ops.layers.scaling import Activation, activated, given, layer, rescaled
from byoc.ops.lookup import lookup
from byoc.ops.probability import exponential_table, quantized_softmax
from byoc.ops.probability import softmax as float_softmax
from byoc.ops.rules import QUANTIZED, canonical_axes, require
from byoc.ops.window import NO_PADDING, Padding, Pair, canonical_window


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


@layer(canonical=canonical_axes)
def total(
    data: Tensor,
    *,
    axes: tuple[int, ...] | None = None,
    keepdims: bool = False,
    output: Quantization | None = None,
) -> Tensor:
    """TFLite's SUM."""
    if data.dtype not in QUANTIZED:
        return arithmetic.reduce_sum(data, axes=axes, keepdims=keepdims)
    sums = arithmetic.reduce_sum(data, axes=axes, keepdims=keepdims, zero_point=data.quant.zero_point)
    return rescaled(sums, data.quant.scale / given(output).scale, data.dtype, given(output))


@layer()
def softmax(data: Tensor, *, beta: float = 1.0, output: Quantization | None = None) -> Tensor:
    """TFLite's SOFTMAX. An 8-bit result is in 256ths and a 16-bit one in 32768ths, whatever `output` says."""
    require(0 < beta < math.inf, f"beta must be positive and finite, not {beta}")
    if data.dtype == float32:
        return float_softmax(data, beta=beta)
    given(output)
    step = float(np.float32(beta)) * data.quant.scale
    return (
        _softmax_16(data, step) if data.dtype == int16 else quantized_softmax(data, exponential_table(step))
    )


def _softmax_16(data: Tensor, step: float) -> Tensor:
    """exp over [-10, 0] and 1 / (1 + x) over [0, 1] come from tables."""
    require(data.shape[-1:] < (2**16,), f"its sums overflow past 65535 classes, got {data.type}")
    unit = np.float64(1 / 65535)
    exponentials = tables.interpolated(np.exp, 10 * unit, 32767, 2 * unit)
    reciprocals = tables.interpolated(lambda x: 1 / (1 + x), unit, -32768, 2 * unit)
    below = cast(data, dtype=int32) - cast(reduction.reduce_max(data, axes=-1, keepdims=True), dtype=int32)
    factor = Quantization(step).scale / (10 * unit)
    powers = lookup(rescaled(below, factor, int16, Quantization(1, 32767)), exponentials)
    sums = cast(arithmetic.reduce_sum(powers, axes=-1, keepdims=True), dtype=int64)
    bits = 2 ** np.arange(31, dtype=int64)
    # The factor that moves each sum's top bit to bit 30.
    gain = reduction.reduce_min(where(bits <= sums, bits[::-1], bits[-1]), axes=-1, keepdims=True)
    fraction = arithmetic.clamp((sums * gain + 2**13) // 2**14 - 3 * 2**15, minimum=-32768, maximum=32767)
    scaling = cast(lookup(cast(fraction, dtype=int16), reciprocals), dtype=int64) * gain
    steps = (cast(powers, dtype=int64) * scaling + 2**29) // 2**30
    return cast(arithmetic.clamp(steps, minimum=0, maximum=32767), dtype=int16)


@layer()
def log_softmax(data: Tensor) -> Tensor:
    """TFLite's LOG_SOFTMAX."""
    below = data - reduction.reduce_max(data, axes=-1, keepdims=True)
    return below - elementwise.log(arithmetic.reduce_sum(elementwise.exp(below), axes=-1, keepdims=True))


@layer()
def l2_normalize(data: Tensor, *, activation: Activation = "none") -> Tensor:
    """TFLite's L2_NORMALIZATION, along the last axis."""
    length = elementwise.sqrt(arithmetic.reduce_sum(data * data, axes=-1, keepdims=True))
    return activated(data / elementwise.maximum(length, 1e-6), activation)
