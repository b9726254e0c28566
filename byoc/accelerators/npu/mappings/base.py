"""What the planner and the emitter ask of every mapping."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

from byoc.accelerators.npu.boxes import Box, PlacedBox, Size, ceil_div
from byoc.accelerators.npu.config import Config
from byoc.accelerators.npu.isa import MACS_PER_LANE, Compute
from byoc.accelerators.npu.operations import Operation
from byoc.accelerators.npu.packing import table_rows

COMMAND_CYCLES = 18
"""About what it takes to fill and drain the pipeline."""


class Job(NamedTuple):
    """A compute command, all but its places in the weight memory."""

    command: Compute
    cycles: int
    """An estimate, for the order of the stream."""
    weights: bytes = b""
    """The rows that must be loaded for it."""
    fill: Compute | None = None
    """Or the command that makes its rows out of activations."""


@dataclass(frozen=True, eq=False)
class Mapping:
    config: Config
    operation: Operation
    kernel_size: Size = (1, 1, 1)
    """The most rows, columns and channels of the kernel that one command sums over."""
    fold: int = 1
    """How many neighbouring pixels share the lanes, to fill them when there are few channels."""

    @classmethod
    def best(cls, config: Config, operation: Any, may_fold: bool) -> Self:
        return cls(config, operation, operation.kernel(range(1)).size)

    @property
    def fits(self) -> bool:
        """Whether one group's weights can load while another's are in use."""
        return True

    @property
    def dilation(self) -> int | None:
        """Of its band, if it reads three rows at once."""
        return None

    @property
    def channel_multiple(self) -> int:
        """Tiles have a multiple of this many channels, or all of them."""
        return self.config.lanes

    @property
    def sums_across_tiles(self) -> bool:
        """Whether it reduces each image to a pixel, in one command whose partial sums all fit."""
        return False

    @property
    def may_prefer_tall_tiles(self) -> bool:
        """Whether columns may need commands of their own, which each stripe of rows would repeat."""
        return False

    @cached_property
    def table(self) -> bytes:
        """The rows that fill the lanes' tables, if it uses them."""
        table = self.operation.finish.table
        return b"" if table is None else table_rows(table, self.config.lanes)

    @cached_property
    def table_cycles(self) -> int:
        return len(self.table) // MACS_PER_LANE

    def groups(self, channels: int) -> int:
        return ceil_div(self.fold * channels, self.config.lanes)

    def reach(self, axis: int, outputs: int) -> int:
        """How many rows or columns a command's windows span, padding included."""
        return 1

    def weight_bytes(self, channels: int) -> int:
        """What it takes of the weight memory."""
        return 0

    def cycles(self, outputs: Size) -> int:
        """An estimate, for the schedule."""
        raise NotImplementedError

    def parts(self, outputs: Box) -> Iterator[Box]:
        """Cut outputs where they need commands of their own, even within one group of channels."""
        yield outputs

    def jobs(
        self, outputs: Box, kernel: Box, sources: Sequence[PlacedBox], result: PlacedBox
    ) -> Iterator[Job]:
        raise NotImplementedError

    def command(self, outputs: Box, source: PlacedBox, result: PlacedBox, /, **fields: Any) -> Compute:
        """A command with one step for each pixel of a box, but for the fields that are given."""
        rows, columns, channels = outputs.size
        first_byte = result.column_offset(outputs.columns.start, outputs.channels.start)
        defaults: dict[str, Any] = {
            "channels": channels,
            "rows": rows,
            "columns": columns,
            "kernel_rows": 1,
            "kernel_columns": 1,
            "run_bytes": 1,
            "source": source.address,
            "input_bytes": len(source.extent),
            "input_row_bytes": source.row_bytes,
            "destination": result.address + result.row_offset(outputs.rows.start) + first_byte,
            "output_pitch": result.pitch,
            "output_step": self.fold * result.pixel_bytes,
            "output_row_bytes": result.column_offset(outputs.columns.stop, result.box.channels.start)
            - first_byte,
            "use_table": self.operation.finish.table is not None,
        }
        command = Compute(**defaults | self.operation.settings | fields)
        # A step that is never taken may be too long for its field.
        if command.rows == 1:
            command.row_step = command.output_pitch = 0
        if command.columns == 1:
            command.column_step = command.output_step = 0
        return command
