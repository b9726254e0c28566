"""Functions of one element. On quantized data each is a clamp, a requantization or a table."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from byoc.ir import Array, Quantization, float32, int8, int16, int32
from byoc.ops import elementwise
from byoc.ops.arithmetic import clamp
from byoc.ops.builder import Tensor
from byoc.ops.define import Op
from byoc.ops.elementwise import where
from byoc.ops.layers import tables
from byoc.ops.layers.scaling import Activation, activated, given, layer, rescaled
from byoc.ops.layers.tables import in_float32
from byoc.ops.lookup import every_value, lookup
from byoc.ops.rules import BYTES, FLOAT, QUANTIZED, SIGNED, limits

Table = Callable[[np.dtype, Quantization, Quantization], Array]
_ERFC_SERIES = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
"""Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7."""


def _tabulated(data: Tensor, table: Table, output: Quantization | None) -> Tensor:
    return lookup(data, table(data.dtype, data.quant, given(output)))


def _function(name: str, on_floats: Callable[[Tensor], Tensor], table: Table, **facts: Any) -> Op:
    def expansion(data: Tensor, *, output: Quantization | None = None) -> Tensor:
        return _tabulated(data, table, output) if data.dtype in QUANTIZED else on_floats(data)

    return layer(name, **facts)(expansion)


def _float_function(name: str, on_floats: Callable[[Tensor], Tensor]) -> Op:
    def expansion(data: Tensor) -> Tensor:
        return on_floats(data)

    return layer(name, FLOAT)(expansion)


def _rectifier(activation: Activation, **facts: Any) -> Op:
    def expansion(data: Tensor, *, output: Quantization | None = None) -> Tensor:
        if data.dtype not in QUANTIZED or output in (None, data.quant):
            return activated(data, activation, data.type.quant)
        factor, zero_point = data.quant.scale / given(output).scale, data.quant.zero_point
        return rescaled(data, factor, data.dtype, given(output), activation, input_zero_point=zero_point)

    return layer(activation, **facts)(expansion)


def _sigmoid_table(dtype: np.dtype, source: Quantization, output: Quantization) -> Array:
    if dtype == int16:
        return tables.sigmoid_16(source.scale, as_tanh=False)
    return tables.sampled(lambda real: 1 / (1 + in_float32(np.exp)(-real)), dtype, source, output)


def _tanh_table(dtype: np.dtype, source: Quantization, output: Quantization) -> Array:
    if dtype == int16:
        return tables.sigmoid_16(source.scale, as_tanh=True)
    return tables.sampled(in_float32(np.tanh), dtype, source, output)


def _log_table(dtype: np.dtype, source: Quantization, output: Quantization) -> Array:
    least = (limits(dtype)[0] - output.zero_point) * output.scale
    return tables.sampled(
        in_float32(lambda real: np.where(real > 0, np.log(real), least)), dtype, source, output
    )


def _rsqrt_table(dtype: np.dtype, source: Quantization, output: Quantization) -> Array:
    if dtype != int16:
        return tables.reciprocal_root(dtype, source, output)
    greatest = 32767 * output.scale
    return tables.sampled(lambda real: np.where(real > 0, 1 / np.sqrt(real), greatest), dtype, source, output)


def _sqrt_table(dtype: np.dtype, source: Quantization, output: Quantization) -> Array:
    real = np.maximum(every_value(dtype) - source.zero_point, 0).astype(float32)
    with np.errstate(all="ignore"):
        steps = np.sqrt(real * np.float32(source.scale)) / np.float32(output.scale)
        return tables.saturated(np.trunc(steps) + output.zero_point, dtype)


def _round_to_even(data: Tensor) -> Tensor:
    away = elementwise.round(data)
    return where(elementwise.equal(abs(data - away), 0.5), elementwise.round(data * 0.5) * 2, away)


relu = _rectifier("relu")
relu6 = _rectifier("relu6")
relu_n1_to_1 = _rectifier("relu_n1_to_1", types=(float32, *BYTES))
relu_0_to_1 = _rectifier("relu_0_to_1", types=(float32, *BYTES))
logistic = _function("logistic", elementwise.sigmoid, _sigmoid_table)
tanh = _function("tanh", elementwise.tanh, _tanh_table)
exp = _function("exp", elementwise.exp, partial(tables.sampled, in_float32(np.exp)), types=SIGNED)
log = _function("log", elementwise.log, _log_table, types=SIGNED)
sqrt = _function("sqrt", elementwise.sqrt, _sqrt_table, types=SIGNED)
rsqrt = _function("rsqrt", lambda data: 1 / elementwise.sqrt(data), _rsqrt_table, types=SIGNED)
absolute = _function("absolute", abs, tables.absolute, types=(*SIGNED, int32))
hard_swish = _function(
    "hard_swish",
    lambda data: data * clamp(data + 3, minimum=0, maximum=6) / 6,
    tables.hard_swish,
    types=(float32, *BYTES),
)
elu = _function(
    "elu",
    lambda data: where(data < 0, elementwise.exp(data) - 1, data),
    partial(tables.sampled, in_float32(lambda real: np.where(real < 0, np.expm1(real), real))),
    types=(float32, int8),
)
square = _float_function("square", lambda data: data * data)
ceil = _float_function("ceil", lambda data: -elementwise.floor(-data))
round_to_even = _float_function("round_to_even", _round_to_even)


@layer()
def leaky_relu(data: Tensor, *, alpha: float, output: Quantization | None = None) -> Tensor:
    """TFLite's LEAKY_RELU."""
    if data.dtype == float32:
        return where(data > 0, data, data * alpha)
    return _tabulated(data, partial(tables.two_slopes, negative_slope=alpha), output)


@layer()
def gelu(data: Tensor, *, approximate: bool = False, output: Quantization | None = None) -> Tensor:
    """TFLite's GELU: x times the normal distribution at x, which `approximate` takes from a tanh."""

    def tanh_argument(x: Any) -> Any:
        return math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)

    def on_reals(x: Array) -> Array:
        if approximate:
            return 0.5 * x * (1 + in_float32(np.tanh)(tanh_argument(x)))
        return 0.5 * x * in_float32(np.vectorize(math.erfc))(x * -math.sqrt(0.5))

    if data.dtype != float32:
        return _tabulated(data, partial(tables.sampled, on_reals), output)
    if approximate:
        return data * elementwise.sigmoid(2 * tanh_argument(data))
    distance = abs(data) * math.sqrt(0.5)
    step = 1 / (1 + 0.3275911 * distance)
    series = step * (_ERFC_SERIES[0] / 2)
    for coefficient in _ERFC_SERIES[1:]:
        series = (series + coefficient / 2) * step
    tail = series * elementwise.exp(-distance * distance)
    return data * where(data < 0, tail, 1 - tail)
