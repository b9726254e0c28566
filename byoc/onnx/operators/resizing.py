"""Resizing. A resize that one of TFLite's layers can do becomes that layer."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal

import numpy as np

from byoc import ops
from byoc.ir import Array, Node, TensorType, Value, float32, int32
from byoc.onnx.binding import Translation
from byoc.onnx.building import (
    Ints,
    cast,
    check_shape,
    constant_like,
    moved_axis,
    taken,
)
from byoc.ops import Tensor, evaluate, layers
from byoc.ops.resize import LONGEST_SIDE
from byoc.ops.rules import limits, positive_axis, require

Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
_TFLITE_COORDINATES: tuple[dict[str, Any], ...] = (
    {"align_corners": False, "half_pixel_centers": False},
    {"align_corners": False, "half_pixel_centers": True},
    {"align_corners": True, "half_pixel_centers": False},
)
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Taps:
    """The source indices of each result along one axis, and their weights. Both are [taps, results]."""

    indices: Array
    weights: Array


def resize(
    data: Tensor,
    roi: tuple[float, ...] = (),
    scales: tuple[float, ...] = (),
    sizes: Ints = (),
    *,
    antialias: bool = False,
    axes: Ints | None = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
) -> Tensor:
    listed = range(data.type.rank) if axes is None else [positive_axis(axis, data.type.rank) for axis in axes]
    extents = np.array([data.shape[axis] for axis in listed], float32)
    require(len(sizes or scales) == len(listed), f"it needs a scale or a size for each of {len(listed)} axes")
    factors = np.array(sizes, float32) / extents if sizes else np.array(scales, float32)
    if sizes and keep_aspect_ratio_policy != "stretch":
        factors[:] = factors.min() if keep_aspect_ratio_policy == "not_larger" else factors.max()
        sizes = tuple(math.floor(each + 0.5) for each in extents * factors)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    starts, ends = np.array(roi if crops and roi else [0] * len(listed) + [1] * len(listed), float32).reshape(
        2, -1
    )
    sizes = sizes or tuple(math.floor(each) for each in extents * factors)
    require(
        0 < min(sizes) <= max(sizes) <= LONGEST_SIDE,
        f"takes sides from 1 to {LONGEST_SIDE}, not {list(sizes)}",
    )
    check_shape(
        *(dict(zip(listed, sizes, strict=True)).get(axis, each) for axis, each in enumerate(data.shape))
    )
    taps, is_outside = {}, np.zeros((), bool)
    for axis, factor, size, start, end in zip(listed, factors, sizes, starts, ends, strict=True):
        extent = data.shape[axis]
        if (size, factor, start, end) == (extent, 1, 0, 1):
            continue
        if crops:
            places = (np.linspace(start, end, size) if size > 1 else (start + end)[None] / 2) * (extent - 1)
            beyond = (places < 0) | (places > extent - 1)
            is_outside = is_outside | beyond.reshape(-1, *[1] * (data.type.rank - axis - 1))
        else:
            places = _source_places(coordinate_transformation_mode, extent, size, factor)
        if mode == "nearest":
            nearest = np.clip(_ROUNDINGS[nearest_mode](places), 0, extent - 1).astype(int32)
            taps[axis] = _Taps(nearest[None], np.ones((1, size)))
        else:
            sharpness = min(float(factor), 1) if antialias else 1
            taps[axis] = _filter_taps(places, extent, mode, cubic_coeff_a, sharpness, exclude_outside)
    if (result := _as_one_layer(data, taps, mode)) is None:
        result = _axis_by_axis(data, taps, mode)
    if not is_outside.any():
        return result
    return layers.select(is_outside, constant_like(data, extrapolation_value), result)


def _source_places(coordinates: Coordinates, extent: int, size: int, factor: np.float32) -> Array:
    """Where each result lies in the source. This is in float32, so that ties fall as in ONNX Runtime."""
    steps = np.arange(size, dtype=float32)
    if coordinates == "align_corners":
        return steps * (extent - 1) / max(size - 1, 1)
    if coordinates == "asymmetric" or (coordinates == "pytorch_half_pixel" and size == 1):
        return steps / factor
    if coordinates == "tf_half_pixel_for_nn":
        return (steps + 0.5) / factor
    offset = extent / 2 * (1 - size / (extent * factor)) if coordinates == "half_pixel_symmetric" else 0
    return offset + (steps + 0.5) / factor - 0.5


def _filter_taps(
    places: Array, extent: int, mode: str, cubic: float, sharpness: float, inside_only: bool
) -> _Taps:
    """A `sharpness` below 1 widens the filter, which keeps a smaller result from aliasing."""
    radius = math.ceil((1 if mode == "linear" else 2) / sharpness)
    check_shape(2 * radius, len(places))
    indices = np.floor(places).astype(int32) + np.arange(1 - radius, radius + 1, dtype=int32)[:, None]
    distance = abs(indices - places.astype(np.float64)) * sharpness
    if mode == "linear":
        weights = np.maximum(1 - distance, 0)
    else:
        near, far = (
            np.polyval([cubic + 2, -cubic - 3, 0, 1], distance),
            cubic * np.polyval([1, -5, 8, -4], distance),
        )
        weights = np.where(distance <= 1, near, np.where(distance < 2, far, 0))
    if inside_only:
        weights *= (indices >= 0) & (indices < extent)
    return _Taps(np.clip(indices, 0, extent - 1), weights / weights.sum(0))


def _axis_by_axis(data: Tensor, taps: dict[int, _Taps], mode: str) -> Tensor:
    if mode == "nearest":
        return reduce(lambda result, axis: taken(result, taps[axis].indices[0], axis), taps, data)
    result = cast(data, float32)
    for axis, each in taps.items():
        weights = each.weights.reshape(*each.weights.shape, *[1] * (data.type.rank - axis - 1))
        terms = layers.multiply(taken(result, each.indices, axis), constant_like(result, weights))
        result = layers.total(terms, axes=(axis,))
    if data.dtype != float32:
        low, high = limits(data.dtype)
        result = layers.minimum(layers.maximum(layers.round_to_even(result), low), high)
    return cast(result, data.dtype)


def _as_one_layer(data: Tensor, taps: dict[int, _Taps], mode: str) -> Tensor | None:
    """The resize as a layer of TFLite's, if some choice of its coordinates reads the same pixels."""
    first = next((axis for axis in (2, 1) if taps.keys() <= {axis, axis + 1}), None)
    layer = {"nearest": layers.resize_nearest, "linear": ops.resize_bilinear}.get(mode)
    if not (taps and first and layer and data.type.rank == 4) or (mode == "linear" and data.dtype != float32):
        return None
    if any(len(each.indices) > 2 for each in taps.values()):
        return None
    size = [taps[axis].indices.shape[1] if axis in taps else data.shape[axis] for axis in (first, first + 1)]

    def agrees(axis: int, coordinates: dict[str, bool]) -> bool:
        """A ramp shows where each result is taken from."""
        ramp = np.arange(data.shape[axis], dtype=float32).reshape(1, 1, -1, 1)
        own, attrs = taps[axis], {"size": (1, size[axis - first]), **coordinates}
        kinds = TensorType(float32, ramp.shape), TensorType(float32, (1, 1, size[axis - first], 1))
        (places,) = evaluate(Node(layer, (Value(kinds[0]),), (Value(kinds[1]),), attrs, ""), [ramp])
        return np.allclose(places.reshape(-1), (own.indices * own.weights).sum(0), rtol=1e-6, atol=1e-5)

    for coordinates in _TFLITE_COORDINATES:
        if data.dtype in layer.types and all(agrees(axis, coordinates) for axis in taps):
            pixels = moved_axis(data, 1, -1) if first == 2 else data
            result = layer(pixels, size=size, **coordinates)
            return moved_axis(result, -1, 1) if first == 2 else result
    return None


TRANSLATIONS: dict[str, Translation] = {"Resize": resize}
