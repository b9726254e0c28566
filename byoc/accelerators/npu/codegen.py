"""Compiles a region into an image: one command stream, packed weights, and an address for each tensor."""

from collections.abc import Sequence
from dataclasses import dataclass

from byoc.accelerators.npu.boxes import round_up
from byoc.accelerators.npu.config import Config
from byoc.accelerators.npu.emitter import Emitter
from byoc.accelerators.npu.isa import REPORT_BYTES, Engine, disassemble
from byoc.accelerators.npu.operations import lower
from byoc.accelerators.npu.planner import plan
from byoc.backend import Region
from byoc.errors import TargetError
from byoc.ir import Value

PAGE = 4096


@dataclass(frozen=True)
class Executable:
    """All that a host needs to run a region. Addresses are in system memory."""

    stream: bytes
    stream_address: int
    weights: bytes
    weights_address: int
    tensors: dict[Value, int]
    """The address of each tensor that crosses the bus, in the model's own layout."""
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    """The tensor that holds the bytes of each of the region's outputs."""
    reports_address: int
    turns: dict[Engine, list[str]]
    """The layers that each engine works for, in order. All turns but an engine's last end in a report."""
    estimated_cycles: int
    """Only for the watchdog."""

    @property
    def reports_bytes(self) -> int:
        return _reports_bytes(self.turns)

    def __str__(self) -> str:
        return disassemble(self.stream)


def compile_region(config: Config, region: Region) -> Executable:
    layers, outputs = lower(region)
    stages = plan(config, layers, outputs)
    addresses = _Addresses()
    crossing = [*region.inputs, *(view.storage for stage in stages for view in (*stage.inputs, stage.output))]
    tensors = {tensor: addresses.take(tensor.type.size) for tensor in dict.fromkeys(crossing)}
    emitter = Emitter(config, tensors, weights_address=addresses.next)
    for stage in stages:
        emitter.emit(stage)
    assembler, weights = emitter.assembler, b"".join(emitter.weights)
    weights_address = addresses.take(len(weights))
    reports_address = addresses.next
    turns = assembler.add_reports(reports_address)
    addresses.take(_reports_bytes(turns))
    stream = assembler.stream()
    return Executable(
        stream=stream,
        stream_address=addresses.take(len(stream)),
        weights=weights,
        weights_address=weights_address,
        tensors=tensors,
        inputs=region.inputs,
        outputs=outputs,
        reports_address=reports_address,
        turns=turns,
        estimated_cycles=round(assembler.queues[Engine.STORE][-1].finish),
    )


def _reports_bytes(turns: dict[Engine, list[str]]) -> int:
    return REPORT_BYTES * sum(len(layers) - 1 for layers in turns.values())


class _Addresses:
    """Leaves an unmapped page between buffers, where the memory model catches a stray access."""

    def __init__(self) -> None:
        self.next = PAGE

    def take(self, size: int) -> int:
        address, self.next = self.next, self.next + round_up(size, PAGE) + PAGE
        if self.next > 2**32:
            raise TargetError(
                "target npu: this model needs more than its 4 GiB of addresses; use a smaller batch"
            )
        return address
