"""Other people's cores and engines, and what a processor needs of a driver."""

import numpy as np
import pytest

import byoc
from byoc import ops, rtl
from byoc.backend import Meter
from byoc.errors import TargetError
from tests.rtl.test_buses import mixed
from tests.rtl.test_protocols import COPIED, MASTERS, WORDS, built, prepare
from tests.support import Network, assert_same, random_inputs
from tests.support.hwpe import Hwpe
from tests.support.picorv32 import BUSES, Picorv32

HARD = {"stalls": 0.3, "strict": True}


def run(graph, target, conditions):
    program, inputs = byoc.compile(graph, [target]), random_inputs(graph)
    with rtl.conditions(**conditions):
        for got, expected in zip(program.run(*inputs), ops.interpret(graph, *inputs), strict=True):
            assert_same(got, expected)
    return [row for row in program.profile.layers if row.target == target.name]


@pytest.mark.system
@pytest.mark.parametrize("conditions", [{}, HARD], ids=["calm", "stalls"])
@pytest.mark.parametrize("bus", BUSES)
def test_picorv32_adds_a_bias_from_firmware(shared_data, bus, conditions):
    builder = ops.Builder()
    x = builder.input("x", (9, 7), np.int32)
    for name in ("first", "second"):
        with builder.layer(name):
            x = ops.bias_add(x, builder.constant(np.arange(7, dtype=np.int32) * -(10 ** len(name))))
    rows = run(builder.build(x), Picorv32(bus=bus), conditions)
    assert [row.bytes_written for row in rows] == [
        4 * (63 + 1)
    ] * 2  # the sums, and the word that says "done"


@pytest.mark.system
@pytest.mark.parametrize("top", ["mac_top_wrap", "mac_top"])
def test_hwpe_runs_a_dense_layer(shared_data, top):
    net = Network()
    graph = net.build(net.dense(net.data(3, 100), 10))
    (row,) = run(graph, Hwpe(top=top), {})
    assert row.cycles > row.macs == 3000
    # The engine has a real bug: if a grant is late near the end of a vector, it never asks for the last word.
    with pytest.raises(rtl.SimulationError, match=r"hangs .* has had 396 bytes read"):
        run(graph, Hwpe(top=top), HARD)


def test_a_lasting_buffer_outlives_its_layer_and_is_found_again():
    with built().simulate() as device:
        made = []
        for layer in ("first", "second"):
            with device.layer(layer, Meter()):
                code = device.mo.map(WORDS.copy(), name="code", address=0x100, lasting=True)
                stack = device.mo.allocate(4, np.int32, name="stack", lasting=True)
                stack.array[len(made)] = 7
                made.append((code, stack, device.mo.allocate(4, np.int32)))
        assert made[0][:2] == made[1][:2]
        assert stack.read()[:2].tolist() == [7, 7]
        with pytest.raises(TargetError, match="has been released"):
            made[1][2].read()
        with pytest.raises(TargetError, match="already has a lasting buffer code, with another"):
            device.mo.map(WORDS + 1, name="code", address=0x100, lasting=True)
        with pytest.raises(TargetError, match="needs a name="):
            device.mo.map(WORDS, lasting=True)
        code.release()
        assert device.mo.map(WORDS + 1, name="code", address=0x100, lasting=True) is not code


@pytest.mark.parametrize("name", MASTERS)
def test_a_wait_on_memory_ends_with_the_write(name):
    with built().simulate() as device:
        result = prepare(device)[name, 0]
        device.start.pulse()
        result.wait(COPIED[5], index=5)
        assert result.array[5:7].tolist() == [COPIED[5], 0xA5A5A5A5]
        result.wait(COPIED[16] & 0xFFFF0000, index=-1, mask=0xFFFF0000)
        assert result.array.tolist() == COPIED


def test_a_wait_that_never_ends_says_what_the_word_holds():
    message = "hangs .* waits for bits 0xff at 0x1002 to be 0xff, and they are 0xa5"
    with pytest.raises(rtl.SimulationError, match=message), built().simulate() as device:
        flags = device.mo.allocate(3, np.int8)
        with pytest.raises(TargetError, match="no element 3"):
            flags.wait(1, index=3)
        flags.wait(-1, index=2)


@pytest.mark.parametrize("cycles", [3, 20, 31])
def test_a_reset_drops_what_is_under_way_and_keeps_the_buffers(cycles):
    with rtl.conditions(**HARD), built().simulate() as device:
        results = prepare(device)
        device.start.pulse()
        device.step(cycles)
        before = device.cycles, device.mv.bytes_read
        device.reset()
        assert (device.cycles, device.mv.bytes_read) == (before[0] + 8 + 64, before[1])
        device.start.pulse()
        device.done.wait()
    assert all(result.array.tolist() == COPIED for result in results.values())


def test_a_layer_is_charged_for_a_reset_and_keeps_what_its_counters_gained():
    meter = Meter()
    with mixed(design={"idle_cycles": 0}, busy=rtl.Counter("ticks")) as device, device.layer("first", meter):
        device.regs.write(0, 9)
        device.reset()
        assert device.regs.read(0) == 0
    assert {key: meter.charges["first", ""][key] for key in ("cycles", "busy")} == {
        "cycles": 3 + 8 + 3,
        "busy": 6,
    }
