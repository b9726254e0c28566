import numpy as np
import pytest

from byoc import ops
from byoc.errors import TargetError
from byoc.pattern import Pattern, Reject, constant, either, find_matches, op, optional, value

BIASED = optional(
    ops.bias_add, op(ops.dense, value("data"), constant("weights"), name="sums"), constant("bias")
)
LAYER = Pattern("layer", optional(ops.clamp, BIASED))


def dense_chain(bias=True, clamp=True):
    builder = ops.Builder()
    tensors = [ops.dense(builder.input("x", (1, 2)), np.ones((3, 2), "f4"))]
    if bias:
        tensors.append(ops.bias_add(tensors[-1], np.ones(3, "f4")))
    if clamp:
        tensors.append(ops.clamp(tensors[-1], minimum=0))
    return builder, tensors


def matched(graph, *patterns):
    return [[node.op.name for node in match.nodes] for match in find_matches(graph, patterns)]


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("clamp", [False, True])
def test_optional_nodes_are_taken_when_they_are_there(bias, clamp):
    builder, tensors = dense_chain(bias, clamp)
    graph = builder.build(tensors[-1])
    (match,) = find_matches(graph, [LAYER])
    assert match.nodes == graph.nodes
    assert ("bias" in match, match.find(ops.clamp) is not None) == (bias, clamp)
    assert match["data"] is graph.inputs[0]
    assert match.node("sums") is match.node(ops.dense) is graph.nodes[0]


def test_a_match_stops_at_a_value_that_is_needed_elsewhere():
    builder, (_, biased, clamped) = dense_chain()
    reasons = []
    matches = find_matches(
        builder.build(clamped + biased), [LAYER], declined=lambda _, why: reasons.append(why)
    )
    assert [match.output for match in matches] == [biased.value]
    assert reasons == [Reject('the result of bias_add is also needed outside pattern "layer"')]


def test_a_graph_output_inside_a_match_escapes_too():
    builder, (sums, _, clamped) = dense_chain()
    assert matched(builder.build(clamped, sums), LAYER) == [["dense"]]


def test_a_declined_match_gives_way_to_a_shorter_one():
    builder, tensors = dense_chain()
    picky = Pattern(
        "picky", LAYER.shape, lambda match: Reject("no clamps") if match.find(ops.clamp) else None
    )
    assert matched(builder.build(tensors[-1]), picky) == [["dense", "bias_add"]]


def test_the_first_pattern_wins_an_overlap():
    builder, tensors = dense_chain()
    graph, bias = builder.build(tensors[-1]), Pattern("bias", op(ops.bias_add))
    assert matched(graph, bias, LAYER) == [["dense"], ["bias_add"]]
    assert matched(graph, LAYER, bias) == [["dense", "bias_add", "clamp"]]


def test_constants_alternatives_and_commutative_operands():
    builder = ops.Builder()
    x = builder.input("x", (3,))
    graph = builder.build(2 + x, x + x, x - 2, 2 - x)
    shape = either(op(ops.add, value("x"), constant()), op(ops.subtract, value("x"), constant()))
    matches = find_matches(graph, [Pattern("offset", shape)])
    assert [match.output for match in matches] == [graph.outputs[0], graph.outputs[2]]
    assert all(match["x"] is x.value for match in matches)


def test_a_repeated_name_means_one_value():
    builder = ops.Builder()
    x, y = builder.input("x", (3,)), builder.input("y", (3,))
    graph = builder.build(x * y, y * y)
    (match,) = find_matches(graph, [Pattern("square", op(ops.multiply, value("a"), value("a")))])
    assert match.output is graph.outputs[1]


def test_an_ellipsis_leaves_the_other_operands_open():
    builder, tensors = dense_chain(clamp=False)
    graph = builder.build(tensors[-1])
    assert matched(graph, Pattern("open", op(ops.bias_add, op(ops.dense), ...))) == [["dense", "bias_add"]]
    assert matched(graph, Pattern("closed", op(ops.bias_add, op(ops.dense)))) == []


def test_mistakes_in_patterns_are_named():
    with pytest.raises(TargetError, match=r"op takes an operator of byoc\.ops"):
        op("add", value())
    builder, tensors = dense_chain()
    with pytest.raises(TargetError, match='check of pattern "p" returned False'):
        find_matches(builder.build(tensors[-1]), [Pattern("p", op(ops.dense), lambda match: False)])
