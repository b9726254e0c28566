"""Bilinear resizes against LiteRT's reference kernels."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import byoc
from byoc import ops, rtl
from byoc.accelerators.npu import resizing
from byoc.compiler import plan
from byoc.ops import layers
from byoc.tflite import serialize_model
from tests.support import Network, assert_same, random_inputs
from tests.support.litert import litert_outputs
from tests.support.npu import CONFIGURATIONS, CRAMPED, DEFAULT, SMALLEST, image_of, run_on_npu

PLAIN, CORNERS, CENTRES = MODES = {}, {"align_corners": True}, {"half_pixel_centers": True}
SEEDS = st.integers(0, 2**32)


def resize(dtype, shape, size, mode):
    net = Network(dtype)
    return net.build(ops.resize_bilinear(net.data(*shape), size=size, **mode))


def assert_runs_like_litert(graph, npu, seed=0):
    program, rng = byoc.compile(graph, [npu]), np.random.default_rng(seed)
    assert [row.target for row in program.placement] == ["npu"]
    (noise,) = random_inputs(graph, seed)
    least, most = np.iinfo(noise.dtype).min, np.iinfo(noise.dtype).max
    # The ends of the range give the largest digits, and values near its middle give ties of both signs.
    middle = least + 128
    image = rng.choice([least, most, middle - 1, middle, middle + 1], noise.shape).astype(noise.dtype)
    image[..., 1::2] = noise[..., 1::2]
    assert_same(program.run(image)[0], litert_outputs(serialize_model(graph), [image])[0])


def random_resize(dtype, seed, npu):
    rng = np.random.default_rng(seed)
    channels = rng.choice([1, 2, 3, npu.lanes - 1, npu.lanes, 2 * npu.lanes + 1])
    mode = MODES[rng.integers(3)]
    sides = rng.integers(1, 14, 2)
    factors = rng.choice([1, 2, 3, 4, 5, 16], 2) if rng.random() < 0.5 else rng.choice([2, 3, 4])
    sides = np.minimum(sides, 40 // factors)
    size = factors * (sides - (mode is CORNERS)) + (mode is CORNERS)
    if rng.random() < 0.5:
        size = rng.integers(1, 30, 2)
    if rng.random() < 0.2:
        sides, size = size, sides
    return resize(
        dtype, (int(rng.integers(1, 3)), *sides.tolist(), int(channels)), tuple(size.tolist()), mode
    )


def is_taken(graph):
    return [target for target, _ in plan(graph, [DEFAULT]).regions] == [DEFAULT]


@pytest.mark.parametrize(
    "npu",
    [
        pytest.param(npu, marks=[pytest.mark.system] * (npu not in (DEFAULT, CRAMPED)))
        for npu in [*CONFIGURATIONS, CRAMPED]
    ],
    ids=["default", "4x32KiB", "4x1024KiB", "64x32KiB", "64x1024KiB", "cramped"],
)
@settings(max_examples=30)
@given(seed=SEEDS, dtype=st.sampled_from(["int8", "int8", "uint8"]), first_axis=st.sampled_from([None, 0, 1]))
def test_any_sizes_in_each_order_of_the_axes(npu, seed, dtype, first_axis):
    graph = random_resize(dtype, seed, npu)
    assume(dtype == "int8" or is_taken(graph))
    with (
        mock.patch.object(resizing, "_FIRST_AXES", [first_axis]),
        rtl.conditions(stalls=0.2, random_state=True, seed=seed),
    ):
        assert_runs_like_litert(graph, npu, seed)


@pytest.mark.parametrize(
    ("sides", "size", "mode"),
    [
        ((5, 4), (10, 32), CENTRES),
        ((3, 2), (192, 128), CENTRES),
        ((3, 3), (33, 33), CORNERS),
        ((9, 8), (27, 40), CENTRES),
        ((7, 7), (14, 14), CORNERS),
        ((12, 9), (3, 2), PLAIN),
        ((1, 1), (7, 6), CENTRES),
    ],
)
def test_uint8_with_exact_floats_or_an_odd_divisor(sides, size, mode):
    assert_runs_like_litert(resize("uint8", (1, *sides, 4), size, mode), SMALLEST)


def test_uint8_is_declined_where_floats_break_ties_either_way():
    graph = resize("uint8", (1, 1, 4, 64), (1, 24), PLAIN)
    (image,) = random_inputs(graph)
    (result,) = litert_outputs(serialize_model(graph), [image])
    firsts, sixths = np.divmod(np.arange(18), 6)
    sums = image[:, :, firsts] * (6 - sixths[:, None]) + image[:, :, firsts + 1] * sixths[:, None]
    assert {0, 1} == set((result[:, :, :18] - sums // 6)[sums % 6 == 3])
    assert not is_taken(graph)


def test_a_resize_among_other_layers_takes_the_table_behind_it():
    net = Network()
    hidden = net.conv(net.data(1, 5, 6, 3), 10)
    larger = ops.resize_bilinear(hidden[..., 2:9], size=(13, 11), **CORNERS)
    gate = layers.logistic(larger, output=net.probability(), name="gate")
    joined = layers.concatenate(gate, net.input("skip", gate.shape, net.dtype, gate.quant), axis=3)
    program = run_on_npu(net.build(net.conv(joined, 4, 3)), SMALLEST)
    assert {row["name"]: row["cycles"] for row in program.profile.to_dict()["layers"]}["gate"] == 0


@pytest.mark.parametrize(
    ("shape", "size", "mode", "most"),
    [((1, 32, 32, 64), (64, 64), CENTRES, 1.3), ((1, 14, 14, 256), (28, 28), CORNERS, 3.3)],
)
def test_the_cost_stays_near_that_of_moving_the_tensors(shape, size, mode, most):
    graph = resize("int8", shape, size, mode)
    moved = graph.inputs[0].type.size + graph.outputs[0].type.size
    assert run_on_npu(graph).profile.cycles < most * moved / DEFAULT.bytes_per_cycle
    assert len(image_of(graph).stream) < moved / 10
