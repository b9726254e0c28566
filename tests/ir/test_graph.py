from dataclasses import replace

import numpy as np
import pytest

from byoc import ops
from byoc.errors import GraphError
from byoc.ir import Quantization, TensorType, Value, verify


@pytest.fixture
def graph():
    builder = ops.Builder()
    x = builder.input("x", (2, 3), "int32")
    with builder.layer("biased"):
        y = ops.clamp(ops.bias_add(x, np.int32([1, 2, 3])), minimum=0, maximum=9)
    return builder.build(ops.reshape(y, shape=(-1,), name="flat"))


def test_text_form(graph):
    assert str(graph).splitlines() == [
        "graph(%x: int32 [2, 3]):",
        "  %0: int32 [3] = constant [1, 2, 3]",
        "  %1: int32 [2, 3] = bias_add(%x, %0) in biased",
        "  %2: int32 [2, 3] = clamp(%1, minimum=0, maximum=9) in biased",
        "  %flat: int32 [6] = reshape(%2, shape=(6,))",
        "  return %flat",
    ]


def test_text_form_escapes_names_and_tells_equal_ones_apart():
    builder = ops.Builder()
    left, right = (builder.input("a\x1b[2J", (), "uint8", Quantization(0.5, 3)) for _ in range(2))
    first_line = str(builder.build(left + right)).splitlines()[0]
    declared = "uint8 [] {scale=0.5 zero=3}"
    assert first_line == f'graph(%"a\\u001b[2J": {declared}, %"a\\u001b[2J"#1: {declared}):'


def test_verifier_shows_a_use_before_its_definition_on_the_graph(graph):
    with pytest.raises(GraphError, match=r'layer "flat"[\s\S]*= reshape\(.*\n  \^ reads "" before anything'):
        verify(replace(graph, nodes=graph.nodes[::-1]))


def test_verifier_refuses_a_second_definition(graph):
    with pytest.raises(GraphError, match='defines "flat" a second time'):
        verify(replace(graph, nodes=(*graph.nodes, graph.nodes[-1])))


def test_verifier_refuses_a_type_that_the_rule_does_not_give(graph):
    wrong = replace(graph.nodes[-1], outputs=(Value(TensorType("int8", [6])),))
    with pytest.raises(GraphError, match=r"gives int32 \[6\], not int8 \[6\]"):
        verify(replace(graph, nodes=(*graph.nodes[:-1], wrong), outputs=wrong.outputs))


def test_verifier_refuses_an_output_that_nothing_computes(graph):
    with pytest.raises(GraphError, match='nothing computes the output "flat"'):
        verify(replace(graph, nodes=graph.nodes[:-1]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: TensorType("complex64", [1]), "not an element type"),
        (lambda: TensorType("int8", [-1, 3]), "cannot be negative"),
        (lambda: TensorType("int8", [1.5]), "shape of integers"),
        (lambda: TensorType("int8", [2], Quantization(1, 200)), "zero point 200 does not fit int8"),
        (lambda: TensorType("int8", [2], Quantization([1, 2, 3], axis=0)), r"do not fit the shape \[2\]"),
        (lambda: TensorType("float32", [2], Quantization(1)), "only integers"),
        (lambda: Quantization(0), "positive and finite"),
        (lambda: Quantization(np.nan), "positive and finite"),
        (lambda: Quantization([1, 2]), "need an axis"),
    ],
)
def test_bad_types_are_refused(make, message):
    with pytest.raises(GraphError, match=message):
        make()
