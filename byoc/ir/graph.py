"""Operators, values, nodes and graphs. All are immutable and compare by identity.

A value does not point at its producer, so a region or a rewritten graph shares the values and
nodes of the graph that it came from.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from byoc.ir.types import Array, Quantization, Shape, TensorType


@dataclass(frozen=True, eq=False, repr=False)
class Operator:
    """A primitive has a NumPy `meaning`. A composite has an `expansion` into other operators."""

    name: str
    infer: Callable[..., TensorType | tuple[TensorType, ...]]
    meaning: Callable[..., Any] | None = None
    expansion: Callable[..., Any] | None = None
    macs_per_output: Callable[..., int] | None = None
    commutative: bool = False
    whole: bool = False
    """Whether it is one of TFLite's, split by the first pass. Others are split if no target takes them."""
    pure: bool = True
    """Whether equal inputs give equal outputs, so that passes may fold or merge its nodes."""

    def result_types(self, types: Sequence[TensorType], attrs: Mapping[str, Any]) -> tuple[TensorType, ...]:
        results = self.infer(*types, **attrs)
        return results if isinstance(results, tuple) else (results,)

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A tensor in a graph. It is a constant when it has `data`, which is read-only."""

    type: TensorType
    name: str = ""
    data: Array | None = None

    @classmethod
    def constant(cls, data: ArrayLike, name: str = "", quant: Quantization | None = None) -> "Value":
        """A constant that holds its own copy of `data`."""
        array = np.array(data, order="C")
        array.flags.writeable = False
        return cls(TensorType(array.dtype, array.shape, quant), name, array)

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def array(self) -> Array:
        """The data of a value that is known to be a constant."""
        if self.data is None:
            raise TypeError(f"{self!r} is not a constant")
        return self.data

    def __repr__(self) -> str:
        return f"<{self.name or 'value'}: {self.type}>"


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One use of an operator. `attrs` holds every attribute, defaults included."""

    op: Operator
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    attrs: Mapping[str, Any]
    layer: str

    @property
    def output(self) -> Value:
        (output,) = self.outputs
        return output

    @property
    def macs(self) -> int:
        """Multiply-accumulates, counting those on padding."""
        if self.op.macs_per_output is None:
            return 0
        per_output = self.op.macs_per_output(*(value.type for value in self.inputs), **self.attrs)
        return per_output * self.outputs[0].type.size

    def __repr__(self) -> str:
        return f"<{self.op.name} in {self.layer}>"


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Nodes in an order that they can run in."""

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]
    output_names: tuple[str, ...] = ()
    """Kept apart from the values, which passes may merge. By default the values' names."""
    parameters: Mapping[Value, Array] = field(default_factory=dict)
    """Replaceable parameters with their first contents. Passes and targets treat them as inputs."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """What the model's file says beside its operators, such as labels. Plain JSON data."""

    def __post_init__(self) -> None:
        if not self.output_names:
            object.__setattr__(self, "output_names", tuple(value.name for value in self.outputs))

    @cached_property
    def _producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    @cached_property
    def _users(self) -> dict[Value, list[Node]]:
        users: dict[Value, list[Node]] = {}
        for node in self.nodes:
            for value in dict.fromkeys(node.inputs):
                users.setdefault(value, []).append(node)
        return users

    @cached_property
    def _outputs(self) -> frozenset[Value]:
        return frozenset(self.outputs)

    @cached_property
    def position(self) -> Mapping[Node, int]:
        """Each node's index in `nodes`."""
        return {node: index for index, node in enumerate(self.nodes)}

    def producer(self, value: Value) -> Node | None:
        """The node that computes a value; None for inputs and constants."""
        return self._producers.get(value)

    def users(self, value: Value) -> Sequence[Node]:
        """The nodes that read a value, each once."""
        return self._users.get(value, ())

    def is_output(self, value: Value) -> bool:
        return value in self._outputs

    def boundary(self, nodes: Iterable[Node]) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
        """The values, constants aside, that some nodes take from the rest and give to it, each once."""
        inside = dict.fromkeys(nodes)
        inputs = dict.fromkeys(
            value
            for node in inside
            for value in node.inputs
            if not value.is_constant and self.producer(value) not in inside
        )
        outputs = (
            value
            for node in inside
            for value in node.outputs
            if self.is_output(value) or any(user not in inside for user in self.users(value))
        )
        return tuple(inputs), tuple(outputs)

    @property
    def constants(self) -> tuple[Value, ...]:
        read = [*(value for node in self.nodes for value in node.inputs), *self.outputs]
        return tuple(dict.fromkeys(value for value in read if value.is_constant))

    def __str__(self) -> str:
        from byoc.ir.text import format_graph

        return format_graph(self)

    def __repr__(self) -> str:
        return f"<graph of {len(self.nodes)} nodes: {list(self.inputs)} -> {list(self.outputs)}>"
