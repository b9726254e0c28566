"""The range that each tensor must cover: what it holds, less what makes no difference to its readers.

A softmax gives 0 for any value far below its row's greatest, and ReLU for any below 0. Such values may
saturate. Working back from the readers in this way is also what gives a mask its range.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from byoc import ops
from byoc.inputs.pixels import stated_pixels
from byoc.ir import Graph, Node, Operator, Value
from byoc.ops import layers
from byoc.ops.layers.scaling import ACTIVATIONS
from byoc.quantize.calibration import Calibration, Histogram, Range
from byoc.quantize.masks import BEYOND_ANY_SCALE, EXTREMES, masked_values, stand_ins
from byoc.quantize.precision import floats

_EVERYTHING = (-math.inf, math.inf)
_FLAT_OUTSIDE: dict[Operator, Range] = {
    **{getattr(layers, name): bounds for name, bounds in ACTIVATIONS.items() if name != "none"},
    layers.hard_swish: (-3, math.inf),
    layers.gelu: (-4, math.inf),
    layers.elu: (-8, math.inf),
    layers.logistic: (-8, 8),
    layers.tanh: (-4, 4),
}
_BLENDING = (layers.average_pool, ops.resize_bilinear, layers.top_k)
"""These keep their scale, but would give other results for saturated data."""
_GREATEST_PLAIN_FACTOR = 100
_GREATEST_END = 1e30


@dataclass(frozen=True)
class Ranges:
    covered: dict[Value, Range]
    masked: set[Value]
    """The tensors that can hold a stand-in for infinity."""
    unbounded: set[Value]
    """Those of them that no range would serve. The layers on both sides stay in float32."""


def joined(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return min(lows), max(highs)


def find_ranges(graph: Graph, calibration: Calibration) -> Ranges:
    seen = calibration.histograms
    ranges = Ranges({}, masked_values(graph, seen), set())
    needed: dict[Value, Range] = dict.fromkeys(graph.outputs, _EVERYTHING)

    def settle(value: Value) -> None:
        least, greatest = needed.get(value, _EVERYTHING)
        low, high = max(seen[value].low, least), min(seen[value].high, greatest)
        if value in ranges.masked:
            low, high = least if least > -math.inf else low, greatest if greatest < math.inf else high
            if (least, greatest) == _EVERYTHING or max(-low, high) >= BEYOND_ANY_SCALE:
                ranges.unbounded.add(value)
                low, high = _around_real_values(seen[value])
        ranges.covered[value] = min(low, 0), max(high, 0)

    for node in reversed(graph.nodes):
        for value in floats(node.outputs):
            settle(value)
        for at, value in enumerate(node.inputs):
            if value in seen:
                need = _needed(node, at, needed.get(node.outputs[0], _EVERYTHING), ranges, calibration)
                needed[value] = joined([need, needed.get(value, need)])
    for value in seen.keys() - ranges.covered.keys():
        settle(value)
    for value in floats(graph.inputs):
        if pixels := stated_pixels(graph, value):
            ends = pixels.real(np.array([[0] * 3, [255] * 3]))
            ranges.covered[value] = joined([ranges.covered[value], (float(ends.min()), float(ends.max()))])
    return ranges


def _around_real_values(seen: Histogram) -> Range:
    """For an unbounded input or output in integers. Stand-ins saturate well clear of the other values."""
    values, _ = seen.occupied()
    real = values[~stand_ins(values)]
    if not real.size:
        return (max(seen.low, -_GREATEST_END), min(seen.high, _GREATEST_END)) if values.size else (-1, 1)
    low, high = float(real.min(initial=0)), float(real.max(initial=0))
    margin = (high - low) / 2
    return low - margin, high + margin * (seen.high > high + margin or 1 / 8)


def _needed(node: Node, at: int, of_result: Range, ranges: Ranges, calibration: Calibration) -> Range:
    """Outside of which range an operand may saturate, if the node's result may do so outside `of_result`."""
    value, result = node.inputs[at], node.outputs[0]
    if node.op in _FLAT_OUTSIDE:
        return _FLAT_OUTSIDE[node.op]
    if node.op is layers.softmax and value in calibration.row_maxima and node.attrs["beta"] > 0:
        return _softmax_floor(node, calibration.row_maxima[value], value in ranges.masked), math.inf
    if result in ranges.unbounded or result not in ranges.covered:
        return _EVERYTHING
    if node.op.keeps_scale and node.op not in _BLENDING:
        return _needed_by_extremes(node, of_result, ranges) if node.op in EXTREMES else of_result
    low, high = of_result
    if node.op in (layers.add, layers.subtract):
        other = calibration.histograms[node.inputs[1 - at]]
        # The other operand may go further in use than it did in the samples.
        least, greatest = other.low * 1.5, other.high * 1.5
        if node.op is layers.add:
            return _or_everything(low - greatest, high - least)
        return _or_everything(*((least - high, greatest - low) if at else (low + least, high + greatest)))
    if node.op is layers.multiply and (other_value := node.inputs[1 - at]).is_constant:
        factor = other_value.array.item() if other_value.type.size == 1 else 0
        if 0 < abs(factor) <= _GREATEST_PLAIN_FACTOR:
            return (low / factor, high / factor) if factor > 0 else (high / factor, low / factor)
    return _EVERYTHING


def _or_everything(low: float, high: float) -> Range:
    """A range whose ends are open where they are too large for any scale."""
    is_low_open, is_high_open = (not abs(end) < BEYOND_ANY_SCALE for end in (low, high))
    return -math.inf if is_low_open else low, math.inf if is_high_open else high


def _needed_by_extremes(node: Node, of_result: Range, ranges: Ranges) -> Range:
    """A maximum needs nothing below the least of its results, and a minimum nothing above the greatest."""
    low, high = ranges.covered[node.output]
    return (of_result[0], high) if node.op in (ops.reduce_min, layers.minimum) else (low, of_result[1])


def _softmax_floor(node: Node, row_maxima: Histogram, is_masked: bool) -> float:
    """So far below every row's greatest value that a whole row of such values has under a 256th share."""
    maxima, _ = row_maxima.occupied()
    least = maxima[~stand_ins(maxima)].min(initial=0)
    depth = math.log(256 * max(node.output.shape[-1], 1)) + 2 * is_masked
    return float(least) - depth / node.attrs["beta"]
