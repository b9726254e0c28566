"""Measure the noise that chosen roundings add to a model's outputs, with no recompile for each choice."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from byoc import ops
from byoc.ir import Array, Graph, Node, Value, float32, int8
from byoc.ops import Builder, Tensor
from byoc.quantize.calibration import Runner
from byoc.quantize.convert import Recipe
from byoc.quantize.precision import floats
from byoc.quantize.scales import TiedValues


@dataclass(frozen=True)
class Reading:
    """A product's own int8 copy of tensors that other layers, such as a residual sum, may read wider."""

    node: Node
    group: TiedValues


NoiseSource = TiedValues | Reading | Node
"""A rounding: of tensors that share a scale, of a copy of them, or of a node's weights."""


class NoiseModel:
    """A float graph in which each source of noise can be switched on. It follows the recipe's scales.

    Its sources are either the tensors or, with `of_weights`, the weights.
    """

    def __init__(
        self, recipe: Recipe, outputs: Sequence[Value], runner: Runner, *, of_weights: bool = False
    ) -> None:
        self._recipe, self._of_weights = recipe, of_weights
        self._convertible, self._builder = set(recipe.convertible), Builder()
        self._places: list[tuple[NoiseSource, Value | None]] = []
        self._readings: set[Reading] = set()
        self._room = sum(len(node.inputs) + len(node.outputs) for node in recipe.graph.nodes)
        # A row for each place that rounds: its step, or 0 if it is off, and its least and greatest count.
        self._settings = self._builder.input("settings", (self._room, 3))
        self._run = runner(self._build(outputs))
        touching: dict[NoiseSource, list[Node]] = {}
        for node in recipe.convertible:
            for group in {recipe.scales.groups.get(value, ()) for value in (*node.inputs, *node.outputs)}:
                if (source := Reading(node, group)) in self._readings:
                    touching[source] = [node]
                else:
                    touching.setdefault(group, []).append(node)
        self.nodes: dict[NoiseSource, list[Node]] = {
            source: [source] if isinstance(source, Node) else touching.get(source, [])
            for source, _ in self._places
        }
        """For each source, the nodes that must all be wider than int8 for it to fall silent."""
        for reading in self._readings:
            self.nodes[reading] += touching[reading.group]

    def run(
        self, samples: Sequence[Sequence[Array]], noisy: Collection[NoiseSource]
    ) -> list[Sequence[Array]]:
        """The outputs for each sample, with only these sources switched on."""
        settings = np.zeros((self._room, 3), float32)
        for row, (source, value) in zip(settings, self._places, strict=False):
            if source in noisy:
                quant = self._recipe.scales.of(value, int8) if value else None
                row[:] = (quant.scale, -128 - quant.zero_point, 127 - quant.zero_point) if quant else 1
        return [self._run(settings, *arrays) for arrays in samples]

    def _build(self, outputs: Sequence[Value]) -> Graph:
        graph, builder = self._recipe.graph, self._builder
        inputs = {value: builder.input(value.name, value.shape, value.dtype) for value in graph.inputs}
        tensors = {value: Tensor(builder, value) for value in graph.constants}
        tensors.update({value: self._rounded(value, tensor) for value, tensor in inputs.items()})
        for node in graph.nodes:
            results = self._results(node, [tensors[value] for value in node.inputs])
            # A layer that moves stored values adds no noise, unless they are constants.
            is_exact = node in self._convertible and node.op.keeps_scale
            if not is_exact or any(value.is_constant for value in floats(node.inputs)):
                results = [self._rounded(*each) for each in zip(node.outputs, results, strict=True)]
            tensors.update(zip(node.outputs, results, strict=True))
        return builder.build(*(tensors[value] for value in outputs))

    def _results(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        rounded = self._recipe.weights.get(node)
        if not rounded and node in self._convertible and not node.op.keeps_scale:
            operands = [
                self._rounded(each.value, each) if each.value.is_constant else each for each in operands
            ]
        if node.macs and node in self._convertible and not self._of_weights:
            operands = [self._read(node, *each) for each in zip(node.inputs, operands, strict=True)]
        exact = self._builder.append(node.op, [each.value for each in operands], node.attrs)
        if not (rounded and self._of_weights):
            return exact
        constants = map(Value.constant, (rounded.real_weights(), rounded.real_bias.astype(float32)))
        (noisy,) = self._builder.append(node.op, [operands[0].value, *constants], node.attrs)
        return [ops.where(self._place(node, None)[0] > 0, noisy, *exact)]

    def _read(self, node: Node, value: Value, data: Tensor) -> Tensor:
        group = () if value.is_constant else self._recipe.scales.groups[value]
        readers = (user for each in group for user in self._recipe.graph.users(each))
        if all(user.macs or user.op.keeps_scale or user not in self._convertible for user in readers):
            return data
        self._readings.add(reading := Reading(node, group))
        return self._rounded(value, data, reading)

    def _rounded(self, value: Value, exact: Tensor, reading: Reading | None = None) -> Tensor:
        graph = self._recipe.graph
        touching = [graph.producer(value), *graph.users(value)]
        if self._of_weights or value.dtype != float32 or self._convertible.isdisjoint(touching):
            return exact
        step, least, greatest = self._place(reading or self._recipe.scales.groups[value], value)
        steps = ops.minimum(ops.maximum(ops.floor(exact * (1 / step) + 0.5), least), greatest)
        return ops.where(step > 0, steps * step, exact)

    def _place(self, source: NoiseSource, value: Value | None) -> Tensor:
        self._places.append((source, value))
        return self._settings[len(self._places) - 1]
