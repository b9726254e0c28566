"""Operations with no window to slide: elementwise ones and softmax."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from byoc.accelerators.npu.boxes import Box, PlacedBox, Size, ceil_div
from byoc.accelerators.npu.isa import SOFTMAX_LANES, Formula, Mode
from byoc.accelerators.npu.layouts import View
from byoc.accelerators.npu.mappings.base import COMMAND_CYCLES, Job, Mapping
from byoc.accelerators.npu.operations import Elementwise, Softmax
from byoc.accelerators.npu.packing import table_rows

_PAIR_CYCLES = {Formula.ADD: 3, Formula.SUBTRACT: 3, Formula.PRELU: 3, Formula.SQUARED_DIFFERENCE: 6}
_RECIPROCAL_CYCLES = 62


class _Walk(NamedTuple):
    """How a command moves over one operand."""

    row: int
    column: int
    row_step: int
    column_step: int
    spread: bool


@dataclass(frozen=True, eq=False)
class ElementwiseMapping(Mapping):
    operation: Elementwise

    @cached_property
    def flat(self) -> bool:
        """Whether each row can be taken as one run of bytes, whatever its channels."""
        operation = self.operation
        return all(
            view.size[1:] == (1, 1) or (view.size[1:] == operation.output.size[1:] and view.is_whole)
            for view in operation.inputs
        ) and (operation.output.is_whole)

    @cached_property
    def hold(self) -> bool:
        """Whether a factor is the same along each row, and so is read once."""
        if self.operation.formula is not Formula.MULTIPLY:
            return False
        _, width, channels = self.operation.inputs[1].size
        return width == 1 and (channels == 1 or not self.flat)

    def cycles(self, outputs: Size) -> int:
        rows, columns, channels = outputs
        if self.flat:
            columns, channels = ceil_div(columns * channels, self.config.lanes), 1
        steps = 1 if self.hold else _PAIR_CYCLES.get(self.operation.formula, len(self.operation.inputs))
        return self.groups(channels) * (rows * (columns + self.hold) + 1) * steps + COMMAND_CYCLES

    def _walk(self, view: View, source: PlacedBox, needed: Box) -> _Walk:
        height, width, channels = view.size
        output = self.operation.output.size
        spread = view.size[1:] != output[1:] if self.flat else channels < output[2]
        column_step = self.config.lanes * (not spread) if self.flat else source.pixel_bytes * (width > 1)
        column = source.column_offset(needed.columns.start, needed.channels.start)
        return _Walk(
            source.row_offset(needed.rows.start), column, source.pitch * (height > 1), column_step, spread
        )

    def jobs(
        self, outputs: Box, kernel: Box, sources: Sequence[PlacedBox], result: PlacedBox
    ) -> Iterator[Job]:
        operation, lanes = self.operation, self.config.lanes
        first, *others = map(self._walk, operation.inputs, sources, operation.needs(outputs, kernel))
        fields: dict[str, Any] = {
            "mode": Mode.PAIR if others else Mode.LANEWISE,
            "formula": operation.formula,
            "hold": self.hold,
            "spread": first.spread,
            "columns": len(outputs.columns),
            "first_row": first.row,
            "first_column": first.column - self.hold * first.column_step,
            "row_step": first.row_step,
            "column_step": first.column_step,
        }
        if self.flat:
            row_bytes = len(outputs.columns) * len(outputs.channels)
            fields |= {
                "channels": min(lanes, row_bytes),
                "columns": ceil_div(row_bytes, lanes),
                "output_step": lanes,
            }
        fields["columns"] += self.hold
        for second in others:
            fields |= {
                "second": sources[1].address + second.row + second.column,
                "second_pitch": second.row_step,
                "second_step": second.column_step,
                "second_spread": second.spread,
                "second_zero_point": operation.centres[1].zero_point,
            }
        fields.update(zip(("first_scale", "second_scale"), operation.input_scales, strict=False))
        yield Job(self.command(outputs, sources[0], result, **fields), self.cycles(outputs.size))


@dataclass(frozen=True, eq=False)
class SoftmaxMapping(Mapping):
    operation: Softmax

    @property
    def channel_multiple(self) -> int:
        return self.operation.output.size[2]

    @cached_property
    def table(self) -> bytes:
        return table_rows(self.operation.exponentials.astype("<i4"), self.config.lanes)

    def cycles(self, outputs: Size) -> int:
        rows, columns, channels = outputs
        slots = self.config.lanes // SOFTMAX_LANES
        passes = 3 * columns * ceil_div(channels, slots)
        return rows * (passes + ceil_div(columns, slots) * _RECIPROCAL_CYCLES + COMMAND_CYCLES)

    def jobs(
        self, outputs: Box, kernel: Box, sources: Sequence[PlacedBox], result: PlacedBox
    ) -> Iterator[Job]:
        (source,), (rows, columns, channels) = sources, outputs.size
        # Rows that follow one another without a gap are taken as one.
        is_dense = all(each.pitch == columns * each.pixel_bytes for each in (source, result))
        for part in outputs.cut((rows if is_dense else 1, columns, channels)):
            pixels = len(part.rows) * columns
            command = self.command(
                part,
                source,
                result,
                mode=Mode.SOFTMAX,
                channels=pixels,
                run_bytes=channels,
                source=source.address_of(part.rows.start, part.columns.start, 0),
                input_row_bytes=(pixels - 1) * source.pixel_bytes + channels,
            )
            command.column_step, command.output_step = source.pixel_bytes, result.pixel_bytes
            yield Job(command, self.cycles((1, pixels, channels)))
