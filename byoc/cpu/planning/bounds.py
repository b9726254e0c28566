"""How far the integers inside a chain can range. Narrow ranges allow shorter code for requantization."""

import itertools
import operator
from collections.abc import Sequence

import numpy as np

from byoc import ops
from byoc.cpu.emit.builder import KernelBuilder
from byoc.ir import Node, Value
from byoc.ops.rules import limits

# Each of these has its extremes where its operands have theirs.
_ARITHMETIC = {ops.cast: int, ops.add: operator.add, ops.subtract: operator.sub, ops.multiply: operator.mul}


def _extremes(k: KernelBuilder, value: Value) -> tuple[int, int]:
    low, high = (value.array,) * 2 if value.is_constant else k.bounds.get(value, limits(value.dtype))
    return int(np.min(low)), int(np.max(high))


def note_bounds(k: KernelBuilder, chain: Sequence[Node]) -> None:
    for node in chain:
        if node.op in _ARITHMETIC and all(each.dtype.kind in "iu" for each in (*node.inputs, node.output)):
            corners = itertools.product(*(_extremes(k, each) for each in node.inputs))
            results = sorted(itertools.starmap(_ARITHMETIC[node.op], corners))
            least, greatest = limits(node.output.dtype)
            if least <= results[0] and results[-1] <= greatest:  # Or else it may wrap.
                k.bounds[node.output] = results[0], results[-1]
