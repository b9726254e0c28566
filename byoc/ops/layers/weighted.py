"""Layers with weights: a sum of products, a bias, and a requantization or a clamp."""

import math
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any, Literal, NamedTuple

import numpy as np

from byoc.ir import Array, Quantization, Shape, float32, int8, int16, int32, int64
from byoc.ops import layout
from byoc.ops.arithmetic import bias_add
from byoc.ops.builder import Tensor
from byoc.ops.convolution import conv2d, dense, depthwise_conv2d, sum_dtype
from byoc.ops.elementwise import cast
from byoc.ops.layers.dense_scaling import quantized_dense
from byoc.ops.layers.dynamic import dynamic_products
from byoc.ops.layers.movement import reshaped
from byoc.ops.layers.scaling import Activation, finished, given, layer, rescaled, rescaled_in_float, unwrapped
from byoc.ops.matrix import matmul, quantized_matmul
from byoc.ops.rules import BYTES, SIGNED, require, require_rank
from byoc.ops.window import NO_PADDING, Padding, Pair, Window, canonical_window

_GREATEST_TRANSPOSED_STRIDE = 64


def _is_dynamic(data: Tensor, weights: Tensor) -> bool:
    return data.dtype == float32 and weights.dtype in BYTES


def _zero_points(data: Tensor, weights: Tensor, centred_weights: bool = False) -> dict[str, Any]:
    """`centred_weights` is for the kernels of LiteRT that take the zero point of int8 weights to be 0."""
    if data.dtype == float32:
        return {}
    zero_point = 0 if centred_weights and weights.dtype == int8 else weights.quant.zero_point
    return {"data_zero_point": data.quant.zero_point, "weight_zero_point": zero_point}


def _as_vector(bias: Tensor | None) -> Tensor | None:
    """LiteRT counts a bias's values and ignores its shape, which some exporters give as [1, channels]."""
    if bias is None or bias.type.rank == 1:
        return bias
    if bias.value.is_constant:
        return bias.builder.constant(bias.value.array.reshape(-1))
    return layout.reshape(bias, shape=(-1,))


def _weight_scales(weights: Tensor, channel_axis: int) -> Array:
    axis = weights.quant.axis
    require(axis in (None, channel_axis), f"its weights have scales along axis {axis}, not {channel_axis}")
    return np.squeeze(weights.quant.scales)


def _finish(
    sums: Tensor,
    bias: Tensor | None,
    data: Tensor,
    weight_scales: Callable[[], Array],
    activation: Activation,
    output: Quantization | None,
    *,
    is_dense: bool = False,
    int32_sums: bool = False,
) -> Tensor:
    if bias is not None:
        # For int16 data, the type of the bias is that of LiteRT's sums, and so sets its rounding.
        int32_sums = bias.dtype == int32
        sums = bias_add(sums, cast(bias, dtype=int64) if int32_sums and sums.dtype == int64 else bias)
    if data.dtype == float32:
        return finished(sums, activation)
    output = given(output)
    factor = data.quant.scale * weight_scales() / output.scale
    if is_dense:
        return rescaled_in_float(sums, factor, data.dtype, output, activation)
    if sums.dtype == int64 and int32_sums:
        results = rescaled(cast(sums, dtype=int32), factor, data.dtype, output, activation)
        return unwrapped(results, sums, factor, output, activation)
    return rescaled(
        sums, factor, data.dtype, output, activation, "coarse" if sums.dtype == int64 else "twice"
    )


def _weighted(
    product: Callable[..., Tensor],
    data: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    activation: Activation,
    output: Quantization | None,
    *,
    channel_axis: int = 0,
    symmetric: bool = False,
    centred_weights: bool = False,
) -> Tensor:
    scales, is_dense = partial(_weight_scales, weights, channel_axis), product is dense
    bias, zero_points = _as_vector(bias), _zero_points(data, weights, centred_weights)
    if is_dense and data.dtype in BYTES:
        factor = np.asarray(data.quant.scale * scales() / given(output).scale)
        return quantized_dense(data, weights, bias, zero_points, factor, given(output), activation)
    if _is_dynamic(data, weights):
        sums = dynamic_products(product, data, weights, scales(), (-1,) if is_dense else (1, 2, 3), symmetric)
    else:
        sums = product(data, weights, **zero_points)
    return _finish(sums, bias, data, scales, activation, output, is_dense=is_dense)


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
    """TFLite's CONV_2D: NHWC data, OHWI weights. Weights with fewer input channels make it grouped."""
    product = partial(conv2d, stride=stride, dilation=dilation, padding=padding)
    symmetric = _is_dynamic(data, weights) and len(set(weights.quant.scales)) == 1
    return _weighted(product, data, weights, bias, activation, output, symmetric=symmetric)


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
    product = partial(depthwise_conv2d, stride=stride, dilation=dilation, padding=padding)
    return _weighted(product, data, weights, bias, activation, output, channel_axis=3, centred_weights=True)


@layer()
def fully_connected(
    data: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    keep_dims: bool = False,
    asymmetric: bool = False,
    activation: Activation = "none",
    output: Quantization | None = None,
) -> Tensor:
    """TFLite's FULLY_CONNECTED. Without `keep_dims` the data is read as rows of the weights' width.

    `asymmetric` is how float data is quantized for 8-bit weights.
    """
    require_rank(weights.type, 2, "weights")
    is_rows = keep_dims or data.shape[1:] == weights.shape[1:]
    rows = data if is_rows else layout.reshape(data, shape=(-1, weights.shape[1]))
    per_channel = weights.dtype in BYTES and weights.quant.axis is not None
    return _weighted(
        dense, rows, weights, bias, activation, output, symmetric=not asymmetric, centred_weights=per_channel
    )


@layer()
def transposed_convolution(
    data: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    shape: Shape,
    stride: Pair = (1, 1),
    padding: Literal["same", "valid"] = "valid",
    int32_sums: bool = False,
    activation: Activation = "none",
    output: Quantization | None = None,
) -> Tensor:
    """TFLite's TRANSPOSE_CONV: NHWC data, OHWI weights, and the result's `shape`.

    Each place within a stride is an ordinary convolution with its own taps of the kernel, and their
    results are interleaved. So no product is spent on zeros between the pixels. `int32_sums` makes
    int16 data with no bias round as it does with an int32 one.
    """
    require_rank(data.type, 4)
    require_rank(weights.type, 4, "weights")
    (batch, *extents, _), (channels, *size, depth) = data.shape, weights.shape
    fits = len(shape) == 4 and (shape[0], shape[3], depth) == (batch, channels, data.shape[3])
    require(
        fits and min(*shape, *size) > 0, f"{data.type} and weights {weights.type} cannot give {list(shape)}"
    )
    require(
        0 < min(stride) <= max(stride) <= _GREATEST_TRANSPOSED_STRIDE,
        f"its stride of {stride} is out of range",
    )
    crops = Window((size[0], size[1]), stride).same_padding(*shape[1:3]) if padding == "same" else NO_PADDING
    if bias is not None:
        require(bias.type.size == channels, f"a bias of {bias.type} does not fit {channels} channels")
    rows, columns = (-(-shape[axis + 1] // stride[axis]) for axis in (0, 1))
    zero_points, flipped = _zero_points(data, weights, centred_weights=True), _flipped_taps(weights, stride)

    def results(down: _Phases, across: _Phases) -> Tensor:
        """[batch, rows, places down, columns, places across * channels]"""
        places = down.length * across.length

        def scales() -> Array:
            return np.tile(each, places) if (each := _weight_scales(weights, 0)).ndim else each

        def product(pixels: Tensor, kernels: Tensor, **attrs: Any) -> Tensor:
            read = down.pixels, across.pixels
            whole = all(part == slice(0, extent) for part, extent in zip(read, extents, strict=True))
            pixels = pixels if whole else pixels[:, read[0], read[1]]
            return conv2d(pixels, kernels, padding=(down.padding, across.padding), **attrs)

        if down.taps and across.taps:
            own = flipped[down.places, across.places, :, -down.taps :, -across.taps :]
            kernels = reshaped(own, places * channels, down.taps, across.taps, depth)
            if _is_dynamic(data, weights):
                sums = dynamic_products(product, data, kernels, scales(), (1, 2, 3), symmetric=False)
            else:
                sums = product(data, kernels, **zero_points)
        else:
            sums = data.builder.constant(np.zeros((1, 1, 1, places * channels), sum_dtype(data.dtype)))
        biases = None
        if bias is not None:
            biases = reshaped(
                layout.broadcast(reshaped(bias, channels), shape=(places, channels)), places * channels
            )
        packed = _finish(sums, biases, data, scales, activation, output, int32_sums=int32_sums)
        if not (down.taps and across.taps):
            packed = layout.broadcast(packed, shape=(batch, rows, columns, places * channels))
        if down.length == 1:
            return reshaped(packed, batch, rows, 1, columns, across.length * channels)
        split = reshaped(packed, batch, rows, columns, down.length, across.length * channels)
        return layout.transpose(split, axes=(0, 1, 3, 2, 4))

    def joined(parts: list[Tensor], axis: int) -> Tensor:
        return layout.concatenate(*parts, axis=axis) if parts[1:] else parts[0]

    downs, acrosses = map(_phases, extents, (rows, columns), size, stride, (crop for crop, _ in crops))
    spread = joined([joined([results(down, across) for across in acrosses], 4) for down in downs], 2)
    spread = reshaped(spread, batch, rows * stride[0], columns * stride[1], channels)
    return spread if spread.shape == shape else spread[:, : shape[1], : shape[2]]


class _Phases(NamedTuple):
    """Along one axis of a transposed convolution, the places within a stride that read the same pixels."""

    length: int
    places: slice
    """Where their taps lie within each stride of the kernel."""
    taps: int
    pixels: slice
    padding: tuple[int, int]


def _phases(extent: int, outputs: int, size: int, stride: int, crop: int) -> list[_Phases]:
    def reach(place: int) -> tuple[int, int]:
        """The last pixel that a place's first output reads, and how many it reads."""
        return place // stride, len(range(place % stride, size, stride))

    phases = []
    for (last, taps), run in groupby(range(crop, crop + stride), reach):
        places = [place % stride for place in run]
        start, stop = last + 1 - taps, last + outputs
        pixels, padding = slice(max(start, 0), min(stop, extent)), (max(-start, 0), max(stop - extent, 0))
        phases.append(
            _Phases(len(places), slice(places[0], places[-1] + 1), taps * (start < extent), pixels, padding)
        )
    return phases


def _flipped_taps(weights: Tensor, stride: Pair) -> Tensor:
    """OHWI weights as [place down, place across, O, taps down, taps across, I], with the taps reversed.

    A place that has fewer taps than the others starts with a filler, which is never read.
    """
    channels, height, width, depth = weights.shape
    filled = layout.pad(
        weights, widths=((0, 0), (0, -height % stride[0]), (0, -width % stride[1]), (0, 0)), value=0
    )
    split = reshaped(
        filled,
        channels,
        filled.shape[1] // stride[0],
        stride[0],
        filled.shape[2] // stride[1],
        stride[1],
        depth,
    )
    return layout.transpose(split[:, ::-1, :, ::-1], axes=(2, 4, 0, 1, 3, 5))


@layer(types=SIGNED)
def batch_matmul(
    left: Tensor,
    right: Tensor,
    *,
    transpose_left: bool = False,
    transpose_right: bool = False,
    asymmetric: bool = False,
    dtype: np.dtype | None = None,
    output: Quantization | None = None,
) -> Tensor:
    """TFLite's BATCH_MATMUL. With one 8-bit matrix on the right it is a `dense`, which targets know.

    int8 operands may give the `dtype` int32: the sums of their stored values' products, whatever the scales.
    """
    gives_sums = dtype is not None and dtype != left.dtype
    require(
        not gives_sums or (left.dtype == right.dtype == int8 and dtype == int32),
        f"gives no {dtype} from {left.dtype}",
    )
    if right.dtype == float32:
        return matmul(left, right, transpose_left=transpose_left, transpose_right=transpose_right)
    require(min(left.type.rank, right.type.rank) >= 2, f"cannot multiply {left.type} by {right.type}")

    def swapped(matrices: Tensor) -> Tensor:
        return layout.transpose(matrices, axes=(*range(matrices.type.rank - 2), -1, -2))

    def product(
        rows: Tensor, matrices: Tensor, data_zero_point: int = 0, weight_zero_point: int = 0
    ) -> Tensor:
        if matrices.dtype != int16 and math.prod(matrices.shape[:-2]) == 1:
            matrix = reshaped(matrices, *matrices.shape[-2:])
            weights = matrix if transpose_right else swapped(matrix)
            # A reshape of the sums would stand between them and their scaling, which targets take together.
            rows = reshaped(rows, *[1] * (matrices.type.rank - rows.type.rank), *rows.shape)
            return dense(rows, weights, data_zero_point=data_zero_point, weight_zero_point=weight_zero_point)
        if matrices.dtype == float32:
            return matmul(rows, matrices, transpose_right=transpose_right)
        zero_points = data_zero_point, weight_zero_point
        return quantized_matmul(rows, matrices, zero_points=zero_points, transpose_right=transpose_right)

    rows = swapped(left) if transpose_left else left
    if gives_sums:
        return product(rows, right)
    scales = _weight_scales(right, right.type.rank - (2 if transpose_right else 1))
    if _is_dynamic(left, right):
        return dynamic_products(product, rows, right, scales, (-1,), not asymmetric)
    sums, output = product(rows, right, **_zero_points(left, right)), given(output)
    factor = left.quant.scale * scales / output.scale
    return rescaled(sums, factor, left.dtype, output, rounding="coarse" if sums.dtype == int64 else "twice")
