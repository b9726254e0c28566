"""npu_bursts, npu_reader and npu_writer."""

import random
from collections import deque

from unit import Unit, burst_strobes, chance, pack, random_burst, test, unpack, word

from byoc.accelerators.npu.isa import Load

SCRATCHPAD, WEIGHTS, FETCH = range(3)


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
    unit = await Unit.reset(dut)
    for _ in range(40):
        size = random.choice([1, 15, 16, 256, random.randint(1, 700)])
        address, on_chip, stride = (
            0x7F00 + random.randrange(300),
            random.randrange(20),
            size + random.randrange(999),
        )
        load = Load(address=address, stride=stride, on_chip=on_chip, pitch=size + 3, row_bytes=size, rows=3)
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
        Load(rows=1, row_bytes=16, address=8, to_weights=True),
    ):
        unit = await Unit.reset(dut)
        await cut(unit, load)
        assert unit.fault


@test
async def reader_sends_each_beat_to_its_place(dut):
    unit = await Unit.reset(dut, m_axi_arready=0, m_axi_rvalid=0, m_axi_rresp=0, m_axi_rlast=0, m_axi_rdata=0)
    waiting = {
        "fetch": deque(random_burst(FETCH) for _ in range(8)),
        "load": deque(random_burst(random.choice([SCRATCHPAD, WEIGHTS])) for _ in range(80)),
    }
    loads = sum(burst.ends_command for bursts in waiting.values() for burst in bursts)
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
        await unit.set(m_axi_arready=address_ready, scratchpad_ready=room)

        if unit.beat_valid and (room or unit.beat_place != SCRATCHPAD):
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
