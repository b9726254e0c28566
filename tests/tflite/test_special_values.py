"""Infinities, huge floats and long sums: equal to LiteRT's reference, or right where that is not."""

import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.cpu import Cpu
from byoc.ir import Quantization, float32
from byoc.ops import layers
from byoc.passes import apply_passes
from byoc.tflite import serialize_model
from byoc.tflite.operators import DETECTION, ROWS
from tests.support import Network, assert_same, random_inputs
from tests.support.litert import assert_runs_like_litert, litert_outputs
from tests.tflite.cases import build

GREATEST = np.finfo(np.float32).max
# LiteRT leaves the conversion of an infinity to an integer undefined.
ON_FLOATS = [
    code
    for code, row in ROWS.items()
    if float32 in row.op.types and code not in ("CAST", "QUANTIZE", DETECTION)
]


def both_ways(graph, *inputs):
    """The one output, from the interpreter and from the CPU."""
    return byoc.interpret(graph, *inputs)[0], byoc.compile(graph).run(*inputs)[0]


@pytest.mark.parametrize("code", ON_FLOATS)
def test_infinite_operands(code):
    for seed in (0, 2):
        graph, arrays = build(code, "float32", seed)
        rng = np.random.default_rng(seed)
        for array in (each for each in arrays if each.dtype == float32 and each.ndim):
            places = rng.integers(array.size, size=array.size // 30 + 2)
            array.flat[places] = rng.choice([np.inf, -np.inf], len(places))
        assert_runs_like_litert(serialize_model(graph), arrays)


def test_a_quotient_by_zero_can_be_masked_away():
    net = Network("float32")
    graph = net.build(layers.multiply(layers.divide(net.data(3), net.data(3)), net.data(3)))
    for result in both_ways(graph, *np.float32([[1, 2, 3], [1, 0, 2], [1, 0, 1]])):
        assert result.tolist() == [1, 0, 1.5]


def test_a_softmax_row_that_is_all_masked_is_even():
    net = Network("float32")
    graph = net.build(layers.softmax(layers.add(net.data(2, 4), net.data(2, 4))))
    inputs = [random_inputs(graph)[0], np.float32([[-np.inf] * 4, [0, 0, -np.inf, -np.inf]])]
    assert_runs_like_litert(serialize_model(graph), inputs)
    assert byoc.compile(graph).run(*inputs)[0][0].tolist() == [0.25] * 4


@pytest.mark.parametrize("layer", [layers.floor_divide, layers.floor_mod])
def test_float_floor_division_equals_litert_to_the_last_bit(layer):
    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 2**32, (2, 4000), np.uint32).view(np.float32)
    decimals = np.float32(np.meshgrid(np.arange(-60, 60) / 10, np.arange(-9.5, 10) / 5)).reshape(2, -1)
    edges = np.float32(np.meshgrid(*[[GREATEST, -GREATEST, 1e-45, -3e-45, 6, 0.3, np.inf, -np.inf]] * 2))
    operands = np.concatenate([any_bits, decimals, edges.reshape(2, -1)], axis=1)
    net = Network("float32")
    graph = net.build(layer(*(net.data(operands.shape[1]) for _ in operands)))
    (expected,) = litert_outputs(serialize_model(graph), operands)
    for result in both_ways(graph, *operands):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, GREATEST, 1e30, -1e9, 1e5])
def test_winograd_keeps_a_huge_value_to_the_taps_that_read_it(value, stride):
    net = Network("float32")
    weights = net.rng.normal(0, 0.05, (37, 3, 3, 32)).astype(np.float32)
    weights[::2, 1, 1] = weights[1::2, 2, 2] = 0
    data = net.data(2, 39, 45, 32)
    convolved = layers.convolution(data, weights, np.ones(37, np.float32), stride=stride, padding="same")
    graph = net.build(layers.add(convolved, net.data(*convolved.shape)))
    inputs = random_inputs(graph)
    for place in ((0, 0, 0, 0), (0, 8, 7, 31), (0, 21, 25, 9), (1, 38, 44, 5)):
        inputs[0][place] = value
    assert_runs_like_litert(serialize_model(graph), inputs)
    workloads = Cpu().generate(apply_passes(graph), Cpu().machine, {}).workloads
    assert any("winograd" in name for name in workloads)


@pytest.mark.parametrize("size", [(3, 3), (1, 2), (4, 5)])
@pytest.mark.parametrize("stride", [(2, 2), (3, 1)])
def test_a_transposed_convolution_spreads_an_infinity_no_further_than_its_kernel(size, stride):
    net = Network("float32")
    shape = (1, 5 * stride[0], 4 * stride[1], 3)
    graph = net.build(net.transposed(net.data(1, 5, 4, 2), shape, size, stride=stride, padding="same"))
    (data,) = random_inputs(graph)
    data[0, 2, 1, 0] = np.inf
    assert_runs_like_litert(serialize_model(graph), [data])


@pytest.mark.parametrize("scale", [1.5, 300, 1e5, 1e20])
@pytest.mark.parametrize(
    ("layer", "compare", "dtype"),
    [
        (layers.is_less, np.less, "int8"),
        (layers.is_equal, np.equal, "uint8"),
        (layers.is_equal, np.equal, "int16"),
    ],
)
def test_comparisons_are_right_at_large_scales(layer, compare, dtype, scale):
    net, values = Network(dtype), np.linspace(np.iinfo(dtype).min, np.iinfo(dtype).max, 256).astype(dtype)
    left = net.input("left", (256, 1), dtype, Quantization(scale))
    graph = net.build(layer(left, net.input("right", (256,), dtype, Quantization(2 * scale))))
    for result in both_ways(graph, values[:, None], values):
        assert_same(result, compare(values[:, None], 2 * values.astype(int)))


@pytest.mark.parametrize(("layer", "scale"), [(layers.mean, 1), (layers.total, 90_000)])
def test_a_sum_past_int32_does_not_wrap(layer, scale):
    net = Network("int16")
    data = net.input("x", (1, 300, 300, 3), "int16", Quantization(1))
    graph = net.build(layer(data, axes=(1, 2), output=Quantization(scale)))
    array = np.broadcast_to(np.int16([30_000, -32_000, 77]), data.shape).copy()
    assert litert_outputs(serialize_model(graph), [array])[0][0, 0] != 30_000
    for result in both_ways(graph, array):
        assert result.tolist() == [[30_000, -32_000, 77]]


@pytest.mark.parametrize("layer", [layers.convolution, layers.fully_connected])
def test_products_of_int16_do_not_wrap_at_the_width_of_their_bias(layer):
    net = Network("int16")
    data = net.input("x", (1, 1, 1, 1000), "int16", Quantization(1))
    weights = np.repeat(np.int8([[100], [-100], [1]]), 1000, axis=1)
    weights = net.constant(
        weights if layer is layers.fully_connected else weights[:, None, None], Quantization(1)
    )
    graph = net.build(layer(data, weights, np.zeros(3, np.int32), output=Quantization(100_000)))
    array = np.full(data.shape, 30_000, np.int16)
    assert litert_outputs(serialize_model(graph), [array])[0].ravel()[0] != 30_000
    for result in both_ways(graph, array):
        assert result.ravel().tolist() == [30_000, -30_000, 300]


@pytest.mark.parametrize("scale", [4.9, 5.1, 100, 1e9])
def test_a_steep_int16_softmax_picks_the_greatest(scale):
    net = Network("int16")
    graph = net.build(net.softmax(net.input("x", (4,), "int16", Quantization(scale))))
    for result in both_ways(graph, np.int16([-32768, 32767, 0, -1])):
        np.testing.assert_allclose(result / 32768, [0, 1, 0, 0], atol=1e-3)


def test_the_least_integer_divides_like_any_other():
    net = Network("int32")
    ends = np.int32([-(2**31), 2**31 - 1, -7, -2, 1, 3])
    graph = net.build(layers.divide(net.data(6, 1), net.data(6)))
    assert_runs_like_litert(serialize_model(graph), [ends[:, None], ends])


def test_an_average_past_int32_does_not_wrap():
    net = Network("int16")
    graph = net.build(layers.average_pool(net.data(1, 300, 300, 1), size=(300, 300)))
    for result in both_ways(graph, np.full((1, 300, 300, 1), 30_000, np.int16)):
        assert result.item() == 30_000


def test_the_operators_of_saved_programs_keep_their_meaning():
    """Format 1 holds primitives, so only the layers that are made of them may change."""
    net = Network("float32")
    left, right = net.data(2), net.data(2)
    graph = net.build(ops.concatenate(left // right, left / right))
    for result in both_ways(graph, np.float32([6, 1]), np.float32([0.3, 0])):
        assert result.tolist() == [20, np.inf, 20, np.inf]
