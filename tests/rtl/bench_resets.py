"""The harness's reset, in cocotb, so that Icarus can say what the registers of designs/resets.sv hold."""

import os

import cocotb
from cocotb.triggers import Timer


@cocotb.test(timeout_time=10, timeout_unit="us")
async def holds_what_the_harness_saw(dut):
    async def run(cycles, **inputs):
        for name, level in inputs.items():
            getattr(dut, name).value = level
        for level in [0, 1] * cycles:
            dut.clk.value = level
            await Timer(5, "ns")

    await run(8, rst_n=0, go=0, in_valid=0, out_ready=0)
    await run(64, rst_n=1)
    before = int(dut.state.value)
    await run(6, go=1)
    assert str([before, int(dut.state.value)]) == os.environ["STATES"]
