"""Lowers a region: fuses its nodes, generates a function for each step, and places all buffers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from byoc.cpu import image
from byoc.cpu.conv.dot import dots
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.registry import (
    ELEMENTWISE,
    LOWERINGS,
    VIEWS,
    Epilogue,
    uses_no_floats,
)
from byoc.cpu.emit.schedule import Tunable
from byoc.cpu.emit.tensor import Storage
from byoc.cpu.image import Call, Image
from byoc.cpu.machine import Machine
from byoc.cpu.planning.arena import plan_arena
from byoc.cpu.planning.bounds import note_bounds
from byoc.cpu.planning.fusion import fuse
from byoc.cpu.planning.linear_add import linearize_adds
from byoc.cpu.planning.maps import map_chain
from byoc.cpu.planning.unsigned import make_unsigned
from byoc.cpu.planning.views import ValueTensors
from byoc.errors import TargetError
from byoc.ir import Graph, Node, Operator, collecting_rarely, quoted

_WORTH_ANOTHER_ROUNDING = 1024  # For fewer results, changing the rounding mode costs more than it saves.
_MODULE_LINES = 800  # Fewer, and LLVM's start on each module would show. More, and cores would wait for work.


def supports(op: Operator) -> bool:
    return op in LOWERINGS or op in ELEMENTWISE or op in VIEWS


def _lower(k: KernelBuilder, chain: Sequence[Node], tensors: ValueTensors) -> None:
    head, last = chain[0], chain[-1]
    if not supports(head.op):
        raise TargetError(f"layer {quoted(head.layer)}: target cpu has no code for {head.op.name}")
    if head.op in VIEWS:
        tensors.rearrange(head)
        return
    inner = {node.output for node in chain[:-1]}
    # Made here, since a buffer that is first asked for inside a parallel loop is a thread's own.
    operands = {value: tensors[value] for node in chain for value in node.inputs if value not in inner}
    outputs = [tensors[value] for value in last.outputs]
    if not any(out.size for out in outputs):
        return
    out = outputs[0]
    has_x86_fma = k.machine.architecture == "x86_64" and "fma" in k.machine.isa.features
    is_worthwhile = has_x86_fma and out.size >= _WORTH_ANOTHER_ROUNDING
    k.may_round_toward_zero = is_worthwhile and all(map(uses_no_floats, chain))
    note_bounds(k, chain)
    if head.op in ELEMENTWISE:
        map_chain(k, chain, out, operands)
        return
    if len(chain) > 1:
        outputs = [Epilogue(**vars(out), source=head.output, chain=chain[1:], tensors=operands)]
    LOWERINGS[head.op](k, head, *outputs, *(operands[value] for value in head.inputs))


@dataclass(frozen=True)
class Generated:
    source: str
    """LLVM IR that defines the function of each of the image's calls."""
    image: Image
    workloads: Mapping[str, Tunable]


class _Functions:
    """Names the function of each step. Steps with equal code share one."""

    def __init__(self, k: KernelBuilder, take_module: Callable[[str], None] | None) -> None:
        self._k, self._take_module = k, take_module
        self.names: dict[str, str] = {}
        """Each function's name, by its source."""
        self._definitions: list[str] = []
        self._steps_seen = self._handed_over = 0

    def collect(self, fewest_lines: int) -> None:
        """Take in the steps that have ended. Hand the new functions over, once they have so many lines."""
        for step in self._k.steps[self._steps_seen :]:
            if step.source not in self.names:
                name = self.names[step.source] = f"step{len(self.names)}"
                text = with_attributes(step.source, self._k.machine)
                self._definitions.append(text.replace('@"step"', f"@{name}", 1))
        self._steps_seen = len(self._k.steps)
        waiting = self._definitions[self._handed_over :]
        if self._take_module and sum(text.count("\n") for text in waiting) >= fewest_lines:
            self._take_module(self.module(self._handed_over))
            self._handed_over = len(self._definitions)

    def module(self, first: int = 0) -> str:
        return "\n".join([*self._definitions[first:], *self._k.declarations.values(), "!0 = !{}\n"])


@collecting_rarely()
def generate(
    k: KernelBuilder,
    region: Graph,
    across_layers: bool = True,
    take_module: Callable[[str], None] | None = None,
) -> Generated:
    """Write a region's code. Unless nodes may fuse `across_layers`, each step belongs to one layer.

    `take_module` is given the source in parts, each a whole module, as soon as they are written.
    """
    takes_unsigned = any(dot.data == np.uint8 for dot in dots(k.machine, np.dtype(np.int8)))
    graph = linearize_adds(make_unsigned(region) if takes_unsigned else region)
    chains = list(fuse(graph, k.machine, across_layers))
    tensors, functions = ValueTensors(k, graph, chains), _Functions(k, take_module)
    given = [tensors[value].buffer for value in region.inputs]
    places = {buffer: (image.WORKSPACE + 1 + index, 0) for index, buffer in enumerate(given)}
    for chain in chains:
        k.end_step(chain[0].layer)
        _lower(k, chain, tensors)
        functions.collect(_MODULE_LINES)
    for slot, value in enumerate(region.outputs, image.WORKSPACE + 1 + len(given)):
        k.end_step()
        result = tensors[value]
        if result.buffer in places or result.buffer.data is not None:
            k.end_step((region.producer(value) or region.nodes[-1]).layer if region.nodes else "")
            result = k.scratch(value.shape, value.dtype)
            k.copy(result, tensors[value])
        places[result.buffer] = (slot, 0)
    k.end_step()
    functions.collect(1)

    frame_bytes = image.aligned(8 * (image.WORKSPACE + 1 + len(region.inputs) + len(region.outputs)))
    constants = _place_constants(k, places)
    offsets, arena_bytes = plan_arena(
        [[each for each in step.buffers if each not in places] for step in k.steps]
    )
    places.update({buffer: (image.WORKSPACE, frame_bytes + offset) for buffer, offset in offsets.items()})

    calls = []
    for step in k.steps:
        name = functions.names[step.source]
        arguments = [
            word for each in step.arguments for word in ((each, 0) if isinstance(each, int) else places[each])
        ]
        calls.append(Call(name, arguments, step.tasks, step.work, step.layer, step.messages))
    scratch_bytes = max((step.scratch_bytes for step in k.steps), default=0)
    return Generated(
        functions.module(),
        Image(calls, constants, frame_bytes + arena_bytes, scratch_bytes),
        k.workloads,
    )


def with_attributes(functions: str, machine: Machine) -> str:
    """Add the machine's attributes to the text, since llvmlite cannot write those that have values."""
    return functions.replace("\n{\n", f" {machine.attributes}\n{{\n")


def _place_constants(k: KernelBuilder, places: dict[Storage, tuple[int, int]]) -> np.ndarray:
    """Lay the constants out in the order of their use, and add their offsets to `places`."""
    used = {buffer: buffer.data for step in k.steps for buffer in step.buffers if buffer.data is not None}
    constants = image.aligned_bytes(sum(image.aligned(buffer.size) for buffer in used))
    constants[:] = offset = 0
    for buffer, data in used.items():
        constants[offset : offset + buffer.size] = data.reshape(-1).view(np.uint8)
        places[buffer] = (image.CONSTANTS, offset)
        offset += image.aligned(buffer.size)
    return constants
