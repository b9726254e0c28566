"""npu_bursts, npu_reader, npu_writer and npu_decoder."""

import random
from collections import deque

from unit import Unit, burst_strobes, chance, pack, random_burst, signed, test, unpack, word

from byoc.accelerators.npu.isa import Base, Load, Place
from byoc.accelerators.npu.packing import compressed

SCRATCHPAD, WEIGHTS, PACKED, FETCH = range(4)


async def cut(unit, command):
    await unit.tick(command=command, start=1)
    bursts, done = [], False
    while not (done or unit.fault):
        ready = chance(0.6)
        await unit.set(start=0, ready=ready)
        if ready and unit.valid:
            bursts.append(unpack("burst_t", unit.burst))
        done = unit.done
        await unit.tick()
    return bursts


@test
async def bursts_move_each_byte_once_and_stay_within_4_kib(dut):
    bases = [0x7F00 + 0x1234 * base for base in Base]
    unit = await Unit.reset(dut, bases=sum(address << 32 * base for base, address in enumerate(bases)))
    for base in [*Base] * 10:
        size = random.choice([1, 15, 16, 256, random.randint(1, 700)])
        address, on_chip, stride = random.randrange(300), random.randrange(20), size + random.randrange(999)
        load = Load(address=address, stride=stride, on_chip=on_chip, pitch=size + 3, row_bytes=size, rows=3)
        load.base, address = base, bases[base] + address
        bursts, moved = await cut(unit, load), []
        for burst in bursts:
            assert burst.beat_address // 256 == (burst.beat_address + burst.length) // 256
            places = range(burst.first_byte, 16 * burst.length + burst.last_byte + 1)
            moved += [(16 * burst.beat_address + i, (burst.on_chip + i) % 2**20) for i in places]
        rows = [(address + row * stride, on_chip + row * load.pitch) for row in range(3)]
        assert moved == [(source + i, target + i) for source, target in rows for i in range(size)]
        assert [burst.ends_command for burst in bursts] == [0] * (len(bursts) - 1) + [1]


@test
async def bursts_refuse_what_is_empty_misaligned_or_outside(dut):
    for load in (
        Load(rows=0, row_bytes=1),
        Load(rows=1, row_bytes=0),
        Load(rows=1, row_bytes=2, on_chip=4095),
        Load(rows=3, row_bytes=16, pitch=2048),
        Load(rows=1, row_bytes=16, address=8, place=Place.WEIGHTS),
        Load(rows=2, row_bytes=16, place=Place.PACKED),
    ):
        unit = await Unit.reset(dut)
        await cut(unit, load)
        assert unit.fault


@test
async def reader_sends_each_beat_to_its_place(dut):
    unit = await Unit.reset(dut, m_axi_arready=0, m_axi_rvalid=0, m_axi_rresp=0, m_axi_rlast=0, m_axi_rdata=0)
    waiting = {
        "fetch": deque(random_burst(FETCH) for _ in range(8)),
        "load": deque(random_burst(random.choice([SCRATCHPAD, WEIGHTS, PACKED])) for _ in range(80)),
    }
    loads = sum(
        burst.ends_command and burst.place != PACKED for bursts in waiting.values() for burst in bursts
    )
    accepted, answers, expected, offered = deque(), deque(), deque(), False
    while any(waiting.values()) or not unit.idle or unit.finished_load:
        valid = {name: bool(bursts) and chance(0.5) for name, bursts in waiting.items()}
        for name, bursts in waiting.items():
            await unit.set(
                **{f"{name}_valid": valid[name], name: valid[name] and pack("burst_t", **vars(bursts[0]))}
            )
        offered, address_ready, room = offered or (bool(answers) and chance(0.8)), chance(0.7), chance(0.7)
        data, last = answers[0] if offered else (0, 0)
        await unit.set(m_axi_rvalid=offered, m_axi_rdata=data, m_axi_rlast=last)
        await unit.set(m_axi_arready=address_ready, beat_ready=room)

        if unit.beat_valid and room:
            assert (unit.beat_place, unit.beat_address, unit.beat_strobes, unit.beat) == expected.popleft()
        if offered and unit.m_axi_rready:
            offered = not answers.popleft()
        if address_ready and unit.m_axi_arvalid:
            burst = accepted.popleft()
            assert (unit.m_axi_araddr, unit.m_axi_arlen) == (16 * burst.beat_address, burst.length)
            for beat, strobes in enumerate(burst_strobes(burst)):
                answers.append((random.getrandbits(128), beat == burst.length))
                expected.append((burst.place, burst.on_chip + 16 * beat, strobes, answers[-1][0]))
        accepted.extend(
            waiting[name].popleft() for name in waiting if valid[name] and getattr(unit, f"{name}_ready")
        )
        loads -= unit.finished_load
        await unit.tick()
    assert (loads, len(expected), unit.fault) == (0, 0, 0)


@test
async def writer_sends_stores_and_reports_with_only_their_own_bytes(dut):
    unit = await Unit.reset(dut, m_axi_awready=0, m_axi_wready=0, m_axi_bvalid=0, m_axi_bresp=0)
    scratchpad, report = random.randbytes(4096), random.randbytes(32)
    stores = deque(random_burst(SCRATCHPAD) for _ in range(40))
    commands, reports = sum(burst.ends_command for burst in stores), 5
    expected = {0x40: [(0xFFFF, word(report[:16])), (0xFFFF, word(report[16:]))]}
    for burst in stores:
        expected[16 * burst.beat_address] = [
            (
                strobes,
                word(
                    bytes(scratchpad[burst.on_chip + 16 * beat + i] * (strobes >> i & 1) for i in range(16))
                ),
            )
            for beat, strobes in enumerate(burst_strobes(burst))
        ]
    await unit.set(report=report, report_burst=pack("burst_t", beat_address=4, length=1, last_byte=15))
    reads, addresses, bursts, answered, reporting = deque([0] * 3), [], [[]], 0, False
    while stores or reports or not unit.idle or unit.finished_store:
        reporting = reporting or (reports and chance(0.02))
        granted, address_ready, data_ready = chance(0.7), chance(0.6), chance(0.6)
        answering = answered < min(len(addresses), len(bursts) - 1)
        await unit.set(store_valid=bool(stores), store=pack("burst_t", **vars(stores[0])) if stores else 0)
        await unit.set(report_valid=reporting, read_granted=granted, read_data=reads.popleft())
        await unit.set(m_axi_awready=address_ready, m_axi_wready=data_ready, m_axi_bvalid=answering)

        reads.append(scratchpad[unit.read_address :][:16] if granted and unit.read else 0)
        if stores and unit.store_ready:
            stores.popleft()
        if unit.report_sent:
            reporting, reports = False, reports - 1
        if address_ready and unit.m_axi_awvalid:
            addresses.append(unit.m_axi_awaddr)
        if data_ready and unit.m_axi_wvalid:
            bursts[-1].append((unit.m_axi_wstrb, unit.m_axi_wdata))
            bursts += [[]] * unit.m_axi_wlast
        answered += answering and unit.m_axi_bready
        commands -= unit.finished_store
        await unit.tick()
    assert (commands, len(addresses)) == (0, 45)
    assert bursts[:-1] == [expected[address] for address in addresses]


async def decode(unit, loads, eagerness=1.0):
    """Feed (address, is packed, bytes) to npu_decoder. Returns what it wrote, and the cycles that it took."""
    beats = deque(
        {"packed": is_packed, "address": address + at, "beat": data[at:][:16], "last": at + 16 == len(data)}
        for address, is_packed, data in loads
        for at in range(0, len(data), 16)
    )
    memory, unfinished, cycles = bytearray(4096), sum(is_packed for _, is_packed, _ in loads), 0
    while (beats or unit.valid or not unit.idle or unit.finished) and not unit.fault:
        offered, room = bool(beats) and chance(eagerness), chance(eagerness)
        await unit.set(valid=offered, ready=room, **(beats[0] if beats else {}))
        if offered and unit.ready:
            beats.popleft()
        if room and unit.valid:
            memory[unit.address : unit.address + 16] = unit.low_bytes("beat", 16)
        unfinished, cycles = unfinished - unit.finished, cycles + 1
        await unit.tick()
    assert unit.fault or not unfinished
    return memory, cycles


def blocks(count):
    """Blocks of 16 signed bytes, each of which needs from 0 to 8 bits."""
    widths = [0, 0, *random.choices(range(9), k=count - 2)]
    return bytes(
        signed(random.getrandbits(8), width) % 256 if width else 0 for width in widths for _ in range(16)
    )


@test
async def decoder_unpacks_loads_among_plain_ones(dut):
    unit = await Unit.reset(dut)
    for count in 12, 31, 32, 33, 64, 100:
        first, plain, second = blocks(count), random.randbytes(48), blocks(count)
        loads = [(0, True, compressed(first)), (len(first), False, plain)]
        loads.append((len(first) + 48, True, compressed(second)))
        memory, _ = await decode(unit, loads, eagerness=0.7)
        assert (memory, unit.fault) == ((first + plain + second).ljust(4096, b"\0"), 0)


@test
async def decoder_gives_a_beat_in_all_but_one_cycle_in_33(dut):
    _, cycles = await decode(await Unit.reset(dut), [(0, True, compressed(blocks(8 * 32)))])
    assert cycles <= 8 * 33 + 6


@test
async def decoder_refuses_loads_that_are_cut_short_too_long_or_outside(dut):
    packed = compressed(blocks(40))
    for address, data in (0, packed[:-16]), (0, packed + bytes(16)), (0, b"\x09" * 32), (4000, packed):
        unit = await Unit.reset(dut)
        await decode(unit, [(address, True, data)])
        assert unit.fault
