"""Whole operators that move stored values. Most are a slice, or a transpose between two reshapes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from byoc.ir import Quantization, Shape, float32, int32
from byoc.ops import layout, resize
from byoc.ops.builder import Tensor
from byoc.ops.fixed_point import round_half_away
from byoc.ops.layers import tables
from byoc.ops.layers.scaling import Activation, activated, layer
from byoc.ops.lookup import lookup
from byoc.ops.rules import ANY, canonical_axis, positive_axis, require, require_rank
from byoc.ops.window import Pair

Widths = tuple[Pair, ...]


def reshaped(data: Tensor, *shape: int) -> Tensor:
    return data if data.shape == shape else layout.reshape(data, shape=shape)


def rearranged(data: Tensor, split: Sequence[int], axes: Sequence[int], shape: Sequence[int]) -> Tensor:
    """Split the axes, put them in another order, and merge them to `shape`."""
    return reshaped(layout.transpose(reshaped(data, *split), axes=tuple(axes)), *shape)


def _along(data: Tensor, axis: int, part: slice | int) -> Tensor:
    return data[(*[slice(None)] * axis, part)]


@layer(types=ANY, keeps_scale=True)
def pad(data: Tensor, *, widths: Widths, output: Quantization | None = None) -> Tensor:
    """TFLite's PAD: padding with a real zero."""
    quant = output or data.type.quant
    return layout.pad(data, widths=widths, value=quant.zero_point if quant else 0)


@layer(types=ANY, keeps_scale=True)
def mirror_pad(data: Tensor, *, widths: Widths, mode: Literal["reflect", "symmetric"] = "reflect") -> Tensor:
    """TFLite's MIRROR_PAD. "symmetric" repeats the edge, and "reflect" does not."""
    fits = len(widths) == data.type.rank and np.min(widths, initial=0) == 0
    require(fits, f"takes a pair of widths from 0 up for each axis of {data.type}, not {widths}")
    skip = int(mode == "reflect")
    # Inner axes are the dearest to reverse, so they go first, while the tensor is smallest.
    for axis, (before, after) in reversed(list(enumerate(widths))):
        if before or after:
            require(
                max(before, after) + skip <= data.shape[axis], f"cannot mirror {list(widths)} of {data.type}"
            )
            head = _along(_along(data, axis, slice(skip, skip + before)), axis, slice(None, None, -1))
            tail = _along(data, axis, slice(-1 - skip, -1 - skip - after, -1))
            data = layout.concatenate(*(part for part in (head, data, tail) if part.shape[axis]), axis=axis)
    return data


@layer(canonical=canonical_axis, types=ANY, keeps_scale=True)
def concatenate(
    *parts: Tensor, axis: int, activation: Activation = "none", output: Quantization | None = None
) -> Tensor:
    """TFLite's CONCATENATION. Parts in another scale than the output's are brought to it."""

    def in_scale(part: Tensor) -> Tensor:
        if output is None or part.type.quant in (None, output) or part.dtype.itemsize > 2:
            return part
        return lookup(part, tables.rescaled_bytes(part.dtype, part.quant, output))

    return activated(layout.concatenate(*map(in_scale, parts), axis=axis), activation, output)


@layer(types=ANY, keeps_scale=True)
def pack(*parts: Tensor, axis: int) -> Tensor:
    """TFLite's PACK: join along a new axis."""
    require(len({part.shape for part in parts}) == 1, "takes tensors of one shape")
    axis = positive_axis(axis, parts[0].type.rank + 1)
    return layout.concatenate(*(expand_dims(part, axis=axis) for part in parts), axis=axis)


@layer(canonical=canonical_axis, types=ANY, keeps_scale=True)
def unpack(data: Tensor, *, axis: int, count: int) -> tuple[Tensor, ...]:
    """TFLite's UNPACK."""
    require(count == data.shape[axis], f"axis {axis} of {data.type} does not have {count} entries")
    return tuple(_along(data, axis, index) for index in range(count))


def _pieces(data: Tensor, axis: int, sizes: Shape) -> tuple[Tensor, ...]:
    rest = data.shape[axis] - sum(sizes) - 1
    whole = [rest if size == -1 and sizes.count(-1) == 1 else size for size in sizes]
    fits = whole and min(whole) >= 0 and sum(whole) == data.shape[axis]
    require(fits, f"cannot split axis {axis} of {data.type} into {list(sizes)}")
    bounds = itertools.pairwise(itertools.accumulate(whole, initial=0))
    return tuple(_along(data, axis, slice(*bound)) for bound in bounds)


@layer(canonical=canonical_axis, types=ANY, keeps_scale=True)
def split_sizes(data: Tensor, *, axis: int, sizes: Shape) -> tuple[Tensor, ...]:
    """TFLite's SPLIT_V. One size may be -1, for the rest."""
    return _pieces(data, axis, sizes)


@layer(canonical=canonical_axis, types=ANY, keeps_scale=True)
def split(data: Tensor, *, axis: int, count: int) -> tuple[Tensor, ...]:
    """TFLite's SPLIT, into equal parts."""
    require(count > 0, f"cannot split into {count} parts")
    return _pieces(data, axis, (data.shape[axis] // count,) * count)


@layer(types=ANY, keeps_scale=True)
def squeeze(data: Tensor, *, axes: Shape = ()) -> Tensor:
    """TFLite's SQUEEZE. Without `axes`, every axis of extent 1 goes."""
    ones = {axis for axis, extent in enumerate(data.shape) if extent == 1}
    dropped = {positive_axis(axis, data.type.rank) for axis in axes} or ones
    require(dropped <= ones, f"axes {list(axes)} of {data.type} are not all of extent 1")
    return reshaped(data, *(extent for axis, extent in enumerate(data.shape) if axis not in dropped))


@layer(types=ANY, keeps_scale=True)
def expand_dims(data: Tensor, *, axis: int) -> Tensor:
    """TFLite's EXPAND_DIMS."""
    axis = positive_axis(axis, data.type.rank + 1)
    return reshaped(data, *data.shape[:axis], 1, *data.shape[axis:])


@layer(types=ANY, keeps_scale=True)
def slice_box(data: Tensor, *, starts: Shape, sizes: Shape) -> Tensor:
    """TFLite's SLICE. A size of -1 reaches the end."""
    require(len(starts) == len(sizes) == data.type.rank, f"takes a start and a size per axis of {data.type}")
    shape = [
        extent - start if size == -1 else size
        for extent, start, size in zip(data.shape, starts, sizes, strict=True)
    ]
    return layout.strided_slice(data, starts=starts, steps=[1] * len(starts), shape=shape)


@layer(types=ANY, keeps_scale=True)
def strided_slice(
    data: Tensor,
    *,
    begin: Shape,
    end: Shape,
    strides: Shape,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Tensor:
    """TFLite's STRIDED_SLICE: a Python index, with a bit in each mask for each of its parts."""
    require(len(begin) == len(end) == len(strides), "takes as many ends and strides as beginnings")

    def part(at: int) -> Any:
        if (ellipsis_mask | new_axis_mask) >> at & 1:
            return ... if ellipsis_mask >> at & 1 else None
        if shrink_axis_mask >> at & 1:
            return 0 if begin_mask >> at & 1 else begin[at]
        start = None if begin_mask >> at & 1 else begin[at]
        return slice(start, None if end_mask >> at & 1 else end[at] + offset * (start or 0), strides[at])

    return data[tuple(map(part, range(len(begin))))]


@layer(types=ANY, keeps_scale=True)
def reverse(data: Tensor, *, axes: Shape) -> Tensor:
    """TFLite's REVERSE_V2."""
    flipped = {positive_axis(axis, data.type.rank) for axis in axes}
    return data[tuple(slice(None, None, -1 if axis in flipped else 1) for axis in range(data.type.rank))]


@layer(types=ANY, keeps_scale=True)
def tile(data: Tensor, *, repeats: Shape) -> Tensor:
    """TFLite's TILE."""
    require(len(repeats) == data.type.rank, f"takes a count per axis of {data.type}")
    pairs = list(zip(repeats, data.shape, strict=True))
    spaced = reshaped(data, *itertools.chain(*((1, extent) for extent in data.shape)))
    return reshaped(layout.broadcast(spaced, shape=tuple(itertools.chain(*pairs))), *map(math.prod, pairs))


@layer(types=ANY, keeps_scale=True)
def depth_to_space(data: Tensor, *, block: int) -> Tensor:
    """TFLite's DEPTH_TO_SPACE."""
    require_rank(data.type, 4)
    batch, height, width, channels = data.shape
    require(block > 0 and channels % block**2 == 0, f"blocks of {block} do not fit {data.type}")
    channels //= block**2
    split_shape = batch, height, width, block, block * channels
    return rearranged(data, split_shape, (0, 1, 3, 2, 4), (batch, height * block, width * block, channels))


@layer(types=ANY, keeps_scale=True)
def space_to_depth(data: Tensor, *, block: int) -> Tensor:
    """TFLite's SPACE_TO_DEPTH."""
    require_rank(data.type, 4)
    batch, height, width, channels = data.shape
    require(block > 0 and height % block == width % block == 0, f"blocks of {block} do not fit {data.type}")
    rows, columns = height // block, width // block
    split_shape = batch, rows, block, columns, block * channels
    return rearranged(data, split_shape, (0, 1, 3, 2, 4), (batch, rows, columns, block**2 * channels))


def _require_blocks(data: Tensor, blocks: Shape, margins: Widths) -> None:
    fits = len(blocks) == len(margins) == data.type.rank - 2 and all(block > 0 for block in blocks)
    require(
        fits and np.min(margins, initial=0) == 0,
        f"blocks of {list(blocks)} with {list(margins)} do not fit {data.type}",
    )


@layer(types=ANY, keeps_scale=True)
def space_to_batch(data: Tensor, *, blocks: Shape, widths: Widths) -> Tensor:
    """TFLite's SPACE_TO_BATCH_ND, which older converters put before a dilated convolution."""
    _require_blocks(data, blocks, widths)
    padded = pad(data, widths=((0, 0), *widths, (0, 0)))
    batch, *extents, channels = padded.shape
    counts = [extent // block for extent, block in zip(extents, blocks, strict=True)]
    split_shape = batch, *itertools.chain(*zip(counts, blocks, strict=True)), channels
    last = len(split_shape) - 1
    axes = *range(2, last, 2), 0, *range(1, last, 2), last
    return rearranged(padded, split_shape, axes, (batch * math.prod(blocks), *counts, channels))


@layer(types=ANY, keeps_scale=True)
def batch_to_space(data: Tensor, *, blocks: Shape, crops: Widths) -> Tensor:
    """TFLite's BATCH_TO_SPACE_ND."""
    _require_blocks(data, blocks, crops)
    batch, *counts, channels = data.shape
    batch, rank = batch // math.prod(blocks), len(blocks)
    axes = rank, *itertools.chain(*((rank + 1 + axis, axis) for axis in range(rank))), 2 * rank + 1
    extents = [count * block for count, block in zip(counts, blocks, strict=True)]
    spread = rearranged(data, (*blocks, batch, *counts, channels), axes, (batch, *extents, channels))
    kept = [extent - sum(crop) for extent, crop in zip(extents, crops, strict=True)]
    return slice_box(spread, starts=(0, *(before for before, _ in crops), 0), sizes=(batch, *kept, channels))


@layer(keeps_scale=True)
def resize_nearest(
    data: Tensor, *, size: Pair, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    """TFLite's RESIZE_NEAREST_NEIGHBOR."""
    resize.resized_type(data.type, size=size)
    # Columns first, so that the larger step copies whole rows.
    for axis in (2, 1):
        before, after = data.shape[axis], size[axis - 1]
        span, count = map(np.float32, resize.source_step(before, after, align_corners))
        places = (np.arange(after, dtype=float32) + np.float32(half_pixel_centers / 2)) * (span / count)
        indices = np.minimum(round_half_away(places) if align_corners else places, before - 1)
        data = layout.gather(data, indices.astype(int32), axis=axis)
    return data
