"""Operators on quantized tensors.

A QLinear operator is translated as its float operator between DequantizeLinear and QuantizeLinear, which
`stored.py` then joins into a quantized layer.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from byoc import ops
from byoc.errors import GraphError
from byoc.ir import Quantization, TensorType, float32, int8, int32, uint8
from byoc.onnx.binding import Translation, with_attributes_of
from byoc.onnx.building import (
    Unsupported,
    builder_of,
    cast,
    constant_like,
    floats,
    joined,
    moved_axis,
    reshaped,
    taken,
)
from byoc.onnx.container import computed_dtype
from byoc.onnx.operators import functions, normalizing, products, reducing, windows
from byoc.onnx.stored import StoredForms
from byoc.ops import Tensor, layers
from byoc.ops.rules import BYTES, QUANTIZED, limits, positive_axis, require, require_dtype


def _spread(numbers: Tensor, data: Tensor, axis: int, block_size: int) -> Tensor:
    """Scales or zero points as floats, in a shape that broadcasts against the data."""
    numbers = cast(numbers, float32)
    if numbers.type.size == 1:
        return reshaped(numbers)
    axis = positive_axis(axis, data.type.rank)
    if block_size:
        return taken(numbers, np.arange(data.shape[axis]) // block_size, axis)
    require(
        numbers.shape == (data.shape[axis],),
        f"{numbers.type} is not one number for each index on axis {axis}",
    )
    return reshaped(numbers, -1, *[1] * (data.type.rank - axis - 1))


def _known_scale(
    kind: TensorType, scale: Tensor, zero_point: Tensor | None, axis: int
) -> Quantization | None:
    """The scales as byoc's types hold them, if they are constants that it can hold."""
    if scale.value.is_constant:
        numbers = scale.value.array
        # Weights in blocks or channels may have scales of 0 or below.
        is_sound = np.isfinite(numbers) & ((numbers > 0) | (numbers.size > 1))
        require(is_sound.all(), f"a scale must be positive and finite, not {numbers[~is_sound][:1].tolist()}")
    if (
        all(each.value.is_constant for each in (scale, zero_point) if each is not None)
        and scale.type.rank <= 1
    ):
        zero_points = 0 if zero_point is None else zero_point.value.array
        with suppress(GraphError):
            quant = Quantization(scale.value.array, zero_points, axis % max(kind.rank, 1))
            return TensorType(kind.dtype, kind.shape, quant).quant
    return None


def dequantize(
    data: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    forms: StoredForms,
) -> Tensor:
    require_dtype(data.type, (*QUANTIZED, int32))
    quant = None if block_size else _known_scale(data.type, floats(scale), zero_point, axis)
    if quant and quant.axis is None and data.dtype in QUANTIZED:
        return forms.dequantize(builder_of(data).relabelled(data, quant))
    real = cast(data, float32)
    if zero_point is not None and not _is_zero(zero_point):
        real = layers.subtract(real, _spread(zero_point, data, axis, block_size))
    real = layers.multiply(real, _spread(scale, data, axis, block_size))
    return (
        forms.note(real, builder_of(data).relabelled(data, quant))
        if quant and data.value.is_constant
        else real
    )


def quantize(
    data: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: bool = True,
    forms: StoredForms,
) -> Tensor:
    dtype = computed_dtype(output_dtype or TensorProto.UINT8) if zero_point is None else zero_point.dtype
    if dtype not in QUANTIZED:
        raise Unsupported(f"to {dtype}")
    data = cast(data, float32)
    quant = (
        None if block_size else _known_scale(TensorType(dtype, data.shape), floats(scale), zero_point, axis)
    )
    if quant and quant.axis is None and not data.value.is_constant:
        return forms.quantize(data, dtype, quant)
    offset = None if zero_point is None else _spread(zero_point, data, axis, block_size)
    return _in_steps(data, _spread(scale, data, axis, block_size), offset, dtype)


def _in_steps(data: Tensor, scale: Tensor, zero_point: Tensor | None, dtype: np.dtype) -> Tensor:
    """ONNX's formula for quantizing, for scales that TFLite's layer cannot take."""
    steps, (low, high) = layers.round_to_even(layers.divide(data, scale)), limits(dtype)
    steps = steps if zero_point is None else layers.add(steps, zero_point)
    return cast(layers.minimum(layers.maximum(steps, low), high), dtype)


def quantize_dynamically(data: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    row = reshaped(floats(data), -1)
    low, high = layers.minimum(ops.reduce_min(row), 0), layers.maximum(ops.reduce_max(row), 0)
    span = layers.subtract(high, low)
    scale = layers.select(layers.is_equal(span, 0), 1.0, layers.divide(span, 255))
    zero_point = _in_steps(ops.negate(low), scale, None, uint8)
    return _in_steps(data, scale, cast(zero_point, float32), uint8), scale, zero_point


def _signed(data: Tensor, zero_point: Tensor | None) -> tuple[Tensor, Tensor]:
    """8-bit data as int8 with no scale, and its zero point in int32, moved by as much as the data was."""
    require_dtype(data.type, BYTES)
    offset = data.builder.constant(np.int32(0)) if zero_point is None else cast(zero_point, int32)
    if data.dtype == int8:
        return builder_of(data).relabelled(data, None), offset
    return cast(layers.subtract(cast(data, int32), 128), int8), layers.subtract(offset, 128)


def _is_zero(offset: Tensor) -> bool:
    return offset.value.is_constant and not offset.value.array.any()


def _integer_product(left: Tensor, right: Tensor, left_zero: Tensor, right_zero: Tensor) -> Tensor:
    """The int32 product of int8 matrices less their zero points, which may be known only at run time."""
    sums = layers.batch_matmul(left, right, dtype=int32)
    if not _is_zero(left_zero):
        column_sums = layers.total(cast(right, int32), axes=-2, keepdims=True)
        if not _is_zero(right_zero):
            column_sums = layers.subtract(column_sums, layers.multiply(right_zero, left.shape[-1]))
        sums = layers.subtract(sums, layers.multiply(column_sums, left_zero))
    if not _is_zero(right_zero):
        row_sums = layers.total(cast(left, int32), axes=-1, keepdims=True)
        sums = layers.subtract(sums, layers.multiply(row_sums, right_zero))
    return sums


def matmul_integer(
    left: Tensor, right: Tensor, left_zero_point: Tensor | None = None, right_zero_point: Tensor | None = None
) -> Tensor:
    (left, left_zero), (right, right_zero) = _signed(left, left_zero_point), _signed(right, right_zero_point)
    if left_zero.type.rank == 1:
        left_zero = reshaped(left_zero, -1, 1)
    return products.as_matrices(
        partial(_integer_product, left_zero=left_zero, right_zero=right_zero), left, right
    )


@with_attributes_of(windows.convolution_tracks)
def convolution_integer(
    data: Tensor,
    weights: Tensor,
    data_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    **geometry: Any,
) -> Tensor:
    along = windows.convolution_tracks(data, weights, **geometry)
    (data, data_zero), (weights, weight_zero) = (
        _signed(data, data_zero_point),
        _signed(weights, weight_zero_point),
    )
    if weight_zero.type.size > 1:
        weight_zero = reshaped(weight_zero, geometry.get("group", 1), 1, -1)

    def product(rows: Tensor, columns: Tensor) -> Tensor:
        return _integer_product(rows, columns, reshaped(data_zero), weight_zero)

    return windows.convolved_patches(product, data, weights, along, cast(data_zero, int8))


def matmul_integer_to_float(
    left: Tensor,
    right: Tensor,
    left_scale: Tensor,
    right_scale: Tensor,
    left_zero_point: Tensor | None = None,
    right_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums = cast(matmul_integer(left, right, left_zero_point, right_zero_point), float32)
    result = layers.multiply(sums, layers.multiply(left_scale, right_scale))
    return result if bias is None else layers.add(result, bias)


def dynamic_matmul(
    left: Tensor, right: Tensor, scale: Tensor, zero_point: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    steps, left_scale, left_zero_point = quantize_dynamically(left)
    return matmul_integer_to_float(steps, right, left_scale, scale, left_zero_point, zero_point, bias)


def _requantized(
    real: Tensor, scale: Tensor, zero_point: Tensor | None, like: Tensor, forms: StoredForms
) -> Tensor:
    """Without a zero point, a QLinear operator's result has the type of its data."""
    return quantize(real, scale, constant_like(like, 0) if zero_point is None else zero_point, forms=forms)


def _real_bias(
    bias: Tensor | None, data_scale: Tensor, weight_scale: Tensor, forms: StoredForms
) -> Tensor | None:
    if bias is None:
        return None
    unit = layers.multiply(reshaped(data_scale), weight_scale)
    return dequantize(bias, unit, axis=-1, forms=forms)


@with_attributes_of(windows.convolution_tracks)
def linear_convolution(
    data: Tensor,
    data_scale: Tensor,
    data_zero_point: Tensor,
    weights: Tensor,
    weight_scale: Tensor,
    weight_zero_point: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    bias: Tensor | None = None,
    *,
    forms: StoredForms,
    **geometry: Any,
) -> Tensor:
    real = windows.convolution(
        dequantize(data, data_scale, data_zero_point, forms=forms),
        dequantize(weights, weight_scale, weight_zero_point, axis=0, forms=forms),
        _real_bias(bias, data_scale, weight_scale, forms),
        **geometry,
    )
    return quantize(real, scale, zero_point, forms=forms)


@with_attributes_of(products.gemm)
def linear_gemm(
    left: Tensor,
    left_scale: Tensor,
    left_zero_point: Tensor,
    right: Tensor,
    right_scale: Tensor,
    right_zero_point: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero_point: Tensor | None = None,
    *,
    forms: StoredForms,
    **options: Any,
) -> Tensor:
    real = products.gemm(
        dequantize(left, left_scale, left_zero_point, forms=forms),
        dequantize(right, right_scale, right_zero_point, axis=0 if options.get("transB") else 1, forms=forms),
        _real_bias(bias, left_scale, right_scale, forms),
        **{**options, "beta": options.get("alpha", 1.0)},
    )
    return real if scale is None else _requantized(real, scale, zero_point, left, forms)


def _of_two(combine: Callable[[Tensor, Tensor], Tensor]) -> Translation:
    def translation(
        left: Tensor,
        left_scale: Tensor,
        left_zero_point: Tensor | None,
        right: Tensor,
        right_scale: Tensor,
        right_zero_point: Tensor | None,
        scale: Tensor,
        zero_point: Tensor | None = None,
        *,
        forms: StoredForms,
    ) -> Tensor:
        real = combine(
            dequantize(left, left_scale, left_zero_point, axis=-2, forms=forms),
            dequantize(right, right_scale, right_zero_point, axis=-1, forms=forms),
        )
        return _requantized(real, scale, zero_point, left, forms)

    return translation


def _of_one(function: Translation) -> Translation:
    @with_attributes_of(function)
    def translation(
        data: Tensor,
        data_scale: Tensor,
        data_zero_point: Tensor | None,
        scale: Tensor,
        zero_point: Tensor | None = None,
        *,
        channels_last: bool = False,
        forms: StoredForms,
        **options: Any,
    ) -> Tensor:
        real = dequantize(data, data_scale, data_zero_point, forms=forms)
        real = function(moved_axis(real, -1, 1) if channels_last else real, **options)
        return _requantized(
            moved_axis(real, 1, -1) if channels_last else real, scale, zero_point, data, forms
        )

    return translation


def linear_concatenate(
    scale: Tensor, zero_point: Tensor, *triples: Tensor, axis: int, forms: StoredForms
) -> Tensor:
    parts = (dequantize(*triples[at : at + 3], forms=forms) for at in range(0, len(triples), 3))
    return quantize(joined(*parts, axis=axis), scale, zero_point, forms=forms)


def linear_where(condition: Tensor, *triples: Tensor, forms: StoredForms) -> Tensor:
    require(len(triples) == 8, f"it takes 9 inputs, not {len(triples) + 1}")
    chosen, other = (dequantize(*triples[at : at + 3], forms=forms) for at in (0, 3))
    return quantize(layers.select(condition, chosen, other), *triples[6:], forms=forms)


TRANSLATIONS: dict[str, Translation] = {
    "ConvInteger": convolution_integer,
    "DequantizeLinear": dequantize,
    "DynamicQuantizeLinear": quantize_dynamically,
    "MatMulInteger": matmul_integer,
    "QLinearConv": linear_convolution,
    "QLinearMatMul": _of_two(products.matmul),
    "QuantizeLinear": quantize,
    "com.microsoft.DequantizeLinear": dequantize,
    "com.microsoft.DynamicQuantizeMatMul": dynamic_matmul,
    "com.microsoft.MatMulIntegerToFloat": matmul_integer_to_float,
    "com.microsoft.QGemm": linear_gemm,
    "com.microsoft.QLinearAdd": _of_two(layers.add),
    "com.microsoft.QLinearAveragePool": _of_one(windows.average_pool),
    "com.microsoft.QLinearConcat": linear_concatenate,
    "com.microsoft.QLinearGlobalAveragePool": _of_one(reducing.global_average_pool),
    "com.microsoft.QLinearLeakyRelu": _of_one(functions.leaky_relu),
    "com.microsoft.QLinearMul": _of_two(layers.multiply),
    "com.microsoft.QLinearSigmoid": _of_one(functions.TRANSLATIONS["Sigmoid"]),
    "com.microsoft.QLinearSoftmax": _of_one(normalizing.softmax),
    "com.microsoft.QLinearWhere": linear_where,
    "com.microsoft.QuantizeLinear": quantize,
}
