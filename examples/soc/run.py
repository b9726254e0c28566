"""Boots a model on soc.sv, and compares the result with `-t npu -t riscv`. docs/firmware.md explains it.

python examples/soc/run.py MODEL [-p NAME=VALUE] [--keep-on-cpu LAYER] [--boot-address ADDRESS]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pythondata_cpu_vexriscv

import byoc
from byoc import rtl
from byoc.inputs import seeded_inputs

HERE = Path(__file__).resolve().parent
MAILBOX_WORDS = 4


class Result(NamedTuple):
    status: int
    output: np.ndarray
    cycles: int
    npu_cycles: int
    """Of the NPU's last region."""


def soc(folder: Path, npu, boot_address: int = 0) -> rtl.Design:
    """The SoC around the NPU in `folder`/rtl. Its memory is as fast as the two targets assume."""
    core = Path(pythondata_cpu_vexriscv.data_location, "VexRiscv_Full.v")
    return rtl.Design(
        [HERE / "core.vlt", HERE / "soc.sv", core, "rtl/npu.f"],
        root=folder,
        top="soc",
        buses={
            "memory": npu.design().buses["memory"],
            "code": rtl.Wishbone(shares="memory"),
            "data": rtl.Wishbone(shares="memory"),
        },
        tie={"boot_address_i": boot_address},
        flags=npu.design().flags,
        watchdog=100_000_000,  # While the core polls and the NPU computes, the memory has nothing to do.
    )


def link(folder: Path, boot_address: int, main: Path = HERE / "main.c") -> bytes:
    """The ROM, from `main` and the object in `folder`."""

    def zig(*arguments):
        subprocess.run([sys.executable, "-m", "ziglang", *map(str, arguments)], cwd=folder, check=True)

    processor = "-target", "riscv32-freestanding-none", "-mcpu=generic_rv32+m+zicsr"
    # With -fcompiler-rt, the library also holds soft floats, for any layers on the CPU that need them.
    # The include folder is absolute, or Zig's cache would answer for the header of an earlier folder.
    options = "-OReleaseFast", "-fcompiler-rt", "-fstrip", f"-I{folder.resolve()}"
    zig("build-lib", main, HERE / "start.S", *processor, *options, "-femit-bin=main.a")
    script = "-T", HERE / "soc.ld", f"--defsym=boot_address={boot_address}", "--undefined=_start"
    zig("ld.lld", *script, "--gc-sections", "--oformat=binary", "net.o", "main.a", "-o", "rom.bin")
    return (folder / "rom.bin").read_bytes()


def boot(design: rtl.Design, rom: bytes, boot_address: int, data: np.ndarray, output) -> Result:
    """Load the ROM and the input, and run until the firmware is done. `output` gives a shape and a dtype."""
    with design.build().simulate() as device:
        device.memory.map(np.frombuffer(rom, np.uint8), name="the ROM", address=boot_address)
        size = int.from_bytes(rom[-4:], "little")
        ram = device.memory.allocate(size // 4, np.int32, name="the RAM", address=boot_address + len(rom))
        words, tensors = ram.array[:MAILBOX_WORDS], ram.array[MAILBOX_WORDS:].view(np.uint8)
        words[:] = 0
        tensors[: data.nbytes] = data.reshape(-1).view(np.uint8)
        ram.wait(1)
        result = np.ndarray(output.shape, output.dtype, tensors, offset=-(-data.nbytes // 16) * 16)
        return Result(int(words[1]), result.copy(), int(words[2]), int(words[3]))


def main() -> int:
    parser = argparse.ArgumentParser(description="Boot a model with one input and one output on the SoC.")
    parser.add_argument("model")
    parser.add_argument("-p", action="append", default=[], metavar="NAME=VALUE", help="a parameter of npu")
    parser.add_argument("--keep-on-cpu", action="append", default=[], metavar="LAYER")
    parser.add_argument("--boot-address", type=lambda text: int(text, 0), default=0, metavar="ADDRESS")
    options = parser.parse_args()
    graph = byoc.load(options.model)
    npu = byoc.target("npu", **dict(text.partition("=")[::2] for text in options.p))
    if len(graph.inputs) != 1 or len(graph.outputs) != 1 or graph.state:
        parser.error("main.c runs a model with one input, one output and no state")
    if options.boot_address % 256 or not 0 <= options.boot_address < 2**31:
        parser.error("the boot address is a multiple of 256, below 0x80000000")
    (data,) = seeded_inputs(graph)

    with tempfile.TemporaryDirectory() as name:
        folder, address, kept = Path(name), options.boot_address, options.keep_on_cpu
        byoc.export(
            graph, folder / "net.o", npu, keep_on_cpu=kept, triple="riscv32-none-elf", rtl=folder / "rtl"
        )
        result = boot(soc(folder, npu, address), link(folder, address), address, data, graph.outputs[0])

    program = byoc.compile(graph, [npu, "riscv"], keep_on_cpu=kept)
    (expected,) = program.run(data)
    agrees, counted = result.status == 0 and np.array_equal(result.output, expected), program.profile.cycles
    print(f"The SoC gave status {result.status}, and {'the same' if agrees else 'ANOTHER'} output.")
    excess = result.cycles / counted - 1
    print(f"It took {result.cycles:,} cycles, and -t npu -t riscv counts {counted:,}: {excess:+.1%}.")
    print(f"The NPU counted {result.npu_cycles:,} in its last region.")
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
