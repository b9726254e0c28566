"""Choose each tensor's scale, by the error that it would cause."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from byoc import ops
from byoc.ir import Array, Graph, Node, Quantization, Value, int16, uint8
from byoc.ops import layers
from byoc.quantize.calibration import Histogram, Range
from byoc.quantize.precision import floats
from byoc.quantize.ranges import Ranges, joined

_FIXED_SCALES = {
    layers.softmax: Quantization(1 / 256, -128),
    layers.logistic: Quantization(1 / 256, -128),
    layers.l2_normalize: Quantization(1 / 128),
    layers.tanh: Quantization(1 / 128),
}
_FIXED_WIDE_SCALE = Quantization(1 / 32768)
_CHOOSING = (layers.softmax, layers.top_k, layers.max_pool, ops.arg_max, ops.arg_min, ops.reduce_max)
"""These look at the very values that clipping would take away."""
_SHARES = 2.0 ** (-np.arange(24) / 8)
"""How much of each end of a range to try keeping."""
_WIDE_HEADROOM = 2
"""int16 has bits to spare for values that the samples did not reach."""
_LEAST_SCALE = 1e-8

TiedValues = tuple[Value, ...]


class Scales:
    """The scale of every float tensor in each integer type."""

    def __init__(
        self, graph: Graph, convertible: Sequence[Node], ranges: Ranges, seen: Mapping[Value, Histogram]
    ) -> None:
        self._graph, self._ranges, self._seen = graph, ranges, seen
        self.groups = linked(seen, (floats((*n.inputs, *n.outputs)) for n in convertible if n.op.keeps_scale))
        """For each tensor, all those that an operator needs in one scale with it."""
        self._fixed: dict[Value, Quantization] = {}
        for node in convertible:
            sources = {self._fixed.get(value) for value in floats(node.inputs)}
            if node.op in _FIXED_SCALES:
                self._fixed[node.output] = _FIXED_SCALES[node.op]
            # What merely rearranges a result with a fixed scale keeps that scale.
            elif (
                node.op.keeps_scale
                and node.op is not ops.pad
                and len(sources) == 1
                and (one := sources.pop())
            ):
                self._fixed.update(dict.fromkeys(floats(node.outputs), one))
        self._narrow = {group: self._narrow_range(group) for group in dict.fromkeys(self.groups.values())}
        self._shares: dict[TiedValues, float] = {}

    def of(self, value: Value, dtype: np.dtype) -> Quantization:
        if dtype == int16:
            low, high = self._covered(self.groups[value])
            wide = Quantization(max(max(-low, high) * _WIDE_HEADROOM / 32767, _LEAST_SCALE))
            return _FIXED_WIDE_SCALE if value in self._fixed else wide
        quant = self._fixed.get(value) or self._narrow_scale(self.groups[value])
        return Quantization(quant.scale, quant.zero_point + 128) if dtype == uint8 else quant

    def may_clip(self, group: TiedValues) -> bool:
        """Whether a group's scale is ours to make finer, at the price of its greatest values."""
        graph = self._graph
        return not any(
            value in self._ranges.masked
            or value in self._fixed
            or value in graph.inputs
            or graph.is_output(value)
            for value in group
        )

    def clip(self, group: TiedValues, share: float) -> None:
        """Have a group's 8 bits reach only this share of the way that they first did."""
        self._shares[group] = share

    def _covered(self, group: TiedValues) -> Range:
        return joined(self._ranges.covered[value] for value in group)

    def _narrow_scale(self, group: TiedValues) -> Quantization:
        low, high = self._narrow[group]
        if any(value in self._graph.inputs and value not in self._ranges.masked for value in group):
            # Each of a photo's 256 levels then has a stored value of its own.
            scale = max((high - low) / 255, _LEAST_SCALE)
            return Quantization(scale, round(-128 - low / scale))
        reach = max(-low, high) * self._shares.get(group, 1)
        return _covering(max(low, -reach), min(high, reach))

    def _narrow_range(self, group: TiedValues) -> Range:
        graph, (low, high) = self._graph, self._covered(group)
        is_chosen_from = any(user.op in _CHOOSING for value in group for user in graph.users(value))
        if is_chosen_from or any(value.is_constant for value in group) or not self.may_clip(group):
            return low, high
        sources = [value for value in group if not ((node := graph.producer(value)) and node.op.keeps_scale)]
        occupied = [self._seen[value].occupied() for value in sources or group]
        values, counts = map(np.concatenate, zip(*occupied, strict=True))
        return least_error_range(values.clip(low, high), counts, (low, high))


def linked(values: Iterable[Value], links: Iterable[Sequence[Value]]) -> dict[Value, TiedValues]:
    """For each value, all the values that a chain of links joins it to."""
    groups: dict[Value, TiedValues] = {value: (value,) for value in values}
    for link in links:
        merged = tuple(dict.fromkeys(member for value in link for member in groups[value]))
        groups.update(dict.fromkeys(merged, merged))
    return groups


def least_error_range(values: Array, counts: Array, whole: Range) -> Range:
    """The part of a range with the least squared error in 8 bits, from rounding and clipping together."""
    lows, highs = whole[0] * _SHARES, whole[1] * _SHARES
    cut_below = np.maximum(lows[:, None] - values, 0) ** 2 @ counts
    cut_above = np.maximum(values - highs[:, None], 0) ** 2 @ counts
    rounding = counts.sum() * ((highs - lows[:, None]) / 255) ** 2 / 12
    errors = cut_below[:, None] + cut_above + rounding
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low]), float(highs[high])


def _covering(low: float, high: float) -> Quantization:
    """The finest int8 scale that reaches both ends, and has a stored value for 0."""
    if high - low < 255 * _LEAST_SCALE:
        return Quantization(_LEAST_SCALE, -128)

    def scale(below: int) -> float:
        return max(-low / max(below, 1e-9), high / max(255 - below, 1e-9))

    ideal = -low / (high - low) * 255
    below = min(math.floor(ideal), math.ceil(ideal), key=scale)
    return Quantization(scale(below), below - 128)
