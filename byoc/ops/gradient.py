"""Gradient operators, in NHWC floats.

Each takes the gradient of the forward result first, and the forward operator's attributes.
"""

import math
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from byoc.ir import Array, Shape, TensorType, float32
from byoc.ops.builder import Tensor
from byoc.ops.convolution import conv2d
from byoc.ops.define import builtin_composite, primitive
from byoc.ops.elementwise import sqrt, where
from byoc.ops.layout import concatenate, dilate, pad, reshape, transpose
from byoc.ops.matrix import matmul
from byoc.ops.neural import channel_sum, moments, per_channel, per_channel_count
from byoc.ops.pooling import pooled_type
from byoc.ops.rules import canonical_axis, require, require_dtype
from byoc.ops.window import NO_PADDING, Padding, Pair, Window, canonical_window


def _require_gradient_of(grad: TensorType, forward: TensorType) -> None:
    require_dtype(grad, [float32], "gradients")
    require(grad.stores_like(forward), f"the forward result is {forward}, but its gradient is {grad}")


def _require_convolved(grad: Tensor, data_shape: Shape, weights_shape: Shape, **attrs: Any) -> None:
    require(data_shape[3] == weights_shape[3], "takes no grouped convolution")
    types = TensorType(float32, data_shape), TensorType(float32, weights_shape)
    (forward,) = conv2d.result_types(types, {**attrs, "data_zero_point": 0, "weight_zero_point": 0})
    _require_gradient_of(grad.type, forward)


@builtin_composite()
def relu_grad(grad: Tensor, data: Tensor) -> Tensor:
    """The gradient where the forward input was positive, else 0."""
    _require_gradient_of(grad.type, data.type)
    return where(data > 0, grad, 0)


@builtin_composite(canonical=canonical_axis)
def concatenate_grad(grad: Tensor, *, extents: Shape, axis: int = 0) -> tuple[Tensor, ...]:
    """The gradient of each part, given the parts' extents along the axis."""
    adds_up = sum(extents) == grad.shape[axis] and min(extents, default=-1) >= 0
    require(adds_up, f"the extents {list(extents)} do not make up axis {axis} of {grad.type}")
    bounds = pairwise(accumulate(extents, initial=0))
    return tuple(grad[(*[slice(None)] * axis, slice(start, stop))] for start, stop in bounds)


@builtin_composite(canonical=canonical_axis)
def batch_norm_grad(
    grad: Tensor, data: Tensor, scale: Tensor, *, epsilon: float = 1e-5, axis: int = -1
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of data, scale and offset, for batch norm on the batch's own `moments`."""
    _require_gradient_of(grad.type, data.type)

    def spread(vector: Tensor) -> Tensor:
        return per_channel(vector, data, axis)

    mean, variance = moments(data, axis=axis)
    gain, count = 1 / sqrt(variance + epsilon), per_channel_count(data, axis)
    normal = (data - spread(mean)) * spread(gain)
    scale_grad, offset_grad = channel_sum(grad * normal, axis), channel_sum(grad, axis)
    unexplained = grad - spread(offset_grad / count) - normal * spread(scale_grad / count)
    return unexplained * (spread(scale) * spread(gain)), scale_grad, offset_grad


def _window_on_shape(
    grad: TensorType, *weights: TensorType, data_shape: Shape, **attrs: Any
) -> dict[str, Any]:
    return canonical_window(TensorType(float32, data_shape), *weights, **attrs)


def _window_on_data(grad: TensorType, data: TensorType, **attrs: Any) -> dict[str, Any]:
    return canonical_window(data, **attrs)


@builtin_composite(
    canonical=_window_on_shape, macs_per_output=lambda grad, weights, **_: math.prod(weights.shape[:3])
)
def conv2d_data_grad(
    grad: Tensor,
    weights: Tensor,
    *,
    data_shape: Shape,
    stride: Pair = (1, 1),
    dilation: Pair = (1, 1),
    padding: Padding = NO_PADDING,
) -> Tensor:
    """The gradient of a convolution's data: the spread-out gradient, convolved with flipped weights."""
    _require_convolved(grad, data_shape, weights.shape, stride=stride, dilation=dilation, padding=padding)
    window = Window((weights.shape[1], weights.shape[2]), stride, dilation, padding)
    spread = grad if stride == (1, 1) else dilate(grad, steps=(1, *stride, 1))
    margins, crops = [], []
    for axis, (forward_before, _) in enumerate(padding):
        extent = data_shape[axis + 1]
        before, after = (
            window.reach(axis) - 1 - forward_before,
            extent + forward_before - spread.shape[axis + 1],
        )
        margins.append((max(before, 0), max(after, 0)))
        crops.append(slice(max(-before, 0), max(-before, 0) + extent))
    flipped = transpose(weights[:, ::-1, ::-1], axes=(3, 1, 2, 0))
    return conv2d(spread, flipped, dilation=dilation, padding=margins)[:, crops[0], crops[1]]


@builtin_composite(
    canonical=_window_on_data, macs_per_output=lambda grad, data, **_: math.prod(grad.shape[:3])
)
def conv2d_filter_grad(
    grad: Tensor,
    data: Tensor,
    *,
    size: Pair,
    stride: Pair = (1, 1),
    dilation: Pair = (1, 1),
    padding: Padding = NO_PADDING,
) -> Tensor:
    """The gradient of a convolution's OHWI weights: one matrix product for each tap of the window."""
    shape = (*grad.shape[-1:], *size, data.shape[3])
    _require_convolved(grad, data.shape, shape, stride=stride, dilation=dilation, padding=padding)
    padded = data if padding == NO_PADDING else pad(data, widths=((0, 0), *padding, (0, 0)))
    by_channel = transpose(reshape(grad, shape=(-1, shape[0])))

    def tap(y: int, x: int) -> Tensor:
        seen = [
            slice(
                at * dilation[axis],
                at * dilation[axis] + (grad.shape[axis + 1] - 1) * stride[axis] + 1,
                stride[axis],
            )
            for axis, at in enumerate((y, x))
        ]
        return matmul(by_channel, reshape(padded[:, seen[0], seen[1]], shape=(-1, shape[3])))

    return reshape(concatenate(*(tap(y, x) for y, x in np.ndindex(size)), axis=1), shape=shape)


def _max_pool_grad_type(grad: TensorType, data: TensorType, **attrs: Any) -> TensorType:
    _require_gradient_of(grad, pooled_type(data, **attrs))
    return data


@primitive(infer=_max_pool_grad_type, canonical=_window_on_data)
def max_pool_grad(
    grad: Array, data: Array, *, size: Pair, stride: Pair = (1, 1), padding: Padding = NO_PADDING
) -> Array:
    """Each window's gradient goes to its greatest input; among equals, to the first."""
    window = Window(size, stride, padding=padding)
    seen = np.stack([pixels for _, _, pixels in window.taps(data, np.nan)])
    greatest = np.fmax.reduce(seen)

    def shares() -> Iterator[Array]:
        unclaimed = np.ones(grad.shape, bool)
        for pixels in seen:
            wins = unclaimed & (pixels == greatest)
            unclaimed &= ~wins
            yield np.where(wins, grad, 0)

    return window.spread(shares(), data.shape).astype(float32)


@builtin_composite(canonical=_window_on_shape)
def average_pool_grad(
    grad: Tensor, *, data_shape: Shape, size: Pair, stride: Pair = (1, 1), padding: Padding = NO_PADDING
) -> Tensor:
    """Each window's gradient is shared evenly by the pixels in it."""
    forward = pooled_type(TensorType(float32, data_shape), size=size, stride=stride, padding=padding)
    _require_gradient_of(grad.type, forward)
    taps = Window(size, stride, padding=padding).taps(np.ones((1, *data_shape[1:3], 1), float32), 0)
    counts = sum(pixels for _, _, pixels in taps)
    return sum_pool_grad(grad / counts, data_shape=data_shape, size=size, stride=stride, padding=padding)


def _sum_pool_grad_type(grad: TensorType, *, data_shape: Shape, **attrs: Any) -> TensorType:
    return _max_pool_grad_type(grad, TensorType(float32, data_shape), **attrs)


@primitive(infer=_sum_pool_grad_type, canonical=_window_on_shape)
def sum_pool_grad(
    grad: Array, *, data_shape: Shape, size: Pair, stride: Pair = (1, 1), padding: Padding = NO_PADDING
) -> Array:
    """Each pixel gets the gradients of all the windows that hold it."""
    return Window(size, stride, padding=padding).spread([grad] * math.prod(size), data_shape).astype(float32)
