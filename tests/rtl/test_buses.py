"""APB, SRAM ports, pins and counters, and how buses find their ports."""

import numpy as np
import pytest

from byoc import rtl
from byoc.backend import Meter
from byoc.errors import TargetError

BUSES = {
    "regs": rtl.Apb(""),
    "source": rtl.Sram("in", latency=2),
    "result": rtl.Sram("out", active_low=True, shares="source"),
    "own": rtl.Sram(),
    **dict.fromkeys(["start", "done", "x", "wide", "inverse", "square"], rtl.Pin()),
}


def mixed(without=(), design=None, **buses):
    kept = {name: bus for name, bus in (BUSES | buses).items() if name not in without}
    return rtl.Design("designs/mixed.sv", buses=kept, **design or {}).build().simulate()


@pytest.fixture(params=[0, 0.5], ids=["calm", "stalls"])
def device(request):
    with rtl.conditions(stalls=request.param, random_state=True), mixed() as device:
        yield device


def test_apb(device):
    device.regs.write(0, np.arange(100, dtype=np.int32), step=0)
    device.regs.write(0, -5000)
    assert device.regs.read(0) == 2**32 - 50
    assert device.regs.read(0, dtype=np.int32) == -50
    with pytest.raises(rtl.SimulationError, match="regs answered a write to 0x8 with PSLVERR"):
        device.regs.write(8, 1)


def test_an_apb_access_takes_its_two_phases_and_the_wait():
    with mixed() as device:
        device.regs.write(0, [1] * 10, step=0)
        assert device.cycles == 30


def test_a_block_of_register_accesses_repeats(device):
    with device.repeat(4) as results:
        device.regs.write(0, np.int32([[1, 2], [3, 4], [5, 6], [7, 8]]), step=0)
        device.regs.write(0, 100)
        device.regs.read(0)
    assert results[0].tolist() == [103, 210, 321, 436]


def double(device, words):
    device.regs.write(4, words)
    device.start.pulse()
    device.done.wait()


def test_sram_ports_outside_the_design(device):
    device.source.map(np.arange(8, dtype=np.int16))
    result = device.result.allocate(8, np.int16)
    assert result.address == 8
    double(device, 8)
    assert result.array.tolist() == list(range(0, 16, 2))
    assert device.source.bytes_read == device.result.bytes_written == 16


def test_buffers_are_filled_and_emptied_in_a_repeat_block(device):
    tiles = np.arange(15, dtype=np.int16).reshape(5, 3)
    source, result = device.source.allocate(3, np.int16), device.result.allocate(3, np.int16, address=8)
    with device.repeat(5) as results:
        source.write(tiles)
        double(device, 3)
        result.read()
    np.testing.assert_array_equal(results[0], 2 * tiles)


def test_an_sram_write_outside_the_buffers_is_an_error():
    message = "out_addr writes word 11, outside the buffers"
    with pytest.raises(rtl.SimulationError, match=message), mixed() as device:
        device.source.map(np.zeros(4, np.int16))
        device.result.allocate(3, np.int16, address=8)
        double(device, 4)


def test_a_memory_inside_the_design(device):
    values = np.int16([-2048, -1, 0, 2047])
    device.own.write(12, values)
    np.testing.assert_array_equal(device.own.read(12, 4, np.int16), values)
    assert device.own.read(13) == 0xFFF


def test_pins_of_any_width_need_no_clock(device):
    device.wide.set(2**99 + 5)
    assert (device.inverse.get(), device.cycles) == (2**99 - 6, 0)


def test_a_pipeline_of_fixed_latency(device):
    vectors = np.arange(-20, 20, dtype=np.int8).reshape(10, 4)
    with device.repeat(11) as results:
        device.x.set(np.pad(vectors, ((0, 1), (0, 0))))
        device.step()
        device.square.get(dtype=np.int16)
    np.testing.assert_array_equal(results[0][1:], vectors[:, 3].astype(int) ** 2)
    assert device.cycles == 11


def test_a_layer_is_charged_cycles_bytes_and_counters_that_wrap():
    meter = Meter()
    with mixed(busy=rtl.Counter("ticks")) as device:
        device.step(14)
        with device.layer("first", meter):
            device.regs.write(0, 1)
            device.regs.read(0)
            device.charge(host_bytes=7)
    expected = {"cycles": 6, "bytes_read": 4, "bytes_written": 4, "busy": 6, "host_bytes": 7}
    assert meter.charges == {("first", ""): expected}


def test_a_cycle_counter_must_agree_with_the_clock():
    message = 'in layer "first" at cycle 5: its counter cycles gained 0 while the clock rose 5 times'
    with (
        pytest.raises(rtl.SimulationError, match=message),
        mixed(cycles=rtl.Counter("square")) as device,
        device.layer("first", Meter()),
    ):
        device.step(5)


def test_a_port_map_overrides_the_prefix():
    ports = {"en": "own_en", "we": "own_we", "addr": "own_addr", "wdata": "own_din", "rdata": "own_dout"}
    with mixed(own=rtl.Sram("in", ports=ports)) as device:
        device.own.write(1, 77)
        assert device.own.read(1) == 77


def test_the_polarity_of_reset_can_be_named():
    with mixed(design={"clock": "clock", "reset": "reset", "reset_active": "low"}) as device:
        device.regs.write(0, 5)
        assert device.regs.read(0) == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"without": ["start", "x"]}, r'nothing drives start, x of mixed; .* tie={"start": 0}'),
        ({"regs": rtl.Apb("cfg")}, "mixed has no port cfg_psel for regs; .* Not yet bound: .*PSEL"),
        ({"done": rtl.Pin("dome")}, r"no port dome for the pin done; did you mean done\?"),
        ({"design": {"tie": {"start": 0}}}, "start cannot be both a tie and the pin start"),
        ({"design": {"tie": {"done": 0}}}, "done is an output of mixed, but a tie must be an input"),
        ({"without": ["start"], "design": {"tie": {"start": 2}}}, "2 does not fit the 1 bits"),
        ({"own": rtl.Sram(ports={"adress": "own_addr"})}, "own maps adress, which is no signal of Sram"),
        ({"source": rtl.Sram("in", shares="regs")}, "source shares regs, which must be a memory bus"),
        ({"step": rtl.Pin("done")}, "a bus cannot be called step"),
    ],
)
def test_wiring_that_cannot_work_is_refused(changes, message):
    with pytest.raises(TargetError, match=message), mixed(**changes):
        pass


def test_settings_have_bounds():
    with pytest.raises(
        TargetError, match=r"AxiMemory's bytes_per_cycle must be a number from 0\.001 up, not 0"
    ):
        rtl.AxiMemory(bytes_per_cycle=0)
