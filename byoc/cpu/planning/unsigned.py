"""Keeps int8 values as uint8 where only convolutions read them, for processors that multiply unsigned data.

A convolution can then read its data where it is. The node that makes the value adds the 128 at no cost.
"""

from dataclasses import replace

import numpy as np

from byoc import ops
from byoc.ir import Graph, Node, TensorType, Value, int8, uint8

_READERS = (ops.conv2d, ops.depthwise_conv2d, ops.dense)


def _can_be_unsigned(graph: Graph, node: Node) -> bool:
    if node.op is not ops.requantize and not (node.op is ops.lookup and node.inputs[1].is_constant):
        return False
    if node.output.dtype != int8 or graph.is_output(node.output):
        return False
    return all(user.op in _READERS and user.inputs[1].is_constant for user in graph.users(node.output))


def _giving_unsigned(node: Node) -> Node:
    result = Value(TensorType(uint8, node.output.shape), node.output.name)
    if node.op is ops.lookup:
        table = Value.constant(node.inputs[1].array.view(uint8) ^ np.uint8(128))
        return replace(node, inputs=(node.inputs[0], table), outputs=(result,))
    moved = {name: node.attrs[name] + 128 for name in ("zero_point", "minimum", "maximum")}
    return replace(node, outputs=(result,), attrs={**node.attrs, **moved, "dtype": uint8})


def make_unsigned(graph: Graph) -> Graph:
    nodes = {node: node for node in graph.nodes}
    for node in graph.nodes:
        if _can_be_unsigned(graph, node):
            nodes[node] = _giving_unsigned(node)
            for user in graph.users(node.output):
                attrs = {**user.attrs, "data_zero_point": user.attrs["data_zero_point"] + 128}
                nodes[user] = replace(user, inputs=(nodes[node].output, user.inputs[1]), attrs=attrs)
    return Graph(graph.inputs, tuple(nodes.values()), graph.outputs)
