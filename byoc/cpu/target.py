"""The `cpu` target, and the cache of its compiled regions."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from byoc import cache
from byoc.backend import Kernel, Target, parameter
from byoc.cpu.image import Image
from byoc.cpu.kernel import generator_digest, load_kernel
from byoc.cpu.machine import Machine, runs_here
from byoc.errors import TargetError
from byoc.ir import Graph, Value

if TYPE_CHECKING:
    from byoc.cpu.builder import Builder


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _content(region: Graph) -> Iterator[str | memoryview]:
    """All that a region's code depends on."""
    numbers: dict[Value, int] = {}
    for value in (
        *region.inputs,
        *region.constants,
        *(each for node in region.nodes for each in node.outputs),
    ):
        numbers[value] = len(numbers)
        yield f"{value.dtype.str}{value.shape}"
        if value.is_constant:
            yield value.array.reshape(-1).data
    for node in region.nodes:
        yield repr((node.op.name, node.layer, [numbers[value] for value in node.inputs], node.attrs))
    yield repr((len(region.inputs), [numbers[value] for value in region.outputs]))


class Cpu(Target):
    """LLVM code for this processor. It takes every node that no other target claims."""

    threads: int | None = parameter(
        None, "by default, the cores that the process may use", minimum=1, maximum=1024
    )
    cpu: str = parameter("native", "an instruction set such as avx2, or a processor such as znver4")
    checked_memory: bool = parameter(False, "test every load and store against its buffer")

    @property
    def machine(self) -> Machine:
        machine = Machine.named(self.cpu)
        if not runs_here(machine.isa):
            raise TargetError(
                f"target cpu: this processor cannot run {machine.isa.name} code; `byoc export` can make it"
            )
        return machine

    def builder(self, machine: Machine) -> "Builder":
        from byoc.cpu.builder import Builder

        return Builder(machine, self.checked_memory)

    def compile(self, region: Graph) -> Kernel:
        machine, threads = self.machine, self.threads or usable_cores()
        key = cache.digest(generator_digest(), repr((machine, self.checked_memory)), *_content(region))
        if folder := cache.find("cpu", key):
            return load_kernel(region, Image.read(folder), (folder / "code.o").read_bytes(), threads)

        from byoc.cpu.codegen import generate

        k = self.builder(machine)
        generated = generate(k, region)
        code = machine.object_code(generated.source)

        def fill(folder: Path) -> None:
            generated.image.write(folder)
            (folder / "code.o").write_bytes(code)

        cache.entry("cpu", key, fill)
        return load_kernel(region, generated.image, code, threads)

    def fingerprint(self) -> str:
        return generator_digest()
