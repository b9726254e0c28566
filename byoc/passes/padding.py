"""Fold explicit pads into the convolutions that read them."""

from byoc import ops
from byoc.ir import Graph, Node
from byoc.passes.rewrite import Replacement, Rewriter, remove_dead_code, transform


def fold_pads(graph: Graph) -> Graph:
    """A pad of height and width with the zero point is the same as a convolution's own padding.

    It folds into each convolution on its own, so a pad that has other readers stays for them.
    """

    def visit(rewriter: Rewriter, node: Node) -> Replacement:
        if node.op not in (ops.conv2d, ops.depthwise_conv2d):
            return None
        (data, weights), padding = node.inputs, node.attrs["padding"]
        while (pad := graph.producer(data)) and pad.op is ops.pad:
            batch, *spatial, channels = pad.attrs["widths"]
            if any(batch + channels) or pad.attrs["value"] != node.attrs["data_zero_point"]:
                break
            if not pad.inputs[0].type.size:
                break
            padding = [
                (own[0] + added[0], own[1] + added[1]) for own, added in zip(padding, spatial, strict=True)
            ]
            data = pad.inputs[0]
        if data is node.inputs[0]:
            return None
        return rewriter.like(node, rewriter[data], rewriter[weights], padding=tuple(padding))

    return remove_dead_code(transform(graph, visit))
