"""Sliding windows. A lane works on one output byte of a column, which is one pixel or `fold` of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, product
from typing import NamedTuple, Self

import numpy as np

from byoc.accelerators.npu.boxes import Box, PlacedBox, Size, ceil_div, cut
from byoc.accelerators.npu.config import Config
from byoc.accelerators.npu.isa import BAND_ROWS, BEAT_BYTES, MACS_PER_LANE, Compute, Formula, Mode
from byoc.accelerators.npu.mappings.base import COMMAND_CYCLES, Job, Mapping
from byoc.accelerators.npu.operations import Sliding, reciprocal
from byoc.accelerators.npu.packing import header_rows, needs_bias_row
from byoc.ir import Array


class _Piece(NamedTuple):
    """The bytes of a column that one command writes, and how it splits the lanes for them."""

    channels: range
    split: int


@dataclass(frozen=True, eq=False)
class SlidingMapping(Mapping):
    operation: Sliding
    hold: bool = False
    """Takes one of three kernel columns from the pixel before, to save a step."""
    ninths: bool = False
    """Takes a 3x3 window on RGB in four steps: 8 bytes of each row, and then the rows' ninth bytes."""
    least_split: int = 0
    """Teams of lanes have fewer channels in a group, so that a long sum's weights fit."""
    may_split: bool = False
    """Whether channels that do not fill the lanes may go to teams of lanes that share their sums."""

    @classmethod
    def best(cls, config: Config, operation: Sliding, may_fold: bool) -> Self:
        height, width, channels = operation.output.size
        groups = cut(range(channels if operation.is_grouped else min(channels, config.lanes)), config.lanes)
        depth = max(len(operation.kernel(group).channels) for group in groups)
        plain = cls(config, operation, (*operation.window.size, depth))
        stride, dilation = operation.window.stride[1], operation.window.dilation[1]
        options = []
        if operation.mode is Mode.DOT:
            most = config.lanes // channels if plain.contiguous and plain.weighted else 1
            if not operation.is_grouped:
                splits = (replace(plain, least_split=each) for each in range(config.most_splits + 1))
                plain = next((mapping for mapping in splits if mapping.fits), plain)
                options.append(replace(plain, may_split=True))
            if (
                plain.weighted
                and plain.kernel_size[0] == BAND_ROWS
                and plain.runs(plain.kernel_size) == (1, 9)
            ):
                options += [replace(plain, ninths=True)] * (plain.has_band_pitch and not plain.least_split)
        else:
            most = config.lanes if stride == 1 and operation.inputs[0].is_whole else 1
            one_band = plain.weighted and plain.banded and plain.bands(plain.kernel_size[0]) == 1
            if one_band and operation.window.size[1] == 3 and stride in (dilation, 2 * dilation):
                options.append(replace(plain, hold=True))
        if may_fold and operation.output.is_whole:
            options += [replace(plain, fold=fold) for fold in range(2, min(most, width) + 1)]

        def cost(mapping: SlidingMapping) -> float:
            loading = mapping.weight_bytes(channels) / config.bytes_per_cycle
            return mapping.cycles((height, width, channels)) + loading / 4

        return min([plain, *(option for option in options if option.fits)], key=cost)

    @property
    def weighted(self) -> bool:
        return self.operation.weights is not None

    @cached_property
    def biased(self) -> bool:
        return needs_bias_row(self.operation.finish)

    @cached_property
    def header_rows(self) -> int:
        return self.biased + (self.operation.finish.factors is not None)

    @cached_property
    def contiguous(self) -> bool:
        """Whether a dot product reads each kernel row as one run of bytes."""
        operation = self.operation
        return operation.window.dilation[1] == 1 and not operation.is_grouped and operation.inputs[0].is_whole

    @property
    def has_band_pitch(self) -> bool:
        return self.config.pitch(0, frozenset(self.operation.window.dilation[:1])) is not None

    @cached_property
    def banded(self) -> bool:
        """Whether each lanewise step reads three kernel rows."""
        sums_lanewise = self.operation.mode is Mode.LANEWISE and self.operation.formula is Formula.SUM
        return sums_lanewise and self.kernel_size[0] > 1 and self.has_band_pitch

    @property
    def dilation(self) -> int | None:
        return self.operation.window.dilation[0] if self.banded or self.ninths else None

    @property
    def sums_across_tiles(self) -> bool:
        operation = self.operation
        height, width, channels = operation.inputs[0].size
        is_global = operation.window.size == (height, width) and operation.output.size == (1, 1, channels)
        is_plain = operation.mode is Mode.LANEWISE and not (self.weighted or self.header_rows)
        return is_global and is_plain and self.groups(channels) <= self.config.partials

    def bands(self, kernel_rows: int) -> int:
        return ceil_div(kernel_rows, BAND_ROWS) if self.banded else kernel_rows

    def runs(self, kernel_size: Size) -> tuple[int, int]:
        """How many runs a kernel row takes, and their length."""
        _, columns, channels = kernel_size
        if self.operation.mode is not Mode.DOT:
            return columns - self.hold, 1
        if self.contiguous:
            return 1, (columns + (self.fold - 1) * self.operation.window.stride[1]) * channels
        return columns, channels

    def steps(self, kernel_size: Size, split: int = 0) -> int:
        """The steps of one column of one group."""
        if self.ninths:
            return BAND_ROWS + 1
        runs, run_bytes = self.runs(kernel_size)
        return self.bands(kernel_size[0]) * runs * ceil_div(run_bytes, MACS_PER_LANE << split)

    def group_rows(self, split: int = 0) -> int:
        """How many rows of the weight memory a group takes."""
        return self.header_rows + self.weighted * self.steps(self.kernel_size, split)

    @cached_property
    def fits(self) -> bool:
        return 2 * self.group_rows(self.least_split) <= self.config.weight_rows

    def reach(self, axis: int, outputs: int) -> int:
        window, outputs = self.operation.window, outputs + axis * (self.fold - 1)
        return (outputs - 1) * window.stride[axis] + (self.kernel_size[axis] - 1) * window.dilation[axis] + 1

    @cached_property
    def _known_pieces(self) -> dict[range, list[_Piece]]:
        return {}

    def pieces(self, channels: range) -> list[_Piece]:
        """Commands take a quarter of the weight memory at most, so that loads run well ahead of them."""
        if channels not in self._known_pieces:
            whole, lanes = (
                range(channels.start, channels.start + self.fold * len(channels)),
                self.config.lanes,
            )
            pieces = []
            for piece in self._teams(whole):
                rows = self.group_rows(piece.split)
                groups = max(1, self.config.weight_rows // 4 // rows) if rows else len(whole)
                length = lanes if self.operation.is_grouped else groups * (lanes >> piece.split)
                pieces += [_Piece(part, piece.split) for part in cut(piece.channels, length)]
            self._known_pieces[channels] = pieces
        return self._known_pieces[channels]

    def _teams(self, whole: range) -> list[_Piece]:
        """The channels that fill whole groups, and the quickest way to take the rest."""
        lanes, least = self.config.lanes, self.least_split
        splits = range(max(least, 1), self.config.most_splits + 1)
        full = len(whole) - len(whole) % lanes
        if not self.may_split or full == len(whole):
            return [_Piece(whole, least)]
        options = [[_Piece(whole, least)]]
        options += [[_Piece(whole[:full], least), _Piece(whole[full:], split)] for split in splits]
        half = full + lanes // 2
        options += [
            [_Piece(whole[:full], least), _Piece(whole[full:half], splits[0]), _Piece(whole[half:], split)]
            for split in splits
        ]
        options = [[piece for piece in option if piece.channels] for option in options]
        height, width, _ = self.operation.output.size

        def cost(option: list[_Piece]) -> float:
            # Tiles repeat each command, so a large layer is weighed by a part of it.
            computing = sum(
                self._piece_cycles(piece, min(height, 8), width, self.kernel_size) for piece in option
            )
            return computing + sum(map(self._piece_bytes, option)) / BEAT_BYTES / 4

        return min(options, key=cost)

    def _piece_groups(self, piece: _Piece) -> int:
        return ceil_div(len(piece.channels), self.config.lanes >> piece.split)

    def _piece_bytes(self, piece: _Piece) -> int:
        return self._piece_groups(piece) * self.group_rows(piece.split) * self.config.row_bytes

    def _piece_cycles(self, piece: _Piece, rows: int, columns: int, kernel_size: Size) -> int:
        steps = rows * (ceil_div(columns, self.fold) + self.hold) * self.steps(kernel_size, piece.split)
        return self._piece_groups(piece) * (2 + self.header_rows + steps) + COMMAND_CYCLES

    @cached_property
    def _known_costs(self) -> dict[int, tuple[int, int, int]]:
        return {}

    def _costs(self, channels: int) -> tuple[int, int, int]:
        """The cycles of each column, those of the commands, and the bytes of their weights."""
        if channels not in self._known_costs:
            pieces = self.pieces(range(channels))
            self._known_costs[channels] = (
                sum(
                    self._piece_groups(piece) * self.steps(self.kernel_size, piece.split) for piece in pieces
                ),
                sum(self._piece_cycles(piece, 0, 0, self.kernel_size) for piece in pieces),
                sum(map(self._piece_bytes, pieces)),
            )
        return self._known_costs[channels]

    def weight_bytes(self, channels: int) -> int:
        return self._costs(channels)[2]

    def cycles(self, outputs: Size) -> int:
        rows, columns, channels = outputs
        per_column, fixed, _ = self._costs(channels)
        return rows * (ceil_div(columns, self.fold) + self.hold) * per_column + fixed

    def _pixels_seen(self, axis: int, output: int) -> int:
        return len(
            self.operation.reads(axis, range(output, output + 1), range(self.operation.window.size[axis]))
        )

    def parts(self, outputs: Box) -> Iterator[Box]:
        """An average's outputs are cut where its divisor changes."""
        if not self.operation.averages:
            yield outputs
            return

        def stretches(axis: int) -> Iterator[range]:
            for _, run in groupby(outputs[axis], lambda at: self._pixels_seen(axis, at)):
                places = list(run)
                yield range(places[0], places[-1] + 1)

        for rows, columns in product(stretches(0), stretches(1)):
            yield Box(rows, columns, outputs.channels)

    @cached_property
    def _known_rows(self) -> dict[tuple[_Piece, Box], bytes]:
        return {}

    def jobs(
        self, outputs: Box, kernel: Box, sources: Sequence[PlacedBox], result: PlacedBox
    ) -> Iterator[Job]:
        operation, first = self.operation, outputs.channels.start
        for piece, part in product(self.pieces(outputs.channels), self.parts(outputs)):
            # A narrow tile may not fill one column.
            if piece.channels.start - first >= len(part.columns) * len(outputs.channels):
                continue
            own = kernel
            if operation.is_grouped and len(outputs.channels) > self.config.lanes:
                own = operation.kernel(piece.channels)
            if (piece, own) not in self._known_rows:
                self._known_rows[piece, own] = self._rows(piece, own)
            cycles = self._piece_cycles(piece, *part.size[:2], own.size)
            yield Job(
                self._command(part, piece, own, sources[0], result), cycles, self._known_rows[piece, own]
            )

    def _rows(self, piece: _Piece, kernel: Box) -> bytes:
        """A command's rows of the weight memory: for each group, its headers and then its steps."""
        operation, lanes = self.operation, self.config.lanes
        if not self.group_rows():
            return b""
        groups, team = self._piece_groups(piece), lanes >> piece.split
        places = np.arange(groups)[:, None] * team + np.arange(lanes)
        channels = (
            piece.channels.start + np.minimum(places, len(piece.channels) - 1)
        ) % operation.output.size[2]
        rows = [row[:, None] for row in header_rows(operation.finish, channels)]
        if operation.weights is not None:
            if operation.mode is Mode.DOT:
                steps = self._dot_steps(operation.weights, piece, kernel)
            else:
                own = np.array(piece.channels) % operation.output.size[2]
                steps = self._lanewise_steps(operation.weights[(own, *kernel.slices[:2], 0)])
            filled = np.zeros((groups * team, steps[0].size), np.uint8)
            filled[: len(steps)] = steps.reshape(len(steps), -1)
            by_team = filled.reshape(groups, team, -1, 1 << piece.split, MACS_PER_LANE)
            rows.append(by_team.transpose(0, 2, 3, 1, 4).reshape(groups, -1, self.config.row_bytes))
        return np.concatenate(rows, axis=1).tobytes()

    def _dot_steps(self, weights: Array, piece: _Piece, kernel: Box) -> Array:
        operation, channels = self.operation, piece.channels
        rows, columns, depth = kernel.size
        stride = operation.window.stride[1]
        taps = weights[(slice(None), *kernel.slices[:2])]
        if operation.is_grouped or self.fold > 1:
            # Each output's weights go to its own pixel and input channels, among zeros.
            spread = np.zeros((len(channels), rows, columns + (self.fold - 1) * stride, depth), np.uint8)
            for lane, byte in enumerate(channels):
                pixel, channel = divmod(byte, len(weights))
                own = operation.kernel(range(channel, channel + 1)).channels
                shared = np.arange(max(own.start, kernel.channels.start), min(own.stop, kernel.channels.stop))
                place = spread[lane, :, pixel * stride :][:, :columns]
                place[..., shared - kernel.channels.start] = taps[channel][..., shared - own.start]
        else:
            spread = taps[channels.start : channels.stop, :, :, kernel.slices[2]]
        runs = spread.reshape(len(channels), -1, self.runs(kernel.size)[1])
        if self.ninths:
            return np.pad(np.hstack([runs[..., :8].reshape(len(runs), -1), runs[..., 8]]), ((0, 0), (0, 5)))
        return np.pad(runs, ((0, 0), (0, 0), (0, -runs.shape[2] % (MACS_PER_LANE << piece.split))))

    @property
    def _held_tap(self) -> int:
        return 1 if self.operation.window.stride[1] == self.operation.window.dilation[1] else 0

    def _lanewise_steps(self, taps: Array) -> Array:
        channels, rows, columns = taps.shape
        steps = np.zeros((channels, self.bands(rows), columns, MACS_PER_LANE), np.uint8)
        for row in range(rows):
            band, mac = divmod(row, BAND_ROWS if self.banded else 1)
            steps[:, band, :, mac] = taps[:, row]
        if self.hold:
            held = steps[:, :, self._held_tap, :BAND_ROWS]
            steps = np.delete(steps, self._held_tap, axis=2)
            steps[:, :, 0, MACS_PER_LANE // 2 :][..., :BAND_ROWS] = held
        return steps

    def _command(
        self, outputs: Box, piece: _Piece, kernel: Box, source: PlacedBox, result: PlacedBox
    ) -> Compute:
        operation = self.operation
        stride, dilation = operation.window.stride, operation.window.dilation
        runs, run_bytes = self.runs(kernel.size)
        top = operation.origin(0, outputs.rows.start, kernel.rows.start)
        left = operation.origin(1, outputs.columns.start, kernel.columns.start)
        channel = kernel.channels.start if operation.mode is Mode.DOT else piece.channels.start
        run_step = dilation[1] if runs > 1 else 0
        if self.hold:
            left += (1 - self._held_tap) * dilation[1] - stride[1]
            run_step *= 1 + self._held_tap
        # Windows that see only padding may lie too far off for an offset, and need none.
        window = {"source": 0, "input_bytes": 0, "input_row_bytes": 0}
        if not operation.needs(outputs, kernel)[0].is_empty:
            window = {
                "first_row": source.row_offset(top),
                "first_column": source.column_offset(left, channel),
                "row_step": stride[0] * source.pitch,
                "column_step": self.fold * stride[1] * source.pixel_bytes,
                "kernel_row_step": dilation[0] * source.pitch if len(kernel.rows) > 1 else 0,
                "kernel_column_step": run_step * source.pixel_bytes,
            }
        command = self.command(
            outputs._replace(channels=piece.channels),
            source,
            result,
            mode=operation.mode,
            formula=operation.formula,
            split=piece.split,
            banded=self.banded,
            hold=self.hold,
            weighted=self.weighted,
            biased=self.biased,
            scaled=operation.finish.factors is not None,
            columns=ceil_div(len(outputs.columns), self.fold) + self.hold,
            kernel_rows=len(kernel.rows),
            kernel_columns=runs,
            run_bytes=run_bytes,
            **window,
        )
        if self.ninths:
            command.banded, command.kernel_rows, command.run_bytes = True, BAND_ROWS + 1, MACS_PER_LANE
        if operation.averages:
            pixels = self._pixels_seen(0, outputs.rows.start) * self._pixels_seen(1, outputs.columns.start)
            command.scale = reciprocal(pixels)
        return command
