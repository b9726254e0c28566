"""What a matrix unit takes in one go: the extents of its tile, and the types of its operands."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from byoc.ir import Array


@dataclass(frozen=True)
class Extent:
    """One axis of a tile. The hardware takes any multiple of `step`, up to `greatest`."""

    greatest: int
    step: int

    def cut(self, length: int) -> tuple[int, int]:
        """The fewest equal pieces that cover a length: how many there are, and how long each is."""
        steps = -(-length // self.step)
        count = -(-steps // (self.greatest // self.step))
        return count, -(-steps // count) * self.step

    def padded(self, length: int) -> int:
        count, size = self.cut(length)
        return count * size


@dataclass(frozen=True)
class Encoding:
    """How the hardware gets one operand of a layer: as `dtype`, with `offset` taken off each value."""

    dtype: np.dtype
    offset: int
    zero_point: int
    """The value that stands for a real zero, once the offset is taken off."""
    in_hardware: bool
    """Whether the hardware subtracts the zero point. If not, the host corrects the sums."""
    magnitude: int
    """The greatest absolute value that the multipliers can see."""

    @classmethod
    def choose(
        cls, stored: np.dtype, zero_point: int, offered: Sequence[np.dtype], in_hardware: bool
    ) -> "Encoding | None":
        """None if no type that the hardware offers holds the whole range of `stored`."""
        own = np.iinfo(stored)
        for dtype in sorted(offered, key=lambda each: each != stored):
            room = np.iinfo(dtype)
            # Taking off the zero point itself, where the result fits, leaves nothing to correct.
            for offset in (0 if in_hardware else zero_point, 0, own.min - room.min):
                if room.min <= own.min - offset and own.max - offset <= room.max:
                    centre = zero_point if in_hardware else offset
                    magnitude = max(centre - own.min, own.max - centre)
                    return cls(dtype, offset, zero_point - offset, in_hardware, magnitude)
        return None

    @property
    def excess(self) -> int:
        """How much too large each value is when it is multiplied."""
        return 0 if self.in_hardware else self.zero_point

    def encode(self, values: Array, into: Array) -> None:
        # Both the cast and the subtraction may wrap, but the true difference fits.
        np.subtract(values, np.int64(self.offset), out=into, dtype=self.dtype, casting="unsafe")


@dataclass(frozen=True)
class TileFormat:
    """The tiles of one layer, as the hardware takes them."""

    rows: Extent
    columns: Extent
    depth: Extent
    data: Encoding
    weights: Encoding
    axes: tuple[str, ...]
    """The order of the axes in the data, the weights and the sums, such as ("rd", "dc", "rc")."""
