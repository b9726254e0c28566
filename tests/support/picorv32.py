"""The picorv32 core as a target: its firmware adds a bias, over any of the core's three buses."""

import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from byoc import ops, rtl
from byoc.backend import Pattern, Reject, op, parameter, value

SOURCE = Path(__file__).resolve().parents[3] / "shared" / "rtl" / "picorv32" / "picorv32.v"
BUSES = {
    "native": ("picorv32", rtl.Obi("mem")),
    "axi": ("picorv32_axi", rtl.AxiMemory("mem_axi", read_latency=1, write_latency=1)),
    "wishbone": ("picorv32_wb", rtl.Wishbone("wbm")),
}
FIRMWARE = """
struct Job { unsigned *data, *bias, *sums, count, channels, busy; };

void _start(void) {
  for (volatile struct Job *job = (void *)0x400;; job->busy = 0) {
    while (job->busy != 1) {}
    volatile unsigned *data = job->data, *bias = job->bias, *sums = job->sums;
    for (unsigned i = 0, channel = 0, count = job->count, channels = job->channels; i < count; ++i) {
      sums[i] = data[i] + bias[channel];
      if (++channel == channels) channel = 0;
    }
  }
}
"""


@cache
def firmware():
    """It keeps all its variables in registers, so it needs no stack."""
    commands = (
        "clang --target=riscv32 -march=rv32i -O2 -ffreestanding -c firmware.c",
        "ld.lld firmware.o --oformat=binary --image-base=0 -Ttext=0 -o firmware.bin",
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "firmware.c").write_text(FIRMWARE)
        for command in commands:
            subprocess.run([sys.executable, "-m", "ziglang", *command.split()], cwd=folder, check=True)
        # The core fetches one instruction beyond a jump.
        return np.pad(np.fromfile(Path(folder, "firmware.bin"), np.uint32), (0, 1))


def int32_only(match):
    return None if match.output.dtype == np.int32 else Reject("the firmware adds int32")


class Picorv32(rtl.RtlTarget):
    bus: str = parameter("native", "the core's bus", choices=tuple(BUSES))

    patterns = (Pattern("bias_add", op(ops.bias_add, value("data"), value("bias")), check=int32_only),)

    def design(self):
        top, memory = BUSES[self.bus]
        unused = dict.fromkeys(["pcpi_wr", "pcpi_rd", "pcpi_wait", "pcpi_ready", "irq"], 0)
        return rtl.Design(SOURCE, top=top, buses={"memory": memory}, tie=unused, watchdog=10_000)

    def drive(self, device, match, data, bias):
        memory = device.memory
        memory.map(firmware(), name="the firmware", address=0, lasting=True)
        job = memory.allocate(6, np.uint32, name="the job", address=0x400, lasting=True)
        buffers = memory.map(data), memory.map(bias), memory.allocate(data.shape, np.int32)
        job.write(np.uint32([*(each.address for each in buffers), data.size, bias.size, 1]))
        job.wait(0, index=5)
        return buffers[2].array
