"""Import a .tflite file as a graph of whole operators."""

import os
import struct
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import tflite

from byoc.errors import GraphError, ModelError
from byoc.ir import Graph, Quantization, TensorType, Value, quoted, verify
from byoc.ops import Builder, Tensor
from byoc.ops.rules import require
from byoc.tflite import metadata
from byoc.tflite.operators import ROWS
from byoc.tflite.schema import DTYPES, FileOperator, enum_names

_OPERATOR_NAMES = enum_names(tflite.BuiltinOperator)


def read_model(path: str | os.PathLike[str]) -> Graph:
    """The graph in a .tflite file."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error.strerror}") from error
    return parse_model(content, str(path))


def parse_model(content: bytes, name: str = "the model") -> Graph:
    """The graph in the bytes of a .tflite file. Errors call it `name`."""
    if content[4:8] != b"TFL3":
        raise ModelError(f"{name} is not a TFLite model")
    try:
        return _Reader(content).graph()
    except (GraphError, ModelError) as error:
        raise ModelError(f"{name}: {error}") from error
    except (struct.error, IndexError, TypeError, ValueError) as error:
        raise ModelError(f"{name} is damaged or cut short: {error}") from error


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._content, self._model = content, tflite.Model.GetRootAs(content)
        require(self._model.SubgraphsLength(), "it holds no graph")
        self._subgraph = self._model.Subgraphs(0)
        self._values: dict[int, Value] = {}

    def graph(self) -> Graph:
        subgraph = self._subgraph
        operators = [subgraph.Operators(index) for index in range(subgraph.OperatorsLength())]
        codes = [self._code(operator) for operator in operators]
        if unsupported := sorted(set(codes) - ROWS.keys()):
            raise ModelError(f"unsupported operators: {', '.join(unsupported)}")
        sources = [self._operator(operator, code) for operator, code in zip(operators, codes, strict=True)]
        builder = Builder()
        for source, layer in zip(sources, _layer_names(sources), strict=True):
            try:
                with builder.layer(layer):
                    _add_node(builder, source)
            except GraphError as error:
                raise GraphError(f"layer {quoted(layer)} ({source.code}): {error}") from error
        inputs = tuple(self._value(subgraph.Inputs(index)) for index in range(subgraph.InputsLength()))
        outputs = tuple(self._value(subgraph.Outputs(index)) for index in range(subgraph.OutputsLength()))
        graph = Graph(
            inputs, tuple(builder.nodes), outputs, metadata=self._metadata(len(inputs), len(outputs))
        )
        verify(graph)
        return graph

    def _metadata(self, inputs: int, outputs: int) -> dict[str, Any]:
        for entry in map(self._model.Metadata, range(self._model.MetadataLength())):
            if _text(entry.Name()) == metadata.NAME:
                buffer = self._model.Buffers(entry.Buffer()).DataAsNumpy().tobytes()
                return metadata.read_metadata(buffer, self._content, inputs, outputs)
        return {}

    def _code(self, operator: Any) -> str:
        require(operator.OpcodeIndex() < self._model.OperatorCodesLength(), "an operator has no code")
        entry = self._model.OperatorCodes(operator.OpcodeIndex())
        number = max(entry.BuiltinCode(), entry.DeprecatedBuiltinCode())
        if number == tflite.BuiltinOperator.CUSTOM:
            return f"custom operator {quoted(_text(entry.CustomCode()))}"
        return _OPERATOR_NAMES.get(number, f"operator number {number}")

    def _operator(self, operator: Any, code: str) -> FileOperator:
        indices = [operator.Inputs(index) for index in range(operator.InputsLength())]
        inputs = [None if index == -1 else self._value(index) for index in indices]
        outputs = [self._value(operator.Outputs(index)) for index in range(operator.OutputsLength())]
        source, row = FileOperator(code, inputs, outputs), ROWS[code]
        if row.options:
            table, options = operator.BuiltinOptions(), getattr(tflite, row.options)()
            require(table is not None, f"a {code} has no options")
            options.Init(table.Bytes, table.Pos)
            source.options = {
                name: getattr(options, name)() for each in row.fields.values() for name in each.options
            }
        return source

    def _value(self, index: int) -> Value:
        if index not in self._values:
            require(0 <= index < self._subgraph.TensorsLength(), f"there is no tensor {index}")
            tensor = self._subgraph.Tensors(index)
            name = _text(tensor.Name())
            try:
                kind = _tensor_type(tensor)
                self._values[index] = Value(kind, name, self._data(tensor.Buffer(), kind))
            except GraphError as error:
                raise GraphError(f"tensor {quoted(name)}: {error}") from error
        return self._values[index]

    def _data(self, index: int, kind: TensorType) -> np.ndarray | None:
        require(index < self._model.BuffersLength(), f"there is no buffer {index}")
        buffer = self._model.Buffers(index)
        if not buffer.DataLength():
            return None
        require(buffer.DataLength() == kind.nbytes, f"{kind} is not {buffer.DataLength()} bytes")
        return Value.constant(buffer.DataAsNumpy().view(kind.dtype).reshape(kind.shape)).array


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _tensor_type(tensor: Any) -> TensorType:
    type_name = enum_names(tflite.TensorType).get(tensor.Type(), tensor.Type())
    require(tensor.Type() in DTYPES, f"the element type {type_name} is not supported")
    dtype, scales = DTYPES[tensor.Type()], tensor.Quantization()
    shape = tensor.ShapeAsNumpy().tolist() if tensor.ShapeLength() else []
    if dtype.kind not in "iu" or scales is None or not scales.ScaleLength():
        return TensorType(dtype, shape)
    zero_points = scales.ZeroPointAsNumpy() if scales.ZeroPointLength() else 0
    # Some converters give a bias the axis of its weights.
    axis = 0 if len(shape) == 1 else scales.QuantizedDimension()
    return TensorType(dtype, shape, Quantization(scales.ScaleAsNumpy(), zero_points, axis))


def _layer_names(sources: list[FileOperator]) -> list[str]:
    """A layer is named after its output tensor, with its index where that is empty or repeated."""
    names = [source.outputs[0].name for source in sources]
    uses = Counter(names)
    for index, name in enumerate(names):
        while not name or uses[name] > (name == sources[index].outputs[0].name):
            name = f"{name}#{index}"
        names[index] = name
        uses.setdefault(name, 1)
    return names


def _add_node(builder: Builder, source: FileOperator) -> None:
    row = ROWS[source.code]
    operands = [None if value is None else Tensor(builder, value) for value in source.inputs[row.operands]]
    first_node = len(builder.nodes)
    result = row.op(*operands, **{name: each.read(source) for name, each in row.fields.items()})
    builder.define(source.outputs[0], result, first_node)
