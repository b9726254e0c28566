"""Name a translated graph's tensors, and say which ONNX operator each layer stands for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from byoc import ops
from byoc.ir import Graph, Node, Operator, Value
from byoc.onnx.container import FileNode
from byoc.ops import layers

_LAST_OF_SEVERAL = (
    "Add",
    "BatchNormalization",
    "Clip",
    "Div",
    "Flatten",
    "Mul",
    "Relu",
    "Reshape",
    "Transpose",
)
"""A layer that is named after the result of one of these may hold the operators before it too."""
_MAIN_OPERATORS: dict[Operator, str] = {
    layers.convolution: "Conv",
    layers.depthwise: "Conv",
    layers.transposed_convolution: "ConvTranspose",
    layers.fully_connected: "Gemm",
    layers.gelu: "Gelu",
    layers.hard_swish: "HardSwish",
}
_ACTIVATED: dict[Operator, str] = {layers.add: "Add", layers.subtract: "Sub", layers.multiply: "Mul"}


def with_names(graph: Graph, file_nodes: Sequence[FileNode]) -> Graph:
    """The graph with `operator_names`, and with a name of its own on every computed tensor."""
    # An input's own layer converts it from float16.
    operators = {value.name: "Cast" for value in graph.inputs}
    operators.update((name, node.operator) for node in file_nodes for name in node.outputs)
    sizes, nodes = Counter(node.layer for node in graph.nodes), []
    for node in graph.nodes:
        operator = operators.get(node.layer, "")
        if node.op is ops.transpose and sizes[node.layer] > 1 and operator != "Transpose":
            node = replace(node, layer=f"{node.layer}.transposed")
            operators[node.layer] = "Transpose"
        elif operator in _LAST_OF_SEVERAL:
            is_activated = node.attrs.get("activation", "none") != "none" and node.op in _ACTIVATED
            operators[node.layer] = (_ACTIVATED if is_activated else _MAIN_OPERATORS).get(node.op, operator)
        nodes.append(node)
    renamed = _renamed(graph, nodes)

    def swap(values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(renamed.get(value, value) for value in values)

    return replace(
        graph,
        nodes=tuple(replace(node, inputs=swap(node.inputs), outputs=swap(node.outputs)) for node in nodes),
        outputs=swap(graph.outputs),
        operator_names={node.layer: operators.get(node.layer, "") for node in nodes},
    )


def _renamed(graph: Graph, nodes: Sequence[Node]) -> dict[Value, Value]:
    """A layer's last result takes the layer's name. The results before it add a number to that name."""
    renamed = {value: value for value in graph.inputs}
    for value, name in zip(graph.outputs, graph.output_names, strict=True):
        renamed.setdefault(value, replace(value, name=name))
    taken, numbers = {value.name for value in renamed.values()}, Counter[str]()
    for node in reversed(nodes):
        for value in (value for value in node.outputs if value not in renamed):
            name = node.layer
            while name in taken:
                numbers[node.layer] += 1
                name = f"{node.layer}.{numbers[node.layer]}"
            taken.add(name)
            renamed[value] = replace(value, name=name)
    return renamed
