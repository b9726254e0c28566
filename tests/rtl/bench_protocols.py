"""The masters and slaves of designs/protocols.sv, against other people's models of their buses."""

import json
import os
from itertools import chain, repeat
from pathlib import Path

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, FallingEdge
from cocotbext.ahb import AHBBus, AHBLiteMaster, AHBLiteSlaveRAM, AHBMonitor
from cocotbext.avalon import AvalonMMMasterBFM, AvalonMMMemoryBFM
from cocotbext.axi import AxiBus, AxiMaster
from cocotbext.axi.memory import Memory
from cocotbext.obi import ObiBus, ObiHost, ObiRam
from cocotbext.wishbone.driver import WBOp, WishboneMaster
from cocotbext.wishbone.monitor import WishboneSlave

WORDS = json.loads(os.environ["WORDS"])
BYTES = np.uint32(WORDS).tobytes()
ADDRESSES = list(range(0, len(BYTES), 4))
test = cocotb.test(timeout_time=20_000, timeout_unit="step")


async def reset(dut):
    dut.rst.value, dut.fault.value, dut.start.value = 1, 255, 0
    Clock(dut.clk, 2, "step").start()
    await ClockCycles(dut.clk, 4)
    dut.rst.value = 0
    await ClockCycles(dut.clk, 2)


def wishbone_memory(dut, prefix, memory):
    """The model has no memory. It answers reads from a list, and records what is written."""

    reads = iter(ADDRESSES)

    def record(accesses):
        for access in accesses:
            assert access.datwr is not None or int(access.adr) == 0x100 + next(reads)
            for lane in range(4):
                if access.datwr is not None and int(access.sel) >> lane & 1:
                    memory.write(int(access.adr) + lane, bytes([int(access.datwr) >> 8 * lane & 255]))

    return WishboneSlave(dut, prefix, dut.clk, datgen=chain(WORDS, repeat(0)), callback=record)


@test
async def masters(dut):
    await reset(dut)
    ahb = AHBBus.from_prefix(dut, "mh")
    AHBMonitor(ahb, dut.clk, dut.rst)
    memories = {
        "mo": ObiRam(ObiBus.from_prefix(dut, "mo"), dut.clk, max_outstanding=1),
        "mc": Memory(1024),
        "mp": Memory(1024),
        "mh": AHBLiteSlaveRAM(ahb, dut.clk, dut.rst, reset_act_low=False).memory,
        "ma": Memory(1024),
    }
    for name in ("mc", "mp"):
        wishbone_memory(dut, name, memories[name])
    AvalonMMMemoryBFM.from_prefix(dut, "ma", dut.clk, dut.rst, memory=memories["ma"]).start()
    for memory in memories.values():
        memory.write(0x100, BYTES)
        memory.write(0x200, b"\xa5" * len(BYTES))
    await ClockCycles(dut.clk, 4)
    await FallingEdge(dut.clk)
    dut.start.value, cycles = 1, {}
    for cycle in range(500):
        await FallingEdge(dut.clk)
        dut.start.value = 0
        for bit, name in enumerate(memories):
            if int(dut.finished.value) >> bit & 1:
                cycles.setdefault(name, cycle)
    copied = {
        name: np.frombuffer(each.read(0x200, 68), np.uint32).tolist() for name, each in memories.items()
    }
    Path(os.environ["REPORT"]).write_text(json.dumps({"copied": copied, "cycles": cycles}))


@test
async def obi_slave(dut):
    await reset(dut)
    host = ObiHost(ObiBus.from_prefix(dut, "so"), dut.clk)
    await host.write(0, BYTES)
    assert [int.from_bytes(await host.read(address), "little") for address in ADDRESSES] == WORDS


@test
@cocotb.parametrize(prefix=["sc", "sp"])
async def wishbone_slave(dut, prefix):
    await reset(dut)
    host = WishboneMaster(dut, prefix, dut.clk)
    await host.send_cycle([WBOp(address, word) for address, word in zip(ADDRESSES, WORDS, strict=True)])
    assert [int(each.datrd) for each in await host.send_cycle(list(map(WBOp, ADDRESSES)))] == WORDS


@test
async def ahb_slave(dut):
    await reset(dut)
    host = AHBLiteMaster(AHBBus.from_prefix(dut, "sh"), dut.clk, dut.rst)
    await host.write(list(ADDRESSES), list(WORDS), pip=True, sync=True)
    assert [int(each["data"], 16) for each in await host.read(list(ADDRESSES), pip=True)] == WORDS


@test
async def avalon_slave(dut):
    await reset(dut)
    host = AvalonMMMasterBFM.from_prefix(dut, "sa", dut.clk)
    host.start()
    for address, word in enumerate(WORDS):
        await host.write(address, word)
    assert [await host.read(address) for address in range(len(WORDS))] == WORDS


@test
async def axi_slave(dut):
    await reset(dut)
    host = AxiMaster(AxiBus.from_prefix(dut, "sx"), dut.clk, dut.rst)
    await host.write(0xFF0, BYTES)
    assert (await host.read(0xFF0, len(BYTES))).data == BYTES
