"""The file of a saved program: a zip of one JSON description and the raw bytes of each constant.

It holds the graph after the passes, and the targets' names and parameters. It holds no code: loading
checks every node by its operator's own rules, and compiles anew.
"""

import io
import json
import math
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from byoc import plugins
from byoc.backend import Target
from byoc.errors import GraphError, ModelError
from byoc.files import PathName, read_file, replacing
from byoc.ir import Array, Graph, Node, Quantization, State, TensorType, Value, quoted, verify
from byoc.ir.types import DTYPES
from byoc.ops import OPERATORS, Op, is_builtin

FORMAT = 2
"""Format 2 adds state, a host, and layers kept on the CPU.

A program with none of them is written as format 1, which older releases open too.
"""
_DESCRIPTION = "program.json"
_DTYPES = {str(dtype): dtype for dtype in DTYPES}


@dataclass(frozen=True)
class SavedTarget:
    name: str
    parameters: dict[str, Any]
    installed_as: str | None
    """Its entry point. None for a user's own target, which the caller must pass in."""


@dataclass(frozen=True)
class SavedProgram:
    graph: Graph
    state: list[Array]
    targets: list[SavedTarget]
    host: SavedTarget | None
    """None for `cpu`, whose parameters suit one machine and so are not saved."""
    kept_on_cpu: list[str]


def _describe(target: Target) -> dict[str, Any]:
    return {**target.to_dict(), "installed_as": plugins.installed_name(type(target))}


def _saved_target(described: Mapping[str, Any]) -> SavedTarget:
    installed_as = described["installed_as"] and _text(described["installed_as"])
    return SavedTarget(_text(described["name"]), dict(described["parameters"]), installed_as)


def write_program(
    path: PathName,
    graph: Graph,
    parameters: Sequence[Array],
    state: Sequence[Array],
    targets: Sequence[Target],
    host: Target | None,
    kept_on_cpu: Sequence[str],
) -> None:
    contents = {value: value.array for value in graph.constants} | dict(
        zip(graph.parameters, parameters, strict=True)
    )
    contents |= {each.value: each.initial for each in graph.state}
    values = [*graph.inputs, *contents, *(value for node in graph.nodes for value in node.outputs)]
    index = {value: at for at, value in enumerate(values)}

    def indices(listed: Iterable[Value]) -> list[int]:
        return [index[value] for value in listed]

    description = {
        "format": FORMAT if graph.state or host or kept_on_cpu else 1,
        "targets": [_describe(each) for each in targets],
        "host": host and _describe(host),
        "kept_on_cpu": kept_on_cpu,
        "values": [
            {
                "name": value.name,
                "dtype": str(value.dtype),
                "shape": value.shape,
                "quant": _encode(value.type.quant),
                "constant": value.is_constant,
            }
            for value in values
        ],
        "nodes": [
            {
                "op": node.op.name,
                "builtin": is_builtin(node.op),
                "inputs": indices(node.inputs),
                "outputs": indices(node.outputs),
                "attrs": {key: _encode(item) for key, item in node.attrs.items()},
                "layer": node.layer,
            }
            for node in graph.nodes
        ],
        "inputs": indices(graph.inputs),
        "parameters": indices(graph.parameters),
        "state": [{"value": index[each.value], "update": index[each.update]} for each in graph.state],
        "outputs": indices(graph.outputs),
        "output_names": graph.output_names,
        "metadata": dict(graph.metadata),
        "operator_names": dict(graph.operator_names),
    }
    try:
        text = json.dumps(description, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"cannot save {path}: attributes and parameters must be plain data: {error}"
        ) from error
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DESCRIPTION), text)
        for value, array in contents.items():
            archive.writestr(zipfile.ZipInfo(f"values/{index[value]}"), array.tobytes())
        for at, array in enumerate(state):
            archive.writestr(zipfile.ZipInfo(f"state/{at}"), array.tobytes())


def read_program(path: PathName, operators: Iterable[Op] = ()) -> SavedProgram:
    """`operators` are the user's own, which it can only name."""
    file = io.BytesIO(read_file(path, "the program", ModelError))
    try:
        with zipfile.ZipFile(file) as archive:
            description = json.loads(_member(archive, _DESCRIPTION))
            if description["format"] > FORMAT:
                raise ModelError(
                    f"{path} has format {description['format']}, newer than {FORMAT}; upgrade byoc"
                )
            if description["format"] not in (1, FORMAT):
                raise ValueError(f"there is no format {description['format']}")
            targets = [_saved_target(each) for each in description["targets"]]
            host = _saved_target(description["host"]) if description.get("host") else None
            kept = [_text(layer) for layer in description.get("kept_on_cpu", ())]
            graph = _graph(archive, description, {op.name: op for op in operators})
            state = [_array(archive, f"state/{at}", each.value.type) for at, each in enumerate(graph.state)]
            return SavedProgram(graph, state, targets, host, kept)
    except ModelError:
        raise
    except (
        zipfile.BadZipFile,
        ArithmeticError,
        AttributeError,
        EOFError,
        LookupError,
        OSError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise ModelError(f"{path} is damaged, or is no saved byoc program: {error}") from error


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    # Members are stored as they are, so none can be larger than the file.
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name} is compressed")
    return archive.read(name)


def _array(archive: zipfile.ZipFile, name: str, kind: TensorType) -> Array:
    return Value.constant(np.frombuffer(_member(archive, name), kind.dtype).reshape(kind.shape)).array


def _text(item: object) -> str:
    if not isinstance(item, str):
        raise TypeError(f"a name is text, not {item!r}")
    return item


def _graph(archive: zipfile.ZipFile, description: Mapping[str, Any], own: Mapping[str, Op]) -> Graph:
    def content(index: int, kind: TensorType) -> Array:
        return _array(archive, f"values/{index}", kind)

    values = {}
    for index, each in enumerate(description["values"]):
        kind = TensorType(_DTYPES[each["dtype"]], each["shape"], _decode(each["quant"]))
        values[index] = Value(kind, _text(each["name"]), content(index, kind) if each["constant"] else None)

    def listed(indices: Iterable[int]) -> tuple[Value, ...]:
        return tuple(values[index] for index in indices)

    def node(each: Mapping[str, Any]) -> Node:
        name, inputs = _text(each["op"]), listed(each["inputs"])
        if each["builtin"] and name not in OPERATORS:
            raise GraphError(f"there is no operator {quoted(name)}")
        if not each["builtin"] and name not in own:
            raise ModelError(f"the program uses your own operator {quoted(name)}; pass it in operators=[...]")
        op = (OPERATORS if each["builtin"] else own)[name]
        attrs = op.complete(list(inputs), {key: _decode(item) for key, item in each["attrs"].items()})
        return Node(op, inputs, listed(each["outputs"]), attrs, _text(each["layer"]))

    def state(each: Mapping[str, int]) -> State:
        value = values[each["value"]]
        return State(value, content(each["value"], value.type), values[each["update"]])

    graph = Graph(
        listed(description["inputs"]),
        tuple(map(node, description["nodes"])),
        listed(description["outputs"]),
        tuple(map(_text, description["output_names"])),
        {values[index]: content(index, values[index].type) for index in description["parameters"]},
        dict(description["metadata"]),
        state=tuple(map(state, description.get("state", ()))),
        operator_names={layer: _text(name) for layer, name in description.get("operator_names", {}).items()},
    )
    verify(graph)
    return graph


def _encode(item: Any) -> Any:
    if isinstance(item, Quantization):
        return {"quantization": asdict(item)}
    if isinstance(item, np.dtype):
        return {"dtype": str(item)}
    if isinstance(item, float) and not math.isfinite(item):
        return {"float": str(item)}
    return [_encode(each) for each in item] if isinstance(item, tuple) else item


def _decode(item: Any) -> Any:
    match item:
        case {"quantization": fields}:
            return Quantization(**fields)
        case {"dtype": name}:
            return _DTYPES[name]
        case {"float": text}:
            return float(text)
        case list():
            return tuple(map(_decode, item))
    return item
