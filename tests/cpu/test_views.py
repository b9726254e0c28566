import numpy as np
import pytest

import byoc
from byoc import ops
from byoc.cpu import Cpu
from byoc.cpu.machine import Machine
from byoc.ops import layers
from byoc.passes import apply_passes
from tests.cpu.support import check
from tests.support import Network, random_inputs
from tests.support.random_graphs import RandomGraph

MOVING = ["slice", "transpose", "reshape", "split_and_join", "concatenate"]
COMPUTING = ["convolution", "depthwise", "dense", "product", "arithmetic", "excite", "pool", "softmax"]


def layers_with_code(graph, machine=None):
    calls = Cpu().generate(apply_passes(graph), machine or Cpu().machine, {}).image.calls
    return {call.layer for call in calls}


def branches(net, axis):
    data = net.conv(net.data(1, 8, 8, 16), 48, name="stem")
    left = net.conv(data[..., 16:], 32, 3, name="left")
    right = net.depthwise(data[..., :32], name="right", output=left.type.quant)
    joined = layers.concatenate(left, right, axis=axis, name="join")
    return net.build(net.conv(joined, 8, name="head"), net.conv(left, 8, name="side"))


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("axis", [1, 3])
def test_slices_and_joins_between_convolutions_have_no_code(dtype, axis):
    graph = branches(Network(dtype), axis)
    assert layers_with_code(graph) == {"stem", "left", "right", "head", "side"}
    check(graph)


def test_a_microcontroller_copies_so_that_buffers_are_freed_sooner():
    machine = Machine.named("rv32im", "riscv32-none-elf")
    assert "join" in layers_with_code(branches(Network("int8"), 3), machine)


def test_attention_reads_its_heads_where_they_are():
    net = Network("float32")
    queries, keys = (ops.transpose(net.data(20, 3, 32), axes=(1, 0, 2)) for _ in range(2))
    graph = net.build(layers.batch_matmul(queries, keys, transpose_right=True, name="scores"))
    assert layers_with_code(graph) == {"scores"}
    check(graph)


def test_a_part_that_is_joined_twice_or_is_an_output_too():
    net = Network("float32")
    first, second = (net.conv(net.data(1, 3, 3, 4), 16) for _ in range(2))
    inner = layers.concatenate(first, second, first, axis=3)
    check(net.build(layers.concatenate(inner, second, axis=3), second, inner[..., 8:40]))


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_depthwise_multiplier_on_some_of_the_channels(dtype):
    net = Network(dtype)
    check(net.build(net.depthwise(net.data(2, 5, 4, 24)[..., 3:20], multiplier=3)))


def test_state_that_is_joined_from_a_view_of_itself():
    net = Network("float32")
    recent = net.state("recent", np.zeros((1, 4, 1, 16), np.float32))
    joined = layers.concatenate(recent[:, 1:], net.conv(net.data(1, 1, 1, 8), 16), axis=1)
    net.update(recent, joined)
    program = byoc.compile(net.build(joined, recent[:, 3:]))
    first, second = (program.run(*random_inputs(program.graph, seed)) for seed in range(2))
    assert first[0][:, 3].all() and not first[0][:, :3].any()
    np.testing.assert_array_equal(second[0][:, :3], first[0][:, 1:])
    np.testing.assert_array_equal(second[1], first[0][:, 3:])


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_that_move_data_between_kernels(seed):
    graph = RandomGraph(np.random.default_rng(seed), 48).build(7, MOVING + COMPUTING)
    check(graph, cpu=["native", "avx2"][seed % 2])
