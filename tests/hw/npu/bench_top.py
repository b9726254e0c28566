"""The whole NPU between cocotbext-axi's models, with every channel stalled at random and watched."""

import itertools
import logging
import random

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiSlave

import byoc
from byoc.accelerators.npu.isa import (
    Base,
    Command,
    Compute,
    CounterId,
    Fault,
    Load,
    Mode,
    Place,
    Register,
    Store,
)
from byoc.ops import layers, transpose
from tests.support import Network, random_inputs
from tests.support.npu import SMALLEST, image_of

test = cocotb.test(timeout_time=300, timeout_unit="us")
MEMORY_BYTES, REPORTS, STREAM = 2**18, 0x200, 0x1000
OFFERS = {
    "m_axi_aw": "addr len",
    "m_axi_w": "data strb last",
    "m_axi_ar": "addr len",
    "s_axil_b": "resp",
    "s_axil_r": "data resp",
}


class Memory:
    """Random bytes, which guard the buffers among them. Past its end the bus answers with an error."""

    def __init__(self):
        self.bytes = bytearray(random.randbytes(MEMORY_BYTES))

    def put(self, address, data):
        self.bytes[address : address + len(data)] = data

    async def read(self, address, length):
        return bytes(self.bytes[at] for at in range(address, address + length))

    async def write(self, address, data):
        for at, byte in enumerate(data, address):
            self.bytes[at] = byte


class System:
    def __init__(self, dut):
        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.ERROR)
        self.dut, self.memory = dut, Memory()
        self.beats = {"m_axi_ar": 0, "m_axi_aw": 0}
        self.unanswered = 0
        timing = {"clock": dut.clk_i, "reset": dut.rst_ni, "reset_active_level": False}
        self.host = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), **timing)
        slave = AxiSlave(AxiBus.from_prefix(dut, "m_axi"), target=self.memory, **timing)
        for end in self.host, slave:
            writes, reads = end.write_if, end.read_if
            for channel in (
                writes.aw_channel,
                writes.w_channel,
                writes.b_channel,
                reads.ar_channel,
                reads.r_channel,
            ):
                channel.set_pause_generator(random.random() < 0.3 for _ in itertools.count())

    @classmethod
    async def started(cls, dut):
        dut.rst_ni.value = 0
        Clock(dut.clk_i, 10, "ns").start(start_high=False)
        await ClockCycles(dut.clk_i, 2)
        system = cls(dut)
        await ClockCycles(dut.clk_i, 2)
        dut.rst_ni.value = 1
        cocotb.start_soon(system.watch())
        return system

    async def watch(self):
        """Assert AXI's rules on the channels that the NPU drives. Reading an X raises."""

        def read(name):
            return int(getattr(self.dut, name).value)

        stalled = {}
        while True:
            await RisingEdge(self.dut.clk_i)
            for channel, fields in OFFERS.items():
                offer = read(f"{channel}valid") and [read(channel + field) for field in fields.split()]
                assert stalled.pop(channel, offer) == offer, f"{channel} changed before it was taken"
                if offer and not read(f"{channel}ready"):
                    stalled[channel] = offer
                elif offer and channel in self.beats:
                    address, length = offer
                    assert (address % 16, read(f"{channel}size"), read(f"{channel}burst")) == (0, 4, 1)
                    assert address % 4096 + 16 * (length + 1) <= 4096, "a burst crosses 4 KiB"
                    self.beats[channel] += length + 1
                    self.unanswered += 1
            self.unanswered -= read("m_axi_bvalid") and read("m_axi_bready")
            self.unanswered -= read("m_axi_rvalid") and read("m_axi_rready") and read("m_axi_rlast")
            assert not (read("irq_o") and self.unanswered), "the interrupt came before the last answer"

    async def run(self, stream, address=STREAM, patience=None):
        self.memory.put(address, stream)
        await self.host.write_dwords(Register.STREAM_ADDRESS, [address, len(stream)])
        await self.host.write_dword(Register.START, 1)
        if patience:
            await ClockCycles(self.dut.clk_i, patience)
            await self.host.write_dword(Register.STOP, 1)
        while not self.dut.irq_o.value:
            await RisingEdge(self.dut.clk_i)
        status = await self.host.read_dword(Register.STATUS)
        await self.host.write_dword(Register.ACKNOWLEDGE, 1)
        return Fault(status >> 4)

    async def infer(self, graph):
        image, inputs = image_of(graph, SMALLEST), random_inputs(graph)
        starts = itertools.accumulate(size + 16 + -size % 16 for size in [0x8000, *image.sizes.values()])
        bases = dict(zip(Base, starts, strict=False))
        self.memory.put(bases[Base.CONSTANTS], image.constants)
        for offset, array in zip(image.inputs.values(), inputs, strict=True):
            self.memory.put(bases[Base.INPUTS] + offset, array.tobytes())
        self.memory.put(STREAM, image.stream)
        before, self.beats = np.array(self.memory.bytes), dict.fromkeys(self.beats, 0)
        await self.host.write_dwords(Register.BASES, list(bases.values()))
        await self.host.write_dword(Register.REPORTS, REPORTS)
        assert await self.run(image.stream) is Fault.NONE

        changed = before != np.array(self.memory.bytes)
        for offset, expected in zip(image.outputs.values(), byoc.interpret(graph, *inputs), strict=True):
            place = slice(bases[Base.OUTPUTS] + offset, bases[Base.OUTPUTS] + offset + expected.size)
            assert self.memory.bytes[place] == expected.tobytes()
            changed[place] = False
        changed[REPORTS:][: image.reports_bytes] = False
        changed[bases[Base.WORKSPACE] :][: image.sizes[Base.WORKSPACE]] = False
        assert not changed.any(), "guard bytes were written"
        counted = await self.host.read_qwords(Register.COUNTERS + 8 * CounterId.BYTES_READ, 2)
        assert counted == [16 * beats for beats in self.beats.values()]


@test
async def runs_networks_one_after_another(dut):
    system = await System.started(dut)
    net = Network("uint8")
    stem = net.conv(net.data(1, 9, 7, 3), 2, 3, stride=2)
    wide = net.depthwise(net.conv(stem, 9, activation="relu6"))
    both = net.add(stem, net.conv(wide, 2))
    pooled = layers.average_pool(layers.max_pool(both, size=2), size=2, padding="same")
    await system.infer(net.build(net.flip_sign(pooled), net.dense(net.mean(wide), 5)))
    net = Network("int8")
    tokens = net.data(3, 5)
    scores = layers.batch_matmul(tokens, tokens, transpose_right=True, output=net.quant(1.0))
    gated = layers.multiply(tokens, layers.logistic(tokens, output=net.probability()), output=net.quant())
    await system.infer(net.build(net.softmax(scores), transpose(gated, axes=(1, 0))))
    # Its input crosses 4 KiB, and its sums take several commands.
    net = Network("int8")
    await system.infer(net.build(net.dense(net.data(1, 4200), 1)))


def compute(**fields):
    counts = dict.fromkeys(["channels", "rows", "columns", "kernel_rows", "kernel_columns", "run_bytes"], 1)
    return Compute(**counts | {"input_bytes": 999, "input_row_bytes": 99, "output_row_bytes": 99} | fields)


LONG_LOAD = Load(address=0x8000, row_bytes=600, rows=1)
FAULTS = [
    (Fault.COMMAND, [LONG_LOAD, Load(after_stores=1)]),
    (Fault.TRANSFER, [LONG_LOAD, Load(rows=1, row_bytes=16, on_chip=2**20 - 16)]),
    (Fault.TRANSFER, [Store(rows=1, row_bytes=16, place=Place.WEIGHTS)]),
    (Fault.TRANSFER, [Load(address=0x100, rows=1, row_bytes=16, place=Place.PACKED)]),
    (Fault.COMPUTE, [LONG_LOAD, compute(rows=0)]),
    (Fault.COMPUTE, [compute(weighted=True, weights=SMALLEST.config.weight_rows)]),
    (Fault.COMPUTE, [compute(wide=True)]),
    (Fault.COMPUTE, [compute(source=SMALLEST.config.scratchpad_bytes)]),
    (Fault.COMPUTE, [compute(destination=SMALLEST.config.scratchpad_bytes)]),
    (Fault.COMPUTE, [compute(suspend=True, rows=SMALLEST.config.partials + 1)]),
    (Fault.COMPUTE, [compute(mode=Mode.LANEWISE, banded=True, kernel_rows=2, kernel_row_step=128)]),
    (Fault.BUS, [Load(address=MEMORY_BYTES - 100, row_bytes=600, rows=1), compute(after_loads=1)]),
    (Fault.BUS, [LONG_LOAD, Store(after_loads=1, address=MEMORY_BYTES - 100, row_bytes=600, rows=1)]),
    (Fault.NONE, []),
]


@test
async def stops_at_a_fault_and_then_works_again(dut):
    system = await System.started(dut)
    system.memory.put(0x100, bytes(16))
    for fault, commands in FAULTS:
        assert await system.run(b"".join(map(Command.encode, commands))) is fault, commands
    assert (await system.host.read(0x80, 4)).resp == (await system.host.write(0x80, bytes(4))).resp != 0
    endless = compute(rows=10**6, columns=10**6).encode()
    assert await system.run(endless + LONG_LOAD.encode(), patience=50) is Fault.STOPPED
    assert await system.run(b"", patience=50) is Fault.NONE
    assert await system.run(bytes(32)) is Fault.COMMAND
    assert await system.run(compute().encode()[:-16]) is Fault.COMMAND
    net = Network()
    await system.infer(net.build(net.conv(net.data(1, 3, 3, 5), 3)))
