"""Run a float graph on samples, and sum up what each tensor held."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from byoc import ops
from byoc.compiler import compile_graph, plan
from byoc.cpu import Cpu
from byoc.errors import InputError
from byoc.ir import Array, Graph, Node, Value, float32, quoted
from byoc.ops import evaluate, interpret, layers
from byoc.ops.layers.families import WEIGHT_AXES
from byoc.quantize.precision import floats

Range = tuple[float, float]
Runner = Callable[[Graph], Callable[..., Sequence[Array]]]
"""Makes a function from a graph's inputs to its outputs."""
Tensors = Mapping[Value, Array]
"""What the float tensors of a graph held for one sample."""

_REARRANGING = (ops.reshape, ops.transpose)
_MOST_BYTES_KEPT = 1 << 28
_MOST_MACS_INTERPRETED = 1 << 21
_DROPPED_BITS = 18
"""A histogram's bins are the top 14 bits of a float32. They are 3% wide, and need no range beforehand."""
_BINS = np.arange(1 << (32 - _DROPPED_BITS), dtype=np.uint32)


def interpreted(graph: Graph) -> Callable[..., Sequence[Array]]:
    return partial(interpret, graph)


def quickest(graph: Graph) -> Callable[..., Sequence[Array]]:
    """Compiles the graph for the CPU, unless it is too small to repay that."""
    if sum(node.macs for node in graph.nodes) <= _MOST_MACS_INTERPRETED:
        return interpreted(graph)
    return compile_graph(plan(graph, ()), (), Cpu(), Cpu()).run


class TensorProbe:
    """Gives every float tensor of a graph for each sample, as often as it is asked."""

    def __init__(
        self, graph: Graph, samples: Sequence[Sequence[Array]], runner: Runner, show: Callable[[str], None]
    ) -> None:
        self._graph, self._samples, self._show = graph, samples, show
        computing = (node for node in graph.nodes if not _only_rearranges(node))
        self._computed = tuple(value for node in computing for value in floats(node.outputs))
        self._run = runner(replace(graph, outputs=self._computed, output_names=()))
        self._room = _MOST_BYTES_KEPT // (sum(value.type.nbytes for value in self._computed) + 1)
        self._kept: list[Tensors] = []

    def tensors(self, doing: str) -> Iterator[Tensors]:
        for index in range(len(self._samples)):
            self._show(f"{doing}: sample {index + 1} of {len(self._samples)}")
            if index == len(self._kept) < self._room:
                self._kept.append(self._tensors(index))
            yield self._kept[index] if index < len(self._kept) else self._tensors(index)

    def _tensors(self, index: int) -> Tensors:
        arrays = self._samples[index]
        results = self._run(*arrays)
        given = zip(self._graph.inputs, arrays, strict=True)
        known = {value: np.asarray(array, float32) for value, array in given if value.dtype == float32}
        known.update(zip(self._computed, results, strict=True))
        for value, array in known.items():
            if np.isnan(array.min(initial=0)):
                raise InputError(f"sample {index + 1} makes {quoted(value.name)} NaN")
        for node in filter(_only_rearranges, self._graph.nodes):
            (known[node.output],) = evaluate(node, [known[node.inputs[0]]])
        return known


def _only_rearranges(node: Node) -> bool:
    return node.op in _REARRANGING and node.output.dtype == float32 and not node.inputs[0].is_constant


@dataclass
class Histogram:
    """The values that a tensor has held. Its extremes include 0, so that padding is exact."""

    counts: Array = field(default_factory=lambda: np.zeros(len(_BINS), float32))
    low: float = 0.0
    high: float = 0.0

    def add(self, array: Array) -> "Histogram":
        bits = array.ravel("K").view(np.uint32)
        self.counts += np.bincount(bits >> _DROPPED_BITS, minlength=len(_BINS))
        self.low, self.high = float(array.min(initial=self.low)), float(array.max(initial=self.high))
        return self

    def occupied(self) -> tuple[Array, Array]:
        """The middle value and the count of each bin that holds something other than 0."""
        bins = _BINS[(self.counts > 0) & (_BINS % (len(_BINS) // 2) > 0)]
        middles = (bins << _DROPPED_BITS | 1 << (_DROPPED_BITS - 1)).view(float32)
        middles = np.where(np.isnan(middles), np.copysign(np.inf, middles), middles).astype(np.float64)
        return middles.clip(self.low, self.high), self.counts[bins].astype(np.float64)


@dataclass
class Calibration:
    """What the samples showed."""

    histograms: dict[Value, Histogram]
    """Of every float tensor, and of the constants that are not weights."""
    mean_data: dict[Value, Array]
    """The data of each layer with weights, averaged over the samples."""
    row_maxima: dict[Value, Histogram]
    """For the data of each softmax, the greatest value of each row."""


def calibrate(graph: Graph, probed: Iterable[Tensors]) -> Calibration:
    rearranged = {node.output: node.inputs[0] for node in graph.nodes if _only_rearranges(node)}
    computed = (value for node in graph.nodes for value in node.outputs if value not in rearranged)
    histograms = {value: Histogram() for value in floats((*graph.inputs, *computed))}

    def data_of(*operators: object) -> list[Value]:
        data = floats(node.inputs[0] for node in graph.nodes if node.op in operators)
        return [value for value in data if not value.is_constant]

    sums = {value: np.zeros(value.shape, float32) for value in data_of(*WEIGHT_AXES)}
    row_maxima = {value: Histogram() for value in data_of(layers.softmax)}
    count = 0
    for tensors in probed:
        count += 1
        for value, histogram in histograms.items():
            histogram.add(tensors[value])
        with np.errstate(all="ignore"):
            for value, total in sums.items():
                total += tensors[value]
        for value, histogram in row_maxima.items():
            histogram.add(np.asarray(tensors[value].max(-1, initial=-np.inf)))

    for value, source in rearranged.items():
        histograms[value] = histograms[source]
    operands = (node.inputs[:1] if node.op in WEIGHT_AXES else node.inputs for node in graph.nodes)
    for value in floats([*(value for each in operands for value in each), *graph.outputs]):
        if value not in histograms:
            histograms[value] = Histogram().add(value.array)
    return Calibration(histograms, {value: total / count for value, total in sums.items()}, row_maxima)
