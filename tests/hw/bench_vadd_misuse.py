"""Breaks the handshake that hw/vadd asserts."""

import cocotb
from bench_vadd import Bench
from cocotb.triggers import ClockCycles


@cocotb.test()
async def withdraws_an_operand(dut):
    await Bench(dut).reset()
    for valid in (1, 0):
        dut.a_valid_i.value = valid
        await ClockCycles(dut.clk_i, 3)
