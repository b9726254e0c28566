"""A mask must hide the same values after quantizing, however the model spells it."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

from byoc import Builder, interpret, ops
from byoc.ops import layers
from byoc.quantize import compare, quantize
from byoc.tflite import serialize_model
from tests.support.litert import assert_like_litert, litert_outputs

LEAST = np.finfo(np.float32).min
ZERO, ONE = np.float32(0), np.float32(1)


def _as_floats(keep):
    return ops.cast(keep, dtype=np.float32)


SPELLINGS = {
    "added": lambda x, keep, low: layers.add(x, layers.select(keep, ZERO, low)),
    "filled": lambda x, keep, low: layers.select(keep, x, low),
    "multiplied": lambda x, keep, low: layers.add(
        layers.multiply(layers.subtract(ONE, _as_floats(keep)), low), x
    ),
    "subtracted": lambda x, keep, low: layers.subtract(
        x, layers.multiply(layers.subtract(ONE, _as_floats(keep)), -low)
    ),
    "scaled": lambda x, keep, low: layers.multiply(
        layers.add(x, ops.reshape(layers.select(keep, ZERO, low), shape=(8,))), np.float32(0.5)
    ),
}
READERS = {
    "softmax": layers.softmax,
    "logistic": layers.logistic,
    "greatest": lambda scores: ops.reduce_max(scores, axes=(1,)),
    "exp": layers.exp,
    "log_softmax": lambda scores: layers.exp(layers.log_softmax(scores)),
}


def masked(spelling, low, reader=layers.softmax):
    builder = Builder()
    x, keep = builder.input("x", (1, 8)), builder.input("keep", (1, 8), bool)
    return builder.build(reader(SPELLINGS[spelling](x, keep, np.float32(low))))


def samples(kept, seeds=range(12)):
    scores = (np.random.default_rng(seed).uniform(-2, 2, (1, 8)).astype(np.float32) for seed in seeds)
    return [(each, np.arange(8)[None] < kept) for each in scores]


def assert_masks_hold(graph, calibration, trial, **options):
    """With no goal, so that widening cannot make up for a wrong range."""
    quantized = quantize(graph, calibration, io="float32", goal_db=None, **options)
    assert_like_litert(quantized, trial)
    (right,) = interpret(graph, *trial)
    for kernels in (OpResolverType.BUILTIN_REF, OpResolverType.AUTO):
        (got,) = litert_outputs(serialize_model(quantized), trial, kernels)
        np.testing.assert_allclose(got, right, atol=0.04 * abs(right).max())


@pytest.mark.parametrize("low", [LEAST, -1e9, -1e4])
@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("kept", [4, 8], ids=["seen", "unseen"])
def test_attention_masks_hold(spelling, low, kept):
    assert_masks_hold(masked(spelling, low), samples(kept), samples(3)[0])


@pytest.mark.parametrize("low", [-np.inf, -100])
@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_infinite_and_mild_masks_hold(low, activations):
    assert_masks_hold(masked("added", low), samples(4), samples(3)[0], activations=activations)


@pytest.mark.parametrize("reader", READERS)
def test_a_mask_holds_whatever_reads_it(reader):
    assert_masks_hold(masked("added", -1e9, READERS[reader]), samples(3), samples(3)[1])


def test_a_constant_mask_and_one_given_as_floats_hold_together():
    builder = Builder()
    x, padding = builder.input("x", (8, 8)), builder.input("padding", (1, 8))
    causal = np.triu(np.full((8, 8), -1e9, np.float32), 1)
    graph = builder.build(layers.softmax(layers.add(layers.add(x, causal), padding)))
    given = [(np.tile(scores, (8, 1)), np.where(keep, ZERO, np.float32(-1e9))) for scores, keep in samples(5)]
    assert_masks_hold(graph, given, given[0])


def test_masked_outputs_stay_below_the_others_and_count_as_right():
    graph, given = masked("filled", LEAST, lambda scores: scores), samples(4)
    quantized = quantize(graph, given)
    (agreement,) = compare(graph, quantized, given)
    assert 30 < agreement.signal_to_noise_db < 60
    (stored,) = interpret(quantized, np.full((1, 8), -128, np.int8), given[0][1])
    assert stored[0, 4:].max() < stored[0, :4].min()
