"""Requantization to a byte as a staircase, and the lines that climb it.

A result's magnitude is the whole part of |data| * factor + half, which has at most 255 steps. A line whose
slope is only near the factor gives the same whole parts, if its height lies in a narrow range.
"""

from typing import NamedTuple

import numpy as np

from byoc.ir import Array, Node, float32, float64, int32

_NUDGES = (0, 1, -1, 2, -2)  # Of a line's slope, in units of its last place.
_MARGIN = 2.0**-40  # More than float64 loses in checking a line.
_ROOM = 2.0**-21  # With such a range of heights, no other slope is tried.


class Staircase(NamedTuple):
    """Each array has an element for each channel, or one for all."""

    factors: Array
    halves: Array
    shifts: Array
    firsts: Array
    """[steps, channels]: the least magnitude of data that reaches each step."""
    least: Array
    greatest: Array
    """These two bound the magnitudes that can occur."""

    def lines(self) -> tuple[Array, Array, Array]:
        """A float32 slope, and two heights. Any height strictly between them is right, if there is one."""
        firsts, results = self.firsts, np.arange(1.0, len(self.firsts) + 1)[:, None]
        # A line must have reached each result at `above`, and must be short of it at `below`.
        above, below = np.maximum(firsts, self.least), np.minimum(firsts - 1, self.greatest)
        above[firsts > self.greatest], below[firsts <= self.least] = np.inf, -np.inf
        # From 2**24 up, data loses bits as it becomes a float.
        above[above > 2**24] *= 1 - 2.0**-23
        nearest, unsolved = self.factors.astype(float32), np.arange(len(self.factors))
        slopes, lows, highs = nearest.copy(), np.zeros(len(nearest)), np.zeros(len(nearest))
        for nudge in _NUDGES:
            slope = (nearest[unsolved].view(int32) + nudge).view(float32)
            low = (results - above * slope).max(0, initial=0.0) + _MARGIN
            high = (results - below * slope).min(0, initial=len(results) + 1) - _MARGIN
            is_wider = high - low > (highs - lows)[unsolved]
            for best, found in ((slopes, slope), (lows, low), (highs, high)):
                best[unsolved[is_wider]] = found[is_wider]
            if not (is_tight := high - low < _ROOM).any():
                break
            unsolved, above, below = unsolved[is_tight], above[:, is_tight], below[:, is_tight]
        return slopes, lows, highs


def is_signed(node: Node) -> bool:
    """Whether the clamp lets the results of negative data through."""
    return node.attrs["minimum"] < node.attrs["zero_point"]


def staircase_of(node: Node, low: Array | int, high: Array | int) -> Staircase | None:
    """For a requantization by constant factors, of data between two bounds. None if it is no staircase."""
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
    if is_signed(node):
        least, greatest = np.maximum(least, -high), np.maximum(greatest, -low)
    starts = (np.arange(1.0, count + 1)[:, None] - halves) / factors
    firsts = np.ceil(starts)
    # The first of two roundings is not symmetric at a tie. From 2**21 up, float64 may see false ties.
    at_tie = (firsts == starts) & (firsts <= greatest)
    if at_tie.any() and ((twice and is_signed(node)) or (firsts[at_tie] >= 2**21).any()):
        return None
    return Staircase(factors, halves, shifts, firsts, least, greatest)
