"""Requantization on the bits of integers, which Zen 5 takes for subnormal floats."""

import ctypes
import ctypes.util
from dataclasses import replace

import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.cpu import export
from byoc.passes import apply_passes
from tests.cpu.support import AnyCpu, scales_subnormals
from tests.support import Network, random_inputs, run_like_interpreter

# Rows whose sums with `WEIGHTS` are each of 127 * 256 numbers in a row.
DATA = np.uint8(list(np.ndindex(256, 127)))
WEIGHTS = np.int8([127, 1])


def scaled(multiplier, shift, bias, weights=WEIGHTS, dtype="uint8", zero_point=0, **attrs):
    builder = ops.Builder()
    data = builder.input("data", (len(DATA), len(weights)), "uint8")
    sums = ops.bias_add(ops.dense(data, np.tile(weights, (len(bias), 1))), np.int32(bias))
    attrs = {"dtype": dtype, "zero_point": zero_point, "minimum": zero_point, **attrs}
    return builder.build(ops.requantize(sums, np.int32(multiplier), np.int32(shift), **attrs))


class Zen5Timings(AnyCpu):
    """The host's own instructions, taken for those of a processor with fast subnormals."""

    name = "cpu"

    @property
    def machine(self):
        return replace(super().machine, tune="znver5")


def check(graph, inputs, as_subnormals=True):
    for target in (AnyCpu(cpu="znver5", checked_memory=True), Zen5Timings(cpu="avx2", checked_memory=True)):
        source = target.generate(apply_passes(graph), target.machine, {}).source
        assert scales_subnormals(source) == as_subnormals
        run_like_interpreter(graph, [target], inputs)


def anywhere_on_the_stairs(seed, channels, shifts=(-12, -1)):
    """A multiplier, a shift and a bias for each channel."""
    rng = np.random.default_rng(seed)
    multiplier, shift = rng.integers(2**30, 2**31, channels), rng.integers(*shifts, channels)
    return multiplier, shift, rng.uniform(-20, 270, channels) * 2.0 ** (31 - shift) / multiplier - 16000


@pytest.mark.parametrize(
    ("channels", "attrs"),
    [
        (128, {}),
        (48, {"rounding": "once"}),
        (64, {"dtype": "int8", "zero_point": -128}),
        (21, {"dtype": "int8", "zero_point": 40, "maximum": 99}),
        (64, {"zero_point": 3, "minimum": 9}),
    ],
)
def test_every_sum_gives_tflites_result(channels, attrs):
    graph = scaled(*anywhere_on_the_stairs(channels, channels), **attrs)
    check(graph, [DATA])


def test_one_factor_for_all_channels():
    graph = scaled(1518500250, -7, np.arange(32) * 1000 - 20000)
    check(graph, [DATA])


def test_channels_whose_bias_dwarfs_their_sums():
    graph = scaled(*anywhere_on_the_stairs(0, 32, (-21, -14)))
    check(graph, [DATA])


def test_sums_whose_bits_are_huge_floats_or_nans():
    biases = [sign * 2**power - 16000 for sign in (1, -1) for power in range(14, 30)]
    graph = scaled([1518500250] * 32, [-5] * 32, biases)
    check(graph, [DATA])


@pytest.mark.parametrize(("bias", "minimum"), [(2**31 - 16000, 0), (-16000, -100)])
def test_sums_that_wrap_or_keep_their_sign_are_scaled_in_another_way(bias, minimum):
    graph = scaled([1518500250] * 32, [-5] * 32, [bias] * 32, dtype="int8", minimum=minimum)
    check(graph, [DATA], as_subnormals=False)


def test_padded_convolutions_of_each_kind():
    net = Network("int8")
    x = net.data(1, 13, 12, 24)
    for layer in (net.conv(x, 40, 3, activation="relu6"), net.depthwise(x, 5, activation="relu")):
        graph = net.build(layer)
        check(graph, random_inputs(graph))


def test_a_caller_that_flushes_subnormals_to_zero_gets_the_same_and_keeps_its_mode():
    """Loading a library that was built with -ffast-math can leave a thread in that mode."""
    libm, graph = ctypes.CDLL(ctypes.util.find_library("m")), scaled(*anywhere_on_the_stairs(1, 64))
    check(graph, [DATA])
    program, (expected,) = byoc.compile(graph, AnyCpu(cpu="znver5"), 1), byoc.interpret(graph, DATA)
    usual = np.zeros(8, np.uint32)  # The last word of x86-64's fenv_t is MXCSR.
    libm.fegetenv(usual.ctypes)
    flushing, after = usual | np.uint32([0] * 7 + [0x8040]), usual.copy()
    libm.fesetenv(flushing.ctypes)
    try:
        (result,) = program.run(DATA)
        libm.fegetenv(after.ctypes)
    finally:
        libm.fesetenv(usual.ctypes)
    np.testing.assert_array_equal(result, expected, strict=True)
    assert after[7] >> 6 == flushing[7] >> 6


def test_exported_code_has_no_subnormals_to_slow_another_processor(tmp_path):
    program = byoc.compile(scaled(*anywhere_on_the_stairs(1, 64)), "cpu")
    for cpu in ("znver4", "znver5"):
        (tmp_path / cpu).mkdir()
        export(program, tmp_path / cpu / "net.o", triple="x86_64-linux-gnu", cpu=cpu)
    assert (tmp_path / "znver5" / "net.o").read_bytes() == (tmp_path / "znver4" / "net.o").read_bytes()
