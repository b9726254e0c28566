"""Requantization to a byte by fused multiply-adds that round toward zero, with TFLite's results exactly.

For most channels a line climbs the right steps (`byoc.cpu.lowerings.staircase`), and takes one multiply-add.
For the others the factor is cut into a multiple of 2**-23 and a rest, which takes two.
"""

from typing import NamedTuple

import numpy as np

from byoc.cpu.emit.expr import Expr, intrinsic
from byoc.cpu.emit.registry import Site
from byoc.cpu.lowerings.staircase import Staircase, is_signed, staircase_of
from byoc.ir import Array, Node, float32, int32


class Terms(NamedTuple):
    """For each channel, |data| * slope + (|data| * rest + height). A NaN height marks a channel with none."""

    slope: Array
    rest: Array
    height: Array


def _in_one_part(stairs: Staircase) -> Terms:
    slopes, low, high = stairs.lines()
    heights = ((low + high) / 2).astype(float32)
    return Terms(slopes, np.zeros_like(slopes), np.where((low < heights) & (heights < high), heights, np.nan))


def _in_two_parts(stairs: Staircase) -> Terms:
    """Cut each factor into a multiple of 2**-23 and a rest.

    The rest's product plus the half is below 2, so rounding that sum loses only bits below 2**-23.
    The other product has no such bits, so they could never have carried into the whole part.
    """
    factors, halves, shifts = stairs.factors, stairs.halves, stairs.shifts
    rests = factors % 2.0**-23
    # Data from 2**23 up must saturate the result, since it is not scaled exactly.
    fits = (shifts >= -16) & (shifts < 0) & (factors >= 2**-15)
    return Terms(*(each.astype(float32) for each in (factors - rests, rests, np.where(fits, halves, np.nan))))


def find_terms(node: Node, low: Array | int, high: Array | int) -> Terms | None:
    """For a requantization by constant factors, of data between two bounds. None if floats cannot do it."""
    if (stairs := staircase_of(node, low, high)) is None:
        return None
    line = _in_one_part(stairs)
    terms = Terms(*np.where(np.isnan(line.height), _in_two_parts(stairs), line))
    return None if np.isnan(terms.height).any() else terms


def scale_in_floats(at: Site, node: Node, terms: Terms, data: Expr) -> Expr:
    def load(name: str) -> Expr:
        values = getattr(terms, name)
        return at.per_channel((node, data.lanes, name), lambda: at.constant(values.squeeze()))

    at.k.round_toward_zero()
    real, addend = data.cast(float32), load("height")
    if is_signed(node):
        addend = ((real.bits_as(int32) & -(2**31)) | addend.bits_as(int32)).bits_as(float32)
    if terms.rest.any():
        addend = intrinsic("fma", real, load("rest"), addend)
    return intrinsic("fma", real, load("slope"), addend).cast(int32)
