"""Gathers and resizes: one command for each progression of rows with each progression of columns."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from byoc.accelerators.npu.boxes import Box, PlacedBox, Size, ceil_div, cut
from byoc.accelerators.npu.isa import BAND_ROWS, BEAT_BYTES, MACS_PER_LANE, Compute, Mode
from byoc.accelerators.npu.mappings.base import COMMAND_CYCLES, Job, Mapping
from byoc.accelerators.npu.operations import Resampling

_LONGEST_PERIOD = 32

_Weights = tuple[int, ...]


class _Progression(NamedTuple):
    """Evenly spaced outputs along one axis, which read evenly spaced inputs with the same weights."""

    outputs: range
    first: int
    step: int
    weights: _Weights
    """Without the zeros at their end."""

    @property
    def is_consecutive(self) -> bool:
        return self.step == self.outputs.step == 1


class _Window(NamedTuple):
    """How a command sums the inputs of each output."""

    rows: int
    runs: int
    weight_bytes: int
    steps: bytes
    """The rows of the weight memory. A copy has none."""


def _bytes_in(weight: float) -> int:
    return ceil_div(int(weight).bit_length(), 8)


@dataclass(frozen=True, eq=False)
class ResamplingMapping(Mapping):
    operation: Resampling

    @cached_property
    def _blends(self) -> bool:
        return any(taps.weights.shape[1] > 1 for taps in self.operation.taps)

    @property
    def dilation(self) -> int | None:
        return 1 if self.operation.taps[0].weights.shape[1] > 1 else None

    @property
    def may_prefer_tall_tiles(self) -> bool:
        return self._blends

    @cached_property
    def _known_progressions(self) -> dict[tuple[int, range], list[_Progression]]:
        return {}

    def _progressions(self, axis: int, outputs: range) -> list[_Progression]:
        if (axis, outputs) in self._known_progressions:
            return self._known_progressions[axis, outputs]
        firsts, weights = (each[outputs.start : outputs.stop].tolist() for each in self.operation.taps[axis])
        nonzero = (tuple(filter(None, each)) for each in weights)
        left = dict(zip(outputs, zip(firsts, nonzero, strict=True), strict=True))
        # A command has one scale.
        shortest = len(self.operation.row_scales) if axis == 0 and self.operation.row_scales else 1

        def longest(start: int, period: int) -> _Progression:
            first, own = left[start]
            step, count = left.get(start + period, left[start])[0] - first, 1
            while left.get(start + count * period) == (first + count * step, own):
                count += 1
            return _Progression(range(start, start + count * period, period), first, step, own)

        found = self._known_progressions[axis, outputs] = []
        while left:
            start = next(iter(left))
            options = (longest(start, shortest * (1 + each)) for each in range(_LONGEST_PERIOD))
            found.append(max(options, key=lambda option: len(option.outputs)))
            for output in found[-1].outputs:
                del left[output]
        return found

    @cached_property
    def _known_windows(self) -> dict[tuple[_Weights, _Weights], _Window]:
        return {}

    def _window(self, down: _Weights, across: _Weights) -> _Window:
        if (down, across) not in self._known_windows:
            # A window that is taller than a band has one column. Its two halves are read as two runs.
            runs = np.outer(across, down) if len(down) <= BAND_ROWS else np.reshape(down, (2, -1)) * across
            length = _bytes_in(runs.max())
            steps = np.zeros((length, len(runs), self.config.lanes, MACS_PER_LANE), np.uint8)
            for step, place in zip(steps, reversed(range(length)), strict=True):
                step[..., : runs.shape[1]] = runs[:, None] >> 8 * place & 255
            rows = steps.tobytes() if self._blends else b""
            self._known_windows[down, across] = _Window(runs.shape[1], len(runs), length, rows)
        return self._known_windows[down, across]

    @cached_property
    def _usual_steps(self) -> int:
        """Of one output."""
        down, across = (taps.weights for taps in self.operation.taps)
        largest = math.prod(np.median(weights.max(axis=1)) for weights in (down, across))
        return _bytes_in(largest) * across.shape[1] * ceil_div(down.shape[1], BAND_ROWS)

    def _run_bytes(self, across: _Progression, channels: int) -> int | None:
        """How many bytes a progression has in each row, if they lie side by side in both buffers."""
        views = *self.operation.inputs, self.operation.output
        is_whole = all(view.is_whole and view.size[2] == channels for view in views)
        if len(across.outputs) == 1 or (across.is_consecutive and is_whole):
            return len(across.outputs) * channels
        return None

    def cycles(self, outputs: Size) -> int:
        rows, columns, channels = outputs
        downs, acrosses = self._progressions(0, range(rows)), self._progressions(1, range(columns))
        groups, vectors, commands = self.groups(channels), 0, 0
        for across in acrosses:
            run = self._run_bytes(across, channels)
            vectors += self.groups(run) if run else groups * len(across.outputs)
            commands += len(downs) * (groups if self._blends and not run else 1)
        # The weights differ from tile to tile, so they are counted here and not by `weight_bytes`.
        windows = math.prod(len({each.weights for each in axis}) for axis in (downs, acrosses))
        traffic = self._blends * windows * self._usual_steps * self.config.row_bytes
        traffic += commands * Compute.most_beats() * BEAT_BYTES
        computing = rows * vectors * self._usual_steps + commands * COMMAND_CYCLES
        return max(computing, round(traffic / self.config.bytes_per_cycle))

    def jobs(
        self, outputs: Box, kernel: Box, sources: Sequence[PlacedBox], result: PlacedBox
    ) -> Iterator[Job]:
        downs = self._progressions(0, outputs.rows)
        for across in self._progressions(1, outputs.columns):
            run = self._run_bytes(across, len(outputs.channels))
            # With one group to a command, all channels share the same rows of weights.
            pieces = (
                cut(outputs.channels, self.config.lanes) if self._blends and not run else [outputs.channels]
            )
            for down, piece in product(downs, pieces):
                window = self._window(down.weights, across.weights)
                command = self._command(down, across, piece, window, sources[0], result)
                if run:
                    command.channels, command.columns = min(run, self.config.lanes), self.groups(run)
                    command.column_step = command.output_step = self.config.lanes
                    command.output_row_bytes = run
                vectors = self.groups(command.channels) * command.rows * command.columns
                yield Job(command, vectors * window.runs * window.weight_bytes + COMMAND_CYCLES, window.steps)

    def _command(
        self,
        down: _Progression,
        across: _Progression,
        channels: range,
        window: _Window,
        source: PlacedBox,
        result: PlacedBox,
    ) -> Compute:
        command = self.command(
            Box(down.outputs, across.outputs, channels),
            source,
            result,
            mode=Mode.LANEWISE,
            weighted=self._blends,
            wide=window.weight_bytes > 1,
            kernel_rows=window.weight_bytes,
            kernel_columns=window.runs,
            first_row=source.row_offset(down.first),
            first_column=source.column_offset(across.first, channels.start),
            row_step=down.step * source.pitch,
            column_step=across.step * source.pixel_bytes,
            output_pitch=down.outputs.step * result.pitch,
            output_step=across.outputs.step * result.pixel_bytes,
            output_row_bytes=result.row_bytes,
        )
        if scales := self.operation.row_scales:
            command.scale = scales[down.outputs.start % len(scales)]
        if window.rows > 1:
            command.banded, command.kernel_row_step = True, source.pitch
            command.kernel_rows = BAND_ROWS * (window.weight_bytes - 1) + window.rows
        if len(down.weights) > BAND_ROWS:
            # The second run lies some rows further down, so the buffer is seen as shorter and wider by those.
            command.kernel_column_step = window.rows * source.pitch
            command.input_bytes -= command.kernel_column_step
            command.input_row_bytes += command.kernel_column_step
        elif window.runs > 1:
            command.kernel_column_step = source.pixel_bytes
        return command
