"""The `cpu` target."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from byoc import cache
from byoc.backend import Kernel, Target, parameter
from byoc.cpu.emit.schedule import Preferences
from byoc.cpu.image import Image
from byoc.cpu.machine import Machine, ObjectCode, runs_here
from byoc.cpu.planning.records import preferences, read_records
from byoc.cpu.running import store
from byoc.cpu.running.kernel import load_kernel
from byoc.errors import TargetError
from byoc.files import make_folder, replacing
from byoc.ir import Graph, quoted

if TYPE_CHECKING:
    from byoc.cpu.planning.codegen import Generated


_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def usable_cores() -> int:
    """The cores that the process may run on, or fewer if its container may use only so much time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        cores = min(cores, max(quota // period, 1))
    return cores


class Cpu(Target):
    """LLVM code for this processor. It takes every node that no other target claims."""

    is_host = True

    threads: int | None = parameter(None, "by default, the cores that byoc may use", minimum=1, maximum=1024)
    cpu: str = parameter("native", "an instruction set such as avx2, or a processor such as znver4")
    records: Path | None = parameter(None, "a file from `byoc tune`")
    layer_times: bool = parameter(False, "put each layer's seconds in the profile")
    dump: Path | None = parameter(None, "a folder for each region's LLVM IR and assembly")
    checked_memory: bool = parameter(False, "test every load and store against its buffer")

    @property
    def machine(self) -> Machine:
        machine = Machine.named(self.cpu)
        if not runs_here(machine.isa):
            raise TargetError(
                f"target cpu: this processor cannot run {machine.isa.name} code; `byoc export` can make it"
            )
        return machine

    def schedules(self, machine: Machine) -> Preferences:
        return preferences(read_records(self.records), machine) if self.records else {}

    def generate(
        self,
        region: Graph,
        machine: Machine,
        schedules: Preferences,
        take_module: Callable[[str], None] | None = None,
    ) -> "Generated":
        # A compile from the cache has no use for these modules, which are slow to import.
        from byoc.cpu.emit.builder import KernelBuilder
        from byoc.cpu.planning.codegen import generate

        return generate(
            KernelBuilder(machine, self.checked_memory, schedules), region, take_module=take_module
        )

    def build(
        self, region: Graph, machine: Machine, schedules: Preferences
    ) -> tuple[ObjectCode, "Generated"]:
        """Generate a region's code and compile it, on all the cores that the process may use."""
        from byoc.cpu.running.compiling import BackgroundCompiler

        with BackgroundCompiler(machine, usable_cores()) as compiler:
            generated = self.generate(region, machine, schedules, compiler.add)
            return compiler.object_files(), generated

    def compile(self, region: Graph) -> Kernel:
        machine = self.machine
        schedules = self.schedules(machine)

        def make() -> tuple[ObjectCode, Image]:
            code, generated = self.build(region, machine, schedules)
            if self.dump:
                _dump(self.dump / f"region-{cache.digest(*region.content())[:8]}", generated, machine)
            return code, generated.image

        options = repr((machine, self.checked_memory, sorted(schedules.items())))
        code, image = make() if self.dump else store.cached(make, options, *region.content())
        return load_kernel(region, code, image, self.threads or usable_cores(), self.layer_times)

    def fingerprint(self) -> str:
        return store.generator_digest()

    def _input_files(self) -> list[Path]:
        """The `dump` folder is left out, since it is only written."""
        return [self.records.absolute()] if self.records and self.records.is_file() else []


def _dump(stem: Path, generated: "Generated", machine: Machine) -> None:
    make_folder(stem.parent)
    for suffix, comment, text in (
        (".ll", ";", generated.source),
        (".s", "//", machine.assembly(generated.source)),
    ):
        legend = "".join(
            f"{comment} {call.function}: {quoted(call.layer)}\n" for call in generated.image.calls
        )
        with replacing(stem.with_suffix(suffix)) as file:
            file.write((legend + text).encode())
