"""The rules that every graph keeps, checked between passes."""

from collections.abc import Container

from byoc.errors import GraphError
from byoc.ir.graph import Graph
from byoc.ir.nodes import Node, Value
from byoc.ir.text import quoted

_CONTEXT_NODES = 3


def verify(graph: Graph, well_typed: Container[Node] = ()) -> None:
    """Raise unless each value is defined once, before its use, with the type that its operator gives.

    The types of the nodes in `well_typed` are not worked out again.
    """
    given = [*graph.inputs, *graph.parameters, *(each.value for each in graph.state)]
    defined = set(given)
    if len(defined) != len(given) or any(value.is_constant for value in defined):
        raise GraphError("the inputs of a graph must be distinct, and none a constant")
    for index, node in enumerate(graph.nodes):
        try:
            _verify_order(node, defined)
            if node not in well_typed:
                _verify_types(node)
        except GraphError as error:
            nodes = graph.nodes[max(0, index - _CONTEXT_NODES) : index + 1]
            excerpt = Graph(graph.boundary(nodes)[0], nodes, node.outputs)
            text = excerpt.text({node: str(error)})
            raise GraphError(f"layer {quoted(node.layer)}: {node.op.name} {error}\n{text}") from error
        defined.update(node.outputs)
    for value in graph.results:
        if value not in defined and not value.is_constant:
            raise GraphError(f"nothing computes the output {quoted(value.name)}")
    for each in graph.state:
        for other in (each.initial, each.update.type):
            if not each.value.type.stores_like(other):
                stated = f"the state {quoted(each.value.name)} is {each.value.type}"
                raise GraphError(f"{stated}, so it cannot hold {other.dtype} {list(other.shape)}")
    if len(graph.output_names) != len(graph.outputs):
        raise GraphError(f"{len(graph.outputs)} outputs have {len(graph.output_names)} names")


def _verify_order(node: Node, defined: set[Value]) -> None:
    for value in node.inputs:
        if value not in defined and not value.is_constant:
            raise GraphError(f"reads {quoted(value.name)} before anything defines it")
    for value in node.outputs:
        if value in defined or value.is_constant:
            raise GraphError(f"defines {quoted(value.name)} a second time")


def _verify_types(node: Node) -> None:
    expected = node.op.result_types([value.type for value in node.inputs], node.attrs)
    actual = [value.type for value in node.outputs]
    if len(expected) != len(actual) or not all(
        a.stores_like(b) for a, b in zip(expected, actual, strict=True)
    ):
        raise GraphError(f"gives {', '.join(map(str, expected))}, not {', '.join(map(str, actual))}")
