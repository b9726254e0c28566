"""Requantization to a byte by fused multiply-adds that round toward zero, with TFLite's results exactly.

A result's magnitude is the whole part of |data| * factor + half. That is a staircase of at most 255 steps.
For most channels a line with float32 coefficients climbs the same steps, and one multiply-add computes it.
For the others the factor is cut into a multiple of 2**-23 and a rest, which takes two.
"""

from typing import NamedTuple

import numpy as np

from byoc.cpu.emit.expr import Expr, intrinsic
from byoc.cpu.emit.registry import Site
from byoc.ir import Array, Node, float32, float64, int32

_NUDGES = (0, 1, -1, 2, -2)  # Of a line's slope, in units of its last place.
_MARGIN = 2.0**-40  # More than float64 loses in checking a line.


class Terms(NamedTuple):
    """For each channel, |data| * slope + (|data| * rest + height). A NaN height marks a channel with none."""

    slope: Array
    rest: Array
    height: Array


def _is_signed(node: Node) -> bool:
    """Whether the clamp lets the results of negative data through."""
    return node.attrs["minimum"] < node.attrs["zero_point"]


def _lines(results: Array, firsts: Array, factors: Array, least: Array, greatest: Array) -> Terms:
    """For each channel, a line that is right for all magnitudes of data from `least` to `greatest`.

    `firsts` [results, channels] holds the least magnitude that gives each of the `results`.
    """
    # A line must have reached each result at `above`, and must be short of it at `below`.
    above, below = np.maximum(firsts, least), np.minimum(firsts - 1, greatest)
    above[firsts > greatest], below[firsts <= least] = np.inf, -np.inf
    # From 2**24 up, data loses bits as it becomes a float.
    above[above > 2**24] *= 1 - 2.0**-23
    nearest, unsolved = factors.astype(float32), np.arange(len(factors))
    slopes, heights = nearest.copy(), np.full_like(nearest, np.nan)
    for nudge in _NUDGES:
        slopes[unsolved] = slope = (nearest[unsolved].view(int32) + nudge).view(float32)
        low = (results - above * slope).max(0, initial=0.0)
        high = (results - below * slope).min(0, initial=len(results) + 1)
        height = ((low + high) / 2).astype(float32)
        fits = (low + _MARGIN < height) & (height < high - _MARGIN)
        heights[unsolved[fits]] = height[fits]
        if fits.all():
            break
        unsolved, above, below = unsolved[~fits], above[:, ~fits], below[:, ~fits]
    return Terms(slopes, np.zeros_like(slopes), heights)


def _in_two_parts(factors: Array, halves: Array, shifts: Array) -> Terms:
    """Cut each factor into a multiple of 2**-23 and a rest.

    The rest's product plus the half is below 2, so rounding that sum loses only bits below 2**-23.
    The other product has no such bits, so they could never have carried into the whole part.
    """
    rests = factors % 2.0**-23
    # Data from 2**23 up must saturate the result, since it is not scaled exactly.
    fits = (shifts >= -16) & (shifts < 0) & (factors >= 2**-15)
    return Terms(*(each.astype(float32) for each in (factors - rests, rests, np.where(fits, halves, np.nan))))


def find_terms(node: Node, low: Array | int, high: Array | int) -> Terms | None:
    """For a requantization by constant factors, of data between two bounds. None if floats cannot do it."""
    attrs, (multipliers, shifts) = node.attrs, (each.array.ravel() for each in node.inputs[1:])
    count = max(attrs["maximum"] - attrs["zero_point"], attrs["zero_point"] - attrs["minimum"], 1)
    # A multiplier of 0 stands for a factor that takes no int32 to the first step.
    multipliers, shifts = np.maximum(multipliers, 1), np.where(multipliers > 0, shifts, -31)
    if node.output.dtype.itemsize > 1 or count > 255:
        return None
    twice, factors = attrs["rounding"] == "twice", np.ldexp(multipliers.astype(float64), shifts - 31)
    # Rounding twice acts as rounding once with a little more than a half.
    halves = 0.5 + np.ldexp(0.5 * twice * (shifts < 0), shifts)
    if len(factors) == 1:
        low, high = np.min(low), np.max(high)
    # A factor from 1/2 up shifts its data left first, which may wrap.
    if ((shifts >= 0) & (np.maximum(high, -low) * 2.0**shifts >= 2**30)).any():
        return None
    least, greatest = np.maximum(low, 0), np.maximum(high, 0)
    if _is_signed(node):
        least, greatest = np.maximum(least, -high), np.maximum(greatest, -low)
    results = np.arange(1.0, count + 1)[:, None]
    starts = (results - halves) / factors
    firsts = np.ceil(starts)
    # The first of two roundings is not symmetric at a tie. From 2**21 up, float64 may see false ties.
    at_tie = (firsts == starts) & (firsts <= greatest)
    if at_tie.any() and ((twice and _is_signed(node)) or (firsts[at_tie] >= 2**21).any()):
        return None
    lines = _lines(results, firsts, factors, least, greatest)
    terms = Terms(*np.where(np.isnan(lines.height), _in_two_parts(factors, halves, shifts), lines))
    return None if np.isnan(terms.height).any() else terms


def scale_in_floats(at: Site, node: Node, terms: Terms, data: Expr) -> Expr:
    def load(name: str) -> Expr:
        values = getattr(terms, name)
        return at.per_channel((node, data.lanes, name), lambda: at.constant(values.squeeze()))

    at.k.round_toward_zero()
    real, addend = data.cast(float32), load("height")
    if _is_signed(node):
        addend = ((real.bits_as(int32) & -(2**31)) | addend.bits_as(int32)).bits_as(float32)
    if terms.rest.any():
        addend = intrinsic("fma", real, load("rest"), addend)
    return intrinsic("fma", real, load("slope"), addend).cast(int32)
