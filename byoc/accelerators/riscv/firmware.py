"""A region as the firmware that a core boots into.

The ROM holds the code and the weights. The RAM follows it, and holds the stack, a mailbox, each input and
output, and the workspace. So a stack that overflows writes to the ROM, which the memory model refuses.
"""

import itertools
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from byoc.accelerators.riscv.linker import STACK_BYTES, link, linker_digest
from byoc.cpu import image
from byoc.cpu.image import Call, Image
from byoc.cpu.machine import Machine
from byoc.cpu.running import store
from byoc.ir import Array, Graph


class Mailbox(IntEnum):
    """The words by which the firmware tells the driver how it is doing. All start at 0."""

    COUNT = 0
    """Gains one after each step, and when the firmware has ended. The driver then reads the clock."""
    STATUS = 1
    BOOTS = 2
    """More than one means that the core has come back to its reset address, as many do on a trap."""


class Firmware(NamedTuple):
    instruction_set: str
    rom: Array
    rom_address: int
    calls: Sequence[Call]
    ram_bytes: int
    # These are offsets in the RAM.
    mailbox: int
    inputs: Sequence[int]
    outputs: Sequence[int]
    workspace: int


def _main(arguments: Sequence[int]) -> str:
    """LLVM IR that calls `run` on places in the RAM. start.S calls it, and defines `count`."""
    places = ", ".join(f"ptr getelementptr (i8, ptr @ram, i32 {offset})" for offset in arguments)
    return f"""
        @ram = external hidden global i8, align {image.ALIGNMENT}
        declare void @count()

        define i32 @main() nounwind {{
            %status = call i32 @run({places})
            ret i32 %status
        }}
    """


def build_firmware(region: Graph, machine: Machine, reset_address: int) -> Firmware:
    sizes = (value.type.size * value.dtype.itemsize for value in (*region.inputs, *region.outputs))
    *arrays, workspace = itertools.accumulate(
        map(image.aligned, sizes), initial=STACK_BYTES + image.ALIGNMENT
    )
    main = _main([*arrays, workspace])

    def make() -> tuple[bytes, Image]:
        # A compile from the cache has no use for these modules, which are slow to import.
        from byoc.cpu.emit.builder import KernelBuilder
        from byoc.cpu.exporting.entry import standalone_source
        from byoc.cpu.planning.codegen import generate

        generated = generate(KernelBuilder(machine), region, across_layers=False)
        source = standalone_source("run", generated, len(arrays), machine, after_step="count")
        rom = link(machine.object_code(source + main), machine, reset_address)
        return rom, generated.image._replace(constants=image.aligned_bytes(0))

    options = repr((machine, reset_address))
    rom, plan = store.cached(make, options, main, linker_digest(), *region.content())
    return Firmware(
        machine.isa.name,
        np.frombuffer(rom, np.uint8),
        reset_address,
        plan.calls,
        ram_bytes=workspace + plan.shared_bytes + plan.scratch_bytes,
        mailbox=STACK_BYTES,
        inputs=arrays[: len(region.inputs)],
        outputs=arrays[len(region.inputs) :],
        workspace=workspace,
    )
