"""What a driver calls on the memory behind a design's AXI master or SRAM port."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from byoc.errors import TargetError
from byoc.ir import Array
from byoc.rtl.buses import Binding
from byoc.rtl.drivers import Driver
from byoc.rtl.native import Action, Step
from byoc.rtl.script import Script, Shape, Word

JUNK = 0xA5
"""As `kJunk` in sim/bus.h."""
_PAGE = 4096


class Buffer:
    """An array within the design's reach. `address` is in bytes on AXI, and in words on an SRAM port."""

    def __init__(
        self,
        memory: "Memory",
        name: str,
        start: int,
        data: Array,
        word: Word,
        shape: tuple[int, ...],
        dtype: np.dtype,
    ) -> None:
        self._memory, self._data, self._word = memory, data, word
        self.name, self.shape, self.dtype = name, shape, dtype
        self.span = range(start, start + data.nbytes)
        """Its byte addresses."""
        self.address = start // memory._unit

    @property
    def array(self) -> Array:
        """What it holds now. Unless its elements are packed, this view follows the design's writes."""
        layout = self._word.layout(self.dtype)
        return layout.unpack(self._data[None], math.prod(self.shape)).reshape(self.shape)

    def read(self) -> Any:
        """A copy of what it holds. Unlike `array`, this can be part of a repeat block."""
        return self._memory._script.read(
            self._step(Action.READ), self._word, self.shape, self.dtype, exact=True
        )

    def write(self, values: ArrayLike) -> None:
        """Replace its first elements. No clock cycle passes."""
        script = self._memory._script
        rows, layout = script.rows(values, self._word)
        count = math.prod(rows.shape[1:])
        if rows.dtype != self.dtype or count > math.prod(self.shape) or not self._data.flags.writeable:
            raise TargetError(
                f"{self.name} cannot take {count} of {rows.dtype}: it must come from allocate, with "
                f"room and that type"
            )
        if count:
            script.write(self._step(Action.WRITE)._replace(size=layout.nbytes(count)), values, self._word)

    def release(self) -> None:
        """Put it out of the design's reach. A layer's buffers are released when it ends."""
        self._memory._release(self)

    def _step(self, action: Action) -> Step:
        if self not in self._memory._buffers:
            raise TargetError(f"{self.name} has been released")
        return Step(action, self._memory._index, self.span.start)


class Memory(Driver):
    _KIND = "a memory"

    def __init__(self, script: Script, index: int, binding: Binding, buffers: list[Buffer]) -> None:
        super().__init__(script, index, binding)
        self._buffers = buffers
        self._is_sram = binding.model == "sram"
        self._word_bytes = int(binding.settings["word_bytes"])
        self._unit = self._word_bytes if self._is_sram else 1
        widths = [port.bits for role, port in binding.roles.items() if role.endswith("addr")]
        self._limit = self._unit << min(*widths, 48)

    def map(self, array: ArrayLike, *, name: str = "an input buffer", address: int | None = None) -> Buffer:
        """Let the design read an array. A contiguous one is not copied."""
        array = np.asarray(array)
        word = self._word(array.dtype)
        layout = word.layout(array.dtype)
        data = self._script.pack(layout, array, array.reshape(1, array.size), whole_words=False)[0]
        data.flags.writeable = False
        return self._place(name, address, data, word, array.shape, array.dtype)

    def allocate(
        self, shape: Shape, dtype: DTypeLike, *, name: str = "an output buffer", address: int | None = None
    ) -> Buffer:
        """Room for the design to write and read. It starts full of junk."""
        extents, word = tuple(np.atleast_1d(shape).astype(int).tolist()), self._word(np.dtype(dtype))
        layout, count = word.layout(dtype), math.prod(extents)
        size = layout.nbytes(count) if layout.is_direct else layout.words(count) * layout.word_bytes
        return self._place(name, address, np.full(size, JUNK, np.uint8), word, extents, np.dtype(dtype))

    def _word(self, dtype: np.dtype) -> Word:
        if not self._is_sram:
            return Word(self.name, dtype.itemsize * 8)
        return Word(self.name, self._binding.word_bits, getattr(self._binding.bus, "bits", None))

    def _place(
        self, name: str, address: int | None, data: Array, word: Word, shape: tuple[int, ...], dtype: np.dtype
    ) -> Buffer:
        self._script.require_now("making a buffer")
        start = self._free_address(data.nbytes) if address is None else int(address) * self._unit
        if not 0 <= start <= self._limit - data.nbytes:
            raise TargetError(
                f"{name} of {data.nbytes:,} bytes does not fit at {start // self._unit:#x} of {self.name}, "
                f"whose addresses reach {self._limit:,} bytes"
            )
        buffer = Buffer(self, name, start, data, word, shape, dtype)
        for other in self._buffers:
            if max(start, other.span.start) < min(buffer.span.stop, other.span.stop):
                raise TargetError(f"{name} at {buffer.address:#x} overlaps {other.name} in {self.name}")
        if data.nbytes:
            self._script.simulation.map(self._index, name, start, data, data.flags.writeable)
        self._buffers.append(buffer)
        return buffer

    def _free_address(self, size: int) -> int:
        """On AXI, a page of nothing comes before each buffer, so that an overrun is caught."""
        end = max((buffer.span.stop for buffer in self._buffers), default=0)
        aligned = -(-end // _PAGE) * _PAGE + _PAGE
        if self._is_sram or aligned + size > self._limit:
            return -(-end // self._word_bytes) * self._word_bytes
        return aligned

    def _release(self, buffer: Buffer) -> None:
        self._script.require_now("releasing a buffer")
        if buffer in self._buffers:
            self._buffers.remove(buffer)
            if buffer.span:
                self._script.simulation.unmap(self._index, buffer.span.start)
