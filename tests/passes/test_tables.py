"""Chains of functions of one value become one table, and give what they gave before."""

import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.ops import layers
from byoc.passes import apply_passes
from tests.support import Network, assert_same


def number(net, value):
    return net.constant(np.array(value, net.dtype), net.quant())


def silu(net, x):
    return layers.multiply(x, layers.logistic(x, output=net.probability()), output=net.quant())


def hard_swish_in_parts(net, x):
    gated = layers.multiply(x, net.add(x, number(net, 100), activation="relu6"), output=net.quant(0.2))
    return layers.multiply(gated, number(net, 40), output=net.quant(0.5))


def in_floats(net, x):
    real = layers.dequantize(x)
    return layers.quantize(layers.gelu(real) / ops.exp(real), dtype=net.dtype, output=net.quant())


def operators_after_passes(net, *outputs):
    """Also asserts that no result changes, for any byte."""
    graph = net.build(*outputs)
    folded, inputs = apply_passes(graph), [np.arange(256).astype(net.dtype)] * len(graph.inputs)
    for got, expected in zip(byoc.interpret(folded, *inputs), byoc.interpret(graph, *inputs), strict=True):
        assert_same(got, expected)
    return [node.op for node in folded.nodes]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    "chain", [silu, hard_swish_in_parts, in_floats, lambda net, x: silu(net, silu(net, x))]
)
def test_a_chain_becomes_one_lookup(chain, dtype):
    net = Network(dtype)
    assert operators_after_passes(net, chain(net, net.data(256))) == [ops.lookup]


@pytest.mark.parametrize("layer", [layers.subtract, layers.squared_difference, layers.prelu])
def test_a_whole_operator_joins_the_chain_before_it(layer):
    net = Network()
    gate = layers.logistic(net.data(256), output=net.probability())
    centred = layer(gate, number(net, 10), output=net.quant())
    assert operators_after_passes(net, layer(centred, number(net, -7), output=net.quant())) == [ops.lookup]


def test_a_value_that_is_also_an_output_ends_a_chain():
    net = Network()
    first = silu(net, net.data(256))
    assert operators_after_passes(net, first, silu(net, first)) == [ops.lookup, ops.lookup]


def test_a_function_of_two_tensors_stays():
    net = Network()
    gate = layers.logistic(net.data(256), output=net.probability())
    assert ops.quantized_multiply in operators_after_passes(
        net, layers.multiply(net.data(256), gate, output=net.quant())
    )


def test_a_chain_that_only_scales_and_shifts_stays():
    net = Network()
    shifted = net.add(net.add(net.data(256), number(net, 3)), number(net, 5))
    assert operators_after_passes(net, shifted) == [ops.quantized_add, ops.requantize] * 2
