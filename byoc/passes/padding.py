"""Fold explicit pads into the convolutions and pools that read them."""

import numpy as np

from byoc import ops
from byoc.ir import Graph, Node
from byoc.ops.rules import limits
from byoc.passes.rewrite import Replacement, Rewriter, remove_dead_code, transform


def fold_pads(graph: Graph) -> Graph:
    """A pad of height and width with the zero point is the same as a convolution's own padding.

    So is a pad with the least value before a max pool. A pad folds into each of its readers on its own,
    so it stays for any others.
    """

    def visit(rewriter: Rewriter, node: Node) -> Replacement:
        if node.op not in (ops.conv2d, ops.depthwise_conv2d, ops.max_pool):
            return None
        (data, *weights), padding = node.inputs, node.attrs["padding"]
        unseen = node.attrs["data_zero_point"] if weights else limits(data.dtype)[0]
        while (pad := graph.producer(data)) and pad.op is ops.pad:
            batch, *spatial, channels = pad.attrs["widths"]
            if any(batch + channels) or pad.attrs["value"] != unseen:
                break
            if not pad.inputs[0].type.size:
                break
            wider = np.add(padding, spatial)
            # A pool's window must always see some of the data.
            if not weights and (wider.max(1) >= node.attrs["size"]).any():
                break
            data, padding = pad.inputs[0], tuple(map(tuple, wider.tolist()))
        if data is node.inputs[0]:
            return None
        return rewriter.like(node, rewriter[data], *(rewriter[each] for each in weights), padding=padding)

    return remove_dead_code(transform(graph, visit))
