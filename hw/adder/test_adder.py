"""A cocotb bench for adder.sv. Run it with `pytest test_adder.py`."""

import random
from pathlib import Path

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge


def expected(a, b):
    return (a + b) % 2**32


def as_word(lanes):
    return sum(lane << 32 * index for index, lane in enumerate(lanes))


async def send(dut, pairs):
    for a, b in pairs:
        dut.operands_valid_i.value = 0
        while random.random() < 0.3:
            await RisingEdge(dut.clk_i)
        dut.operands_valid_i.value = 1
        dut.operands_a_i.value, dut.operands_b_i.value = as_word(a), as_word(b)
        await RisingEdge(dut.clk_i)
        while not dut.operands_ready_o.value:
            await RisingEdge(dut.clk_i)
    dut.operands_valid_i.value = 0


async def receive(dut):
    while True:
        dut.result_ready_i.value = random.random() < 0.7
        await RisingEdge(dut.clk_i)
        if dut.result_valid_o.value and dut.result_ready_i.value:
            return int(dut.result_data_o.value)


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def adds_under_random_stalls(dut):
    Clock(dut.clk_i, 10, "ns").start()
    dut.rst_ni.value = dut.operands_valid_i.value = dut.result_ready_i.value = 0
    await ClockCycles(dut.clk_i, 2)
    dut.rst_ni.value = 1

    lanes = len(dut.result_data_o) // 32
    pairs = [[[random.getrandbits(32) for _ in range(lanes)] for _ in "ab"] for _ in range(200)]
    cocotb.start_soon(send(dut, pairs))
    for a, b in pairs:
        assert await receive(dut) == as_word(map(expected, a, b))


def test_adder():
    import byoc
    from byoc import rtl

    rtl.run_bench(byoc.target(Path(__file__).with_name("target.py")).design(), __file__)
