"""Every operator in every type that its row lists, against LiteRT's reference kernels."""

import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.errors import InputError
from byoc.ir import Quantization
from byoc.ops import layers
from byoc.tflite import parse_model, serialize_model
from byoc.tflite.operators import ROWS
from tests.support import Network, random_array, run_like_interpreter
from tests.support.litert import assert_like_litert, litert_outputs
from tests.tflite import operator_table
from tests.tflite.cases import build

EVERY_USE = [(code, dtype.name) for code, row in ROWS.items() for dtype in row.op.types]
LITERT_LACKS = {
    "ARG_MAX": ("int16", "int64"),
    "ARG_MIN": ("int16", "int64"),
    "DEPTH_TO_SPACE": ("int16", "bool"),
    "PACK": ("bool",),
    "SPACE_TO_DEPTH": ("int16", "bool"),
    "SPLIT": ("bool",),
    "SPLIT_V": ("bool",),
    "UNPACK": ("int64",),
}
"""These only compare or move values, so the other types show what they mean."""


def checked_cpu():
    return [byoc.target("cpu", checked_memory=True, threads=1)]


@pytest.mark.parametrize(
    ("code", "dtype"), [use for use in EVERY_USE if use[1] not in LITERT_LACKS.get(use[0], ())]
)
def test_meaning(code, dtype):
    for seed in range(8):
        assert_like_litert(*build(code, dtype, seed))


@pytest.mark.parametrize(("code", "dtype"), EVERY_USE)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.system) for seed in (1, 2))])
def test_compiled(code, dtype, seed):
    graph, arrays = build(code, dtype, seed + EVERY_USE.index((code, dtype)))
    run_like_interpreter(parse_model(serialize_model(graph)), checked_cpu(), arrays)


@pytest.mark.system
def test_the_manuals_table_is_up_to_date():
    assert operator_table.PAGE.read_text() == operator_table.page(), (
        "run python -m tests.tflite.operator_table"
    )


def dynamic_range(kind, per_channel, asymmetric, seed):
    net = Network("float32", seed)
    shape = {"conv": (7, 3, 3, 5), "depthwise": (1, 3, 3, 5), "dense": (7, 5), "matmul": (5, 7)}[
        kind.split("_")[-1]
    ]
    axis = 3 if kind == "depthwise" else 0
    quant = Quantization(net.scale(0.01, shape[axis] if per_channel else 1), axis=axis)
    weights = net.constant(net.rng.integers(-127, 128, shape, np.int8), quant)
    data, bias = net.data(2, 6, 6, 5), random_array(net.rng, "float32", shape[axis])
    if kind == "matmul":
        # With two batch axes, LiteRT takes the scales of the wrong rows.
        data_in_rank_3 = ops.reshape(data, shape=(12, 6, 5))
        return net.build(layers.batch_matmul(data_in_rank_3, weights, asymmetric=asymmetric))
    if kind == "dense":
        return net.build(
            layers.fully_connected(data, weights, bias, asymmetric=asymmetric, activation="relu")
        )
    if kind == "transposed_conv":
        attrs = {"shape": (2, 12, 12, 7), "stride": (2, 2), "padding": "same"}
        return net.build(layers.transposed_convolution(data, weights, bias, **attrs))
    layer = layers.depthwise if kind == "depthwise" else layers.convolution
    return net.build(layer(data, weights, bias, padding="same", activation="relu"))


@pytest.mark.parametrize(
    ("kind", "per_channel", "asymmetric"),
    [
        ("conv", False, False),
        ("conv", True, True),
        ("depthwise", True, True),
        ("transposed_conv", True, True),
        *(
            ("dense", per_channel, asymmetric)
            for per_channel in (False, True)
            for asymmetric in (False, True)
        ),
        ("matmul", False, False),
        ("matmul", False, True),
    ],
)
def test_float_data_with_int8_weights(kind, per_channel, asymmetric):
    for seed in range(4):
        assert_like_litert(graph := dynamic_range(kind, per_channel, asymmetric, seed), seed=seed)
    assert_like_litert(graph, [np.zeros((2, 6, 6, 5), np.float32)])
    run_like_interpreter(graph, checked_cpu())


@pytest.mark.parametrize("layer", [layers.convolution, layers.fully_connected, layers.transposed_convolution])
def test_int16_data_with_an_int32_bias(layer):
    net = Network("int16")
    shape = (7, 5) if layer is layers.fully_connected else (7, 3, 3, 5)
    weights = net.constant(
        net.rng.integers(-127, 128, shape, np.int8), Quantization(net.scale(0.002, 7), axis=0)
    )
    attrs = {"shape": (1, 22, 22, 7)} if layer is layers.transposed_convolution else {}
    bias = net.rng.integers(-(10**6), 10**6, 7, np.int32)
    graph = net.build(layer(net.data(1, 20, 20, 5), weights, bias, output=net.quant(), **attrs))
    assert_like_litert(graph)
    run_like_interpreter(graph, checked_cpu())


def test_float16_and_per_channel_weights_are_widened_once():
    net = Network("float32")
    halves = layers.dequantize(net.constant(random_array(net.rng, "float16", (70, 40))))
    quant = Quantization(net.scale(0.01, 3), axis=0)
    bytes_ = layers.dequantize(net.constant(random_array(net.rng, "int8", (3, 70)), quant))
    graph = net.build(layers.fully_connected(layers.fully_connected(net.data(2, 40), halves), bytes_))
    assert_like_litert(graph)
    program = run_like_interpreter(parse_model(serialize_model(graph)))
    assert [node.op.name for node in program.graph.nodes] == ["dense", "clamp"] * 2


@pytest.mark.parametrize("exponent", [29, 30, 31, 33, 101])
def test_a_product_with_a_vanishing_scale_wraps_as_in_litert(exponent):
    net = Network("uint8")
    left, right = (
        net.input("a", (99, 1), "uint8", Quantization(1)),
        net.input("b", (99,), "uint8", Quantization(1, 9)),
    )
    graph = net.build(layers.multiply(left, right, output=Quantization(0.77 / 2.0**exponent, 100)))
    assert_like_litert(graph)
    run_like_interpreter(graph)


def test_a_small_quotient_is_zero_where_litert_gives_junk():
    net = Network("int8")
    left, right = (net.input(name, (3,), "int8", Quantization(0.05)) for name in "ab")
    graph = net.build(layers.divide(left, right, output=Quantization(1 / 16)))
    arrays = [np.array([0, 1, 64], np.int8), np.array([100, 100, 32], np.int8)]
    assert byoc.interpret(graph, *arrays)[0].tolist() == [0, 0, 32]
    assert litert_outputs(serialize_model(graph), arrays)[0][2] == 32


@pytest.mark.parametrize(("size", "stride"), [(1, 2), (2, 2), (3, 2), (4, 2), (5, 3), (3, 1)])
def test_a_transposed_convolution_spends_no_products_between_pixels(size, stride):
    net, shape = Network("int8"), (1, 8 * stride, 8 * stride, 7)
    window = {"stride": (stride, stride), "padding": "same"}
    graph = net.build(net.transposed(net.data(1, 8, 8, 5), shape, (size, size), **window))
    assert sum(row.macs for row in byoc.explain(graph)) == graph.nodes[0].macs == 8 * 8 * 5 * size * size * 7


@pytest.mark.parametrize("index", [4, -1, 2**32])
@pytest.mark.parametrize("layer", ["gather", "batched", "gather_nd"])
def test_each_index_is_checked_against_its_own_axis(layer, index):
    net = Network("float32")
    data, indices = net.data(3, 4, 2), net.input("at", (3, 2), "int64")
    gathered = (
        layers.gather_nd(data, indices)
        if layer == "gather_nd"
        else layers.gather(data, indices, axis=1, batch_dims=int(layer == "batched"))
    )
    program = byoc.compile(net.build(gathered))
    with pytest.raises(InputError, match=f"index {index}, outside 0 to 3"):
        program.run(np.zeros((3, 4, 2), np.float32), np.array([[0, index], [0, 0], [0, 0]]))
