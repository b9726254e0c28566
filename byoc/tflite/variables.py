"""A file keeps state in variables, which operators change. A graph keeps it in values, which nothing changes.

There are two kinds of variable. A *resource variable* has a name, and operators of its own that read and
assign it. A *variable tensor* is an operand that a recurrent layer changes in place.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from byoc.errors import GraphError
from byoc.ir import Array, Graph, State, TensorType, Value, int32, quoted
from byoc.ops.rules import require
from byoc.tflite.container import Container, OperatorEntry
from byoc.tflite.operators import ROWS
from byoc.tflite.schema import FileOperator

HANDLE, READ, ASSIGN, CALL_ONCE = "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE"
ARITIES = {HANDLE: (0, 1), READ: (1, 1), ASSIGN: (2, 0), CALL_ONCE: (0, 0)}
"""The operators on resource variables, with how many operands and results each has."""
OPTIONS = {HANDLE: "VarHandleOptions", CALL_ONCE: "CallOnceOptions"}


def real_zeros(kind: TensorType) -> Array:
    """What a variable holds until something is assigned to it."""
    return np.full(kind.shape, kind.quant.zero_point if kind.quant else 0, kind.dtype)


class Variables:
    """What each variable holds, as a reader goes through the operators of a subgraph.

    A resource variable is known by its container and its name, and a variable tensor by its index.
    """

    def __init__(self, file: Container, entries: Sequence[OperatorEntry]) -> None:
        self._file = file
        self._handles = {
            index: self._name_of(entry)
            for entry in entries
            if entry.code == HANDLE
            for index in entry.outputs
        }
        self._changing = {key for entry in entries for key in self.written(entry)}
        self._initial: dict[Hashable, Array] = {}
        self._found: dict[Hashable, Value] = {}
        self.held: dict[Hashable, Value] = {}

    def _name_of(self, handle: OperatorEntry) -> Hashable:
        options = self._file.builtin_options(handle, OPTIONS[HANDLE], ["Container", "SharedName"])
        return tuple(options.values())

    def _resources(self, entry: OperatorEntry) -> list[Hashable]:
        return [self._handles[index] for index in entry.inputs[:1] if index in self._handles]

    def resource(self, entry: OperatorEntry) -> Hashable:
        """The variable that an operator reads or assigns."""
        require(keys := self._resources(entry), f"its variable does not come from a {HANDLE}")
        return keys[0]

    def written(self, entry: OperatorEntry) -> list[Hashable]:
        """The variables that an operator changes."""
        if entry.code == ASSIGN:
            return self._resources(entry)
        places = [row.operands[at] for at in row.op.updates] if (row := ROWS.get(entry.code)) else []
        return [entry.inputs[at] for at in places if at < len(entry.inputs)]

    def read_by(self, entry: OperatorEntry) -> list[Hashable]:
        """The resource variables that an operator reads. A variable tensor is among its inputs already."""
        return self._resources(entry) if entry.code == READ else []

    def initialize(self, contents: Mapping[Hashable, Array]) -> None:
        for key, array in contents.items():
            require(key not in self.held, "it sets a variable that is already in use, which is not supported")
            self._initial[key] = array

    def read(self, key: Hashable, declared: Value) -> Value:
        """What a variable holds now. One that no operator changes is a constant."""
        if key not in self.held:
            if (initial := self._initial.get(key, declared.data)) is None:
                self._file.spend(declared.type.nbytes)
                initial = real_zeros(declared.type)
            name = key[1] if isinstance(key, tuple) and key[1] else declared.name
            self.held[key] = first = Value.constant(initial, name, declared.type.quant)
            if key in self._changing:
                self._initial[key] = first.array
                self.held[key] = self._found[key] = Value(first.type, name)
        return self.held[key]

    def state(self) -> tuple[State, ...]:
        """The variables that a run reads as the last run left them."""
        for key, value in self._found.items():
            if not value.type.stores_like(last := self.held[key].type):
                change = f"changes from {value.type} to {last}"
                raise GraphError(f"the variable {quoted(value.name)} {change}, but byoc's shapes are static")
        return tuple(State(value, self._initial[key], self.held[key]) for key, value in self._found.items())


class Handle(Value):
    """A tensor of the type RESOURCE, in a file that is being written."""


@dataclass
class StateInFile:
    """How a file holds a graph's state."""

    tensors: dict[Value, Value] = field(default_factory=dict)
    """For each value that lives in a variable tensor, the first value that does."""
    before: list[FileOperator] = field(default_factory=list)
    after: list[FileOperator] = field(default_factory=list)
    once: list[FileOperator] = field(default_factory=list)
    """The subgraph that gives the resource variables their first contents."""

    @classmethod
    def of(cls, graph: Graph) -> "StateInFile":
        layout = cls(_variable_tensors(graph))
        resources = [state for state in graph.state if state.value not in layout.tensors]
        if resources:
            layout.before.append(FileOperator(CALL_ONCE, {}, [], {"InitSubgraphIndex": 1}))
        names = [state.value.name for state in resources]
        for at, state in enumerate(resources):
            name = names[at] if names[at] and names.count(names[at]) == 1 else f"{names[at]}#{at}"
            handle = Handle(TensorType(int32, ()), name + "/handle")
            declaration = FileOperator(HANDLE, {}, [handle], {"Container": "", "SharedName": name})
            initial = Value.constant(state.initial, name, state.value.type.quant)
            layout.once += [declaration, FileOperator(ASSIGN, {0: handle, 1: initial}, [])]
            layout.before += [declaration, FileOperator(READ, {0: handle}, [state.value])]
            layout.after.append(FileOperator(ASSIGN, {0: handle, 1: state.update}, []))
        return layout


def _variable_tensors(graph: Graph) -> dict[Value, Value]:
    """A layer changes its state in place, so nothing may need the old contents once it has run."""
    states = {state.value: state for state in graph.state}
    tensors: dict[Value, Value] = {}
    latest: dict[Value, Value] = {}
    for node in graph.nodes:
        for at, new in zip(node.op.updates, node.outputs[1:], strict=False):
            old = node.inputs[at]
            first = tensors.get(old, old)
            require(
                first in states and graph.users(old)[-1] is node and not graph.is_output(old),
                f"layer {quoted(node.layer)}: its state must be the graph's, and unused after it",
            )
            tensors[old], tensors[new], latest[first] = first, first, new
    for first, last in latest.items():
        require(
            states[first].update is last and np.array_equal(states[first].initial, real_zeros(first.type)),
            f"in TFLite the state {quoted(first.name)} must start as zeros, and only its layer updates it",
        )
    return tensors
