"""Every tensor of the public models, in the interpreter and as compiled code, against LiteRT's reference."""

from dataclasses import replace

import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.errors import ModelError
from byoc.inputs import read_input, seeded_inputs
from byoc.inputs.photos import photo_layout
from byoc.passes import apply_passes
from tests.support import assert_same
from tests.support.litert import edited, litert_outputs, litert_steps, litert_tensors
from tests.support.tvm import tvm_adder

SMALL = [
    "ad01_int8",
    "kws_ref_model",
    "kws_ref_model_float32",
    "micro_speech_quantized",
    "mobilenet_v1_0.25_128_quant",
    "person_detect",
    "pretrainedResnet",
    "pretrainedResnet_quant",
    "split_concat",
    "vww_96_float",
    "vww_96_int8",
]
NO_INTEGER_PRODUCTS = ["pretrainedResnet", "split_concat", "vww_96_float", "kws_ref_model_float32"]
MOBILENETS = ["mobilenet_v1_1.0_224_quant", "mobilenet_v2_1.0_224_quant", "tf2_mobilenet_v2_1.0_224_ptq"]
LARGE = [
    "deeplabv3_mnv2_dm05_pascal_quant",
    "deit_tiny_int8",
    "efficientnet_b0_int8",
    "mobilenet_v2_0.35_160_int8",
    "mobilenet_v3_large_int8",
    "mobilenet_v3_small_int8",
    "movenet_single_pose_lightning_ptq",
    "traffic_model",
    "yolov8n_192_int8",
]
LARGE_FLOAT = ["deit_tiny_float", "mobilenet_v3_small_float"]
STREAMING = ["okay_nabu", "trained_lstm_int8"]
REFUSED = {
    "person_detect_vela": 'custom operator "ethos-u"; it was compiled by Vela, so give the model from before',
    "posenet_mobilenet_v1_075_353_481_16_quant_decoder": "custom operator",
}
MODELS = [
    *SMALL,
    *MOBILENETS,
    *(pytest.param(name, marks=pytest.mark.system) for name in LARGE),
]


def load(shared_data, name):
    """The graph, a photo or seeded data for each input, and the file as LiteRT accepts it."""
    path = shared_data / "models" / f"{name}.tflite"
    graph, content = byoc.load(path), path.read_bytes()
    inputs, first = list(seeded_inputs(graph)), graph.inputs[0]
    if photo_layout(first) and min(first.shape[1:3]) >= 32:
        photo = shared_data / "images" / ("traffic.bmp" if name == "traffic_model" else "grace_hopper.bmp")
        inputs[0] = read_input(photo, first, graph, "0..1" if first.dtype == np.float32 else None)
    return graph, inputs, edited(content, mend_bias_axes) if name == "person_detect" else content


def mend_bias_axes(model):
    for tensor in model.subgraphs[0].tensors:
        if len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0


@pytest.mark.parametrize("name", MODELS)
def test_every_tensor_equals_litert(shared_data, name):
    graph, inputs, content = load(shared_data, name)
    values = [value for node in graph.nodes for value in node.outputs]
    expected = litert_tensors(content, inputs)
    assert [value.name for value in values] == [tensor for tensor, _ in expected]
    exposed = replace(graph, outputs=tuple(values), output_names=())
    for tensors in (byoc.interpret(exposed, *inputs), byoc.compile(exposed, threads=1).run(*inputs)):
        for got, (tensor, right) in zip(tensors, expected, strict=True):
            assert_same(got, right, tensor)


@pytest.mark.parametrize(
    "name", [*MODELS, *(pytest.param(name, marks=pytest.mark.system) for name in LARGE_FLOAT)]
)
def test_outputs_equal_litert_when_layers_are_fused(shared_data, name):
    graph, inputs, content = load(shared_data, name)
    for got, right in zip(byoc.compile(graph).run(*inputs), litert_outputs(content, inputs), strict=True):
        assert_same(got, right)


@pytest.mark.system
@pytest.mark.parametrize("target", ["vadd", "npu", "tvm-verilator"])
@pytest.mark.parametrize("name", [*SMALL, *MOBILENETS, *LARGE])
def test_outputs_equal_litert_with_each_target(shared_data, name, target):
    graph, inputs, content = load(shared_data, name)
    if target == "tvm-verilator":
        target = byoc.target(target, library=tvm_adder(shared_data, 4), lanes=4)
    program = byoc.compile(graph, [target])
    assert any(row.offloaded for row in program.placement) or name in NO_INTEGER_PRODUCTS
    for got, right in zip(program.run(*inputs), litert_outputs(content, inputs), strict=True):
        assert_same(got, right)


@pytest.mark.parametrize("target", ["cpu", pytest.param("npu", marks=pytest.mark.system)])
@pytest.mark.parametrize("name", STREAMING)
def test_a_hundred_steps_equal_litert(shared_data, name, target):
    """The final scores hardly move on random data, so every layer's result is an output here."""
    path = shared_data / "models" / f"{name}.tflite"
    names = [node.outputs[0].name for node in byoc.load(path).nodes]

    def expose(model):
        places = {tensor.name.decode(): at for at, tensor in enumerate(model.subgraphs[0].tensors)}
        model.subgraphs[0].outputs, model.signatureDefs = [places[each] for each in names], None

    graphs = byoc.load(path), byoc.load(path, outputs=names)
    steps = [seeded_inputs(graphs[0], seed) for seed in range(100)]
    for graph, content in zip(graphs, (path.read_bytes(), edited(path.read_bytes(), expose)), strict=True):
        program = byoc.compile(graph, [target])
        assert target == "cpu" or any(row.offloaded and row.macs for row in program.placement)
        for inputs, expected in zip(steps, litert_steps(content, steps), strict=True):
            for got, right in zip(program.verify(*inputs).outputs, expected, strict=True):
                assert_same(got, right)


@pytest.mark.parametrize(
    "name", ["ad01_int8", "efficientnet_b0_int8", "mobilenet_v3_small_int8", "deit_tiny_int8"]
)
def test_every_dense_layer_has_exact_multipliers(shared_data, name):
    graph = apply_passes(byoc.load(shared_data / "models" / f"{name}.tflite"))
    assert ops.requantize_in_float not in {node.op for node in graph.nodes}


@pytest.mark.parametrize(("name", "message"), REFUSED.items())
def test_the_rest_are_refused(shared_data, name, message):
    with pytest.raises(ModelError, match=message):
        byoc.load(shared_data / "models" / f"{name}.tflite")


def test_no_model_is_left_out(shared_data):
    names = {path.stem for path in (shared_data / "models").glob("*.tflite")}
    assert names == {*SMALL, *MOBILENETS, *LARGE, *LARGE_FLOAT, *STREAMING, *REFUSED}


@pytest.mark.parametrize(
    "family", ["add", "conv", "leaky_relu", "pad", "quantize", "strided_slice", "sub", "transpose_conv"]
)
def test_conformance(shared_data, family):
    paths = sorted((shared_data / "conformance" / family).glob("*.tflite"))
    assert paths
    for path in paths:
        graph = byoc.load(path)

        def table(part, value, path=path):
            (file,) = path.parent.glob(f"{path.stem}_{part}_*.csv")
            return np.loadtxt(file, value.dtype, delimiter=",").reshape(value.shape)

        inputs = [table(f"input{at}", value) for at, value in enumerate(graph.inputs)]
        golden = table("golden", graph.outputs[0])
        if path.stem == "leaky_relu18":  # TFLite Micro's golden output is off by one from LiteRT's.
            (golden,) = litert_outputs(path.read_bytes(), inputs)
        assert_same(byoc.interpret(graph, *inputs)[0], golden, path.stem)
        assert_same(byoc.compile(graph, threads=1).run(*inputs)[0], golden, path.stem)
