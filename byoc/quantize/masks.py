"""Find the tensors that hold masks: values such as -10000 or -3.4e38, which stand in for infinity."""

from collections.abc import Mapping

import numpy as np

from byoc import ops
from byoc.ir import Array, Graph, Node, Value
from byoc.ops import layers
from byoc.quantize.calibration import Histogram
from byoc.quantize.precision import floats

BEYOND_ANY_SCALE = 1e9
EXTREMES = (layers.max_pool, ops.reduce_max, ops.reduce_min, layers.maximum, layers.minimum, layers.top_k)
"""These pass over a masked value, which is what the mask is for."""
_ARITHMETIC = (layers.add, layers.add_n, layers.subtract, layers.multiply, layers.divide, ops.negate)


def stand_ins(values: Array) -> Array:
    """Which values stand in for infinity: huge ones, with a wide gap between them and the others."""
    below = (values <= -9e3) & ~((values > -9e3) & (values <= -1e3)).any()
    above = (values >= 1e6) & ~((values < 1e6) & (values >= 1e4)).any()
    return np.asarray(below | above | np.isinf(values))


def masked_values(graph: Graph, histograms: Mapping[Value, Histogram]) -> set[Value]:
    """The tensors that can hold a stand-in for infinity, even if no sample made them do so."""
    masked = {
        value
        for value, seen in histograms.items()
        if max(-seen.low, seen.high) >= BEYOND_ANY_SCALE
        or (graph.producer(value) is None and stand_ins(seen.occupied()[0]).any())
    }
    after_products: set[Value] = set()
    for node in graph.nodes:
        if node.macs or not after_products.isdisjoint(node.inputs):
            after_products.update(node.outputs)
    # A mask that hides nothing in any sample is all zeros, which says nothing of its range.
    masked.update(
        value
        for value, seen in histograms.items()
        if seen.low == seen.high and not value.is_constant and value not in after_products
    )
    for node in graph.nodes:
        pads_with_one = node.op is ops.pad and stand_ins(np.array(node.attrs["value"]))
        if pads_with_one or (_carries_masks(node) and not masked.isdisjoint(node.inputs)):
            masked.update(floats(node.outputs))
    return masked


def _carries_masks(node: Node) -> bool:
    if node.attrs.get("activation", "none") != "none":
        return False
    return node.op in _ARITHMETIC or (node.op.keeps_scale and node.op not in EXTREMES)
