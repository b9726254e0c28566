"""Winograd's inner product for floats: right on any shape, and about as precise as plain products."""

import ctypes

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import byoc
from byoc import ops
from byoc.cpu import export
from byoc.errors import GraphError
from byoc.passes import apply_passes
from tests.cpu.support import AnyCpu, check
from tests.cpu.test_convolution import IMAGES, SEEDS, WINDOWS, check_every_method
from tests.support import Network

ROWS, INPUTS, OUTPUTS = 43, 200, 160


def dense(weights):
    builder = ops.Builder()
    return builder.build(ops.dense(builder.input("data", (ROWS, INPUTS), "float32"), np.float32(weights)))


def generate(graph):
    target = AnyCpu(cpu="znver5")
    return target.generate(apply_passes(graph), target.machine, {})


def is_paired(graph):
    (name,) = generate(graph).workloads
    return name.endswith("paired")


def product(data, weights, threads=1):
    graph = dense(weights)
    assert is_paired(graph)
    return byoc.compile(graph, AnyCpu(cpu="znver5"), threads).run(np.float32(data))[0]


def normal(seed=0):
    rng = np.random.default_rng(seed)
    return (np.float32(rng.normal(size=(count, INPUTS))) for count in (ROWS, OUTPUTS))


def errors(data, weights):
    """Of each result, in float32's roundings of the sum of its products' magnitudes."""
    data, weights = (np.float64(np.float32(each)) for each in (data, weights))
    return abs(product(data, weights) - data @ weights.T) / (abs(data) @ abs(weights).T) * 2**24


@settings(max_examples=10)
@given(IMAGES, st.sampled_from([46, 47, 48, 65]), st.sampled_from([17, 32, 33, 70]), WINDOWS, SEEDS)
def test_convolutions_of_awkward_shapes(tmp_path_factory, image, inputs, outputs, window, seed):
    net = Network("float32", seed)
    try:
        convolved = net.conv(net.data(*image, inputs), outputs, **window)
    except GraphError:
        assume(False)
    assume(convolved.shape[1] * convolved.shape[2] >= 16)
    graph = net.build(net.add(convolved, net.data(*convolved.shape)))
    assert "paired" in check_every_method(tmp_path_factory.mktemp("records"), graph, "znver5")


def test_a_long_row_is_staged_in_parts():
    net = Network("float32")
    graph = net.build(net.conv(net.data(2, 2, 1501, 48), 128, (1, 5)))
    assert is_paired(graph)
    assert generate(graph).image.scratch_bytes < 300_000
    check(graph, cpu="znver5")


@pytest.mark.parametrize(("rows", "inputs"), [(6, 512), (64, 4096)])
def test_layers_that_wait_on_memory_are_multiplied_plainly(rows, inputs):
    net = Network("float32")
    assert not is_paired(net.build(net.dense(net.data(rows, inputs), 128)))


def test_exported_code_gives_the_same(tmp_path):
    data, weights = normal()
    data[1] = np.eye(INPUTS)[7]
    program, got = byoc.compile(dense(weights)), np.empty((ROWS, OUTPUTS), "f4")
    export(program, tmp_path / "net.so")
    workspace = np.empty(1 << 20, "u1")
    assert ctypes.CDLL(tmp_path / "net.so").net_run(data.ctypes, got.ctypes, workspace.ctypes) == 0
    np.testing.assert_array_equal(got, program.run(data)[0])


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("scaled", ["nothing", "rows", "inputs", "outputs", "elements"])
def test_errors_are_a_few_roundings_at_any_scale(scaled, positive):
    (data, weights), rng = normal(), np.random.default_rng(1)
    data = np.maximum(data, 0) if positive else data
    if scaled == "rows":
        data = data * 10 ** rng.uniform(-30, 30, (ROWS, 1))
    elif scaled == "inputs":
        units = 10 ** rng.uniform(-8, 8, INPUTS)
        data, weights = data * units, weights / units
    elif scaled == "outputs":
        weights = weights * 10 ** rng.uniform(-30, 14, (OUTPUTS, 1))
    elif scaled == "elements":
        data = data * 10 ** rng.uniform(-3, 3, data.shape)
    found = errors(data, weights)
    # Plain products give a root mean square of 0.5 to 1.1 here, and a greatest error of 4 to 11.
    assert np.sqrt((found**2).mean()) < 1.5
    assert found.max() < 20


def test_a_huge_number_does_not_reach_the_outputs_that_give_it_no_weight():
    data, weights = normal()
    data[::2, 5], data[::3, 70], weights[::2, [5, 70]] = 1e12, -3e11, 0
    assert errors(data, weights).max() < 20


def test_small_numbers_beside_the_largest_float_keep_their_digits():
    data, weights = normal()
    data, weights = data * 1e-5, weights / 16
    data[:, 5], weights[::2, 5] = np.finfo("f4").min, 0
    assert errors(data, weights).max() < 20


def test_large_numbers_that_are_paired_with_each_other():
    data, weights = normal()
    third = -(-INPUTS // 3)
    data[:, [1, 3, 5, 1 + third, 3 + third, 5 + third]] = 1e4
    assert errors(data, weights).max() < 30


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 3e38])
def test_special_values_stay_in_their_rows(value):
    data, weights = normal()
    weights /= 16
    weights[:3, 9], weights[7], clean = 0, 0, data.copy()
    data[[0, 17, ROWS - 1], 9] = value
    got, special = product(data, weights, threads=3), (data != clean).any(1)
    np.testing.assert_array_equal(got[~special], product(clean, weights)[~special])
    with np.errstate(invalid="ignore"):
        expected = (np.float64(data[special, None]) * weights).sum(2)
    np.testing.assert_allclose(got[special], expected, rtol=1e-5, atol=1e-5)


def test_zeros_and_small_whole_numbers_are_exact():
    rng = np.random.default_rng(0)
    data, weights = rng.integers(0, 16, (ROWS, INPUTS)), rng.choice([-7, -3, -1, 2, 5], (OUTPUTS, INPUTS))
    data[3], weights[4], weights[:, 5] = 0, 0, 0
    np.testing.assert_array_equal(product(data, weights), data @ weights.T)


OUTPUT, INPUT = np.ogrid[:OUTPUTS, :INPUTS]
FLAWS = {
    "triangular": np.tril,
    "masked": lambda weights: np.where((OUTPUT == 3) & (INPUT < 5), 0, weights),
    "infinite": lambda weights: np.where((OUTPUT == 3) & (INPUT < 5), np.inf, weights),
    "denormal": lambda weights: weights * np.where(OUTPUT == 3, 1e-42, 1),
    "all zero": np.zeros_like,
    "huge": lambda weights: weights * 1e30,
    "nearly masked": lambda weights: np.sign(weights) * np.where(OUTPUT // 16 == INPUT // 20, 1e-3, 1),
    "large in pairs": lambda weights: np.where((OUTPUT % 67 == INPUT % 67) & (INPUT < 134), 300, weights),
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_weights_that_would_lose_precision_are_multiplied_plainly(flaw):
    _, weights = normal()
    assert not is_paired(dense(FLAWS[flaw](weights)))
