"""Move quantized tensors between int8 and uint8.

TFLite wants all of a layer's operands in one type, and ONNX does not. An int8 tensor holds the same real
values as a uint8 one whose stored integers and zero point are both 128 higher.
"""

import numpy as np

from byoc import ops
from byoc.ir import Node, Quantization, TensorType, Value, int8, uint8
from byoc.onnx.building import LONGEST_LOOK_BACK, LayerBuilder, made_by
from byoc.ops import Tensor, layers
from byoc.ops.rules import BYTES, limits

INTERPOLATING = (layers.average_pool, ops.resize_bilinear)
"""These keep their operand's scale, but round their results."""


def only_moves(node: Node) -> bool:
    """Whether each of the node's results is one of its operands' values."""
    return node.op.keeps_scale and node.op not in (*INTERPOLATING, layers.top_k)


def shifted(quant: Quantization, source: np.dtype, dtype: np.dtype) -> Quantization:
    """The scale with which `dtype` holds the real values that `source` holds with `quant`."""
    offset = limits(dtype)[0] - limits(source)[0]
    return Quantization(quant.scales, np.array(quant.zero_points) + offset, quant.axis) if offset else quant


def as_int8(tensor: Tensor) -> Quantization:
    return shifted(tensor.quant, tensor.dtype, int8)


def before_shift(stored: Tensor) -> Tensor:
    """The tensor of the other type that this one was converted from, or else this one."""
    for source in made_by(stored, layers.quantize):
        if {source.dtype, stored.dtype} == set(BYTES) and as_int8(source) == as_int8(stored):
            return source
    return stored


class ByteTypes:
    """Gives tensors in either type. Where a conversion comes earlier, that one is changed, not added to."""

    def __init__(self, builder: LayerBuilder) -> None:
        self._builder = builder
        self._in_other_type: dict[Value, Tensor] = {}

    def convert(self, stored: Tensor, dtype: np.dtype) -> Tensor:
        if stored.dtype == dtype:
            return stored
        if stored.value not in self._in_other_type:
            self._in_other_type[stored.value] = self._converted(stored, dtype)
        return self._in_other_type[stored.value]

    def _converted(self, stored: Tensor, dtype: np.dtype) -> Tensor:
        output = shifted(stored.quant, stored.dtype, dtype)
        if stored.value.is_constant:
            flipped = np.asarray(stored.value.array.view(uint8) ^ 128)
            return self._builder.constant(flipped.view(dtype), output)
        if not self._comes_from_conversion(stored.value):
            return layers.quantize(stored, dtype=dtype, output=output)
        node = self._builder.producers[stored.value]
        source, attrs = Tensor(self._builder, node.inputs[0]), dict(node.attrs)
        if node.op is layers.quantize and source.type == TensorType(dtype, source.shape, output):
            return source
        if "output" in attrs:
            attrs["output"] = output
        if node.op is ops.pad:
            attrs["value"] += output.zero_point - stored.quant.zero_point
        if node.op is layers.quantize:
            attrs["dtype"] = dtype
        else:
            source = self.convert(source, dtype)
        with self._builder.layer(node.layer):
            return self._builder.append(node.op, [source.value, *node.inputs[1:]], attrs)[0]

    def _comes_from_conversion(self, value: Value) -> bool:
        """Whether only layers that move one tensor's values lie between a `quantize` layer and this value."""
        for _ in range(LONGEST_LOOK_BACK):
            node = self._builder.producers.get(value)
            if node is None or node.op is layers.quantize:
                return node is not None
            is_alone = len(node.outputs) == 1 and not any(each.dtype in BYTES for each in node.inputs[1:])
            if not (only_moves(node) and is_alone and node.inputs[0].type.quant == value.type.quant):
                return False
            value = node.inputs[0]
        return False
