"""Import a .tflite file as a graph of whole operators."""

import os
import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from byoc.errors import ByocError, GraphError, ModelError
from byoc.frontend import cutting, limits
from byoc.frontend.batching import read_batched
from byoc.frontend.shapes import Shapes, fits, input_shapes
from byoc.ir import Array, Graph, Node, TensorType, Value, quoted
from byoc.ops import Window, evaluate
from byoc.ops.rules import require
from byoc.tflite import foreign
from byoc.tflite.container import Container, OperatorEntry
from byoc.tflite.fields import ResultShape
from byoc.tflite.folding import FOLDED
from byoc.tflite.naming import TensorNames
from byoc.tflite.operators import CUSTOM_DEFAULTS, ROWS
from byoc.tflite.schema import DTYPES_BY_NAME, FileOperator

_MOST_FOLDED_ELEMENTS = 1024
_WAYS_FORWARD = {
    '"ethos-u"': "it was compiled by Vela, so give the model from before that step",
    '"edgetpu-custom-op"': "it was compiled for the Edge TPU, so give the model from before that step",
    '"Flex': "Flex operators need TensorFlow itself, so convert without SELECT_TF_OPS",
}


def read_model(
    path: str | os.PathLike[str],
    *,
    batch: int | None = None,
    shapes: Shapes | None = None,
    signature: str | None = None,
    outputs: Sequence[str] | None = None,
) -> Graph:
    """The graph in a .tflite file. The options are those of `byoc.load`."""
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise ModelError(f"{path} {foreign.describe_folder(Path(path, 'saved_model.pb').exists())}")
    try:
        with Path(path).open("rb") as file:
            content = file.peek(foreign.HEAD_BYTES)
            if foreign.is_model(content):
                _check_size(size := os.fstat(file.fileno()).st_size, str(path))
                # With its size given, the file is read without a second copy. A pipe has none.
                content = file.read(size or -1)
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error.strerror}") from error
    return parse_model(content, str(path), batch=batch, shapes=shapes, signature=signature, outputs=outputs)


def _check_size(size: int, name: str) -> None:
    if size > limits.MOST_FILE_BYTES:
        raise ModelError(f"{name} has {size:,} bytes, past the limit of {limits.MOST_FILE_BYTES >> 30} GiB")


def parse_model(
    content: bytes,
    name: str = "the model",
    *,
    batch: int | None = None,
    shapes: Shapes | None = None,
    signature: str | None = None,
    outputs: Sequence[str] | None = None,
) -> Graph:
    """The graph in the bytes of a .tflite file. Errors call it `name`."""
    if not foreign.is_model(content):
        raise ModelError(f"{name} {foreign.describe_foreign(content)}")
    _check_size(len(content), name)
    try:
        return read_batched(
            lambda size: _Reader(Container(bytes(content), signature)).graph(size, shapes or {}, outputs),
            batch,
        )
    except ByocError as error:
        raise ModelError(f"{name}: {error}") from error
    # The flatbuffers library checks no offset, so damage shows as whatever its readers then raise.
    except (struct.error, LookupError, OverflowError, TypeError, ValueError) as error:
        raise ModelError(f"{name} is damaged or cut short ({error}); download or export it again") from error


class _Reader:
    def __init__(self, container: Container) -> None:
        self._file, self._metadata = container, container.metadata()
        self._values: dict[int, Value] = {}
        self._nodes: list[Node] = []
        self._computed: set[int] = set()
        self._is_resized = False

    def graph(self, batch: int | None, shapes: Shapes, outputs: Sequence[str] | None) -> Graph:
        entries = self._file.entries()
        names, ends, metadata = TensorNames(self._file, entries), self._file.outputs, self._metadata
        if outputs is not None:
            ends = names.find(outputs, metadata)
            entries, metadata = cutting.needed(entries, ends), names.cut_metadata(metadata, ends)
        # This comes first, since operators that byoc lacks need not keep the rules of those that it has.
        if lacks := {entry: lack for entry in entries if (lack := self._lack(entry))}:
            raise GraphError(_refusal(lacks.values()) + names.way_round(entries, lacks, ends))
        require(ends, "it has no outputs, and such a graph is not supported")
        require(all(entry.outputs for entry in entries), "an operator has no outputs")
        self._computed = {index for entry in entries for index in entry.outputs}
        inputs = self._inputs(batch, shapes)
        for entry in entries:
            declared, layer = list(map(self._file.value, entry.outputs)), names.layers[entry]
            try:
                self._add(entry, declared, layer)
            except ByocError as error:
                way = (
                    names.way_round(entries, [entry], ends)
                    if isinstance(error, _UnsupportedFormError)
                    else ""
                )
                raise GraphError(f"layer {quoted(layer)} ({entry.code}): {error}{way}") from error
        results, codes = tuple(map(self._known, ends)), {names.layers[each]: each.code for each in entries}
        return Graph(inputs, tuple(self._nodes), results, metadata=metadata, operator_names=codes)

    def _lack(self, entry: OperatorEntry) -> str | None:
        if entry.is_custom and entry.code not in CUSTOM_DEFAULTS:
            return f"custom operator {quoted(entry.code)}"
        if entry.code not in ROWS:
            return None if entry.code in FOLDED else entry.code
        names = {
            index: self._file.type_name(index) for index in (*entry.inputs, *entry.outputs) if index != -1
        }
        row, strange = ROWS[entry.code], sorted(set(names.values()) - DTYPES_BY_NAME.keys())
        data = names.get(dict(enumerate(entry.inputs)).get(row.operands[row.op.data_operand], -1))
        if data and not strange and DTYPES_BY_NAME[data] not in row.op.types:
            strange = [data]
        if strange:
            return f"{entry.code} on {' and '.join(strange)}"
        result = names.get(entry.outputs[0]) if entry.outputs else None
        if data and result and data != result and "output" in row.fields and "dtype" not in row.fields:
            return f"{entry.code} from {data} to {result}"
        return None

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
        """An input, a constant, or the result of an earlier operator."""
        if index not in self._values:
            value = self._file.value(index)
            problem = f"tensor {quoted(value.name)} is read"
            require(
                index not in self._computed,
                f"{problem} before it is computed: there is a cycle or a wrong order",
            )
            # A variable starts as real zeros, and no operator that byoc runs can change it.
            if not value.type.size or (self._file.is_variable(index) and not value.is_constant):
                quant = value.type.quant
                self._file.spend(value.type.nbytes)
                zeros = np.full(value.shape, quant.zero_point if quant else 0, value.dtype)
                value = Value.constant(zeros, value.name, quant)
            require(
                value.is_constant,
                f"{problem}, but is no input, has no data in this file and is never computed",
            )
            self._values[index] = value
        return self._values[index]

    def _add(self, entry: OperatorEntry, declared: list[Value], layer: str) -> None:
        operands = {at: self._known(index) for at, index in enumerate(entry.inputs) if index != -1}
        source = FileOperator(entry.code, operands, declared)
        if entry.code in FOLDED:
            array = FOLDED[entry.code](source)
            self._file.spend(array.size * declared[0].dtype.itemsize)
            self._define(entry, declared, [TensorType(declared[0].dtype, array.shape)], [array])
            return
        row = ROWS[entry.code]
        source.options = self._file.options(entry, row)
        inputs = [operands[at] for at in row.operands[: len(entry.inputs)] if at in operands]
        require(inputs and all(at in operands for at in row.operands[: len(inputs)]), "it lacks an operand")
        # Without this, the placeholder of a shape that depends on the data could stand in for it.
        sets_shape = (field.index for field in row.fields.values() if isinstance(field, ResultShape))
        is_dynamic = any(at in operands and not operands[at].is_constant for at in sets_shape)
        with _as_unsupported():
            is_open = is_dynamic and self._file.open_axes(entry.outputs[0])
            require(not is_open, "its shape depends on the data")
        given = {name: field.read(source) for name, field in row.fields.items()}
        with _as_unsupported():
            attrs = row.op.complete(inputs, given)
        node = Node(row.op, tuple(inputs), (), attrs, layer)
        if isinstance(attrs.get("padding"), tuple):
            limits.check_window(Window.of(node), inputs[0].type)
        with _as_unsupported():
            types = row.op.result_types([value.type for value in inputs], attrs)
        if _is_shape_arithmetic(inputs, declared, types):
            arrays = evaluate(
                replace(node, outputs=tuple(map(Value, types))), [value.array for value in inputs]
            )
            self._define(entry, declared, types, arrays)
        else:
            self._nodes.append(replace(node, outputs=self._define(entry, declared, types)))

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


def _refusal(lacks: Iterable[str]) -> str:
    counts = Counter(lacks)
    listed = ", ".join(each + f" ({counts[each]} times)" * (counts[each] > 1) for each in sorted(counts))
    ways = [way for mark, way in _WAYS_FORWARD.items() if mark in listed]
    way = "; ".join(ways) or "the manual's operators page lists what byoc runs"
    return f"unsupported operators: {listed}; {way}"


def _is_shape_arithmetic(
    inputs: Sequence[Value], declared: Sequence[Value], types: Sequence[TensorType]
) -> bool:
    """Small sums on constants are done at once, since a later operator may need them as its attributes."""
    return (
        all(value.is_constant for value in inputs)
        and not any(value.type.quant for value in (*inputs, *declared))
        and all(kind.size <= _MOST_FOLDED_ELEMENTS for kind in (*types, *(value.type for value in inputs)))
    )
