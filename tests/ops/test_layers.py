"""The meaning of each whole operator, against LiteRT's reference kernels."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import byoc
from byoc import ops
from byoc.errors import GraphError
from byoc.ir import Quantization
from byoc.ops import layers
from byoc.tflite import serialize_model
from tests.support import Network, random_inputs
from tests.support.litert import assert_like_litert, litert_outputs

networks = st.builds(
    Network, st.sampled_from(["uint8", "int8", "int16", "float32"]), st.integers(0, 999), st.booleans()
)
activations = st.sampled_from(["none", "relu", "relu6", "relu_n1_to_1"])
paddings = st.sampled_from(["same", "valid"])
channels = st.sampled_from([1, 2, 3, 7, 16, 33])


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


windows = st.fixed_dictionaries({"stride": pairs(1, 3), "padding": paddings, "activation": activations})


@given(networks, pairs(9, 14), channels, channels, pairs(1, 4), pairs(1, 2), windows, st.booleans())
def test_convolution(net, image, inputs, outputs, size, dilation, window, bias):
    data = net.data(2, *image, inputs)
    assert_like_litert(net.build(net.conv(data, outputs, size, dilation=dilation, bias=bias, **window)))


@given(networks, pairs(9, 14), channels, st.integers(1, 3), pairs(1, 4), pairs(1, 2), windows)
def test_depthwise(net, image, inputs, multiplier, size, dilation, window):
    data = net.data(2, *image, inputs)
    assert_like_litert(
        net.build(net.depthwise(data, size, multiplier=multiplier, dilation=dilation, **window))
    )


@given(networks, channels, channels, activations, st.booleans(), st.booleans())
def test_fully_connected(net, inputs, units, activation, bias, keep_dims):
    result = net.dense(net.data(5, 40, inputs), units, bias=bias, activation=activation, keep_dims=keep_dims)
    assert_like_litert(net.build(result))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("divisor", [2, 6, 10, 12, 14, 22, 26, 38])
def test_fully_connected_rounds_exact_ties_away_from_zero(dtype, divisor):
    net, zero = Network(dtype), 128 if dtype == "uint8" else 0
    data = net.input("x", (256, 1), dtype, Quantization(1, zero))
    weights = net.constant(np.array([[zero + 1], [zero + 3]], dtype), Quantization(1, zero))
    result = layers.fully_connected(data, weights, output=Quantization(divisor, zero))
    assert_like_litert(net.build(result), [np.arange(256).astype(dtype).reshape(256, 1)])


@given(networks, st.sampled_from([(2, 9, 9, 7), (7,), (2, 1, 9, 1), ()]), activations, st.booleans())
def test_add(net, shape, activation, swap):
    operands = [net.data(2, 9, 9, 7), net.data(*shape)]
    assert_like_litert(net.build(net.add(*operands[:: -1 if swap else 1], activation=activation)))


@given(networks, st.sampled_from([layers.average_pool, layers.max_pool]), pairs(5, 9), pairs(1, 5), windows)
def test_pools(net, pool, image, size, window):
    assert_like_litert(net.build(pool(net.data(2, *image, 5), size=size, **window)))


@given(networks, pairs(1, 9), st.sets(st.integers(0, 3), min_size=1), st.booleans(), st.booleans())
def test_mean(net, image, axes, keepdims, same_scale):
    data = net.data(2, *image, 30)
    attrs = {"axes": tuple(axes), "keepdims": keepdims}
    result = layers.mean(data, output=data.type.quant, **attrs) if same_scale else net.mean(data, **attrs)
    assert_like_litert(net.build(result))


@given(networks, st.tuples(*[pairs(0, 2)] * 4))
def test_pad_and_reshape(net, widths):
    assert_like_litert(net.build(ops.reshape(layers.pad(net.data(1, 3, 4, 2), widths=widths), shape=(1, -1))))


@given(networks, st.sampled_from([1, 2, 10, 200]), st.sampled_from([0.004, 0.05, 0.3, 4]), st.floats(0.25, 2))
def test_softmax(net, classes, scale, beta):
    assume(net.dtype != np.int16 or scale * beta < 5)  # LiteRT wraps there; see test_special_values.py.
    data = net.input("logits", (50, classes), net.dtype, net.quant(scale))
    assert_like_litert(net.build(net.softmax(data, beta=beta)))


@given(networks, st.sampled_from(["uint8", "int8"]), st.sampled_from([0.01, 0.05, 0.2]))
def test_quantize(net, dtype, scale):
    assume((net.dtype, dtype) != ("int16", "uint8"))
    assert_like_litert(
        net.build(layers.quantize(net.data(40, 50), dtype=dtype, output=net.quant(scale, dtype)))
    )


def test_quantize_rounds_ties_away_from_zero():
    net = Network("float32")
    result = layers.quantize(net.data(64), dtype="int8", output=Quantization(0.5, 3))
    assert_like_litert(net.build(result), [np.arange(-32, 32, dtype=np.float32) / 4])


@given(networks)
def test_dequantize_and_the_change_of_sign(net):
    assume(net.dtype.itemsize == 1)
    data = net.data(1000)
    assert_like_litert(net.build(layers.dequantize(data), net.flip_sign(data)))


@pytest.mark.parametrize(("multiplier", "stride"), [(1, 1), (1, 2), (2, 1)])
def test_float_depthwise_equals_litert_to_the_last_bit(multiplier, stride):
    """Dynamic-range models quantize its results, so a last bit can become a whole step."""
    net = Network("float32")
    graph = net.build(net.depthwise(net.data(1, 9, 8, 19), multiplier=multiplier, stride=stride))
    inputs = random_inputs(graph)
    (expected,) = litert_outputs(serialize_model(graph), inputs)
    np.testing.assert_array_equal(byoc.interpret(graph, *inputs)[0], expected)
    np.testing.assert_array_equal(byoc.compile(graph).run(*inputs)[0], expected)


def test_an_operand_given_by_name_is_refused_rather_than_lost():
    data = Network("float32").data(1, 2)
    with pytest.raises(GraphError, match="bias is an operand, so it is given by position"):
        layers.fully_connected(data, np.ones((3, 2), np.float32), bias=np.ones(3, np.float32))
