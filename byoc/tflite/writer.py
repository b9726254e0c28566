"""Write a graph of whole operators as a .tflite file that LiteRT runs."""

import os
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
import tflite

from byoc.errors import GraphError
from byoc.files import replacing
from byoc.ir import Graph, Node, Quantization, Value, quoted
from byoc.ops import layers
from byoc.ops.convolution import sum_dtype
from byoc.tflite import metadata
from byoc.tflite.operators import ROWS
from byoc.tflite.schema import TYPE_CODES, FileOperator

_SCHEMA_VERSION = 3
_BUFFER_ALIGNMENT = 16
_GREATEST_OLD_CODE = 127


def write_model(graph: Graph, path: str | os.PathLike[str]) -> None:
    """Save a graph as a .tflite file, whole or not at all."""
    content = serialize_model(graph)
    with replacing(path) as file:
        file.write(content)


def serialize_model(graph: Graph) -> bytes:
    """The bytes of a .tflite file."""
    if graph.parameters:
        raise GraphError("a .tflite file has no replaceable parameters; make them inputs or constants")
    operators = []
    for node in graph.nodes:
        try:
            operators.append(_file_operator(node))
        except GraphError as error:
            raise GraphError(f"layer {quoted(node.layer)}: {error}") from error
    return metadata.with_labels(_Writer().model(graph, operators), graph.metadata)


def _file_operator(node: Node) -> FileOperator:
    code = next((code for code, row in ROWS.items() if row.op is node.op), None)
    if code is None:
        raise GraphError(f"TFLite has no operator like {node.op.name}; build the graph from byoc.ops.layers")
    row, sink = ROWS[code], FileOperator(code, list(node.inputs), list(node.outputs))
    if node.op in (layers.convolution, layers.depthwise, layers.fully_connected):
        sink.inputs[2:] = [_bias(node)]
    for name, each in row.fields.items():
        each.write(node.attrs[name], node, sink)
    sink.options.update({name: derive(node) for name, derive in row.derived.items()})
    return sink


def _bias(node: Node) -> Value:
    """LiteRT wants a bias on every convolution, with the product of the operands' scales."""
    data, weights, *given = node.inputs
    bias = given[0] if given else Value.constant(np.zeros(node.output.shape[-1], sum_dtype(data.dtype)))
    if not (bias.is_constant and data.type.quant and weights.type.quant) or bias.type.quant:
        return bias
    scales = data.type.quant.scale * np.array(weights.type.quant.scales)
    return Value.constant(bias.array, bias.name, Quantization(scales, 0, axis=0))


class _Writer:
    def __init__(self) -> None:
        self._builder = flatbuffers.Builder()

    def model(self, graph: Graph, operators: list[FileOperator]) -> bytes:
        used = [*graph.inputs, *(value for each in operators for value in (*each.inputs, *each.outputs))]
        values = [value for value in dict.fromkeys([*used, *graph.outputs]) if value is not None]
        index: dict[Value | None, int] = {None: -1, **{value: at for at, value in enumerate(values)}}
        output_names = dict(zip(graph.outputs, graph.output_names, strict=True))
        codes = list(dict.fromkeys(each.code for each in operators))

        def indices(listed: Sequence[Value | None]) -> int:
            return self._numbers([index[value] for value in listed], np.int32)

        subgraph = self._table(
            "SubGraph",
            Tensors=self._tables(
                [
                    self._tensor(value, output_names.get(value, value.name), index[value] + 1)
                    for value in values
                ]
            ),
            Inputs=indices(graph.inputs),
            Outputs=indices(graph.outputs),
            Operators=self._tables(
                [
                    self._table(
                        "Operator",
                        OpcodeIndex=codes.index(each.code),
                        Inputs=indices(each.inputs),
                        Outputs=indices(each.outputs),
                        **self._options(each),
                    )
                    for each in operators
                ]
            ),
        )
        # Buffer 0 is empty by convention.
        buffers, entries = [None, *(value.data for value in values)], []
        if described := metadata.metadata_buffer(graph.metadata, len(graph.inputs), len(graph.outputs)):
            entries.append(
                self._table("Metadata", Name=self._builder.CreateString(metadata.NAME), Buffer=len(buffers))
            )
            buffers.append(np.frombuffer(described, np.uint8))
        model = self._table(
            "Model",
            Version=_SCHEMA_VERSION,
            OperatorCodes=self._tables([self._code(code) for code in codes]),
            Subgraphs=self._tables([subgraph]),
            Buffers=self._tables([self._buffer(data) for data in buffers]),
            Metadata=self._tables(entries),
        )
        self._builder.Finish(model, b"TFL3")
        return bytes(self._builder.Output())

    def _table(self, name: str, **members: Any) -> int:
        getattr(tflite, f"{name}Start")(self._builder)
        for member, content in members.items():
            getattr(tflite, f"{name}Add{member}")(self._builder, content)
        return getattr(tflite, f"{name}End")(self._builder)

    def _tables(self, offsets: list[int]) -> int:
        return metadata.table_vector(self._builder, offsets)

    def _numbers(self, numbers: Any, dtype: type) -> int:
        return self._builder.CreateNumpyVector(np.array(numbers, dtype))

    def _code(self, code: str) -> int:
        number = getattr(tflite.BuiltinOperator, code)
        old_number = min(number, _GREATEST_OLD_CODE)
        return self._table("OperatorCode", BuiltinCode=number, DeprecatedBuiltinCode=old_number, Version=1)

    def _options(self, operator: FileOperator) -> dict[str, int]:
        if (name := ROWS[operator.code].options) is None:
            return {}
        kind = getattr(tflite.BuiltinOptions, name)
        return {"BuiltinOptionsType": kind, "BuiltinOptions": self._table(name, **operator.options)}

    def _buffer(self, data: np.ndarray | None) -> int:
        if data is None:
            return self._table("Buffer")
        self._builder.Prep(_BUFFER_ALIGNMENT, data.nbytes)
        return self._table("Buffer", Data=self._builder.CreateByteVector(data.tobytes()))

    def _tensor(self, value: Value, name: str, buffer: int) -> int:
        members = {
            "Shape": self._numbers(value.shape, np.int32),
            "Type": TYPE_CODES[value.dtype],
            "Buffer": buffer,
            "Name": self._builder.CreateString(name),
        }
        if quant := value.type.quant:
            members["Quantization"] = self._table(
                "QuantizationParameters",
                Scale=self._numbers(quant.scales, np.float32),
                ZeroPoint=self._numbers(quant.zero_points, np.int64),
                QuantizedDimension=quant.axis or 0,
            )
        return self._table("Tensor", **members)
