import numpy as np
import pytest

from byoc import ops
from byoc.cpu import Cpu
from byoc.cpu.machine import Machine
from byoc.passes import apply_passes
from tests.cpu.support import check
from tests.support import Network, random_array

AVX2 = Machine.named("avx2", "x86_64-linux-gnu")


def multiply_adds(graph):
    return Cpu().generate(apply_passes(graph), AVX2, {}).source.count('call <32 x float> @"llvm.fma')


def requantized(multiplier, shift, data, dtype="int8", **attrs):
    builder = ops.Builder()
    sums = builder.input("data", data.shape, "int32")
    return builder.build(ops.requantize(sums, np.int32(multiplier), np.int32(shift), dtype=dtype, **attrs))


@pytest.mark.parametrize("seed", range(8))
def test_a_line_climbs_every_step_where_tflite_does(seed):
    rng = np.random.default_rng(seed)
    multiplier, shift = rng.integers(2**30, 2**31, 32), rng.integers(-6, 0, 32)
    data = np.int32(np.arange(-(2**15), 2**15)[:, None].repeat(32, 1))
    zero_point = int(random_array(rng, "int8", ()))
    attrs = {"rounding": ["twice", "once"][seed % 2], "minimum": zero_point if seed % 4 < 2 else None}
    graph = requantized(multiplier, shift, data, zero_point=zero_point, **attrs)
    assert multiply_adds(graph) == 1
    check(graph, [data], cpu=["native", "avx2"][seed // 4])


def test_small_factors_take_two_multiply_adds():
    multiplier = np.random.default_rng(0).integers(2**30, 2**31, 64)
    assert multiply_adds(requantized(multiplier, [-13] * 64, np.zeros((32, 64)))) == 2


@pytest.mark.parametrize("minimum", [None, -100])
def test_channels_whose_bias_dwarfs_their_sums(minimum):
    """Training leaves such channels. Their factors are tiny, and some have a step within their reach."""
    rng = np.random.default_rng(0)
    multiplier, shift = np.int32(rng.integers(2**30, 2**31, 32)), np.int32(rng.integers(-22, -15, 32))
    results = rng.integers(-60, 60, 32).astype(float)
    shift[:8], results[:8] = -16, rng.integers(-20, 20, 8) + 0.5
    bias = np.int32(np.round(results * 2.0 ** (31 - shift) / multiplier))
    builder, data = ops.Builder(), np.arange(-128, 128, dtype=np.int8)[:, None]
    sums = ops.bias_add(ops.dense(builder.input("data", data.shape, "int8"), np.ones((32, 1), np.int8)), bias)
    graph = builder.build(
        ops.requantize(sums, multiplier, shift, dtype="int8", zero_point=-100, minimum=minimum)
    )
    assert multiply_adds(graph)
    check(graph, [data])


@pytest.mark.parametrize("cpu", ["native", "avx2"])
def test_values_that_are_kept_unsigned_between_convolutions(cpu):
    net = Network("int8")
    first = net.conv(net.data(1, 9, 9, 8), 24, activation="relu6")
    second = ops.layers.hard_swish(net.depthwise(first), output=net.quant())
    third = net.conv(net.add(net.conv(second, 24), net.conv(first, 24, 3)), 16, stride=2)
    check(net.build(third, net.dense(third, 5)), cpu=cpu)


@pytest.mark.parametrize("scale", [0.003, 0.02, 0.05, 0.07, 0.4])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_factors_above_a_half_where_the_data_is_known_to_be_small(dtype, scale):
    net, every_byte = Network(dtype), np.arange(256).astype(dtype)
    data, slopes = net.data(256, 256), net.constant(every_byte, net.quant(0.01))
    graph = net.build(ops.layers.prelu(data, slopes, output=net.quant(scale)))
    assert "x i64>" not in Cpu().generate(apply_passes(graph), AVX2, {}).source
    check(graph, [every_byte[:, None].repeat(256, 1)])
