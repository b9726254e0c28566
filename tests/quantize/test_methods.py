"""Each way of keeping a model's answers, on a small model that needs it."""

import json

import numpy as np
import pytest

from byoc import Builder, interpret, ops
from byoc.ops import layers
from byoc.quantize import compare, quantize, quantize_and_explain, share_in_8_bits
from byoc.quantize.calibration import TensorProbe, interpreted
from byoc.quantize.equalize import equalize
from byoc.tflite import write_model
from tests.support.cli import run_cli
from tests.support.litert import assert_like_litert

GAINS = np.array([100, 1, 1, 1, 0.5, 2], np.float32)


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def samples(graph, seeds=range(8)):
    return [[normal(100 + seed, *graph.inputs[0].shape)] for seed in seeds]


def decibels(graph, quantized):
    return compare(graph, quantized, samples(graph, range(20, 24)))[0].signal_to_noise_db


def uneven(between):
    """One channel is a hundred times as strong as the others, and no more important."""
    builder = Builder()
    x = builder.input("x", (1, 12, 12, 4))
    wide = layers.convolution(x, normal(1, 6, 1, 1, 4) * GAINS[:, None, None, None] / 8, name="first")
    filtered = layers.depthwise(between(wide), normal(2, 1, 3, 3, 6) / GAINS, name="second")
    return builder.build(layers.convolution(filtered, normal(3, 40, 1, 1, 6), name="third"))


BETWEEN = {
    "relu": layers.relu,
    "pad and pool": lambda x: layers.max_pool(layers.pad(x, widths=((0, 0), (1, 1), (1, 1), (0, 0))), size=2),
    "residual": lambda x: layers.add(x, layers.depthwise(x, normal(4, 1, 1, 1, 6), activation="relu")),
    "normalized": lambda x: layers.add(layers.add(x, normal(5, 6)), x),
    "hard swish": layers.hard_swish,
    "silu": lambda x: layers.multiply(layers.logistic(x), x),
}


@pytest.mark.parametrize("between", BETWEEN)
def test_equalizing_is_exact_and_saves_weak_channels(between):
    graph = uneven(BETWEEN[between])
    given = samples(graph)
    even = equalize(graph, TensorProbe(graph, given, interpreted, print).tensors(""))
    assert even.factors
    np.testing.assert_allclose(interpret(even.graph, *given[0]), interpret(graph, *given[0]), atol=1e-4)
    quantized = quantize(graph, given, io="float32", goal_db=None)
    assert decibels(graph, quantized) > 24
    assert_like_litert(quantized, given[0])


@pytest.mark.parametrize(
    "between",
    [layers.relu6, lambda x: layers.multiply(x, x), lambda x: ops.transpose(x[:, :, :6], axes=(0, 1, 3, 2))],
)
def test_what_does_not_commute_is_not_equalized(between):
    graph = uneven(between)
    given = samples(graph)
    even = equalize(graph, TensorProbe(graph, given, interpreted, print).tensors(""))
    np.testing.assert_allclose(interpret(even.graph, *given[0]), interpret(graph, *given[0]), 1e-4, 1e-3)
    assert graph.nodes[0].output not in even.factors


def test_a_rare_outlier_does_not_set_the_range():
    builder = Builder()
    graph = builder.build(layers.mean(layers.exp(builder.input("x", (400, 500)), name="tail"), axes=(1,)))
    given = samples(graph, [0, 1])
    quantized = quantize(graph, given, io="float32", goal_db=None)
    (tail,) = (node.output for node in quantized.nodes if node.layer == "tail")
    assert 20 < tail.type.quant.scale * 255 < 0.9 * np.exp(given).max()


def test_the_bias_makes_up_for_weights_that_round_the_same_way():
    builder = Builder()
    weights = np.array([[1, *[0.003] * 200]], np.float32)
    graph = builder.build(layers.fully_connected(builder.input("x", (1, 201)), weights))
    given = [[1 + arrays[0] / 10] for arrays in samples(graph)]
    # The small weights all round to 0, which would take 0.6 from every result.
    assert compare(graph, quantize(graph, given, goal_db=None), given)[0].greatest_error < 0.03


def fragile():
    """The slice keeps the uneven channels from being equalized."""
    return uneven(lambda x: layers.slice_box(x, starts=(0, 0, 0, 0), sizes=(1, 10, 10, 6)))


def test_only_the_layers_that_lose_the_answers_are_widened():
    graph = fragile()
    result = quantize_and_explain(graph, samples(graph), io="float32")
    assert {(each.layer, each.dtype) for each in result.widened} == {("first", "int16"), ("second", "int16")}
    assert all(each.signal_to_noise_db < 20 for each in result.widened)
    assert decibels(graph, result.graph) > 20
    assert 0.5 < share_in_8_bits(result.graph) < 1
    assert_like_litert(result.graph, samples(graph)[0])

    forced = quantize(graph, samples(graph), activations="int8")
    assert share_in_8_bits(forced) == 1
    assert decibels(graph, forced) < 18


def test_a_product_stays_in_int8_beside_a_wide_residual_path():
    builder = Builder()
    stream = layers.add(builder.input("x", (16, 6)), GAINS * GAINS / 10, name="offset")
    branch = layers.fully_connected(stream, normal(1, 6, 6) / 1e4, name="branch")
    graph = builder.build(layers.subtract(layers.add(stream, branch, name="sum"), GAINS * GAINS / 10))
    result = quantize_and_explain(graph, samples(graph), io="float32")
    assert {"offset", "sum"} <= {each.layer for each in result.widened}
    assert share_in_8_bits(result.graph) == 1
    assert decibels(graph, result.graph) > 20


def test_weights_that_int8_cannot_hold_stay_in_floats():
    builder = Builder()
    strong = layers.tanh(builder.input("x", (16, 6)))
    weights = normal(1, 8, 6) * np.array([1, 1, 1, 1, 1, 1000], np.float32)
    data = layers.concatenate(strong[:, :5], builder.constant(np.zeros((16, 1), np.float32)), axis=1)
    graph = builder.build(layers.fully_connected(data, weights, name="dense"))
    result = quantize_and_explain(graph, samples(graph), io="float32")
    assert [(each.layer, each.dtype) for each in result.widened] == [("dense", "float32")]
    assert decibels(graph, result.graph) > 20


def test_a_model_that_ends_in_a_choice_is_judged_by_its_scores():
    builder = Builder()
    scores = layers.fully_connected(builder.input("x", (300, 8)), normal(1, 100, 8))
    graph = builder.build(ops.arg_max(scores, axis=1))
    assert not quantize_and_explain(graph, samples(graph)).widened


@pytest.mark.parametrize("io", ["int8", "uint8", "int16", "float32"])
def test_int16_activations_go_with_every_type_of_input(io):
    graph = fragile()
    quantized = quantize(graph, samples(graph), activations="int16", io=io)
    assert (quantized.inputs[0].dtype, quantized.outputs[0].dtype, share_in_8_bits(quantized)) == (io, io, 0)
    assert decibels(graph, quantized) > 25
    assert_like_litert(quantized)


def test_the_command_lists_the_wider_layers_and_warns_when_there_are_none(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(graph := fragile(), "net.tflite")
    (folder := tmp_path / "samples").mkdir()
    for number, (array,) in enumerate(samples(graph)):
        np.save(folder / f"{number}.npy", array)
    done = run_cli(capsys, "quantize", "net.tflite", folder)
    assert "falls short of 20 dB, so 2 layer(s) are wider" in done.out
    assert ["first", "int16", "3,456"] in [line.split()[:3] for line in done.out.splitlines()]
    assert "warning" not in done.err

    forced = run_cli(capsys, "quantize", "net.tflite", folder, "--activations=int8", "-o", "narrow.tflite")
    assert "leave out --activations int8" in forced.err
    report = json.loads(
        run_cli(capsys, "quantize", "net.tflite", folder, "--activations=int16", "--json").out
    )
    assert (report["file"], report["share_of_macs_in_8_bits"]) == ("net_int16.tflite", 0)
