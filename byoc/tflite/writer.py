"""Write a graph of whole operators as a .tflite file that LiteRT runs."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
import tflite
from flatbuffers import flexbuffers

from byoc.errors import GraphError
from byoc.files import replacing
from byoc.ir import Graph, Node, Quantization, Value, quoted
from byoc.ops import layers
from byoc.ops.convolution import sum_dtype
from byoc.ops.rules import require
from byoc.tflite import metadata
from byoc.tflite.operators import CUSTOM_DEFAULTS, ROWS, code_of
from byoc.tflite.schema import TYPE_CODES, FileOperator
from byoc.tflite.versions import version_of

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
    if (code := code_of(node.op)) is None:
        raise GraphError(f"TFLite has no operator like {node.op.name}; build the graph from byoc.ops.layers")
    row = ROWS[code]
    inputs = _with_bias(node) if "bias" in row.op.signature.parameters else node.inputs
    sink = FileOperator(code, dict(zip(row.operands, inputs, strict=False)), list(node.outputs))
    for name, each in row.fields.items():
        each.write(node.attrs[name], node, sink)
    sink.options.update({name: derive(node) for name, derive in row.derived.items()})
    return sink


def _with_bias(node: Node) -> Sequence[Value]:
    """LiteRT wants a bias on every convolution, with the product of the operands' scales."""
    data, weights, *given = node.inputs
    if not given and node.op not in (layers.convolution, layers.depthwise):
        return node.inputs
    bias = given[0] if given else Value.constant(np.zeros(node.output.shape[-1], sum_dtype(data.dtype)))
    if bias.is_constant and data.type.quant and weights.type.quant and not bias.type.quant:
        scales = data.type.quant.scale * np.array(weights.type.quant.scales)
        bias = Value.constant(bias.array, bias.name, Quantization(scales, 0, axis=0))
    return data, weights, bias


class _Writer:
    def __init__(self) -> None:
        self._builder = flatbuffers.Builder()

    def model(self, graph: Graph, operators: list[FileOperator]) -> bytes:
        used = [
            *graph.inputs,
            *(value for each in operators for value in (*each.inputs.values(), *each.outputs)),
        ]
        values = list(dict.fromkeys([*used, *graph.outputs]))
        index = {value: at for at, value in enumerate(values)}
        output_names = dict(zip(graph.outputs, graph.output_names, strict=True))
        # A file lists each operator once, so it takes the newest version that any of its uses needs.
        versions: dict[str, int] = {}
        for node, each in zip(graph.nodes, operators, strict=True):
            versions[each.code] = max(versions.get(each.code, 1), version_of(each.code, node))
        codes = list(versions)

        def indices(listed: Sequence[Value]) -> int:
            return self._numbers([index[value] for value in listed], np.int32)

        def operands(operator: FileOperator) -> int:
            listed = [index[operator.inputs[at]] for at in sorted(operator.inputs)]
            # Older runtimes want a fully connected layer's bias marked as absent, not left off.
            lacks_bias = operator.code == "FULLY_CONNECTED" and len(listed) == 2
            return self._numbers(listed + [-1] * lacks_bias, np.int32)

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
                        Inputs=operands(each),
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
            OperatorCodes=self._tables([self._code(code, versions[code]) for code in codes]),
            Subgraphs=self._tables([subgraph]),
            Buffers=self._tables([self._buffer(data) for data in buffers]),
            Metadata=self._tables(entries),
            SignatureDefs=self._tables(self._signatures(graph, index)),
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

    def _signatures(self, graph: Graph, index: Mapping[Value, int]) -> list[int]:
        if (signature := graph.signature) is None:
            return []

        def names(places: Mapping[str, int], values: Sequence[Value]) -> int:
            return self._tables(
                [
                    self._table(
                        "TensorMap", Name=self._builder.CreateString(name), TensorIndex=index[values[at]]
                    )
                    for name, at in places.items()
                ]
            )

        return [
            self._table(
                "SignatureDef",
                Inputs=names(signature.inputs, graph.inputs),
                Outputs=names(signature.outputs, graph.outputs),
                SignatureKey=self._builder.CreateString(signature.name),
            )
        ]

    def _code(self, code: str, version: int) -> int:
        members = {"CustomCode": self._builder.CreateString(code)} if code in CUSTOM_DEFAULTS else {}
        number = getattr(tflite.BuiltinOperator, "CUSTOM" if members else code)
        old_number = min(number, _GREATEST_OLD_CODE)
        return self._table(
            "OperatorCode",
            BuiltinCode=number,
            DeprecatedBuiltinCode=old_number,
            Version=version,
            **members,
        )

    def _options(self, operator: FileOperator) -> dict[str, int]:
        if operator.code in CUSTOM_DEFAULTS:
            return {"CustomOptions": self._builder.CreateByteVector(flexbuffers.Dumps(operator.options))}
        if (name := ROWS[operator.code].options) is None:
            return {}
        kind = getattr(tflite.BuiltinOptions, name)
        members = {
            key: self._numbers(each, np.int32) if isinstance(each, np.ndarray) else each
            for key, each in operator.options.items()
        }
        return {"BuiltinOptionsType": kind, "BuiltinOptions": self._table(name, **members)}

    def _buffer(self, data: np.ndarray | None) -> int:
        if data is None:
            return self._table("Buffer")
        self._builder.Prep(_BUFFER_ALIGNMENT, data.nbytes)
        return self._table("Buffer", Data=self._builder.CreateByteVector(data.tobytes()))

    def _tensor(self, value: Value, name: str, buffer: int) -> int:
        require(value.dtype in TYPE_CODES, f"byoc writes no {value.dtype} tensor, such as {quoted(name)}")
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
