"""What the real converter makes of Keras 3 models."""

import re
import shutil
from pathlib import Path

import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import byoc
from byoc import zoo
from byoc.inputs import seeded_inputs
from tests.support import assert_same
from tests.support.cli import run_cli

FILES = sorted(Path(__file__).with_name("keras").glob("*.tflite"))


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_outputs_equal_litert(path, batch):
    graph = byoc.load(path, batch=batch)
    (array,) = seeded_inputs(graph)
    litert = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    source, result = litert.get_input_details()[0]["index"], litert.get_output_details()[0]["index"]
    litert.resize_tensor_input(source, array.shape, strict=True)
    litert.allocate_tensors()
    litert.set_tensor(source, array)
    litert.invoke()
    assert len(array) == batch
    assert_same(byoc.interpret(graph, array)[0], litert.get_tensor(result))
    assert_same(byoc.compile(graph).run(array)[0], litert.get_tensor(result))


def test_flatten_folds_to_one_reshape():
    graph = byoc.load(FILES[0].with_name("classifier_int8.tflite"))
    names = [node.op.name.removeprefix("layers.") for node in graph.nodes]
    assert names[names.index("reshape") - 1 :][:3] == ["convolution", "reshape", "fully_connected"]


def test_the_npu_takes_every_product_of_the_int8_classifier_and_points_floats_to_quantize():
    quantized, floats = (
        byoc.load(FILES[0].with_name(f"classifier_{kind}.tflite")) for kind in ("int8", "float32")
    )
    assert all(row.offloaded for row in byoc.explain(quantized, "npu") if row.macs)
    assert all("byoc quantize" in row.reason for row in byoc.explain(floats, "npu") if row.macs)


@pytest.mark.system
def test_the_manuals_commands_lead_from_a_converted_model_to_a_sweep(capfd, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "keras.md").read_text()
    monkeypatch.chdir(tmp_path)
    shutil.copy(FILES[0].with_name("classifier_float32.tflite"), "model.tflite")
    shutil.copytree(zoo.photo("chelsea").parent, "photos")
    Path("labels.txt").write_text("a\nb\nc\nd\ne\n")
    for command in re.findall(r"^byoc ([a-z]+ model.*)", page, re.MULTILINE):
        done = run_cli(capfd, *command.split())
        assert done.status == 0, done.err
    assert list(Path("sweep").glob("*.html"))
