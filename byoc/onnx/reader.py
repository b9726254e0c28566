"""Import an .onnx file as a graph of whole operators."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, ValueInfoProto

from byoc.errors import ByocError, GraphError, ModelError
from byoc.frontend import cutting, foreign, limits
from byoc.frontend.batching import read_batched
from byoc.frontend.shapes import Shapes, input_shapes
from byoc.ir import (
    DEFAULT_SIGNATURE,
    Graph,
    Quantization,
    Shape,
    TensorType,
    Value,
    collecting_rarely,
    float16,
    float32,
    quoted,
)
from byoc.onnx.building import LayerBuilder, cast
from byoc.onnx.container import FILE_DTYPES, TensorStore, file_nodes, text, type_name
from byoc.onnx.fusing import fuse_layers
from byoc.onnx.naming import with_names
from byoc.onnx.translation import Translator, default_opset
from byoc.ops import Tensor
from byoc.ops.rules import QUANTIZED, require

OLDEST_OPSET = 11


@collecting_rarely()
def parse_model(
    content: bytes,
    name: str = "the model",
    *,
    batch: int | None = None,
    shapes: Shapes | None = None,
    signature: str | None = None,
    outputs: Iterable[str] | None = None,
    path: Path | None = None,
) -> Graph:
    """The graph in the bytes of an .onnx file. Errors call it `name`. External data lies beside `path`."""
    foreign.check_content(content, name, foreign.ONNX)
    damaged = f"{name} is damaged or cut short; download or export it again"
    try:
        model = ModelProto.FromString(content)
    except DecodeError as error:
        raise ModelError(damaged) from error
    if not model.graph.output or not model.opset_import:
        raise ModelError(damaged)
    try:
        require(
            signature in (None, DEFAULT_SIGNATURE), f"an ONNX model has no signatures, such as {signature!r}"
        )
        with np.errstate(all="ignore"):
            reader = _OnnxReader(model, TensorStore(model, path), len(content), outputs)
            return read_batched(partial(reader.graph, shapes or {}), batch)
    except ByocError as error:
        raise ModelError(f"{name}: {error}") from error
    except RecursionError as error:
        raise ModelError(f"{name}: its functions or its chains of operators are nested too deeply") from error


class _OnnxReader:
    def __init__(
        self, model: ModelProto, store: TensorStore, file_bytes: int, outputs: Iterable[str] | None
    ) -> None:
        self._model, self._store, self._file_bytes = model, store, file_bytes + store.external_bytes
        _check_opset(default_opset(model))
        graph, nodes = model.graph, file_nodes(model.graph.node)
        require(not graph.sparse_initializer, "its sparse weights are unsupported; save it with dense ones")
        require(
            max(len(graph.input), len(graph.output)) <= limits.MOST_OPERANDS,
            f"it is past the limit of {limits.MOST_OPERANDS} inputs or outputs",
        )
        self._declared = {text(each.name): each for each in graph.output}
        self._outputs = [text(each.name) for each in graph.output]
        if outputs is not None:
            computed = {name: [name] for node in nodes for name in node.outputs}
            self._outputs = list(cutting.find_tensors(outputs, computed))
        self._nodes = cutting.needed(nodes, self._outputs)
        # Old exporters list the weights among the inputs too.
        self._initializers = {text(each.name): each for each in graph.initializer}
        inputs = [each for each in graph.input if text(each.name) not in self._initializers]
        self._inputs = {text(each.name): each for each in inputs}
        require(len(self._inputs) == len(inputs), "it lists an input twice")
        for name in (name for node in nodes for name in node.outputs):
            is_new = name not in self._inputs and name not in self._initializers
            require(is_new, f"tensor {quoted(name)} is defined twice")

    def graph(self, shapes: Shapes, batch: int | None) -> Graph:
        builder = LayerBuilder(self._file_bytes)
        translator = Translator(self._model, self._store, builder)
        inputs = []
        for (name, declared), shape in zip(self._inputs.items(), self._shapes(batch, shapes), strict=True):
            dtype = _file_dtype(declared, "input")
            inputs.append(data := builder.input(name, shape, dtype, self._input_scale(name, dtype)))
            with builder.layer(name):
                translator.define(name, cast(data, float32) if dtype == float16 else data)
        translator.translate(self._nodes, self._outputs)
        if translator.unsupported:
            way_round = cutting.way_round(
                self._nodes, translator.unsupported, self._inputs, self._outputs, translator.as_output
            )
            raise GraphError(cutting.refusal(translator.unsupported.values()) + way_round)
        if translator.errors:
            raise translator.errors[0]
        results = [self._output(name, translator.tensor(name)) for name in self._outputs]
        graph = Graph(
            tuple(each.value for each in inputs),
            tuple(builder.nodes),
            tuple(each.value for each in results),
            tuple(self._outputs),
        )
        return with_names(fuse_layers(translator.forms.without_repeats(graph)), self._nodes)

    def _shapes(self, batch: int | None, shapes: Shapes) -> list[Shape]:
        """Open axes that share a name share an extent, so one input's shape can settle the others'."""
        axes = {name: _axes(name, each, shapes.get(name)) for name, each in self._inputs.items()}
        extents: dict[str, int] = {}
        for name in shapes.keys() & axes.keys():
            pairs = zip(axes[name], TensorType(float32, shapes[name]).shape, strict=False)
            extents.update({axis: extent for axis, extent in pairs if isinstance(axis, str) and axis})
        given = dict(shapes)
        declared, open_axes = [], []
        for name, listed in axes.items():
            known = [extents.get(axis) if isinstance(axis, str) else axis for axis in listed]
            if name not in given and any(axis in extents for axis in listed) and None not in known[1:]:
                given[name] = [extent or batch or 1 for extent in known]
            shape = [1 if isinstance(axis, str) else axis for axis in listed]
            declared.append(Value(TensorType(_file_dtype(self._inputs[name], "input"), shape), name))
            open_axes.append([at for at, axis in enumerate(listed) if isinstance(axis, str)])
        return input_shapes(Graph(tuple(declared), (), ()), open_axes, batch, given)

    def _input_scale(self, name: str, dtype: np.dtype) -> Quantization | None:
        """An integer input that is only ever dequantized takes that scale, as in a .tflite file."""
        uses = {(node.operator, *node.inputs[:3]) for node in self._nodes if name in node.inputs}
        if dtype not in QUANTIZED or len(uses) != 1:
            return None
        operator, data, *names = uses.pop()
        if operator != "DequantizeLinear" and not operator.startswith("QLinear"):
            return None
        if data != name or not names or not self._initializers.keys() >= set(names):
            return None
        try:
            scale, *zero_point = (self._store.array(self._initializers[each]) for each in names)
            return TensorType(dtype, (), Quantization(scale, zero_point[0] if zero_point else 0)).quant
        except ByocError:  # The operator itself handles or reports such a scale.
            return None

    def _output(self, name: str, result: Tensor) -> Tensor:
        declared = self._declared.get(name)
        if declared is None or not declared.type.tensor_type.elem_type:
            return result
        dtype = _file_dtype(declared, "output")
        require(
            result.dtype == (float32 if dtype == float16 else dtype),
            f"it gives {result.type} for its output {quoted(name)}, but the file says {dtype}",
        )
        with result.builder.layer(name):
            return cast(result, dtype)


def _check_opset(opset: int) -> None:
    newest = onnx.defs.onnx_opset_version()
    require(
        opset >= OLDEST_OPSET,
        f"it has opset {opset}, and byoc reads {OLDEST_OPSET} to {newest}; "
        f"export it again, or raise its opset with onnx.version_converter",
    )
    require(
        opset <= newest,
        f"it has opset {opset}, and the installed onnx package stops at {newest}; upgrade that package",
    )


def _file_dtype(declared: ValueInfoProto, role: str) -> np.dtype:
    code = declared.type.tensor_type.elem_type
    kind = type_name(code) if declared.type.HasField("tensor_type") else "no tensor"
    require(code in FILE_DTYPES, f"its {role} {quoted(text(declared.name))} is {kind}, which is unsupported")
    return FILE_DTYPES[code]


def _axes(name: str, declared: ValueInfoProto, given: Sequence[int] | None) -> list[int | str]:
    """The extent of each axis of an input. An open axis has its name instead, which may be empty."""
    _file_dtype(declared, "input")
    kind = declared.type.tensor_type
    if not kind.HasField("shape"):
        require(given is not None, f"input {quoted(name)} has no shape; give one with --shape or shapes=")
        return [""] * TensorType(float32, given or ()).rank
    return [
        axis.dim_value
        if axis.HasField("dim_value") and axis.dim_value >= 0
        else text(axis.dim_param).strip("?")
        for axis in kind.shape.dim
    ]
