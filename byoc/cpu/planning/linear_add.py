"""Replaces an 8-bit quantized add and its requantization by two multiplies and a shift.

TFLite rounds five times on the way, which takes four times the instructions. But there are only 65,536
pairs of operands, so we look for a linear form that gives every one of their results.
"""

import itertools
import math
from dataclasses import replace

import numpy as np

from byoc import ops
from byoc.cpu.emit.expr import Expr, varying
from byoc.cpu.emit.registry import INTEGER_ONLY, Site, elementwise
from byoc.cpu.lowerings.quantized import saturate
from byoc.ir import Graph, Node, Operator, TensorType, int64
from byoc.ops.rules import limits
from byoc.pattern import Match, Pattern, constant, find_matches, op, value

_SUM = op(ops.quantized_add, value("left"), value("right"))
_PATTERN = Pattern("add", op(ops.requantize, _SUM, constant("multiplier"), constant("shift")))
_FEWEST_ELEMENTS = 1024  # Below this, the search would take longer than a thousand runs save.

# Only code generation sees its nodes, which keep the types that they had.
_LINEAR_ADD = Operator("linear_add", lambda *_, **__: TensorType(int64, ()))
INTEGER_ONLY.add(_LINEAR_ADD)


@elementwise(_LINEAR_ADD)
def linear_add(at: Site, node: Node, left: Expr, right: Expr) -> Expr:
    left_factor, right_factor, addend, bits = node.attrs["form"]
    left, right = left.cast(np.int32), right.cast(np.int32)
    total = left * varying(left_factor, left) + right * varying(right_factor, right)
    total += varying(addend, total)
    return saturate(at, total >> bits, node.output.dtype, node.attrs["minimum"], node.attrs["maximum"])


def _find_form(match: Match) -> tuple[int, ...] | None:
    """(left factor, right factor, addend, bits)"""
    (add, rescale), dtype = match.nodes, match["left"].dtype
    multiplier, shift = match["multiplier"].array, match["shift"].array
    if dtype.itemsize > 1 or multiplier.ndim or match.output.type.size < _FEWEST_ELEMENTS:
        return None
    stored = np.arange(limits(dtype)[0], limits(dtype)[1] + 1)
    assert add.op.meaning and rescale.op.meaning
    sums = add.op.meaning(stored[:, None], stored, **add.attrs)
    results = rescale.op.meaning(sums, multiplier, shift, **rescale.attrs).astype(int64)
    slopes = [
        math.ldexp(factor * int(multiplier), exponent + int(shift) + add.attrs["left_shift"] - 62)
        for factor, exponent in zip(add.attrs["multipliers"], add.attrs["shifts"], strict=True)
    ]
    bits = 31 - math.ceil(256 * sum(slopes) + abs(results).max() + 2).bit_length()
    if bits < 16:
        return None
    # Each result bounds the addend from below and from above, unless the clamp gave it.
    floors = np.where(results > rescale.attrs["minimum"], results << bits, -(2**40))
    ceilings = np.where(results < rescale.attrs["maximum"], (results + 1) << bits, 2**40)
    for nudges in sorted(itertools.product(range(-2, 3), repeat=2), key=lambda pair: math.hypot(*pair)):
        left, right = (round(slope * 2**bits) + nudge for slope, nudge in zip(slopes, nudges, strict=True))
        linear = np.add.outer(stored * left, stored * right)
        addend = int((floors - linear).max())
        if addend < (ceilings - linear).min() and abs(linear + addend).max() < 2**31 and abs(addend) < 2**31:
            return left, right, addend, bits
    return None


def linearize_adds(graph: Graph) -> Graph:
    nodes: dict[Node, Node] = {node: node for node in graph.nodes}
    for match in find_matches(graph, [_PATTERN]):
        if form := _find_form(match):
            add, rescale = match.nodes
            del nodes[add]
            nodes[rescale] = replace(
                rescale, op=_LINEAR_ADD, inputs=add.inputs, attrs={**rescale.attrs, "form": form}
            )
    return Graph(graph.inputs, tuple(nodes.values()), graph.outputs)
