"""Rebuild a float graph in int8, by TFLite's rules: weights per channel, activations per tensor."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from byoc import ops
from byoc.errors import GraphError, InputError, ModelError
from byoc.inputs.labels import real_values
from byoc.ir import (
    Array,
    Graph,
    Node,
    Operator,
    Quantization,
    TensorType,
    Value,
    float32,
    int8,
    int32,
    quoted,
    uint8,
)
from byoc.ops import Builder, Tensor, layers
from byoc.passes import fold_constants, remove_dead_code
from byoc.quantize.calibration import Range, Runner, array_range, calibrate, int8_scale, interpreted, joined

IO_TYPES = ("int8", "uint8", "float32")
_WEIGHT_AXES: dict[Operator, int] = {
    layers.convolution: 0,
    layers.depthwise: 3,
    layers.fully_connected: 0,
    layers.transposed_convolution: 0,
}
_FIXED_SCALES = {
    layers.softmax: Quantization(1 / 256, -128),
    layers.logistic: Quantization(1 / 256, -128),
    layers.l2_normalize: Quantization(1 / 128),
    layers.tanh: Quantization(1 / 128),
}
_LEFT_IN_FLOAT = (layers.quantize, layers.divide, layers.rsqrt, layers.sqrt, layers.product)
"""LiteRT's int8 kernels for the last four stop at, or lose, the small values that matter most to them."""
_GREATEST_BIAS = 2**30
"""In steps. It leaves half of int32 for the products."""


def quantize(
    graph: Graph, samples: Iterable[Sequence[Array]], *, io: str = "int8", runner: Runner = interpreted
) -> Graph:
    """The graph in int8, with ranges from samples of its inputs.

    Its float inputs and outputs become `io`: "int8", "uint8" or "float32". An operator that TFLite
    has no int8 kernel for stays in float32.
    """
    if io not in IO_TYPES:
        raise InputError(f"inputs and outputs can be {', '.join(IO_TYPES)}, not {io!r}")
    graph = remove_dead_code(fold_constants(graph))
    if any(value.type.quant for node in graph.nodes for value in node.outputs):
        raise ModelError("the model is quantized already; give its float32 form")
    if graph.state:
        raise ModelError("byoc cannot quantize a model that keeps state; let its converter quantize it")
    if not any(map(_is_convertible, graph.nodes)):
        raise ModelError("the model has no float32 layer to quantize")
    return _Converter(graph, calibrate(graph, samples, runner)).convert(np.dtype(io))


def float_layers(graph: Graph) -> list[str]:
    """The layers that compute on floats, the conversions aside."""
    return [node.layer for node in graph.nodes if _floats(node.inputs) and node.op is not layers.quantize]


def stored_values(real: Array, kind: TensorType) -> Array:
    assert kind.quant is not None and ops.quantize.meaning is not None
    scale, zero_point = kind.quant.scale, kind.quant.zero_point
    return np.asarray(ops.quantize.meaning(real, dtype=kind.dtype, scale=scale, zero_point=zero_point))


def _floats(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if value.dtype == float32]


def _is_convertible(node: Node) -> bool:
    if int8 not in node.op.types or node.op in _LEFT_IN_FLOAT:
        return False
    if not (node.op.keeps_scale or "output" in node.attrs or node.op in (ops.arg_max, ops.arg_min)):
        return False
    if node.op in _WEIGHT_AXES and not all(value.is_constant for value in node.inputs[1:]):
        return False
    return node.inputs[node.op.data_operand].dtype == float32


def _share_ranges(graph: Graph, ranges: Mapping[Value, Range]) -> dict[Value, Quantization]:
    """Tensors that an operator needs in one scale get the scale that covers them all."""
    constants = {value: array_range(value.array) for value in _floats(graph.constants)}
    spans, leaders = {**ranges, **constants}, dict[Value, Value]()

    def leader(value: Value) -> Value:
        while value in leaders:
            value = leaders[value]
        return value

    fixed = {}
    for node in filter(_is_convertible, graph.nodes):
        if node.op in _FIXED_SCALES:
            fixed[node.output] = _FIXED_SCALES[node.op]
        elif node.op.keeps_scale:
            first, *others = dict.fromkeys(map(leader, _floats((*node.inputs, *node.outputs))))
            for other in others:
                leaders[other], spans[first] = first, joined(spans[first], spans[other])
    scales = {value: int8_scale(*spans[leader(value)]) for value in spans}
    # What merely rearranges a result with a fixed scale keeps that scale.
    for node in (node for node in graph.nodes if node.op.keeps_scale):
        sources = {fixed.get(value) for value in _floats(node.inputs)}
        if node.op is not ops.pad and len(sources) == 1 and (scale := sources.pop()):
            fixed.update(dict.fromkeys(_floats(node.outputs), scale))
    return {**scales, **fixed}


class _Converter:
    def __init__(self, graph: Graph, ranges: Mapping[Value, Range]) -> None:
        self._graph, self._builder = graph, Builder()
        self._scales = _share_ranges(graph, ranges)
        self._forms: dict[Value, dict[TensorType, Tensor]] = {}
        """Each old value in the types that it has been made in, the computed one first."""

    def convert(self, io: np.dtype) -> Graph:
        for value in self._graph.inputs:
            kind = self._type(value, io)
            self._forms[value] = {kind: self._builder.input(value.name, kind.shape, kind.dtype, kind.quant)}
        for node in self._graph.nodes:
            try:
                self._convert(node)
            except GraphError as error:
                raise ModelError(f"cannot quantize layer {quoted(node.layer)}: {error}") from error
        outputs = [self._as(value, self._type(value, io)) for value in self._graph.outputs]
        graph = self._builder.build(*outputs)
        return replace(graph, output_names=self._graph.output_names, metadata=self._graph.metadata)

    def _type(self, value: Value, dtype: np.dtype, like: Value | None = None) -> TensorType:
        """The type that a float value has as `dtype`, in its own scale or that of another."""
        if value.dtype != float32 or dtype == float32:
            return value.type
        quant = self._scales[like or value]
        offset = 128 if dtype == uint8 else 0
        return TensorType(dtype, value.shape, Quantization(quant.scale, quant.zero_point + offset))

    def _as(self, value: Value, kind: TensorType) -> Tensor:
        if value.is_constant:
            array = value.array if kind == value.type else stored_values(value.array, kind)
            return self._builder.constant(array, kind.quant, value.name)
        forms = self._forms[value]
        if kind not in forms:
            source, name = next(iter(forms.values())), f"{value.name}.{kind.dtype}"
            forms[kind] = (
                layers.quantize(source, dtype=kind.dtype, output=kind.quant, name=name)
                if kind.quant
                else layers.dequantize(source, name=name)
            )
        return forms[kind]

    def _convert(self, node: Node) -> None:
        dtype, attrs = int8 if _is_convertible(node) else float32, dict(node.attrs)
        if dtype == int8 and node.op in _WEIGHT_AXES:
            data = self._as(node.inputs[0], self._type(node.inputs[0], int8))
            operands = [data, *self._weights_and_bias(node, data.quant.scale)]
        else:
            like = node.outputs[0] if dtype == int8 and node.op.keeps_scale else None
            operands = [self._as(value, self._type(value, dtype, like)) for value in node.inputs]
        if dtype == int8 and "output" in attrs:
            attrs["output"] = self._scales[node.outputs[0]]
        if dtype == int8 and node.op is ops.pad:
            attrs["value"] = stored_values(np.array(attrs["value"], float32), operands[0].type).item()
        with self._builder.layer(node.layer):
            first_node = len(self._builder.nodes)
            results = self._builder.append(node.op, [operand.value for operand in operands], attrs)
        for old, result in zip(node.outputs, results, strict=True):
            new = Value(self._type(old, dtype), old.name)
            self._builder.define(new, result, first_node)
            self._forms[old] = {new.type: Tensor(self._builder, new)}

    def _weights_and_bias(self, node: Node, data_scale: float) -> list[Tensor]:
        _, weights, *biases = node.inputs
        axis, real = _WEIGHT_AXES[node.op], real_values(weights.array, weights.type)
        bias = biases[0].array.astype(np.float64) if biases else np.zeros(real.shape[axis])
        greatest = abs(real).max(tuple(each for each in range(real.ndim) if each != axis), keepdims=True)
        # A channel whose weights have all but vanished takes a scale that its bias fits in.
        least = np.maximum(abs(bias) / (data_scale * _GREATEST_BIAS), 1e-12)
        quant = Quantization(np.maximum(greatest.reshape(-1) / 127, least), axis=axis)
        scales = np.array(quant.scales)
        return [
            self._builder.constant(
                np.rint(real / scales.reshape(greatest.shape)).astype(int8), quant, weights.name
            ),
            self._builder.constant(np.rint(bias / (data_scale * scales)).astype(int32)),
        ]
