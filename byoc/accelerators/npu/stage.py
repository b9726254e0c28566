"""A stage: layers that run together, tile by tile, with what passes between them kept on chip."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from byoc.accelerators.npu.boxes import Box, Size, ceil_div, cut, hull, round_up
from byoc.accelerators.npu.config import Config
from byoc.accelerators.npu.isa import BEAT_BYTES, OFFSET_BITS, Mode
from byoc.accelerators.npu.mapping import Mapping
from byoc.accelerators.npu.operations import View

TRAFFIC_WEIGHT = 0.1
"""Traffic that hides behind compute still costs energy, and is never hidden perfectly."""


class Slots(NamedTuple):
    """Where a tensor's tiles go in the scratchpad. Those that cross the bus take turns in two places."""

    addresses: tuple[int, ...]
    pitch: int


@dataclass(frozen=True, eq=False)
class FusedGroup:
    """Only the last layer's output leaves the chip. The halo of a tile is computed again for the next."""

    config: Config
    mappings: Sequence[Mapping]
    tile: Size
    """Of the last layer's output. Only a stage of one layer has tiles without all channels."""

    @property
    def output(self) -> View:
        return self.mappings[-1].layer.output

    @cached_property
    def inputs(self) -> list[View]:
        made = {mapping.layer.output for mapping in self.mappings}
        read = (view for mapping in self.mappings for view in mapping.layer.inputs)
        return [view for view in dict.fromkeys(read) if view not in made]

    @cached_property
    def passes(self) -> int:
        """How many parts a lone layer's kernel is cut into, with partial sums kept between them."""
        return len(self.kernels(range(min(self.config.lanes, self.output.size[2]))))

    def kernels(self, channels: range) -> list[Box]:
        """The parts of the last layer's kernel, for the channels of one tile."""
        last = self.mappings[-1]
        kernel = last.layer.kernel(channels)
        one_group = last.layer.mode is Mode.DOT and len(channels) <= self.config.lanes
        return list(
            kernel.cut((*last.kernel_size[:2], last.kernel_size[2] if one_group else len(kernel.channels)))
        )

    def spans(self, axis: int, outputs: range, taps: range | None = None) -> dict[View, range]:
        """What a tile takes of each tensor along one axis."""
        spans = {self.output: outputs}
        for mapping in reversed(self.mappings):
            layer = mapping.layer
            read = layer.reads(axis, spans[layer.output], taps)
            for view in layer.inputs:
                spans[view] = hull(spans.get(view, read), read)
        return spans

    def boxes(self, tile: Box, kernel: Box) -> dict[View, Box]:
        if len(self.mappings) == 1:
            layer = self.mappings[0].layer
            return {self.output: tile} | dict.fromkeys(layer.inputs, layer.needs(tile, kernel))
        rows, columns = self.spans(0, tile.rows), self.spans(1, tile.columns)
        return {view: Box(rows[view], columns[view], range(view.size[2])) for view in rows}

    def tiles(self) -> Iterator[Box]:
        tiles = Box.of(self.output.size).cut(self.tile)
        if self.passes == 1:
            return tiles
        # Each command's partial sums start at the same place, so a tile must take only one a pass.
        return (part for tile in tiles for part, _ in self.mappings[0].parts(tile))

    @cached_property
    def tile_count(self) -> int:
        return self.output.batch * math.prod(map(ceil_div, self.output.size, self.tile))

    @cached_property
    def largest(self) -> dict[View, Size]:
        """The most of each tensor that is on chip at once."""
        if len(self.mappings) == 1:
            return {self.output: self.tile} | dict.fromkeys(self.inputs, self._lone_input_size())
        rows, columns = (
            [self.spans(axis, part) for part in cut(range(self.output.size[axis]), self.tile[axis])]
            for axis in (0, 1)
        )
        return {
            view: (
                max(len(each[view]) for each in rows),
                max(len(each[view]) for each in columns),
                view.size[2],
            )
            for view in rows[0]
        }

    def _lone_input_size(self) -> Size:
        (mapping,) = self.mappings
        layer, whole = mapping.layer, mapping.layer.inputs[0].size
        rows, columns = (min(_reach(mapping, axis, self.tile[axis]), whole[axis]) for axis in (0, 1))
        if layer.mode is not Mode.DOT:
            return rows, columns, self.tile[2]
        groups = ceil_div(self.tile[2], self.config.lanes) if layer.is_grouped else 1
        return rows, columns, min(groups * mapping.kernel_size[2], whole[2])

    @cached_property
    def layout(self) -> dict[View, Slots] | None:
        """Places for all tensors, or None if they do not fit."""
        pitches = self._pitches()
        if pitches is None:
            return None
        sizes = {
            view: round_up(self.largest[view][0] * pitches[view], self.config.word_bytes) for view in pitches
        }
        last_use = {view: mapping for mapping in self.mappings for view in mapping.layer.inputs}
        streamed = [*self.inputs, self.output] if self.tile_count * self.passes > 1 else []
        pool = _Pool(self.config.scratchpad_bytes)
        slots: dict[View, Slots] = {}

        def place(view: View, high: bool) -> None:
            addresses = tuple(pool.take(sizes[view], high) for _ in range(2 if view in streamed else 1))
            slots[view] = Slots(addresses, pitches[view])

        # Inputs at the bottom and the output at the top keep clear of the neighbouring stages' traffic.
        for view in dict.fromkeys(self.inputs + streamed):
            place(view, high=view == self.output)
        for index, mapping in enumerate(self.mappings):
            if mapping.layer.output not in slots:
                place(mapping.layer.output, high=index % 2 == 0)
            for view in set(mapping.layer.inputs):
                if last_use[view] is mapping and view not in streamed:
                    pool.release(slots[view].addresses[0], sizes[view])
        return None if pool.overflowed else slots

    def _pitches(self) -> dict[View, int] | None:
        dilations: dict[View, frozenset[int]] = dict.fromkeys(self.largest, frozenset())
        for mapping in self.mappings:
            if mapping.banded:
                dilations[mapping.layer.inputs[0]] |= {mapping.layer.window.dilation[0]}
        pitches = {}
        for view, (_, columns, channels) in self.largest.items():
            if (pitch := self.config.pitch(columns * channels, dilations[view])) is None:
                return None
            pitches[view] = pitch
        for mapping in self.mappings:
            source, (rows, columns, _) = mapping.layer.inputs[0], self.largest[mapping.layer.output]
            down, across = _reach(mapping, 0, rows), _reach(mapping, 1, columns + mapping.fold - 1)
            if max(down * pitches[source], across * self.largest[source][2]) >> OFFSET_BITS - 2:
                return None
        return pitches

    @cached_property
    def cost(self) -> float:
        """Estimated cycles. Transfers overlap compute, but for the first load and the last store."""
        config, turns = self.config, self.tile_count * self.passes
        sizes = [self.largest[mapping.layer.output] for mapping in self.mappings]
        full_tiles = self.output.batch * math.prod(self.output.size) / math.prod(self.tile)
        compute = full_tiles * self.passes * sum(map(Mapping.cycles, self.mappings, sizes))
        weights = sum(
            mapping.weight_bytes(size[2]) for mapping, size in zip(self.mappings, sizes, strict=True)
        )
        distinct = self.passes * ceil_div(self.output.size[2], self.tile[2])
        resident = weights * distinct <= config.weight_rows * config.row_bytes
        loaded, stored = sum(map(self._traffic, self.inputs)), self._traffic(self.output)
        traffic = weights * (distinct if resident else turns) + loaded * turns + stored * self.tile_count
        moving, exposed = traffic / config.bytes_per_cycle, (loaded + stored) / config.bytes_per_cycle
        return max(compute + exposed, moving) + TRAFFIC_WEIGHT * moving + 2 * config.latency

    def _traffic(self, view: View) -> int:
        """For one tile. Each run of bytes wastes about a beat."""
        rows, columns, channels = self.largest[view]
        return rows * (columns * channels + BEAT_BYTES * (1 if channels == view.size[2] else columns))


def _reach(mapping: Mapping, axis: int, outputs: int) -> int:
    """How many rows or columns a command's windows span, padding included."""
    window = mapping.layer.window
    return (outputs - 1) * window.stride[axis] + (mapping.kernel_size[axis] - 1) * window.dilation[axis] + 1


class _Pool:
    """Gives out memory from either end. A chain of layers that alternates between them wastes none."""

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
        if not self.overflowed:
            self._taken.remove((address, address + size))
