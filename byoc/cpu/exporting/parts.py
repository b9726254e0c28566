"""Asks each region's target for its part of an exported program, and checks what it gives."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from byoc.backend import Block, Launch, Region, Target
from byoc.cpu import image
from byoc.cpu.exporting.layout import DevicePart, HostPart
from byoc.cpu.machine import Machine
from byoc.cpu.target import Cpu
from byoc.errors import TargetError
from byoc.ir import Array, Graph, Value, quoted
from byoc.ops import is_builtin


def parts_of(
    regions: Iterable[tuple[Target | None, Region]],
    parameters: Mapping[Value, Array],
    cpu: Cpu,
    machine: Machine,
) -> Iterator[HostPart | DevicePart]:
    fixed = {value: Value.constant(array, value.name) for value, array in parameters.items()}
    schedules = cpu.schedules(machine)
    for target, region in regions:
        if target:
            launches = list(target.export(region))
            if objection := _objection(launches, region):
                raise TargetError(f"target {target.name} cannot be exported: {objection}")
            yield from (DevicePart(target.name, launch) for launch in launches)
            continue
        if not is_builtin((node := region.nodes[0]).op):
            raise TargetError(f"layer {quoted(node.layer)} runs in Python, so it cannot be exported")
        nodes = (
            replace(n, inputs=tuple(fixed.get(value, value) for value in n.inputs)) for n in region.nodes
        )
        frozen = Graph(
            tuple(each for each in region.inputs if each not in fixed), tuple(nodes), region.outputs
        )
        yield HostPart(frozen, cpu.generate(frozen, machine, schedules))


def _objection(launches: Sequence[Launch], region: Region) -> str | None:
    known = set(region.inputs)
    for launch in launches:
        for block in launch.blocks:
            if objection := _objection_to_block(block):
                return objection
            if early := [each for each in block.inputs if each not in known and not each.is_constant]:
                return f"a launch reads {early[0]!r}, which no launch before it has written"
        known.update(value for block in launch.blocks for value in block.outputs)
        tests = [launch.done, *(alarm.test for alarm in (*launch.refusals, *launch.faults))]
        words = [*launch.start, *launch.cancel, *launch.finish]
        words += [(test.register, word) for test in tests for word in (test.mask, test.value)]
        for register, word in words:
            if register % 4 or register < 0:
                return f"a register is a word at a multiple of 4 bytes, not at {register:#x}"
            if not isinstance(word, Block) and not -(2**31) <= word < 2**32:
                return f"register {register:#x} has 32 bits, too few for {word:#x}"
    if missing := [value for value in region.outputs if value not in known]:
        return f"no launch writes {missing[0]!r}"
    return None


def _objection_to_block(block: Block) -> str | None:
    if sum(map(bool, (block.data, block.inputs, block.outputs, block.scratch_bytes))) > 1:
        return "a block holds just one of data, inputs, outputs and scratch_bytes"
    if block.alignment < 1 or block.alignment.bit_count() > 1:
        return f"a block's alignment is a power of two, not {block.alignment}"
    if block.alignment > image.ALIGNMENT and not block.data:
        return f"only a block of data may be aligned to more than {image.ALIGNMENT} bytes"
    for value, offset in (*block.inputs.items(), *block.outputs.items()):
        if offset < 0 or offset % value.dtype.itemsize:
            return f"{value!r} cannot lie at offset {offset} of a block"
    return None
