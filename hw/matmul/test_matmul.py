"""A cocotb bench for matmul.sv. Run it with `pytest test_matmul.py`."""

import random
from pathlib import Path

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge


async def send(dut, stream, rows):
    """Send a row in each beat, with random pauses."""
    valid, ready = dut[f"{stream}_valid_i"], dut[f"{stream}_ready_o"]
    for index, row in enumerate(rows):
        while random.random() < 0.3:
            await RisingEdge(dut.clk_i)
        dut[f"{stream}_data_i"].value = int.from_bytes(row, "little")
        dut.rows_last_i.value = index == len(rows) - 1
        valid.value = 1
        await RisingEdge(dut.clk_i)
        while not ready.value:
            await RisingEdge(dut.clk_i)
        valid.value = 0


async def receive(dut, columns):
    while True:
        dut.sums_ready_i.value = random.random() < 0.7
        await RisingEdge(dut.clk_i)
        if dut.sums_valid_o.value and dut.sums_ready_i.value:
            dut.sums_ready_i.value = 0
            return np.frombuffer(int(dut.sums_data_o.value).to_bytes(4 * columns, "little"), np.int32)


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def multiplies_under_random_stalls(dut):
    Clock(dut.clk_i, 10, "ns").start()
    dut.rst_ni.value = dut.weights_valid_i.value = dut.rows_valid_i.value = 0
    await ClockCycles(dut.clk_i, 2)
    dut.rst_ni.value = 1

    rng = np.random.default_rng(cocotb.RANDOM_SEED)
    depth, columns = len(dut.rows_data_i) // 8, len(dut.weights_data_i) // 8
    for rows in range(1, 20):
        data = rng.integers(-128, 128, (rows, depth), np.int8)
        weights = rng.integers(-128, 128, (depth, columns), np.int8)
        await send(dut, "weights", weights)
        cocotb.start_soon(send(dut, "rows", data))
        for expected in data.astype(np.int32) @ weights:
            np.testing.assert_array_equal(await receive(dut, columns), expected)


def test_matmul():
    import byoc
    from byoc import rtl

    rtl.run_bench(byoc.target(Path(__file__).with_name("target.py")).design(), __file__)
