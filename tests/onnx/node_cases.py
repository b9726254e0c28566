"""ONNX's own tests of single operators, made ready for a compiler with static shapes."""

import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from byoc.onnx.binding import constant_inputs
from byoc.onnx.container import FileNode
from byoc.onnx.operators import BY_DEFINITION, TRANSLATIONS
from byoc.onnx.reader import OLDEST_OPSET

OPERATORS = {*TRANSLATIONS, *BY_DEFINITION, "If"}


@dataclass
class NodeCase:
    name: str
    operator: str
    content: bytes
    inputs: list
    outputs: list


def _array(given, narrows):
    array = numpy_helper.to_array(given) if isinstance(given, TensorProto) else given
    return np.asarray(array, np.float32) if narrows and array.dtype == np.float64 else array


def _prepared(case):
    """Operands that set shapes become constants, as they are in exported models."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    (node,), (inputs, outputs) = model.graph.node, case.data_sets[0]
    narrows = node.op_type in ("CumSum", "Einsum", "ReduceLogSumExp")  # Their cases are in float64.
    arrays = {
        declared.name: _array(each, narrows)
        for declared, each in zip(model.graph.input, inputs, strict=False)
    }
    translation = TRANSLATIONS.get(node.op_type)
    fixed = constant_inputs(translation, len(node.input)) if translation else [0] * (node.op_type == "If")
    if node.op_type == "CenterCropPad":
        fixed = [1]
    for name in (node.input[at] for at in fixed if node.input[at]):
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(arrays.pop(name)), name))
    for declared in (*model.graph.input, *model.graph.output):
        if narrows and declared.type.tensor_type.elem_type == TensorProto.DOUBLE:
            declared.type.tensor_type.elem_type = TensorProto.FLOAT
    for declared in model.graph.input:
        for axis, extent in zip(
            declared.type.tensor_type.shape.dim, np.shape(arrays.get(declared.name, 0)), strict=False
        ):
            axis.dim_value = extent
    # A case has the opset in which its operator last changed, so any later one means the same.
    model.opset_import[0].version = max(model.opset_import[0].version, OLDEST_OPSET)
    given = [each if isinstance(each, list) else np.asarray(each) for each in arrays.values()]
    return NodeCase(
        case.name, node.op_type, model.SerializeToString(), given, [_array(each, narrows) for each in outputs]
    )


@cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    return [
        _prepared(case)
        for case in cases
        if len(nodes := case.model.graph.node) == 1
        and FileNode(nodes[0], (), ()).operator in OPERATORS
        and "_expanded" not in case.name
    ]
