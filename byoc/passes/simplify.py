"""Passes that know no particular operator."""

from collections.abc import Container, Hashable
from zlib import crc32

import numpy as np

from byoc.ir import Graph, Node, Value, int32
from byoc.ops import Tensor, evaluate
from byoc.ops.interpreter import expand
from byoc.ops.rules import BYTES
from byoc.passes.rewrite import Replacement, Rewriter, transform

_MOST_BYTES_ADDED_BY_FOLDING = 1 << 24


def split_nodes(graph: Graph, nodes: Container[Node]) -> Graph:
    """Replace some composite nodes by their parts, one level down."""
    return transform(
        graph, lambda rewriter, node: expand(node, rewriter.operands(node)) if node in nodes else None
    )


def split_operators(graph: Graph) -> Graph:
    """Replace TFLite's whole operators by their parts, so that a target can take any part of a layer."""
    while whole := {node for node in graph.nodes if node.op.whole}:
        graph = split_nodes(graph, whole)
    return graph


def fold_constants(graph: Graph) -> Graph:
    """Compute at compile time what depends on constants alone, unless that swells the program."""

    def visit(rewriter: Rewriter, node: Node) -> Replacement:
        if not node.op.pure or not all(rewriter[value].value.is_constant for value in node.inputs):
            return None
        operands = [tensor.value for tensor in rewriter.operands(node)]
        # Eight times, so that weights of any size can be widened to the type that they are used in.
        allowance = 8 * sum(value.type.nbytes for value in operands) + _MOST_BYTES_ADDED_BY_FOLDING
        if sum(value.type.nbytes for value in node.outputs) > allowance:
            return None
        return [rewriter.constant(array) for array in evaluate(node, [value.array for value in operands])]

    return transform(graph, visit)


def merge_constants(graph: Graph) -> Graph:
    """Keep one copy of constants with the same type and bytes."""
    seen: dict[Hashable, list[Value]] = {}
    originals: dict[Value, Value] = {}
    for value in graph.constants:
        raw = value.array.reshape(-1).view(np.uint8)
        alike = seen.setdefault((value.type, crc32(raw.data)), [])
        same = (other for other in alike if np.array_equal(raw, other.array.reshape(-1).view(np.uint8)))
        if (original := next(same, None)) is None:
            alike.append(value)
        else:
            originals[value] = original

    def visit(rewriter: Rewriter, node: Node) -> None:
        for value in node.inputs:
            if value in originals:
                rewriter.substitute(value, originals[value])

    return transform(graph, visit) if originals else graph


def merge_common_nodes(graph: Graph) -> Graph:
    """Compute once what several nodes compute from the same operands.

    The 32-bit sums of bytes stay with their own layer. A target that fuses them with their scaling would
    otherwise have to decline both layers.
    """
    first: dict[Hashable, Node] = {}

    def visit(rewriter: Rewriter, node: Node) -> list[Tensor] | None:
        inputs = tuple(tensor.value for tensor in rewriter.operands(node))
        if inputs and inputs[0].dtype in BYTES and node.outputs[0].dtype == int32:
            return None
        # repr tells 0.0 from -0.0, which compare equal.
        attrs = tuple(
            (key, item, repr(item) if isinstance(item, float) else "") for key, item in node.attrs.items()
        )
        earlier = first.setdefault(
            (node.op, inputs, attrs, tuple(value.type for value in node.outputs)), node
        )
        return (
            [rewriter[value] for value in earlier.outputs] if earlier is not node and node.op.pure else None
        )

    return transform(graph, visit)
