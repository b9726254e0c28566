"""A cocotb bench for cfu.sv. Run it with `pytest test_cfu.py`."""

import random
from pathlib import Path

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge

RESTART, MULTIPLY = 0, 1


async def command(dut, function, inputs_0, inputs_1):
    """Send one command whose inputs are four bytes each, and take its response after a random wait."""
    dut.cmd_payload_function_id.value = function
    dut.cmd_payload_inputs_0.value = int.from_bytes(np.int8(inputs_0), "little")
    dut.cmd_payload_inputs_1.value = int.from_bytes(np.int8(inputs_1), "little")
    dut.cmd_valid.value = 1
    while True:
        dut.rsp_ready.value = random.random() < 0.7
        await RisingEdge(dut.clk)
        if dut.cmd_ready.value:
            dut.cmd_valid.value = 0
        if dut.rsp_valid.value and dut.rsp_ready.value:
            return dut.rsp_payload_outputs_0.value.to_signed()


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def sums_products(dut):
    Clock(dut.clk, 10, "ns").start()
    dut.reset.value, dut.cmd_valid.value = 1, 0
    await ClockCycles(dut.clk, 2)
    dut.reset.value = 0

    rng = np.random.default_rng(cocotb.RANDOM_SEED)
    for zero_point in (0, -128, 127, 83):
        total = await command(dut, RESTART, [zero_point, 0, 0, 0], [0, 0, 0, 0])
        assert total == 0
        for data, weights in rng.integers(-128, 128, (50, 2, 4)):
            total += (data - zero_point) @ weights
            assert await command(dut, MULTIPLY, data, weights) == total


def test_cfu():
    import byoc
    from byoc import rtl

    rtl.run_bench(byoc.target(Path(__file__).with_name("target.py")).design(), __file__)
