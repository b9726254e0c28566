"""Pools and reductions."""

import math

import numpy as np

from byoc.ir import Quantization, bool_, float32, int8, int32, int64
from byoc.ops import arithmetic, pooling, quantized, reduction
from byoc.ops.builder import Tensor
from byoc.ops.define import Op
from byoc.ops.elementwise import cast
from byoc.ops.fixed_point import INT32_MAX, LEAST_SHIFT, quantize_multiplier
from byoc.ops.layers.movement import rearranged
from byoc.ops.layers.scaling import (
    Activation,
    centred,
    finished,
    given,
    layer,
    rescaled,
    truncating_divide,
    unwrapped,
)
from byoc.ops.rules import (
    NUMBERS,
    QUANTIZED,
    SIGNED,
    canonical_axes,
    limits,
    reduced_shape,
    require,
)
from byoc.ops.window import NO_PADDING, Padding, Pair, canonical_window

_MOST_FACTORS = 64


def _pool(primitive: Op) -> Op:
    def expansion(
        data: Tensor,
        *,
        size: Pair,
        stride: Pair = (1, 1),
        padding: Padding = NO_PADDING,
        activation: Activation = "none",
        output: Quantization | None = None,
    ) -> Tensor:
        """One of TFLite's pools. It works on stored values: `output` only places the activation."""
        pooled = primitive(data, size=size, stride=stride, padding=padding)
        return finished(pooled, activation, output or data.type.quant)

    return layer(primitive.name, canonical=canonical_window, keeps_scale=True)(expansion)


average_pool, max_pool = _pool(pooling.average_pool), _pool(pooling.max_pool)


@layer(canonical=canonical_axes, types=NUMBERS)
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
    if data.dtype not in QUANTIZED:
        sums = arithmetic.reduce_sum(cast(data, dtype=int64), axes=axes, keepdims=keepdims)
        return cast(truncating_divide(sums, data.builder.constant(np.int64(count))), dtype=data.dtype)
    output = given(output)
    sums = arithmetic.reduce_sum(data, axes=axes, keepdims=keepdims, zero_point=data.quant.zero_point)
    # The division by the count is folded into the multiplier, rounding down.
    multiplier, shift = map(int, quantize_multiplier(data.quant.scale / output.scale))
    headroom = min(count.bit_length() - 1, 32, shift - LEAST_SHIFT)
    scaling = np.int32((multiplier << headroom) // count), np.int32(shift - headroom)
    means = quantized.requantize(sums, *scaling, dtype=data.dtype, zero_point=output.zero_point)
    return _mend_long_sums(means, data, axes or (), data.quant.scale / output.scale / count, output)


@layer(canonical=canonical_axes, types=NUMBERS)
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
    output = given(output)
    factor = data.quant.scale / output.scale
    return _mend_long_sums(rescaled(sums, factor, data.dtype, output), data, axes or (), factor, output)


def _mend_long_sums(
    results: Tensor, data: Tensor, axes: tuple[int, ...], factor: float, output: Quantization
) -> Tensor:
    """The results of int32 sums over some axes, `unwrapped` if the sums are long enough to wrap."""
    greatest_term = max(abs(end - data.quant.zero_point) for end in limits(data.dtype))
    if greatest_term * math.prod(data.shape[axis] for axis in axes) <= INT32_MAX:
        return results
    sums = arithmetic.reduce_sum(
        centred(data, int64), axes=axes, keepdims=results.type.rank == data.type.rank
    )
    return unwrapped(results, sums, factor, output)


@layer(canonical=canonical_axes, types=(*SIGNED, int32, int64))
def product(
    data: Tensor,
    *,
    axes: tuple[int, ...] | None = None,
    keepdims: bool = False,
    output: Quantization | None = None,
) -> Tensor:
    """TFLite's REDUCE_PROD. Quantized factors are rescaled one by one, by a root of the output's scale."""
    if data.dtype not in QUANTIZED:
        return reduction.reduce_prod(data, axes=axes, keepdims=keepdims)
    output, axes = given(output), axes or ()
    count, shape = math.prod(data.shape[axis] for axis in axes), reduced_shape(data.type, axes, keepdims)
    require(0 < count <= _MOST_FACTORS, f"multiplies 1 to {_MOST_FACTORS} quantized factors, not {count}")
    order = *axes, *(axis for axis in range(data.type.rank) if axis not in axes)
    result, *factors = centred(rearranged(data, data.shape, order, (count, *shape)), int64)
    scaling = quantize_multiplier(data.quant.scale / output.scale ** (1 / count))
    for factor in factors:
        result = cast(
            quantized.requantize(result * factor, *scaling, dtype=int32, rounding="coarse"), dtype=int64
        )
    return quantized.requantize(
        result, *scaling, dtype=data.dtype, rounding="coarse", zero_point=output.zero_point
    )


@layer(canonical=canonical_axes, types=(bool_,))
def any_true(data: Tensor, *, axes: tuple[int, ...] | None = None, keepdims: bool = False) -> Tensor:
    """TFLite's REDUCE_ANY."""
    return reduction.reduce_max(cast(data, dtype=int8), axes=axes, keepdims=keepdims) > 0


@layer(canonical=canonical_axes, types=(bool_,))
def all_true(data: Tensor, *, axes: tuple[int, ...] | None = None, keepdims: bool = False) -> Tensor:
    """TFLite's REDUCE_ALL."""
    return reduction.reduce_min(cast(data, dtype=int8), axes=axes, keepdims=keepdims) > 0
