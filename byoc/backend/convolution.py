"""What every convolution driver needs: tiles with halos, padding, folded biases, packed weights."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from byoc.ir import Array, int64
from byoc.ops.window import Window


@dataclass(frozen=True)
class Span:
    """A run of outputs along height or width, and the inputs that it reads, halo included."""

    outputs: slice
    inputs: slice
    """Within the unpadded tensor."""
    padding: tuple[int, int]
    """How many padding pixels the run reads before and after `inputs`."""


def span(window: Window, axis: int, extent: int, start: int, stop: int) -> Span:
    """What outputs start to stop read along height (axis 0) or width (axis 1) of an input this long."""
    first = start * window.stride[axis] - window.padding[axis][0]
    length = (stop - start - 1) * window.stride[axis] + window.reach(axis)
    low, high = min(max(first, 0), extent), min(max(first + length, 0), extent)
    before = min(max(-first, 0), length)
    return Span(slice(start, stop), slice(low, high), (before, length - before - (high - low)))


@dataclass(frozen=True)
class Tile:
    """A rectangle of outputs and the input patch that it reads."""

    rows: Span
    columns: Span

    @property
    def outputs(self) -> tuple[slice, slice]:
        """Indexes the tile in an HWC result."""
        return self.rows.outputs, self.columns.outputs

    def patch(self, image: Array, zero_point: int) -> Array:
        """The tile's inputs from an HWC image, padded with the zero point."""
        inside = image[self.rows.inputs, self.columns.inputs]
        return np.pad(inside, (self.rows.padding, self.columns.padding, (0, 0)), constant_values=zero_point)


def tiles(window: Window, input_size: tuple[int, int], tile_size: tuple[int, int]) -> Iterator[Tile]:
    """Cut a layer's output into tiles of at most `tile_size` rows and columns, row by row."""
    output_size = window.output_size(*input_size)

    def spans(axis: int) -> list[Span]:
        step, end = tile_size[axis], output_size[axis]
        return [span(window, axis, input_size[axis], at, min(at + step, end)) for at in range(0, end, step)]

    columns = spans(1)
    return (Tile(row, column) for row in spans(0) for column in columns)


def pad_with_zero_point(data: Array, window: Window, zero_point: int) -> Array:
    """NHWC data with the window's padding written out. Padding is a real zero, not a stored 0."""
    return np.pad(data, ((0, 0), *window.padding, (0, 0)), constant_values=zero_point)


def fold_bias(
    weights: Array,
    bias: Array | None,
    data_zero_point: int,
    weight_zero_point: int = 0,
    channel_axis: int = 0,
) -> Array:
    """The bias for hardware that sums data * (weight - weight_zero_point) and pads with the zero point.

    It is int32 unless `bias` is wider, and wraps as the sums do. Depthwise weights have their
    output channels on axis 3.
    """
    centred = np.moveaxis(weights.astype(int64) - weight_zero_point, channel_axis, 0)
    correction = -data_zero_point * centred.reshape(len(centred), -1).sum(axis=1)
    return correction.astype(np.int32) if bias is None else (bias + correction).astype(bias.dtype)


def pack_weights(weights: Array, lanes: int, depth: int = 1, fill: int = 0) -> Array:
    """Weights [outputs, ...] as [output blocks, steps, lanes, depth], both ends filled up with `fill`.

    At each step, each of `lanes` output channels gets its next `depth` weights.
    """
    rows = weights.reshape(len(weights), -1)
    padded = np.pad(rows, ((0, -len(rows) % lanes), (0, -rows.shape[1] % depth)), constant_values=fill)
    return np.ascontiguousarray(padded.reshape(len(padded) // lanes, lanes, -1, depth).swapaxes(1, 2))
