"""Gives each storage that crosses the bus its place, counted from one of the base registers."""

from collections.abc import Iterable
from typing import NamedTuple

from byoc.accelerators.npu.assembler import AccessLog
from byoc.accelerators.npu.boxes import round_up
from byoc.accelerators.npu.isa import BEAT_BYTES, Base
from byoc.accelerators.npu.layouts import ByteStorage
from byoc.errors import TargetError

_LOGGED_BLOCKS = 1024


class Allotment(NamedTuple):
    offset: int
    size: int
    log: AccessLog


class SystemMemory:
    def __init__(self) -> None:
        self.sizes = dict.fromkeys(Base, 0)
        self._constants: dict[bytes, int] = {}
        self._allotments: dict[ByteStorage, Allotment] = {}
        self._free: list[Allotment] = []

    @property
    def constants(self) -> bytes:
        return b"".join(data.ljust(round_up(len(data), BEAT_BYTES), b"\0") for data in self._constants)

    def constant(self, data: bytes) -> int:
        """The offset of some constant bytes. Equal ones are kept once."""
        if data not in self._constants:
            self._constants[data] = self._take(Base.CONSTANTS, len(data))
        return self._constants[data]

    def __getitem__(self, storage: ByteStorage) -> Allotment:
        if storage not in self._allotments:
            self._allotments[storage] = self._allot(storage)
        return self._allotments[storage]

    def release(self, storages: Iterable[ByteStorage]) -> None:
        """Let later storages have the workspace of these. They inherit its log, and so wait their turn."""
        for storage in storages:
            if storage.base is Base.WORKSPACE and storage in self._allotments:
                self._free.append(self._allotments.pop(storage))

    def _allot(self, storage: ByteStorage) -> Allotment:
        fitting = [
            each for each in self._free if each.size >= storage.size and storage.base is Base.WORKSPACE
        ]
        if fitting:
            smallest = min(fitting, key=lambda each: each.size)
            self._free.remove(smallest)
            return smallest
        offset = self.constant(storage.data) if storage.data else self._take(storage.base, storage.size)
        return Allotment(offset, storage.size, AccessLog(storage.size, storage.size // _LOGGED_BLOCKS + 1))

    def _take(self, base: Base, size: int) -> int:
        offset = self.sizes[base]
        self.sizes[base] += round_up(size, BEAT_BYTES)
        if sum(self.sizes.values()) > 2**32 - 2**28:
            raise TargetError(
                "target npu: this model needs more than its 4 GiB of addresses; use a smaller batch"
            )
        return offset
