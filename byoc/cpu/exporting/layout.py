"""What an exported program does in a run, step by step, and where each tensor lies meanwhile.

A tensor is copied only where it must be. Hardware reads an input where the caller has it, and the CPU's
layers write their results where the hardware will look for them. But hardware writes only to the workspace:
the caller's arrays may share a cache line with other data, which invalidating that line would lose.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from byoc.backend import Block, Launch
from byoc.cpu import image
from byoc.cpu.emit.tensor import Storage
from byoc.cpu.planning.arena import plan_arena
from byoc.cpu.planning.codegen import Generated
from byoc.ir import Graph, Value


class HostPart(NamedTuple):
    """A region of the CPU's, with its code."""

    region: Graph
    generated: Generated


class DevicePart(NamedTuple):
    target: str
    launch: Launch


class Address(NamedTuple):
    base: Storage | int
    """A constant, a buffer in the workspace, or the number of one of `NAME_run`'s arguments."""
    offset: int = 0


class Copying(NamedTuple):
    size: int


class Move(NamedTuple):
    """One step of a run."""

    action: HostPart | DevicePart | Copying
    addresses: Sequence[Address]
    """A region's inputs, outputs and workspace; a launch's blocks; or a copy's destination and source."""


class RunLayout:
    """The caller holds the state as one block of bytes, which follows the outputs among the arguments.

    A run works on a copy of that block. So the block needs no alignment, and a run that fails leaves it be.
    """

    def __init__(self, graph: Graph, parts: Sequence[HostPart | DevicePart]) -> None:
        self.moves: list[Move] = []
        self.constants: dict[Storage, int] = {}
        """With the alignment of each."""
        self.initial_state = b"".join(_padded(each.initial.tobytes()) for each in graph.state)
        self.arrays = len(graph.inputs) + len(graph.outputs) + bool(graph.state)
        """How many arguments come before the workspace."""
        self._parameters = graph.parameters
        self._homes = {value: Address(index) for index, value in enumerate(graph.inputs)}
        self._blocks: dict[Block, Storage] = {}
        outputs = [(value, Address(index)) for index, value in enumerate(graph.outputs, len(graph.inputs))]
        self._wanted = dict(outputs)
        """Where a tensor is best made, to spare a copy."""
        launches = [part.launch for part in parts if isinstance(part, DevicePart)]
        for block in (block for launch in reversed(launches) for block in launch.blocks):
            if any(block.inputs.values()) or block.alignment > 1:
                self._wanted |= {value: Address(self._own(block), at) for value, at in block.inputs.items()}

        updates, offset = [], 0
        for each in graph.state:
            kept = Address(len(graph.inputs) + len(graph.outputs), offset)
            self._copy(self._make(each.value), kept, each.value)
            updates.append((each.update, kept))
            offset += len(_padded(each.initial.tobytes()))
        for part in parts:
            addresses = self._for_host(part) if isinstance(part, HostPart) else self._for_device(part.launch)
            self.moves.append(Move(part, addresses))
        for value, destination in (*outputs, *updates):
            self._copy(destination, self._home(value), value)

        buffers = [
            [base for base, _ in move.addresses if isinstance(base, Storage) and base not in self.constants]
            for move in self.moves
        ]
        self.offsets, arena_bytes = plan_arena([dict.fromkeys(each) for each in buffers])
        self.workspace_bytes = image.ALIGNMENT + arena_bytes

    def _for_host(self, part: HostPart) -> list[Address]:
        plan = part.generated.image
        workspace = Address(Storage(plan.shared_bytes + plan.scratch_bytes))
        return [*map(self._home, part.region.inputs), *map(self._make, part.region.outputs), workspace]

    def _for_device(self, launch: Launch) -> list[Address]:
        addresses = list(map(self._place, launch.blocks))
        for block, (base, _) in zip(launch.blocks, addresses, strict=True):
            self._homes |= {value: Address(base, offset) for value, offset in block.outputs.items()}
        return addresses

    def _place(self, block: Block) -> Address:
        """A block's address, once its inputs are in it."""
        if list(block.inputs.values()) == [0]:
            (value,) = block.inputs
            base, offset = home = self._home(value)
            alignment = value.dtype.itemsize if isinstance(base, int) else math.gcd(image.ALIGNMENT, offset)
            if alignment >= block.alignment:
                return home
        for value, offset in block.inputs.items():
            self._copy(Address(self._own(block), offset), self._home(value), value)
        return Address(self._own(block))

    def _own(self, block: Block) -> Storage:
        if block not in self._blocks:
            self._blocks[block] = (
                self._constant(block.data, block.alignment) if block.data else Storage(block.size)
            )
        return self._blocks[block]

    def _constant(self, data: bytes, alignment: int = 1) -> Storage:
        storage = Storage(len(data), np.frombuffer(data, np.uint8))
        self.constants[storage] = max(alignment, image.ALIGNMENT)
        return storage

    def _make(self, value: Value) -> Address:
        self._homes[value] = self._wanted.get(value) or Address(Storage(value.type.nbytes))
        return self._homes[value]

    def _home(self, value: Value) -> Address:
        if value not in self._homes:
            array = value.array if value.is_constant else self._parameters[value]
            self._homes[value] = Address(self._constant(array.tobytes()))
        return self._homes[value]

    def _copy(self, destination: Address, source: Address, value: Value) -> None:
        if destination != source and value.type.nbytes:
            self.moves.append(Move(Copying(value.type.nbytes), [destination, source]))


def _padded(tensor: bytes) -> bytes:
    """To whole words, which are quicker to copy, and never to nothing, since C has no empty arrays."""
    return tensor.ljust(-(-(len(tensor) or 1) // 4) * 4, b"\0")
