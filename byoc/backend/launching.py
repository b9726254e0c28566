"""How a target tells `byoc export` to drive its hardware. docs/firmware.md has an example.

The target describes registers and memory as plain data. The exporter gives the memory its addresses, and
generates the driver for whichever processor the code is for.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from byoc.ir import Value


@dataclass(frozen=True, eq=False, kw_only=True)
class Block:
    """Memory that the hardware reaches through one address. Give it just one of the first four fields."""

    data: bytes = b""
    """Constant bytes, such as commands or weights."""
    inputs: Mapping[Value, int] = field(default_factory=dict)
    """The tensors that the hardware reads there, each with its offset in bytes."""
    outputs: Mapping[Value, int] = field(default_factory=dict)
    """The tensors that it writes there."""
    scratch_bytes: int = 0
    """Memory that only the hardware uses, and that need not last beyond the launch."""
    alignment: int = 16
    """The address is a multiple of this power of two. Only `data` may ask for more than 64."""

    @property
    def size(self) -> int:
        ends = (offset + value.type.nbytes for value, offset in (*self.inputs.items(), *self.outputs.items()))
        return max(len(self.data), self.scratch_bytes, *ends)


class Bits(NamedTuple):
    """A test of a 32-bit register: whether its bits under `mask` equal `value`."""

    register: int
    """In bytes, from the address that the exported code's caller gives."""
    mask: int
    value: int
    negated: bool = False


class Alarm(NamedTuple):
    """A test that ends the run with a status if it holds."""

    name: str
    """For the status's macro in the header, such as "BUS_FAULT"."""
    meaning: str
    test: Bits


@dataclass(frozen=True, kw_only=True)
class Launch:
    """One piece of work that the hardware does by itself. The fields are in the order of their use."""

    refusals: Sequence[Alarm] = ()
    """Tested before anything is written."""
    start: Sequence[tuple[int, int | Block]]
    """Registers and what to write to them. A block stands for its address."""
    done: Bits
    """Tested until it holds. It must hold after a fault too."""
    cancel: Sequence[tuple[int, int]] = ()
    """Writes that make `done` hold soon, for when the caller gives up waiting."""
    faults: Sequence[Alarm] = ()
    finish: Sequence[tuple[int, int]] = ()
    """Writes that make the hardware ready for the next launch, whether this one failed or not."""

    @property
    def blocks(self) -> list[Block]:
        return list(dict.fromkeys(each for _, each in self.start if isinstance(each, Block)))
