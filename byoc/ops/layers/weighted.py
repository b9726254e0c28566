"""Layers with weights: a sum of products, a bias, and a requantization or a clamp."""

from typing import Any

import numpy as np

from byoc.ir import Quantization, float32, int64
from byoc.ops.arithmetic import bias_add
from byoc.ops.builder import Tensor
from byoc.ops.convolution import conv2d, dense, depthwise_conv2d
from byoc.ops.layers.scaling import Activation, activated, given, layer, rescaled
from byoc.ops.layout import reshape
from byoc.ops.quantized import Rounding
from byoc.ops.rules import require, require_rank
from byoc.ops.window import NO_PADDING, Padding, Pair, canonical_window


def _zero_points(data: Tensor, weights: Tensor) -> dict[str, Any]:
    if data.dtype == float32:
        return {}
    return {"data_zero_point": data.quant.zero_point, "weight_zero_point": weights.quant.zero_point}


def _finish(
    sums: Tensor,
    data: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    activation: Activation,
    output: Quantization | None,
    rounding: Rounding = "twice",
    channel_axis: int = 0,
) -> Tensor:
    if bias is not None:
        sums = bias_add(sums, bias)
    if data.dtype == float32:
        return activated(sums, activation)
    output, axis = given(output), weights.quant.axis
    require(axis in (None, channel_axis), f"its weights have scales along axis {axis}, not {channel_axis}")
    factor = data.quant.scale * np.squeeze(weights.quant.scales) / output.scale
    return rescaled(
        sums, factor, data.dtype, output, activation, "coarse" if sums.dtype == int64 else rounding
    )


@layer(canonical=canonical_window)
def convolution(
    data: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Pair = (1, 1),
    dilation: Pair = (1, 1),
    padding: Padding = NO_PADDING,
    activation: Activation = "none",
    output: Quantization | None = None,
) -> Tensor:
    """TFLite's CONV_2D: NHWC data, OHWI weights."""
    sums = conv2d(
        data, weights, stride=stride, dilation=dilation, padding=padding, **_zero_points(data, weights)
    )
    return _finish(sums, data, weights, bias, activation, output)


@layer(canonical=canonical_window)
def depthwise(
    data: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Pair = (1, 1),
    dilation: Pair = (1, 1),
    padding: Padding = NO_PADDING,
    activation: Activation = "none",
    output: Quantization | None = None,
) -> Tensor:
    """TFLite's DEPTHWISE_CONV_2D: NHWC data, 1HWO weights."""
    zero_points = _zero_points(data, weights)
    sums = depthwise_conv2d(data, weights, stride=stride, dilation=dilation, padding=padding, **zero_points)
    return _finish(sums, data, weights, bias, activation, output, channel_axis=3)


@layer()
def fully_connected(
    data: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    keep_dims: bool = False,
    activation: Activation = "none",
    output: Quantization | None = None,
) -> Tensor:
    """TFLite's FULLY_CONNECTED. Without `keep_dims` the data is read as rows of the weights' width."""
    require_rank(weights.type, 2, "weights")
    is_rows = keep_dims or data.shape[1:] == weights.shape[1:]
    rows = data if is_rows else reshape(data, shape=(-1, weights.shape[1]))
    sums = dense(rows, weights, **_zero_points(data, weights))
    return _finish(sums, data, weights, bias, activation, output, rounding="once")
