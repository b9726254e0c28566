"""Unusual forms of operators that LiteRT runs."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType

import byoc
from byoc.errors import ModelError
from byoc.ir import Quantization
from byoc.ops import layers
from byoc.tflite import parse_model, serialize_model
from tests.support import Network, assert_same, random_array, random_inputs
from tests.support.litert import assert_runs_like_litert, edited, litert_outputs
from tests.tflite.cases import build


def operator(model):
    return model.subgraphs[0].operators[0]


def operand(model, index):
    return model.subgraphs[0].tensors[operator(model).inputs[index]]


def with_bias(code, dtype):
    """The file of a layer that has a bias, and its inputs."""
    cases = (build(code, dtype, seed) for seed in range(20))
    graph, arrays = next(each for each in cases if len(each[0].nodes[0].inputs) == 3)
    return serialize_model(graph), arrays


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("code", ["DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"])
def test_a_zero_point_of_int8_weights_counts_only_where_it_does_in_litert(code, per_channel, dtype):
    def shift(model):
        for quant in (operand(model, at).quantization for at in (1, -1) if not per_channel):
            quant.scale, quant.zeroPoint = quant.scale[:1], [0]
        quant = operand(model, 1).quantization
        quant.zeroPoint = np.arange(len(quant.scale)) + 5

    content, arrays = with_bias(code, dtype)
    assert_runs_like_litert(edited(content, shift), arrays)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8", "int16"])
@pytest.mark.parametrize("code", ["CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"])
def test_a_bias_may_have_more_axes(code, dtype):
    def widen(model):
        bias = operand(model, -1)
        bias.shape = [1, *bias.shape]
        if bias.quantization:
            bias.quantization.quantizedDimension = 1

    content, arrays = with_bias(code, dtype)
    assert_runs_like_litert(edited(content, widen), arrays)


@pytest.mark.parametrize("bias_type", [schema.TensorType.INT32, schema.TensorType.INT64])
@pytest.mark.parametrize("code", ["FULLY_CONNECTED", "TRANSPOSE_CONV"])
def test_the_type_of_an_absent_bias_sets_the_rounding(code, bias_type):
    def drop(model):
        operator(model).inputs = operator(model).inputs[:-1]
        operator(model).builtinOptions.quantizedBiasType = bias_type

    content, arrays = with_bias(code, "int16")
    assert_runs_like_litert(edited(content, drop), arrays)


def drop_options(model):
    operator(model).builtinOptions, operator(model).builtinOptionsType = None, 0


@pytest.mark.parametrize("layer", [layers.add, layers.subtract])
def test_int16_sums_without_options_take_the_general_path(layer):
    net = Network("int16")
    left, right = (
        net.input(name, (999,), "int16", Quantization(scale)) for name, scale in (("a", 1), ("b", 0.25))
    )
    graph = net.build(layer(left, right, output=Quantization(1)))
    assert_runs_like_litert(edited(serialize_model(graph), drop_options), random_inputs(graph))


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_a_softmax_without_options_has_a_beta_of_zero(dtype):
    graph, arrays = build("SOFTMAX", dtype, 0)
    assert_runs_like_litert(edited(serialize_model(graph), drop_options), arrays)


@pytest.mark.parametrize("layer", [layers.add, layers.multiply])
def test_int16_without_scales_is_plain_integers(layer):
    net = Network("int16")
    graph = net.build(layer(*(net.input(name, (99,), "int16") for name in "ab")))
    assert_runs_like_litert(serialize_model(graph), [each // 256 for each in random_inputs(graph)])


@pytest.mark.parametrize("state", ["constant", "input", "variable"])
@pytest.mark.parametrize("layer", ["dense", "multiply"])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_state_of_zeros_may_have_the_scale_zero(dtype, layer, state):
    net, zeros = Network(dtype), np.zeros((2, 9), dtype)
    data, quant = net.data(2, 9), Quantization(0.1)
    old = net.input("state", (2, 9), dtype, quant) if state == "input" else net.constant(zeros, quant)
    new = net.dense(old, 9) if layer == "dense" else layers.multiply(old, data, output=net.quant())
    graph = net.build(net.add(new, data))

    def forget(model):
        operand(model, 0).quantization.scale = [0.0]
        if layer == "dense":
            operand(model, 2).quantization.scale = np.zeros(9, np.float32)
        if state == "variable":
            operand(model, 0).buffer, operand(model, 0).isVariable = 0, True

    inputs = [random_array(net.rng, dtype, (2, 9)), zeros][: len(graph.inputs)]
    assert_runs_like_litert(edited(serialize_model(graph), forget), inputs)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("classes", [1, 10, 300])
def test_a_softmax_of_bytes_may_give_int16(dtype, classes):
    net = Network(dtype)
    graph = net.build(
        layers.softmax(net.data(20, classes), dtype="int16", output=Quantization(2**-16, -32768))
    )
    assert_runs_like_litert(serialize_model(graph), random_inputs(graph))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("activation", ["none", "relu"])
def test_a_product_of_int16_may_give_bytes(dtype, activation):
    net = Network("int16")
    left, right = (net.input(name, (9999,), "int16", Quantization(2**-15)) for name in "ab")
    output = Quantization(2**-7, np.iinfo(dtype).min + 125)
    graph = net.build(layers.multiply(left, right, activation=activation, dtype=dtype, output=output))
    inputs = random_inputs(graph)
    inputs[0][0] = inputs[1][0] = -32768
    assert_runs_like_litert(serialize_model(graph), inputs)


@pytest.mark.parametrize("scale", [1.4e-8, 1e-9, 1e-30])
@pytest.mark.parametrize("classes", [1, 5, 7, 100])
def test_a_softmax_with_a_tiny_scale_is_even(scale, classes):
    """The reference kernel ends the process here, so LiteRT's own default one stands in."""
    net = Network("int8")
    graph = net.build(net.softmax(net.input("x", (3, classes), "int8", Quantization(scale))))
    inputs, content = random_inputs(graph), serialize_model(graph)
    (expected,) = litert_outputs(content, inputs, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    assert_same(byoc.compile(parse_model(content)).run(*inputs)[0], expected)


def matrices_per_channel(net, batches, transposed):
    shape = (*batches, *(17, 9)[:: 1 if transposed else -1])
    quant = Quantization(net.scale(0.002, 17), axis=len(shape) - 1 - transposed)
    return net.constant(net.rng.integers(-127, 128, shape, np.int8), quant)


@pytest.mark.parametrize("batches", [(), (3,)])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("asymmetric", [False, True])
def test_float_rows_times_matrices_with_a_scale_per_column(batches, transposed, asymmetric):
    net = Network("float32")
    right = matrices_per_channel(net, batches, transposed)
    graph = net.build(
        layers.batch_matmul(net.data(3, 5, 9), right, transpose_right=transposed, asymmetric=asymmetric)
    )
    assert_runs_like_litert(serialize_model(graph), random_inputs(graph))


@pytest.mark.parametrize("batches", [(), (3,)])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_integer_rows_use_each_columns_scale_where_litert_uses_none(batches, transposed, dtype):
    net = Network(dtype)
    left, right, output = net.data(3, 5, 9), matrices_per_channel(net, batches, transposed), net.quant()
    graph = net.build(layers.batch_matmul(left, right, transpose_right=transposed, output=output))
    (rows,), content = random_inputs(graph), serialize_model(graph)
    columns = (right.value.array.mT if transposed else right.value.array) * np.array(right.quant.scales)
    real = (rows.astype(int) - left.quant.zero_point) * left.quant.scale @ columns
    expected = np.clip(real / output.scale + output.zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert abs(byoc.compile(parse_model(content)).run(rows)[0] - expected).max() < 1.6
    assert (litert_outputs(content, [rows])[0] == output.zero_point).all()


def test_dynamic_range_after_floats_is_no_further_from_the_reference_than_litert_is():
    net = Network("float32")
    data = net.conv(net.data(1, 48, 48, 3), 32, 3, activation="relu")
    for channels in (48, 32):
        quant = Quantization(net.scale(0.002, channels), axis=0)
        weights = net.constant(net.rng.integers(-127, 128, (channels, 1, 1, data.shape[3]), np.int8), quant)
        data = layers.convolution(data, weights, random_array(net.rng, "float32", channels))
    graph = net.build(data)
    content, program = serialize_model(graph), byoc.compile(graph)
    for seed in range(30):
        inputs = random_inputs(graph, seed)
        (reference,) = litert_outputs(content, inputs)
        ours, theirs = program.run(*inputs)[0], litert_outputs(content, inputs, OpResolverType.AUTO)[0]
        assert np.linalg.norm(ours - reference) <= np.linalg.norm(theirs - reference)
        assert abs(ours - reference).max() <= abs(theirs - reference).max()


def test_operators_without_results_are_called_unsupported():
    def assign(model):
        code = model.operatorCodes[0]
        code.builtinCode, code.deprecatedBuiltinCode = schema.BuiltinOperator.HASHTABLE_IMPORT, 127
        operator(model).outputs = model.subgraphs[0].outputs = []

    with pytest.raises(ModelError, match="unsupported operators: HASHTABLE_IMPORT;"):
        parse_model(edited(serialize_model(build("ADD", "float32", 0)[0]), assign))


def test_weights_of_another_type_are_called_unsupported():
    def widen(model):
        operand(model, 1).type = schema.TensorType.INT16
        buffer = model.buffers[operand(model, 1).buffer]
        buffer.data = buffer.data.view(np.int8).astype(np.int16).view(np.uint8)

    with pytest.raises(ModelError, match="not int16; this form of the operator is unsupported"):
        parse_model(edited(with_bias("FULLY_CONNECTED", "int16")[0], widen))
