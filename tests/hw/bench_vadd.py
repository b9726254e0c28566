"""cocotb bench for hw/vadd."""

import random

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge

TIMEOUT = {"timeout_time": 1, "timeout_unit": "ms"}


class Bench:
    def __init__(self, dut):
        self.dut, self.lanes = dut, len(dut.a_data_i) // 32
        self.rng = np.random.default_rng(random.getrandbits(32))
        Clock(dut.clk_i, 10, "ns").start()

    async def reset(self):
        dut = self.dut
        dut.rst_ni.value = dut.a_valid_i.value = dut.b_valid_i.value = dut.sum_ready_i.value = 0
        await ClockCycles(dut.clk_i, 2)
        dut.rst_ni.value = 1

    def vectors(self, count):
        """Half the values are extreme, so that a carry into the next lane would show."""
        shape = (count, self.lanes)
        extreme = self.rng.choice([-(2**31), -1, 0, 1, 2**31 - 1], shape)
        return np.where(
            self.rng.random(shape) < 0.5, extreme, self.rng.integers(-(2**31), 2**31, shape)
        ).astype("<i4")

    async def send(self, stream, vectors, stalls):
        valid, ready, data = (
            getattr(self.dut, f"{stream}_{name}") for name in ("valid_i", "ready_o", "data_i")
        )
        for vector in vectors:
            while random.random() < stalls:
                valid.value, data.value = 0, random.getrandbits(len(data))
                await RisingEdge(self.dut.clk_i)
            valid.value, data.value = 1, int.from_bytes(vector.tobytes(), "little")
            await RisingEdge(self.dut.clk_i)
            while not ready.value:
                await RisingEdge(self.dut.clk_i)
        valid.value = 0

    async def receive(self, count, stalls):
        dut, vectors, refused = self.dut, [], None
        while len(vectors) < count:
            dut.sum_ready_i.value = ready = random.random() >= stalls
            await RisingEdge(dut.clk_i)
            offer = int(dut.sum_data_o.value) if dut.sum_valid_o.value else None
            assert refused in (None, offer), "a sum changed before it was taken"
            refused = None if ready else offer
            if ready and offer is not None:
                vectors.append(np.frombuffer(offer.to_bytes(4 * self.lanes, "little"), "<i4"))
        return np.array(vectors)

    async def add(self, count, stalls):
        a, b = self.vectors(count), self.vectors(count)
        cocotb.start_soon(self.send("a", a, stalls))
        cocotb.start_soon(self.send("b", b, stalls))
        np.testing.assert_array_equal(await self.receive(count, stalls), a + b)


@cocotb.test(**TIMEOUT)
async def adds_a_vector_in_each_cycle(dut):
    bench = Bench(dut)
    await bench.reset()
    await bench.add(50, stalls=0)
    assert (int(dut.cycles_o.value), int(dut.compute_cycles_o.value)) == (50, 50)


@cocotb.test(**TIMEOUT)
@cocotb.parametrize(stalls=[0.2, 0.7])
async def loses_nothing_to_stalls(dut, stalls):
    bench = Bench(dut)
    await bench.reset()
    await bench.add(100, stalls)
    assert int(dut.compute_cycles_o.value) == 100 < int(dut.cycles_o.value)


@cocotb.test(**TIMEOUT)
async def forgets_all_at_a_reset_in_mid_stream(dut):
    bench = Bench(dut)
    await bench.reset()
    senders = [cocotb.start_soon(bench.send(stream, bench.vectors(50), 0)) for stream in "ab"]
    await bench.receive(10, 0.3)
    dut.sum_ready_i.value = 0
    await ClockCycles(dut.clk_i, 3)
    assert dut.sum_valid_o.value
    for sender in senders:
        sender.cancel()
    await bench.reset()
    await bench.add(20, stalls=0.3)
    assert int(dut.compute_cycles_o.value) == 20
