"""Exported code on any processor, driving the NPU's RTL through its hooks. board.c is the other side.

The two share no memory. Bytes reach the NPU only when they are cleaned, and come back only when they are
invalidated, as behind the worst of caches. So a missing call gives a wrong result or a stray access.
"""

import re
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from byoc.accelerators.npu.isa import BEAT_BYTES, Register
from tests.support import systems

READY, WAIT, CLEAN, INVALIDATE = range(4)
UNWRITTEN, GUARD = 0xEEEEEEEE, 0xC3
READABLE = {each for each in Register if each.meaning.startswith("read")} - {Register.COUNTERS}


def macros(header):
    """The header's macros that are whole numbers, without their prefix."""
    found = re.findall(r"^#define NET_(\w+) (\d+)\b(?!\.)", header.read_text(), re.MULTILINE)
    return {name: int(number) for name, number in found}


class Board:
    """Its `run` calls `net_run` once. Each array is as badly aligned as it may be, with guards around it."""

    def __init__(self, folder, graph, triple, address_hook):
        self.macros, self.graph = macros(folder / "net.h"), graph
        self.gives_up, self.launches = False, 0
        arrays = [(value.type.nbytes, value.dtype.itemsize) for value in (*graph.inputs, *graph.outputs)]
        arrays += [
            (self.macros[name], 1) for name in ("STATE_BYTES", "WORKSPACE_BYTES") if name in self.macros
        ]
        self._spans, end = [], 0
        for size, alignment in arrays:
            self._spans.append(slice(end + 64 + alignment, end + 64 + alignment + size))
            end += 128 + size // 64 * 64 + 64
        self._memory = np.full(end, GUARD, np.uint8)
        defines = {
            "MEMORY_BYTES": end,
            "ARGUMENTS": ",".join(f"(void*)(memory+{span.start})" for span in self._spans),
            "STATE": self._spans[-2].start,
            "ADDRESS_HOOK": "address" if address_hook else 0,
        }
        self.command = systems.build(folder, Path(__file__).with_name("board.c"), triple, **defines)

    def connect(self, process, device):
        self._process, self._device, self._buffers = process, device, []
        self._is_spent = False
        """Whether the buffers are those of an earlier launch."""
        self._serve()

    def run(self, *inputs):
        """The status and the outputs."""
        for span, array in zip(self._spans, inputs, strict=False):
            self._memory[span] = np.frombuffer(array.tobytes(), np.uint8)
        self._send(self._memory.tobytes())
        status, after = self._serve()
        untouched = np.ones(after.size, bool)
        for span in self._spans[len(inputs) :]:
            untouched[span] = False
        assert np.array_equal(after[untouched], self._memory[untouched])
        self._memory = after
        outputs = zip(self._spans[len(inputs) :], self.graph.outputs, strict=False)
        return status, [after[span].copy().view(value.dtype).reshape(value.shape) for span, value in outputs]

    def _send(self, data):
        self._process.stdin.write(data)
        self._process.stdin.flush()

    def _serve(self):
        receive = self._process.stdout.read
        while True:
            kind, word, size = struct.unpack("<3I", receive(12))
            self._exchange_registers(np.frombuffer(receive(256), np.uint32), waits=kind == WAIT)
            if kind == READY:
                return word, np.frombuffer(receive(size), np.uint8).copy()
            if kind == CLEAN:
                self._clean(word, receive(size))
            elif kind == INVALIDATE:
                assert word % 64 == 0
                (buffer,) = [each for each in self._buffers if word in each.span]
                self._send(buffer.array[word - buffer.address :][:size].tobytes())

    def _exchange_registers(self, page, waits):
        registers = self._device.registers
        written = {4 * index: int(word) for index, word in enumerate(page) if word != UNWRITTEN}
        for register in sorted(written.keys() - READABLE, key=lambda each: each == Register.START):
            registers.write(register, written[register])
        if Register.START in written:
            self.launches += 1
            self._is_spent = True
        if waits and not self.gives_up:
            self._device.irq.wait()
        page = np.full(64, UNWRITTEN, np.uint32)
        for register in READABLE:
            page[register // 4] = registers.read(register)
        self._send(page.tobytes() + struct.pack("<i", self.gives_up))

    def _clean(self, address, data):
        if self._is_spent:
            self._is_spent = False
            while self._buffers:
                self._buffers.pop().release()
        # The NPU reads whole beats.
        before = address % BEAT_BYTES
        buffer = self._device.memory.allocate(before + len(data), np.uint8, address=address - before)
        buffer.array[before:] = np.frombuffer(data, np.uint8)
        self._buffers.append(buffer)


@contextmanager
def board(folder, graph, npu, triple=None, address_hook=True):
    """Run `folder`/net.o, which was exported from `graph`, beside `npu`."""
    made = Board(folder, graph, triple, address_hook)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with npu.design().build().simulate() as device, subprocess.Popen(made.command, **pipes) as process:
        made.connect(process, device)
        yield made
