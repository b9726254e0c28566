"""npu_registers, npu_counters, npu_fetch and npu_queue."""

import itertools
import random
from collections import deque

from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from cocotbext.axi import AxiLiteBus, AxiLiteMaster, AxiResp
from unit import Unit, chance, pack, test, unpack, word

from byoc.accelerators.npu.isa import Command, Compute, CounterId, Fault, Load, Register, Store


async def host_of(dut):
    host = AxiLiteMaster(
        AxiLiteBus.from_prefix(dut, "s_axil"), dut.clk_i, dut.rst_ni, reset_active_level=False
    )
    unit = await Unit.reset(dut, counter_value=0xC0FFEE)
    Clock(dut.clk_i, 10, "ns").start()
    writes, reads = host.write_if, host.read_if
    for channel in writes.aw_channel, writes.w_channel, writes.b_channel, reads.ar_channel, reads.r_channel:
        channel.set_pause_generator(chance(0.5) for _ in itertools.count())
    return unit, host


@test
async def registers_honour_strobes_and_refuse_unknown_addresses(dut):
    unit, host = await host_of(dut)
    await host.write_dwords(Register.STREAM_ADDRESS, [0x11223344, 0x55667788])
    await host.write_byte(Register.STREAM_ADDRESS + 1, 0xAA)
    assert await host.read_dwords(Register.STREAM_ADDRESS, 2) == [0x1122AA44, 0x55667788]
    assert (unit.stream_address, unit.stream_bytes) == (0x1122AA44, 0x55667788)
    addresses = [random.getrandbits(32) for _ in range(4)]
    await host.write_dwords(Register.BASES, addresses)
    await host.write_dword(Register.REPORTS, 0x4000)
    assert await host.read_dwords(Register.BASES, 4) == addresses
    assert unit.bases == sum(address << 32 * base for base, address in enumerate(addresses))
    assert await host.read_dword(Register.LANES) == 4
    assert await host.read_dword(Register.REPORTS) == unit.reports_address == 0x4000
    assert (await host.read_dword(Register.COUNTERS + 20), unit.counter_word) == (0xC0FFEE, 5)
    assert (await host.read(0x80, 4)).resp == (await host.write(0x80, bytes(4))).resp == AxiResp.SLVERR


@test
async def registers_keep_the_first_fault_and_interrupt_once_the_bus_is_idle(dut):
    unit, host = await host_of(dut)
    await host.write_dword(Register.START, 1)
    assert (await host.read_dword(Register.STATUS), unit.run, unit.timing) == (1, 1, 1)
    assert (await host.write(Register.STREAM_BYTES, bytes(4))).resp == AxiResp.SLVERR
    for fault in Fault.TRANSFER, Fault.BUS, Fault.NONE:
        await unit.set(fault=fault)
        await ClockCycles(dut.clk_i, 3)
    assert (unit.run, unit.irq) == (0, 0)
    await unit.set(bus_idle=1)
    await ClockCycles(dut.clk_i, 3)
    assert (await host.read_dword(Register.STATUS), unit.irq) == (Fault.TRANSFER << 4 | 2, 1)
    await host.write_dword(Register.ACKNOWLEDGE, 1)
    await ClockCycles(dut.clk_i, 2)
    assert (unit.irq, unit.timing) == (0, 0)


async def counter_values(unit):
    words = []
    for index in range(2 * len(CounterId)):
        await unit.set(word=index)
        words.append(unit.value)
    return [low | high << 32 for low, high in zip(words[::2], words[1::2], strict=True)]


@test
async def counters_add_up_and_carry_into_their_high_words(dut):
    unit = await Unit.reset(dut)
    flags = "multiplying", "stall_weights", "stall_input", "stall_output", "stall_command"
    await unit.tick(timing=1)
    expected = [2, 0, 0, 0, 0, 0, 2**32 - 500, 0]
    dut.g_counter[int(CounterId.BYTES_READ)].count_q.value = expected[CounterId.BYTES_READ]
    for _ in range(100):
        raised, read, written = [chance(0.5) for _ in flags], random.randrange(17), random.randrange(17)
        await unit.tick(**dict(zip(flags, raised, strict=True)), beats_read=read, beats_written=written)
        expected = [a + b for a, b in zip(expected, [1, *raised, 16 * read, 16 * written], strict=True)]
    await unit.tick(timing=0)
    assert await counter_values(unit) == expected


@test
async def counters_report_for_one_engine_at_a_time(dut):
    unit = await Unit.reset(dut, timing=1, reports_address=0x2000)
    await unit.tick(run=1)
    for request, winner, address in (0b110, 0b010, 0x2000), (0b100, 0b100, 0x2020), (0b111, 0b001, 0x2040):
        await unit.set(request=request, report_sent=0)
        cycles = (await counter_values(unit))[CounterId.CYCLES]
        assert unit.granted == winner
        await unit.tick()
        assert (unit.granted, unit.report_valid, unit.report % 2**32) == (0, 1, cycles)
        assert unit.report >> 224 == winner.bit_length()
        assert 16 * unpack("burst_t", unit.report_burst).beat_address == address
        await unit.tick(report_sent=1)


async def deal(dut, stream, address=0x1000):
    """Serve a stream to npu_fetch while its queues fill at random. Returns what each queue got."""
    unit = await Unit.reset(dut, stream_address=address, stream_bytes=len(stream))
    beats, queues = deque(), [b"", b"", b""]
    while not (unit.done or unit.fault):
        arrives, ready = bool(beats) and chance(0.7), chance(0.5)
        await unit.set(beat_valid=arrives, beat=beats.popleft() if arrives else 0)
        await unit.set(burst_ready=ready, full=random.getrandbits(3))
        if ready and unit.burst_valid:
            burst = unpack("burst_t", unit.burst)
            start = 16 * burst.beat_address - address
            beats.extend(stream[start + 16 * i :][:16] for i in range(burst.length + 1))
        if unit.push:
            assert not unit.push & int(dut.full_i.value)
            queues[unit.push.bit_length() - 1] += unit.low_bytes("beat", 16)
        await unit.tick()
    return unit, queues


@test
async def fetch_deals_each_command_to_its_engine(dut):
    kinds = Load, Compute, Store
    commands = [random.choice(kinds)(rows=index) for index in range(60)]
    unit, queues = await deal(dut, b"".join(map(Command.encode, commands)))
    by_kind = [[command for command in commands if type(command) is kind] for kind in kinds]
    assert not unit.fault
    assert queues == [b"".join(map(Command.encode, each)) for each in by_kind]
    assert list(vars(unpack("progress_t", unit.dealt)).values()) == list(map(len, by_kind))


@test
async def fetch_refuses_bad_streams(dut):
    for stream in (
        bytes(32),
        Load(after_loads=1).encode(),
        Store(after_computes=1).encode(),
        Compute(second=1).encode()[:48],
    ):
        assert (await deal(dut, stream))[0].fault
    assert (await deal(dut, Load().encode(), address=0x1010))[0].fault


@test
async def queue_starts_a_command_after_those_it_follows_and_then_reports(dut):
    unit = await Unit.reset(dut)
    commands = Load(after_loads=1, after_computes=2, after_stores=3, report=True, rows=7), Load(address=7)
    stream = b"".join(map(Command.encode, commands))
    assert len(stream) == 3 * 16
    for at in range(0, len(stream), 16):
        await unit.tick(push=1, beat=stream[at : at + 16])
    for loads, computes, stores in (0, 2, 3), (1, 1, 3), (1, 2, 2):
        for _ in range(4):
            await unit.tick(
                push=0, finished=pack("progress_t", loads=loads, computes=computes, stores=stores)
            )
            assert not unit.start
        assert (unit.awaits_load, unit.awaits_store) == (loads < 1, stores < 3)
    await unit.tick(finished=pack("progress_t", loads=1, computes=2, stores=3))
    await unit.tick()
    assert (unit.start, unit.command) == (1, word(commands[0].encode()))
    await unit.tick(done=1)
    for _ in range(5):
        await unit.tick(done=0)
        assert (unit.report, unit.start) == (1, 0)
    await unit.tick(report_granted=1)
    await unit.tick(report_granted=0)
    assert (unit.start, unit.command) == (1, word(commands[1].encode()))
    await unit.tick(done=1)
    assert (unit.report, unit.awaits_command) == (0, 1)
