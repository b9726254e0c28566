"""The range of every float tensor over some samples, and the scale that covers a range."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from byoc.errors import InputError
from byoc.inputs.pixels import stated_pixels
from byoc.ir import Array, Graph, Quantization, Value, float32, quoted
from byoc.ops import interpret

Range = tuple[float, float]
Runner = Callable[[Graph], Callable[..., Sequence[Array]]]
"""Makes a function from a graph's inputs to its outputs."""

_AS_GOOD_AS_INFINITE = 1e9


def interpreted(graph: Graph) -> Callable[..., Sequence[Array]]:
    return partial(interpret, graph)


def array_range(array: Array) -> Range:
    """A range holds 0, so that padding is exact. Stand-ins for infinity, as in masks, saturate."""
    real = abs(array) < _AS_GOOD_AS_INFINITE
    return float(array.min(initial=0, where=real)), float(array.max(initial=0, where=real))


def joined(first: Range, second: Range) -> Range:
    return min(first[0], second[0]), max(first[1], second[1])


def int8_scale(low: float, high: float) -> Quantization:
    scale = max((high - low) / 255, 1e-8)
    return Quantization(scale, round(-128 - low / scale))


def calibrate(graph: Graph, samples: Iterable[Sequence[Array]], runner: Runner) -> dict[Value, Range]:
    """The least and greatest values seen. An input for photos covers black to white, seen or not."""
    computed = tuple(value for node in graph.nodes for value in node.outputs if value.dtype == float32)
    run = runner(replace(graph, outputs=computed, output_names=()))
    ranges: dict[Value, Range] = {}
    for number, arrays in enumerate(samples, 1):
        for value, array in zip((*graph.inputs, *computed), (*arrays, *run(*arrays)), strict=True):
            if np.isnan(array).any():
                raise InputError(f"sample {number} makes {quoted(value.name)} NaN")
            seen = array_range(array.astype(float32, copy=False))
            ranges[value] = joined(ranges.get(value, seen), seen)
    if not ranges:
        raise InputError("quantizing needs at least one sample")
    for value in graph.inputs:
        if pixels := stated_pixels(graph, value):
            ranges[value] = joined(ranges[value], array_range(pixels.real(np.array([[0] * 3, [255] * 3]))))
    return ranges
