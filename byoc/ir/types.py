"""Tensor types: an element type, a static shape and, for quantized tensors, their scales."""

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from byoc.errors import GraphError

Array = NDArray[Any]
Shape = tuple[int, ...]

bool_ = np.dtype(np.bool_)
int8 = np.dtype(np.int8)
uint8 = np.dtype(np.uint8)
int16 = np.dtype(np.int16)
int32 = np.dtype(np.int32)
int64 = np.dtype(np.int64)
float16 = np.dtype(np.float16)
float32 = np.dtype(np.float32)
float64 = np.dtype(np.float64)
DTYPES = (bool_, int8, uint8, int16, int32, int64, float16, float32, float64)
_NAMES = {dtype: dtype.name for dtype in DTYPES}  # NumPy is slow to name a type.
_RANGES = {dtype: (np.iinfo(name).min, np.iinfo(name).max) for dtype, name in _NAMES.items() if "int" in name}


def read_only(array: Array) -> Array:
    """A view through which the array cannot be changed."""
    view = array.view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True, init=False)
class Quantization:
    """real = scale * (stored - zero_point), for the whole tensor or per index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None

    def __init__(self, scales: ArrayLike, zero_points: ArrayLike = 0, axis: int | None = None) -> None:
        # Files hold float32 scales, so a graph means the same before and after it is written.
        with np.errstate(over="ignore"):
            rounded = tuple(np.asarray(scales, np.float32).ravel().tolist())
        zero_array, count = np.asarray(zero_points).ravel(), len(rounded)
        if not (count and min(rounded) > 0 and math.isfinite(sum(rounded))):
            bad_scales = [scale for scale in rounded if not 0 < scale < math.inf]
            raise GraphError(f"a scale must be positive and finite, not {bad_scales[:1]}")
        if zero_array.dtype.kind not in "iu" or zero_array.size not in (1, count):
            raise GraphError(f"{count} scales need as many integer zero points, or one")
        if count > 1 and axis is None:
            raise GraphError(f"{count} scales need an axis to run along")
        object.__setattr__(self, "scales", rounded)
        object.__setattr__(self, "zero_points", tuple(zero_array.tolist()) * (count // zero_array.size))
        object.__setattr__(self, "axis", axis if count > 1 else None)

    @property
    def scale(self) -> float:
        """The tensor's one scale."""
        if self.axis is not None:
            raise GraphError(f"needs one scale for the whole tensor, got {len(self.scales)}")
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        """The zero point that all channels share."""
        if len(set(self.zero_points)) > 1:
            raise GraphError("needs one zero point for all channels, got several")
        return self.zero_points[0]

    def __str__(self) -> str:
        if self.axis is None:
            return f"scale={self.scale:.6g} zero={self.zero_point}"
        return f"{len(self.scales)} scales on axis {self.axis}"


@dataclass(frozen=True, init=False)
class TensorType:
    """Only whole operators read `quant`. Primitives work on the stored numbers."""

    dtype: np.dtype
    shape: Shape
    quant: Quantization | None

    def __init__(self, dtype: DTypeLike, shape: Iterable[int], quant: Quantization | None = None) -> None:
        try:
            object.__setattr__(self, "dtype", np.dtype(dtype))
            object.__setattr__(self, "shape", tuple(map(operator.index, shape)))
        except TypeError as error:
            raise GraphError(f"a type is a dtype and a shape of integers, not {dtype!r} {shape!r}") from error
        object.__setattr__(self, "quant", quant)
        if self.dtype not in _NAMES:
            raise GraphError(f"{self.dtype} is not an element type; use {', '.join(map(str, DTYPES))}")
        if min(self.shape, default=0) < 0:
            raise GraphError(f"a shape cannot be negative: {list(self.shape)}")
        if quant is not None:
            self._check(quant)

    def _check(self, quant: Quantization) -> None:
        if self.dtype.kind not in "iu":
            raise GraphError(f"only integers can be quantized, not {self.dtype}")
        low, high = _RANGES[self.dtype]
        for zero_point in (min(quant.zero_points), max(quant.zero_points)):
            if not low <= zero_point <= high:
                raise GraphError(f"the zero point {zero_point} does not fit {self.dtype}")
        axis = quant.axis
        if axis is not None and not (0 <= axis < self.rank and self.shape[axis] == len(quant.scales)):
            raise GraphError(f"{quant} do not fit the shape {list(self.shape)}")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Iterable[int]) -> "TensorType":
        """The same elements rearranged. Scales along an axis do not survive that."""
        return TensorType(self.dtype, shape, self.quant if self.quant and self.quant.axis is None else None)

    def stores_like(self, other: "TensorType | Array") -> bool:
        """Whether the element type and shape agree, whatever the scales."""
        return self.dtype == other.dtype and self.shape == other.shape

    def __str__(self) -> str:
        return f"{_NAMES[self.dtype]} {list(self.shape)}"
