"""Boxes of rows, columns and channels: the parts of tensors and of kernels that commands work on."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

Size = tuple[int, int, int]


def ceil_div(amount: int, part: int) -> int:
    return -(-amount // part)


def round_up(amount: int, multiple: int) -> int:
    return ceil_div(amount, multiple) * multiple


def cut(whole: range, length: int) -> list[range]:
    return [whole[at : at + length] for at in range(0, len(whole), length)]


def hull(first: range, second: range) -> range:
    return range(min(first.start, second.start), max(first.stop, second.stop))


class Box(NamedTuple):
    rows: range
    columns: range
    channels: range

    @classmethod
    def of(cls, size: Size) -> "Box":
        return cls(*map(range, size))

    @property
    def size(self) -> Size:
        return len(self.rows), len(self.columns), len(self.channels)

    @property
    def is_empty(self) -> bool:
        return not all(self)

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(axis.start, axis.stop) for axis in self)

    def cut(self, size: Size) -> Iterator["Box"]:
        """Boxes of at most this size, channels first."""
        return map(Box._make, product(*map(cut, self, size)))


class PlacedBox(NamedTuple):
    """A box of a tensor in the scratchpad. Its rows are dense and `pitch` apart."""

    box: Box
    address: int
    pitch: int

    @property
    def pixel_bytes(self) -> int:
        return len(self.box.channels)

    @property
    def row_bytes(self) -> int:
        return len(self.box.columns) * self.pixel_bytes

    @property
    def extent(self) -> range:
        return range(self.address, self.address + len(self.box.rows) * self.pitch)

    def row_offset(self, row: int) -> int:
        return (row - self.box.rows.start) * self.pitch

    def column_offset(self, column: int, channel: int) -> int:
        return (column - self.box.columns.start) * self.pixel_bytes + channel - self.box.channels.start
