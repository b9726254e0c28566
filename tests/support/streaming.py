"""Small models with state, and a comparison of their steps with LiteRT's."""

import numpy as np

from byoc.ops import layers
from tests.support.compare import assert_same
from tests.support.litert import litert_steps
from tests.support.networks import Network, random_array, random_inputs


def streaming(dtype="int8"):
    """A dense layer over the last three inputs, which start as something other than zeros."""
    net = Network(dtype)
    frame = net.data(1, 4, name="frame")
    past = net.state("past", random_array(net.rng, dtype, (1, 8)), frame.type.quant)
    window = layers.concatenate(past, frame, axis=1, output=frame.type.quant, name="window")
    net.update(past, layers.slice_box(window, starts=(0, 4), sizes=(1, 8), name="kept"))
    return net.build(net.dense(window, 5, name="scores"))


def random_steps(graph, count=5):
    return [random_inputs(graph, seed) for seed in range(count)]


def assert_steps_like_litert(run, content, steps):
    """`run` takes one step's inputs, and gives its outputs."""
    expected = litert_steps(content, steps)
    for inputs, outputs in zip(steps, expected, strict=True):
        for got, right in zip(run(*inputs), outputs, strict=True):
            assert_same(np.asarray(got), right)
