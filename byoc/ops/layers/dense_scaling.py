"""The step from the sums of an 8-bit fully connected layer to its results.

LiteRT multiplies those sums by a float64, and hardware has a 31-bit multiplier. For nearly every channel
some multiplier gives the same result for every sum. Only a channel that has none is scaled in float64.
"""

from typing import Any

import numpy as np

from byoc.ir import Array, Quantization, int32, int64
from byoc.ops import layout
from byoc.ops.arithmetic import bias_add
from byoc.ops.builder import Tensor
from byoc.ops.convolution import dense
from byoc.ops.define import DryRun
from byoc.ops.float_scaling import StandIn, find_stand_in
from byoc.ops.layers.scaling import Activation, activation_range, rescaled, rescaled_in_float
from byoc.ops.quantized import requantize
from byoc.ops.rules import limits


def quantized_dense(
    data: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    zero_points: dict[str, Any],
    factor: Array,
    output: Quantization,
    activation: Activation,
) -> Tensor:
    """Each of its forms gives the same results. Known weights only let it choose one that targets take."""

    def summed(weights: Tensor, bias: Tensor | None) -> Tensor:
        products = dense(data, weights, **zero_points)
        return products if bias is None else bias_add(products, bias)

    sums, (low, high) = summed(weights, bias), activation_range(activation, data.dtype, output)
    if isinstance(data.builder, DryRun):  # Every form has the same type, and choosing one is slow.
        return rescaled(sums, factor, data.dtype, output, activation)
    steps = low - output.zero_point, high - output.zero_point
    found = find_stand_in(factor, steps)
    if not found.is_exact.all():
        if not all(each.value.is_constant for each in (weights, bias) if each is not None):
            return rescaled_in_float(sums, factor, data.dtype, output, activation)
        found = _within_reach(factor, steps, *_reach(data, weights, bias, **zero_points))
    if not found.is_exact.any():
        return rescaled_in_float(sums, factor, data.dtype, output, activation)
    results = requantize(
        sums,
        found.multiplier,
        found.shift,
        dtype=data.dtype,
        rounding="once",
        zero_point=output.zero_point,
        minimum=low,
        maximum=high,
    )
    if found.is_exact.all():
        return results

    # The layer keeps the form that targets take. Its inexact channels are computed again, and replaced.
    channels, inexact = len(found.is_exact), np.flatnonzero(~found.is_exact)

    def rows(constant: Tensor) -> Tensor:
        return data.builder.constant(constant.value.array[inexact])

    again = summed(rows(weights), None if bias is None else rows(bias))
    mended = rescaled_in_float(again, np.resize(factor, channels)[inexact], data.dtype, output, activation)
    order = np.arange(channels, dtype=int32)
    order[inexact] = channels + np.arange(len(inexact))
    return layout.gather(layout.concatenate(results, mended, axis=-1), order, axis=-1)


def _reach(
    data: Tensor, weights: Tensor, bias: Tensor | None, data_zero_point: int, weight_zero_point: int
) -> tuple[Array, Array]:
    """The least and greatest sum of each channel. A sum that can wrap can be any int32."""
    centred = weights.value.array.astype(np.int16) - weight_zero_point
    rising, falling = (part(centred, 0).sum(1, dtype=int64) for part in (np.maximum, np.minimum))
    low, high = (end - data_zero_point for end in limits(data.dtype))
    start = 0 if bias is None else bias.value.array
    least, greatest = start + low * rising + high * falling, start + high * rising + low * falling
    floor, ceiling = limits(int32)
    wraps = (least < floor) | (greatest > ceiling)
    return np.where(wraps, floor, least), np.where(wraps, ceiling, greatest)


def _within_reach(factor: Array, steps: tuple[int, int], least: Array, greatest: Array) -> StandIn:
    """A layer with one factor keeps one multiplier if it can, since some targets take no more."""
    if not factor.ndim and (shared := find_stand_in(factor, steps, (least.min(), greatest.max()))).is_exact:
        return shared
    return find_stand_in(np.broadcast_to(factor, least.shape), steps, (least, greatest))
