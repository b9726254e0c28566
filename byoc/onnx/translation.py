"""Walk an ONNX graph and translate each node into layers."""

from collections import ChainMap
from collections.abc import Container, Mapping, MutableMapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, TensorProto, helper, numpy_helper

from byoc.errors import ByocError, GraphError
from byoc.frontend import limits
from byoc.ir import TensorType, Value, quoted, read_only
from byoc.onnx import binding
from byoc.onnx.binding import NodeInput
from byoc.onnx.building import LayerBuilder, Unsupported
from byoc.onnx.container import FileNode, TensorStore, computed_dtype, file_nodes, text
from byoc.onnx.operators import BY_DEFINITION, TRANSLATIONS
from byoc.onnx.stored import StoredForms
from byoc.ops import Tensor
from byoc.ops.rules import require
from byoc.text import printable

_MOST_INLINED = 5 * limits.MOST_OPERATORS
_MISFITS = (ArithmeticError, LookupError, TypeError, ValueError, onnx.defs.SchemaError)
"""What NumPy, Python and `onnx` raise on numbers that make no sense for an operator."""


class _AfterFailure(Exception):
    """A node reads a result that could not be translated."""


@dataclass
class _Scope:
    """The tensors that the nodes of one graph or function can read. None marks one that failed."""

    opset: int
    tensors: MutableMapping[str, NodeInput | TensorProto | None]
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    """The attributes of the call, inside a function."""


def default_opset(holder: ModelProto | FunctionProto) -> int:
    """The version of ONNX's own operators that a model or function uses, or 0 if it names none."""
    return max((each.version for each in holder.opset_import if each.domain in ("", "ai.onnx")), default=0)


class Translator:
    """It goes on after a failure, so that one refusal can list everything that is unsupported."""

    def __init__(self, model: ModelProto, store: TensorStore, builder: LayerBuilder) -> None:
        self._store, self._builder = store, builder
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._scope = _Scope(
            default_opset(model), {text(each.name): each for each in model.graph.initializer}
        )
        self.forms, self._inlined = StoredForms(builder), 0
        self.unsupported: dict[FileNode, str] = {}
        self.errors: list[GraphError] = []

    def define(self, name: str, tensor: Tensor) -> None:
        self._scope.tensors[name] = tensor

    def tensor(self, name: str) -> Tensor:
        result = self._operand(name, self._scope)
        if isinstance(result, list):
            raise GraphError(f"its output {quoted(name)} is a sequence, and only tensors are supported")
        return result

    def translate(self, nodes: Sequence[FileNode], outputs: Sequence[str]) -> None:
        read = {*outputs, *(name for node in nodes for name in node.inputs)}
        for node in nodes:
            layer = node.outputs[0]
            try:
                with self._builder.layer(layer):
                    self._add(node, self._scope, read)
                continue
            except Unsupported as form:
                self.unsupported[node] = f"{printable(node.operator)} {form}".strip()
            except _AfterFailure:
                pass
            except (ByocError, *_MISFITS) as error:
                cause = error if isinstance(error, ByocError) else f"its operands do not fit ({error})"
                self.errors.append(GraphError(f"layer {quoted(layer)} ({printable(node.operator)}): {cause}"))
            if lacking := sorted(
                {printable(each.operator) for each in node.nested() if not self._knows(each)}
            ):
                self.unsupported[node] = (
                    f"{self.unsupported.get(node, node.operator)} around {' and '.join(lacking)}"
                )
            stand_ins = self._stand_ins(node) if node in self.unsupported else {}
            self._scope.tensors.update({name: stand_ins.get(name) for name in node.outputs})

    def _knows(self, node: FileNode) -> bool:
        is_function = (node.proto.domain, node.proto.op_type, node.proto.overload) in self._functions
        return is_function or node.operator in TRANSLATIONS or node.operator in (*BY_DEFINITION, "If")

    def as_output(self, name: str) -> str | None:
        """The name, if it is that of a tensor that was computed and is not a constant."""
        known = self._scope.tensors.get(name)
        return name if isinstance(known, Tensor) and not known.value.is_constant else None

    def _stand_ins(self, node: FileNode) -> dict[str, Tensor]:
        """Tensors of the types that an unsupported node would give, so that later nodes can be tried."""
        try:
            operands = {name: self.tensor(name).value for name in node.inputs}
            if all(value.is_constant for value in operands.values()):
                return {}
            types = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.operator, self._scope.opset),
                node.proto,
                {name: _type_proto(value.type) for name, value in operands.items()},
                {
                    name: numpy_helper.from_array(each.array)
                    for name, each in operands.items()
                    if each.is_constant
                },
            )
            return {
                name: Tensor(self._builder, Value(TensorType(computed_dtype(kind.elem_type), shape)))
                for name, each in types.items()
                if (kind := each.tensor_type).HasField("shape")
                and all(shape := [axis.dim_value for axis in kind.shape.dim])
            }
        except Exception:  # The refusal stands either way, and would only list less.
            return {}

    def _operand(self, name: str, scope: _Scope) -> NodeInput:
        require(
            name in scope.tensors, f"tensor {quoted(name)} is no input, has no data and is never computed"
        )
        known = scope.tensors[name]
        if known is None:
            raise _AfterFailure
        if isinstance(known, TensorProto):
            array = self._store.array(known)
            self._builder.spend(kind := TensorType(array.dtype, array.shape))
            known = scope.tensors[name] = Tensor(self._builder, Value(kind, name, read_only(array)))
        return known

    def _add(self, node: FileNode, scope: _Scope, read: Container[str]) -> None:
        results = self._results(node, scope)
        for at, name in enumerate(map(text, node.proto.output)):
            if name and at < len(results) and (result := results[at]) is not None:
                is_built = isinstance(result, Tensor | list)
                scope.tensors[name] = result if is_built else self._builder.constant(result)
            elif name in read:
                raise Unsupported(f"with its output {at} in use")

    def _results(self, node: FileNode, scope: _Scope) -> Sequence[Any]:
        proto, attributes = node.proto, _resolved_attributes(node, scope)
        function = self._functions.get((proto.domain, proto.op_type, proto.overload))
        translation = TRANSLATIONS.get(node.operator)
        if translation:
            values = {name: self._attribute_value(each) for name, each in attributes.items()}
            binding.check_attributes(translation, values)
        elif not self._knows(node):
            raise Unsupported("")
        operands = [self._operand(text(name), scope) if name else None for name in proto.input]
        while operands and operands[-1] is None:
            operands.pop()
        if translation:
            results = binding.call(
                translation, operands, values, opset=scope.opset, results=len(proto.output), forms=self.forms
            )
            return results if isinstance(results, tuple) else (results,)
        if node.operator == "If":
            return self._branch(operands[0], attributes, scope)
        if not function:
            function, attributes = _definition(node, scope.opset, operands, attributes)
        given = {name: each for name, each in zip(function.input, operands, strict=False) if each is not None}
        defaults = {each.name: each for each in function.attribute_proto}
        inner = _Scope(default_opset(function) or scope.opset, dict(given), {**defaults, **attributes})
        wanted = [
            inside if outside else "" for inside, outside in zip(function.output, proto.output, strict=False)
        ]
        return self._inline(function, wanted, inner, absent=set(function.input) - given.keys())

    def _branch(
        self, condition: NodeInput | None, attributes: Mapping[str, AttributeProto], scope: _Scope
    ) -> Sequence[Any]:
        if not isinstance(condition, Tensor) or not condition.value.is_constant:
            raise Unsupported("with a condition known only at run time")
        graph = attributes["then_branch" if condition.value.array.item() else "else_branch"].g
        own: dict[str, Any] = {text(each.name): each for each in graph.initializer}
        inner = _Scope(scope.opset, ChainMap(own, scope.tensors), scope.attributes)
        return self._inline(graph, [each.name for each in graph.output], inner)

    def _inline(
        self,
        body: GraphProto | FunctionProto,
        outputs: Sequence[str],
        scope: _Scope,
        absent: Container[str] = (),
    ) -> list[NodeInput | None]:
        """The outputs of a branch or a function. `absent` names the optional inputs that a call left out."""
        self._inlined += len(body.node)
        require(
            self._inlined <= _MOST_INLINED, f"its functions are past the limit of {_MOST_INLINED:,} operators"
        )
        protos = list(map(deepcopy, body.node)) if absent else body.node
        for proto in protos if absent else ():
            proto.input[:] = ["" if name in absent else name for name in proto.input]
        nodes = file_nodes(protos)
        read = {*outputs, *(name for node in nodes for name in node.inputs)} - {""}
        for node in nodes:
            try:
                self._add(node, scope, read)
            except Unsupported as form:
                raise Unsupported(f"by way of {printable(node.operator)} {form}".strip()) from form
        return [self._operand(text(name), scope) if name else None for name in outputs]

    def _attribute_value(self, attribute: AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, TensorProto):
            return self._store.array(value)
        return text(value) if isinstance(value, bytes) else tuple(value) if isinstance(value, list) else value


def _resolved_attributes(node: FileNode, scope: _Scope) -> dict[str, AttributeProto]:
    """Inside a function, an attribute may stand for one of the call's, which the call may leave out."""
    return {
        text(each.name): scope.attributes[each.ref_attr_name] if each.ref_attr_name else each
        for each in node.proto.attribute
        if not each.ref_attr_name or each.ref_attr_name in scope.attributes
    }


def _type_proto(kind: TensorType) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(kind.dtype)), kind.shape)


def _definition(
    node: FileNode, opset: int, operands: Sequence[NodeInput | None], attributes: Mapping[str, AttributeProto]
) -> tuple[FunctionProto, dict[str, AttributeProto]]:
    """The function by which ONNX defines an operator, and the node's attributes with their defaults."""
    schema: Any = onnx.defs.get_schema(node.operator, opset)
    defaults = {
        name: each.default_value for name, each in schema.attributes.items() if each.default_value.type
    }
    if not schema.has_context_dependent_function:
        content = schema.get_function_with_opset_version(max(schema.function_opset_versions))
        return FunctionProto.FromString(content), {**defaults, **attributes}
    call = helper.make_node(node.operator, node.proto.input[: len(operands)], node.proto.output)
    for name, attribute in attributes.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    types = [_type_proto(each.type) if isinstance(each, Tensor) else onnx.TypeProto() for each in operands]
    try:
        onnx.checker.check_node(call, _checker_context(opset))
        content = schema.get_context_dependent_function_with_opset_version(
            max(schema.context_dependent_function_opset_versions),
            call.SerializeToString(),
            [each.SerializeToString() for each in types],
        )
    except (onnx.checker.ValidationError, RuntimeError) as error:
        raise GraphError(
            f"its inputs and attributes are amiss: {printable(str(error).splitlines()[0])}"
        ) from error
    return FunctionProto.FromString(content), {**defaults, **attributes}


def _checker_context(opset: int) -> Any:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    return context
