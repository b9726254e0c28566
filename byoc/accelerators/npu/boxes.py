"""Boxes of rows, columns and channels: the parts of tensors and of kernels that commands work on."""

from collections.abc import Iterable, Iterator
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
    if not (first and second):
        return first or second
    return range(min(first.start, second.start), max(first.stop, second.stop))


def shifted(span: range, by: int) -> range:
    return range(span.start + by, span.stop + by)


def overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop


def without(spans: Iterable[range], taken: range) -> list[range]:
    """What is left of some spans."""
    return [
        rest
        for span in spans
        for rest in (
            range(span.start, min(span.stop, taken.start)),
            range(max(span.start, taken.stop), span.stop),
        )
        if rest
    ]


def joined(spans: Iterable[range], added: range) -> list[range]:
    """Spans with one more, where those that touch have become one."""
    apart = []
    for span in spans:
        if span.start <= added.stop and added.start <= span.stop:
            added = hull(added, span)
        else:
            apart.append(span)
    return [*apart, added] if added else apart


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

    def middle(self, size: Size) -> "Box":
        """One of those boxes that has the full size, and lies away from the edges if any does."""
        starts = (
            (ceil_div(len(axis), length) - 1) // 2 * length for axis, length in zip(self, size, strict=True)
        )
        return Box(*(axis[at : at + length] for axis, at, length in zip(self, starts, size, strict=True)))

    def from_channel(self, first: int) -> "Box":
        return Box(self.rows, self.columns, shifted(self.channels, first)) if first else self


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

    def address_of(self, row: int, column: int, channel: int) -> int:
        return self.address + self.row_offset(row) + self.column_offset(column, channel)
