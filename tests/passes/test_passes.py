import numpy as np
import pytest

import byoc
from byoc import ops, passes
from byoc.errors import GraphError
from byoc.ir import Graph
from byoc.ops import layers
from byoc.pattern import Pattern, constant, op, value
from tests.support import Network, assert_same, random_array, random_inputs


def after(graph, *steps):
    """The graph after some passes, once it is known to compute the same."""
    result, inputs = passes.apply_passes(graph, steps or passes.DEFAULT_PASSES), random_inputs(graph)
    for got, expected in zip(byoc.interpret(result, *inputs), byoc.interpret(graph, *inputs), strict=True):
        assert_same(got, expected)
    assert result.output_names == graph.output_names
    return result


def body(graph):
    return [line.strip() for line in str(graph).splitlines()[1:]]


def operators(graph):
    return [node.op.name for node in graph.nodes]


def test_a_convolution_splits_in_three_that_keep_its_layer():
    net = Network()
    graph = net.build(net.conv(net.data(1, 4, 4, 3), 8, 3, activation="relu", name="conv"))
    split = after(graph, passes.split_operators)
    assert [(node.op.name, node.layer) for node in split.nodes] == [
        ("conv2d", "conv"),
        ("bias_add", "conv"),
        ("requantize", "conv"),
    ]
    assert split.outputs == graph.outputs


def test_constants_fold_and_dead_code_goes():
    builder = ops.Builder()
    x, two = builder.input("x", (2,), "int32"), builder.constant(np.int32([2, 3]))
    ops.negate(x, name="unused")
    graph = builder.build(ops.add(x, ops.multiply(two, two, name="square"), name="y"))
    assert body(after(graph, passes.fold_constants, passes.remove_dead_code)) == [
        "%square: int32 [2] = constant [4, 9]",
        "%y: int32 [2] = add(%x, %square)",
        "return %y",
    ]


def test_a_constant_that_would_swell_the_program_is_not_folded():
    builder = ops.Builder()
    assert operators(passes.fold_constants(builder.build(builder.fill((4096, 4096), 1)))) == ["fill"]


def test_two_layers_that_scale_one_sum_each_keep_their_own():
    net = Network()
    data = net.data(1, 2, 2, 3)
    assert operators(after(net.build(net.mean(data), net.mean(data)))) == ["reduce_sum", "requantize"] * 2


def test_equal_constants_and_common_nodes_merge():
    builder = ops.Builder()
    x = builder.input("x", (2,))
    graph = builder.build(ops.subtract(ops.add(x, 1, name="a"), ops.add(x, 1, name="b"), name="y"))
    assert body(after(graph, passes.merge_constants, passes.merge_common_nodes)) == [
        "%0: float32 [] = constant 1.0",
        "%a: float32 [2] = add(%x, %0)",
        "%y: float32 [2] = subtract(%a, %a)",
        "return %y",
    ]


def test_values_that_only_compare_equal_stay_apart():
    builder = ops.Builder()
    x = builder.input("x", (2,))
    pads = [ops.pad(x, widths=[(1, 0)], value=zero) for zero in (0.0, -0.0)]
    graph = after(builder.build(x * 0.0, x * -0.0, *pads, x + np.zeros(1, "f4")))
    assert (len(graph.nodes), len(graph.constants)) == (5, 3)


def test_a_transposed_constant_weight_is_transposed_once():
    builder, weights = ops.Builder(), np.float32([[1, 2], [3, 4], [5, 6]])
    x = builder.input("x", (1, 3))
    graph = after(builder.build(ops.dense(x, ops.transpose(builder.constant(weights))), x @ weights))
    assert operators(graph) == ["dense"]
    assert_same(graph.constants[0].array, weights.T)


@pytest.mark.parametrize("transpose_left", [False, True])
@pytest.mark.parametrize("transpose_right", [False, True])
def test_a_matmul_by_a_constant_becomes_dense(transpose_left, transpose_right):
    builder, weights = ops.Builder(), np.arange(9, dtype="f4").reshape(3, 3)
    x = builder.input("x", (2, 3, 3))
    product = ops.matmul(x, weights, transpose_left=transpose_left, transpose_right=transpose_right)
    assert operators(after(builder.build(product + np.float32([1, 2, 3]))))[-2:] == ["dense", "bias_add"]


def normalized(data, axis=-1):
    statistics = np.random.default_rng(1).uniform(0.5, 2, (4, data.shape[axis])).astype("f4")
    return ops.batch_norm(data, *statistics, epsilon=1e-3, axis=axis)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    ("product", "shape"),
    [(ops.conv2d, (6, 3, 3, 3)), (ops.depthwise_conv2d, (1, 3, 3, 6)), (ops.dense, (6, 3))],
)
def test_batch_norm_folds_into_the_layer_before_it(product, shape, bias):
    builder, rng = ops.Builder(), np.random.default_rng(0)
    sums = product(builder.input("x", (1, 5, 5, 3)), random_array(rng, "f4", shape))
    graph = builder.build(normalized(sums + random_array(rng, "f4", 6) if bias else sums))
    assert operators(after(graph)) == [product.name, "bias_add"]


def test_batch_norm_folds_in_nchw():
    builder = ops.Builder()
    sums = ops.conv2d_nchw(
        builder.input("x", (1, 3, 5, 5)), random_array(np.random.default_rng(0), "f4", (6, 3, 3, 3))
    )
    assert operators(after(builder.build(normalized(sums, axis=1)))) == ["conv2d_nchw", "add"]


def test_batch_norm_stays_on_another_axis_or_a_shared_result():
    builder = ops.Builder()
    x = builder.input("x", (1, 4, 4, 4))
    first, second = (ops.conv2d(x, np.full((4, 1, 1, 4), weight, "f4")) for weight in (1, 2))
    graph = builder.build(normalized(first, axis=1), normalized(second), second)
    assert operators(after(graph)).count("batch_norm") == 2


@pytest.mark.parametrize("dtype", ["uint8", "int8", "float32"])
def test_pads_fold_into_each_convolution_that_reads_them(dtype):
    net = Network(dtype)
    padded = layers.pad(net.data(1, 6, 6, 3), widths=[(0, 0), (1, 4), (0, 1), (0, 0)])
    graph = after(net.build(net.conv(padded, 4, 3, stride=2, padding="valid"), net.depthwise(padded)))
    assert [node.attrs["padding"] for node in graph.nodes if node.macs] == [
        ((1, 4), (0, 1)),
        ((2, 5), (1, 2)),
    ]
    assert "pad" not in operators(graph)


@pytest.mark.parametrize(("channels", "fill"), [((0, 1), 0), ((0, 0), 1)])
def test_other_pads_stay(channels, fill):
    net = Network("float32")
    padded = ops.pad(net.data(1, 6, 6, 3), widths=[(0, 0), (1, 1), (1, 1), channels], value=fill)
    assert "pad" in operators(after(net.build(net.conv(padded, 4, 3))))


def test_a_users_rule_runs_among_the_passes():
    def multiply_by_inverse(graph):
        pattern = Pattern("division", op(ops.divide, value("x"), constant("by")))
        return passes.rewrite(
            graph, passes.Rule(pattern, lambda match, tensors: tensors["x"] * (1 / tensors["by"]))
        )

    builder = ops.Builder()
    graph = builder.build(ops.divide(builder.input("x", (2,)), 4, name="y"))
    steps = dict(passes.run_passes(graph, [multiply_by_inverse, passes.fold_constants]))
    assert operators(steps["multiply_by_inverse"]) == ["divide", "multiply"]
    assert body(steps["fold_constants"]) == [
        "%0: float32 [] = constant 0.25",
        "%y: float32 [2] = multiply(%x, %0)",
        "return %y",
    ]
    assert byoc.explain(graph, passes=[multiply_by_inverse, *passes.DEFAULT_PASSES])[0].op == "multiply"


def test_a_pass_that_breaks_the_graph_is_named():
    def drop_all(graph):
        return Graph(graph.inputs, (), graph.outputs)

    with pytest.raises(GraphError, match='pass drop_all: nothing computes the output "softmax"'):
        passes.apply_passes(Network().small_mobilenet(), [drop_all])
