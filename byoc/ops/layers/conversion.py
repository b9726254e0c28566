"""From one element type or scale to another."""

import numpy as np

from byoc.ir import Array, Quantization, TensorType, float16, float32, int32
from byoc.ops import quantized
from byoc.ops.builder import Tensor
from byoc.ops.elementwise import cast
from byoc.ops.layers.scaling import layer, rescaled
from byoc.ops.rules import QUANTIZED, SCALED


def along_axis(numbers: tuple[float, ...], kind: TensorType) -> Array:
    """A quantized tensor's scales or zero points in float32, shaped to broadcast against it."""
    assert kind.quant is not None
    return np.array(numbers, float32).reshape(
        [-1 if axis == kind.quant.axis else 1 for axis in range(kind.rank)]
    )


@layer(types=(*SCALED, int32))
def quantize(data: Tensor, *, dtype: np.dtype, output: Quantization) -> Tensor:
    """TFLite's QUANTIZE, from floats or from another quantized type."""
    if data.dtype == float32:
        return quantized.quantize(data, dtype=dtype, scale=output.scale, zero_point=output.zero_point)
    return rescaled(
        data, data.quant.scale / output.scale, dtype, output, input_zero_point=data.quant.zero_point
    )


@layer(types=(*QUANTIZED, float16))
def dequantize(data: Tensor) -> Tensor:
    """TFLite's DEQUANTIZE, from float16 or from integers."""
    if data.dtype == float16:
        return cast(data, dtype=float32)
    quant = data.quant
    if quant.axis is None:
        return quantized.dequantize(data, scale=quant.scale, zero_point=quant.zero_point)
    steps = cast(data, dtype=float32) - along_axis(quant.zero_points, data.type)
    return steps * along_axis(quant.scales, data.type)
