"""Write a graph of whole operators as a .tflite file that LiteRT runs."""

import os
from collections.abc import Iterable, Mapping, Sequence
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
from byoc.tflite import metadata, variables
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
    operators, versions = [], dict[str, int]()
    for node in graph.nodes:
        try:
            operators.append(_file_operator(node))
        except GraphError as error:
            raise GraphError(f"layer {quoted(node.layer)}: {error}") from error
        # A file lists each operator once, so it takes the newest version that any of its uses needs.
        code = operators[-1].code
        versions[code] = max(versions.get(code, 1), version_of(code, node))
    return metadata.with_labels(_Writer(versions).model(graph, operators), graph.metadata)


def _file_operator(node: Node) -> FileOperator:
    if (code := code_of(node.op)) is None:
        raise GraphError(f"TFLite has no operator like {node.op.name}; build the graph from byoc.ops.layers")
    row = ROWS[code]
    inputs = _with_bias(node) if list(row.op.signature.parameters)[2:3] == ["bias"] else node.inputs
    results = node.outputs[: len(node.outputs) - len(node.op.updates)]
    sink = FileOperator(code, dict(zip(row.operands, inputs, strict=False)), list(results))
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
    def __init__(self, versions: Mapping[str, int]) -> None:
        self._builder, self._versions = flatbuffers.Builder(), dict(versions)
        self._buffers: list[np.ndarray | None] = [None]  # Buffer 0 is empty by convention.

    def model(self, graph: Graph, operators: list[FileOperator]) -> bytes:
        state = variables.StateInFile.of(graph)
        main, index = self._subgraph(graph, [*state.before, *operators, *state.after], state.tensors)
        once = [self._subgraph(Graph((), (), ()), state.once, {})[0]] if state.once else []
        buffers, entries = self._buffers, []
        if described := metadata.metadata_buffer(graph.metadata, len(graph.inputs), len(graph.outputs)):
            entries.append(
                self._table("Metadata", Name=self._builder.CreateString(metadata.NAME), Buffer=len(buffers))
            )
            buffers.append(np.frombuffer(described, np.uint8))
        model = self._table(
            "Model",
            Version=_SCHEMA_VERSION,
            OperatorCodes=self._tables([self._code(*each) for each in self._versions.items()]),
            Subgraphs=self._tables([main, *once]),
            Buffers=self._tables([self._buffer(data) for data in buffers]),
            Metadata=self._tables(entries),
            SignatureDefs=self._tables(self._signatures(graph, index)),
        )
        self._builder.Finish(model, b"TFL3")
        return bytes(self._builder.Output())

    def _subgraph(
        self, graph: Graph, operators: Sequence[FileOperator], in_variables: Mapping[Value, Value]
    ) -> tuple[int, dict[Value, int]]:
        """The table, and the index of each value. Values in one variable tensor share that of the first."""
        used = [
            *graph.inputs,
            *(
                value
                for each in operators
                for value in (*each.inputs.values(), *each.outputs, *each.intermediates)
            ),
        ]
        values = list(dict.fromkeys(in_variables.get(value, value) for value in (*used, *graph.outputs)))
        index = {value: at for at, value in enumerate(values)}
        index |= {value: index[first] for value, first in in_variables.items()}
        names = dict(zip(graph.outputs, graph.output_names, strict=True))

        def indices(listed: Iterable[Value | None]) -> int:
            return self._numbers([-1 if value is None else index[value] for value in listed], np.int32)

        def table(operator: FileOperator) -> int:
            self._versions.setdefault(operator.code, 1)
            least = ROWS[operator.code].least_operands if operator.code in ROWS else 0
            count = max([least, *(at + 1 for at in operator.inputs)])
            return self._table(
                "Operator",
                OpcodeIndex=list(self._versions).index(operator.code),
                Inputs=indices(map(operator.inputs.get, range(count))),
                Outputs=indices(operator.outputs),
                **({"Intermediates": indices(operator.intermediates)} if operator.intermediates else {}),
                **self._options(operator),
            )

        tensors = [
            self._tensor(value, names.get(value, value.name), value in in_variables) for value in values
        ]
        subgraph = self._table(
            "SubGraph",
            Tensors=self._tables(tensors),
            Inputs=indices(graph.inputs),
            Outputs=indices(graph.outputs),
            Operators=self._tables(list(map(table, operators))),
        )
        return subgraph, index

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
        row = ROWS.get(operator.code)
        if (name := row.options if row else variables.OPTIONS.get(operator.code)) is None:
            return {}

        def member(item: Any) -> Any:
            if isinstance(item, str):
                return self._builder.CreateString(item)
            return self._numbers(item, np.int32) if isinstance(item, np.ndarray) else item

        kind = getattr(tflite.BuiltinOptions, name)
        members = {key: member(item) for key, item in operator.options.items()}
        return {"BuiltinOptionsType": kind, "BuiltinOptions": self._table(name, **members)}

    def _buffer(self, data: np.ndarray | None) -> int:
        if data is None:
            return self._table("Buffer")
        self._builder.Prep(_BUFFER_ALIGNMENT, data.nbytes)
        return self._table("Buffer", Data=self._builder.CreateByteVector(data.tobytes()))

    def _tensor(self, value: Value, name: str, is_variable: bool) -> int:
        require(value.dtype in TYPE_CODES, f"byoc writes no {value.dtype} tensor, such as {quoted(name)}")
        members = {
            "Shape": self._numbers(value.shape, np.int32),
            "Type": tflite.TensorType.RESOURCE
            if isinstance(value, variables.Handle)
            else TYPE_CODES[value.dtype],
            "Buffer": len(self._buffers),
            "IsVariable": is_variable,
            "Name": self._builder.CreateString(name),
        }
        self._buffers.append(value.data)
        if quant := value.type.quant:
            members["Quantization"] = self._table(
                "QuantizationParameters",
                Scale=self._numbers(quant.scales, np.float32),
                ZeroPoint=self._numbers(quant.zero_points, np.int64),
                QuantizedDimension=quant.axis or 0,
            )
        return self._table("Tensor", **members)
