"""How a layer is laid on the lanes: what that costs, the weights it takes, and its compute commands."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, product

import numpy as np

from byoc.accelerators.npu.boxes import Box, PlacedBox, Size, ceil_div, cut
from byoc.accelerators.npu.config import Config
from byoc.accelerators.npu.isa import BAND_ROWS, HEADER_ROWS, MACS_PER_LANE, Compute, Mode
from byoc.accelerators.npu.operations import Operation, reciprocal
from byoc.backend import pack_weights
from byoc.ir import Array

COMMAND_CYCLES = 25
"""About what it takes to fill and drain the pipeline."""


@dataclass(frozen=True, eq=False)
class Mapping:
    """A lane works on one output byte of a column. A column is one pixel, or `fold` of them."""

    config: Config
    layer: Operation
    kernel_size: Size
    """The most rows, columns and channels of the kernel that one command sums over."""
    fold: int = 1
    """Fills the lanes of a narrow layer."""
    hold: bool = False
    """Takes one of three kernel columns from the pixel before, to save a step."""

    @classmethod
    def best(cls, config: Config, layer: Operation, may_fold: bool) -> "Mapping":
        """The quickest that sums over the whole kernel at once."""
        height, width, channels = layer.output.size
        groups = cut(range(channels if layer.is_grouped else min(channels, config.lanes)), config.lanes)
        depth = max(len(layer.kernel(group).channels) for group in groups)
        plain = cls(config, layer, (*layer.window.size, depth))
        stride, dilation = layer.window.stride[1], layer.window.dilation[1]
        if layer.mode is Mode.DOT:
            most = config.lanes // channels if plain.contiguous else 1
        else:
            most = config.lanes if stride == 1 else 1
        options = [replace(plain, fold=fold) for fold in range(2, min(most, width) + 1) if may_fold]
        one_band = (
            layer.mode is Mode.LANEWISE and not plain.uniform and plain.bands(plain.kernel_size[0]) == 1
        )
        if one_band and layer.window.size[1] == 3 and stride in (dilation, 2 * dilation):
            options.append(replace(plain, hold=True))

        def cost(mapping: Mapping) -> float:
            loading = mapping.weight_bytes(channels) / config.bytes_per_cycle
            return mapping.cycles((height, width, channels)) + loading / 4

        return min([plain, *(option for option in options if option.fits)], key=cost)

    @property
    def uniform(self) -> bool:
        return self.layer.weights is None

    @cached_property
    def contiguous(self) -> bool:
        """Whether a dot product reads each kernel row as one run of bytes."""
        return self.layer.window.dilation[1] == 1 and not self.layer.is_grouped

    @cached_property
    def banded(self) -> bool:
        has_pitch = self.config.pitch(0, frozenset(self.layer.window.dilation[:1])) is not None
        return self.layer.mode is Mode.LANEWISE and self.kernel_size[0] > 1 and has_pitch

    def bands(self, kernel_rows: int) -> int:
        return ceil_div(kernel_rows, BAND_ROWS) if self.banded else kernel_rows

    def runs(self, kernel_size: Size) -> tuple[int, int]:
        """How many runs a kernel row takes, and their length."""
        _, columns, channels = kernel_size
        if self.layer.mode is not Mode.DOT:
            return 3 if self.layer.mode is Mode.ADD else columns - self.hold, 1
        if self.contiguous:
            return 1, (columns + (self.fold - 1) * self.layer.window.stride[1]) * channels
        return columns, channels

    def steps(self, kernel_size: Size) -> int:
        """For each column of a group."""
        runs, run_bytes = self.runs(kernel_size)
        return self.bands(kernel_size[0]) * runs * ceil_div(run_bytes, MACS_PER_LANE)

    @cached_property
    def group_rows(self) -> int:
        """Of the weight memory."""
        return HEADER_ROWS + (1 if self.uniform else self.steps(self.kernel_size))

    @property
    def fits(self) -> bool:
        """One group's weights must load while another's are in use."""
        return 2 * self.group_rows <= self.config.weight_rows

    @cached_property
    def command_channels(self) -> int:
        """Commands take a quarter of the weight memory, so that loads run well ahead of them."""
        if self.uniform:
            return self.fold * self.layer.output.size[2]
        if self.layer.is_grouped:
            return self.config.lanes
        return max(1, self.config.weight_rows // 4 // self.group_rows) * self.config.lanes

    def groups(self, channels: int) -> int:
        return ceil_div(self.fold * channels, self.config.lanes)

    def weight_bytes(self, channels: int) -> int:
        return (1 if self.uniform else self.groups(channels)) * self.group_rows * self.config.row_bytes

    def cycles(self, outputs: Size) -> int:
        """An estimate, for the schedule."""
        rows, columns, channels = outputs
        steps = rows * (ceil_div(columns, self.fold) + self.hold) * self.steps(self.kernel_size)
        commands = ceil_div(self.fold * channels, self.command_channels)
        return self.groups(channels) * (1 + HEADER_ROWS + steps) + commands * COMMAND_CYCLES

    def parts(self, outputs: Box) -> Iterator[tuple[Box, int]]:
        """Cut outputs where an average's divisor changes. Other layers have one part and no divisor."""
        if self.layer.scales is not None:
            yield outputs, 0
            return

        def stretches(axis: int) -> Iterator[tuple[range, int]]:
            for seen, run in groupby(
                outputs[axis], lambda at: len(self.layer.reads(axis, range(at, at + 1)))
            ):
                places = list(run)
                yield range(places[0], places[-1] + 1), seen

        for (rows, height), (columns, width) in product(stretches(0), stretches(1)):
            yield Box(rows, columns, outputs.channels), height * width

    def pieces(self, outputs: Box) -> list[range]:
        """The bytes of a column that each command writes. A narrow tile may not fill one column."""
        first, channels = outputs.channels.start, len(outputs.channels)
        pieces = cut(range(first, first + self.fold * channels), self.command_channels)
        return [piece for piece in pieces if piece.start - first < len(outputs.columns) * channels]

    def pack(self, piece: range, kernel: Box, divisor: int) -> bytes:
        """A command's rows of the weight memory: for each group, its header and then its steps."""
        layer, lanes = self.layer, self.config.lanes
        channels = np.zeros(lanes, int) if self.uniform else np.array(piece) % layer.output.size[2]
        scales = layer.scales or (reciprocal(divisor),)
        biases = layer.folded_biases[channels % len(layer.folded_biases)].astype(np.uint32)
        factors = [int(scales[channel % len(scales)]) for channel in channels.tolist()]
        header = np.array([biases.tolist(), factors], "<u8").T.copy()
        if layer.weights is None:
            steps = np.ones((lanes, MACS_PER_LANE), np.uint8)
        elif layer.mode is Mode.DOT:
            steps = self._dot_steps(layer.weights, piece, kernel)
        else:
            steps = self._lanewise_steps(layer.weights[(channels, *kernel.slices[:2], 0)])
        rows = np.concatenate([header.view(np.uint8), steps.reshape(len(steps), -1)], axis=1)
        return pack_weights(rows, lanes, MACS_PER_LANE).tobytes()

    def _blank(self, *shape: int) -> Array:
        return np.full(shape, self.layer.weight_zero_point, np.uint8)

    def _dot_steps(self, weights: Array, piece: range, kernel: Box) -> Array:
        layer = self.layer
        rows, columns, depth = kernel.size
        stride = layer.window.stride[1]
        taps = weights[(slice(None), *kernel.slices[:2])]
        if layer.is_grouped or self.fold > 1:
            # Each output's weights go to its own pixel and input channels, among zeros.
            spread = self._blank(len(piece), rows, columns + (self.fold - 1) * stride, depth)
            for lane, byte in enumerate(piece):
                pixel, channel = divmod(byte, len(weights))
                own = layer.kernel(range(channel, channel + 1)).channels
                shared = np.intersect1d(own, kernel.channels).astype(int)
                place = spread[lane, :, pixel * stride :][:, :columns]
                place[..., shared - kernel.channels.start] = taps[channel][..., shared - own.start]
        else:
            spread = taps[piece.start : piece.stop, :, :, kernel.slices[2]]
        runs = spread.reshape(len(piece), -1, self.runs(kernel.size)[1])
        tail = (0, 0), (0, 0), (0, -runs.shape[2] % MACS_PER_LANE)
        return np.pad(runs, tail, constant_values=layer.weight_zero_point)

    @property
    def _held_tap(self) -> int:
        return 1 if self.layer.window.stride[1] == self.layer.window.dilation[1] else 0

    def _lanewise_steps(self, taps: Array) -> Array:
        channels, rows, columns = taps.shape
        steps = self._blank(channels, self.bands(rows), columns, MACS_PER_LANE)
        for row in range(rows):
            band, mac = divmod(row, BAND_ROWS if self.banded else 1)
            steps[:, band, :, mac] = taps[:, row]
        if self.hold:
            held = steps[:, :, self._held_tap, :BAND_ROWS]
            steps = np.delete(steps, self._held_tap, axis=2)
            steps[:, :, 0, MACS_PER_LANE // 2 :][..., :BAND_ROWS] = held
        return steps

    def command(
        self, outputs: Box, piece: range, kernel: Box, sources: Sequence[PlacedBox], result: PlacedBox
    ) -> Compute:
        """The command for one piece of some outputs, all but its place in the weight memory."""
        layer, source = self.layer, sources[0]
        stride, dilation = layer.window.stride, layer.window.dilation
        runs, run_bytes = self.runs(kernel.size)
        top = layer.origin(0, outputs.rows.start, kernel.rows.start)
        left = layer.origin(1, outputs.columns.start, kernel.columns.start)
        channel = kernel.channels.start if layer.mode is Mode.DOT else piece.start
        run_step = dilation[1] if len(kernel.columns) > 1 else 0
        if self.hold:
            left += (1 - self._held_tap) * dilation[1] - stride[1]
            run_step *= 1 + self._held_tap
        first_byte = result.column_offset(outputs.columns.start, piece.start)
        columns = ceil_div(len(outputs.columns), self.fold) + self.hold
        command = Compute(
            banded=self.banded,
            hold=self.hold,
            uniform=self.uniform,
            channels=len(piece),
            rows=len(outputs.rows),
            columns=columns,
            kernel_rows=len(kernel.rows),
            kernel_columns=runs,
            run_bytes=run_bytes,
            destination=result.address + result.row_offset(outputs.rows.start) + first_byte,
            output_pitch=result.pitch,
            output_step=self.fold * result.pixel_bytes if columns > 1 else 0,
            output_row_bytes=result.column_offset(outputs.columns.stop, result.box.channels.start)
            - first_byte,
            **layer.settings,
        )
        # Windows that see only padding may lie too far off for an offset, and need none.
        if not layer.needs(outputs, kernel).is_empty:
            command.source, command.input_bytes = source.address, len(source.extent)
            command.input_row_bytes = source.row_bytes
            command.first_row, command.first_column = (
                source.row_offset(top),
                source.column_offset(left, channel),
            )
            command.row_step = stride[0] * source.pitch if command.rows > 1 else 0
            command.column_step = self.fold * stride[1] * source.pixel_bytes if columns > 1 else 0
            command.kernel_row_step = dilation[0] * source.pitch if command.kernel_rows > 1 else 0
            command.kernel_column_step = run_step * source.pixel_bytes
        if layer.mode is Mode.ADD:
            addend = sources[1]
            shift = addend.column_offset(left, channel) - command.first_column
            command.addend, command.addend_pitch = (
                addend.address + addend.row_offset(top) + shift,
                addend.pitch,
            )
            # The input's bounds serve the addend too, whose buffer may end sooner.
            command.input_row_bytes = source.column_offset(outputs.columns.stop, source.box.channels.start)
        return command
