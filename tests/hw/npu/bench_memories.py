"""npu_ram, npu_fifo, npu_weights, npu_tables and npu_scratchpad against Python's containers."""

import random
from collections import deque

from unit import Delay, Unit, chance, test


@test
async def ram_writes_enabled_parts_and_holds_what_it_read(dut):
    ram = await Unit.reset(dut)
    words = [bytearray(4) for _ in range(12)]
    for index in range(12):
        await ram.tick(write=1, write_enables=15, write_index=index)
    for turn in range(300):
        read, write, enables = not turn or chance(0.7), chance(0.7), random.getrandbits(4)
        (source, target), data = random.sample(range(12), 2), random.randbytes(4)
        await ram.tick(
            read=read,
            read_index=source,
            write=write,
            write_index=target,
            write_enables=enables,
            write_data=data,
        )
        if read:
            expected = bytes(words[source])
        assert ram.low_bytes("read_data", 4) == expected
        for part in range(4):
            if write and enables >> part & 1:
                words[target][part] = data[part]


@test
async def fifo_keeps_order_from_empty_to_full(dut):
    fifo, held, most = await Unit.reset(dut), deque(), 0
    for turn in range(600):
        eagerness = 0.8 if turn // 100 % 2 else 0.2
        push, pop, data = (
            not fifo.full and chance(eagerness),
            fifo.valid and chance(0.5),
            random.getrandbits(8),
        )
        assert fifo.empty == (not held)
        if pop:
            assert fifo.data == held.popleft()
        if push:
            held.append(data)
        most = max(most, len(held))
        await fifo.tick(push=push, data=data, pop=pop)
    assert most == 17


@test
async def misuse_of_a_fifo(dut):
    fifo = await Unit.reset(dut)
    for _ in range(20):
        await fifo.tick(push=1)


@test
async def weights_go_in_as_beats_or_fills_and_come_out_as_rows(dut):
    weights, data = await Unit.reset(dut), bytearray(random.randbytes(21 * 64))
    for address in random.sample(range(0, len(data), 16), len(data) // 16):
        await weights.tick(load_valid=1, load_address=address, load_beat=bytes(data[address : address + 16]))
    for index in random.sample(range(21 * 8), 30):
        data[8 * index : 8 * index + 8] = eight = random.randbytes(8)
        await weights.tick(fill=1, fill_index=index, operands=eight, load_beat=0)
        assert not weights.load_ready
    await weights.tick(fill=0, load_valid=0)
    for row in range(21):
        await weights.tick(read=1, read_row=row, take_row=0)
        await weights.tick(read=0, take_row=1)
        assert weights.low_bytes("weights", 64) == data[64 * row : 64 * row + 64]


@test
async def weights_may_be_ones_or_each_lanes_first_operand(dut):
    weights, operands = await Unit.reset(dut), random.randbytes(64)
    await weights.tick(take_ones=1)
    assert weights.low_bytes("weights", 64) == bytes([1] * 64)
    await weights.tick(take_ones=0, take_factors=1, operands=operands)
    await weights.tick(take_factors=0, operands=0)
    assert weights.low_bytes("weights", 64) == b"".join(bytes([each, *[0] * 7]) for each in operands[::8])


@test
async def tables_give_a_byte_for_each_lane_or_a_word_for_each_four(dut):
    tables = await Unit.reset(dut)
    for softmax in False, True:
        planes, expected = random.randbytes(1024 if softmax else 256), Delay(2, None)
        for index in range(len(planes) // 8):
            await tables.tick(softmax=softmax, write=1, write_index=index, row=planes[index // 8 * 64 :][:64])
        for turn in range(42):
            results, distances = random.randbytes(8), random.randbytes(2)
            await tables.tick(write=0, read=turn < 40, results=results, distances=distances)
            words = b"".join(planes[distance::256] for distance in distances)
            if right := expected(words if softmax else results.translate(planes)):
                assert tables.low_bytes("entries", 8) == right


async def filled_scratchpad(dut):
    """Loads and results write all over it, at every alignment."""
    pad, data = await Unit.reset(dut), bytearray(random.randbytes(1024))
    for address in range(0, 1024, 16):
        await pad.tick(
            load_write=1, load_address=address, load_strobes=-1, load_data=bytes(data[address:][:16])
        )
    for _ in range(200):
        load_at, load, strobes = random.randrange(1008), random.randbytes(16), random.getrandbits(16)
        result_at, result, length = (
            random.randrange(1008),
            random.randbytes(16),
            random.randrange(17) * chance(0.5),
        )
        await pad.set(load_address=load_at, load_data=load, load_strobes=strobes)
        await pad.tick(result_address=result_at, result=result, result_length=length, result_write=length > 0)
        assert pad.load_ready == (length == 0)
        data[result_at : result_at + length] = result[:length]
        for i in range(16):
            if not length and strobes >> i & 1:
                data[load_at + i] = load[i]
    await pad.tick(load_write=0, result_write=0)
    return pad, data


@test
async def scratchpad_serves_three_rows_and_a_store_at_once(dut):
    pad, data = await filled_scratchpad(dut)
    pending, grants, reads = deque([[], []]), 0, []
    for _ in range(300):
        first, pitch = random.randrange(500), random.randint(32, 48) + random.choice([0, 48, 128])
        rows, length, store = (
            [first + pitch * i for i in range(3)],
            random.randint(1, 16),
            random.randrange(1008),
        )
        enables, addresses = random.getrandbits(3), sum(row << 20 * i for i, row in enumerate(rows))
        await pad.set(band_read=enables, band_addresses=addresses, band_length=length)
        await pad.set(store_read=1, store_address=store)
        assert pad.store_granted or reads
        pending.append(reads + [("store_data", 0, store, 16)] * pad.store_granted)
        grants += pad.store_granted and bool(reads)
        reads = [("band_data", 16 * i, row, length) for i, row in enumerate(rows) if enables >> i & 1]
        await pad.tick()
        assert not pad.band_conflict
        for port, place, address, count in pending.popleft():
            assert pad.low_bytes(port, count, place) == data[address : address + count]
    assert grants > 30


@test
async def scratchpad_flags_two_rows_in_one_bank(dut):
    pad = await Unit.reset(dut)
    await pad.tick(band_read=0b011, band_addresses=128 << 20, band_length=1)
    await pad.tick()
    assert pad.band_conflict
