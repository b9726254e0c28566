"""Where an exported program keeps the model's state."""

from dataclasses import dataclass

from byoc.cpu import image
from byoc.ir import Graph


@dataclass(frozen=True)
class StateLayout:
    """The caller holds the state as one block of bytes. A run works on two copies of that block.

    The copies follow all else in the workspace: first the state as the run finds it, then as it leaves it.
    So the caller's block needs no alignment, and a run that fails does not change it.
    """

    inputs: int
    """How many of the program's arrays are inputs. The generated code takes the state after those."""
    start: int
    """Where the first copy lies, counted from the frame."""
    offsets: tuple[int, ...]
    """Where each tensor lies in the block."""
    initial: bytes

    @classmethod
    def of(cls, graph: Graph, plan: image.Image) -> "StateLayout":
        offsets, block = [], bytearray()
        for each in graph.state:
            offsets.append(len(block))
            block += each.initial.tobytes().ljust(image.aligned(each.initial.nbytes or 1), b"\0")
        start = image.aligned(plan.shared_bytes + plan.scratch_bytes)
        return cls(len(graph.inputs), start, tuple(offsets), bytes(block))

    @property
    def size(self) -> int:
        return len(self.initial)

    @property
    def workspace_bytes(self) -> int:
        return image.ALIGNMENT + self.start + 2 * self.size
