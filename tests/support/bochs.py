"""Runs generated x86-64 code in the Bochs emulator, with no operating system.

Memory holds a spare vector, a stack, then the code, and then all the data.
Bochs's debugger saves the data at the end.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from byoc.cpu import image

SPARE, CODE, DATA = 1 << 20, 8 << 20, 16 << 20

CONFIGURATION = """
cpu: model={model}, reset_on_triple_fault=0
megs: 256
romimage: file=boot.bin
vgaromimage: file=/usr/share/bochs/VGABIOS-lgpl-latest
optramimage1: file=memory.bin, address={code:#x}
display_library: term
sound: driver=dummy
magic_break: enabled=1
panic: action=fatal
log: bochs.log
"""
# LLVM copies and fills long runs of bytes by calling these two.
LIBRARY = """
.globl memcpy, memset
memcpy: mov %rdi, %rax; mov %rdx, %rcx; rep movsb; ret
memset: mov %rdi, %r8; mov %esi, %eax; mov %rdx, %rcx; rep stosb; mov %r8, %rax; ret
"""


def zig(folder, *arguments):
    subprocess.run([sys.executable, "-m", "ziglang", *arguments], cwd=folder, check=True)


def assemble(folder, name, assembly):
    """The path of the object file."""
    (folder / f"{name}.s").write_text(assembly)
    zig(folder, "clang", "--target=x86_64-linux-gnu", "-c", f"{name}.s", "-o", f"{name}.o")
    return folder / f"{name}.o"


def link(folder, name, address, *objects):
    (folder / "link.ld").write_text(f"SECTIONS {{ . = {address}; .text : {{ *(.text*) *(.rodata*) }} }}")
    zig(folder, "ld.lld", "--oformat=binary", "-e0", "-T", "link.ld", *objects, "-o", f"{name}.bin")


class Memory(bytearray):
    def place(self, content):
        """Append bytes, and give their address."""
        self.extend(bytes(image.aligned(len(self)) - len(self)))
        address = DATA + len(self)
        self.extend(content)
        return address


def for_bochs(assembly):
    """The same instructions, with other encodings or registers where Bochs 2.7 would get them wrong."""

    def borrow_low_register(found):
        before, width, index, after = found.groups()
        low = 0 if "mm0" not in found[0] else 1
        keep, restore = f"vmovdqu64 %zmm{low}, {SPARE}", f"vmovdqu64 {SPARE}, %zmm{low}"
        return f"{keep}; vmovdqa64 %zmm{index}, %zmm{low}; {before}{width}mm{low}{after}; {restore}"

    # It can fault on a gather whose indices are in a register from 16 up, and scatters are coded alike.
    indexed = r"(vp?(?:gather|scatter).*\(.*,%)([xyz])mm(1[6-9]|[23]\d)(.*)"
    assembly = re.sub(indexed, borrow_low_register, assembly)
    # None of its processors has AVX-VNNI, but AVX-512 VNNI has the same instructions on the same registers.
    assembly = assembly.replace("{vex}", "{evex}")
    # It stores to the wrong address when AVX-512's form of this instruction has a short displacement.
    return re.sub(r"\bvpextrw\b.*\(", r"{disp32} \g<0>", assembly)


def run_in_bochs(folder, model, assembly, plan, inputs, outputs):
    """The arrays for a region's `outputs`, from the `assembly` of its steps, on the processor `model`."""
    memory = Memory(8)  # The first word counts the steps that succeed.
    arrays = [memory.place(array.tobytes()) for array in inputs]
    results = [memory.place(b"\xa5" * value.type.nbytes) for value in outputs]
    constants = memory.place(plan.constants.tobytes())
    frame = memory.place(b"\xa5" * (plan.shared_bytes + plan.scratch_bytes))
    slots = np.int64([0, constants, frame, *arrays, *results]).tobytes()
    memory[frame - DATA : frame - DATA + len(slots)] = slots
    lines = ["push %rax"]  # Aligns the stack.
    for call in plan.calls:
        lines += [
            f"mov ${frame}, %edi; mov ${memory.place(np.int64(call.arguments).tobytes())}, %esi",
            f"mov ${frame + plan.shared_bytes}, %edx; mov $0, %ecx; mov ${call.tasks}, %r8d",
            f"call {call.function}; test %eax, %eax; jnz stop; incq {DATA}",
        ]
    main = assemble(folder, "main", "\n".join([*lines, "stop: xchg %bx, %bx", LIBRARY]))
    link(folder, "code", CODE, main, assemble(folder, "steps", for_bochs(assembly)))
    boot = Path(__file__).with_name("bochs_boot.s").read_text()
    link(folder, "boot", 0, assemble(folder, "boot", f"CODE = {CODE}; END = {DATA + len(memory)}\n{boot}"))
    (folder / "memory.bin").write_bytes((folder / "code.bin").read_bytes().ljust(DATA - CODE) + memory)
    (folder / "bochsrc").write_text(CONFIGURATION.format(model=model, code=CODE))
    (folder / "commands").write_text(f'continue\nwritemem "after.bin" {DATA} {len(memory)}\nquit\n')
    finished = subprocess.run(
        ["bochs", "-f", "bochsrc", "-rc", "commands"],
        cwd=folder,
        env={**os.environ, "TERM": "dumb"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert (folder / "after.bin").exists(), finished.stderr + (folder / "bochs.log").read_text()[-3000:]
    after = (folder / "after.bin").read_bytes()
    done = int.from_bytes(after[:8], "little")
    assert done == len(plan.calls), f"layer {plan.calls[done].layer} failed\n{finished.stdout[-1000:]}"
    return [
        np.frombuffer(after, value.dtype, value.type.size, address - DATA).reshape(value.shape)
        for value, address in zip(outputs, results, strict=True)
    ]
