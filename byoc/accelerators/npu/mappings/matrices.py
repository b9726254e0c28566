"""Operations that first make the lanes' weights out of activations: products and transpositions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from byoc.accelerators.npu.boxes import Box, PlacedBox, Size, ceil_div, cut
from byoc.accelerators.npu.config import Config
from byoc.accelerators.npu.isa import MACS_PER_LANE, Compute, Mode
from byoc.accelerators.npu.mappings.base import COMMAND_CYCLES, Job, Mapping
from byoc.accelerators.npu.operations import Centre, Operation


def _fill(source: PlacedBox, row: int, columns: range, channels: range, centre: Centre) -> Compute:
    """Makes some channels of each of some columns the weights of one lane."""
    return Compute(
        mode=Mode.FILL,
        channels=1,
        rows=1,
        columns=len(columns),
        kernel_rows=1,
        kernel_columns=1,
        run_bytes=len(channels),
        source=source.address_of(row, columns.start, channels.start),
        input_bytes=1,
        input_row_bytes=(len(columns) - 1) * source.pixel_bytes + len(channels),
        column_step=source.pixel_bytes,
        zero_point=centre.zero_point,
    )


def _pieces(config: Config, channels: range, depth: int) -> list[range]:
    """The output channels of each command. A fill leaves half the weight memory to loads that run ahead."""
    return cut(channels, max(1, config.weight_rows // 2 // ceil_div(depth, MACS_PER_LANE)) * config.lanes)


@dataclass(frozen=True, eq=False)
class ProductMapping(Mapping):
    @property
    def fits(self) -> bool:
        return 2 * ceil_div(self.kernel_size[2], MACS_PER_LANE) <= self.config.weight_rows

    def cycles(self, outputs: Size) -> int:
        rows, columns, channels = outputs
        steps = ceil_div(self.kernel_size[2], MACS_PER_LANE)
        return rows * ((channels + self.groups(channels) * columns) * steps + 2 * COMMAND_CYCLES)

    def jobs(
        self, outputs: Box, kernel: Box, sources: Sequence[PlacedBox], result: PlacedBox
    ) -> Iterator[Job]:
        (left, right), depth = sources, kernel.channels
        for row, piece in product(outputs.rows, _pieces(self.config, outputs.channels, len(depth))):
            part = Box(range(row, row + 1), outputs.columns, piece)
            command = self.command(
                part,
                left,
                result,
                mode=Mode.DOT,
                weighted=True,
                run_bytes=len(depth),
                first_row=left.row_offset(row),
                first_column=left.column_offset(part.columns.start, depth.start),
                column_step=left.pixel_bytes,
            )
            fill = _fill(right, row, piece, depth, self.operation.centres[1])
            yield Job(command, self.cycles(part.size), fill=fill)

    def parts(self, outputs: Box) -> Iterator[Box]:
        return outputs.cut((1, *outputs.size[1:]))


@dataclass(frozen=True, eq=False)
class TranspositionMapping(Mapping):
    """A fill and a pick. With few output channels, a dot product with weights of 0 and 1 is quicker."""

    @classmethod
    def best(cls, config: Config, operation: Operation, may_fold: bool) -> Self:
        size = operation.output.size
        options = [cls(config, operation)]
        fold = min(config.lanes // size[2], MACS_PER_LANE)
        if fold > 1 and may_fold and operation.output.is_whole and 2 * size[2] <= config.weight_rows:
            options.append(cls(config, operation, fold=fold))
        return min(options, key=lambda mapping: mapping.cycles(size))

    def weight_bytes(self, channels: int) -> int:
        return len(self._selection) if self.fold > 1 else 0

    def cycles(self, outputs: Size) -> int:
        rows, columns, channels = outputs
        if self.fold > 1:
            return rows * ceil_div(columns, self.fold) * channels + COMMAND_CYCLES
        filling = channels * ceil_div(columns, MACS_PER_LANE)
        return rows * (filling + self.groups(channels) * (columns + 1) + 2 * COMMAND_CYCLES)

    @cached_property
    def _selection(self) -> bytes:
        """Step n reads `fold` bytes of the input's column n, and hands each to channel n of a pixel."""
        channels = self.operation.output.size[2]
        rows = np.zeros((channels, self.config.lanes, MACS_PER_LANE), np.uint8)
        for channel, pixel in product(range(channels), range(self.fold)):
            rows[channel, pixel * channels + channel, pixel] = 1
        return rows.tobytes()

    def jobs(
        self, outputs: Box, kernel: Box, sources: Sequence[PlacedBox], result: PlacedBox
    ) -> Iterator[Job]:
        (source,) = sources
        if self.fold > 1:
            yield Job(self._selecting(outputs, source, result), self.cycles(outputs.size), self._selection)
            return
        longest = self.config.weight_rows // 2 * MACS_PER_LANE
        for row, columns in product(outputs.rows, cut(outputs.columns, longest)):
            for piece in _pieces(self.config, outputs.channels, len(columns)):
                part = Box(range(row, row + 1), columns, piece)
                pick = self.command(part, source, result, mode=Mode.PICK, weighted=True, input_row_bytes=1)
                yield Job(pick, self.cycles(part.size), fill=_fill(source, row, piece, columns, Centre()))

    def _selecting(self, outputs: Box, source: PlacedBox, result: PlacedBox) -> Compute:
        _, columns, channels = outputs.size
        return self.command(
            outputs,
            source,
            result,
            mode=Mode.DOT,
            weighted=True,
            channels=self.fold * channels,
            columns=ceil_div(columns, self.fold),
            kernel_columns=channels,
            run_bytes=self.fold,
            first_row=source.row_offset(outputs.rows.start),
            first_column=source.column_offset(0, outputs.columns.start),
            row_step=source.pitch,
            column_step=self.fold,
            kernel_column_step=source.pixel_bytes,
        )
