"""A cocotb bench for designs/interfaces.sv, which sees the ports of byoc's wrapper."""

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles


@cocotb.test(timeout_time=1, timeout_unit="us")
async def adds(dut):
    Clock(dut.clk_i, 10, "ns").start()
    for port in (dut.rst_ni, dut.a_valid, dut.b_valid, dut.sum_ready):
        port.value = 1
    dut.a_data.value, dut.b_data.value = 1000, 234
    await ClockCycles(dut.clk_i, 3)
    assert dut.sum_data.value == 1234
