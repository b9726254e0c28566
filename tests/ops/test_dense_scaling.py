"""An 8-bit fully connected layer equals LiteRT's for every sum, and keeps a form that targets take."""

import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.ir import Quantization
from byoc.ops import Builder, layers
from byoc.ops.fixed_point import round_half_away, scale_once
from byoc.ops.float_scaling import find_stand_in
from byoc.passes import apply_passes
from byoc.tflite import serialize_model
from tests.support import assert_same
from tests.support.litert import litert_outputs

STEPS = (0, 255)
SCALES = np.random.default_rng(0).uniform(1e-5, 4e-5, 2000).astype(np.float32).astype(float)
HAS_MULTIPLIER = find_stand_in(SCALES / 3, STEPS).is_exact
EASY, HARD = SCALES[HAS_MULTIPLIER], SCALES[~HAS_MULTIPLIER]


def sums_beside_ties(factor):
    return (np.rint((np.arange(255) + 0.5) / factor) + np.c_[-1:2]).astype(np.int64).ravel()


@pytest.mark.parametrize("about", [0.3, 1e-3, 1e-5, 1e-6])
def test_a_multiplier_is_found_exactly_when_one_exists(about):
    factors = about * np.random.default_rng(1).uniform(0.5, 1, 300)
    for factor, multiplier, shift, is_exact in zip(factors, *find_stand_in(factors, STEPS), strict=True):
        sums = sums_beside_ties(factor)
        near = scale_once(sums, int(multiplier) + np.arange(-4, 5)[:, None], shift)
        agrees = (near == round_half_away(sums * factor)).all(1)
        assert agrees.any() == agrees[4] == is_exact


def layer_and_inputs(scales, dtype="int8", depth=1000, constant_weights=True):
    """A layer whose channels all have one sum, and rows that put it beside every tie of every channel."""
    builder, offset = Builder(), 128 * (dtype == "uint8")
    sums = np.unique(np.concatenate([sums_beside_ties(scale / 3) for scale in np.unique(scales)]))
    # The first column counts ones, and the others 127s.
    rest, ones = np.divmod(sums, 127)
    rows = np.column_stack([ones, np.clip(rest[:, None] - 255 * np.arange(depth - 1), 0, 255)])
    data = builder.input("x", rows.shape, dtype, Quantization(1, offset - 128))
    values = np.tile([1, *[127] * (depth - 1)], (max(len(scales), 2), 1)) + offset
    quant, inputs = Quantization(scales, offset, axis=0), [(rows + offset - 128).astype(dtype)]
    if constant_weights:
        weights = builder.constant(values.astype(dtype), quant)
    else:
        weights = builder.input("w", values.shape, dtype, quant)
        inputs.append(values.astype(dtype))
    return builder.build(layers.fully_connected(data, weights, output=Quantization(3, offset - 128))), inputs


def assert_exact(graph, inputs, targets=()):
    (expected,) = litert_outputs(serialize_model(graph), inputs)
    assert_same(byoc.interpret(graph, *inputs)[0], expected)
    assert_same(byoc.compile(graph, targets).run(*inputs)[0], expected)


def primitives(graph):
    return [node.op for node in apply_passes(graph).nodes]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_layer_with_exact_multipliers_is_a_plain_requantization(dtype):
    graph, inputs = layer_and_inputs(EASY[:1], dtype, depth=2400)
    assert primitives(graph) == [ops.dense, ops.requantize]
    assert_exact(graph, inputs)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("constant_weights", [False, True])
def test_a_layer_with_no_exact_multiplier_is_scaled_in_float(dtype, constant_weights):
    graph, inputs = layer_and_inputs(HARD[:1], dtype, 2400, constant_weights)
    assert primitives(graph) == [ops.dense, ops.cast, ops.requantize_in_float]
    assert_exact(graph, inputs)


def test_ties_that_the_weights_cannot_reach_do_not_count():
    graph, inputs = layer_and_inputs(HARD[:1], depth=60)
    assert primitives(graph) == [ops.dense, ops.requantize]
    assert graph.nodes[0].inputs[1].type.quant.axis is None
    assert_exact(graph, inputs)


def test_inexact_channels_are_mended_on_the_cpu_and_the_rest_stays_on_the_target():
    graph, inputs = layer_and_inputs([EASY[0], HARD[0], EASY[1], HARD[1]], depth=2400)
    assert_exact(graph, inputs)
    macs = {row.target: row.macs for row in byoc.explain(graph, "npu")}
    assert macs["npu"] == graph.nodes[0].inputs[0].type.size * 4 == 2 * macs["cpu"]


@pytest.mark.system
def test_the_npu_is_exact_beside_every_tie():
    assert_exact(*layer_and_inputs([EASY[0], HARD[0]], depth=2400), "npu")
