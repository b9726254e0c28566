"""The target as users meet it: parameters, what it declines, its outputs and its counters."""

import numpy as np
import pytest

import byoc
from byoc import ops, rtl
from byoc.accelerators.npu import Npu, driver, isa
from byoc.errors import HardwareError, TargetError
from byoc.ops import layers
from tests.support import Network, random_inputs, run_like_interpreter
from tests.support.npu import SMALLEST, run_on_npu


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"lanes": 12}, "lanes must be one of 4, 8, 16, 32, 64"),
        ({"sram_kib": 31}, "sram_kib must be an integer from 32 to 1024"),
        ({"bytes_per_cycle": 0}, "bytes_per_cycle must be a number from 0.1 up"),
    ],
)
def test_bad_parameters_are_refused(parameters, message):
    with pytest.raises(TargetError, match=message):
        byoc.target("npu", **parameters)


@pytest.mark.parametrize(
    ("dtype", "layer", "reason"),
    [
        ("int16", lambda net, x: net.conv(x, 2), "reads and writes int8 and uint8, not int16"),
        ("int8", lambda net, x: layers.add(x, net.data(3), output=net.quant(1e-8)), "scale is too fine"),
        ("uint8", lambda net, x: ops.resize_bilinear(x, size=(8, 6)), "LiteRT resizes uint8 in floats"),
        ("int8", lambda net, x: net.softmax(net.data(1, 9000)), "over 9,000 values needs more sram_kib"),
    ],
)
def test_what_it_cannot_run_stays_on_the_cpu_with_a_reason(dtype, layer, reason):
    net = Network(dtype)
    (row,) = run_like_interpreter(net.build(layer(net, net.data(1, 4, 4, 3))), [SMALLEST]).placement
    assert row.target == "cpu"
    assert reason in row.reason


def test_reshapes_give_arrays_of_their_own():
    net = Network()
    data = net.data(1, 2, 3, 4)
    hidden = net.conv(data, 4)
    views = [ops.reshape(source, shape=shape) for source in (data, hidden) for shape in ((24,), (6, 4))]
    graph = net.build(*views)
    inputs = random_inputs(graph)
    arrays = [*inputs, *run_on_npu(graph, SMALLEST).run(*inputs)]
    assert not any(
        np.shares_memory(first, second) for at, first in enumerate(arrays) for second in arrays[:at]
    )


@pytest.mark.parametrize("is_constant", [False, True])
def test_a_product_whose_right_operand_has_more_axes_of_size_1(is_constant):
    net = Network()
    left, shape = net.data(3, 9), (1, 1, 9, 5)
    weights = net.constant(net.rng.integers(-128, 128, shape, np.int8), net.quant())
    right = weights if is_constant else net.data(*shape)
    run_on_npu(net.build(layers.batch_matmul(left, right, output=net.quant(1.0))), SMALLEST)


def test_a_copy_with_many_axes_is_cut_along_its_shortest():
    net = Network()
    graph = net.build(layers.tile(net.data(5, 5, 5, 2, 3), repeats=(1, 3, 1, 2, 1)))
    assert run_on_npu(graph).profile.cycles < 5000


def test_a_mirror_pad_of_every_axis_costs_under_two_cycles_a_byte():
    net = Network()
    graph = net.build(layers.mirror_pad(net.data(5, 6, 7, 8), widths=[(2, 3)] * 4))
    assert run_on_npu(graph).profile.cycles < 2 * graph.outputs[0].type.size


def test_constant_addends_clamps_and_per_channel_scales():
    net = Network()
    offset = net.constant(net.rng.integers(-128, 128, (3, 9), np.int8), net.quant())
    clamped = ops.clamp(net.add(net.data(3, 9), offset), minimum=-20, maximum=50)
    multipliers, shifts = net.rng.integers(2**30, 2**31, 9, np.int32), np.arange(-4, 5, dtype=np.int32)
    run_on_npu(
        net.build(ops.requantize(clamped, multipliers, shifts, dtype=np.uint8, input_zero_point=-7)), SMALLEST
    )


@pytest.fixture(scope="module")
def small():
    return Network().small_mobilenet()


def test_each_cycle_has_one_layer_and_one_cause(small, tmp_path):
    program = run_on_npu(small, SMALLEST)
    profile = program.profile.to_dict()
    rows = {row["name"]: row for row in profile["layers"]}
    # `stall_pipeline` is what the other counters leave, so a cycle that they miss or count twice shows there.
    (stage,) = (each for each in program.stages if each.target is SMALLEST)
    commands = str(SMALLEST.image(stage.region)).lower().count("compute")
    assert all(row["stall_pipeline"] > 0 for row in rows.values())
    assert 10 * commands < profile["stall_pipeline"] - rows["softmax"]["stall_pipeline"] < 40 * commands
    # 36 pixels, in 6 groups of one step and in 2 groups of three.
    assert rows["expand"]["compute_cycles"] == rows["project"]["compute_cycles"] == 216
    assert rows["stem"]["stall_command"] > SMALLEST.read_latency
    assert rows["softmax"]["stall_output"] > SMALLEST.write_latency
    assert rows["stem"]["bytes_read"] > small.inputs[0].type.size
    assert rows["expand"]["bytes_written"] == 0

    with rtl.waveform(tmp_path / "first.vcd", (0, 1)) as clock:
        program.run(*random_inputs(small, seed=1))
    # The harness's own count also has the cycles in which the host reads the counters.
    assert 0 <= clock.cycles - sum(row["cycles"] for row in rows.values()) < 100
    assert program.profile.cycles == profile["cycles"]


def test_slower_memory_costs_stalls_and_no_rebuild(small):
    slow = Npu(lanes=4, sram_kib=32, bytes_per_cycle=1, read_latency=2000, write_latency=1000)
    quick, slowly = (run_like_interpreter(small, [npu]).profile for npu in (SMALLEST, slow))
    assert slowly.compute_cycles == quick.compute_cycles
    assert slowly.cycles > slowly.bytes_read + 2000 + 1000 > quick.cycles
    assert slow.design().build().library == SMALLEST.design().build().library


def test_a_fault_becomes_an_error_that_names_it():
    with SMALLEST.design().build().simulate() as device:
        stream = device.memory.map(np.frombuffer(isa.Load(rows=0).encode(), np.uint8))
        with pytest.raises(HardwareError, match="transfer fault: a load or store that is empty"):
            driver.execute(device, stream.address, 16)
