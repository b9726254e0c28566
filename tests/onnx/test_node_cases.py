"""ONNX's own tests of every operator that byoc claims."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import byoc
from byoc.errors import ModelError
from byoc.onnx import parse_model
from byoc.tflite import serialize_model
from tests.onnx import operator_table
from tests.onnx.node_cases import OPERATORS, node_cases
from tests.support.litert import litert_outputs

pytestmark = pytest.mark.system

OTHER_TYPES = re.compile(
    r'put "\w+" is (no tensor|a sequence|\w+, which)|(Cast to|Pow on|TopK on|by way of Optional)'
)
TRAINING = re.compile("training.mode")
UNLIKE_ONNX_RUNTIME = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
"""It counts the taps that `ceil_mode` puts past the padding. ONNX Runtime and PyTorch do not."""


def assert_close(got, expected, name):
    """Integers are equal and floats agree to 1e-4. byoc computes float16 in float32, so that differs more."""
    for ours, theirs in zip(got, expected, strict=True):
        if ours.dtype == np.float16:
            np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=2e-3, err_msg=name, strict=True)
        else:
            tolerance = 1e-4 * (ours.dtype.kind == "f")
            np.testing.assert_allclose(
                ours, theirs, rtol=tolerance, atol=tolerance, err_msg=name, strict=True
            )


def imported_cases():
    for case in node_cases():
        try:
            yield case, parse_model(case.content)
        except ModelError as error:
            assert OTHER_TYPES.search(str(error)) or TRAINING.search(str(error)), f"{case.name}: {error}"


def test_every_case_in_a_supported_type_passes_in_byoc_and_in_litert():
    passed = set()
    for case, graph in imported_cases():
        expected = case.outputs
        if case.name == UNLIKE_ONNX_RUNTIME:
            expected = onnxruntime.InferenceSession(case.content).run(None, {"x": case.inputs[0]})
        assert_close(byoc.interpret(graph, *case.inputs), expected, case.name)
        # LiteRT's Python interface cannot return an empty tensor.
        if all(each.size for each in expected):
            assert_close(litert_outputs(serialize_model(graph), case.inputs), expected, case.name)
        passed.add(case.operator)
    on_sequences = {"ConcatFromSequence", "SequenceAt", "SequenceConstruct", "SplitToSequence"}
    assert {each for each in OPERATORS - on_sequences if "." not in each} == passed


def test_a_case_of_each_operator_passes_as_cpu_code():
    for case, graph in {case.operator: (case, graph) for case, graph in imported_cases()}.values():
        program = byoc.compile(graph, byoc.target("cpu", checked_memory=True, threads=1))
        assert_close(program.run(*case.inputs), case.outputs, case.name)


def test_the_manual_lists_the_types_in_which_each_operator_agrees_with_the_reference():
    assert operator_table.PAGE.read_text() == operator_table.page(), "run python -m tests.onnx.operator_table"


def test_mutated_models_run_or_are_refused():
    command = [sys.executable, "-m", "tests.onnx.fuzz", "0", "400"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    assert "'ran'" in done.stdout
    assert "'refused on import'" in done.stdout
