"""A graph: nodes in running order, with its inputs and outputs. It is immutable.

A value does not point at its producer, so a region or a rewritten graph shares the values and
nodes of the graph that it came from.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from byoc.ir.nodes import Node, Value
from byoc.ir.text import Names, format_node, quoted
from byoc.ir.types import Array
from byoc.text import short_names

DEFAULT_SIGNATURE = "serving_default"
_LONGEST_CONSTANT_SHOWN = 8


@dataclass(frozen=True)
class Signature:
    """What a model's author called its function, inputs and outputs. Converters rename the tensors."""

    name: str
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]
    """Each name with its position among the graph's inputs or outputs."""


@dataclass(frozen=True, eq=False)
class State:
    """A tensor that lasts from one run to the next. To the nodes it is an input and an output like others."""

    value: Value
    """What a run finds."""
    initial: Array
    """What the first run finds."""
    update: Value
    """What a run leaves for the next."""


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
    state: tuple[State, ...] = field(default=(), kw_only=True)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """What the model's file says beside its operators, such as labels. Plain JSON data."""
    operator_names: Mapping[str, str] = field(default_factory=dict)
    """What the model's file calls each layer's operator, such as "CONV_2D", by the layer's name."""

    def __post_init__(self) -> None:
        if not self.output_names:
            object.__setattr__(self, "output_names", tuple(value.name for value in self.outputs))

    @property
    def results(self) -> tuple[Value, ...]:
        """All that a run must compute: the outputs, and then the updates of the state."""
        return *self.outputs, *(each.update for each in self.state)

    def with_nodes(self, nodes: Iterable[Node], results: Sequence[Value]) -> "Graph":
        """The graph with other nodes, and with the values that now stand for its `results`."""
        outputs, updates = results[: len(self.outputs)], results[len(self.outputs) :]
        state = tuple(replace(each, update=value) for each, value in zip(self.state, updates, strict=True))
        return replace(self, nodes=tuple(nodes), outputs=tuple(outputs), state=state)

    def stateless(self) -> "Graph":
        """The graph with its state as further inputs, and the updates of the state as further outputs."""
        values = [each.value for each in self.state]
        names = *self.output_names, *(value.name for value in values)
        return replace(
            self, inputs=(*self.inputs, *values), outputs=self.results, output_names=names, state=()
        )

    @cached_property
    def signature(self) -> Signature | None:
        """`metadata["signature"]`, without the names of any inputs or outputs that the graph has lost."""

        def kept(places: Mapping[str, int], count: int) -> dict[str, int]:
            return {name: at for name, at in places.items() if at in range(count)}

        match self.metadata.get("signature"):
            case {"name": str(name), "inputs": dict(inputs), "outputs": dict(outputs)}:
                return Signature(name, kept(inputs, len(self.inputs)), kept(outputs, len(self.outputs)))
        return None

    @cached_property
    def short_names(self) -> Mapping[str, str]:
        """What tables call each layer. The layers that passes have removed count too, so that these last."""
        return short_names([*self.operator_names, *(node.layer for node in self.nodes)])

    def inputs_called(self, name: str) -> list[Value]:
        """The inputs that have this name, as a tensor or in the signature."""
        place = self.signature.inputs.get(name) if self.signature else None
        return [value for at, value in enumerate(self.inputs) if value.name == name or at == place]

    def describe_inputs(self, inputs: Iterable[Value] | None = None) -> str:
        """The names and types of the inputs, or of some of them, for a message."""

        def described(value: Value) -> str:
            places = self.signature.inputs if self.signature else {}
            names = dict.fromkeys(
                [value.name, *(name for name, at in places.items() if self.inputs[at] is value)]
            )
            return f"{' or '.join(map(quoted, names))} ({value.type})"

        return ", ".join(map(described, self.inputs if inputs is None else inputs)) or "none"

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
        return frozenset(self.results)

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
        """Whether a value is needed after the run, as an output or as state."""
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
        read = [*(value for node in self.nodes for value in node.inputs), *self.results]
        return tuple(dict.fromkeys(value for value in read if value.is_constant))

    def content(self) -> Iterator[str | memoryview]:
        """All that code for a region depends on, for a cache's key. It leaves out the types' scales."""
        numbers: dict[Value, int] = {}
        computed = (value for node in self.nodes for value in node.outputs)
        for value in (*self.inputs, *self.constants, *computed):
            numbers[value] = len(numbers)
            yield f"{value.dtype.str}{value.shape}"
            if value.is_constant:
                yield value.array.reshape(-1).data
        for node in self.nodes:
            yield repr((node.op.name, node.layer, [numbers[value] for value in node.inputs], node.attrs))
        yield repr((len(self.inputs), [numbers[value] for value in self.outputs]))

    def text(self, notes: Mapping[Node, str] | None = None, names: Names | None = None) -> str:
        """One line per node. A node's note, such as an error, stands under it."""
        names = Names() if names is None else names
        lines = [f"graph({', '.join(map(names.declare, self.inputs))}):"]
        lines += [f"  {names.declare(value)} = parameter" for value in self.parameters]
        lines += [f"  {names.declare(each.value)} = state" for each in self.state]
        for value in self.constants:
            shown = f" {value.array.tolist()}" if value.type.size <= _LONGEST_CONSTANT_SHOWN else ""
            lines.append(f"  {names.declare(value)} = constant{shown}")
        for node in self.nodes:
            lines.append(f"  {format_node(node, names)}")
            if notes and node in notes:
                lines.append(f"  ^ {notes[node]}")
        lines += [f"  next {names[each.value]} = {names[each.update]}" for each in self.state]
        lines.append(f"  return {', '.join(names[value] for value in self.outputs)}")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<graph of {len(self.nodes)} nodes: {list(self.inputs)} -> {list(self.outputs)}>"
