"""The way from layers to tiles and back, against the interpreter.

NumPy multiplies the tiles here, so that any tile can be tried. It refuses what the stated hardware could
not take. test_matmul.py has the same lowering on real Verilog.
"""

import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import byoc
from byoc import ops, rtl
from byoc.errors import GraphError, TargetError
from byoc.rtl.matmul import tiling
from tests.support import assert_same, placement, random_array, random_inputs, run_like_interpreter

ANY_DESIGN = byoc.target(Path(__file__).parents[2] / "examples" / "dot").design()


class Model(rtl.MatmulTarget):
    rows, columns, depth = 4, 4, 16

    def design(self):
        return ANY_DESIGN

    def multiply(self, device, data, weights):
        return self.sums(data, weights)

    def sums(self, data, weights, data_zero_point=0, weight_zero_point=0):
        data_axes, weight_axes, sum_axes = self.layout.replace("->", ",").split(",")
        limits = {
            "r": (self.rows, self.row_step),
            "c": (self.columns, self.column_step),
            "d": (self.depth, self.depth_step),
        }
        for tiles, axes, types, zero_point in (
            (data, data_axes, self.data_type, data_zero_point),
            (weights, weight_axes, self.weight_type, weight_zero_point),
        ):
            assert tiles.flags.c_contiguous and tiles.dtype in (types if type(types) is tuple else [types])
            assert np.iinfo(tiles.dtype).min <= zero_point <= np.iinfo(tiles.dtype).max
            for axis, size in zip(axes, tiles.shape[1:], strict=True):
                greatest, step = limits[axis]
                assert size <= greatest and size % (step or greatest) == 0
        centred = np.int64(data) - data_zero_point, np.int64(weights) - weight_zero_point
        sums = np.einsum(f"t{data_axes},t{weight_axes}->t{sum_axes}", *centred)
        return sums << 64 - self.sum_bits >> 64 - self.sum_bits


def model(**attributes):
    return type("Model", (Model,), attributes)()


def less_data(self, device, data, weights, data_zero_point):
    return self.sums(data, weights, data_zero_point)


def less_weights(self, device, data, weights, weight_zero_point):
    return self.sums(data, weights, 0, weight_zero_point)


def less_both(self, device, data, weights, *, weight_zero_point, data_zero_point):
    return self.sums(data, weights, data_zero_point, weight_zero_point)


def one_of(*choices):
    return st.sampled_from(choices)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def hardware(draw, data, weights):
    """Any matrix unit that can hold these types."""
    attributes = {
        "depthwise": True,
        "multiply": draw(one_of(Model.multiply, less_data, less_weights, less_both)),
    }
    for name, step_name in (("rows", "row_step"), ("columns", "column_step"), ("depth", "depth_step")):
        attributes[name] = draw(one_of(5, 1, 2, 3, 7, 16, 100))
        attributes[step_name] = draw(st.none() | st.integers(1, min(attributes[name], 4)))
    for name, dtype in (("data_type", data), ("weight_type", weights)):
        narrow = ["int8", "uint8", ("uint8", "int8")] if dtype != "int16" else []
        attributes[name] = draw(one_of(*narrow, "int16", "uint16", ("int8", "int32")))
    attributes["sum_bits"] = draw(
        one_of(*{0: (32, 24), 1: (32, 48), 2: (40, 64)}[[data, weights].count("int16")])
    )
    attributes["layout"] = "{},{}->{}".format(
        *(draw(one_of(each, each[::-1])) for each in ("rd", "dc", "rc"))
    )
    return model(**attributes)


def zero_point(draw, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return 0 if dtype == "int16" else draw(st.integers(low, high) | one_of(low, high, 0))


def agrees(draw, operator, data_shape, weight_shape, **attrs):
    """Try an operator with any types, zero points, hardware and size of batch."""
    is_matmul, rng = operator is ops.quantized_matmul, np.random.default_rng(draw(st.integers(0, 99)))
    data_type = draw(one_of("uint8", "int8", "int16"))
    weight_type = draw(one_of("uint8", "int8", *["int16"] * (is_matmul and data_type == "int16")))
    zeros = zero_point(draw, data_type), zero_point(draw, weight_type)
    attrs |= {"zero_points": zeros} if is_matmul else dict(zip(ZERO_POINTS, zeros, strict=True))
    builder = byoc.Builder()
    data = builder.input("data", data_shape, data_type)
    if draw(st.booleans()):
        weights = builder.input("weights", weight_shape, weight_type)
    else:
        weights = builder.constant(random_array(rng, weight_type, weight_shape))
    with builder.layer("layer"):
        try:
            sums = operator(data, weights, **attrs)
        except GraphError:
            assume(False)
        if not is_matmul and draw(st.booleans()):
            sums = ops.bias_add(sums, random_array(rng, sums.dtype, sums.shape[-1]))
    target = draw(hardware(data_type, weight_type))
    with mock.patch.object(tiling, "BATCH_BYTES", draw(one_of(1 << 21, 20_000, 2_000))):
        assert placement(run_like_interpreter(builder.build(sums), [target])) == {"layer": "model"}


ZERO_POINTS = ("data_zero_point", "weight_zero_point")
SIZES = one_of(3, 1, 2, 5, 8, 17)
IMAGES = st.tuples(st.integers(1, 2), st.integers(1, 8), st.integers(1, 8))
WINDOWS = st.fixed_dictionaries(
    {
        "stride": pairs(1, 3),
        "dilation": pairs(1, 3),
        "padding": one_of("same", "valid") | st.tuples(pairs(0, 4), pairs(0, 4)),
    }
)


@settings(max_examples=80)
@given(st.data(), IMAGES, pairs(1, 4), WINDOWS, one_of(1, 2, 5), one_of(3, 1, 7), one_of(2, 1, 9))
def test_convolutions(choices, image, kernel, window, groups, inputs, outputs):
    agrees(choices.draw, ops.conv2d, (*image, groups * inputs), (groups * outputs, *kernel, inputs), **window)


@settings(max_examples=60)
@given(st.data(), IMAGES, pairs(1, 4), WINDOWS, SIZES, one_of(1, 2, 3))
def test_depthwise_convolutions(choices, image, kernel, window, channels, multiplier):
    shapes = (*image, channels), (1, *kernel, channels * multiplier)
    agrees(choices.draw, ops.depthwise_conv2d, *shapes, **window)


@settings(max_examples=60)
@given(st.data(), st.lists(SIZES, max_size=2), SIZES, SIZES | st.just(700))
def test_dense_layers(choices, rows, columns, depth):
    agrees(choices.draw, ops.dense, (*rows, depth), (columns, depth))


@settings(max_examples=60)
@given(
    st.data(),
    one_of(((3,), (3,)), ((), ()), ((2, 1), (3,)), ((2,), ()), ((), (1, 2))),
    st.tuples(SIZES, SIZES, SIZES),
    st.tuples(st.booleans(), st.booleans()),
)
def test_batched_products(choices, batches, sizes, transposed):
    (rows, columns, depth), (left, right) = sizes, (-1 if each else 1 for each in transposed)
    shapes = (*batches[0], *(rows, depth)[::left]), (*batches[1], *(depth, columns)[::right])
    agrees(choices.draw, ops.quantized_matmul, *shapes, transpose_left=left < 0, transpose_right=right < 0)


def layer(operator, data_shape, weights, dtype="int8", **attrs):
    """`weights` is a constant's array, or an input's shape."""
    builder = byoc.Builder()
    data = builder.input("data", data_shape, dtype)
    weights = (
        builder.input("weights", weights, dtype) if type(weights) is tuple else builder.constant(weights)
    )
    with builder.layer("layer"):
        return builder.build(operator(data, weights, **attrs))


@pytest.mark.parametrize(("dtype", "sum_bits"), [("int8", 20), ("int16", 32), ("int8", 32)])
def test_the_longest_sums_of_the_greatest_values_are_right(dtype, sum_bits):
    """Narrow sums are cut short enough. Those of 32 bits wrap as the layer's own do."""
    graph = layer(ops.dense, (1, 140_000), np.full((1, 140_000), -128, np.int8), dtype)
    target = model(rows=1, columns=1, depth=1 << 20, data_type=dtype, sum_bits=sum_bits)
    data = np.full((1, 140_000), np.iinfo(dtype).min, dtype)
    assert placement(run_like_interpreter(graph, [target], [data])) == {"layer": "model"}


def test_host_bytes_count_each_tile_once_and_no_constants():
    def host_bytes(weights):
        return run_like_interpreter(layer(ops.dense, (7, 20), weights), [Model()]).profile.host_bytes

    # 8 rows and 12 columns, with a depth of 20 in two halves.
    data, weights, sums = 8 * 20, 12 * 20, 2 * 8 * 12 * 4
    assert host_bytes(np.ones((9, 20), np.int8)) == data + sums
    with mock.patch.object(tiling, "BATCH_BYTES", 1):
        assert host_bytes((9, 20)) == data + weights + sums


def test_memory_is_bounded_on_a_large_layer():
    class Zeros(Model):
        rows, columns, depth = 8, 8, 512

        def multiply(self, device, data, weights):
            return np.zeros((len(data), 8, 8), np.int32)

    # Its windows are 100 MB when written out, and its tiles four times that.
    graph = layer(ops.conv2d, (1, 256, 256, 32), np.zeros((16, 7, 7, 32), np.int8), padding="same")
    program, inputs = byoc.compile(graph, [Zeros()]), random_inputs(graph)
    tracemalloc.start()
    (result,) = program.run(*inputs)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_same(result, np.zeros((1, 256, 256, 16), np.int32))
    assert peak < result.nbytes + inputs[0].nbytes + 8_000_000


def test_depthwise_is_a_parameter_that_a_class_may_turn_on():
    graph = layer(ops.depthwise_conv2d, (1, 4, 4, 3), np.ones((1, 3, 3, 3), np.int8))
    turned_on = type(model(depthwise=True))
    targets = Model(), Model.create(depthwise="true"), turned_on(), turned_on(depthwise=False)
    placed = [placement(byoc.compile(graph, [each]))["layer"] for each in targets]
    assert placed == ["cpu", "model", "model", "cpu"]
    assert "only with depthwise=true" in str(byoc.explain(graph, [Model()]))


@pytest.mark.parametrize(
    ("dtype", "attributes", "reason"),
    [
        ("float32", {}, "its data_type is int8, which cannot hold float32"),
        ("int16", {"data_type": ("int8", "uint8")}, "int8 or uint8, which cannot hold int16"),
        ("int8", {"sum_bits": 16, "depth_step": 4}, "sums of 16 bits could overflow at a depth of 4"),
    ],
)
def test_a_layer_is_declined_with_its_reason(dtype, attributes, reason):
    graph = layer(ops.dense, (2, 3), np.ones((4, 3), "float32" if dtype == "float32" else "int8"), dtype)
    assert reason in str(byoc.explain(graph, [model(**attributes)]))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"rows": 0}, "rows must be an integer from 1 up, not 0"),
        ({"depth": "8"}, "depth must be an integer from 1 up, not '8'"),
        ({"depth_step": 32}, "depth_step is 32, more than depth at 16"),
        ({"weight_type": "int4"}, "weight_type must be an integer type .* not 'int4'"),
        ({"data_type": np.float32}, "data_type must be an integer type"),
        ({"layout": "mk,kn->mn"}, 'layout must be "rd,dc->rc"'),
        ({"multiply": rtl.MatmulTarget.multiply}, r"must define multiply\(self, device, data, weights\)"),
        ({"multiply": lambda self, data, weights: 0}, r"must define multiply\(self, device, data, weights\)"),
        ({"multiply": lambda *_: None}, r"integer sums of the shape \[1, 4, 4\], not None"),
        ({"multiply": lambda *_: np.zeros((1, 4, 4))}, r"not float64 \[1, 4, 4\]"),
        ({"multiply": lambda *_: np.zeros((1, 4, 2), int), "rows": 2}, r"\[1, 2, 4\], not int64 \[1, 4, 2\]"),
    ],
)
def test_a_mistake_in_the_target_is_named(attributes, message):
    with pytest.raises(TargetError, match=message):
        run_like_interpreter(layer(ops.dense, (2, 3), np.ones((4, 3), np.int8)), [model(**attributes)])


def test_the_tile_must_be_stated():
    with pytest.raises(TargetError, match="must state the rows of its tile"):
        type("Bare", (rtl.MatmulTarget,), {})()
