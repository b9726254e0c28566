"""A batch of a model that was exported for one sample gives what each sample gives alone."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.errors import ModelError
from byoc.frontend.batching import read_batched
from byoc.inputs import seeded_inputs
from byoc.ops import layers
from byoc.tflite import parse_model, serialize_model
from byoc.tflite.operators import ROWS
from tests.support import Network, assert_same, random_inputs
from tests.support.litert import edited, litert_outputs
from tests.tflite.cases import build


def assert_batched(batched, samples, run_alone, run=None):
    inputs = [np.concatenate(each) if each[0].ndim else each[0] for each in zip(*samples, strict=True)]
    alone = zip(*(run_alone(*sample) for sample in samples), strict=True)
    for got, right in zip(run(*inputs) if run else byoc.interpret(batched, *inputs), alone, strict=True):
        assert len(got) == len(samples)
        assert_same(got, np.stack(right).reshape(got.shape))


def with_batch_axes(graph):
    """The same graph, with each input given a first axis of 1 that a reshape then takes off."""
    inputs = tuple(byoc.ir.Value(value.type.with_shape((1, *value.shape))) for value in graph.inputs)
    reshapes = tuple(
        byoc.ir.Node(ops.reshape, (new,), (old,), {"shape": old.shape}, "unbatch")
        for new, old in zip(inputs, graph.inputs, strict=True)
    )
    return replace(graph, inputs=inputs, nodes=reshapes + graph.nodes)


@pytest.mark.parametrize("code", ROWS)
def test_every_operator_keeps_the_samples_apart(code):
    for seed in range(4):
        graph, inputs = build(code, ROWS[code].op.types[0], seed)
        graph = with_batch_axes(graph)
        samples = [[np.asarray(each)[None] for each in inputs]]
        samples.append([np.roll(each, 1) if each.dtype.kind == "f" else each for each in samples[0]])
        batched = read_batched(lambda _, graph=graph: graph, 2)
        assert_batched(batched, samples, partial(byoc.interpret, graph))


def test_a_convolutional_network_gains_no_layers_and_can_be_written():
    content = serialize_model(Network("int8").small_mobilenet())
    graph, batched = parse_model(content), parse_model(content, batch=3)
    assert [node.layer for node in batched.nodes] == [node.layer for node in graph.nodes]
    samples, written = [random_inputs(graph, seed) for seed in range(3)], serialize_model(batched)
    assert_batched(
        batched, samples, lambda *x: litert_outputs(content, x), lambda *x: litert_outputs(written, x)
    )


def test_a_batch_that_is_open_only_at_the_input():
    def open_input(model):
        tensor = model.subgraphs[0].tensors[model.subgraphs[0].inputs[0]]
        tensor.shapeSignature = [-1, *tensor.shape[1:]]

    content = edited(serialize_model(Network("int8").small_mobilenet()), open_input)
    samples = [random_inputs(parse_model(content), seed) for seed in range(2)]
    assert_batched(parse_model(content, batch=2), samples, lambda *x: litert_outputs(content, x))


def test_a_larger_fixed_batch_is_refused():
    builder = byoc.Builder()
    content = serialize_model(builder.build(layers.relu(builder.input("x", (2, 3)))))
    assert parse_model(content, batch=2).inputs[0].shape == (2, 3)
    with pytest.raises(ModelError, match=r"its batch is fixed \(float32 \[2, 3\]\), so it cannot be 4"):
        parse_model(content, batch=4)


@pytest.mark.system
@pytest.mark.parametrize("name", ["deit_tiny_int8", "traffic_model", "yolov8n_192_int8"])
def test_public_models(shared_data, name):
    path = shared_data / "models" / f"{name}.tflite"
    samples, batched = [seeded_inputs(byoc.load(path), seed) for seed in range(2)], byoc.load(path, batch=2)
    assert_batched(
        batched, samples, lambda *x: litert_outputs(path.read_bytes(), x), byoc.compile(batched).run
    )
