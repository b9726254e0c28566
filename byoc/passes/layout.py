"""Cancel transposes, by letting the layers between them work on data whose axes are in another order.

Convolutions and pools take NHWC data, so an NCHW network has a transpose on each side of them. This pass
puts off each transpose for as long as the layers after it allow. Most then meet their opposite and vanish.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from byoc import ops
from byoc.ir import Graph, Node, Operator, Shape, Value
from byoc.ops import Tensor, layers
from byoc.ops.layers.families import ELEMENTWISE
from byoc.ops.layers.movement import reshaped
from byoc.passes.rewrite import Replacement, Rewriter, remove_dead_code, transform

Order = tuple[int, ...]

_REDUCTIONS: frozenset[Operator] = frozenset(
    {layers.mean, layers.total, layers.any_true, layers.all_true, ops.reduce_max, ops.reduce_min}
)
_POSITIONS: frozenset[Operator] = frozenset({ops.arg_max, ops.arg_min})
_ALONG_AXES: frozenset[Operator] = frozenset(
    {layers.concatenate, layers.split, layers.split_sizes, layers.reverse, *_REDUCTIONS, *_POSITIONS}
)
_PER_AXIS: Mapping[Operator, tuple[str, ...]] = {
    ops.pad: ("widths",),
    layers.pad: ("widths",),
    layers.mirror_pad: ("widths",),
    layers.tile: ("repeats",),
    layers.slice_box: ("starts", "sizes"),
    layers.strided_slice: ("begin", "end", "strides"),
}
"""The attributes that have one entry for each axis."""


def cancel_transposes(graph: Graph) -> Graph:
    """Remove the transposes that undo each other. Inputs and outputs keep their layout.

    A graph that would transpose no fewer bytes than before is left as it is.
    """
    return min(graph, delay_transposes(graph), key=transposed_bytes)


def transposed_bytes(graph: Graph) -> int:
    return sum(node.output.type.nbytes for node in graph.nodes if node.op is ops.transpose)


def delay_transposes(graph: Graph) -> Graph:
    """Move each transpose past the layers after it, as far as that can help."""
    if not transposed_bytes(graph):
        return graph
    return remove_dead_code(transform(graph, _Delayer(graph).visit))


@dataclass(frozen=True)
class _Permuted:
    """A value of the old graph as the new graph holds it. Axis i of `tensor` is the value's axis order[i]."""

    tensor: Tensor
    order: Order


class _Delayer:
    """Each value is also built in its old layout. Where nothing reads that form, it is dead code."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._permuted: dict[Value, _Permuted] = {}
        self._flexible = set(filter(_is_flexible, graph.nodes))
        self._awaited: set[Node] = set()
        """The transposes, and the nodes from which a delayed transpose can reach one."""
        for node in reversed(graph.nodes):
            readers = (user for value in node.outputs for user in graph.users(value))
            if node in self._flexible and (node.op is ops.transpose or not self._awaited.isdisjoint(readers)):
                self._awaited.add(node)

    def visit(self, rewriter: Rewriter, node: Node) -> Replacement:
        if node.op is layers.fully_connected:
            return self._with_permuted_weights(rewriter, node)
        if node not in self._flexible:
            return None
        if node.op is ops.transpose:
            source = self._source(rewriter, node.inputs[0])
            results = [_Permuted(source.tensor, tuple(map(node.attrs["axes"].index, source.order)))]
        elif node.op is ops.reshape:
            results = self._reshape(rewriter, node)
        else:
            results = self._compute(rewriter, node)
        return list(map(self._restore, node.outputs, results)) if results else None

    def _source(self, rewriter: Rewriter, value: Value) -> _Permuted:
        return self._permuted.get(value) or _Permuted(rewriter[value], tuple(range(value.type.rank)))

    def _restore(self, value: Value, result: _Permuted) -> Tensor:
        restored = _arranged(result, tuple(range(value.type.rank)))
        if restored.value is not result.tensor.value:
            self._permuted[value] = result
        return restored

    def _compute(self, rewriter: Rewriter, node: Node) -> list[_Permuted]:
        """The node's results from data in the order of its largest operand, or none if that cannot help."""
        operands = node.inputs[:1] if node.op is layers.gather else node.inputs
        rank = max(value.type.rank for value in operands)
        variable = [value for value in operands if not value.is_constant]
        lead = max(variable, key=lambda value: (value.type.size, value in self._permuted), default=None)
        if lead not in self._permuted or lead.type.rank != rank:
            return []
        order = self._permuted[lead].order
        if node not in self._awaited and not self._costs_nothing(node, variable, order):
            return []
        tensors = [_arranged(self._source(rewriter, value), order) for value in operands]
        if node.op in ELEMENTWISE:
            tensors = list(map(_without_leading_ones, tensors))
        inputs = [each.value for each in (*tensors, *rewriter.operands(node)[len(operands) :])]
        result_order = _result_order(node, order)
        outputs = [
            Value(value.type.with_shape(value.shape[axis] for axis in result_order)) for value in node.outputs
        ]
        attrs = _permuted_attributes(node, order)
        rewriter.nodes.append(replace(node, inputs=tuple(inputs), outputs=tuple(outputs), attrs=attrs))
        return [_Permuted(Tensor(rewriter, value), result_order) for value in outputs]

    def _costs_nothing(self, node: Node, operands: Sequence[Value], order: Order) -> bool:
        """Whether transposing the node's results moves no more bytes than transposing its operands."""
        delayed = all(
            value in self._permuted
            and self._permuted[value].order == order
            and self._flexible.issuperset(self._graph.users(value))
            for value in operands
        )
        before, after = (sum(value.type.nbytes for value in each) for each in (operands, node.outputs))
        return delayed and after <= before

    def _reshape(self, rewriter: Rewriter, node: Node) -> list[_Permuted]:
        """Reshape the data where it lies. Only axes that are merged must first be brought together."""
        (data,), shape = node.inputs, node.output.shape
        if (source := self._permuted.get(data)) is None:
            return []
        groups = sorted(_axis_groups(data.shape, shape), key=lambda group: source.order.index(group[0][0]))
        before = _in_long_axes(data.shape, [axis for axes, _ in groups for axis in axes])
        after = _in_long_axes(shape, [axis for _, axes in groups for axis in axes])
        if _long_axes(data.shape, before) == _long_axes(data.shape, source.order):
            tensor = source.tensor
        elif node in self._awaited:
            tensor = _arranged(source, before)
        else:
            return []
        return [_Permuted(reshaped(tensor, *(shape[axis] for axis in after)), after)]

    def _with_permuted_weights(self, rewriter: Rewriter, node: Node) -> Replacement:
        """A layer that reads a flattened image can take its pixels in any order, if its weights do too."""
        data, weights, *bias = node.inputs
        flatten = self._graph.producer(data)
        if flatten not in self._flexible or flatten.op is not ops.reshape or not weights.is_constant:
            return None
        image = flatten.inputs[0]
        source = self._permuted.get(image)
        if not source or source.order[0] or data.shape != (image.shape[0], weights.shape[1]):
            return None
        columns = weights.array.reshape(-1, *image.shape[1:]).transpose(source.order).reshape(weights.shape)
        permuted = rewriter.constant(columns, weights.type.quant, weights.name)
        return rewriter.like(
            node, reshaped(source.tensor, *data.shape), permuted, *(rewriter[value] for value in bias)
        )


def _is_flexible(node: Node) -> bool:
    """Whether the node can work on data whose axes are in any order."""
    values = (*node.inputs, *node.outputs)
    if any(
        not value.type.size or (value.type.quant and value.type.quant.axis is not None) for value in values
    ):
        return False
    data, attrs = node.inputs[0].type if node.inputs else None, node.attrs
    if data and node.op in (ops.transpose, ops.reshape):
        return data.quant == node.output.type.quant and not node.inputs[0].is_constant
    if node.op is layers.gather:
        return node.inputs[1].type.rank == 1 and not attrs["batch_dims"]
    if data and node.op is layers.strided_slice:
        changes_rank = attrs["ellipsis_mask"] or attrs["new_axis_mask"] or attrs["shrink_axis_mask"]
        return len(attrs["begin"]) == data.rank and not changes_rank
    return node.op in ELEMENTWISE or node.op in _ALONG_AXES or node.op in _PER_AXIS


def _permuted_attributes(node: Node, order: Order) -> dict[str, Any]:
    attrs, rank = dict(node.attrs), len(order)
    for name in _PER_AXIS.get(node.op, ()):
        attrs[name] = tuple(attrs[name][axis] for axis in order)
    for name in attrs.keys() & {"begin_mask", "end_mask"}:
        attrs[name] = sum((attrs[name] >> axis & 1) << place for place, axis in enumerate(order))
    if "axis" in attrs:
        attrs["axis"] = order.index(attrs["axis"] % rank)
    if "axes" in attrs:
        attrs["axes"] = tuple(sorted(order.index(axis % rank) for axis in attrs["axes"]))
    return attrs


def _result_order(node: Node, order: Order) -> Order:
    """The order of the results' axes, which is the data's without any axes that the node removes."""
    if node.outputs[0].type.rank == len(order):
        return order
    removed = node.attrs["axes"] if node.op in _REDUCTIONS else [node.attrs["axis"]]
    kept = [axis for axis in order if axis not in removed]
    return tuple(map(sorted(kept).index, kept))


def _arranged(source: _Permuted, order: Order) -> Tensor:
    """The value with its axes in `order`. If it has fewer axes, it first gains some, as in broadcasting."""
    tensor, gained = source.tensor, len(order) - len(source.order)
    held = (*range(gained), *(axis + gained for axis in source.order))
    shape, axes = (1,) * gained + tensor.shape, tuple(map(held.index, order))
    if tensor.value.is_constant:
        array = tensor.value.array.reshape(shape).transpose(axes)
        return tensor.builder.constant(array, tensor.type.quant, tensor.value.name)
    if _long_axes(shape, axes) == _long_axes(shape, range(len(shape))):
        return reshaped(tensor, *(shape[axis] for axis in axes))
    return ops.transpose(reshaped(tensor, *shape), axes=axes)


def _without_leading_ones(tensor: Tensor) -> Tensor:
    """A constant with one value for each channel becomes a vector, as a bias is."""
    if not tensor.value.is_constant:
        return tensor
    first = next((axis for axis, extent in enumerate(tensor.shape) if extent != 1), tensor.type.rank)
    array = np.reshape(tensor.value.array, tensor.shape[first:])
    return tensor.builder.constant(array, tensor.type.quant, tensor.value.name)


def _long_axes(shape: Shape, axes: Sequence[int]) -> list[int]:
    """Axes of extent 1 take no part in how the elements lie in memory."""
    return [axis for axis in axes if shape[axis] != 1]


def _in_long_axes(shape: Shape, long_axes: Sequence[int]) -> Order:
    """An order of all the axes, in which those of extent 1 stay where they are."""
    remaining = iter(long_axes)
    return tuple(axis if extent == 1 else next(remaining) for axis, extent in enumerate(shape))


def _axis_groups(before: Shape, after: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements before and after a reshape."""
    groups = []
    old, new = (_long_axes(shape, range(len(shape))) for shape in (before, after))
    while old:
        left, right = [old.pop(0)], [new.pop(0)]
        while surplus := math.prod(before[axis] for axis in left) - math.prod(after[axis] for axis in right):
            group, source = (right, new) if surplus > 0 else (left, old)
            group.append(source.pop(0))
        groups.append((left, right))
    return groups
