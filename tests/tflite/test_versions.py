"""Written operators declare the versions that TensorFlow's converter gives them."""

from pathlib import Path

import pytest
from ai_edge_litert import schema_py_generated as schema

import byoc
from byoc.tflite import serialize_model
from byoc.tflite.operators import ROWS
from byoc.tflite.schema import enum_names
from byoc.tflite.versions import RULES

KERAS = sorted(Path(__file__).with_name("keras").glob("*.tflite"))


def versions(content):
    names = enum_names(schema.BuiltinOperator)
    codes = schema.ModelT.InitFromPackedBuf(content).operatorCodes
    return {names[max(code.builtinCode, code.deprecatedBuiltinCode)]: code.version for code in codes}


def before_and_after(path):
    original, written = versions(path.read_bytes()), versions(serialize_model(byoc.load(path)))
    return {code: original[code] for code in written}, written


@pytest.mark.parametrize(
    "path", [path for path in KERAS if "int16" not in path.stem], ids=lambda path: path.stem
)
def test_keras_models(path):
    original, written = before_and_after(path)
    assert written == original


def test_int16_operators_declare_the_versions_that_brought_int16():
    """The converter leaves these at the versions of their int8 forms."""
    _, written = before_and_after(KERAS[0].with_name("classifier_int16.tflite"))
    assert written.items() >= {"CONV_2D": 4, "FULLY_CONNECTED": 7, "MUL": 4, "SOFTMAX": 3}.items()


@pytest.mark.parametrize("name", ["movenet_single_pose_lightning_ptq", "yolov8n_192_int8", "vww_96_int8"])
def test_public_models(shared_data, name):
    original, written = before_and_after(shared_data / "models" / f"{name}.tflite")
    assert written == original


def test_every_rule_is_for_an_operator():
    assert RULES.keys() <= ROWS.keys()
