"""Convolutions and pools. TFLite's are NHWC, so each stands between transposes that later cancel."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from byoc import ops
from byoc.onnx.binding import Translation, with_attributes_of
from byoc.onnx.building import Ints, constant_like, floats, moved_axis, padded, reshaped, sliced, transposed
from byoc.onnx.geometry import (
    AutoPad,
    Track,
    from_nhwc,
    from_windows,
    patches,
    per_axis,
    split_padding,
    to_nhwc,
    tracks,
    windowed,
)
from byoc.ops import Tensor, Window, layers
from byoc.ops.rules import limits, require


def convolution_tracks(
    data: Tensor,
    weights: Tensor,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> list[Track]:
    """A convolution's windows. Every kind of convolution takes these attributes."""
    along = tracks(data, weights.shape[2:], strides, dilations, pads, auto_pad)
    fits = group > 0 and data.shape[1] == weights.shape[1] * group and weights.shape[0] % group == 0
    require(
        fits and kernel_shape in ((), weights.shape[2:]),
        f"weights {weights.type} in {group} groups do not fit data {data.type}",
    )
    return along


def convolved_patches(
    product: Callable[[Tensor, Tensor], Tensor],
    data: Tensor,
    weights: Tensor,
    along: list[Track],
    fill: Tensor,
) -> Tensor:
    """A convolution as a `product` of [groups, rows, depth] data and [groups, depth, outputs] weights."""
    seen = patches(data, along, fill)
    batch, windows, taps, channels = seen.shape
    groups = channels // (depth := weights.shape[1])
    rows = transposed(reshaped(seen, batch * windows, taps, groups, depth), 2, 0, 1, 3)
    columns = transposed(reshaped(weights, groups, -1, depth, taps), 0, 3, 2, 1)
    sums = product(reshaped(rows, groups, -1, taps * depth), reshaped(columns, groups, taps * depth, -1))
    return from_windows(reshaped(transposed(sums, 1, 0, 2), batch, windows, -1), along)


@with_attributes_of(convolution_tracks)
def convolution(data: Tensor, weights: Tensor, bias: Tensor | None = None, **geometry: Any) -> Tensor:
    along = convolution_tracks(floats(data), floats(weights), **geometry)
    if len(along) > 2:
        sums = convolved_patches(layers.batch_matmul, data, weights, along, constant_like(data, 0))
        return sums if bias is None else layers.add(sums, reshaped(bias, -1, *[1] * len(along)))
    pixels, attrs = windowed(data, along, 0)
    del attrs["size"]
    if weights.shape[1] == 1 < data.shape[1]:
        result = layers.depthwise(pixels, transposed(to_nhwc(weights), 3, 1, 2, 0), bias, **attrs)
    else:
        result = layers.convolution(pixels, to_nhwc(weights), bias, **attrs)
    return from_nhwc(result, data.type.rank)


def transposed_convolution(
    data: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    rank, (channels, outputs, *sizes) = data.type.rank - 2, floats(weights).shape
    fits = (
        len(sizes) == rank > 0 and channels == floats(data).shape[1] and group > 0 and channels % group == 0
    )
    require(fits, f"weights {weights.type} in {group} groups do not fit data {data.type}")
    strides, dilations = per_axis(strides, rank, 1, "strides"), per_axis(dilations, rank, 1, "dilations")
    pads, extras = per_axis(pads, 2 * rank, 0, "pads"), per_axis(output_padding, rank, 0, "output paddings")
    reaches = [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]
    fulls, crops = [], []
    for axis, extent in enumerate(data.shape[2:]):
        fulls.append((extent - 1) * strides[axis] + reaches[axis])
        before, after = pads[axis::rank] if auto_pad == "NOTSET" else (0, 0)
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - rank] if output_shape else extent * strides[axis]
            total = fulls[axis] + extras[axis] - wanted
            before, after = split_padding(total, auto_pad) if total > 0 else (0, total)
        crops.append((before, after - extras[axis]))
    if rank <= 2 and group == 1 and reaches == sizes:
        kernels = to_nhwc(transposed(weights, 1, 0, *range(2, rank + 2)))
        flat = [(1, 1, (0, 0))] * (2 - rank) + list(zip(fulls, strides, crops, strict=True))
        return from_nhwc(_spread(to_nhwc(data), kernels, bias, *zip(*flat, strict=True)), rank + 2)
    # Any other is an ordinary convolution, with mirrored weights, of the data spaced out with zeros.
    for axis, stride in enumerate(strides, 2):
        data = _spaced(data, axis, stride)
    widths = [
        (reach - 1 - before, reach - 1 - after) for reach, (before, after) in zip(reaches, crops, strict=True)
    ]
    swapped = transposed(reshaped(weights, group, channels // group, outputs, math.prod(sizes)), 0, 2, 1, 3)
    mirrored = reshaped(layers.reverse(swapped, axes=(3,)), group * outputs, channels // group, *sizes)
    return convolution(
        padded(data, [(0, 0), (0, 0), *widths]), mirrored, bias, dilations=dilations, group=group
    )


def _spread(
    pixels: Tensor, kernels: Tensor, bias: Tensor | None, fulls: Ints, stride: Ints, crops: tuple[Ints, ...]
) -> Tensor:
    """TFLite's transposed convolution, cropped from `fulls` rows and columns. A negative crop adds some."""
    batch, *extents, _ = pixels.shape
    height, width = (full - sum(crop) for full, crop in zip(fulls, crops, strict=True))
    window = Window((kernels.shape[1], kernels.shape[2]), (stride[0], stride[1]))
    is_multiple = [height, width] == [extent * step for extent, step in zip(extents, stride, strict=True)]
    if is_multiple and crops == window.same_padding(height, width):
        shape = batch, height, width, kernels.shape[0]
        return layers.transposed_convolution(
            pixels, kernels, bias, shape=shape, stride=stride, padding="same"
        )
    (top, _), (left, _) = crops
    shape = batch, max(fulls[0], top + height), max(fulls[1], left + width), kernels.shape[0]
    whole = layers.transposed_convolution(pixels, kernels, bias, shape=shape, stride=stride)
    return sliced(whole, {1: range(top, top + height), 2: range(left, left + width)})


def _spaced(data: Tensor, axis: int, stride: int) -> Tensor:
    """The data with stride - 1 zeros between its neighbours along an axis."""
    before, extent, after = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
    apart = padded(reshaped(data, -1, 1, math.prod(after)), [(0, 0), (0, stride - 1), (0, 0)])
    return sliced(reshaped(apart, *before, extent * stride, *after), {axis: range((extent - 1) * stride + 1)})


def _fits_a_layer(along: list[Track]) -> bool:
    return len(along) <= 2 and all(each.dilation == 1 or each.size == 1 for each in along)


def max_pool(
    data: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
    results: int,
) -> Tensor | tuple[Tensor, Tensor]:
    along = tracks(data, kernel_shape, strides, dilations, pads, auto_pad, bool(ceil_mode))
    greatest = _greatest(data, along)
    return greatest if results == 1 else (greatest, _places_of_greatest(data, along, storage_order))


def _places_of_greatest(data: Tensor, along: list[Track], columns_first: int) -> Tensor:
    """The index in the flattened data of each window's greatest value."""
    order = (0, 1, *range(data.type.rank - 1, 1, -1)) if columns_first else range(data.type.rank)
    numbers = np.arange(data.type.size).reshape([data.shape[axis] for axis in order]).transpose(order)
    seen = patches(data.builder.constant(numbers), along, data.builder.constant(np.int64(-1)))
    values = patches(data, along, constant_like(data, limits(data.dtype)[0]))
    taps = ops.arg_max(values, axis=2, dtype=np.int32)
    return from_windows(layers.gather(moved_axis(seen, 2, 3), taps, axis=3, batch_dims=3), along)


def _greatest(data: Tensor, along: list[Track]) -> Tensor:
    least = limits(data.dtype)[0]
    if not _fits_a_layer(along):
        return from_windows(ops.reduce_max(patches(data, along, constant_like(data, least)), axes=2), along)
    pixels, attrs = windowed(data, along, least)
    del attrs["dilation"]
    return from_nhwc(layers.max_pool(pixels, **attrs), data.type.rank)


def average_pool(
    data: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    along = tracks(floats(data), kernel_shape, strides, dilations, pads, auto_pad, bool(ceil_mode))
    if all(each.size == each.extent and each.count == 1 and not any(each.margins) for each in along):
        return layers.mean(data, axes=tuple(range(2, data.type.rank)), keepdims=True)
    if _fits_a_layer(along):
        pixels, attrs = windowed(data, along, 0, always_pads=bool(count_include_pad))
        del attrs["dilation"]
        means = from_nhwc(layers.average_pool(pixels, **attrs), data.type.rank)
        if attrs["padding"] == "same":
            return means
    else:
        means = from_windows(layers.mean(patches(data, along, constant_like(data, 0)), axes=2), along)
    # These means count every tap. A window that ONNX counts fewer taps of is scaled up.
    gains = []
    for each in along:
        low, high = (-each.before, each.extent + each.after) if count_include_pad else (0, each.extent)
        gains.append(each.size / np.maximum(((each.places >= low) & (each.places < high)).sum(1), 1))
    gain = reduce(np.multiply.outer, gains)
    return means if (gain == 1).all() else layers.multiply(means, constant_like(means, gain))


TRANSLATIONS: dict[str, Translation] = {
    "AveragePool": average_pool,
    "Conv": convolution,
    "ConvTranspose": transposed_convolution,
    "MaxPool": max_pool,
}
