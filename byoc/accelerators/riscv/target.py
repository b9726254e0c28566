"""The `riscv` target."""

from functools import partial
from typing import ClassVar

from byoc import cache, rtl
from byoc.accelerators.riscv.driver import MEMORY, run_firmware
from byoc.accelerators.riscv.firmware import build_firmware
from byoc.accelerators.riscv.linker import installed, linker_digest
from byoc.backend import Kernel, Region, parameter
from byoc.cpu.image import ALIGNMENT
from byoc.cpu.machine import Machine
from byoc.cpu.running.store import generator_digest
from byoc.errors import TargetError


class Riscv(rtl.RtlTarget):
    """VexRiscv as the host. It takes every layer that no other target claims, and counts its cycles.

    For another core, derive from this class and override `design`.
    """

    is_host = True
    instruction_set: ClassVar[str] = "rv32im"
    """What the core can run: rv32i, rv32im, rv32imc or rv32imafc."""
    reset_address: ClassVar[int] = 0
    """Where the core fetches its first instruction. The memory must reach from there upwards."""

    memory_latency: int = parameter(1, "cycles until the memory answers an access", minimum=1, maximum=10_000)

    def design(self) -> rtl.Design:
        """The core. Each of its buses is the one called `memory`, or shares that one."""
        interrupts = ("timerInterrupt", "softwareInterrupt", "externalInterruptArray")
        return rtl.Design(
            "VexRiscv_Full.v",
            root=installed("pythondata_cpu_vexriscv") / "verilog",
            top="VexRiscv",
            buses={
                MEMORY: rtl.Wishbone("dBusWishbone", latency=self.memory_latency),
                "code": rtl.Wishbone("iBusWishbone", latency=self.memory_latency, shares=MEMORY),
            },
            tie={"externalResetVector": self.reset_address, **dict.fromkeys(interrupts, 0)},
        )

    def compile(self, region: Region) -> Kernel:
        design = self.design()
        if MEMORY not in design.buses:
            raise TargetError(
                f"target {self.name} must give its design a bus called {MEMORY}, which holds the firmware; "
                f"it has {', '.join(design.buses) or 'none'}"
            )
        if self.reset_address % ALIGNMENT or not 0 <= self.reset_address < 2**32:
            raise TargetError(
                f"target {self.name}: reset_address must be a 32-bit multiple of {ALIGNMENT}, "
                f"not {self.reset_address:#x}"
            )
        machine = Machine.named(self.instruction_set, "riscv32-none-elf")
        firmware = build_firmware(region, machine, self.reset_address)
        return partial(run_firmware, design.build(), firmware, region)

    def fingerprint(self) -> str:
        settings = repr((self.instruction_set, self.reset_address))
        return cache.digest(super().fingerprint(), settings, generator_digest(), linker_digest())
