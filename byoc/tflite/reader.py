"""Import a .tflite file as a graph of whole operators."""

import struct
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from byoc.errors import ByocError, GraphError, ModelError
from byoc.frontend import cutting, foreign, limits
from byoc.frontend.batching import read_batched
from byoc.frontend.shapes import Shapes, fits, input_shapes
from byoc.ir import Array, Graph, Node, TensorType, Value, collecting_rarely, quoted
from byoc.ops import Window, evaluate, interpret, layers, reshape
from byoc.ops.layers.recurrent import MOST_STEPS
from byoc.ops.rules import require
from byoc.tflite import unsupported, variables
from byoc.tflite.container import Container, OperatorEntry
from byoc.tflite.fields import InnerScales, ResultShape, Roles
from byoc.tflite.folding import FOLDED
from byoc.tflite.naming import TensorNames
from byoc.tflite.operators import ROWS, FileForm
from byoc.tflite.schema import FileOperator

_MOST_FOLDED_ELEMENTS = 1024


@collecting_rarely()
def parse_model(
    content: bytes,
    name: str = "the model",
    *,
    batch: int | None = None,
    shapes: Shapes | None = None,
    signature: str | None = None,
    outputs: Sequence[str] | None = None,
) -> Graph:
    """The graph in the bytes of a .tflite file. Errors call it `name`. The options are `byoc.load`'s."""
    foreign.check_content(content, name, foreign.TFLITE)
    try:
        return read_batched(
            lambda size: _Reader(Container(bytes(content), signature), outputs).graph(size, shapes or {}),
            batch,
        )
    except ByocError as error:
        raise ModelError(f"{name}: {error}") from error
    # The flatbuffers library checks no offset, so damage shows as whatever its readers then raise.
    except (struct.error, LookupError, OverflowError, TypeError, ValueError) as error:
        raise ModelError(f"{name} is damaged or cut short ({error}); download or export it again") from error


class _Reader:
    """Reads one subgraph, or with `outputs` the part of it that those tensors need."""

    def __init__(self, container: Container, outputs: Sequence[str] | None = None) -> None:
        self._file, self._entries, self._ends = container, container.entries(), container.outputs
        self._names, self._metadata = TensorNames(container, self._entries), container.metadata()
        if outputs is not None:
            self._ends = self._names.find(outputs, self._metadata)
            self._entries = self._names.needed(self._ends)
            self._metadata = self._names.cut_metadata(self._metadata, self._ends)
        # This comes first, since operators that byoc lacks need not keep the rules of those that it has.
        if lacks := {each: lack for each in self._entries if (lack := unsupported.lack(container, each))}:
            raise GraphError(cutting.refusal(lacks.values()) + self._way_round(lacks))
        self._variables = variables.Variables(container, self._entries)
        self._computed = {index for entry in self._entries for index in entry.outputs}
        self._values: dict[int, Value] = {}
        self._nodes: list[Node] = []
        self._is_resized = self._has_called = False
        self._steps = 0

    def graph(self, batch: int | None, shapes: Shapes) -> Graph:
        require(self._ends, "it has no outputs, and such a graph is not supported")
        inputs = self._inputs(batch, shapes)
        self._add_all()
        return Graph(
            inputs,
            tuple(self._nodes),
            tuple(map(self._known, self._ends)),
            tuple(map(self._file.tensor_name, self._ends)),
            state=self._variables.state(),
            metadata=self._metadata,
            operator_names={self._names.layers[entry]: entry.code for entry in self._entries},
        )

    def _way_round(self, refused: Iterable[OperatorEntry]) -> str:
        return self._names.way_round(self._entries, refused, self._ends)

    def _add_all(self) -> None:
        for entry in self._entries:
            layer = self._names.layers[entry]
            try:
                (self._use_variable if entry.code in variables.ARITIES else self._add)(entry, layer)
            except ByocError as error:
                way = self._way_round([entry]) if isinstance(error, _UnsupportedFormError) else ""
                raise GraphError(f"layer {quoted(layer)} ({entry.code}): {error}{way}") from error

    def _use_variable(self, entry: OperatorEntry, layer: str) -> None:
        arity = variables.ARITIES[entry.code]
        require((len(entry.inputs), len(entry.outputs)) == arity, "it has the wrong number of tensors")
        if entry.code == variables.CALL_ONCE:
            require(not self._has_called, f"more than one {entry.code} is not supported")
            options = self._file.builtin_options(entry, variables.OPTIONS[entry.code], ["InitSubgraphIndex"])
            self._variables.initialize(_Reader(self._file.subgraph(*options.values()))._assignments())
            self._has_called = True
        elif entry.code == variables.ASSIGN:
            self._variables.held[self._variables.resource(entry)] = self._known(entry.inputs[1])
        elif entry.code == variables.READ:
            declared = self._file.value(entry.outputs[0])
            held = self._variables.read(self._variables.resource(entry), declared)
            (value,) = self._define(entry, [declared], [held.type], [held.array] if held.is_constant else ())
            if value.type == held.type:
                self._values[entry.outputs[0]] = held
            elif not held.is_constant:
                # The stored values stay as they are, under the scale that this operator declares.
                self._nodes.append(Node(reshape, (held,), (value,), {"shape": held.shape}, layer))

    def _assignments(self) -> dict[Hashable, Array]:
        """What a subgraph that is called once leaves in the variables."""
        self._has_called = True
        self._add_all()
        self._file.spend(sum(value.type.nbytes for node in self._nodes for value in node.outputs))
        held = self._variables.held
        graph = Graph((), tuple(self._nodes), tuple(held.values()), state=self._variables.state())
        return dict(zip(held, interpret(graph), strict=True))

    def _inputs(self, batch: int | None, shapes: Shapes) -> tuple[Value, ...]:
        indices = self._file.inputs
        require(len(set(indices)) == len(indices), "it lists an input twice")
        declared = [self._file.value(index) for index in indices]
        named = Graph(tuple(declared), (), (), metadata=self._metadata)
        settled = input_shapes(named, list(map(self._file.open_axes, indices)), batch, shapes)
        for index, value, shape in zip(indices, declared, settled, strict=True):
            self._is_resized |= shape != value.shape
            self._values[index] = Value(TensorType(value.dtype, shape, value.type.quant), value.name)
        return tuple(self._values[index] for index in indices)

    def _known(self, index: int) -> Value:
        """An input, a constant, a variable tensor, or the result of an earlier operator."""
        if index in self._variables.held:
            return self._variables.held[index]
        if index not in self._values:
            value = self._file.value(index)
            problem = f"tensor {quoted(value.name)} is read"
            require(
                index not in self._computed,
                f"{problem} before it is computed: there is a cycle or a wrong order",
            )
            if self._file.is_variable(index):
                return self._variables.read(index, value)
            if not value.type.size:
                value = Value.constant(variables.real_zeros(value.type), value.name, value.type.quant)
            require(
                value.is_constant,
                f"{problem}, but is no input, has no data in this file and is never computed",
            )
            self._values[index] = value
        return self._values[index]

    def _add(self, entry: OperatorEntry, layer: str) -> None:
        require(declared := list(map(self._file.value, entry.outputs)), "it has no outputs")
        operands = {at: self._known(index) for at, index in enumerate(entry.inputs) if index != -1}
        source = FileOperator(entry.code, operands, declared)
        if entry.code in FOLDED:
            array = FOLDED[entry.code](source)
            self._file.spend(array.size * declared[0].dtype.itemsize)
            self._define(entry, declared, [TensorType(declared[0].dtype, array.shape)], [array])
            return
        row = ROWS[entry.code]
        source.options = self._file.options(entry, row)
        if any(isinstance(field, InnerScales) for field in row.fields.values()):
            source.intermediates = self._file.intermediates(entry)
        inputs = _inputs_of(row, operands, len(entry.inputs))
        # Without this, the placeholder of a shape that depends on the data could stand in for it.
        sets_shape = (field.index for field in row.fields.values() if isinstance(field, ResultShape))
        if any(at in operands and not operands[at].is_constant for at in sets_shape):
            with _as_unsupported():
                require(not self._file.open_axes(entry.outputs[0]), "its shape depends on the data")
        given = {name: field.read(source) for name, field in row.fields.items()}
        with _as_unsupported():
            attrs = row.op.complete(inputs, given)
        node = Node(row.op, tuple(inputs), (), attrs, layer)
        if isinstance(attrs.get("padding"), tuple):
            limits.check_window(Window.of(node), inputs[0].type)
        if row.op is layers.lstm and inputs[0].type.rank == 3:
            self._steps += inputs[0].shape[not attrs["time_major"]]
            require(self._steps <= MOST_STEPS, f"the LSTMs are past the limit of {MOST_STEPS:,} steps in all")
        with _as_unsupported():
            types = row.op.result_types([value.type for value in inputs], attrs)
        if row.op.updates:
            outputs = *self._define(entry, declared, types[:1]), *self._update(entry, types[1:])
            self._nodes.append(replace(node, outputs=outputs))
        elif _is_shape_arithmetic(inputs, declared, types):
            arrays = evaluate(
                replace(node, outputs=tuple(map(Value, types))), [value.array for value in inputs]
            )
            self._define(entry, declared, types, arrays)
        else:
            self._nodes.append(replace(node, outputs=self._define(entry, declared, types)))

    def _update(self, entry: OperatorEntry, types: Sequence[TensorType]) -> Iterator[Value]:
        """The new contents of the variable tensors that an operator changes."""
        for index, kind in zip(self._variables.written(entry), types, strict=True):
            require(index in self._variables.held, "its state must be a variable tensor")
            self._variables.held[index] = Value(kind, self._variables.held[index].name)
            yield self._variables.held[index]

    def _define(
        self,
        entry: OperatorEntry,
        declared: Sequence[Value],
        types: Sequence[TensorType],
        arrays: Sequence[Array] = (),
    ) -> tuple[Value, ...]:
        """Results have the names and scales that the file declares, and the shapes that operators give."""
        require(len(types) == len(declared), f"it gives {len(types)} results, not {len(declared)}")
        for at, (index, value, kind) in enumerate(zip(entry.outputs, declared, types, strict=True)):
            require(
                index not in self._values and not value.is_constant, f"{quoted(value.name)} is defined twice"
            )
            if value.type.stores_like(kind) and not arrays:
                self._values[index] = value
                continue
            limits.check_tensor(kind)
            # A shape that is left out reads as a scalar's.
            is_declared = value.shape in ((), kind.shape) or fits(
                kind.shape, value.shape, self._file.open_axes(index)
            )
            if not is_declared or kind.dtype != value.dtype:
                hint = "; the model does not keep its axes open throughout" * self._is_resized
                raise GraphError(f"it gives {kind}, but the file says {value.type}{hint}")
            data = Value.constant(np.asarray(arrays[at], kind.dtype)).array if arrays else None
            self._values[index] = Value(
                TensorType(kind.dtype, kind.shape, value.type.quant), value.name, data
            )
        return tuple(self._values[index] for index in entry.outputs)


class _UnsupportedFormError(GraphError):
    pass


@contextmanager
def _as_unsupported() -> Iterator[None]:
    """An operator's own rules say what byoc runs, so a file that breaks them may well be sound."""
    try:
        yield
    except GraphError as error:
        raise _UnsupportedFormError(f"{error}; this form of the operator is unsupported") from error


def _inputs_of(row: FileForm, operands: Mapping[int, Value], count: int) -> list[Value]:
    """Only the last operands may be absent, and those whose roles the node lists."""
    places = [at for at in row.operands[:count] if at in operands]
    optional = {
        at for field in row.fields.values() if isinstance(field, Roles) for at in field.places.values()
    }
    needed = [at for at in row.operands[: len(places)] if at not in optional]
    require(places and all(at in operands for at in needed), "it lacks an operand")
    return [operands[at] for at in places]


def _is_shape_arithmetic(
    inputs: Sequence[Value], declared: Sequence[Value], types: Sequence[TensorType]
) -> bool:
    """Small sums on constants are done at once, since a later operator may need them as its attributes."""
    return (
        all(value.is_constant for value in inputs)
        and not any(value.type.quant for value in (*inputs, *declared))
        and all(kind.size <= _MOST_FOLDED_ELEMENTS for kind in (*types, *(value.type for value in inputs)))
    )
