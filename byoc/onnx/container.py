"""The parts of an .onnx file as plain Python: its nodes, its tensors, and the files that hold their data."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from byoc.errors import GraphError
from byoc.files import spare
from byoc.frontend import limits
from byoc.ir import Array, TensorType, bool_, float16, float32, int8, int16, int32, int64, quoted, uint8
from byoc.onnx.building import Unsupported
from byoc.ops.rules import require

FILE_DTYPES: dict[int, np.dtype] = {
    TensorProto.FLOAT: float32,
    TensorProto.FLOAT16: float16,
    TensorProto.BOOL: bool_,
    TensorProto.INT8: int8,
    TensorProto.UINT8: uint8,
    TensorProto.INT16: int16,
    TensorProto.INT32: int32,
    TensorProto.INT64: int64,
}
"""The types that a model's inputs and outputs can have."""
_COMPUTED_DTYPES = {**FILE_DTYPES, TensorProto.FLOAT16: float32, TensorProto.DOUBLE: float32}
_CONSTANT_DTYPES = {
    **_COMPUTED_DTYPES,
    TensorProto.BFLOAT16: float32,
    TensorProto.INT4: int8,
    TensorProto.UINT4: uint8,
}
_FOUR_BITS = (TensorProto.INT4, TensorProto.UINT4)


def type_name(code: int) -> str:
    names = {number: name.lower() for name, number in TensorProto.DataType.items()}
    return {"float": "float32", "double": "float64"}.get(name := names.get(code, f"type {code}"), name)


def computed_dtype(code: int) -> np.dtype:
    """The type in which byoc holds a result of one of ONNX's types. All floats are float32."""
    if code not in _COMPUTED_DTYPES:
        raise Unsupported(f"to {type_name(code)}")
    return _COMPUTED_DTYPES[code]


def text(name: str | bytes) -> str:
    """Protobuf gives bytes for a name that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


@dataclass(frozen=True, eq=False)
class FileNode:
    """A node of the file. `inputs` also has the tensors that its subgraphs read from outside."""

    proto: NodeProto
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @property
    def operator(self) -> str:
        """The operator's name, after its domain if that is not ONNX's own."""
        domain, name = text(self.proto.domain), text(self.proto.op_type)
        return name if domain in ("", "ai.onnx") else f"{domain}.{name}"

    def nested(self) -> Iterator["FileNode"]:
        """The nodes of its subgraphs, and of theirs."""
        for node in (node for graph in _subgraphs(self.proto) for node in file_nodes(graph.node)):
            yield node
            yield from node.nested()


def file_nodes(protos: Sequence[NodeProto]) -> list[FileNode]:
    """The nodes in an order that they can run in. Some tools write them in another."""
    most = limits.MOST_OPERATORS
    require(len(protos) <= most, f"its {len(protos):,} operators are past the limit of {most:,}")
    nodes = [
        FileNode(proto, _read_names(proto), tuple(map(text, filter(None, proto.output)))) for proto in protos
    ]
    places: dict[str, int] = {}
    for at, node in enumerate(nodes):
        for name in node.outputs:
            require(name not in places, f"tensor {quoted(name)} is defined twice")
            places[name] = at
    before = {at: [places[name] for name in node.inputs if name in places] for at, node in enumerate(nodes)}
    if all(earlier < at for at, each in before.items() for earlier in each):
        return nodes
    try:
        return [nodes[at] for at in TopologicalSorter(before).static_order()]
    except CycleError as error:
        name = nodes[error.args[1][0]].outputs[0]
        raise GraphError(f"tensor {quoted(name)} is computed from itself: there is a cycle") from error


def _read_names(node: NodeProto) -> tuple[str, ...]:
    most = limits.MOST_OPERANDS
    require(
        max(len(node.input), len(node.output)) <= most, f"an operator is past the limit of {most} operands"
    )
    names = list(node.input)
    for graph in _subgraphs(node):
        inner = [name for each in graph.node for name in _read_names(each)]
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for each in graph.node for name in each.output)
        names += [name for name in (*inner, *(each.name for each in graph.output)) if name not in own]
    return tuple(map(text, filter(None, names)))


def _subgraphs(node: NodeProto) -> list[GraphProto]:
    return [each.g for each in node.attribute if each.type == AttributeProto.GRAPH]


def _tensors(initializers: Sequence[TensorProto], nodes: Sequence[NodeProto]) -> Iterator[TensorProto]:
    yield from initializers
    for node in nodes:
        yield from (each.t for each in node.attribute if each.type == AttributeProto.TENSOR)
        for graph in _subgraphs(node):
            yield from _tensors(graph.initializer, graph.node)


class TensorStore:
    """Reads a model's tensors, from its own file or from files of external data in its folder."""

    def __init__(self, model: ModelProto, path: Path | None) -> None:
        self._path = path
        nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
        external = (each for each in _tensors(model.graph.initializer, nodes) if _is_external(each))
        locations = dict.fromkeys(_entries(each).get("location", "") for each in external)
        self._files = {location: self._find(location) for location in locations}
        spare(self._files.values())
        self.external_bytes = sum(file.stat().st_size for file in set(self._files.values()))
        require(
            self.external_bytes <= limits.MOST_FILE_BYTES,
            f"its external data is past the limit of {limits.MOST_FILE_BYTES >> 30} GiB",
        )

    def _find(self, location: str) -> Path:
        described = f"its external data {quoted(location)}"
        if self._path is None:
            raise GraphError(f"{described} can be found only if the model is loaded from its file")
        # A download cache links the model and its data to files that lie together in another folder.
        folders = self._path.parent.resolve(), self._path.resolve().parent
        file = Path(os.path.realpath(self._path.parent / location.replace("\0", "\\0")))
        require(any(map(file.is_relative_to, folders)), f"{described} lies outside the model's folder")
        require(os.path.isfile(file), f"{described} is missing; it must be beside the model")  # noqa: PTH113
        return file

    def array(self, tensor: TensorProto) -> Array:
        """A tensor's numbers, in the type that byoc computes them in."""
        if tensor.data_type not in _CONSTANT_DTYPES:
            raise Unsupported(f"on {type_name(tensor.data_type)}")
        kind = TensorType(_CONSTANT_DTYPES[tensor.data_type], tensor.dims)
        limits.check_tensor(kind)
        if _is_external(tensor):
            content = self._external_bytes(tensor, kind.size)
            tensor = TensorProto(
                name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=content
            )
        try:
            array = numpy_helper.to_array(tensor)
        except (ValueError, TypeError, IndexError) as error:
            raise GraphError(f"the data of tensor {quoted(text(tensor.name))} does not fit {kind}") from error
        return (
            np.asarray(array.view(uint8) != 0)
            if kind.dtype == bool_
            else array.astype(kind.dtype, copy=False)
        )

    def _external_bytes(self, tensor: TensorProto, count: int) -> bytes:
        entries = _entries(tensor)
        item_size = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.data_type)).itemsize
        size = (count + 1) // 2 if tensor.data_type in _FOUR_BITS else count * item_size
        described = f"the external data {quoted(entries['location'])}"
        offset = entries.get("offset", "0")
        is_sound = offset.isdecimal() and entries.get("length", str(size)) == str(size)
        require(is_sound, f"{described} does not fit tensor {quoted(text(tensor.name))}")
        try:
            with self._files[entries["location"]].open("rb") as file:
                file.seek(int(offset))
                content = file.read(size)
        except OSError as error:
            raise GraphError(f"cannot read {described}: {error.strerror}") from error
        require(len(content) == size, f"{described} is cut short; download or export it again")
        return content


def _is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {text(entry.key): text(entry.value) for entry in tensor.external_data}
