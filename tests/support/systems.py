"""Compiles a C program with an exported object, for this machine or for one that qemu emulates."""

import subprocess
import sys
from pathlib import Path

# qemu-user 7.2 aborts on every Cortex-M, so those are whole boards, each given 4 MiB of RAM.
CORTEX_M_SCRIPT = """
SECTIONS {
    .rom 0 : { KEEP(*(.vectors)) *(.text .text.* .rodata .rodata.* .data.rel.ro*) }
    .ram 0x20000000 : { *(.data .data.* .bss .bss.*) }
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab*) }
}
"""


def _zig(system, processor):
    return [sys.executable, "-m", "ziglang", "cc", "-target", system, f"-mcpu={processor}", "-ffreestanding"]


def _cortex_m(system, processor, *board):
    quiet = "-display", "none", "-monitor", "none", "-serial", "null", "-nic", "none"
    launcher = ["qemu-system-arm", "-M", *board, *quiet, "-semihosting-config", "enable=on,target=native"]
    return [*_zig(system, processor), "-T", "cortex_m.ld"], [*launcher, "-kernel"]


MICROCONTROLLERS = {
    "riscv32-none-elf": (_zig("riscv32-freestanding-none", "generic_rv32+m"), ["qemu-riscv32"]),
    "thumbv6m-none-eabi": _cortex_m(
        "thumb-freestanding-eabi", "cortex_m0", "microbit", "-global", f"nrf51-soc.sram-size={4 << 20}"
    ),
    "thumbv7em-none-eabihf": _cortex_m("thumb-freestanding-eabihf", "cortex_m4+vfp4d16sp", "mps2-an386"),
}
SYSTEMS = {
    None: (["cc", "-fPIE", "-pie"], []),
    "aarch64-linux-gnu": (["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"]),
    **MICROCONTROLLERS,
}
"""For each triple, a C compiler and what runs its programs."""


def build(folder, source, triple, **defines):
    """The command that runs `source`, which may include systems.h, linked with `folder`/net.o."""
    compiler, launcher = SYSTEMS[triple]
    (folder / "cortex_m.ld").write_text(CORTEX_M_SCRIPT)
    flags = ["-O1", f"-I{folder}", f"-I{Path(__file__).parent}"]
    flags += [f"-D{name}={text}" for name, text in defines.items()]
    subprocess.run([*compiler, *flags, source, "net.o", "-o", "main"], cwd=folder, check=True)
    return [*launcher, folder / "main"]
