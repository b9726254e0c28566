"""Softmax and the normalizations."""

import math
from functools import reduce
from typing import Literal

from byoc import ops
from byoc.onnx.binding import Translation
from byoc.onnx.building import Ints, Unsupported, floats, moved_axis, padded, reshaped, sliced
from byoc.onnx.operators.movement import flatten
from byoc.ops import Op, Tensor, layers
from byoc.ops.rules import positive_axis, require

_OPSET_WITH_ONE_AXIS = 13


def _along_last_axis(layer: Op) -> Translation:
    def translation(data: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
        is_old = opset < _OPSET_WITH_ONE_AXIS
        axis = positive_axis((1 if is_old else -1) if axis is None else axis, data.type.rank)
        if is_old and axis < data.type.rank - 1:
            return reshaped(layer(flatten(floats(data), axis=axis)), *data.shape)
        return moved_axis(layer(moved_axis(floats(data), axis, -1)), -1, axis)

    return translation


def _per_channel(numbers: Tensor, data: Tensor) -> Tensor:
    return reshaped(numbers, numbers.type.size, *[1] * (data.type.rank - 2))


def _affine(data: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    scaled = layers.multiply(data, scale)
    return scaled if bias is None else layers.add(scaled, bias)


def _standardized(data: Tensor, axes: Ints, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """The data with mean 0 and deviation 1 over some axes, its mean, and 1 over its deviation."""
    mean = layers.mean(floats(data), axes=axes, keepdims=True)
    variance = layers.mean(layers.squared_difference(data, mean), axes=axes, keepdims=True)
    gain = layers.rsqrt(layers.add(variance, epsilon))
    return layers.multiply(layers.subtract(data, mean), gain), mean, gain


def _from_axis(data: Tensor, axis: int) -> Ints:
    return tuple(range(positive_axis(axis, data.type.rank), data.type.rank))


def batch_norm(
    data: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: Literal[0] = 0,
) -> Tensor:
    gain = layers.multiply(scale, layers.rsqrt(layers.add(variance, epsilon)))
    shift = layers.subtract(bias, layers.multiply(mean, gain))
    return _affine(floats(data), _per_channel(gain, data), _per_channel(shift, data))


def instance_norm(data: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    standard, _, _ = _standardized(data, _from_axis(data, 2), epsilon)
    return _affine(standard, _per_channel(scale, data), _per_channel(bias, data))


def group_norm(
    data: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    groups = reshaped(data, data.shape[0], num_groups, -1, math.prod(data.shape[2:]))
    standard, _, _ = _standardized(groups, (2, 3), epsilon)
    # Opset 18 has a scale and a bias for each group, and later ones for each channel.
    scale, bias = (reshaped(each, num_groups, -1, 1) for each in (scale, bias))
    return reshaped(_affine(standard, scale, bias), *data.shape)


def layer_norm(
    data: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    standard, mean, gain = _standardized(data, _from_axis(data, axis), epsilon)
    return _affine(standard, scale, bias), mean, gain


def skip_layer_norm(
    data: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = layers.add(floats(data) if bias is None else layers.add(floats(data), bias), skip)
    return *layer_norm(total, scale, shift, epsilon=epsilon), total


def rms_norm(
    data: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    power = layers.mean(layers.multiply(floats(data), data), axes=_from_axis(data, axis), keepdims=True)
    return layers.multiply(layers.multiply(data, layers.rsqrt(layers.add(power, epsilon))), scale)


def lp_norm(data: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    terms = layers.absolute(floats(data)) if p == 1 else layers.multiply(floats(data), data)
    total = layers.total(terms, axes=(axis,), keepdims=True)
    length = total if p == 1 else layers.sqrt(total)
    return layers.divide(data, layers.select(layers.is_equal(length, 0), 1.0, length))


def local_response_norm(
    data: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    require(size > 0, f"its size cannot be {size}")
    if size > 64:
        raise Unsupported("over more than 64 channels")
    widths = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (data.type.rank - 2)]
    squares = padded(layers.multiply(floats(data), data), widths)
    total = reduce(layers.add, (sliced(squares, {1: range(at, at + data.shape[1])}) for at in range(size)))
    return layers.multiply(data, ops.power(layers.add(layers.multiply(total, alpha / size), bias), -beta))


softmax = _along_last_axis(layers.softmax)

TRANSLATIONS: dict[str, Translation] = {
    "BatchNormalization": batch_norm,
    "GroupNormalization": group_norm,
    "InstanceNormalization": instance_norm,
    "LRN": local_response_norm,
    "LayerNormalization": layer_norm,
    "LogSoftmax": _along_last_axis(layers.log_softmax),
    "LpNormalization": lp_norm,
    "RMSNormalization": rms_norm,
    "Softmax": softmax,
    "com.microsoft.SkipLayerNormalization": skip_layer_norm,
}
