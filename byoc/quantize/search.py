"""Find the roundings that cost a model its answers. Narrow their ranges, and else keep their layers wider."""

import heapq
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from byoc import ops
from byoc.ir import Array, Graph, Node, Value, float32, int8
from byoc.ops import layers
from byoc.quantize.agreement import Agreement, real_results
from byoc.quantize.calibration import Runner
from byoc.quantize.convert import Recipe, Types
from byoc.quantize.precision import wider_types
from byoc.quantize.scales import TiedValues
from byoc.quantize.simulation import NoiseModel, NoiseSource

_MOST_SAMPLES = 8
_MOST_RANGES_NARROWED = 64
_NEGLIGIBLE = 1 / 16
"""The share of the allowed noise below which a source is not worth a narrower range."""
_CLEAR_GAIN = 0.6
"""A narrower range must bring the noise down to this share, or it may only suit these few samples."""
_CHOOSERS = (ops.arg_max, ops.arg_min, layers.top_k, layers.detection_postprocess)

Results = Sequence[Sequence[Array]]
"""The judged tensors for each sample, in real values."""


@dataclass(frozen=True)
class Widened:
    """A layer that is kept out of int8."""

    layer: str
    dtype: str
    macs: int
    signal_to_noise_db: float
    """What the outputs would be left with by the one rounding that this avoids, were it the only one."""


class Search:
    """Noise is the error's energy as a share of the signal's, in the output where that is greatest."""

    def __init__(
        self,
        recipe: Recipe,
        samples: Sequence[Sequence[Array]],
        io: np.dtype,
        goal_db: float,
        runner: Runner,
        show: Callable[[str], None],
    ) -> None:
        self._recipe, self._io, self._runner, self._show = recipe, io, runner, show
        spread = np.linspace(0, len(samples) - 1, min(len(samples), _MOST_SAMPLES))
        self._samples = [samples[round(at)] for at in spread]
        self._judged = _judged_values(recipe.graph)
        self._goal = 10 ** (-goal_db / 10)
        self._right = self._results(recipe.build({}, float32, self._judged))
        self._all_int8: Types = dict.fromkeys(recipe.convertible, int8)

    def narrow_ranges(self) -> bool:
        """Clip the noisiest tensors further where that helps. Returns whether int8 fell short at first."""
        self._show("trying int8")
        noise = self._real_noise(self._all_int8)
        if noise <= self._goal or noise <= self._allowed:
            return False
        for count, (source, noise) in enumerate(self._ranking):
            if count == _MOST_RANGES_NARROWED or noise < self._allowed * _NEGLIGIBLE:
                break
            self._show(f"narrowing range {count + 1}")
            if isinstance(source, tuple):
                self._ranking.update(source, self._narrow(source, noise))
        return True

    def widen(self) -> tuple[Types, list[Widened]]:
        """The types with which the model reaches the goal, or comes as near to it as it can."""
        of_weights = NoiseModel(self._recipe, self._judged, self._runner, of_weights=True)
        ranking = _Ranking(list(of_weights.nodes), lambda noisy: self._noise(of_weights, noisy))
        in_float, left = self._fewest(of_weights, ranking, self._allowed / 2, [])
        budget, fixed = self._allowed - left, self._at_ports
        types, wide = dict(self._all_int8), dict[Node, float]()
        # The simulation lacks the kernels' own errors, so the real model has the last word.
        for _ in range(3):
            wide, _ = self._fewest(self._simulation, self._ranking, budget, fixed, in_float)
            types = {**self._all_int8, **wider_types(node for node in self._all_int8 if node in wide)}
            types.update(dict.fromkeys(in_float, float32))
            if (noise := self._real_noise(types)) <= self._allowed:
                break
            budget *= float(np.clip((self._allowed / noise) ** 2, 0.25, 0.7))
        else:
            floated = {**types, **dict.fromkeys(wide, float32)}
            types = floated if self._real_noise(floated) < noise / 2 else types
        costs = sorted({**wide, **in_float}.items(), key=lambda each: -each[1])
        return types, [
            Widened(node.layer, types[node].name, node.macs, float(-10 * np.log10(cost)))
            for node, cost in costs
            if not node.op.keeps_scale
        ]

    @cached_property
    def _simulation(self) -> NoiseModel:
        return NoiseModel(self._recipe, self._judged, self._runner)

    @cached_property
    def _at_ports(self) -> list[NoiseSource]:
        """The roundings of 8-bit inputs and outputs, which no wider layer can spare."""
        graph, groups = self._recipe.graph, self._recipe.scales.groups
        ports = (*graph.inputs, *graph.outputs) if self._io.itemsize == 1 else ()
        return [groups[value] for value in ports if value in groups]

    @cached_property
    def _allowed(self) -> float:
        return self._goal + 2 * self._noise(self._simulation, self._at_ports)

    @cached_property
    def _ranking(self) -> "_Ranking":
        sources = [each for each in self._simulation.nodes if each not in self._at_ports]
        return _Ranking(sources, lambda noisy: self._noise(self._simulation, noisy))

    def _narrow(self, group: TiedValues, noise: float) -> float:
        """Try ever less of a group's range, keep the best, and return its noise."""
        scales, tried = self._recipe.scales, {1.0: noise * _CLEAR_GAIN}
        for share in (2 ** (-step / 2) for step in range(1, 16) if scales.may_clip(group)):
            scales.clip(group, share)
            tried[share] = self._noise(self._simulation, [group])
            if min(list(tried.values())[-2:]) > min(noise, *list(tried.values())[1:]) and len(tried) > 2:
                break
        best = min(tried, key=tried.__getitem__)
        scales.clip(group, best)
        return noise if best == 1 else tried[best]

    def _fewest(
        self,
        simulation: NoiseModel,
        ranking: "_Ranking",
        budget: float,
        fixed: Collection[NoiseSource],
        given: Collection[Node] = (),
    ) -> tuple[dict[Node, float], float]:
        """The nodes to widen, each with the noise that it spares, and the noise that is then left."""

        def left(chosen: Collection[NoiseSource]) -> float:
            wide = {*given, *(node for source in chosen for node in simulation.nodes[source])}
            noisy = [each for each, nodes in simulation.nodes.items() if not wide.issuperset(nodes)]
            return self._noise(simulation, {*noisy, *fixed})

        chosen, noise = dict[NoiseSource, float](), left(())
        for source, cost in ranking if noise > budget else ():
            self._show(f"widening: {-10 * np.log10(noise):.1f} dB after {len(chosen)} steps")
            chosen[source] = cost
            if not cost or (noise := left(chosen)) <= budget:
                break
        # A later choice can make an earlier one needless. Those with the most MACs are given back first.
        for source in sorted(chosen, key=lambda each: -sum(node.macs for node in simulation.nodes[each])):
            if (without := left(chosen.keys() - {source})) <= max(budget, noise):
                noise = without
                del chosen[source]
        by_cost = sorted(chosen.items(), key=lambda each: each[1])
        return {node: cost for source, cost in by_cost for node in simulation.nodes[source]}, noise

    def _noise(self, simulation: NoiseModel, noisy: Collection[NoiseSource]) -> float:
        return self._difference(simulation.run(self._samples, set(noisy)))

    def _real_noise(self, types: Types) -> float:
        return self._difference(self._results(self._recipe.build(types, self._io, self._judged)))

    def _results(self, graph: Graph) -> Results:
        run = real_results(graph, self._runner)
        return [run(*arrays) for arrays in self._samples]

    def _difference(self, results: Results) -> float:
        agreements = [Agreement(value.name) for value in self._judged]
        for right, got in zip(self._right, results, strict=True):
            for agreement, *pair in zip(agreements, right, got, strict=True):
                agreement.add(*pair)
        shares = [each.error_energy / each.signal_energy for each in agreements if each.signal_energy]
        return float(np.nan_to_num(shares, nan=1e9, posinf=1e9).max(initial=0))


class _Ranking:
    """Sources with the noise of each alone, noisiest first.

    Runs of sources are measured together and halved only when their turn comes, so quiet ones cost little.
    """

    def __init__(
        self, sources: Sequence[NoiseSource], measure: Callable[[Sequence[NoiseSource]], float]
    ) -> None:
        self._sources, self._measure = sources, measure
        self._measured: dict[tuple[int, int], float] = {}

    def update(self, source: NoiseSource, noise: float) -> None:
        at = self._sources.index(source)
        self._measured[at, at + 1] = noise

    def __iter__(self) -> Iterator[tuple[NoiseSource, float]]:
        heap: list[tuple[float, int, int]] = []

        def push(start: int, stop: int) -> None:
            middle = (start + stop) // 2
            if (start, middle) in self._measured:
                push(start, middle)
                push(middle, stop)
                return
            if (start, stop) not in self._measured:
                self._measured[start, stop] = self._measure(self._sources[start:stop])
            heapq.heappush(heap, (-self._measured[start, stop], start, stop))

        if self._sources:
            push(0, len(self._sources))
        while heap:
            negated, start, stop = heapq.heappop(heap)
            if stop - start == 1:
                yield self._sources[start], -negated
            else:
                push(start, (start + stop) // 2)
                push((start + stop) // 2, stop)


def _judged_values(graph: Graph) -> list[Value]:
    """The outputs, with the scores behind any that are choices. The error of an index means nothing."""
    chosen: set[Value] = set()
    for node in graph.nodes:
        if node.op in _CHOOSERS or not chosen.isdisjoint(node.inputs):
            chosen.update(node.outputs)
    wanted = dict.fromkeys(graph.outputs)
    for node in reversed(graph.nodes):
        for value in node.outputs:
            if value in wanted and (value in chosen or value.dtype != float32):
                del wanted[value]
                wanted.update(dict.fromkeys(node.inputs))
    return [value for value in wanted if graph.producer(value)] or list(graph.outputs)
