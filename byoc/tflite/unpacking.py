"""Widen the compact forms in which a file may keep its weights: four bits each, and sparse."""

import math
from typing import Any

import numpy as np
import tflite

from byoc.frontend import limits
from byoc.ir import Array, Shape, int8, int64
from byoc.ops.rules import require

_INDEX_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}


def from_nibbles(raw: Array, count: int) -> Array:
    """Signed 4-bit values as int8. Each byte holds two, the earlier one in its low half."""
    signed = raw.view(int8)
    return np.stack([signed << 4 >> 4, signed >> 4], axis=1).reshape(-1)[:count]


def sparse_places(sparsity: Any, shape: Shape) -> Array:
    """Where each stored value of a sparse tensor lies in the flat dense one.

    The values are the leaves of a tree, with a level for each axis and then one for each axis of a block.
    A level either has every index, or lists the indices that each entry of the level above has.
    """
    order, blocked = (
        _integers(getattr(sparsity, f"{name}AsNumpy")()) for name in ("TraversalOrder", "BlockMap")
    )
    rank, depth = len(shape), len(shape) + len(blocked)
    require(
        0 < depth <= 2 * limits.GREATEST_RANK
        and sparsity.DimMetadataLength() == len(order) == depth
        and sorted(order[:rank]) + sorted(order[rank:]) == list(range(depth))
        and all(0 <= axis < rank for axis in blocked),
        "its sparse form does not fit its shape",
    )
    levels = list(map(sparsity.DimMetadata, range(depth)))
    axes = [*order[:rank], *(blocked[each - rank] for each in order[rank:])]
    extents = [0] * rank + [level.DenseSize() for level in levels[rank:]]
    require(all(extent > 0 for extent in extents[rank:]), "its blocks are empty")

    def block_extent(axis: int, after: int) -> int:
        return math.prod(extents[at] for at in range(max(after + 1, rank), depth) if axes[at] == axis)

    places = np.zeros(1, int64)
    for at, (level, axis) in enumerate(zip(levels, axes, strict=True)):
        step = block_extent(axis, at)
        require(shape[axis] % step == 0, "its blocks do not fit its shape")
        extent = extents[at] or shape[axis] // step
        counts, indices = _branches(level, len(places), extent)
        places = np.repeat(places, counts) + indices * (step * math.prod(shape[axis + 1 :]))
    return places


def _branches(level: Any, parents: int, extent: int) -> tuple[Any, Array]:
    """How many entries of a level each entry above has, and the indices of them all."""
    if level.Format() == tflite.DimensionType.DENSE:
        require(level.DenseSize() == extent, "its sparse form does not fit its shape")
        return extent, np.tile(np.arange(extent), parents)
    segments, indices = (_index_vector(level, name) for name in ("ArraySegments", "ArrayIndices"))
    counts = np.diff(segments)
    require(
        len(segments) == parents + 1
        and (segments[0], segments[-1]) == (0, len(indices))
        and ((counts >= 0) & (counts <= extent)).all()
        and ((indices >= 0) & (indices < extent)).all(),
        "its sparse indices are out of range",
    )
    return counts, indices


def _index_vector(level: Any, name: str) -> Array:
    kind, table = _INDEX_VECTORS.get(getattr(level, f"{name}Type")()), getattr(level, name)()
    require(kind and table, "it lacks its sparse indices")
    assert kind is not None
    (vector := kind()).Init(table.Bytes, table.Pos)
    return _integers(vector.ValuesAsNumpy())


def _integers(vector: Array | int) -> Array:
    """The flatbuffers library gives 0 for a vector that is absent."""
    return np.zeros(0, int64) if isinstance(vector, int) else vector.astype(int64)
