"""A model's operators are offered whole, and then as their parts."""

import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.backend import Pattern, Reject, constant, op, value
from byoc.ops import layers
from tests.support import Network, assert_same, placement, random_inputs, run_like_interpreter
from tests.support.targets import python_target


def attention(dtype="int8"):
    net = Network(dtype)
    queries, keys = net.data(2, 5, 8), net.data(2, 6, 8)
    scores = layers.batch_matmul(queries, keys, transpose_right=True, output=net.quant(), name="scores")
    return net.build(layers.multiply(scores, net.data(6), output=net.quant(), name="scaled"))


def rows(program):
    return [(row.name, row.op, row.target, row.macs) for row in program.placement]


def test_a_pattern_takes_a_whole_operator_with_its_macs(tmp_path):
    target = python_target("whole", layers.batch_matmul)()
    program = run_like_interpreter(attention(), [target])
    assert rows(program) == [
        ("scores", "layers.batch_matmul", "whole", 2 * 5 * 6 * 8),
        ("scaled", "quantized_multiply+requantize", "cpu", 0),
    ]
    inputs = random_inputs(program.graph)
    program.save(tmp_path / "saved")
    again = byoc.load_program(tmp_path / "saved", [target])
    assert rows(again) == rows(program)
    assert_same(again.verify(*inputs).outputs[0], program.run(*inputs)[0])


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_products_of_two_activations_reach_a_target_as_stored_values(dtype):
    graph, seen = attention(dtype), []

    def note(match):
        seen.append((match["left"].dtype, match["right"].dtype, match.root.attrs["zero_points"]))

    products = op((ops.quantized_matmul, ops.quantized_multiply), value("left"), value("right"))
    program = run_like_interpreter(graph, [python_target("parts", Pattern("products", products, note))()])
    assert placement(program) == {"scores": "parts+cpu", "scaled": "parts+cpu"}
    assert (
        np.dtype(dtype),
        np.dtype(dtype),
        tuple(x.type.quant.zero_point for x in graph.inputs[:2]),
    ) in seen


def test_what_is_declined_whole_is_split_as_if_it_had_not_been_offered():
    net = Network("int8")
    padded = layers.pad(net.data(1, 6, 6, 3), widths=((0, 0), (1, 1), (1, 1), (0, 0)))
    graph = net.build(net.conv(padded, 4, 3))
    picky = Pattern("conv", op(layers.convolution, value(), constant(), ...), lambda _: Reject("too small"))
    program = run_like_interpreter(graph, [python_target("whole", picky)()])
    assert [row.op for row in program.placement] == [row.op for row in byoc.explain(graph)]
    assert [(row.op, row.reason) for row in program.placement] == [
        ("conv2d+bias_add+requantize", "whole: too small")
    ]
