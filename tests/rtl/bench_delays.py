"""A cocotb bench for designs/delays.sv, built with a time unit of 100 ps."""

import cocotb
from cocotb.triggers import Timer


@cocotb.test(timeout_time=1, timeout_unit="us")
async def counts_time(dut):
    await Timer(5050, "ps")
    assert dut.elapsed.value == 50
