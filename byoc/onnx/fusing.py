"""Give a translated graph the form that TFLite's converter would give it.

ONNX has separate nodes for a bias, a batch norm and an activation. Targets expect them inside the layer.
"""

from dataclasses import replace

import numpy as np

from byoc import ops
from byoc.ir import Graph, Node, Operator, Value, float32
from byoc.onnx.building import reshaped
from byoc.ops import layers
from byoc.ops.layers.families import WEIGHT_AXES
from byoc.passes import Rewriter, merge_common_nodes, remove_dead_code, transform
from byoc.passes.layout import delay_transposes, transposed_bytes
from byoc.passes.rewrite import Replacement

FUSED_ACTIVATIONS: dict[Operator, str] = {
    layers.relu: "relu",
    layers.relu6: "relu6",
    layers.relu_n1_to_1: "relu_n1_to_1",
}
_TAKE_ACTIVATIONS = (*WEIGHT_AXES, layers.add, layers.subtract, layers.multiply)
_LONGEST_CHAIN = 4
"""A bias, a batch norm's two steps and an activation."""


def fuse_layers(graph: Graph) -> Graph:
    graph = merge_common_nodes(graph)
    graph = _merge_reshapes(min(delay_transposes(graph), graph, key=transposed_bytes))
    for _ in range(_LONGEST_CHAIN):
        graph = remove_dead_code(_fuse_once(graph))
    return merge_common_nodes(_merge_reshapes(graph))


def _merge_reshapes(graph: Graph) -> Graph:
    sources: dict[Value, Value] = {}

    def visit(rewriter: Rewriter, node: Node) -> Replacement:
        if node.op is not ops.reshape:
            return None
        source = sources[node.output] = sources.get(node.inputs[0], node.inputs[0])
        if source.type == node.output.type:
            return rewriter[source]
        return None if source is node.inputs[0] else rewriter.like(node, rewriter[source])

    return remove_dead_code(transform(graph, visit))


def _fuse_once(graph: Graph) -> Graph:
    """Fuse into each float layer the one layer after it, if that is an activation or works per channel."""
    rebuilt: set[Node] = set()

    def sole_source(value: Value) -> Node | None:
        """The layer that only this use reads, through any reshapes that keep its channels."""
        while (node := graph.producer(value)) and len(graph.users(value)) == 1 and not graph.is_output(value):
            if node.op is not ops.reshape:
                is_open = node.op in _TAKE_ACTIVATIONS and node.attrs["activation"] == "none"
                return node if is_open and node not in rebuilt else None
            if node.inputs[0].shape[-1:] != value.shape[-1:]:
                break
            value = node.inputs[0]
        return None

    def visit(rewriter: Rewriter, node: Node) -> Replacement:
        variable = [value for value in node.inputs if not value.is_constant]
        if len(variable) != 1 or variable[0].dtype != float32 or not (source := sole_source(variable[0])):
            return None
        if node.op in FUSED_ACTIVATIONS:
            fused = replace(source, attrs={**source.attrs, "activation": FUSED_ACTIVATIONS[node.op]})
        elif (folded := _folded_into(source, node)) is None:
            return None
        else:
            fused = folded
        rebuilt.add(node)
        (result,) = rewriter.like(fused, *rewriter.operands(fused))
        return reshaped(result, *node.output.shape)

    return transform(graph, visit)


def _folded_into(source: Node, node: Node) -> Node | None:
    """A layer with weights that also does `node`, which adds or multiplies by one constant per channel."""
    if source.op not in WEIGHT_AXES or node.op not in (layers.add, layers.multiply):
        return None
    (data, weights, *given), channels = source.inputs, source.output.shape[-1]
    operand = next(value for value in node.inputs if value.is_constant)
    is_per_channel = operand.type.size == 1 or operand.type.size == operand.shape[-1] == channels
    is_known = all(value.is_constant for value in source.inputs[1:]) and np.isfinite(operand.array).all()
    if not (is_per_channel and is_known and node.output.type.size == source.output.type.size):
        return None
    numbers = np.broadcast_to(operand.array.reshape(-1), channels)
    bias = given[0].array if given else np.zeros(channels, float32)
    if node.op is layers.add:
        bias = bias + numbers
    else:
        along = [-1 if axis == WEIGHT_AXES[source.op] else 1 for axis in range(weights.type.rank)]
        weights, bias = Value.constant(weights.array * numbers.reshape(along), weights.name), bias * numbers
    attrs = {**source.attrs, "activation": node.attrs["activation"]}
    return replace(source, inputs=(data, weights, Value.constant(bias)), attrs=attrs)
