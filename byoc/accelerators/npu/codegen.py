"""Compiles a region into an image: one command stream, its constants, and the buffers that it needs."""

from collections import defaultdict
from dataclasses import dataclass

from byoc.accelerators.npu.config import Config
from byoc.accelerators.npu.emitter import Emitter
from byoc.accelerators.npu.isa import REPORT_BYTES, Base, Engine, disassemble
from byoc.accelerators.npu.layouts import ByteStorage
from byoc.accelerators.npu.lowering import lower
from byoc.accelerators.npu.planner import plan
from byoc.accelerators.npu.system_memory import SystemMemory
from byoc.backend import Region
from byoc.ir import Value


@dataclass(frozen=True)
class Executable:
    """All that a host needs to run a region. It holds no address: the base registers give those."""

    stream: bytes
    constants: bytes
    sizes: dict[Base, int]
    """How many bytes the stream uses from each base."""
    inputs: dict[Value, int]
    """The offset of each of the region's inputs from their base. Tensors have the model's own layout."""
    outputs: dict[Value, int]
    turns: dict[Engine, list[str]]
    """The layers that each engine works for, in order. All turns but an engine's last end in a report."""
    estimated_cycles: int
    """Only for the watchdog."""

    @property
    def reports_bytes(self) -> int:
        return REPORT_BYTES * sum(len(layers) - 1 for layers in self.turns.values())

    def __str__(self) -> str:
        return disassemble(self.stream)


def compile_region(config: Config, region: Region) -> Executable:
    lowered = lower(region, config)
    stages = plan(config, lowered.operations)
    memory = SystemMemory()
    inputs = {value: memory[storage].offset for value, storage in lowered.inputs.items()}
    outputs = {value: memory[storage].offset for value, storage in lowered.outputs.items()}
    last_stage = {frame.storage: stage for stage in stages for frame in stage.typical.held}
    finished: dict[object, list[ByteStorage]] = defaultdict(list)
    for storage, stage in last_stage.items():
        finished[stage].append(storage)
    emitter = Emitter(config, memory)
    for stage in stages:
        emitter.emit(stage)
        memory.release(finished[stage])
    turns = emitter.assembler.add_reports()
    return Executable(
        stream=emitter.assembler.stream(),
        constants=memory.constants,
        sizes=memory.sizes,
        inputs=inputs,
        outputs=outputs,
        turns=turns,
        estimated_cycles=round(emitter.assembler.cycles),
    )
