"""Which element type each layer can compute in."""

from collections.abc import Iterable

import numpy as np

from byoc import ops
from byoc.ir import Node, Value, float32, int8, int16
from byoc.ops import layers
from byoc.ops.layers.families import WEIGHT_AXES

_LEFT_IN_FLOAT = (layers.quantize, layers.divide, layers.sqrt, layers.product)
"""LiteRT's integer kernels for the last three stop at, or lose, the small values that matter most to them."""
_STEEP_NEAR_ZERO = (layers.rsqrt, layers.log)
"""LiteRT's int16 kernels for these draw 512 straight pieces, which are too few."""
_NOT_IN_INT16 = (layers.prelu, layers.depth_to_space, layers.space_to_depth, ops.arg_max, ops.arg_min)
"""byoc runs these on int16, but LiteRT does not."""


def floats(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if value.dtype == float32]


def is_convertible(node: Node) -> bool:
    """Whether a node computes on floats, and TFLite has a sound int8 kernel for it."""
    if int8 not in node.op.types or node.op in _LEFT_IN_FLOAT:
        return False
    if not (node.op.keeps_scale or "output" in node.attrs or node.op in (ops.arg_max, ops.arg_min)):
        return False
    if node.op in WEIGHT_AXES and not all(value.is_constant for value in node.inputs[1:]):
        return False
    return node.inputs[node.op.data_operand].dtype == float32


def wider_types(nodes: Iterable[Node]) -> dict[Node, np.dtype]:
    """For nodes in running order: int16, or float32 where TFLite has no sound int16 kernel.

    A node without products that reads only such floats stays in floats too. That saves two conversions, and
    keeps a normalization's variance, which can span more than 16 bits, out of integers.
    """
    types: dict[Node, np.dtype] = {}
    in_float: set[Value] = set()
    for node in nodes:
        has_kernel = int16 in node.op.types and node.op not in (*_STEEP_NEAR_ZERO, *_NOT_IN_INT16)
        data = [value for value in floats(node.inputs) if not value.is_constant]
        follows_floats = data and in_float.issuperset(data) and not node.macs
        types[node] = int16 if has_kernel and not follows_floats else float32
        in_float.update(node.outputs if types[node] == float32 else ())
    return types
