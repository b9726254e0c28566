"""A layer's weights in int8, with a bias that makes up for their rounding."""

from dataclasses import dataclass, replace

import numpy as np

from byoc.inputs.labels import real_values
from byoc.ir import Array, Node, Quantization, Value, float32, int8, int16, int32, int64
from byoc.ops import evaluate
from byoc.ops.layers.families import WEIGHT_AXES

_GREATEST_BIAS = 2**30
"""In steps, for int8 data. It leaves half of int32 for the products."""


@dataclass(frozen=True)
class RoundedWeights:
    weights: Value
    real_bias: Array

    def real_weights(self) -> Array:
        return real_values(self.weights.array, self.weights.type).astype(float32)

    def bias(self, data: Value) -> Value:
        """The bias in the steps of the sums of this data's products."""
        assert data.type.quant is not None and self.weights.type.quant is not None
        steps = self.real_bias / (data.type.quant.scale * np.array(self.weights.type.quant.scales))
        return Value.constant(np.rint(steps).astype(int64 if data.dtype == int16 else int32))


def round_weights(node: Node, data_scale: float, mean_data: Array) -> RoundedWeights:
    """One scale for each output channel. `data_scale` is that of the layer's data in int8."""
    _, weights, *biases = node.inputs
    axis, real = WEIGHT_AXES[node.op], real_values(weights.array, weights.type)
    bias = biases[0].array.astype(np.float64).reshape(-1) if biases else np.zeros(real.shape[axis])
    greatest = abs(real).max(tuple(each for each in range(real.ndim) if each != axis), keepdims=True)
    # A channel whose weights have all but vanished takes a scale that its bias fits in.
    least = np.maximum(abs(bias) / (data_scale * _GREATEST_BIAS), 1e-12)
    quant = Quantization(np.maximum(greatest.reshape(-1) / 127, least), axis=axis)
    scales = np.reshape(quant.scales, greatest.shape)
    stored = np.rint(real / scales)
    shift = _mean_result(node, mean_data, stored * scales - real)
    return RoundedWeights(Value.constant(stored.astype(int8), weights.name, quant), bias - shift)


def _mean_result(node: Node, data: Array, weights: Array) -> Array:
    """The mean of each channel of a layer's sums, with these weights and no bias."""
    operands = node.inputs[0], Value.constant(weights.astype(float32))
    linear = replace(node, inputs=operands, attrs={**node.attrs, "activation": "none"})
    (sums,) = evaluate(linear, [data, operands[1].array])
    return sums.reshape(-1, sums.shape[-1]).mean(0, np.float64)
