"""Even out the channels of tensors, so that one scale suits them all.

A channel can be divided by a factor in the layer that makes it, and multiplied back in the layers that
read it. That changes no result if all that lies between commutes with the factor, as ReLU does.
"""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from byoc import ops
from byoc.inputs.labels import real_values
from byoc.ir import Array, Graph, Node, Value, float32
from byoc.ops import Builder, Tensor, evaluate, layers
from byoc.ops.layers.families import WEIGHT_AXES
from byoc.quantize.calibration import Tensors
from byoc.quantize.precision import floats, is_convertible
from byoc.quantize.scales import TiedValues, linked

_CHANNEL_BY_CHANNEL = (
    layers.relu,
    layers.leaky_relu,
    layers.max_pool,
    layers.average_pool,
    layers.resize_nearest,
    ops.resize_bilinear,
    ops.reshape,
    layers.squeeze,
    layers.expand_dims,
)
"""These commute with a positive factor for each channel, as long as the last axis keeps its extent."""
_MOST_SAMPLES = 256
_LEAST_MASK = 9e3
_LEAST_SHARE = 1 / 64
"""A channel that the samples left weaker than this may yet be strong in use, so it is raised no further."""
_UNEVEN, _WORTH_MORE_LAYERS = 1 / 2, 1 / 16
"""A tensor is changed if its median channel has less than this share of its range, or of a gated one's."""


@dataclass(frozen=True)
class Equalized:
    graph: Graph
    """It has the values of the graph that it came from, and the same outputs for any input."""
    factors: Mapping[Value, Array]
    """What the channels of each changed tensor are now divided by."""

    def tensors(self, before: Tensors) -> Tensors:
        """What this graph's tensors hold, from what those of the first graph held."""
        known = {**before, **{value: before[value] / factor for value, factor in self.factors.items()}}
        for node in self.graph.nodes:
            if floats(node.outputs) and floats(node.outputs)[0] not in known:
                operands = [each.array if each.is_constant else known[each] for each in node.inputs]
                (known[node.output],) = evaluate(node, operands)
        return known


def equalize(graph: Graph, probed: Iterable[Tensors]) -> Equalized:
    values = [value for node in graph.nodes for value in node.outputs]
    variables = ([value for value in _passed(graph, node) if not value.is_constant] for node in graph.nodes)
    groups = dict.fromkeys(linked([*graph.inputs, *values], variables).values())
    peaks: dict[TiedValues, list[Array]] = {group: [] for group in groups if _is_free(graph, group)}
    for tensors in itertools.islice(probed, _MOST_SAMPLES if peaks else 0):
        for group, found in peaks.items():
            found.append(np.max([abs(tensors[each]).reshape(-1, each.shape[-1]).max(0) for each in group], 0))
    factors: dict[Value, Array] = {}
    for group, found in peaks.items():
        shares = _shares(np.array(found, np.float64))
        readers = [user for value in group for user in graph.users(value)]
        is_gated = any(_is_gate(graph, node) for node in readers)
        if np.median(shares) < (_WORTH_MORE_LAYERS if is_gated else _UNEVEN):
            # Only depthwise weights have a scale for each input channel. Others take half of the unevenness.
            is_free = {node.op for node in readers if node.op in WEIGHT_AXES} == {layers.depthwise}
            factor = np.maximum(shares, _LEAST_SHARE) ** (1 if is_free else 0.5)
            factors.update(dict.fromkeys(group, factor.astype(float32)))
    nodes = (
        _restoring(node, factors[node.inputs[0]])
        if _is_gate(graph, node) and node.inputs[0] in factors
        else [_rescaled(graph, node, factors)]
        for node in graph.nodes
    )
    return Equalized(replace(graph, nodes=tuple(itertools.chain(*nodes))), factors)


def _shares(peaks: Array) -> Array:
    """How far each channel may reach in use, as a share of the tensor's range, from its peak in each sample.

    A channel whose peak varies among the samples may well go further, and one that never fired says nothing.
    """
    greatest, usual = peaks.max(0), peaks.mean(0)
    if len(peaks) < 2 or not 0 < greatest.max() < _LEAST_MASK:
        return np.ones_like(greatest)
    with np.errstate(invalid="ignore"):
        reach = greatest * (greatest / usual) ** 2
    return np.nan_to_num(reach / greatest.max(), nan=1).clip(max=1)


def _is_gate(graph: Graph, node: Node) -> bool:
    """Whether a node weighs a feature map by a function of itself: hard-swish, or the logistic of SiLU."""
    if node.op not in (layers.hard_swish, layers.logistic) or node.output.type.rank != 4:
        return False
    uses = [(user.op, {*user.inputs}) for user in graph.users(node.output)]
    return node.op is layers.hard_swish or uses == [(layers.multiply, {*node.inputs, node.output})]


def _restoring(gate: Node, factor: Array) -> list[Node]:
    """A gate for divided data. A 1x1 depthwise layer gives its function the data as it was."""
    builder, weights = Builder(), factor.reshape(1, 1, 1, -1)
    data, name = Tensor(builder, gate.inputs[0]), gate.layer
    if gate.op is layers.logistic:
        result = layers.logistic(layers.depthwise(data, weights, name=f"{name}.restored"), name=name)
    else:
        ramp = layers.depthwise(data, weights / 6, np.full_like(factor, 0.5), name=f"{name}.ramp")
        result = layers.multiply(data, layers.relu_0_to_1(ramp, name=f"{name}.gate"), name=name)
    builder.define(gate.output, result)
    return builder.nodes


def _commutes(node: Node) -> bool:
    return is_convertible(node) and node.attrs.get("activation", "none") in ("none", "relu")


def _passed(graph: Graph, node: Node) -> list[Value]:
    """The operands and the result among which a node passes the factors on. Often there are none."""
    if not _commutes(node) or len(node.outputs) > 1 or not node.output.type.rank:
        return []
    operands, channels = list(node.inputs[:1]), node.output.shape[-1:]
    if node.op in (layers.add, layers.subtract):
        operands = list(node.inputs)
    elif node.op is layers.multiply and node.inputs[0] is not node.inputs[1]:
        # A constant takes the factors in. Otherwise they belong to the larger operand, and not to its gate.
        fitting = [value for value in node.inputs if value.shape[-1:] == channels] or operands
        ungated = [
            value
            for value in fitting
            if not ((maker := graph.producer(value)) and maker.op is layers.logistic)
        ]
        operands = [max(ungated or fitting, key=lambda value: (value.is_constant, value.type.size))]
    elif node.op is layers.mean:
        operands *= node.inputs[0].type.rank - 1 not in node.attrs["axes"]
    elif node.op is ops.transpose:
        operands *= node.attrs["axes"][-1] == node.output.type.rank - 1
    elif node.op is layers.hard_swish:
        operands *= node.output.type.rank == 4
    elif node.op not in (*_CHANNEL_BY_CHANNEL, layers.pad):
        return []
    fits = operands and all(value.shape[-1:] == channels for value in operands)
    return [*operands, node.output] if fits else []


def _is_free(graph: Graph, group: TiedValues) -> bool:
    """Whether every layer that touches these tensors can pass factors on, or take them into its weights."""

    def reads(node: Node, value: Value) -> bool:
        if node.op in WEIGHT_AXES:
            return is_convertible(node) and value.shape[-1] == node.inputs[1].shape[-1]
        return _is_gate(graph, node) or _passed(graph, node).count(value) == node.inputs.count(value)

    def makes(node: Node | None) -> bool:
        return node is not None and (
            _commutes(node) if node.op in WEIGHT_AXES else bool(_passed(graph, node))
        )

    return all(
        value.dtype == float32
        and value.type.size
        and not graph.is_output(value)
        and makes(graph.producer(value))
        and all(reads(user, value) for user in graph.users(value))
        for value in group
    )


def _rescaled(graph: Graph, node: Node, factors: Mapping[Value, Array]) -> Node:
    of_data, of_result = factors.get(node.inputs[0]) if node.inputs else None, factors.get(node.outputs[0])
    if node.op not in WEIGHT_AXES:
        changed = [] if of_result is None else [value for value in _passed(graph, node) if value.is_constant]
        scaled = {value: _constant(value.array / of_result, value) for value in floats(changed)}
        return replace(node, inputs=tuple(scaled.get(each, each) for each in node.inputs)) if scaled else node
    if of_data is None and of_result is None:
        return node
    data, weights, *biases = node.inputs
    real = real_values(weights.array, weights.type) * (1 if of_data is None else of_data)
    if of_result is not None:
        real /= of_result.reshape([-1 if axis == WEIGHT_AXES[node.op] else 1 for axis in range(real.ndim)])
        biases = [_constant(bias.array.reshape(-1) / of_result, bias) for bias in biases]
    return replace(node, inputs=(data, _constant(real, weights), *biases))


def _constant(array: Array, like: Value) -> Value:
    return Value.constant(array.astype(float32), like.name)
