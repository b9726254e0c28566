"""GridSample, with which deformable attention and warps read data at places that the model computes."""

import itertools
from functools import reduce
from typing import Literal

from byoc import ops
from byoc.ir import int32
from byoc.onnx.binding import Translation
from byoc.onnx.building import cast, constant_like, floats, moved_axis, reshaped, sliced
from byoc.ops import Tensor, layers
from byoc.ops.rules import require

Interpolation = Literal["linear", "bilinear", "nearest", "cubic", "bicubic"]
Border = Literal["zeros", "border", "reflection"]

_MOST_AXES = 3
_NEAR_CUBIC, _FAR_CUBIC = (1.25, -2.25, 0, 1), (-0.75, 3.75, -6, 3)
"""The cubic filter's coefficients for distances up to 1, and from 1 to 2."""


def grid_sample(
    data: Tensor,
    grid: Tensor,
    *,
    align_corners: bool = False,
    mode: Interpolation = "linear",
    padding_mode: Border = "zeros",
) -> Tensor:
    batch, channels, *extents = floats(data).shape
    fits = floats(grid).type.rank == data.type.rank and grid.shape[-1] == len(extents) <= _MOST_AXES
    require(fits, f"a grid of {grid.type} does not fit {data.type}")
    pixels, per_axis = reshaped(moved_axis(data, 1, -1), batch, -1, channels), []
    # The grid lists the last axis first, with -1 and 1 at the data's edges.
    for at, extent in reversed(list(enumerate(extents[::-1]))):
        share = sliced(grid, {grid.type.rank - 1: range(at, at + 1)})
        places = layers.add(layers.multiply(share, (extent - bool(align_corners)) / 2), (extent - 1) / 2)
        per_axis.append([_inside(*tap, extent, padding_mode, align_corners) for tap in _taps(places, mode)])
    terms = []
    for taps in itertools.product(*per_axis):
        index, weight = taps[0]
        for (inner, factor), extent in zip(taps[1:], extents[1:], strict=True):
            index, weight = layers.add(layers.multiply(index, extent), inner), layers.multiply(weight, factor)
        seen = layers.gather(pixels, reshaped(index, *grid.shape[:-1]), axis=1, batch_dims=1)
        terms.append(layers.multiply(seen, weight))
    return moved_axis(reduce(layers.add, terms), -1, 1)


def _taps(places: Tensor, mode: Interpolation) -> list[tuple[Tensor, Tensor]]:
    """The whole places around each place on one axis, and their weights."""
    if mode == "nearest":
        return [(layers.round_to_even(places), constant_like(places, 1))]
    whole = ops.floor(places)
    beyond = layers.subtract(places, whole)
    if mode.endswith("linear"):
        return [(whole, layers.subtract(1, beyond)), (layers.add(whole, 1), beyond)]
    taps = []
    for offset in (-1, 0, 1, 2):
        distance = layers.absolute(layers.subtract(beyond, offset))
        weight, *rest = (
            constant_like(places, each) for each in (_NEAR_CUBIC if offset in (0, 1) else _FAR_CUBIC)
        )
        for coefficient in rest:
            weight = layers.add(layers.multiply(distance, weight), coefficient)
        taps.append((layers.add(whole, offset), weight))
    return taps


def _inside(
    place: Tensor, weight: Tensor, extent: int, border: Border, align_corners: bool
) -> tuple[Tensor, Tensor]:
    """A tap as an index inside the data, and its weight."""
    if border == "reflection":
        period = max(2 * (extent - bool(align_corners)), 1)
        place = layers.floor_mod(place, period)
        place = layers.minimum(place, layers.subtract(period - (not align_corners), place))
    held = layers.minimum(layers.maximum(place, 0), extent - 1)
    if border == "zeros":
        weight = layers.select(layers.is_equal(held, place), weight, 0)
    return cast(held, int32), weight


TRANSLATIONS: dict[str, Translation] = {"GridSample": grid_sample}
