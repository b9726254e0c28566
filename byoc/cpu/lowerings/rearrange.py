"""Copies in another order: broadcasts, slices, transposes, joins and gathers."""

import itertools
import math
from dataclasses import replace

from byoc import ops
from byoc.cpu.emit.builder import KernelBuilder, power_of_two_in
from byoc.cpu.emit.expr import INDEX, Expr, join
from byoc.cpu.emit.registry import lowering, view
from byoc.cpu.emit.schedule import ceil_divide, even_part
from byoc.cpu.emit.tensor import Tensor, merge_axes
from byoc.ir import Node

_INTERLEAVED_STEPS = (2, 4)  # LLVM is safe only with vectors whose length is a power of two.
_TILE, _PLANE_LANES = 8, 16
_TILES_IN_A_BLOCK = 8  # On each side. A block's cache lines are used whole before they are evicted.


@lowering(ops.broadcast)
def broadcast(k: KernelBuilder, node: Node, out: Tensor, data: Tensor) -> None:
    k.copy(out, data)


@view(ops.reshape)
def reshape(node: Node, data: Tensor) -> Tensor:
    return data


@view(ops.transpose)
def transpose(node: Node, data: Tensor) -> Tensor:
    return data.view(lambda array: array.transpose(node.attrs["axes"]))


@view(ops.strided_slice)
def strided_slice(node: Node, data: Tensor) -> Tensor:
    starts, steps = node.attrs["starts"], node.attrs["steps"]
    strides = tuple(stride * step for stride, step in zip(data.strides, steps, strict=True))
    return replace(data.at(*starts), shape=node.output.shape, strides=strides)


def parts_of(concatenation: Node, whole: Tensor) -> list[Tensor]:
    axis = concatenation.attrs["axis"]
    ends = itertools.accumulate((each.shape[axis] for each in concatenation.inputs), initial=0)
    return [whole.part(axis, start, stop) for start, stop in itertools.pairwise(ends)]


@lowering(ops.concatenate)
def concatenate(k: KernelBuilder, node: Node, out: Tensor, *parts: Tensor) -> None:
    for place, part in zip(parts_of(node, out), parts, strict=True):
        if vars(place) != vars(part):  # Or else the part was made in its place.
            k.copy(place, part)


@lowering(ops.dilate)
def dilate(k: KernelBuilder, node: Node, out: Tensor, data: Tensor) -> None:
    if not data.ndim:
        k.copy(out, data)
        return
    (*steps, step), value = node.attrs["steps"], node.attrs["value"]
    with k.parallel(out.shape[:-1] or [1]) as index:
        row = out.at(*index[: len(steps)])
        between = sum((at % each for at, each in zip(index, steps, strict=False)), k.number(0, INDEX))
        with k.branches(between == 0) as (on_the_grid, off_it):
            with off_it:
                k.copy(row, value)
            with on_the_grid:
                source = data.at(*(at // each for at, each in zip(index, steps, strict=False)))
                _dilate_row(k, row, source, step, k.number(value, data.dtype))


def _dilate_row(k: KernelBuilder, out: Tensor, data: Tensor, step: int, value: Expr) -> None:
    if step == 1 or data.size == 1:
        k.copy(out, data)
    elif step not in _INTERLEAVED_STEPS or data.size == 2:
        k.copy(out, value)
        k.compute(out.view(lambda array: array[::step]), data.__getitem__, lanes=1)
    else:
        with k.vectors(data.size - 1, k.lanes(data.dtype) // 2) as at:
            picks = (at.lanes if lane % step else lane // step for lane in range(at.lanes * step))
            out[(at.first * step).ramp(at.lanes * step)] = data[at].shuffle(picks, value.spread(at.lanes))
        out[out.size - 1] = data[data.size - 1]


def _transposed(rows: list[Expr]) -> list[Expr]:
    """The columns of a tile. Each round interleaves the first half of the rows with the second."""
    half, lanes = len(rows) // 2, rows[0].lanes
    for _ in range(half.bit_length()):
        rows = [
            rows[row].shuffle(
                (start + lane // 2 + lane % 2 * lanes for lane in range(lanes)), rows[row + half]
            )
            for row in range(half)
            for start in (0, lanes // 2)
        ]
    return rows


def _interleave_planes(k: KernelBuilder, into: Tensor, source: Tensor) -> None:
    """Transpose to a last axis that is too short for a tile, such as the colours of a photo."""
    *outer, height, width = into.shape
    lanes = power_of_two_in(min(height, _PLANE_LANES))
    with k.parallel([*outer, ceil_divide(height, lanes)]) as (*index, block):
        top = k.block_start(block, lanes, height)
        planes = [source[*index, top.ramp(lanes), plane] for plane in range(width)]
        joined = join((planes * 2)[: power_of_two_in(2 * width - 1)])
        order = [plane * lanes + lane for lane in range(lanes) for plane in range(width)]
        for first in range(0, len(order), lanes):
            into.at(*index).flat[(top * width + first).ramp(lanes)] = joined.shuffle(
                order[first : first + lanes]
            )


def copy_transposed(k: KernelBuilder, destination: Tensor, source: Tensor) -> None:
    """`k.copy` for a dense destination and a source whose neighbours lie along another axis."""
    into, merged = merge_axes([destination, source])
    if merged.strides[-1] == 1 or 1 not in merged.strides:
        k.copy(into, merged)
        return
    across, last = merged.strides.index(1), merged.ndim - 1
    order = [*(axis for axis in range(last) if axis != across), across, last]
    into, merged = (each.view(lambda array: array.transpose(order)) for each in (into, merged))
    *outer, height, width = into.shape
    if width < _TILE <= height and into.strides[-2] == width and not k.is_scalar:
        _interleave_planes(k, into, merged)
        return
    tile = power_of_two_in(min(_TILE, height, width))
    blocks = [
        min(extent // tile, even_part(ceil_divide(extent, tile), _TILES_IN_A_BLOCK))
        for extent in (height, width)
    ]
    counts = [-(-extent // (tile * block)) for extent, block in zip((height, width), blocks, strict=True)]
    with (
        k.parallel([*outer, counts[0]]) as (*index, block_row),
        k.loop(counts[1]) as block_column,
        k.loops(blocks) as (row, column),
    ):
        top = k.block_start(block_row, tile * blocks[0], height) + row * tile
        left = k.block_start(block_column, tile * blocks[1], width) + column * tile
        columns = [merged[*index, top.ramp(tile), left + at] for at in range(tile)]
        for at, vector in enumerate(_transposed(columns)):
            into[*index, top + at, left.ramp(tile)] = vector


@lowering(ops.gather)
def gather(k: KernelBuilder, node: Node, out: Tensor, data: Tensor, indices: Tensor) -> None:
    axis = node.attrs["axis"]
    before, extent, after = math.prod(data.shape[:axis]), data.shape[axis], math.prod(data.shape[axis + 1 :])
    entries, result = data.reshape(before, extent, after), out.reshape(before, indices.size, after)
    with k.parallel([before, indices.size]) as (outer, position):
        index = indices.flat[position].cast(INDEX)
        k.fail_if(
            (index < 0) | (index >= extent), f"gather got the index {{}}, outside 0 to {extent - 1}", index
        )
        with k.vectors(after, k.lanes(data.dtype)) as inner:
            result[outer, position, inner] = entries[outer, index, inner]
