"""The host's part in a run: place the buffers, start the stream, and read the counters."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from byoc import rtl
from byoc.accelerators.npu.boxes import round_up
from byoc.accelerators.npu.codegen import Executable
from byoc.accelerators.npu.isa import BEAT_BYTES, Base, CounterId, Engine, Fault, Register
from byoc.errors import HardwareError
from byoc.ir import Array, Value

_WRITE_CYCLES = 3
_PAGE = 4096
# Engines work on different layers at once, so each answers for the counters that it moves.
_COUNTERS_OF = {
    Engine.LOAD: [CounterId.BYTES_READ],
    Engine.COMPUTE: [counter for counter in CounterId if not counter.name.startswith("BYTES")],
    Engine.STORE: [CounterId.BYTES_WRITTEN],
}


class Run(NamedTuple):
    outputs: list[Array]
    totals: list[int]
    """By `CounterId`."""
    reports: list[list[int]]


def execute(
    device: rtl.Device, stream_address: int, stream_bytes: int, addresses: Mapping[int, int] = {}
) -> list[int]:
    """Run a stream that is in memory, and return the counters once they agree with the ports.

    `addresses` are for the registers of the bases and the reports.
    """
    registers, memory = device.registers, device.memory

    def seen() -> tuple[int, ...]:
        return device.cycles, memory.bytes_read, memory.bytes_written

    before = seen()
    registers.write(Register.STREAM_ADDRESS, stream_address)
    # Under random stalls the host may idle before its first write, where the NPU cannot see it.
    hesitation = device.cycles - before[0] - _WRITE_CYCLES
    registers.write(Register.STREAM_BYTES, stream_bytes)
    for register, address in addresses.items():
        registers.write(register, address)
    registers.write(Register.START, 1)
    device.irq.wait()
    fault = Fault(registers.read(Register.STATUS) >> 4)
    registers.write(Register.ACKNOWLEDGE, 1)
    after = seen()
    if fault:
        raise HardwareError(f"the NPU stopped with a {fault.name.lower()} fault: {fault.meaning}")

    words = (Register.COUNTERS + 8 * counter for counter in CounterId)
    totals = [registers.read(address) | registers.read(address + 4) << 32 for address in words]
    checked = CounterId.CYCLES, CounterId.BYTES_READ, CounterId.BYTES_WRITTEN
    for counter, start, stop in zip(checked, before, after, strict=True):
        if not 0 <= stop - start - totals[counter] <= (hesitation if counter is CounterId.CYCLES else 0):
            raise HardwareError(
                f"the NPU counted {totals[counter]:,} for {counter.name.lower()}, "
                f"but its ports show {stop - start:,}"
            )
    return totals


def run(device: rtl.Device, image: Executable, inputs: Sequence[Array]) -> Run:
    memory = device.memory
    # An unmapped page lies between the buffers, where the memory model catches a stray access.
    sizes = [*image.sizes.values(), image.reports_bytes]
    *starts, reports_address, stream_address = accumulate(
        (round_up(size, _PAGE) + _PAGE for size in sizes), initial=_PAGE
    )
    bases = dict(zip(image.sizes, starts, strict=True))

    def place(base: Base, tensor: Value, offset: int) -> dict[str, Any]:
        return {"name": f"tensor {tensor.name or tensor.type}", "address": bases[base] + offset}

    for (tensor, offset), array in zip(image.inputs.items(), inputs, strict=True):
        memory.map(array, **place(Base.INPUTS, tensor, offset))
    outputs = [
        memory.allocate(tensor.shape, tensor.dtype, **place(Base.OUTPUTS, tensor, offset))
        for tensor, offset in image.outputs.items()
    ]
    memory.map(np.frombuffer(image.constants, np.uint8), name="the constants", address=bases[Base.CONSTANTS])
    memory.allocate(
        image.sizes[Base.WORKSPACE], np.uint8, name="the workspace", address=bases[Base.WORKSPACE]
    )
    memory.map(np.frombuffer(image.stream, np.uint8), name="the commands", address=stream_address)
    reports = memory.allocate(
        image.reports_bytes // 4, np.uint32, name="the reports", address=reports_address
    )
    addresses = {Register.BASES + 4 * base: address for base, address in bases.items()}
    totals = execute(
        device, stream_address, len(image.stream), addresses | {Register.REPORTS: reports_address}
    )
    return Run(
        [output.array for output in outputs], totals, reports.array.reshape(-1, len(CounterId)).tolist()
    )


def by_layer(
    image: Executable, totals: Sequence[int], reports: Sequence[Sequence[int]], layers: Iterable[str]
) -> dict[str, dict[str, int]]:
    """Charge each layer what its engines' counters gained during their turns on it."""
    rows = {layer: dict.fromkeys(CounterId, 0) for layer in layers}
    for engine, turns in image.turns.items():
        *earlier, final = turns
        charged = dict.fromkeys(_COUNTERS_OF[engine], 0)
        own = ([*words, last - engine] for *words, last in reports if last % BEAT_BYTES == engine)
        for layer, report in zip(earlier, own, strict=True):
            for counter, so_far in charged.items():
                gained = (report[counter] - so_far) % 2**32
                rows[layer][counter] += gained
                charged[counter] += gained
        for counter, so_far in charged.items():
            rows[final][counter] += totals[counter] - so_far
    return {layer: _named(counts) for layer, counts in rows.items()}


def _named(counts: dict[CounterId, int]) -> dict[str, int]:
    explained = sum(
        counts[counter] for counter in _COUNTERS_OF[Engine.COMPUTE] if counter is not CounterId.CYCLES
    )
    named = {counter.name.lower(): count for counter, count in counts.items()}
    return named | {"stall_pipeline": counts[CounterId.CYCLES] - explained}
