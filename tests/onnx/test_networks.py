"""Whole networks, in float and as ONNX Runtime quantizes them."""

from collections import Counter

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx import numpy_helper

import byoc
from byoc import ops
from byoc.compiler import plan
from byoc.onnx import parse_model
from byoc.ops import layers
from byoc.tflite import serialize_model
from tests.onnx.networks import NETWORKS, Sketch, layer_by_layer, quantized, runtime_outputs, sample
from tests.support.compare import assert_same, placement
from tests.support.litert import litert_outputs

FORMS = [
    ("QDQ", "int8", "int8", True),
    ("QDQ", "uint8", "int8", True),
    ("QDQ", "uint8", "uint8", False),
    ("QOperator", "uint8", "int8", True),
    ("QOperator", "uint8", "uint8", False),
]


def imported(model, **options):
    return parse_model(model.SerializeToString(), **options)


def kinds(graph):
    return Counter(node.op.name.removeprefix("layers.") for node in graph.nodes)


def float_layers(graph):
    return {node.op.name for node in graph.nodes if node.inputs[0].dtype == np.float32} - {"layers.quantize"}


def assert_like_runtime(model, inputs=None):
    """byoc, and LiteRT on the file that byoc writes, agree with ONNX Runtime."""
    graph, inputs = imported(model), inputs or sample(model)
    arrays, expected = list(inputs.values()), runtime_outputs(model, inputs)
    for outputs in (byoc.interpret(graph, *arrays), litert_outputs(serialize_model(graph), arrays)):
        for got, right in zip(outputs, expected, strict=True):
            assert_same(got, right)
    return graph


def assert_each_layer_is_within_a_step(model, inputs=None):
    graph, inputs = imported(model), inputs or sample(model)
    apart, given, expected = layer_by_layer(model, inputs)
    for got, (name, right) in zip(byoc.interpret(imported(apart), *given), expected.items(), strict=True):
        assert got.dtype == right.dtype and abs(got.astype(int) - right).max() <= 1, name
    arrays = list(inputs.values())
    for ours, theirs in zip(
        byoc.interpret(graph, *arrays), litert_outputs(serialize_model(graph), arrays), strict=True
    ):
        (assert_same if float_layers(graph) else np.testing.assert_array_equal)(ours, theirs)
    return graph


@pytest.mark.parametrize("name", NETWORKS)
def test_float_networks_agree_with_onnx_runtime(name):
    assert_like_runtime(NETWORKS[name]())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "resnet",
            "transpose pad convolution pad max_pool convolution convolution add "
            "average_pool reshape fully_connected softmax",
        ),
        (
            "listener",
            "reshape transpose pad convolution depthwise max_pool convolution reshape fully_connected",
        ),
    ],
)
def test_only_the_input_is_transposed_and_activations_are_fused(name, expected):
    assert kinds(imported(NETWORKS[name]())) == Counter(expected.split())


def test_a_batch_norm_is_folded_and_spelled_out_activations_become_layers():
    net = Sketch(opset=11)
    statistics = net.weights(8) + 1, net.weights(8), net.weights(8), abs(net.weights(8)) + 0.5
    x = net.BatchNormalization(net.conv(net.input("x", [1, 4, 5, 5]), 4, 8), *statistics)
    x = net.Div(net.Mul(x, net.Clip(net.Add(x, 3.0), 0.0, 6.0)), 6.0)
    x = net.Mul(x, net.HardSigmoid(x, alpha=1 / 6))
    x = net.Mul(net.Mul(x, 0.5), net.Add(1.0, net.Erf(net.Mul(x, 0.5**0.5))))
    graph = assert_like_runtime(
        net.model(net.Mul(net.Mul(x, 0.4), net.Add(1.0, net.Erf(net.Div(x, 2**0.5)))))
    )
    found = kinds(graph)
    assert [node.op for node in graph.nodes[1:5]] == [
        layers.convolution,
        *[layers.hard_swish] * 2,
        layers.gelu,
    ]
    assert found["divide"] == 2, "the last product has the wrong factor for a GELU"


def test_a_layer_with_two_readers_is_not_fused_into_one_of_them():
    net = Sketch()
    x = net.conv(net.input("x", [1, 4, 5, 5]), 4, 8)
    assert kinds(assert_like_runtime(net.model(net.Relu(x), x)))["convolution"] == 1


@pytest.mark.parametrize(
    ("name", "form"),
    [
        pytest.param(
            name,
            form,
            marks=[pytest.mark.system] * (at % len(FORMS) != number),
            id=f"{name}-{'-'.join(form[:3])}",
        )
        for at, name in enumerate(NETWORKS)
        for number, form in enumerate(FORMS)
    ],
)
def test_quantized_networks(name, form):
    graph = assert_each_layer_is_within_a_step(quantized(NETWORKS[name](), *form))
    if name in ("resnet", "mobilenet", "listener"):
        assert not float_layers(graph)
        assert {stage.name for stage, _ in plan(graph, [byoc.target("npu")]).regions[1:-1]} == {"npu"}
    assert all(
        node.inputs[0].dtype != np.float32 for node in graph.nodes if node.macs and name != "segmenter"
    )


def test_layers_have_the_integers_and_scales_of_the_file():
    model = quantized(NETWORKS["resnet"](), *FORMS[0])
    constants = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    sources = {node.output[0]: node.input for node in model.graph.node}
    _, weights, bias = next(node.input for node in model.graph.node if node.op_type == "Conv")
    layer = next(node for node in imported(model).nodes if node.op is layers.convolution)
    integers, scales, _ = (constants[name] for name in sources[weights])
    np.testing.assert_array_equal(layer.inputs[1].array, integers.transpose(0, 2, 3, 1), strict=True)
    assert layer.inputs[1].type.quant == byoc.Quantization(scales, axis=0)
    np.testing.assert_array_equal(layer.inputs[2].array, constants[sources[bias][0]], strict=True)


def rounded(net, x, scale, zero_point=np.int8(0), **options):  # noqa: B008
    return net.DequantizeLinear(
        net.QuantizeLinear(x, scale, zero_point, **options), scale, zero_point, **options
    )


def test_a_network_from_quantization_aware_training_has_float_weights_and_biases():
    net = Sketch()
    x = rounded(net, net.input("x", [1, 4, 6, 6]), 0.03)
    weights = rounded(net, net.weights(8, 4, 3, 3), np.linspace(0.01, 0.02, 8), np.zeros(8, np.int8), axis=0)
    x = rounded(net, net.Clip(net.Conv(x, weights, net.weights(8)), 0.0, 6.0), 0.06)
    x = net.Add(net.MatMul(net.Flatten(x), rounded(net, net.weights(128, 5), 0.01)), net.weights(5))
    graph = assert_each_layer_is_within_a_step(net.model(rounded(net, net.Relu(x), 0.2)))
    assert not float_layers(graph)
    assert [node.attrs["activation"] for node in graph.nodes if node.macs] == ["relu6", "relu"]


@pytest.mark.parametrize(
    ("layer", "scale", "stays_float"),
    [
        (lambda net, x: net.Sigmoid(x), 1 / 255, False),
        (lambda net, x: net.Sigmoid(x), 1e-4, True),
        (lambda net, x: net.Softmax(x), 1e-3, False),
        (lambda net, x: net.HardSigmoid(x), 1 / 255, False),
        (lambda net, x: net.PRelu(x, rounded(net, net.weights(2, 1, 1), 0.005)), 0.03, False),
        (lambda net, x: net.Sub(x, rounded(net, net.weights(2, 9, 1), 0.01)), 0.05, False),
        (lambda net, x: net.ReduceSum(x, [3]), 0.2, False),
        (lambda net, x: net.Gelu(x, domain="com.microsoft"), 0.02, False),
        (lambda net, x: net.Div(x, 3.0), 0.01, False),
        (lambda net, x: net.Clip(x, -0.7, 1.9), 0.02, False),
        (lambda net, x: net.Pad(x, [0, 0, 1, 2] * 2, 1.5), 0.04, False),
        (
            lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
            0.03,
            False,
        ),
        (lambda net, x: net.AveragePool(x, kernel_shape=[3, 3]), 0.005, True),
        (lambda net, x: net.Resize(x, "", "", [1, 2, 9, 301], mode="linear"), 0.04, False),
        (lambda net, x: net.Add(x, x), 1e-7, True),
        (lambda net, x: net.PRelu(x, net.weights(2, 1, 1)), 0.03, False),
        (lambda net, x: net.PRelu(x, [[[0.3]], [[-70.0]]]), 0.03, True),
        (lambda net, x: net.BatchNormalization(x, [1.7, -0.6], [1.0, 2], [0.1, 0], [1.0, 2]), 0.03, False),
        (lambda net, x: net.Relu(net.BatchNormalization(x, [1e-12, 0], *np.ones((3, 2)))), 0.03, False),
        (lambda net, x: net.Sub(net.weights(9, 1), net.Div(net.Sub(x, 0.4), net.weights(9, 1))), 0.2, False),
        (lambda net, x: net.Mul(net.Flatten(x), net.weights(720)), 0.01, False),
        (lambda net, x: net.Mul(x, net.weights(9, 40)), 0.01, True),
    ],
)
def test_a_layer_stays_in_float_only_if_the_integer_one_could_be_over_a_step_out(layer, scale, stays_float):
    net = Sketch()
    result = layer(net, rounded(net, net.input("x", [1, 2, 9, 40]), 0.04))
    graph = assert_each_layer_is_within_a_step(net.model(rounded(net, result, scale, np.int8(-100))))
    assert bool(float_layers(graph)) == stays_float


@pytest.mark.parametrize("operator", ["Relu", "Transpose"])
@pytest.mark.parametrize("between", [lambda net, x: x, lambda net, x: rounded(net, x, 0.04)])
def test_a_quantized_model_may_have_a_chain_of_any_length(operator, between):
    net = Sketch()
    x = rounded(net, net.input("x", [2, 2]), 0.04)
    for _ in range(400):
        x = between(net, getattr(net, operator)(x))
    assert_like_runtime(net.model(rounded(net, x, 0.04, np.uint8(128))))


def test_weights_with_a_zero_point_for_each_channel_stay_in_float():
    net = Sketch()
    stored = net.random.integers(0, 256, (3, 2, 1, 1), np.uint8)
    weights = net.DequantizeLinear(stored, [0.01, 0.02, 0.01], np.uint8([100, 128, 140]), axis=0)
    result = net.Conv(rounded(net, net.input("x", [1, 2, 4, 4]), 0.04), weights)
    assert "layers.convolution" in float_layers(
        assert_each_layer_is_within_a_step(net.model(rounded(net, result, 0.05)))
    )


def test_a_layer_whose_float_result_is_also_read_is_computed_once():
    net = Sketch()
    x = net.Conv(
        rounded(net, net.input("x", [1, 2, 4, 4]), 0.04), rounded(net, net.weights(3, 2, 1, 1), 0.01)
    )
    graph = assert_each_layer_is_within_a_step(net.model(rounded(net, net.Relu(x), 0.05), x))
    assert kinds(graph)["convolution"] == 1
    assert_like_runtime(net.model(rounded(net, net.Relu(x), 0.0537), x))


def test_a_quantized_layer_keeps_its_name_when_a_movement_comes_before_its_rounding():
    net = Sketch()
    x = net.Tanh(rounded(net, net.input("x", [2, 3]), 0.04), name="squashed")
    graph = imported(net.model(rounded(net, net.Flatten(net.Transpose(x), axis=0), 0.01)))
    (layer,) = (node.layer for node in graph.nodes if node.op is layers.tanh)
    assert (layer, graph.operator_names[layer]) == ("squashed", "Tanh") and not float_layers(graph)


def test_a_quantized_gelu_that_is_spelled_out_with_erf_is_one_region_on_the_npu():
    net = Sketch()
    x = net.linear(net.input("x", [1, 5, 16]), 16, 32)
    x = net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, 2**0.5)), 1.0)), 0.5)
    graph = assert_each_layer_is_within_a_step(quantized(net.model(net.linear(x, 32, 16)), *FORMS[1]))
    assert [stage.name for stage, _ in plan(graph, [byoc.target("npu")]).regions[1:-1]] == ["npu"]


def test_an_integer_input_takes_the_scale_that_it_is_read_with():
    net = Sketch()
    graph = imported(net.model(net.DequantizeLinear(net.input("x", [1, 4], np.uint8), 0.5, np.uint8(3))))
    assert graph.inputs[0].type.quant == byoc.Quantization(0.5, 3)


@pytest.mark.parametrize(("name", "weights"), [("encoder", "int8"), ("mobilenet", "uint8")])
def test_dynamic_quantization_multiplies_integers(name, weights):
    graph = assert_like_runtime(quantized(NETWORKS[name](), "dynamic", weights=weights))
    with_weights = [node for node in graph.nodes if node.macs and node.inputs[1].is_constant]
    assert with_weights and all(node.inputs[1].dtype == np.int8 for node in with_weights)


def test_operators_of_onnx_runtimes_own():
    net, own = Sketch(), {"domain": "com.microsoft"}
    x = net.input("x", [1, 3, 8])
    y = net.SkipLayerNormalization(
        net.BiasGelu(x, net.weights(8), **own), x, *net.weights(3, 8), epsilon=1e-5, **own
    )
    y = net.QuickGelu(net.FastGelu(net.Gelu(y, **own), **own), **own)
    stored = net.random.integers(-127, 128, (8, 4), np.int8)
    assert_like_runtime(
        net.model(net.DynamicQuantizeMatMul(y, stored, 0.01, np.int8(0), net.weights(4), **own))
    )


def test_quantized_operators_of_onnx_runtimes_own():
    net, own = Sketch(), {"domain": "com.microsoft"}
    x, scales = net.input("x", [3, 8]), (0.02, np.uint8(120))
    stored, other = net.QuantizeLinear(x, *scales, **own), net.random.integers(0, 256, (3, 8), np.uint8)
    chosen = net.QLinearWhere(net.Less(x, 0.3), stored, *scales, other, 0.01, np.uint8(7), *scales, **own)
    assert_each_layer_is_within_a_step(net.model(net.DequantizeLinear(chosen, *scales, **own)))
    weights = net.random.integers(-127, 128, (8, 4), np.int8)
    assert_like_runtime(
        net.model(net.MatMulIntegerToFloat(stored, weights, 0.02, 0.01, np.uint8(120), **own))
    )


@pytest.mark.parametrize(
    ("shape", "build"),
    [
        (
            [1, 4, 5, 6],
            lambda net, x: net.ConvTranspose(
                x, net.weights(4, 3, 3, 2), group=2, strides=[2, 3], pads=[1, 0, 3, 1]
            ),
        ),
        (
            [1, 4, 7],
            lambda net, x: net.ConvTranspose(
                x, net.weights(4, 3, 3), net.weights(3), strides=[2], pads=[1, 1], output_padding=[1]
            ),
        ),
        ([1, 4, 3, 4, 5], lambda net, x: net.conv(x, 4, 6, 3, 2, group=2, rank=3)),
        (
            [1, 2, 7, 8],
            lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1),
        ),
        ([1, 2, 7, 9], lambda net, x: net.Resize(x, "", [1, 1, 1.7, 0.6], mode="linear")),
        (
            [1, 6, 7, 2],
            lambda net, x: net.Resize(
                x, "", "", [1, 12, 14, 2], mode="linear", coordinate_transformation_mode="align_corners"
            ),
        ),
        ([3, 50], lambda net, x: net.Add(net.Sin(net.Mul(x, 40.0)), net.Cos(net.Mul(x, 40.0)))),
        ([3, 4], lambda net, x: net.Einsum(x, net.weights(2, 4, 5), net.weights(5), equation="ik,bkj,j->bi")),
        ([3, 6], lambda net, x: net.SequenceAt(net.SplitToSequence(x, 4, axis=1), -1)),
        (
            [3, 6],
            lambda net, x: net.ConcatFromSequence(net.SequenceConstruct(x, net.Neg(x)), axis=-1, new_axis=1),
        ),
        (
            [3, 6],
            lambda net, x: net.Div(
                net.Mul(net.Cast(net.Mul(x, 1e6), to=7), 987654321987), [7, -3, 2**40, 1, -1, 80]
            ),
        ),
        ([3, 6], lambda net, x: net.ScatterND(x, [[2], [-3]], net.Slice(x, [0], [2]))),
    ],
)
def test_forms_that_onnxs_own_cases_lack(shape, build):
    net = Sketch()
    assert_like_runtime(net.model(build(net, net.input("x", shape))))


@pytest.mark.system
def test_mobilenet_v4_is_one_region_that_costs_what_an_nhwc_tflite_model_does(shared_data):
    model = onnx.load(shared_data / "models" / "mobilenet_v4_small_qdq.onnx")
    graph, (image,) = assert_each_layer_is_within_a_step(model), sample(model).values()
    program = byoc.compile(graph, "npu")
    program.verify(image)
    assert [stage.target.name for stage in program.stages] == ["cpu", "npu", "cpu"]
    assert list(placement(program).values()).count("cpu") == 2
    # The same layers from a .tflite file, whose input needs no transpose.
    _, transpose, *rest = graph.nodes
    assert transpose.op is ops.transpose
    nhwc = byoc.tflite.parse_model(serialize_model(byoc.Graph(transpose.outputs, tuple(rest), graph.outputs)))
    peer = byoc.compile(nhwc, "npu")
    peer.run(np.zeros(nhwc.inputs[0].shape, np.int8))
    assert program.profile.cycles <= 1.03 * peer.profile.cycles


@pytest.mark.system
def test_float_mobilenet_v4_agrees_with_onnx_runtime(shared_data):
    path = shared_data / "models" / "mobilenet_v4_small.onnx"
    inputs = sample(model := onnx.load(path))
    assert_same(byoc.compile(byoc.load(path)).run(**inputs)[0], runtime_outputs(model, inputs)[0])


@pytest.mark.system
@pytest.mark.hub
@pytest.mark.parametrize(("file", "tolerance"), [("model.onnx", 1e-4), ("model_quantized.onnx", 0.2)])
def test_minilm_agrees_with_onnx_runtime(file, tolerance):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")
    words = np.random.default_rng(0).integers(1000, 20000, (2, 24))
    mask = (np.arange(24) < [[24], [15]]).astype(np.int64)
    inputs = {"input_ids": words, "attention_mask": mask, "token_type_ids": 0 * words}
    (got,) = byoc.compile(byoc.load(path, shapes={"input_ids": (2, 24)})).run(**inputs)
    (expected,) = runtime_outputs(onnx.load(path), inputs)
    # In the quantized model, a float's last bit can tip a rounding, and later layers spread that step.
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance)
    assert np.vdot(got, expected) > 0.9995 * np.linalg.norm(got) * np.linalg.norm(expected)
