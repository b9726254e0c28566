"""Transposes cancel, and results never change."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import byoc
from byoc import Quantization, ops
from byoc.ir import verify
from byoc.ops import layers
from byoc.passes import apply_passes, cancel_transposes, fold_pads
from byoc.passes.layout import delay_transposes, transposed_bytes
from byoc.tflite import parse_model, serialize_model
from tests.support import random_inputs


def assert_same_results(before, after):
    verify(after)
    inputs = random_inputs(before)
    for old, new in zip(byoc.interpret(before, *inputs), byoc.interpret(after, *inputs), strict=True):
        np.testing.assert_allclose(new, old, rtol=1e-5, atol=1e-5, strict=True)


def nchw_convolution(x):
    weights = np.random.default_rng(0).normal(size=(4, 1, 1, x.shape[1])).astype(np.float32)
    return ops.transpose(layers.convolution(ops.transpose(x, axes=(0, 2, 3, 1)), weights), axes=(0, 3, 1, 2))


def test_an_nchw_tflite_model_keeps_only_the_transposes_at_its_ends():
    builder = byoc.Builder()
    x = nchw_convolution(builder.input("x", (1, 3, 5, 6)))
    y = layers.multiply(layers.relu(nchw_convolution(x)), layers.mean(x, axes=(2, 3), keepdims=True))
    y = layers.concatenate(layers.add(y, np.ones((4, 1, 1), np.float32)), x, axis=1)
    graph = parse_model(serialize_model(builder.build(nchw_convolution(y))))
    names = [node.op.name for node in apply_passes(graph).nodes]
    assert names.count("transpose") == 2 and names[0] == names[-1] == "transpose"
    assert_same_results(graph, cancel_transposes(graph))


def test_a_graph_that_would_gain_nothing_is_left_alone():
    builder = byoc.Builder()
    graph = builder.build(layers.relu(ops.transpose(builder.input("x", (2, 3)))))
    assert cancel_transposes(graph) is graph


def test_bytes_are_transposed_rather_than_floats():
    builder = byoc.Builder()
    x = layers.quantize(ops.transpose(builder.input("x", (2, 3))), dtype=np.int8, output=Quantization(0.1))
    assert transposed_bytes(cancel_transposes(builder.build(layers.dequantize(x)))) == 6


def any_layer(draw, x, earlier):
    rank = x.type.rank
    axis = draw(st.integers(0, rank - 1))
    other = draw(st.sampled_from([each for each in earlier if each.shape == x.shape]))
    numbers = np.arange(np.prod(x.shape[axis:]), dtype=np.float32).reshape(x.shape[axis:])
    widths = [(at % 2, at // 2) for at in range(rank)]
    choices = [
        *[lambda: ops.transpose(x, axes=draw(st.permutations(range(rank))))] * 4,
        lambda: ops.reshape(x, shape=draw(st.permutations(x.shape))),
        lambda: ops.reshape(x, shape=(*x.shape[:axis], -1, *x.shape[axis + 2 :])),
        lambda: layers.subtract(x, other),
        lambda: layers.multiply(numbers, x),
        lambda: layers.add(x, layers.mean(x, axes=tuple(range(axis)))),
        lambda: layers.concatenate(x, other, axis=axis),
        lambda: layers.total(x, axes=axis, keepdims=rank == 1 or draw(st.booleans())),
        lambda: ops.cast(ops.arg_max(x, axis=axis), dtype=np.float32) if rank > 1 else x,
        lambda: layers.pad(x, widths=widths),
        lambda: layers.gather(x, np.int32([0, x.shape[axis] - 1, 0]), axis=axis),
        lambda: layers.strided_slice(
            x, begin=[-1] * rank, end=[9999] * rank, strides=[1] * rank, begin_mask=1 << axis
        ),
        lambda: layers.split_sizes(
            layers.tile(x, repeats=[1 + (at == axis) for at in range(rank)]), axis=axis, sizes=(1, -1)
        )[1],
        lambda: layers.fully_connected(
            ops.reshape(x, shape=(x.shape[0], -1)), np.tri(3, x.type.size // x.shape[0], dtype=np.float32)
        ),
        lambda: layers.softmax(x),
    ]
    return draw(st.sampled_from(choices))()


@given(st.data())
@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (1, 4, 1, 6)])
def test_random_graphs_keep_their_results(shape, data):
    builder = byoc.Builder()
    tensors = [ops.transpose(builder.input("x", shape), axes=(0, 3, 1, 2))]
    for _ in range(7):
        tensors.append(any_layer(data.draw, tensors[-1], tensors))
    graph = builder.build(tensors[-1], data.draw(st.sampled_from(tensors)))
    assert_same_results(graph, delay_transposes(graph))


@pytest.mark.parametrize(
    ("value", "width", "folds"), [(-np.inf, 1, True), (0, 1, False), (-np.inf, 3, False)]
)
def test_a_pad_with_the_least_value_folds_into_a_max_pool(value, width, folds):
    builder = byoc.Builder()
    padded = ops.pad(
        builder.input("x", (1, 5, 5, 2)), widths=((0, 0), (width, 0), (1, 1), (0, 0)), value=value
    )
    graph = builder.build(ops.max_pool(padded, size=3, stride=2))
    assert len(fold_pads(graph).nodes) == 2 - folds
    assert_same_results(graph, fold_pads(graph))
