"""Operators that move elements to places that are known on import."""

import math
from typing import Literal

import numpy as np

from byoc import ops
from byoc.ir import Array, bool_, int16
from byoc.onnx.binding import Translation
from byoc.onnx.building import (
    Ints,
    builder_of,
    cast,
    check_shape,
    constant_like,
    joined,
    padded,
    reshaped,
    sliced,
    taken,
    transposed,
    widened,
)
from byoc.ops import Tensor, layers
from byoc.ops.rules import positive_axis, require, require_rank


def reshape(data: Tensor, shape: Ints, *, allowzero: bool = False) -> Tensor:
    extents = [
        data.shape[axis] if extent == 0 and not allowzero else extent for axis, extent in enumerate(shape)
    ]
    return reshaped(data, *extents)


def flatten(data: Tensor, *, axis: int = 1) -> Tensor:
    require(abs(axis) <= data.type.rank, f"there is no axis {axis} in {data.type}")
    return reshaped(data, math.prod(data.shape[:axis]), math.prod(data.shape[axis:]))


def squeeze(data: Tensor, axes: Ints = ()) -> Tensor:
    return reshaped(data, *np.broadcast_to(False, data.shape).squeeze(axes or None).shape)


def unsqueeze(data: Tensor, axes: Ints) -> Tensor:
    return reshaped(data, *np.expand_dims(np.broadcast_to(False, data.shape), axes).shape)


def transpose(data: Tensor, *, perm: Ints | None = None) -> Tensor:
    return transposed(data, *(range(data.type.rank)[::-1] if perm is None else perm))


def split(
    data: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0, results: int
) -> tuple[Tensor, ...]:
    extent = data.shape[positive_axis(axis, data.type.rank)]
    if not split:
        size = -(-extent // results)
        split = tuple(max(min(size, extent - size * at), 0) for at in range(results))
    require(len(split) == results, f"it has {len(split)} sizes for {results} outputs")
    return tuple(_pieces(data, axis, split))


def _pieces(data: Tensor, axis: int, sizes: Ints) -> list[Tensor]:
    axis = positive_axis(axis, data.type.rank)
    fits = min(sizes, default=0) >= 0 and sum(sizes) == data.shape[axis]
    require(fits, f"cannot split axis {axis} of {data.type} into {list(sizes)}")
    ends = np.cumsum(sizes).tolist()
    return [sliced(data, {axis: range(end - size, end)}) for size, end in zip(sizes, ends, strict=True)]


def split_to_sequence(
    data: Tensor, split: Array | None = None, *, axis: int = 0, keepdims: bool = True
) -> list[Tensor]:
    if split is not None and split.ndim:
        return _pieces(data, axis, tuple(split.tolist()))
    extent, size = data.shape[axis], 1 if split is None else split.item()
    require(size > 0 and extent // size <= 1024, f"cannot split {data.type} into parts of {size}")
    pieces = _pieces(data, axis, tuple(min(size, extent - start) for start in range(0, extent, size)))
    return pieces if keepdims or split is not None else [squeeze(each, (axis,)) for each in pieces]


def sequence_at(sequence: list[Tensor], position: int) -> Tensor:
    return sequence[position]


def sequence_construct(*items: Tensor) -> list[Tensor]:
    return list(items)


def concatenate_sequence(sequence: list[Tensor], *, axis: int, new_axis: bool = False) -> Tensor:
    return joined(*(unsqueeze(each, (axis,)) if new_axis else each for each in sequence), axis=axis)


def slice_axes(
    data: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    listed = [positive_axis(axis, data.type.rank) for axis in (range(len(starts)) if axes is None else axes)]
    runs = {}
    for axis, start, end, step in zip(listed, starts, ends, steps or [1] * len(starts), strict=True):
        extent = data.shape[axis]
        # Unlike Python, ONNX takes a start before the first element to be the first, even going backwards.
        runs[axis] = range(extent)[max(start, -extent) : end : step]
    return sliced(data, runs)


def expand(data: Tensor, shape: Ints) -> Tensor:
    whole = np.broadcast_shapes(data.shape, shape)
    return reshaped(data, *whole) if math.prod(whole) == data.type.size else ops.broadcast(data, shape=whole)


def tile(data: Tensor, repeats: Ints) -> Tensor:
    return data if repeats == (1,) * data.type.rank else layers.tile(data, repeats=repeats)


def pad(
    data: Tensor,
    pads: Ints,
    constant_value: Array | None = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    listed = range(data.type.rank) if axes is None else [positive_axis(axis, data.type.rank) for axis in axes]
    require(len(pads) == 2 * len(listed), f"it has {len(pads)} widths for {len(listed)} axes")
    given = dict(zip(listed, zip(pads[: len(listed)], pads[len(listed) :], strict=True), strict=True))
    widths = [given.get(axis, (0, 0)) for axis in range(data.type.rank)]
    check_shape(*(extent + sum(pair) for extent, pair in zip(data.shape, widths, strict=True)))
    if mode == "constant":
        value = constant_value.item() if constant_value is not None and constant_value.size else 0
        return padded(data, widths, value)
    data = padded(data, np.minimum(widths, 0).tolist())
    added = np.maximum(widths, 0)
    if mode == "reflect" and (added.max(1) < data.shape).all() and data.type.rank <= 5:
        return layers.mirror_pad(data, widths=added) if added.any() else data
    for axis, pair in enumerate(added):
        data = taken(data, np.pad(np.arange(data.shape[axis]), pair, mode), axis)
    return data


def depth_to_space(data: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    pixels = _as_pixels(data)
    if mode == "CRD":
        pixels = _interleaved(pixels, blocksize**2)
    return cast(transposed(layers.depth_to_space(pixels, block=blocksize), 0, 3, 1, 2), data.dtype)


def space_to_depth(data: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    pixels = layers.space_to_depth(_as_pixels(data), block=blocksize)
    pixels = _interleaved(pixels, data.shape[1]) if mode == "CRD" else pixels
    return cast(transposed(pixels, 0, 3, 1, 2), data.dtype)


def _as_pixels(data: Tensor) -> Tensor:
    """NCHW data as NHWC, in a type that LiteRT's kernels move blocks of."""
    require_rank(data.type, 4)
    return transposed(widened(data) if data.dtype in (int16, bool_) else data, 0, 2, 3, 1)


def _interleaved(pixels: Tensor, run: int) -> Tensor:
    """Take the channels in runs of this length. List the first of each run, then the second, and so on."""
    return taken(pixels, np.arange(pixels.shape[3]).reshape(-1, run).T.reshape(-1), 3)


def triangle(data: Tensor, k: int = 0, *, upper: bool = True) -> Tensor:
    rows, columns = data.shape[-2:]
    offsets = np.arange(columns) - np.arange(rows)[:, None]
    kept = data.builder.constant(offsets >= k if upper else offsets <= k)
    return layers.select(kept, builder_of(data).relabelled(data, None), constant_like(data, 0))


TRANSLATIONS: dict[str, Translation] = {
    "Concat": joined,
    "ConcatFromSequence": concatenate_sequence,
    "DepthToSpace": depth_to_space,
    "Expand": expand,
    "Flatten": flatten,
    "Pad": pad,
    "Reshape": reshape,
    "SequenceAt": sequence_at,
    "SequenceConstruct": sequence_construct,
    "Slice": slice_axes,
    "SpaceToDepth": space_to_depth,
    "Split": split,
    "SplitToSequence": split_to_sequence,
    "Squeeze": squeeze,
    "Tile": tile,
    "Transpose": transpose,
    "Trilu": triangle,
    "Unsqueeze": unsqueeze,
}
