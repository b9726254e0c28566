"""Requantization after a ReLU by one multiply-add, with no conversion to floats or back.

The bits of an integer n from 0 to 2**24 are those of the float n * 2**-149, which is mostly subnormal. So a
multiply-add on such bits works on integers, and here it gives a result with 16 bits of fraction. Greater
integers give greater results. Negative ones are negative floats or NaNs, and x86 keeps the sign of both.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from byoc import ops
from byoc.cpu.conv import Convolution
from byoc.cpu.emit.expr import Expr, intrinsic
from byoc.cpu.emit.registry import Epilogue, Site, elementwise
from byoc.cpu.lowerings.quantized import saturate
from byoc.cpu.lowerings.staircase import is_signed, staircase_of
from byoc.ir import Array, Node, Operator, TensorType, float32, int32, int64

_ONE = 2.0**16
_MOST_ADDED, _TRIED_AT_ONCE = 1 << 13, 64

# Its type rule is never asked: its nodes are copies of requantizations, made during code generation.
_SCALE = Operator("subnormal_scale", lambda *_, **__: TensorType(int64, ()))


class _Line(NamedTuple):
    """For each channel, (data + offset) * slope + addend, in units of 2**-16."""

    offset: Array
    slope: Array
    addend: Array
    """As the bits of a float."""


def _find_line(node: Node, low: Array, high: Array) -> _Line | None:
    """For data between two bounds. None if no line gives TFLite's results."""
    # The offset must not make a sum wrap.
    may_wrap = max(-low.min(), high.max()) >= 2**30
    if may_wrap or (stairs := staircase_of(node, low, high)) is None:
        return None
    # Counted from the least sum, a staircase far from zero still lies among the exact integers.
    least = stairs.least
    stairs = stairs._replace(firsts=stairs.firsts - least, least=0 * least, greatest=stairs.greatest - least)
    # Above 2**24, an integer's bits are no longer its value, so by then the result must be at its top.
    if np.minimum(stairs.firsts[-1], stairs.greatest).max() > 2**24 - _MOST_ADDED:
        return None
    slopes, lows, highs = (each * _ONE for each in stairs.lines())
    offsets, addends = np.zeros((2, len(slopes)), int64)
    unsolved = np.arange(len(slopes))
    # A whole addend may miss the range of heights. But adding to the data raises the line by a fraction too.
    for first in range(0, _MOST_ADDED, _TRIED_AT_ONCE):
        rises = np.arange(first, first + _TRIED_AT_ONCE)[:, None] * slopes[unsolved]
        wholes = np.floor(lows[unsolved] - rises) + 1
        fits = (wholes + rises < highs[unsolved]) & (wholes > -(2**24))
        best = fits.argmax(0)
        offsets[unsolved], addends[unsolved] = first + best, wholes[best, np.arange(len(best))]
        if not len(unsolved := unsolved[~fits.any(0)]):
            sign_bits = np.where(addends < 0, -(2**31), 0)
            return _Line(offsets - least, slopes, sign_bits | abs(addends))
    return None


def scale_as_subnormals(conv: Convolution) -> None:
    """Give a convolution this requantization, if that is exact and the processor gains by it."""
    k, out = conv.k, conv.out
    if not k.machine.has_fast_subnormals or not isinstance(out, Epilogue) or out.source not in k.bounds:
        return
    node = out.only_reader(ops.requantize)
    if node is None or is_signed(node) or not all(each.is_constant for each in node.inputs[1:]):
        return
    line = (
        None if node.attrs["input_zero_point"] else _find_line(node, *map(np.asarray, k.bounds[out.source]))
    )
    if line is None:
        return
    scale = replace(node, op=_SCALE, inputs=node.inputs[:1], attrs={**node.attrs, "line": line})
    conv.out = replace(out, chain=[scale, *out.chain[1:]])
    conv.add_to_sums(line.offset)


@elementwise(_SCALE)
def subnormal_scale(at: Site, node: Node, data: Expr) -> Expr:
    attrs, line = node.attrs, node.attrs["line"]

    def load() -> list[Expr]:
        terms = line.slope.astype(float32), line.addend.astype(int32).view(float32)
        return [at.constant(each.squeeze()) for each in terms]

    at.k.round_toward_zero()
    scaled = intrinsic("fma", data.bits_as(float32), *at.per_channel((node, data.lanes), load)).bits_as(int32)
    narrowing = attrs["dtype"], attrs["minimum"], attrs["maximum"]
    return saturate(at, scaled, *narrowing, attrs["zero_point"], high_halves=True)
