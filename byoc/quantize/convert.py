"""Rebuild a float graph in integers, by TFLite's rules: weights per channel, activations per tensor."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from byoc import ops
from byoc.errors import GraphError, ModelError
from byoc.ir import Array, Graph, Node, TensorType, Value, float32, int8, int16, quoted, uint8
from byoc.ops import Builder, Tensor, layers
from byoc.ops.layers.families import WEIGHT_AXES
from byoc.ops.rules import limits
from byoc.quantize.calibration import Calibration
from byoc.quantize.precision import is_convertible
from byoc.quantize.ranges import find_ranges
from byoc.quantize.scales import Scales
from byoc.quantize.weights import RoundedWeights, round_weights

Types = Mapping[Node, np.dtype]
"""What each node computes in. A node that is not listed stays as it is."""


def stored_values(real: Array, kind: TensorType) -> Array:
    assert kind.quant is not None and ops.quantize.meaning is not None
    scale, zero_point = kind.quant.scale, kind.quant.zero_point
    with np.errstate(over="ignore"):
        return np.asarray(ops.quantize.meaning(real, dtype=kind.dtype, scale=scale, zero_point=zero_point))


class Recipe:
    """A float graph with its scales and rounded weights, from which any mix of types can be built."""

    def __init__(self, graph: Graph, calibration: Calibration) -> None:
        ranges = find_ranges(graph, calibration)
        self.graph, self.masked = graph, ranges.masked
        self.convertible = [
            node
            for node in filter(is_convertible, graph.nodes)
            if ranges.unbounded.isdisjoint((*node.inputs, *node.outputs))
        ]
        self.scales = Scales(graph, self.convertible, ranges, calibration.histograms)
        self.weights: dict[Node, RoundedWeights] = {}
        for node in (node for node in self.convertible if node.op in WEIGHT_AXES):
            data = node.inputs[0]
            mean = data.array if data.is_constant else calibration.mean_data[data]
            self.weights[node] = round_weights(node, self.scales.of(data, int8).scale, mean)

    def type(self, value: Value, dtype: np.dtype, like: Value | None = None) -> TensorType:
        """The type that a float value has as `dtype`, in its own scale or that of another."""
        if value.dtype != float32 or dtype == float32:
            return value.type
        return TensorType(dtype, value.shape, self.scales.of(like or value, dtype))

    def build(self, types: Types, io: np.dtype, outputs: Sequence[Value] = ()) -> Graph:
        """The graph with these types. `outputs` replaces its own, and gives inner tensors as floats."""
        graph = _Converter(self).convert(types, io, outputs or self.graph.outputs)
        names, metadata = self.graph.output_names, self.graph.metadata
        return graph if outputs else replace(graph, output_names=names, metadata=metadata)


class _Converter:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._builder = recipe, Builder()
        self._forms: dict[Value, dict[TensorType, Tensor]] = {}
        """Each old value in the types that it has been made in, the computed one first."""

    def convert(self, types: Types, io: np.dtype, outputs: Sequence[Value]) -> Graph:
        old = self._recipe.graph
        for value in old.inputs:
            kind = self._recipe.type(value, io)
            self._forms[value] = {kind: self._builder.input(value.name, kind.shape, kind.dtype, kind.quant)}
        for node in old.nodes:
            try:
                self._convert(node, types.get(node, float32))
            except GraphError as error:
                raise ModelError(f"cannot quantize layer {quoted(node.layer)}: {error}") from error
        kinds = (self._recipe.type(value, io if old.is_output(value) else float32) for value in outputs)
        return self._builder.build(*map(self._as, outputs, kinds))

    def _as(self, value: Value, kind: TensorType) -> Tensor:
        if value.is_constant:
            array = value.array if kind == value.type else stored_values(value.array, kind)
            return self._builder.constant(array, kind.quant, value.name)
        forms = self._forms[value]
        if kind not in forms:
            source, name = next(iter(forms.values())), f"{value.name}.{kind.dtype}"
            if {source.dtype, kind.dtype} == {int16, uint8}:  # LiteRT goes only by way of int8.
                source = self._as(value, self._recipe.type(value, int8))
            if source.dtype == float32 and value in self._recipe.masked:
                source = _clamped(source, kind, name)
            forms[kind] = (
                layers.quantize(source, dtype=kind.dtype, output=kind.quant, name=name)
                if kind.quant
                else layers.dequantize(source, name=name)
            )
        return forms[kind]

    def _convert(self, node: Node, dtype: np.dtype) -> None:
        recipe, attrs, in_integers = self._recipe, dict(node.attrs), dtype != float32
        if in_integers and (rounded := recipe.weights.get(node)):
            data = self._as(node.inputs[0], recipe.type(node.inputs[0], dtype)).value
            operands = [data, rounded.weights, rounded.bias(data)]
        else:
            like = node.outputs[0] if in_integers and node.op.keeps_scale else None
            operands = [self._as(value, recipe.type(value, dtype, like)).value for value in node.inputs]
        if in_integers and "output" in attrs:
            attrs["output"] = recipe.scales.of(node.outputs[0], dtype)
        if in_integers and node.op is ops.pad:
            attrs["value"] = stored_values(np.array(attrs["value"], float32), operands[0].type).item()
        with self._builder.layer(node.layer):
            first_node = len(self._builder.nodes)
            results = self._builder.append(node.op, operands, attrs)
        for old, result in zip(node.outputs, results, strict=True):
            new = Value(recipe.type(old, dtype), old.name)
            self._builder.define(new, result, first_node)
            self._forms[old] = {new.type: Tensor(self._builder, new)}


def _clamped(real: Tensor, kind: TensorType, name: str) -> Tensor:
    """Floats held to what a type can store. LiteRT's QUANTIZE wraps, and does not saturate, past 32 bits."""
    assert kind.quant is not None
    low, high = (np.float32((end - kind.quant.zero_point) * kind.quant.scale) for end in limits(kind.dtype))
    return layers.minimum(layers.maximum(real, low, name=f"{name}.low"), high, name=f"{name}.high")
