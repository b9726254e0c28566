"""Where a tensor's bytes lie. Reshapes, slices, transposes and broadcasts change this and move nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from byoc.accelerators.npu.boxes import Size
from byoc.accelerators.npu.isa import Base
from byoc.ir import Array, Shape


@dataclass(eq=False)
class ByteStorage:
    """A run of bytes. It takes system memory only if some of it crosses the bus."""

    size: int
    base: Base = Base.WORKSPACE
    data: bytes = b""
    """The contents of a constant."""


class ByteLayout(NamedTuple):
    """A tensor within a storage, as NumPy describes an array within a buffer."""

    storage: ByteStorage
    offset: int
    shape: Shape
    strides: Shape

    @classmethod
    def dense(
        cls, shape: Shape, order: Sequence[int] | None = None, base: Base = Base.WORKSPACE
    ) -> "ByteLayout":
        """A layout on a new storage. `order` lists the axes from the outermost in."""
        order = range(len(shape)) if order is None else order
        strides, size = [0] * len(shape), 1
        for axis in reversed(order):
            strides[axis], size = size, size * shape[axis]
        return cls(ByteStorage(size, base), 0, tuple(shape), tuple(strides))

    @classmethod
    def constant(cls, array: Array) -> "ByteLayout":
        layout = cls.dense(array.shape, base=Base.CONSTANTS)
        layout.storage.data = array.tobytes()
        return layout

    @property
    def array(self) -> Array:
        """The bytes of a constant."""
        return np.ndarray(self.shape, np.uint8, self.storage.data, self.offset, self.strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> list[tuple[int, int]]:
        """The extent and the stride of each axis that has more than one element."""
        return [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] > 1]

    @property
    def addresses(self) -> range:
        """From its lowest byte to its highest."""
        reaches = [(extent - 1) * stride for extent, stride in self.axes]
        low = sum(reach for reach in reaches if reach < 0)
        return range(self.offset + low, self.offset + sum(reaches) - low + 1)

    @property
    def order(self) -> list[int]:
        """Its axes from the outermost in. Those that have no place in memory keep their position."""
        placed = [axis for axis, stride in enumerate(self.strides) if stride and self.shape[axis] > 1]
        by_stride = iter(sorted(placed, key=lambda axis: -abs(self.strides[axis])))
        return [next(by_stride) if axis in placed else axis for axis in range(len(self.shape))]

    @property
    def is_dense(self) -> bool:
        flat = self.reshaped((self.size,))
        return flat is not None and (self.size == 1 or flat.strides == (1,))

    @property
    def fills_storage(self) -> bool:
        return self.size == self.storage.size and self.is_dense

    def transposed(self, axes: Sequence[int]) -> "ByteLayout":
        return self._replace(
            shape=tuple(self.shape[axis] for axis in axes), strides=tuple(self.strides[axis] for axis in axes)
        )

    def sliced(self, starts: Shape, steps: Shape, shape: Shape) -> "ByteLayout":
        offset = self.offset + sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        strides = tuple(step * stride for step, stride in zip(steps, self.strides, strict=True))
        return ByteLayout(self.storage, offset, tuple(shape), strides)

    def along(self, axis: int, start: int, count: int) -> "ByteLayout":
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        return self._replace(offset=self.offset + start * self.strides[axis], shape=shape)

    def broadcast(self, shape: Shape) -> "ByteLayout":
        own = (stride * (extent > 1) for extent, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=tuple(shape), strides=(*[0] * (len(shape) - len(self.shape)), *own))

    def reshaped(self, shape: Shape) -> "ByteLayout | None":
        """The same elements in another shape, if strides can reach them."""
        axes, strides = self.axes, []
        left, stride = 1, 1
        for extent in reversed(shape):
            # Take old axes, from the innermost out, until this one is a factor of those taken.
            while left % extent:
                outer, outer_stride = axes.pop()
                if left > 1 and outer_stride != left * stride:
                    return None
                left, stride = left * outer, stride if left > 1 else outer_stride
            strides.append(stride)
            left, stride = left // extent, stride * extent
        return self._replace(shape=tuple(shape), strides=tuple(reversed(strides)))

    def moved(self, home: "Home") -> "ByteLayout | None":
        """Where it lies once its storage is part of another, if strides can still reach it."""
        run, within = divmod(self.offset, home.run)
        inside = [(extent, stride) for extent, stride in self.axes if stride % home.run]
        reaches = [(extent - 1) * stride for extent, stride in inside]
        if within + sum(min(each, 0) for each in reaches) < 0:
            return None
        if within + sum(max(each, 0) for each in reaches) >= home.run:
            return None
        strides = tuple(each if each % home.run else each // home.run * home.pitch for each in self.strides)
        return ByteLayout(home.storage, home.offset + run * home.pitch + within, self.shape, strides)


class Home(NamedTuple):
    """A place for one storage within another: runs of its bytes, `pitch` apart."""

    storage: ByteStorage
    offset: int
    run: int
    pitch: int


class Frame(NamedTuple):
    """A batch of images. Views that differ only in their channels have one frame, and share a buffer."""

    storage: ByteStorage
    offset: int
    extents: Size
    strides: Size
    """Like the extents, for images, rows and columns."""


@dataclass(frozen=True, eq=False)
class View:
    """A layout as an operation takes it: NHWC, with each pixel's channels side by side."""

    layout: ByteLayout

    @staticmethod
    def suits(layout: ByteLayout) -> bool:
        return layout.shape[-1] == 1 or layout.strides[-1] == 1

    @property
    def storage(self) -> ByteStorage:
        return self.layout.storage

    @property
    def batch(self) -> int:
        return self.layout.shape[0]

    @cached_property
    def size(self) -> Size:
        _, height, width, channels = self.layout.shape
        return height, width, channels

    @cached_property
    def _strides(self) -> Size:
        images, rows, columns, _ = self.layout.broadcast(self.layout.shape).strides
        return images, rows, columns

    @cached_property
    def pixel_bytes(self) -> int:
        """The distance between the nearest two pixels in its storage."""
        return min((abs(stride) for stride in self._strides if stride), default=self.storage.size)

    @cached_property
    def channels(self) -> range:
        """Which of its frame's channels it has."""
        first = self.layout.offset % self.pixel_bytes
        first = first if first + self.size[2] <= self.pixel_bytes else 0
        return range(first, first + self.size[2])

    @cached_property
    def frame(self) -> Frame:
        offset = self.layout.offset - self.channels.start
        return Frame(self.storage, offset, (self.batch, *self.size[:2]), self._strides)

    @cached_property
    def is_whole(self) -> bool:
        """Whether no other channels can lie between its pixels on the chip."""
        return self.size[2] >= self.pixel_bytes
