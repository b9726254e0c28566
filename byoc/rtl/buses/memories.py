"""Memories that hold the driver's buffers. Their models are in sim/axi_memory.h and sim/sram.h."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from byoc.backend import parameter
from byoc.errors import TargetError
from byoc.ir import Array
from byoc.rtl.buses.binding import Binding, BoundDriver, Bus
from byoc.rtl.buses.registers import Registers, bind_axi
from byoc.rtl.running.native import Action, DriverStep
from byoc.rtl.running.packing import Word, wanted_bits
from byoc.rtl.running.script import Extents, Script, shape_of

JUNK = 0xA5
"""As `kJunk` in sim/bench.h."""
_PAGE = 4096
_NOT_FOR_THE_MODEL = ("prefix", "ports", "clock", "shares")


@dataclass(frozen=True, kw_only=True)
class AxiMemory(Bus):
    """DRAM behind the design's AXI4 or AXI4-Lite master. The defaults are Vela's for Ethos-U65."""

    bytes_per_cycle: float = parameter(12, minimum=0.001)
    """For reads and writes together, charged in whole beats."""
    read_latency: int = parameter(500, minimum=1)
    write_latency: int = parameter(250, minimum=1)
    burst_bytes: int = parameter(128, minimum=1)
    """How much unused bandwidth can be saved up."""
    outstanding: int = parameter(64, minimum=1)
    """Bursts in flight, each way."""
    read_bytes_in_flight: int = parameter(0, minimum=0)
    """The most bytes of reads that are asked for and not yet answered, or 0 for no such limit."""
    bus_errors: bool = False
    """Answer an access outside the buffers with DECERR, where by default it raises."""
    shares: str | None = None
    """Another memory bus, whose buffers this one reaches too, and whose bandwidth it shares."""

    @property
    def assumptions(self) -> dict[str, float]:
        limit = {"read_bytes_in_flight": self.read_bytes_in_flight} if self.read_bytes_in_flight else {}
        return super().assumptions | limit

    def bind(self, binding: Binding) -> None:
        settings = {name: value for name, value in vars(self).items() if name not in _NOT_FOR_THE_MODEL}
        binding.use("axi_memory", Memory, **settings)
        bind_axi(binding, is_slave=False, is_full=True)


@dataclass(frozen=True, kw_only=True)
class Sram(Bus):
    """A synchronous SRAM port, addressed in words, whose read data comes `latency` cycles later.

    If the design drives the address, the memory is outside it and holds the driver's buffers. If
    the address is an input, the memory is the design's, and the driver reads and writes it.
    """

    latency: int = parameter(1, minimum=1)
    bits: int | None = parameter(None, minimum=1)
    """The width of one element, where that is not the width of the array's type."""
    active_low: bool = False
    """Whether the enable signals are active low."""
    shares: str | None = None
    """Another memory bus, whose buffers this one reaches too."""

    def bind(self, binding: Binding) -> None:
        address = binding.find("addr|address|address0|raddr|rd_addr|a")
        inward = (address or binding.need("waddr|wr_addr")).is_input
        if address:
            binding.find("waddr|wr_addr", inward)
        low = "|cen|csb|csn|ceb|cs_n|ce_n|en_n" if self.active_low else ""
        binding.find_all(inward, "", f"en|enable|ce|ce0|cs|req{low} re|ren|rd_en")
        binding.find_all(inward, "", "we|we0|wen|wr_en|write|web|we_n")
        binding.find_all(inward, "", "wdata|wr_data|din|d|d0|data be|wstrb|wmask|byteenable")
        binding.find("rdata|rd_data|dout|q|q0|data", not inward)
        if "wdata" in binding.roles and binding.is_spelled("we", "we_n") and not self.active_low:
            raise TargetError(
                f"{binding.roles['we'].name} is active low; give {binding.name} active_low=True"
            )
        # HLS numbers the two ports of an array's memory.
        if not inward and binding.find("addr1|address1", False):
            binding.find_all(False, "", "en1|ce1 we1 wdata1|d1")
            binding.find("rdata1|q1", True)
        model, driver = ("sram_port", Registers) if inward else ("sram", Memory)
        binding.use(model, driver, latency=self.latency, active_low=self.active_low)
        binding.set_word("rdata", "wdata", "rdata1", "wdata1")
        binding.settings["address_unit"] = binding.settings["word_bytes"]
        for number in ("", "1"):
            enables, has = binding.roles.get(f"we{number}"), binding.roles.keys()
            if enables and enables.bits not in (1, binding.settings["word_bytes"]):
                raise TargetError(f"{enables.name} must have one bit, or one for each byte of a word")
            if (
                not enables
                and f"wdata{number}" in has
                and (f"rdata{number}" in has or f"en{number}" not in has)
            ):
                raise binding.lacks(f"we{number}")


class Buffer:
    """An array within the design's reach. `address` is in bytes, but in words on an SRAM port."""

    def __init__(
        self, memory: "Memory", name: str, start: int, data: Array, like: Array, lasting: bool
    ) -> None:
        """`data` is the bytes that the design sees. The buffer takes the shape and type of `like`."""
        self._memory, self._data, self._word = memory, data, memory._word(like.dtype)
        self.name, self.shape, self.dtype = name, like.shape, like.dtype
        self.span = range(start, start + data.nbytes)
        """The addresses of the buffer's bytes."""
        self.address = start // memory._unit
        self.lasting = lasting

    @property
    def array(self) -> Array:
        """The buffer's contents. Unless its elements are packed, this view follows the design's writes."""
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
        if not self._data.flags.writeable:
            raise TargetError(f"{self.name} is read-only, since it came from map; make it with allocate")
        if rows.dtype != self.dtype or count > math.prod(self.shape):
            given = "a single number" if np.ndim(values) == 0 else f"{count} of {rows.dtype}"
            raise TargetError(
                f"{self.name} takes an array of up to {math.prod(self.shape)} of {self.dtype}, not {given}"
            )
        if count:
            script.write(self._step(Action.WRITE)._replace(size=layout.nbytes(count)), rows, layout)

    def wait(self, value: int, *, index: int = 0, mask: int = -1) -> None:
        """Run until the bits of `mask` in one element equal `value`. `index` counts elements in order."""
        layout, count = self._word.layout(self.dtype), math.prod(self.shape)
        if not -count <= operator.index(index) < count:
            raise TargetError(f"{self.name} has {count} elements, so there is no element {index} to wait on")
        word, place = divmod(index % count, layout.per_word)
        offset, shift = divmod(place * layout.bits, 8)
        if self.dtype.kind not in "iub" or shift + layout.bits > 64:
            raise TargetError(f"a wait needs whole numbers of up to 64 bits, unlike those of {self.name}")
        mask, wanted = wanted_bits(mask, value, layout.bits, self.name)
        step = self._step(Action.WAIT)._replace(mask=mask << shift, value=wanted << shift)
        address = step.address + word * layout.word_bytes + offset
        self._memory._script.take(step._replace(address=address, size=-(-(shift + layout.bits) // 8)))

    def release(self) -> None:
        """Put it out of the design's reach. A layer's buffers are released when it ends, unless lasting."""
        self._memory._script.require_now("releasing a buffer")
        self._memory._remove(self, self._memory._script.simulation.unmap)

    def _step(self, action: Action) -> DriverStep:
        if self not in self._memory._buffers:
            raise TargetError(f"{self.name} has been released")
        return DriverStep(action, self._memory._index, self.span.start)


class Memory(BoundDriver):
    _KIND = "a memory"
    _finishes = 2

    def __init__(self, script: Script, index: int, binding: Binding) -> None:
        super().__init__(script, index, binding)
        self._buffers: list[Buffer] = []
        self._retired: list[Buffer] = []
        """The buffers of layers that have ended. The design may read them until a new one is made."""
        self._in_words = isinstance(binding.bus, Sram)
        """Whether addresses count words rather than bytes."""
        self._word_bytes = int(binding.settings["word_bytes"])
        self._unit = self._word_bytes if self._in_words else 1
        widths = [binding.bits(role) for role in binding.roles if role.endswith("addr")]
        self._limit = int(binding.settings.get("address_unit", 1)) << min(*widths, 48)

    def map(
        self, array: ArrayLike, *, name: str | None = None, address: int | None = None, lasting: bool = False
    ) -> Buffer:
        """Let the design read an array. A contiguous one is not copied.

        A `lasting` buffer stays when its layer ends, and the same call in a later layer finds it by its name.
        """
        array = np.asarray(array)
        if lasting and (found := self._find_lasting(name, address, array, writable=False)):
            return found
        layout = self._word(array.dtype).layout(array.dtype)
        data = self._script.pack(layout, array, array.reshape(1, array.size), whole_words=False)[0]
        data.flags.writeable = False
        return self._place(name or "an input buffer", address, data, array, lasting)

    def allocate(
        self,
        shape: Extents,
        dtype: DTypeLike,
        *,
        name: str | None = None,
        address: int | None = None,
        lasting: bool = False,
    ) -> Buffer:
        """Make a buffer that the design may write too. It starts full of junk. See `map` for `lasting`."""
        like = np.broadcast_to(np.zeros((), dtype), shape_of(shape))
        if lasting and (found := self._find_lasting(name, address, like, writable=True)):
            return found
        layout = self._word(like.dtype).layout(like.dtype)
        size = layout.nbytes(like.size) if layout.is_direct else layout.words(like.size) * layout.word_bytes
        return self._place(name or "an output buffer", address, np.full(size, JUNK, np.uint8), like, lasting)

    def _find_lasting(
        self, name: str | None, address: int | None, like: Array, writable: bool
    ) -> Buffer | None:
        """The buffer that an earlier call like this one made."""
        if not name:
            raise TargetError("a lasting buffer needs a name=, by which later layers find it")
        found = next((each for each in self._buffers if each.lasting and each.name == name), None)
        if found and not (
            (found.shape, found.dtype, found._data.flags.writeable) == (like.shape, like.dtype, writable)
            and address in (None, found.address)
            and (writable or np.array_equal(found.array, like))
        ):
            raise TargetError(
                f"{self.name} already has a lasting buffer {name}, with another shape, type, address or "
                f"contents; release that one first, or give this one another name"
            )
        return found

    def _share(self, owner: "Memory") -> None:
        self._buffers, self._retired = owner._buffers, owner._retired

    def _begin_layer(self) -> None:
        self._older = list(self._buffers)

    def _end_layer(self) -> None:
        for buffer in [each for each in self._buffers if not each.lasting and each not in self._older]:
            self._remove(buffer, self._script.simulation.retire)
            self._retired.append(buffer)

    def _word(self, dtype: np.dtype) -> Word:
        if not self._in_words:
            return Word(self.name, dtype.itemsize * 8)
        return Word(self.name, self._binding.word_bits, getattr(self._binding.bus, "bits", None))

    def _place(self, name: str, address: int | None, data: Array, like: Array, lasting: bool) -> Buffer:
        self._script.require_now("making a buffer")
        start = self._free_address(data.nbytes) if address is None else int(address) * self._unit
        if not 0 <= start <= self._limit - data.nbytes:
            raise TargetError(
                f"{name} of {data.nbytes:,} bytes does not fit at {start // self._unit:#x} of {self.name}, "
                f"whose addresses reach {self._limit:,} bytes"
            )
        buffer = Buffer(self, name, start, data, like, lasting)
        for other in self._buffers:
            if max(start, other.span.start) < min(buffer.span.stop, other.span.stop):
                raise TargetError(f"{name} at {buffer.address:#x} overlaps {other.name} in {self.name}")
        if data.nbytes:
            self._script.simulation.map(self._index, name, start, data, data.flags.writeable)
            self._retired.clear()
        self._buffers.append(buffer)
        return buffer

    def _free_address(self, size: int) -> int:
        """Except on an SRAM port, an empty page comes before each buffer, so that an overrun is caught."""
        end = max((buffer.span.stop for buffer in self._buffers), default=0)
        aligned = -(-end // _PAGE) * _PAGE + _PAGE
        if self._in_words or aligned + size > self._limit:
            return -(-end // self._word_bytes) * self._word_bytes
        return aligned

    def _remove(self, buffer: Buffer, tell_harness: Callable[[int, int], None]) -> None:
        if buffer in self._buffers:
            self._buffers.remove(buffer)
            if buffer.span:
                tell_harness(self._index, buffer.span.start)
