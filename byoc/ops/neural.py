"""Float layers for hand-built graphs, made of primitives."""

import math
from collections.abc import Callable
from typing import Any

from byoc.ir import TensorType
from byoc.ops.arithmetic import clamp, reduce_sum
from byoc.ops.builder import Tensor
from byoc.ops.convolution import conv2d
from byoc.ops.define import builtin_composite
from byoc.ops.elementwise import exp, log, sqrt
from byoc.ops.layout import reshape, transpose
from byoc.ops.pooling import average_pool, max_pool
from byoc.ops.reduction import reduce_max
from byoc.ops.rules import canonical_axis, require, require_rank
from byoc.ops.window import NO_PADDING, Padding, Pair, canonical_window

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


@builtin_composite()
def relu(data: Tensor) -> Tensor:
    """max(data, 0)."""
    return clamp(data, minimum=0)


@builtin_composite()
def softmax_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """-sum(labels * log(softmax(logits))) along the last axis: one loss for each row."""
    require(logits.shape == labels.shape, f"labels {labels.type} do not fit logits {logits.type}")
    shifted = logits - reduce_max(logits, axes=-1, keepdims=True)
    return reduce_sum(labels * (log(reduce_sum(exp(shifted), axes=-1, keepdims=True)) - shifted), axes=-1)


def per_channel(vector: Tensor, data: Tensor, axis: int) -> Tensor:
    """A value per index of the data's axis, shaped to broadcast along it."""
    require(vector.shape == (data.shape[axis],), f"{vector.type} does not fit axis {axis} of {data.type}")
    trailing = data.type.rank - 1 - axis
    return reshape(vector, shape=(*vector.shape, *[1] * trailing)) if trailing else vector


def channel_sum(data: Tensor, axis: int) -> Tensor:
    """The sum over every axis but one."""
    return reduce_sum(data, axes=[other for other in range(data.type.rank) if other != axis])


def per_channel_count(data: Tensor, axis: int) -> int:
    return math.prod(extent for other, extent in enumerate(data.shape) if other != axis)


@builtin_composite(canonical=canonical_axis)
def moments(data: Tensor, *, axis: int = -1) -> tuple[Tensor, Tensor]:
    """Each channel's mean and variance over the batch, as batch norm takes them in training."""
    count = per_channel_count(data, axis)
    mean = channel_sum(data, axis) / count
    centred = data - per_channel(mean, data, axis)
    return mean, channel_sum(centred * centred, axis) / count


@builtin_composite(canonical=canonical_axis)
def batch_norm(
    data: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    axis: int = -1,
) -> Tensor:
    """(data - mean) / sqrt(variance + epsilon) * scale + offset, with the channels on `axis`."""
    scale, offset, mean, variance = (
        per_channel(each, data, axis) for each in (scale, offset, mean, variance)
    )
    return (data - mean) * (scale / sqrt(variance + epsilon)) + offset


def _channels_first_window(*types: TensorType, **attrs: Any) -> dict[str, Any]:
    for each in types:
        require_rank(each, 4, "operands")
    return canonical_window(
        *(each.with_shape(each.shape[axis] for axis in TO_NHWC) for each in types), **attrs
    )


def _channels_first(op: Callable[..., Tensor], *operands: Tensor, **attrs: Any) -> Tensor:
    return transpose(op(*(transpose(operand, axes=TO_NHWC) for operand in operands), **attrs), axes=TO_NCHW)


@builtin_composite(
    canonical=_channels_first_window, macs_per_output=lambda data, weights, **_: math.prod(weights.shape[1:])
)
def conv2d_nchw(
    data: Tensor,
    weights: Tensor,
    *,
    stride: Pair = (1, 1),
    dilation: Pair = (1, 1),
    padding: Padding = NO_PADDING,
) -> Tensor:
    """`conv2d` on NCHW data with OIHW weights."""
    return _channels_first(conv2d, data, weights, stride=stride, dilation=dilation, padding=padding)


@builtin_composite(canonical=_channels_first_window)
def max_pool_nchw(
    data: Tensor, *, size: Pair, stride: Pair = (1, 1), padding: Padding = NO_PADDING
) -> Tensor:
    """`max_pool` on NCHW data."""
    return _channels_first(max_pool, data, size=size, stride=stride, padding=padding)


@builtin_composite(canonical=_channels_first_window)
def average_pool_nchw(
    data: Tensor, *, size: Pair, stride: Pair = (1, 1), padding: Padding = NO_PADDING
) -> Tensor:
    """`average_pool` on NCHW data."""
    return _channels_first(average_pool, data, size=size, stride=stride, padding=padding)
