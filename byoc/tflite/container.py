"""Decode the flatbuffer of a .tflite file, checking every index and size on the way."""

import copy
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers, number_types

from byoc.errors import GraphError
from byoc.frontend import limits
from byoc.ir import DEFAULT_SIGNATURE, Array, Quantization, Signature, TensorType, Value, int32, quoted
from byoc.ops.rules import require
from byoc.tflite import metadata, unpacking
from byoc.tflite.operators import CUSTOM_DEFAULTS, FileForm
from byoc.tflite.quick_table import quickened
from byoc.tflite.schema import DTYPES_BY_NAME, enum_names

_EMPTY_TABLE = b"\x04\x00\x04\x00\x04\x00\x00\x00", 4
"""A table with no members, and its position. Every option read from it has its default."""
_VANISHING_SCALE = 1e-30
"""Stands for the scale 0, which converters give a channel or a state that is all zeros."""
_ELEMENT_BYTES = 64
"""What an operand counts as toward the limit on reuse."""
_SPARSE_DISCOUNT = 8
"""A sparse tensor is rightly much larger than its bytes in the file, so it counts this many times less."""


@dataclass(frozen=True, eq=False)
class OperatorEntry:
    """An operator before its tensors are looked at. An operand that is left out has the index -1."""

    code: str
    is_custom: bool
    inputs: list[int]
    outputs: list[int]
    table: Any


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _vector(table: Any, member: str, most: int) -> Array:
    array = getattr(table, f"{member}AsNumpy")()
    if isinstance(array, int):
        return np.zeros(0, int32)
    if len(array) > most:
        raise GraphError(f"a list of {len(array)} ({member}) is past the limit of {most}")
    return array


def _tables(table: Any, member: str) -> list[Any]:
    count = getattr(table, f"{member}Length")()
    require(
        count <= limits.MOST_OPERANDS,
        f"a list of {count} ({member}) is past the limit of {limits.MOST_OPERANDS}",
    )
    return list(map(getattr(table, member), range(count)))


class Container:
    """The subgraph that runs: a signature's, or the first in a file that has no signatures."""

    def __init__(self, content: bytes, signature: str | None = None) -> None:
        self._content, self._model = content, quickened(tflite.Model.GetRootAs(content))
        self._allowance = limits.MOST_REUSE * len(content) + (1 << 24)
        require(self._model.Version() == 3, f"its schema is version {self._model.Version()}, not 3")
        require(self._model.SubgraphsLength(), "it holds no graph")
        self._signature = self._find_signature(signature)
        self._open(0 if self._signature is None else self._signature.SubgraphIndex())

    def subgraph(self, place: int) -> "Container":
        """Another subgraph of the file, which this one calls."""
        other = copy.copy(self)
        other._signature = None
        other._open(place)
        return other

    def _open(self, place: int) -> None:
        require(0 <= place < self._model.SubgraphsLength(), f"there is no subgraph {place}")
        self._place, self._subgraph = place, quickened(self._model.Subgraphs(place))
        self._tensor_count, self._buffer_count = self._subgraph.TensorsLength(), self._model.BuffersLength()
        self._tensors: dict[int, Any] = {}
        self._type_names: dict[int, str] = {}
        self._codes: dict[int, tuple[str, bool]] = {}
        self.inputs, self.outputs = (
            self._indices(self._subgraph, member) for member in ("Inputs", "Outputs")
        )

    def _find_signature(self, name: str | None) -> Any:
        tables = {self._name(table.SignatureKey()): table for table in _tables(self._model, "SignatureDefs")}
        if name is None and len(tables) < 2:
            return next(iter(tables.values()), None)
        wanted = DEFAULT_SIGNATURE if name is None else name
        listed = ", ".join(map(quoted, tables)) or "none"
        way_out = "; choose one with --signature, or with signature= in Python" * (name is None)
        require(wanted in tables, f"it has no signature {quoted(wanted)}; it has {listed}{way_out}")
        return tables[wanted]

    def _name(self, raw: bytes | None) -> str:
        self.spend(len(raw or b""))
        return _text(raw)

    def _signature_names(self, side: str, indices: list[int]) -> dict[str, int]:
        """The signature's names for the "Inputs" or "Outputs", each with its position among them."""
        entries = _tables(self._signature, side)
        tensors = {self._name(entry.Name()): entry.TensorIndex() for entry in entries}
        return {name: indices.index(index) for name, index in tensors.items() if index in indices}

    def spend(self, count: int) -> None:
        """Account for decoded bytes, so that import stays linear in the size of the file."""
        self._allowance -= count
        if self._allowance < 0:
            raise GraphError(f"its contents are past the limit of {limits.MOST_REUSE} times its size")

    def _indices(self, table: Any, member: str) -> list[int]:
        indices = _vector(table, member, limits.MOST_OPERANDS).tolist()
        self.spend(_ELEMENT_BYTES * len(indices))
        return indices

    def entries(self) -> list[OperatorEntry]:
        count = self._subgraph.OperatorsLength()
        require(
            count <= limits.MOST_OPERATORS,
            f"{count:,} operators are past the limit of {limits.MOST_OPERATORS:,}",
        )
        return [
            OperatorEntry(
                *self._code(table.OpcodeIndex()),
                self._indices(table, "Inputs"),
                self._indices(table, "Outputs"),
                table,
            )
            for table in map(quickened, map(self._subgraph.Operators, range(count)))
        ]

    def _code(self, index: int) -> tuple[str, bool]:
        if index not in self._codes:
            require(index < self._model.OperatorCodesLength(), f"there is no operator code {index}")
            entry = self._model.OperatorCodes(index)
            # Either field may be unset, and the package's accessor hides a small code in the wide one.
            wide = entry._tab.GetSlot(10, 0, number_types.Int32Flags)
            number = max(wide, entry.DeprecatedBuiltinCode())
            is_custom = number == tflite.BuiltinOperator.CUSTOM
            builtin = enum_names(tflite.BuiltinOperator).get(number, f"operator number {number}")
            self._codes[index] = _text(entry.CustomCode())[:200] if is_custom else builtin, is_custom
        return self._codes[index]

    def _tensor(self, index: int) -> Any:
        if index not in self._tensors:
            require(0 <= index < self._tensor_count, f"there is no tensor {index}")
            self._tensors[index] = quickened(self._subgraph.Tensors(index))
        return self._tensors[index]

    def type_name(self, index: int) -> str:
        """A tensor's element type, which may be one that byoc lacks. 4-bit constants are read as int8."""
        if index not in self._type_names:
            tensor = self._tensor(index)
            name = enum_names(tflite.TensorType).get(code := tensor.Type(), f"type {code}").lower()
            self._type_names[index] = (
                "int8" if name == "int4" and self._buffer(tensor.Buffer()).size else name
            )
        return self._type_names[index]

    def tensor_name(self, index: int) -> str:
        return self._name(self._tensor(index).Name())

    def is_variable(self, index: int) -> bool:
        return bool(self._tensor(index).IsVariable())

    def open_axes(self, index: int) -> list[int]:
        """The axes whose extents are only placeholders."""
        signature = _vector(self._tensor(index), "ShapeSignature", limits.GREATEST_RANK)
        return [axis for axis, extent in enumerate(signature.tolist()) if extent == -1]

    def value(self, index: int) -> Value:
        """A tensor as the file declares it. A constant's data stays in the file's bytes."""
        tensor = self._tensor(index)
        name = self._name(tensor.Name())
        try:
            type_name = self.type_name(index)
            require(type_name in DTYPES_BY_NAME, f"its element type {type_name} is not supported")
            dtype, shape = DTYPES_BY_NAME[type_name], _vector(tensor, "Shape", limits.MOST_OPERANDS).tolist()
            # Some exporters put the -1 of an open axis in the shape itself.
            shape = [
                1 if extent == -1 and axis in self.open_axes(index) else extent
                for axis, extent in enumerate(shape)
            ]
            kind = TensorType(dtype, shape, self._quantization(tensor, dtype, len(shape)))
            limits.check_tensor(kind)
            return Value(kind, name, self._data(tensor, kind))
        except GraphError as error:
            raise GraphError(f"tensor {quoted(name)}: {error}") from error

    def _quantization(self, tensor: Any, dtype: np.dtype, rank: int) -> Quantization | None:
        table = tensor.Quantization()
        if dtype.kind not in "iu" or table is None:
            return None
        quickened(table)
        require(
            not table.DetailsType(), "it is quantized in a custom way or by blocks, which is not supported"
        )
        scales, zero_points = (
            _vector(table, member, limits.LONGEST_AXIS) for member in ("Scale", "ZeroPoint")
        )
        self.spend(scales.nbytes + zero_points.nbytes)
        if not scales.size or (dtype.itemsize > 2 and not scales.any()):
            return None
        scales = np.where(scales == 0, _VANISHING_SCALE, scales)
        # Some converters give a bias the axis of its weights.
        return Quantization(
            scales, zero_points if zero_points.size else 0, 0 if rank == 1 else table.QuantizedDimension()
        )

    def _buffer(self, index: int) -> Array:
        require(index < self._buffer_count, f"there is no buffer {index}")
        buffer = quickened(self._model.Buffers(index))
        inline = _vector(buffer, "Data", len(self._content))
        if inline.size or (offset := buffer.Offset()) <= 1:
            return inline
        require(offset + buffer.Size() <= len(self._content), f"buffer {index} lies past the end of the file")
        return np.frombuffer(self._content, np.uint8, buffer.Size(), offset)

    def _data(self, tensor: Any, kind: TensorType) -> Array | None:
        raw, sparsity = self._buffer(tensor.Buffer()), tensor.Sparsity()
        if not raw.size and sparsity is None:
            return None
        self.spend(raw.size if sparsity is None else kind.nbytes // _SPARSE_DISCOUNT)
        places = None if sparsity is None else unpacking.sparse_places(sparsity, kind.shape)
        count = kind.size if places is None else len(places)
        is_packed = tensor.Type() == tflite.TensorType.INT4
        size = (count + 1) // 2 if is_packed else count * kind.dtype.itemsize
        require(raw.size == size, f"{kind} is {size} bytes, but its buffer has {raw.size}")
        if is_packed:
            raw = unpacking.from_nibbles(raw, count)
        array = raw != 0 if kind.dtype.kind == "b" else raw.view(kind.dtype)
        if places is not None:
            stored, array = array, np.zeros(kind.size, kind.dtype)
            array[places] = stored
        array = array.reshape(kind.shape)
        return array if array.flags.aligned and not array.flags.writeable else Value.constant(array).array

    def intermediates(self, entry: OperatorEntry) -> list[Value]:
        return list(map(self.value, self._indices(entry.table, "Intermediates")))

    def options(self, entry: OperatorEntry, row: FileForm) -> dict[str, Any]:
        """The options that a row's fields read."""
        names = [name for field in row.fields.values() for name in field.options]
        if entry.is_custom:
            return _custom_options(
                _vector(entry.table, "CustomOptions", 1 << 16).tobytes(), names, entry.code
            )
        return self.builtin_options(entry, row.options, names) if row.options else {}

    def builtin_options(self, entry: OperatorEntry, expected: str, names: Iterable[str]) -> dict[str, Any]:
        """Some members of an operator's options, whose table must be of the kind `expected`."""
        options, table = getattr(tflite, expected)(), entry.table.BuiltinOptions()
        kind = enum_names(tflite.BuiltinOptions).get(entry.table.BuiltinOptionsType(), "unknown")
        require(kind in (expected, "NONE"), f"its options are {kind}, not {expected}")
        is_absent = table is None or kind == "NONE"
        options.Init(*(_EMPTY_TABLE if is_absent else (table.Bytes, table.Pos)))
        quickened(options)
        require(
            not getattr(options, "WeightsFormat", int)(), "its weights are shuffled, which is not supported"
        )

        def read(name: str) -> Any:
            if hasattr(options, f"{name}AsNumpy"):
                return _vector(options, name, limits.GREATEST_RANK)
            member = getattr(options, name)()
            if member is None or isinstance(member, bytes):
                return self._name(member)
            # With no table at all, LiteRT takes each option as zero, whatever its default in the schema.
            return type(member)() if is_absent else member

        return {name: read(name) for name in names}

    def metadata(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for entry in _tables(self._model, "Metadata"):
            if entry.Name() == metadata.NAME.encode():
                buffer, counts = self._buffer(entry.Buffer()).tobytes(), (len(self.inputs), len(self.outputs))
                found = metadata.read_metadata(buffer, self._content, self._place, *counts)
                break
        if self._signature is not None:
            names = (
                self._signature_names("Inputs", self.inputs),
                self._signature_names("Outputs", self.outputs),
            )
            found["signature"] = asdict(Signature(_text(self._signature.SignatureKey()), *names))
        return found


def _custom_options(raw: bytes, names: Iterable[str], code: str) -> dict[str, Any]:
    options: dict[str, Any] = dict(CUSTOM_DEFAULTS[code])
    members = flexbuffers.GetRoot(raw).AsMap
    for name in names:
        try:
            member = members[name]
        except KeyError:
            require(name in options, f"its options lack {name}")
        else:
            require(member.IsNumeric or member.IsBool, f"its option {name} is no number")
            options[name] = member.Value
    return options
