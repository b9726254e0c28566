"""Primitives that move elements without changing them."""

import math
from typing import Any

import numpy as np

from byoc.ir import Array, Shape, TensorType
from byoc.ops.define import operator
from byoc.ops.rules import require, require_fits


def _fill_in_extent(data: TensorType, *, shape: Shape) -> dict[str, Any]:
    known = math.prod(extent for extent in shape if extent != -1)
    if shape.count(-1) != 1 or not known:
        return {}
    return {"shape": tuple(data.size // known if extent == -1 else extent for extent in shape)}


def _reshape_type(data: TensorType, *, shape: Shape) -> TensorType:
    require(math.prod(shape) == data.size, f"cannot make {list(shape)} of {data}")
    return data.with_shape(shape)


@operator(infer=_reshape_type, canonical=_fill_in_extent)
def reshape(data: Array, *, shape: Shape) -> Array:
    """The same bytes under another shape. One extent may be given as -1."""
    return data.reshape(shape)


def _pad_type(data: TensorType, *, widths: tuple[tuple[int, int], ...], value: float) -> TensorType:
    well_formed = len(widths) == data.rank and all(
        np.shape(pair) == (2,) and min(pair) >= 0 for pair in widths
    )
    require(well_formed, f"takes a pair of widths from 0 up for each axis of {data}, not {widths}")
    require_fits(value, data.dtype, "padding value")
    return data.with_shape(extent + sum(pair) for extent, pair in zip(data.shape, widths, strict=True))


@operator(infer=_pad_type)
def pad(data: Array, *, widths: tuple[tuple[int, int], ...], value: float = 0) -> Array:
    """Put (before, after) copies of a stored value around each axis."""
    return np.pad(data, widths, constant_values=value) if widths else data
