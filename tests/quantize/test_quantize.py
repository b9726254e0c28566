import json
import re
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import byoc
from byoc import ops, zoo
from byoc.errors import InputError
from byoc.inputs import read_samples, seeded_inputs
from byoc.ops import layers
from byoc.quantize import compare, float_layers, quantize
from byoc.quantize.convert import stored_values
from byoc.tflite import serialize_model
from byoc.tflite.operators import ROWS
from tests.support import Network, assert_same
from tests.support.cli import run_cli
from tests.support.litert import assert_like_litert, litert_outputs
from tests.tflite.cases import CASES, Case

KERAS = Path(__file__).parents[1] / "tflite" / "keras"


def samples(graph, seeds=range(16)):
    return [seeded_inputs(graph, seed) for seed in seeds]


@pytest.mark.parametrize("name", ["classifier", "segmenter", "listener"])
def test_it_is_about_as_close_as_tensorflows_own_quantizer(name):
    graph = byoc.load(KERAS / f"{name}_float32.tflite")
    quantized, unseen = (
        quantize(graph, samples(graph, range(32)), io="float32"),
        samples(graph, range(40, 60)),
    )
    (ours,), (theirs,) = (
        compare(graph, each, unseen) for each in (quantized, byoc.load(KERAS / f"{name}_int8.tflite"))
    )
    assert ours.signal_to_noise_db > max(theirs.signal_to_noise_db - 2, 20)
    assert_like_litert(quantized, unseen[0])
    default_kernels = Interpreter(model_content=serialize_model(quantized))
    default_kernels.allocate_tensors()
    default_kernels.invoke()


@pytest.mark.parametrize("name", ["classifier_float16", "classifier_dynamic"])
def test_narrow_weights_are_quantized_too(name):
    graph = byoc.load(KERAS / f"{name}.tflite")
    quantized = quantize(graph, samples(graph))
    assert not float_layers(quantized)
    assert compare(graph, quantized, samples(graph))[0].signal_to_noise_db > 25


@pytest.mark.parametrize(
    "code", [code for code, row in ROWS.items() if np.float32 in row.op.types and code != "QUANTIZE"]
)
@pytest.mark.parametrize("activations", ["auto", "int16"])
def test_every_operator_survives(code, activations):
    net = Case("float32", 2)
    results = CASES[code](net, ROWS[code].op)
    graph = net.build(*(results if isinstance(results, tuple) else [results]), layers.relu(net.data(9)))
    if graph.state:
        with pytest.raises(byoc.errors.ModelError, match="keeps state"):
            quantize(graph, [net.arrays])
        return
    # A layer that stays in floats may differ from LiteRT in the last bit, which an int16 output would show.
    io = "float32" if activations == "int16" else "int8"
    quantized = quantize(graph, [net.arrays], activations=activations, io=io)
    stored = [
        array if array.dtype == value.dtype else stored_values(array, value.type)
        for array, value in zip(net.arrays, quantized.inputs, strict=True)
    ]
    assert_like_litert(quantized, stored)
    is_smooth = not any(
        word in code for word in ("EQUAL", "LESS", "GREATER", "DIV", "Detection", "POW", "SQRT", "ARG")
    )
    if is_smooth and code not in ("CEIL", "FLOOR", "REDUCE_PROD", "ROUND", "LOG"):
        decibels = compare(graph, quantized, [net.arrays])[0].signal_to_noise_db
        assert decibels is None or decibels > 20


def test_a_channel_of_vanished_weights_keeps_its_bias():
    net = Network("float32")
    weights, bias = np.array([[1e-12, 0], [0, 0], [1, -1]], np.float32), np.array([0.7, -0.4, 0], np.float32)
    graph = net.build(layers.fully_connected(net.data(1, 2), weights, bias))
    assert compare(graph, quantize(graph, samples(graph)), samples(graph))[0].greatest_error < 0.02


def test_padding_with_minus_infinity_saturates():
    net = Network("float32")
    padded = ops.pad(net.data(1, 4, 4, 2), widths=((0, 0), (1, 1), (1, 1), (0, 0)), value=-np.inf)
    graph = net.build(layers.max_pool(padded, size=3, stride=2))
    assert compare(graph, quantize(graph, samples(graph)), samples(graph))[0].greatest_error < 0.01


def test_a_sample_that_is_not_a_number_is_refused():
    graph = byoc.load(KERAS / "classifier_float32.tflite")
    with pytest.raises(InputError, match=r"sample 2 makes .* NaN"):
        quantize(graph, [*samples(graph, [0]), [np.full((1, 16, 16, 3), np.nan, np.float32)]])


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return zoo.photo("chelsea").parent


def test_the_command_writes_a_model_that_knows_its_pixel_scaling(capsys, photos):
    model = KERAS / "classifier_float32.tflite"
    done = run_cli(capsys, "quantize", model, photos, "--pixels", "imagenet")
    assert done.status == 0
    assert "Wrote classifier_float32_int8.tflite" in done.out
    assert re.search(r"[34] of 4 .* [34]\d\.\d dB", done.out)
    graph = byoc.load("classifier_float32_int8.tflite")
    (sample,) = read_samples(graph, [zoo.photo("coffee")])
    assert "pixels scaled to imagenet, as the model's metadata says" in sample.notes
    content = Path("classifier_float32_int8.tflite").read_bytes()
    assert_same(byoc.interpret(graph, *sample.arrays)[0], litert_outputs(content, sample.arrays)[0])


def test_the_command_measures_on_other_samples(capsys, photos):
    Path("other").mkdir()
    Image.new("RGB", (9, 9), "teal").save("other/a.png")
    arguments = photos, "--pixels=0..1", "--io=uint8", "--check=other", "-o", "small.tflite", "--json"
    report = json.loads(run_cli(capsys, "quantize", KERAS / "classifier_float32.tflite", *arguments).out)
    assert (report["calibration_samples"], report["compared_samples"], report["float_layers"]) == (4, 1, [])
    assert report["outputs"][0]["greatest_error"] < 0.05
    assert byoc.load("small.tflite").inputs[0].dtype == np.uint8


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("classifier_float32", [], "pass --pixels"),
        ("classifier_int8", ["--pixels=0..1"], "quantized already"),
        ("classifier_float32", ["--pixels=0..1", "--io=int4"], "int8, uint8, int16, float32, not 'int4'"),
        (
            "classifier_float32",
            ["--pixels=0..1", "-o", "net.tflite"],
            "the command also reads or writes that file",
        ),
        ("classifier_float32", ["--pixels=0..1", "-o", "gone/a.tflite"], "there is no folder gone"),
    ],
)
def test_the_command_refuses_and_writes_nothing(capsys, photos, model, options, message):
    content = (KERAS / f"{model}.tflite").read_bytes()
    Path("net.tflite").write_bytes(content)
    done = run_cli(capsys, "quantize", "net.tflite", photos, *options)
    assert done.status == 2
    assert message in done.err
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"net.tflite": content}


def test_the_command_replaces_no_file_that_it_was_not_told_to(capsys, photos):
    Path("classifier_float32_int8.tflite").write_text("mine")
    done = run_cli(capsys, "quantize", KERAS / "classifier_float32.tflite", photos, "--pixels=0..1")
    assert "name it with --out to replace it" in done.err
    assert Path("classifier_float32_int8.tflite").read_text() == "mine"
