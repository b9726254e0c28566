"""Softmax and its relatives, along the last axis."""

import math

import numpy as np

from byoc.ir import Quantization, float32, int8, int16, int32, int64
from byoc.ops import arithmetic, elementwise, reduction
from byoc.ops.builder import Tensor
from byoc.ops.elementwise import cast, where
from byoc.ops.layers import tables
from byoc.ops.layers.scaling import (
    Activation,
    activated,
    centred,
    given,
    layer,
    narrowed,
    rescaled,
    rounding_divide,
)
from byoc.ops.lookup import lookup
from byoc.ops.probability import exponential_table, quantized_softmax
from byoc.ops.probability import softmax as float_softmax
from byoc.ops.rules import BYTES, FLOAT, limits, require


@layer()
def softmax(
    data: Tensor, *, beta: float = 1.0, dtype: np.dtype | None = None, output: Quantization | None = None
) -> Tensor:
    """TFLite's SOFTMAX. An 8-bit result is in 256ths and a 16-bit one in 32768ths, whatever `output` says.

    8-bit data may also give the `dtype` int16, in 65536ths up from the least value.
    """
    require(math.isfinite(beta), f"beta must be finite, not {beta}")
    widens = dtype is not None and dtype != data.dtype
    require(not widens or (data.dtype in BYTES and dtype == int16), f"gives no {dtype} from {data.dtype}")
    if data.dtype == float32:
        return float_softmax(data, beta=beta)
    given(output)
    require(beta >= 0, f"takes a negative beta only with floats, got {beta}")
    step = float(np.float32(beta)) * data.quant.scale
    if data.dtype == int16:
        return _softmax_16(data, step)
    return quantized_softmax(data, exponential_table(step), wide=widens)


def _softmax_16(data: Tensor, step: float) -> Tensor:
    """exp over [-10, 0] and 1 / (1 + x) over [0, 1] come from tables."""
    require(data.shape[-1:] < (2**16,), f"its sums overflow past 65535 classes, got {data.type}")
    unit = np.float64(1 / 65535)
    exponentials = tables.interpolated(np.exp, 10 * unit, 32767, 2 * unit)
    reciprocals = tables.interpolated(lambda x: 1 / (1 + x), unit, -32768, 2 * unit)
    below = cast(data, dtype=int32) - cast(reduction.reduce_max(data, axes=-1, keepdims=True), dtype=int32)
    factor = float(np.float32(step) / (10 * unit))
    if factor >= 2**15:
        # Two steps reach the end of the table already, and more would wrap on the way there.
        below, factor = elementwise.maximum(below, -2), min(factor, 2**16)
    powers = lookup(rescaled(below, factor, int16, Quantization(1, 32767)), exponentials)
    sums = cast(arithmetic.reduce_sum(powers, axes=-1, keepdims=True), dtype=int64)
    bits = 2 ** np.arange(31, dtype=int64)
    # The factor that moves each sum's top bit to bit 30.
    gain = reduction.reduce_min(where(bits <= sums, bits[::-1], bits[-1]), axes=-1, keepdims=True)
    fraction = arithmetic.clamp((sums * gain + 2**13) // 2**14 - 3 * 2**15, minimum=-32768, maximum=32767)
    scaling = cast(lookup(cast(fraction, dtype=int16), reciprocals), dtype=int64) * gain
    steps = (cast(powers, dtype=int64) * scaling + 2**29) // 2**30
    return cast(arithmetic.clamp(steps, minimum=0, maximum=32767), dtype=int16)


@layer(types=FLOAT)
def log_softmax(data: Tensor) -> Tensor:
    """TFLite's LOG_SOFTMAX."""
    below = data - reduction.reduce_max(data, axes=-1, keepdims=True)
    return below - elementwise.log(arithmetic.reduce_sum(elementwise.exp(below), axes=-1, keepdims=True))


@layer(types=(float32, *BYTES))
def l2_normalize(
    data: Tensor, *, activation: Activation = "none", output: Quantization | None = None
) -> Tensor:
    """TFLite's L2_NORMALIZATION, along the last axis. An 8-bit result is always in 128ths."""
    if data.dtype == float32:
        length = elementwise.sqrt(arithmetic.reduce_sum(data * data, axes=-1, keepdims=True))
        return activated(data / elementwise.maximum(length, 1e-6), activation)
    require(data.shape[-1:] <= (2**13,), f"its sums overflow past 8192 channels, got {data.type}")
    steps = centred(data, int64)
    squares = elementwise.maximum(arithmetic.reduce_sum(steps * steps, axes=-1, keepdims=True), 1)
    root, unit = reciprocal_root(squares)
    # The two kernels bring in the factor of 128 at different points.
    before = elementwise.maximum(128 // unit, 1) if data.dtype == int8 else 128
    scaled = rounding_divide(tables.times(steps * before, root), unit * before // 128)
    return narrowed(scaled, data.dtype, Quantization(1 / 128, limits(data.dtype)[0] + 128), activation)


def reciprocal_root(squares: Tensor) -> tuple[Tensor, Tensor]:
    """1 / sqrt of int64 values in [1, 2**29), as a fraction of 2**31 and a power of two to divide that by."""
    # Each value is moved up by pairs of bits until it is just below 2**29.
    powers = 2 ** np.arange(15, dtype=int64)
    gain = reduction.reduce_max(where(squares * powers**2 < 2**29, powers, powers[0]), axes=-1, keepdims=True)
    root = tables.newton_root(squares * gain * gain) * elementwise.maximum(gain // 2**11, 1)
    return where(squares > 1, root, 2**31 - 1), elementwise.maximum(2**11 // gain, 1)
