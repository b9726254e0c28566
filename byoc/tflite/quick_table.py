"""A quicker way into the tables that a file has thousands of: tensors, operators, scales and buffers."""

import struct
from typing import Any

import numpy as np
from flatbuffers.table import Table

_SIGNED, _UNSIGNED, _SHORT = (struct.Struct(f"<{code}").unpack_from for code in "iIH")


class _QuickTable(Table):
    """The library's own methods find the table's layout anew, and check Python's types, for every member."""

    def __init__(self, table: Table) -> None:
        self.Bytes, self.Pos = table.Bytes, table.Pos
        self._layout = self.Pos - _SIGNED(self.Bytes, self.Pos)[0]
        if self._layout < 0:
            raise ValueError("a table's layout lies before the start of the file")
        self._layout_bytes = _SHORT(self.Bytes, self._layout)[0]

    def Offset(self, slot: int) -> int:
        return _SHORT(self.Bytes, self._layout + slot)[0] if slot < self._layout_bytes else 0

    def Get(self, flags: Any, position: int) -> Any:
        return flags.packer_type.unpack_from(self.Bytes, position)[0]

    def Indirect(self, position: int) -> int:
        return position + _UNSIGNED(self.Bytes, position)[0]

    def Vector(self, offset: int) -> int:
        return self.Indirect(self.Pos + offset) + 4

    def _extent(self, position: int) -> tuple[int, int]:
        """The length and the start of the vector that is referred to at a position."""
        position = self.Indirect(position)
        return _UNSIGNED(self.Bytes, position)[0], position + 4

    def String(self, position: int) -> bytes:
        length, start = self._extent(position)
        return self.Bytes[start : start + length]

    def GetVectorAsNumpy(self, flags: Any, offset: int) -> np.ndarray:
        return np.frombuffer(self.Bytes, flags.packer_type.format, *self._extent(self.Pos + offset))


def quickened(accessor: Any) -> Any:
    """The same object of the `tflite` package, which now reads its members about twice as fast."""
    accessor._tab = _QuickTable(accessor._tab)
    return accessor
