"""Write the ONNX table in docs/operators.md, by trying each operator in each type against ONNX's reference.

python -m tests.onnx.operator_table
"""

import re
import warnings

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import byoc
from byoc.errors import ModelError
from byoc.onnx import parse_model
from byoc.onnx.container import type_name
from byoc.tflite import serialize_model
from tests.onnx.node_cases import OPERATORS, node_cases
from tests.support.compare import assert_same
from tests.support.litert import litert_outputs
from tests.tflite.operator_table import PAGE, SHORT

START, END = (
    "<!-- This part is written by: python -m tests.onnx.operator_table -->",
    "<!-- End of that part. -->",
)
DTYPES = [np.dtype(name) for name in ("float32", "uint8", "int8", "int16", "int32", "int64", "bool")]
DATA_OPERANDS = {"Where": 1, "OneHot": 2}
UNTYPICAL = re.compile("one_input|inbounds|_empty|training|1d|_maxpool(?!_2d_strides)")
"""Cases that do next to nothing, or that ONNX's reference cannot run on integers."""


def retyped(case, dtype):
    """A case's model and inputs with its data in another type, or None if ONNX does not allow that type."""
    model = onnx.ModelProto.FromString(case.content)
    (node,), code = model.graph.node, helper.np_dtype_to_tensor_dtype(dtype)
    schema = onnx.defs.get_schema(node.op_type, model.opset_import[0].version)
    data = schema.inputs[DATA_OPERANDS.get(node.op_type, 0)]
    if f"tensor({type_name(code).replace('float32', 'float')})" not in data.types:
        return None
    formal = [*schema.inputs, *schema.inputs[-1:] * len(node.input)]
    alike = {name for name, each in zip(node.input, formal, strict=False) if each.type_str == data.type_str}
    constants = {each.name: each for each in model.graph.initializer}
    inputs = dict(
        zip((each.name for each in model.graph.input if each.name not in constants), case.inputs, strict=True)
    )
    for name in alike & inputs.keys():
        if inputs[name].dtype != dtype:
            inputs[name] = (
                np.random.default_rng(len(name))
                .integers(dtype.kind != "b", 5, inputs[name].shape)
                .astype(dtype)
            )
    for name in alike & constants.keys():
        constants[name].CopyFrom(
            numpy_helper.from_array(numpy_helper.to_array(constants[name]).astype(dtype), name)
        )
    for declared in model.graph.input:
        declared.type.tensor_type.elem_type = (
            code if declared.name in alike else declared.type.tensor_type.elem_type
        )
    for declared in model.graph.output:
        declared.ClearField("type")
    return model, inputs


def is_right(case, dtype):
    """Whether byoc takes the case in a type. If it does, its results and LiteRT's must be the reference's."""
    # ONNX's reference cannot resize bool, so that type is not claimed.
    if not (prepared := retyped(case, dtype)) or (case.operator, dtype) == ("Resize", bool):
        return False
    model, inputs = prepared
    try:
        graph = parse_model(model.SerializeToString())
    except ModelError as error:
        assert "unsupported" in str(error), f"{case.name} in {dtype}: {error}"
        return False
    arrays = list(inputs.values())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = ReferenceEvaluator(model).run(None, inputs)
    for outputs in (byoc.interpret(graph, *arrays), litert_outputs(serialize_model(graph), arrays)):
        for got, right in zip(outputs, expected, strict=True):
            assert_same(got, np.asarray(right).astype(got.dtype), f"{case.name} in {dtype}")
    return True


def plainest_case(operator):
    def is_plain(case):
        # Every case of a cast has float16 or a rarer type at one end.
        allowed = [*DTYPES, *[np.float16] * operator.startswith("Cast")]
        has_plain_data = all(
            isinstance(each, np.ndarray | np.generic) and each.dtype in allowed
            for each in (*case.inputs, *case.outputs)
        )
        return (
            case.inputs
            and has_plain_data
            and all(each.size for each in case.outputs)
            and not UNTYPICAL.search(case.name)
        )

    cases = [case for case in node_cases() if case.operator == operator and is_plain(case)]
    return min(cases, key=lambda case: (len(case.content), case.name), default=None)


def line(case):
    types = " ".join(SHORT.get(dtype.name, dtype.name) for dtype in DTYPES if is_right(case, dtype))
    return f"| `{case.operator}` | {types} |"


def page():
    own = sorted(each for each in OPERATORS if "." not in each)
    cases = {operator: plainest_case(operator) for operator in own}
    others = ", ".join(f"`{operator}`" for operator, case in cases.items() if not case)
    vendors = ", ".join(f"`{each.rpartition('.')[2]}`" for each in sorted(OPERATORS) if "." in each)
    lines = [
        f"{START}\n",
        "| operator | types |",
        "|---|---|",
        *(line(case) for case in cases.values() if case),
        f"\nThese are worked out on import: {others}.\n",
        f"From ONNX Runtime's domain `com.microsoft`, byoc takes {vendors}.\n",
        END,
    ]
    before, _, rest = PAGE.read_text().partition(START)
    return before + "\n".join(lines) + rest.partition(END)[2]


if __name__ == "__main__":
    PAGE.write_text(page())
