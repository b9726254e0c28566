"""A bilinear resize in whole numbers: its weights, and the quickest operations that apply them."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from byoc.accelerators.npu.config import Config
from byoc.accelerators.npu.isa import Scale
from byoc.accelerators.npu.layouts import ByteLayout
from byoc.accelerators.npu.moving import Mover
from byoc.accelerators.npu.operations import Centre, Finish, Resampling, Taps, reciprocal
from byoc.accelerators.npu.planner import least_cycles
from byoc.ir import Array, Node, int8
from byoc.ops.resize import WEIGHT_BITS, neighbours, source_step
from byoc.ops.rules import limits

_FLOAT32_BITS = 24
_FLOAT32_ROUNDINGS = 9
"""A pixel passes through 8 roundings: two weights, two products and four sums. One more is to spare."""
_FINEST_WEIGHT = 2**15
"""Three digits hold a blend whose weights add up to this."""
_FIRST_AXES = None, 0, 1
"""The axis to blend first. None stands for both at once."""


def _axes(node: Node) -> Iterator[tuple[int, int]]:
    """The height and then the width, before and after."""
    return zip(node.inputs[0].shape[1:3], node.attrs["size"], strict=True)


def _taps(node: Node, before: int, after: int) -> Taps:
    """LiteRT's own weights for int8, and for uint8 the fractions that its floats stand for."""
    if node.output.dtype == int8:
        (firsts, _), (_, beyond) = neighbours(before, after, int8, **node.attrs)
        one, places = 2**WEIGHT_BITS, (firsts.astype(np.int64) << WEIGHT_BITS) + beyond
    else:
        span, count = source_step(before, after, node.attrs["align_corners"])
        one, places = 2 * count, 2 * span * np.arange(after)
        places += node.attrs["half_pixel_centers"] * (span - count)
    # Past an edge, both taps read the same pixel.
    firsts, beyond = np.divmod(places.clip(0, (before - 1) * one), one)
    weights = np.stack([one - beyond, beyond] if beyond.any() else [one - beyond], axis=1)
    return Taps(firsts, weights // np.gcd.reduce(weights.ravel()))


def _total(taps: Taps) -> int:
    """What the weights of each output add up to."""
    return int(taps.weights[0].sum())


def _unit(weights: Array) -> float:
    """The least power of two that makes some floats whole."""
    return max(each.as_integer_ratio()[1] for each in np.unique(weights).tolist())


def is_exact(node: Node) -> bool:
    """Whether whole numbers give LiteRT's result for every input.

    LiteRT blends uint8 in float32. Whole numbers agree if no float is ever rounded. They also agree if the
    divisor is odd, so that no result lies halfway between two bytes, and the floats err by less than the gap.
    """
    if node.output.dtype == int8:
        return True
    divisors, units, drift, gain = [], 1.0, 0.0, 1.0
    for before, after in _axes(node):
        taps = _taps(node, before, after)
        (firsts, seconds), weights = neighbours(before, after, node.output.dtype, **node.attrs)
        places = taps.firsts + 1 - taps.weights[:, 0] / _total(taps)
        drift += abs(firsts + (seconds - firsts) * weights[1].astype(float) - places).max()
        # Before the first pixel's centre, one weight is negative and the other is above 1.
        gain *= abs(weights.astype(float)).sum(axis=0).max()
        units *= _unit(weights)
        divisors.append(_total(taps))
    largest, divisor = 256 * gain, math.prod(divisors)
    if not drift and largest * units <= 2**_FLOAT32_BITS:
        return max(divisors) <= _FINEST_WEIGHT
    error = 255 * drift + _FLOAT32_ROUNDINGS * largest / 2**_FLOAT32_BITS
    return divisor % 2 == 1 and error < 0.5 / divisor


def resize(mover: Mover, config: Config, node: Node, source: ByteLayout) -> ByteLayout:
    """Add a resize's operations to a mover, and return their result.

    Blending both axes at once takes a command for each pair of weights, which suits a resize whose weights
    soon repeat. Blending one axis after the other takes a few commands for each row and for each column.
    """

    def cycles(first_axis: int | None) -> float:
        trial = Mover(config.lanes)
        _blend(trial, node, source, first_axis)
        return least_cycles(config, trial.operations)

    return _blend(mover, node, source, min(_FIRST_AXES, key=cycles))


def _blend(mover: Mover, node: Node, source: ByteLayout, first_axis: int | None) -> ByteLayout:
    dtype, taps = node.output.dtype, [_taps(node, *sides) for sides in _axes(node)]
    middle, divisor = limits(dtype)[0] + 128, math.prod(map(_total, taps))
    centre = Centre.of(dtype, middle)
    finish = Finish(reciprocal(divisor), zero_point=middle, bounds=limits(dtype))
    if dtype != int8 and divisor % 2 == 0:
        # Ties go up for uint8. Counted from the middle, that is not away from zero.
        finish.scale = Scale(1, right_shift=divisor.bit_length() - 1)

    def resampled(image: ByteLayout, down: Taps, across: Taps, **fields: Any) -> ByteLayout:
        result = ByteLayout.dense((image.shape[0], len(down.firsts), len(across.firsts), image.shape[3]))
        mover.add(Resampling, [image], result, taps=(down, across), **fields)
        return result

    if first_axis is not None:
        first = [Taps.copying(np.arange(extent)) for extent in source.shape[1:3]]
        first[first_axis] = taps[first_axis]
        taps[first_axis] = Taps.copying(np.arange(len(taps[first_axis].firsts)))
        # Nothing may be rounded between the axes, so each row of sums is kept as a few rows of digits.
        places, scales = _digits(_total(first[first_axis]))
        source = resampled(
            source,
            Taps._make(each.repeat(len(places), axis=0) for each in first[0]),
            first[1],
            centres=(centre,),
            finish=Finish(bounds=limits(int8)),
            row_scales=scales,
        )
        centre = Centre.of(int8, 0)
        taps[0] = Taps(taps[0].firsts * len(places), np.kron(taps[0].weights, places))
    return resampled(source, *taps, centres=(centre,), finish=finish)


def _digits(total: int) -> tuple[list[int], list[Scale]]:
    """Splits a blend of signed bytes, whose weights add up to `total`, into digits that are signed bytes.

    Returns the place value of each digit, from the highest, and the scale that picks it out. A scale's left
    shift drops the higher digits. Its rounding leaves a signed remainder, which the lower digits hold.
    """
    top = (total - 1).bit_length()
    bits = [32, top, *(bit for bit in (8, 0) if bit < top)]
    scales = [Scale(1, 32 - high, 32 - high + low) for high, low in pairwise(bits)]
    return [1 << bit for bit in bits[1:]], scales
