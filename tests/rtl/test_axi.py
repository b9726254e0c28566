"""The AXI4-Lite host and the AXI4 memory."""

import numpy as np
import pytest

from byoc import rtl
from byoc.errors import TargetError

READ, WRITE, COPY, HASTY, FOREVER = 1, 2, 3, 4, 8


def dma(watchdog=5000, host_latency=0, **memory):
    buses = {
        "regs": rtl.AxiLite("s_axil", latency=host_latency),
        "memory": rtl.AxiMemory("m_axi", **memory),
        "irq": rtl.Pin(),
    }
    return rtl.Design("designs/dma.sv", buses=buses, watchdog=watchdog).build().simulate("a test")


def transfer(device, mode, source, destination, beats):
    """The cycles from the start to the interrupt."""
    device.regs.write(0, [source, destination, beats, mode])
    start = device.cycles
    device.irq.wait()
    return device.cycles - start


def timed(device, mode, beats):
    source, destination = (device.memory.allocate(beats * 16, np.uint8) for _ in range(2))
    return transfer(device, mode, source.address, destination.address, beats)


@pytest.mark.parametrize("seed", range(4))
def test_a_copy_is_exact_whatever_the_delays_and_the_initial_state(seed):
    data = np.random.default_rng(seed).integers(0, 256, 1000 * 16, np.uint8)
    with rtl.conditions(stalls=0.2 * seed, random_state=True, seed=seed), dma() as device:
        source, result = device.memory.map(data), device.memory.allocate(data.shape, np.uint8)
        transfer(device, COPY, source.address, result.address, 1000)
        assert device.memory.bytes_read == device.memory.bytes_written == data.size
        assert device.regs.read(0, 4).tolist() == [source.address, result.address, 1000, 1]
    np.testing.assert_array_equal(result.array, data)


@pytest.mark.parametrize(
    ("mode", "bytes_per_cycle", "cycles_per_beat"),
    [
        (READ, 12, 16 / 12),
        (WRITE, 12, 16 / 12),
        (COPY, 12, 32 / 12),
        (READ, 2.5, 6.4),
        (READ, 64, 1),
        (COPY, 32, 1),
    ],
)
def test_reads_and_writes_share_the_bandwidth(mode, bytes_per_cycle, cycles_per_beat):
    with dma(bytes_per_cycle=bytes_per_cycle) as device:
        extra = timed(device, mode, 14_000) - timed(device, mode, 2000)
    assert extra == pytest.approx(12_000 * cycles_per_beat, abs=2)


@pytest.mark.parametrize(
    ("on", "bytes_per_cycle", "expected"),
    [
        (0b001, 3, [3, 0, 0]),
        (0b011, 3, [1.5, 1.5, 0]),
        (0b101, 5, [1, 0, 4]),
        (0b111, 6, [1, 1, 4]),
        (0b111, 24, [4, 4, 16]),
    ],
)
def test_ports_of_one_memory_take_turns_at_its_bandwidth(on, bytes_per_cycle, expected):
    memory = {"bytes_per_cycle": bytes_per_cycle, "read_latency": 2, "write_latency": 2}
    buses = {name: rtl.AxiMemory(**memory, shares=None if name == "b" else "b") for name in "abc"}
    with rtl.Design("designs/greedy.sv", buses=buses, tie={"on": on}).build().simulate() as device:
        device.a.allocate(16, np.uint8, address=0)
        device.step(10_000)
        moved = [device.a.bytes_read, device.b.bytes_written, device.c.bytes_read]
    assert [each / 10_000 for each in moved] == pytest.approx(expected, abs=0.01)


def test_latencies_are_exact():
    # The address goes out with the last register's response; a write's data follows a cycle later.
    with dma() as device:
        assert (timed(device, READ, 1), timed(device, WRITE, 1)) == (500, 251)
    with dma(read_latency=1, write_latency=7) as device:
        assert (timed(device, READ, 1), timed(device, WRITE, 1)) == (1, 8)


@pytest.mark.parametrize(("beats", "cycles"), [(8, 8), (108, 1 + 100 * 16)])
def test_idle_time_saves_up_one_burst_and_no_more(beats, cycles):
    with dma(bytes_per_cycle=1, read_latency=1) as device:
        device.step(10_000)
        assert timed(device, READ, beats) == cycles


def test_strict_conditions_also_answer_sooner_than_the_latency():
    with rtl.conditions(stalls=0.01, strict=True), dma() as device:
        waits = [timed(device, READ, 1) for _ in range(50)]
    assert min(waits) < 5 and max(waits) > 500


def test_few_bursts_in_flight_expose_the_latency():
    with dma(outstanding=1) as device:
        assert timed(device, READ, 160) > 10 * 500


def test_a_read_is_charged_whole_beats():
    with dma() as device:
        transfer(device, READ, device.memory.map(np.zeros(17, np.uint8)).address, 0, 2)
        assert device.memory.bytes_read == 32


@pytest.mark.parametrize(
    ("mode", "size", "message"),
    [
        (
            READ,
            32,
            r"m_axi_araddr_o reads 0x1020, outside the buffers: 0 bytes past the end of x \(32 bytes\)",
        ),
        (WRITE, 47, r"m_axi_awaddr_o writes 0x102f, outside the buffers: 0 bytes past the end of x"),
        (
            WRITE | HASTY,
            48,
            "finished with 1 writes to memory still on their way; it must wait for m_axi_bvalid_i",
        ),
        (
            READ | FOREVER,
            48,
            r"dma hangs in a test at cycle \d+: nothing new has moved .* irq waits for irq_o",
        ),
        (0, 48, r"nothing has moved since cycle 8: irq waits for irq_o to be 1, and it is 0"),
    ],
)
def test_a_design_that_misbehaves_is_named(mode, size, message):
    with pytest.raises(rtl.SimulationError, match=message), dma() as device:
        buffer = device.memory.allocate(size, np.uint8, name="x")
        transfer(device, mode, buffer.address, buffer.address, 3)


def test_a_mapped_array_cannot_be_written():
    data = np.zeros(16, np.uint8)
    with pytest.raises(rtl.SimulationError, match="in weights, which is read-only"), dma() as device:
        transfer(device, WRITE, 0, device.memory.map(data, name="weights").address, 1)
    assert data.flags.writeable
    assert not data.any()


@pytest.mark.parametrize("mode", [READ, WRITE])
def test_bus_errors_can_go_to_the_design_instead(mode):
    with dma(bus_errors=True) as device:
        transfer(device, mode, 0x8000, 0x8000, 3)
        assert device.regs.read(12) == 0b11


def test_registers_are_polled_and_an_error_response_raises():
    with dma() as device:
        device.regs.write(0, [device.memory.allocate(16, np.uint8).address, 0, 1, READ])
        device.regs.wait(12, 1)
        assert 508 <= device.cycles <= 512
        with pytest.raises(rtl.SimulationError, match="regs answered a read of 0x10 with SLVERR"):
            device.regs.read(16)
        with pytest.raises(TargetError, match="cannot go on after a failure"):
            device.step()


def test_a_poll_that_never_ends_is_a_hang():
    message = "regs waits for bits 0x1 of register 0xc to be 0x1, and it reads 0x0"
    with pytest.raises(rtl.SimulationError, match=message) as caught, dma() as device:
        device.regs.wait(12, 1)
    assert caught.value.hung


def test_the_host_has_a_latency():
    with dma(host_latency=10) as device:
        device.regs.write(0, [1, 2, 3])
        assert (device.cycles, device.regs.bytes_read) == (3 * 12, 12)


def test_buffers_and_addresses_that_cannot_be_are_refused():
    with dma() as device:
        device.memory.allocate(16, np.uint8, name="first", address=64)
        with pytest.raises(TargetError, match="second at 0x48 overlaps first"):
            device.memory.allocate(16, np.uint8, name="second", address=72)
        with pytest.raises(TargetError, match="does not fit at 0xfffffffc of memory"):
            device.memory.allocate(16, np.uint8, address=2**32 - 4)
        with pytest.raises(TargetError, match="0x100 does not fit the 8 bits of s_axil_awaddr_i"):
            device.regs.write(0xFC, [1, 2])
        with pytest.raises(TargetError, match="4294967296 does not fit the 32 bits"):
            device.regs.write(0, 2**32)


PINS = "ask announce put last address length size burst strobes id word received received_id"


def puppet():
    buses = {"memory": rtl.AxiMemory("", read_latency=4, write_latency=4)}
    return (
        rtl.Design("designs/puppet.sv", buses=buses | dict.fromkeys(PINS.split(), rtl.Pin()))
        .build()
        .simulate()
    )


def act(device, pulse, **pins):
    for name, level in ({"size": 2, "burst": 1, "last": 1, "strobes": 15} | pins).items():
        getattr(device, name).set(level)
    getattr(device, pulse).pulse()


@pytest.mark.parametrize(("burst", "words"), [(0, [2, 2, 2, 2]), (1, [2, 3, 4, 5]), (2, [2, 3, 0, 1])])
def test_fixed_incrementing_and_wrapping_bursts(burst, words):
    with puppet() as device:
        device.memory.map(np.arange(8, dtype=np.int32), address=0x100)
        act(device, "ask", address=0x108, length=3, burst=burst, id=9)
        device.step(10)
        assert device.received.get(4, np.int32).tolist() == words
        assert device.received_id.get() == 9


def test_a_write_lands_with_its_response_and_only_where_strobed():
    with puppet() as device:
        buffer = device.memory.allocate(4, np.uint8, address=0)
        act(device, "announce")
        act(device, "put", word=0x04030201, strobes=0b0110)
        device.step(3)
        assert buffer.array.tolist() == [0xA5] * 4
        device.step(1)
        assert buffer.array.tolist() == [0xA5, 2, 3, 0xA5]


@pytest.mark.parametrize(
    ("acts", "message"),
    [
        ([("ask", {"address": 0xFFC, "length": 1})], "ARADDR = 0xffc crosses a 4 KiB boundary"),
        ([("announce", {"address": 0xFFC, "length": 1})], "AWADDR = 0xffc crosses a 4 KiB boundary"),
        ([("ask", {"size": 3})], "is wider than the bus"),
        ([("ask", {"burst": 3})], "reserved burst type"),
        ([("ask", {"burst": 0, "length": 16})], "too long for its type"),
        ([("ask", {"burst": 2, "length": 2})], "must be aligned and have 2, 4, 8 or 16 beats"),
        ([("announce", {"length": 1}), ("put", {})], "WLAST is 1 on beat 1 of 2"),
        ([("announce", {"address": 2}), ("put", {})], "WSTRB enables byte 0, which is not part"),
        ([("put", {}), ("ask", {})], "broken handshake: WVALID fell while WREADY was low"),
    ],
)
def test_a_broken_axi_rule_is_named(acts, message):
    with pytest.raises(rtl.SimulationError, match=message), puppet() as device:
        device.memory.allocate(0x2000, np.uint8, address=0)
        for pulse, pins in acts:
            act(device, pulse, **pins)
