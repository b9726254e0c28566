"""Bilinear resizing, with TFLite's coordinates and its order of arithmetic."""

from typing import Any

import numpy as np

from byoc.ir import Array, TensorType, float32, int8, int16, int32, int64
from byoc.ops.define import primitive
from byoc.ops.fixed_point import rounding_shift
from byoc.ops.rules import SCALED, require, require_dtype, require_rank
from byoc.ops.window import Pair

LONGEST_SIDE = 1 << 16
WEIGHT_BITS = 10
FIXED_POINT = (int8, int16)
"""These take weights of `WEIGHT_BITS` after the point. uint8 is interpolated in float32."""


def resized_type(data: TensorType, *, size: Pair, **_: Any) -> TensorType:
    require_rank(data, 4)
    sides = (*data.shape[1:3], *size)
    require(
        0 < min(sides) <= max(sides) <= LONGEST_SIDE,
        f"takes sides from 1 to {LONGEST_SIDE}, not {list(sides)}",
    )
    return data.with_shape((data.shape[0], *size, data.shape[3]))


def source_step(before: int, after: int, align_corners: bool) -> tuple[int, int]:
    """How many source pixels go with how many of the result's."""
    return (before - 1, after - 1) if align_corners and after > 1 else (before, after)


def neighbours(
    before: int, after: int, dtype: np.dtype, *, align_corners: bool, half_pixel_centers: bool, **_: Any
) -> tuple[Array, Array]:
    """Along one axis, each result's two source indices and their weights, both as [2, after]."""
    span, count = source_step(before, after, align_corners)
    if dtype in FIXED_POINT:
        one: Any = 1 << WEIGHT_BITS
        step = (one * span + count // 2) // count
        places = np.arange(after) * step + half_pixel_centers * (step // 2 - one // 2)
    else:
        one, half = np.float32(1), np.float32(half_pixel_centers / 2)
        places = (np.arange(after, dtype=float32) + half) * (np.float32(span) / np.float32(count)) - half
    indices = np.clip([places // one, -(-places // one)], 0, before - 1)
    beyond = places - indices[0] * one
    weights = np.stack([one - beyond, beyond])
    return indices.astype(int32), weights.astype(int32 if dtype in FIXED_POINT else float32)


def _bilinear_type(data: TensorType, **attrs: Any) -> TensorType:
    require_dtype(data, SCALED)
    require(
        not (attrs["align_corners"] and attrs["half_pixel_centers"]), "aligns corners or centres, not both"
    )
    return resized_type(data, **attrs)


@primitive(infer=_bilinear_type, types=SCALED, keeps_scale=True)
def resize_bilinear(
    data: Array, *, size: Pair, align_corners: bool = False, half_pixel_centers: bool = False
) -> Array:
    """NHWC stored values at a new height and width, each from its four neighbours."""
    (rows, row_weights), (columns, column_weights) = (
        neighbours(
            before, after, data.dtype, align_corners=align_corners, half_pixel_centers=half_pixel_centers
        )
        for before, after in zip(data.shape[1:3], size, strict=True)
    )
    wide = data.astype(int64 if data.dtype in FIXED_POINT else float32)
    total: Any = sum(
        (wide[:, rows[y]] * row_weights[y, :, None, None])[:, :, columns[x]] * column_weights[x, :, None]
        for x, y in np.ndindex(2, 2)
    )
    if data.dtype in FIXED_POINT:
        return rounding_shift(total, 2 * WEIGHT_BITS).astype(data.dtype)
    return total if data.dtype == float32 else (total + np.float32(0.5)).astype(data.dtype)
