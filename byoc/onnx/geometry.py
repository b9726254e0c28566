"""Where the windows of ONNX's convolutions and pools lie, over any number of spatial axes."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from byoc import ops
from byoc.ir import Array
from byoc.onnx.building import Ints, check_shape, joined, moved_axis, padded, reshaped, taken
from byoc.ops import Tensor, Window
from byoc.ops.rules import require

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def per_axis(values: Ints, count: int, default: int, what: str) -> Ints:
    """An attribute that has one number for each spatial axis."""
    fits = not values or (len(values) == count and min(values) >= default)
    require(fits, f"its {what} are {count} numbers from {default} up, not {list(values)}")
    return values or (default,) * count


def split_padding(total: int, auto_pad: AutoPad) -> tuple[int, int]:
    """The padding before and after. An odd pixel goes after only for SAME_UPPER."""
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before


@dataclass(frozen=True)
class Track:
    """The windows along one spatial axis."""

    extent: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int
    """The padding that the file gives. With `ceil_mode`, the last window may reach past it."""
    count: int

    @property
    def places(self) -> Array:
        """The index that each window reads at each tap, as [count, size]. Some lie outside the data."""
        return (
            np.arange(self.count)[:, None] * self.stride + np.arange(self.size) * self.dilation - self.before
        )

    @property
    def margins(self) -> tuple[int, int]:
        """The padding that the windows do read."""
        end = (self.count - 1) * self.stride + (self.size - 1) * self.dilation + 1
        return self.before, max(end - self.before - self.extent, 0)


def tracks(
    data: Tensor,
    sizes: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: AutoPad,
    ceil_mode: bool = False,
) -> list[Track]:
    """The windows along each spatial axis of data whose channels come first."""
    rank = data.type.rank - 2
    require(
        rank > 0 and len(sizes) == rank and min(sizes) > 0,
        f"a window of {list(sizes)} does not fit {data.type}",
    )
    strides, dilations = per_axis(strides, rank, 1, "strides"), per_axis(dilations, rank, 1, "dilations")
    pads, found = per_axis(pads, 2 * rank, 0, "pads"), []
    for axis, (extent, size, stride) in enumerate(zip(data.shape[2:], sizes, strides, strict=True)):
        reach = (size - 1) * dilations[axis] + 1
        before, after = pads[axis::rank] if auto_pad == "NOTSET" else (0, 0)
        if auto_pad.startswith("SAME"):
            before, after = split_padding(max(reach - (extent - 1) % stride - 1, 0), auto_pad)
        most = max(4 * extent, 256)
        require(
            max(reach, stride, before, after) <= most,
            f"its window, stride or padding is past the limit of {most}",
        )
        count = (extent + before + after - reach + (stride - 1) * ceil_mode) // stride + 1
        # A window that ceil_mode adds must begin inside the data.
        count -= ceil_mode and (count - 1) * stride >= extent + before
        require(count > 0, f"a window of {reach} does not fit {data.type}")
        found.append(Track(extent, size, stride, dilations[axis], before, after, count))
    return found


def to_nhwc(data: Tensor) -> Tensor:
    """Data with one or two spatial axes after its channels. One such axis becomes the width."""
    last = moved_axis(data, 1, -1)
    return reshaped(last, last.shape[0], *[1] * (4 - last.type.rank), *last.shape[1:])


def from_nhwc(pixels: Tensor, rank: int) -> Tensor:
    return moved_axis(reshaped(pixels, pixels.shape[0], *pixels.shape[5 - rank :]), -1, 1)


def windowed(
    data: Tensor, along: list[Track], fill: float, always_pads: bool = False
) -> tuple[Tensor, dict[str, Any]]:
    """NHWC data and the attributes with which a layer reads these windows of it.

    TFLite has only SAME and VALID padding, so any other becomes a pad with `fill`.
    """
    down, across = [Track(1, 1, 1, 1, 0, 0, 1), *along][-2:]
    window = Window((down.size, across.size), (down.stride, across.stride), (down.dilation, across.dilation))
    pixels, margins = to_nhwc(data), (down.margins, across.margins)
    attrs = {"size": window.size, "stride": window.stride, "dilation": window.dilation, "padding": "valid"}
    if margins == window.same_padding(down.extent, across.extent) and not always_pads:
        return pixels, {**attrs, "padding": "same"}
    return padded(pixels, [(0, 0), *margins, (0, 0)], fill), attrs


def patches(data: Tensor, along: list[Track], fill: Tensor) -> Tensor:
    """What each window sees, as [batch, windows, taps, channels]. This serves where TFLite has no layer."""
    batch, channels, pixels = *data.shape[:2], math.prod(data.shape[2:])
    counts, sizes = [each.count for each in along], [each.size for each in along]
    check_shape(batch, math.prod(counts), math.prod(sizes), channels)
    indices, is_inside = np.zeros((1, 1), int), np.ones((1, 1), bool)
    for track in along:
        places, shape = track.places[:, None], (len(indices) * track.count, -1)
        indices = (indices[:, None, :, None] * track.extent + places).reshape(shape)
        is_inside = (is_inside[:, None, :, None] & (places >= 0) & (places < track.extent)).reshape(shape)
    rows = reshaped(moved_axis(data, 1, -1), batch, pixels, channels)
    if not is_inside.all():
        rows = joined(rows, ops.broadcast(reshaped(fill), shape=(batch, 1, channels)), axis=1)
    return reshaped(
        taken(rows, np.where(is_inside, indices, pixels).reshape(-1), 1), batch, *indices.shape, channels
    )


def from_windows(results: Tensor, along: list[Track]) -> Tensor:
    """[batch, windows, channels] with its channels first and its windows spread over the spatial axes."""
    return moved_axis(
        reshaped(results, results.shape[0], *(each.count for each in along), results.shape[-1]), -1, 1
    )
