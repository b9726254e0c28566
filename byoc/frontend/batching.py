"""Give a larger batch to a model that was exported with a batch of 1.

The results are those of running the model on each sample alone. Every tensor that differs between the samples
holds them one after another along its first axis. A layer that keeps the entries of that axis apart runs once
on them all. Any other layer runs once for each sample.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from byoc import ops
from byoc.errors import GraphError
from byoc.frontend import limits
from byoc.ir import Graph, Node, Operator, Shape, State, TensorType, Value, quoted, verify
from byoc.ops import Builder, Tensor, layers
from byoc.ops.layers.families import ELEMENTWISE
from byoc.ops.layers.movement import reshaped
from byoc.ops.rules import positive_axis, require


def read_batched(read: Callable[[int | None], Graph], batch: int | None) -> Graph:
    """A model with a batch of `batch`. `read` imports it, and sets the batch if that is open."""
    if batch is None:
        return read(None)
    require(isinstance(batch, int | np.integer) and batch > 0, f"a batch is from 1 up, not {batch!r}")
    try:
        graph = read(batch)
    except GraphError:
        # Many files leave the batch of their inputs open, and then fix it at 1 further on.
        if not _takes_one_sample(graph := read(None)):
            raise
    shapes = [value.shape for value in graph.inputs]
    is_set = [shape[:1] == (batch,) for shape in shapes if shape]
    if all(is_set) or (any(is_set) and shapes != [value.shape for value in read(None).inputs]):
        return graph
    fixed = ", ".join(str(value.type) for value in graph.inputs)
    require(_takes_one_sample(graph), f"its batch is fixed ({fixed}), so it cannot be {batch}")
    return _Batcher(int(batch)).graph(graph)


def _takes_one_sample(graph: Graph) -> bool:
    return {value.shape[0] for value in graph.inputs if value.shape} == {1}


class _Batcher:
    def __init__(self, batch: int) -> None:
        self._batch, self._builder = batch, Builder()
        self._stacked: dict[Value, Value] = {}
        """For each tensor that differs between the samples, the tensor that holds it for them all."""

    def graph(self, graph: Graph) -> Graph:
        inputs = tuple(self._declare(value) if value.shape else value for value in graph.inputs)
        for each in graph.state:
            self._declare(each.value)
        for node in graph.nodes:
            try:
                with self._builder.layer(node.layer):
                    self._add(node)
            except GraphError as error:
                problem = f"layer {quoted(node.layer)} cannot take a batch of {self._batch}: {error}"
                raise GraphError(problem) from error
        outputs = tuple(map(self._output, graph.outputs))
        state = tuple(map(self._state, graph.state))
        batched = replace(
            graph, inputs=inputs, nodes=tuple(self._builder.nodes), outputs=outputs, state=state
        )
        verify(batched)
        return batched

    def _shape(self, value: Value) -> Shape:
        return self._batch * (value.shape[0] if value.shape else 1), *value.shape[1:]

    def _declare(self, value: Value) -> Value:
        self._stacked[value] = Value(
            TensorType(value.dtype, self._shape(value), value.type.quant), value.name
        )
        limits.check_tensor(self._stacked[value].type)
        return self._stacked[value]

    def _for_all(self, value: Value) -> Tensor:
        """A tensor for the whole batch. One that the samples share is repeated."""
        if value in self._stacked:
            return Tensor(self._builder, self._stacked[value])
        limits.check_tensor(TensorType(value.dtype, self._shape(value)))
        rows = reshaped(Tensor(self._builder, value), *value.shape or (1,))
        return layers.tile(rows, repeats=(self._batch, *[1] * (rows.type.rank - 1)))

    def _output(self, value: Value) -> Value:
        """An output that has no batch axis gains one."""
        with self._builder.layer(value.name):
            sample = value.shape[1:] if value.shape[:1] == (1,) else value.shape
            return reshaped(self._for_all(value), self._batch, *sample).value

    def _state(self, state: State) -> State:
        """Each sample has a state of its own."""
        value = self._stacked[state.value]
        initial = np.broadcast_to(state.initial, (self._batch, *state.initial.shape)).reshape(value.shape)
        return State(value, Value.constant(initial).array, self._for_all(state.update).value)

    def _add(self, node: Node) -> None:
        varies = [value in self._stacked for value in node.inputs]
        if not any(varies):
            self._builder.nodes.append(node)
            return
        outputs = tuple(map(self._declare, node.outputs))
        if node.op in _RESHAPES:
            data, attrs = self._stacked[node.inputs[0]], {"shape": outputs[0].shape}
            self._builder.nodes.append(Node(ops.reshape, (data,), outputs, attrs, node.layer))
        elif (changed := _at_once(node, varies, outputs[0].shape)) is not None:
            inputs = tuple(
                self._for_all(value).value if differs or node.op in _JOINS else value
                for value, differs in zip(node.inputs, varies, strict=True)
            )
            self._builder.nodes.append(Node(node.op, inputs, outputs, {**node.attrs, **changed}, node.layer))
        else:
            self._add_for_each_sample(node, outputs)

    def _add_for_each_sample(self, node: Node, outputs: Sequence[Value]) -> None:
        require(
            self._batch <= limits.MOST_OPERANDS
            and len(self._builder.nodes) + self._batch <= limits.MOST_OPERATORS,
            "it must run once for each sample, and that makes too many operators",
        )

        def samples(value: Value) -> list[Value]:
            if value not in self._stacked:
                return [value] * self._batch
            parts = layers.split(self._for_all(value), axis=0, count=self._batch)
            return [reshaped(part, *value.shape).value for part in parts]

        copies = [
            replace(node, inputs=inputs, outputs=tuple(Value(value.type) for value in node.outputs))
            for inputs in zip(*map(samples, node.inputs), strict=True)
        ]
        self._builder.nodes += copies
        for at, value in enumerate(outputs):
            parts = [Tensor(self._builder, copy.outputs[at]) for copy in copies]
            rows = [reshaped(part, *part.shape or (1,)) for part in parts]
            joined = layers.concatenate(*rows, axis=0, output=value.type.quant)
            self._builder.define(value, joined, since=len(self._builder.nodes) - 1)


def _named(module: object, names: str) -> set[Operator]:
    return {getattr(module, name) for name in names.split()}


_RESHAPES = {ops.reshape, layers.squeeze, layers.expand_dims}
_JOINS = {layers.concatenate, layers.pack}
_ELEMENTWISE = ELEMENTWISE | {layers.add_n}
_BY_ROWS = _named(ops, "resize_bilinear") | _named(
    layers,
    """average_pool convolution depth_to_space depthwise fully_connected l2_normalize log_softmax max_pool
    resize_nearest softmax space_to_depth top_k""",
)
_ALONG_AN_AXIS = _named(ops, "arg_max arg_min") | _named(layers, "split split_sizes unpack")
_ALONG_AXES = _named(ops, "reduce_max reduce_min") | _named(
    layers, "all_true any_true mean product reverse total"
)


def _at_once(node: Node, varies: Sequence[bool], shape: Shape) -> Mapping[str, Any] | None:
    """The attributes that change if a layer runs on all the samples at once, or None if it cannot.

    `varies` says which of its operands differ between the samples, and `shape` is that of its new result.
    """
    op, attrs, data, result = node.op, node.attrs, node.inputs[0], node.outputs[0]

    def unchanged(is_allowed: object) -> dict[str, Any] | None:
        return {} if is_allowed else None

    def are_all_later(*axes: int) -> bool:
        return all(positive_axis(axis, data.type.rank) for axis in axes)

    if not result.shape:
        return None
    if op in _ELEMENTWISE or (op is layers.batch_matmul and result.type.rank > 2):
        return unchanged(all(_lines_up(*each, result) for each in zip(node.inputs, varies, strict=True)))
    if op in _JOINS:
        return unchanged(positive_axis(attrs["axis"], result.type.rank))
    if op in (layers.gather, layers.embedding) and not varies[0]:
        is_by_rows = not are_all_later(attrs.get("axis", 0)) and not attrs.get("batch_dims")
        return unchanged(is_by_rows and node.inputs[1].shape)
    if op.updates:
        takes_rows = all(
            varies[at] and node.inputs[at].shape[:1] == data.shape[:1] for at in (0, *op.updates)
        )
        return unchanged(takes_rows and sum(varies) == 1 + len(op.updates) and not attrs.get("time_major"))
    if any(varies[1:]) or not data.shape:
        return None
    if op in _BY_ROWS:
        return unchanged(result.type.rank > 1)
    if op in _ALONG_AN_AXIS or op is layers.gather:
        return unchanged(are_all_later(attrs["axis"]) and not attrs.get("batch_dims"))
    if op in _ALONG_AXES:
        return unchanged(are_all_later(*attrs["axes"]))
    if op in (ops.pad, layers.pad, layers.mirror_pad):
        return unchanged(not any(attrs["widths"][0]))
    if op is ops.transpose:
        return unchanged(attrs["axes"][0] == 0)
    if op is layers.batch_matmul:
        return unchanged(not attrs["transpose_left"])
    return _keeping_all_rows(node, shape) if result.shape[0] == data.shape[0] else None


def _lines_up(operand: Value, varies: bool, result: Value) -> bool:
    """Whether broadcasting gives each sample its own part of an operand, or all of one that is shared."""
    has_every_axis = operand.type.rank == result.type.rank
    if varies:
        return has_every_axis and operand.shape[0] == result.shape[0]
    return not has_every_axis or operand.shape[0] == 1


def _keeping_all_rows(node: Node, shape: Shape) -> Mapping[str, Any] | None:
    """`_at_once` for the layers whose attributes hold the extent of the first axis."""
    op, attrs = node.op, node.attrs
    if op in (layers.transposed_convolution, ops.broadcast) and len(shape) == node.inputs[0].type.rank:
        return {"shape": shape}
    if op is layers.slice_box:
        return {"sizes": (shape[0], *attrs["sizes"][1:])}
    if op is layers.tile:
        return {}
    if op is layers.strided_slice and attrs["strides"][:1] == (1,):
        changes_axes = attrs["ellipsis_mask"] | attrs["new_axis_mask"] | attrs["shrink_axis_mask"]
        if not changes_axes & 1:
            return {"begin_mask": attrs["begin_mask"] | 1, "end_mask": attrs["end_mask"] | 1}
    return None
