"""What whole operators share: fused activations, and the step from sums to a quantized result."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from byoc.errors import GraphError
from byoc.ir import Quantization, float32, int32, int64
from byoc.ops.arithmetic import clamp
from byoc.ops.builder import Tensor
from byoc.ops.define import Definition, builtin_composite
from byoc.ops.elementwise import cast, equal, where
from byoc.ops.fixed_point import INT32_MAX, quantize_multiplier, round_half_away
from byoc.ops.float_scaling import requantize_in_float
from byoc.ops.quantized import Rounding, requantize
from byoc.ops.rules import SCALED, limits, require

Activation = Literal["none", "relu", "relu6", "relu_n1_to_1", "relu_0_to_1"]
ACTIVATIONS = {
    "none": (-np.inf, np.inf),
    "relu": (0.0, np.inf),
    "relu6": (0.0, 6.0),
    "relu_n1_to_1": (-1.0, 1.0),
    "relu_0_to_1": (0.0, 1.0),
}
_GREATEST_FLOAT = float(np.finfo(float32).max)


def layer(name: str | None = None, types: tuple[np.dtype, ...] = SCALED, **facts: Any) -> Definition:
    """Define a whole operator of `byoc.ops.layers`. By default it is named after its function."""
    return lambda expansion: builtin_composite(
        name=f"layers.{name or expansion.__name__}", whole=True, types=types, **facts
    )(expansion)


def centred(data: Tensor, dtype: np.dtype = int32) -> Tensor:
    """Stored values less their zero point, in a wider type."""
    wide = cast(data, dtype=dtype)
    return wide - data.quant.zero_point if data.quant.zero_point else wide


def given(output: Quantization | None) -> Quantization:
    if output is None:
        raise GraphError("a quantized result needs a scale: pass output=Quantization(scale, zero_point)")
    return output


def activation_range(activation: Activation, dtype: np.dtype, quant: Quantization | None) -> tuple[Any, Any]:
    """The stored values that an activation lets through."""
    if activation == "none":
        return limits(dtype)
    require(
        activation in ACTIVATIONS, f"an activation is one of {', '.join(ACTIVATIONS)}, not {activation!r}"
    )
    if dtype.kind == "f":
        return ACTIVATIONS[activation]
    scale, zero_point = (quant.scale, quant.zero_point) if quant else (1.0, 0)
    with np.errstate(all="ignore"):
        steps = round_half_away(np.array(ACTIVATIONS[activation], float32) / np.float32(scale)).tolist()
    least, greatest = limits(dtype)
    low, high = (int(min(max(step + zero_point, least), greatest)) for step in steps)
    return low, high


def activated(data: Tensor, activation: Activation, quant: Quantization | None = None) -> Tensor:
    """The data clamped, where the activation cuts anything off."""
    low, high = activation_range(activation, data.dtype, quant)
    return data if (low, high) == limits(data.dtype) else clamp(data, minimum=low, maximum=high)


def finished(data: Tensor, activation: Activation, quant: Quantization | None = None) -> Tensor:
    """`activated`, for the kernels of LiteRT that also hold floats to the finite range."""
    if data.dtype != float32:
        return activated(data, activation, quant)
    low, high = activation_range(activation, float32, None)
    return clamp(data, minimum=max(low, -_GREATEST_FLOAT), maximum=min(high, _GREATEST_FLOAT))


def rescaled(
    data: Tensor,
    factor: ArrayLike,
    dtype: np.dtype,
    output: Quantization,
    activation: Activation = "none",
    rounding: Rounding = "twice",
    input_zero_point: int = 0,
) -> Tensor:
    """Requantize by a real factor, one for the tensor or one per channel."""
    low, high = activation_range(activation, dtype, output)
    return requantize(
        data,
        *quantize_multiplier(factor),
        dtype=dtype,
        rounding=rounding,
        input_zero_point=input_zero_point,
        zero_point=output.zero_point,
        minimum=low,
        maximum=high,
    )


def rescaled_in_float(
    sums: Tensor, factor: ArrayLike, dtype: np.dtype, output: Quantization, activation: Activation = "none"
) -> Tensor:
    """`rescaled`, by a multiplication in float64."""
    low, high = activation_range(activation, dtype, output)
    wide = sums if sums.dtype == int64 else cast(sums, dtype=int64)
    return requantize_in_float(
        wide, np.asarray(factor), dtype=dtype, zero_point=output.zero_point, minimum=low, maximum=high
    )


def unwrapped(
    results: Tensor,
    wide_sums: Tensor,
    factor: ArrayLike,
    output: Quantization,
    activation: Activation = "none",
) -> Tensor:
    """Results that come from int32 sums, as LiteRT's do, with the right values where those sums wrap."""
    right = rescaled_in_float(wide_sums, factor, results.dtype, output, activation)
    return where(abs(wide_sums) > INT32_MAX, right, results)


def rounding_divide(data: Tensor, unit: Tensor) -> Tensor:
    """Integers over positive ones, with ties away from zero."""
    size = (abs(data) + unit // 2) // unit
    return where(data < 0, -size, size)


def truncating_divide(left: Tensor, right: Tensor) -> Tensor:
    """Integers over integers, toward zero."""
    below = left // right
    return where(equal(below * right, left), below, where(below < 0, below + 1, below))


def narrowed(steps: Tensor, dtype: np.dtype, output: Quantization, activation: Activation = "none") -> Tensor:
    """Wide integers that count the output's steps from zero, as its stored values."""
    low, high = activation_range(activation, dtype, output)
    return cast(clamp(steps + output.zero_point, minimum=low, maximum=high), dtype=dtype)
