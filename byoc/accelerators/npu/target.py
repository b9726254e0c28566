"""The `npu` target: its parameters, its hardware, and what it makes of a region."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from byoc import cache, rtl
from byoc.accelerators.npu import driver, firmware
from byoc.accelerators.npu.codegen import Executable
from byoc.accelerators.npu.config import Config
from byoc.accelerators.npu.isa import MACS_PER_LANE
from byoc.accelerators.npu.patterns import patterns_for
from byoc.accelerators.npu.store import executable_of
from byoc.backend import Kernel, Launch, Meter, Pattern, Region, parameter
from byoc.files import shipped
from byoc.ir import Array, quoted

WATCHDOG_CYCLES = 1_000_000
# These only make the simulation faster.
_VERILATOR_FLAGS = (
    *("--unroll-count", "8"),  # The loops over the lanes stay loops, which the C++ compiler vectorizes.
    *("--expand-limit", "7"),  # Wide copies stay whole, and become vector moves.
    *("--output-split", "0"),  # A cycle is one function, so its temporary values stay in registers.
    "-fno-split",  # Blocks stay whole, so each of their conditions is tested once.
    # An older g++ vectorizes the loops over the lanes only after it has unrolled them itself.
    *("-CFLAGS", "--param=max-completely-peel-times=64 --param=max-completely-peeled-insns=2000"),
    # In a function of this size, g++ would give up before it finds that wide temporaries need no clearing.
    *("-CFLAGS", "--param=dse-max-object-size=768 --param=dse-max-alias-queries-per-store=20000"),
    *("-CFLAGS", "-falign-jumps=1 -falign-loops=1"),  # A cycle's code is long enough without padding.
)


class Npu(rtl.RtlTarget):
    """Runs 8-bit convolutional networks and transformers, a whole region at a time."""

    lanes: int = parameter(32, "vector lanes of 8 MACs each", choices=(4, 8, 16, 32, 64))
    sram_kib: int = parameter(384, "all on-chip memory, in KiB", minimum=32, maximum=1024)
    bytes_per_cycle: float = parameter(
        12.0, "bandwidth of system memory, reads and writes together", minimum=0.1
    )
    read_latency: int = parameter(
        500, "cycles until system memory answers a read", minimum=1, maximum=100_000
    )
    write_latency: int = parameter(250, "cycles until it answers a write", minimum=1, maximum=100_000)
    read_bytes_in_flight: int = parameter(
        16384, "the most bytes of reads that system memory has under way", minimum=256, maximum=16384
    )

    counters: ClassVar[Mapping[str, str]] = {
        "stall_weights": "waiting for weights",
        "stall_input": "waiting for activations to load",
        "stall_output": "waiting for results to be stored",
        "stall_command": "waiting for commands or the host",
        "stall_pipeline": "filling and draining the pipeline",
    }

    @property
    def patterns(self) -> Sequence[Pattern]:
        return patterns_for(self.config)

    @property
    def peak_macs_per_cycle(self) -> int:
        return self.lanes * MACS_PER_LANE

    @property
    def config(self) -> Config:
        bandwidth = min(self.bytes_per_cycle, self.read_bytes_in_flight / self.read_latency)
        return Config(self.lanes, self.sram_kib * 1024, bandwidth, self.read_latency, self.write_latency)

    def design(self, watchdog: int = WATCHDOG_CYCLES) -> rtl.Design:
        memory = rtl.AxiMemory(
            "m_axi",
            bytes_per_cycle=self.bytes_per_cycle,
            read_latency=self.read_latency,
            write_latency=self.write_latency,
            read_bytes_in_flight=self.read_bytes_in_flight,
        )
        return rtl.Design(
            "npu.f",
            root=shipped("hw", "npu"),
            top="npu",
            parameters=self.config.parameters,
            buses={"registers": rtl.AxiLite("s_axil"), "irq": rtl.Pin("irq_o"), "memory": memory},
            flags=_VERILATOR_FLAGS,
            watchdog=watchdog,
        )

    def image(self, region: Region) -> Executable:
        """The command stream and constants that run a region. Printed, it is the disassembly."""
        return executable_of(self.config, region)

    def compile(self, region: Region) -> Kernel:
        image = self.image(region)
        # The bus may be silent for as long as the lanes work on what is on chip.
        build = self.design(WATCHDOG_CYCLES + 2 * image.estimated_cycles).build()
        names = list(dict.fromkeys(node.layer for node in region.nodes))
        label = f"a region of {len(names)} layers" if names[1:] else f"layer {quoted(names[0])}"

        def kernel(inputs: Sequence[Array], meter: Meter) -> list[Array]:
            with build.simulate(label, meter.progress) as device:
                results, totals, reports = driver.run(device, image, inputs)
            for name, counters in driver.by_layer(image, totals, reports, names).items():
                meter.charge(name, host_bytes=0, **counters)
            outputs = zip(results, region.outputs, strict=True)
            return [result.reshape(output.shape) for result, output in outputs]

        return kernel

    def export(self, region: Region) -> Sequence[Launch]:
        return [firmware.launch_of(self.image(region), self.lanes)]

    def export_rtl(self) -> Mapping[str, str]:
        return firmware.hardware_files(self.design())

    def fingerprint(self) -> str:
        return cache.digest(super().fingerprint(), cache.digest_of_files(Path(__file__).parent.rglob("*.py")))
