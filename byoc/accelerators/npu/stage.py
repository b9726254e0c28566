"""A stage: operations that run together, tile by tile, with what passes between them kept on chip."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from byoc.accelerators.npu.boxes import Box, Size, ceil_div, cut, hull, joined, overlap, round_up, without
from byoc.accelerators.npu.isa import BEAT_BYTES, OFFSET_BITS, Mode
from byoc.accelerators.npu.layouts import Frame
from byoc.accelerators.npu.mappings import Mapping
from byoc.accelerators.npu.operations import Operation, Sliding

TRAFFIC_WEIGHT = 0.1
"""Traffic that hides behind compute still costs energy, and is never hidden perfectly."""
BURSTS_IN_FLIGHT = 64
_NOTHING = range(0)


class Turn:
    """What a stage does for one tile of its last operation, found by working back from that one."""

    def __init__(self, last: Mapping, tile: Box, kernel: Box, in_parts: bool, is_typical: bool) -> None:
        """`in_parts` says that the stage's turns are parts of the last kernel, and not of the last output.

        A typical turn is never run. It stands for all turns in the estimates.
        """
        operation, self._is_typical = last.operation, is_typical
        self.work: list[tuple[Mapping, Box, Box]] = []
        """Each mapping with its outputs and its kernel, from the last one back."""
        self.held: dict[Frame, Box] = {}
        """The part of each frame that is on chip."""
        self.loaded: dict[Frame, list[range]] = {}
        """The channels of each frame that come from system memory."""
        self.stored: dict[Frame, list[range]] = {}
        self.cycles = self.weight_bytes = 0
        self.least_memory = 0
        """The most bytes that were found to be alive at once."""
        self._wanted: dict[Frame, list[Box]] = {}
        self._progress = (
            (kernel, operation.kernel(tile.channels).size) if in_parts else (tile, operation.output.size)
        )
        self._last_output = operation.output.frame, tile
        self._add(last, tile, kernel, is_stored=True)

    def share(self, frame: Frame) -> tuple[range, range]:
        """The rows and columns of a frame that this turn stores. All turns together store each once."""
        if frame == self._last_output[0]:
            return self._last_output[1][:2]
        (rows, columns, _), (height, width, _) = self._progress
        return self._part(rows, height, frame.extents[1]), self._part(columns, width, frame.extents[2])

    def _part(self, done: range, whole: int, extent: int) -> range:
        """Shares may differ in length, and some be empty. A typical turn takes the longest."""
        stop = ceil_div(done.stop * extent, whole)
        if self._is_typical:
            return range(stop - ceil_div(len(done) * extent, whole), stop)
        return range(ceil_div(done.start * extent, whole), stop)

    def prepend(self, mapping: Mapping, is_stored: bool) -> None:
        """Run one more operation first, for what the others need of it and for its share of the stores."""
        output = mapping.operation.output
        rows, columns = self.share(output.frame) if is_stored else (_NOTHING, _NOTHING)
        for box in self._wanted.get(output.frame, ()):
            if overlap(box.channels, output.channels):
                rows, columns = hull(rows, box.rows), hull(columns, box.columns)
        channels = range(output.size[2])
        self._add(mapping, Box(rows, columns, channels), mapping.operation.kernel(channels), is_stored)

    def _add(self, mapping: Mapping, outputs: Box, kernel: Box, is_stored: bool) -> None:
        operation = mapping.operation
        self.work.append((mapping, outputs, kernel))
        self.cycles += mapping.cycles(outputs.size) + mapping.table_cycles
        self.weight_bytes += mapping.weight_bytes(len(outputs.channels)) + len(mapping.table)
        frame = operation.output.frame
        written = self._hold(frame, outputs.from_channel(operation.output.channels.start))
        if is_stored:
            self.stored[frame] = joined(self.stored.get(frame, ()), written.channels)
        if missing := without(self.loaded.pop(frame, ()), written.channels):
            self.loaded[frame] = missing
        for view, box in zip(operation.inputs, operation.needs(outputs, kernel), strict=True):
            read = self._hold(view.frame, box.from_channel(view.channels.start))
            self._wanted.setdefault(view.frame, []).append(read)
            self.loaded[view.frame] = joined(self.loaded.get(view.frame, ()), read.channels)
        alive = sum(math.prod(self.held[each].size) for each in {frame, *self.loaded})
        self.least_memory = max(self.least_memory, alive)

    def _hold(self, frame: Frame, box: Box) -> Box:
        earlier = self.held.get(frame)
        self.held[frame] = box if earlier is None or earlier == box else Box(*map(hull, earlier, box))
        return box

    def snapshot(self) -> "Turn":
        """A copy that stays as it is when this one grows. It cannot grow itself."""
        other = copy(self)
        other.work, other.held = self.work.copy(), self.held.copy()
        other.loaded, other.stored = self.loaded.copy(), self.stored.copy()
        return other


class Slots(NamedTuple):
    """Where a frame's tiles go in the scratchpad. Those that cross the bus take turns in two places."""

    addresses: tuple[int, ...]
    pitch: int
    length: int


@dataclass(frozen=True, eq=False)
class StageTiling:
    """How the last operation of a stage is cut into turns."""

    last: Mapping
    tile: Size
    """Of its output. Only a stage of one operation has tiles without all channels."""

    def kernels(self, channels: range) -> list[Box]:
        """The parts of the kernel for the channels of one tile. Partial sums are kept between them."""
        kernel = self.last.operation.kernel(channels)
        return list(kernel.cut(self._kernel_part(kernel, channels)))

    def _kernel_part(self, kernel: Box, channels: range) -> Size:
        last, operation = self.last, self.last.operation
        is_lanewise = isinstance(operation, Sliding) and operation.mode is Mode.LANEWISE
        whole_depth = is_lanewise or len(channels) > last.config.lanes
        return (*last.kernel_size[:2], len(kernel.channels) if whole_depth else last.kernel_size[2])

    @cached_property
    def passes(self) -> int:
        channels = range(self.tile[2])
        kernel = self.last.operation.kernel(channels)
        return math.prod(map(ceil_div, kernel.size, self._kernel_part(kernel, channels)))

    @cached_property
    def tile_count(self) -> int:
        output = self.last.operation.output
        return output.batch * math.prod(map(ceil_div, output.size, self.tile))

    @cached_property
    def turns(self) -> float:
        """How many typical turns the whole work comes to."""
        operation, (tile, kernel) = self.last.operation, self.typical()
        work = operation.output.layout.size * math.prod(operation.kernel(tile.channels).size)
        return work / math.prod(tile.size + kernel.size)

    def tiles(self) -> Iterator[Box]:
        tiles = Box.of(self.last.operation.output.size).cut(self.tile)
        # Each command's partial sums start at the same place, so a tile must take only one a pass.
        return tiles if self.passes == 1 else (part for tile in tiles for part in self.last.parts(tile))

    def turn(self, tile: Box, kernel: Box) -> Turn:
        return Turn(self.last, tile, kernel, self.passes > 1, is_typical=False)

    def typical_turn(self) -> Turn:
        return Turn(self.last, *self.typical(), self.passes > 1, is_typical=True)

    def typical(self) -> tuple[Box, Box]:
        """A tile and a part of its kernel that can stand for all."""
        tile = Box.of(self.last.operation.output.size).middle(self.tile)
        kernel = self.last.operation.kernel(tile.channels)
        return tile, kernel.middle(self._kernel_part(kernel, tile.channels))

    def extremes(self) -> Iterator[tuple[Box, Box]]:
        """Turns among which each frame has its most rows, its most columns and its most channels."""
        size = self.last.operation.output.size
        typical, _ = self.typical()
        tiles = {
            Box._make((*typical[:axis], span, *typical[axis + 1 :])): None
            for axis in range(3)
            for span in cut(range(size[axis]), self.tile[axis])
        }
        return ((tile, kernel) for tile in tiles for kernel in self.kernels(tile.channels))


@dataclass(frozen=True, eq=False)
class FusedGroup:
    """The halo of a tile is computed again for the next."""

    tiling: StageTiling
    typical: Turn
    stores: Collection[Operation]
    """Holds those of its operations whose results are needed after it."""

    @cached_property
    def mappings(self) -> Sequence[Mapping]:
        return [mapping for mapping, _, _ in reversed(self.typical.work)]

    def turn(self, tile: Box, kernel: Box) -> Turn:
        turn = self.tiling.turn(tile, kernel)
        for mapping in reversed(self.mappings[:-1]):
            turn.prepend(mapping, mapping.operation in self.stores)
        return turn

    @cached_property
    def slots(self) -> dict[Frame, Slots] | None:
        """Places for all frames, or None if they do not fit."""
        sizes = {frame: box.size for frame, box in self.typical.held.items()}
        slots = self._allocate(sizes)
        if slots is None or self.tiling.tile_count * self.tiling.passes == 1:
            return slots
        for tile, kernel in self.tiling.extremes():
            for frame, box in self.turn(tile, kernel).held.items():
                rows, columns, channels = map(max, sizes[frame], box.size)
                sizes[frame] = rows, columns, channels
        return self._allocate(sizes)

    def _allocate(self, sizes: dict[Frame, Size]) -> dict[Frame, Slots] | None:
        config, typical = self.tiling.last.config, self.typical
        pitches = self._pitches(sizes)
        if pitches is None:
            return None
        is_streamed = self.tiling.tile_count * self.tiling.passes > 1
        # A pair may read a word past the end of its second operand.
        pool = _Pool(config.scratchpad_bytes - config.word_bytes)
        slots: dict[Frame, Slots] = {}

        def length(frame: Frame) -> int:
            return round_up(max(sizes[frame][0] * pitches[frame], 1), config.word_bytes)

        def place(frame: Frame, high: bool, count: int = 1) -> None:
            if frame not in slots:
                addresses = tuple(pool.take(length(frame), high) for _ in range(count))
                slots[frame] = Slots(addresses, pitches[frame], length(frame))

        # Inputs at the bottom and outputs at the top keep clear of the neighbouring stages' traffic.
        for frame in reversed(typical.loaded):
            place(frame, False, 1 + is_streamed)
        for frame in typical.stored if is_streamed else ():
            place(frame, True, 2)
        kept = {*typical.stored, *(typical.loaded if is_streamed else ())}
        operations = [mapping.operation for mapping in self.mappings]
        last_use = {view.frame: each for each in operations for view in (*each.inputs, each.output)}
        for index, operation in enumerate(operations):
            place(operation.output.frame, high=index % 2 == 0)
            if pool.overflowed:
                return None
            for frame in {view.frame for view in operation.inputs} - kept:
                if last_use[frame] is operation:
                    pool.release(slots[frame].addresses[0], length(frame))
        return slots

    def _pitches(self, sizes: dict[Frame, Size]) -> dict[Frame, int] | None:
        config = self.tiling.last.config
        dilations: dict[Frame, frozenset[int]] = defaultdict(frozenset)
        for mapping in self.mappings:
            if mapping.dilation:
                dilations[mapping.operation.inputs[0].frame] |= {mapping.dilation}
        pitches = {frame: columns * channels for frame, (_, columns, channels) in sizes.items()}
        for frame, steps in dilations.items():
            if (pitch := config.pitch(pitches[frame], steps)) is None:
                return None
            pitches[frame] = pitch
        for mapping in self.mappings:
            source = mapping.operation.inputs[0].frame
            rows, columns, _ = sizes[mapping.operation.output.frame]
            down, across = mapping.reach(0, rows), mapping.reach(1, columns)
            if max(down * pitches[source], across * sizes[source][2]) >> OFFSET_BITS - 2 > 0:
                return None
        return pitches


def estimate(tiling: StageTiling, typical: Turn) -> float:
    """A stage's cycles. Transfers overlap compute, but for the first load and the last store."""
    config, output = tiling.last.config, tiling.last.operation.output
    turns = tiling.turns
    shortest_run = config.latency / BURSTS_IN_FLIGHT * config.bytes_per_cycle

    def traffic(frame: Frame, rows: range, columns: range, channels: list[range]) -> float:
        """Each run of bytes wastes about a beat, and short ones wait for the bursts before them."""
        total = 0.0
        for span in channels:
            runs, length = len(rows) * len(columns), len(span)
            if length == frame.strides[2] and span == typical.held[frame].channels:
                runs, length = len(rows), length * len(columns)
            total += runs * max(length + BEAT_BYTES, shortest_run)
        return total

    loaded = sum(traffic(frame, *typical.held[frame][:2], spans) for frame, spans in typical.loaded.items())
    stored = sum(traffic(frame, *typical.share(frame), spans) for frame, spans in typical.stored.items())
    distinct = tiling.passes * ceil_div(output.size[2], tiling.tile[2])
    resident = typical.weight_bytes * distinct <= config.weight_rows * config.row_bytes
    weights = typical.weight_bytes * (distinct if resident else tiling.tile_count * tiling.passes)
    moving = (weights + (loaded + stored) * turns) / config.bytes_per_cycle
    exposed = (loaded + stored) / config.bytes_per_cycle
    return max(typical.cycles * turns + exposed, moving) + TRAFFIC_WEIGHT * moving + 2 * config.latency


class _Pool:
    """Gives out memory from either end. A chain of operations that alternates between them wastes none."""

    def __init__(self, size: int) -> None:
        self.overflowed = False
        self._taken = [(0, 0), (size, size)]

    def take(self, size: int, high: bool) -> int:
        gaps = [(below[1], above[0]) for below, above in zip(self._taken, self._taken[1:], strict=False)]
        fitting = [stop - size if high else start for start, stop in gaps if stop - start >= size]
        if not fitting:
            self.overflowed = True
            return 0
        address = fitting[-1 if high else 0]
        self._taken = sorted([*self._taken, (address, address + size)])
        return address

    def release(self, address: int, size: int) -> None:
        self._taken.remove((address, address + size))
