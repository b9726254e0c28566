"""Buses on which the driver reads and writes a design's registers. See sim/registers.h and sim/axi_host.h."""

import copy
import math
import numbers
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from byoc.backend import parameter
from byoc.errors import TargetError
from byoc.rtl.buses.binding import Binding, BoundDriver, Bus
from byoc.rtl.running.driver import UnknownName
from byoc.rtl.running.native import Action, DriverStep
from byoc.rtl.running.packing import Word
from byoc.rtl.running.script import Extents, shape_of


def bind_axi(binding: Binding, *, is_slave: bool, is_full: bool) -> None:
    """Claim the ports of AXI4 or AXI4-Lite. A design may have only the channels to read, or to write."""
    other_way = "rtl.AxiMemory" if is_slave else "rtl.Axi or rtl.AxiLite"
    binding.require_direction("awvalid arvalid", is_slave, f"bind it with {other_way}")
    if binding.find("awvalid", is_slave):
        binding.find_all(is_slave, "awaddr wvalid wdata", "wstrb bready awprot")
        binding.find_all(not is_slave, "awready wready bvalid", "bresp")
    if binding.find("arvalid", is_slave):
        binding.find_all(is_slave, "araddr", "rready arprot")
        binding.find_all(not is_slave, "arready rvalid rdata", "rresp")
    if not binding.roles:
        raise binding.lacks("awvalid" if is_slave else "arvalid")
    if is_full:
        sidebands = ("id", "len", "size", "burst", "lock", "cache", "qos", "region", "user")
        binding.find_all(is_slave, "", " ".join(f"aw{name} ar{name}" for name in sidebands) + " wlast wuser")
        binding.find_all(not is_slave, "", "bid rid rlast buser ruser")
    binding.set_count("awvalid" if "awvalid" in binding.roles else "arvalid")
    binding.set_word("rdata", "wdata", whole_bytes=True)


@dataclass(frozen=True, kw_only=True)
class AxiLite(Bus):
    """Registers behind an AXI4-Lite slave. The host rests `latency` cycles before each access."""

    latency: int = parameter(0, minimum=0)
    bytes_per_cycle: float | None = parameter(None, minimum=0.001)

    def bind(self, binding: Binding) -> None:
        rate = self.bytes_per_cycle or 0
        binding.use("axi_host", Registers, latency=self.latency, bytes_per_cycle=rate, burst_beats=1)
        bind_axi(binding, is_slave=True, is_full=False)


@dataclass(frozen=True, kw_only=True)
class Axi(AxiLite):
    """Registers or a memory behind a full AXI4 slave. The host rests `latency` cycles before each burst."""

    burst_beats: int = parameter(256, minimum=1, maximum=256)
    """The longest burst that the host makes."""

    def bind(self, binding: Binding) -> None:
        settings = {"latency": self.latency, "bytes_per_cycle": self.bytes_per_cycle or 0}
        binding.use("axi_host", Registers, burst_beats=self.burst_beats, **settings)
        bind_axi(binding, is_slave=True, is_full=True)


@dataclass(frozen=True, kw_only=True)
class Apb(Bus):
    """Registers behind an APB slave. The host rests `latency` cycles before each access."""

    latency: int = parameter(0, minimum=0)

    def bind(self, binding: Binding) -> None:
        binding.find_all(True, "psel|pselx penable pwrite paddr pwdata", "pstrb pprot")
        binding.find_all(False, "prdata", "pready pslverr")
        binding.use("apb", Registers, latency=self.latency)
        binding.set_word("pwdata", "prdata", whole_bytes=True)


class Registers(BoundDriver):
    _KIND = "a register bus"
    _leads = True
    _part = 0

    def __getattr__(self, name: str) -> Any:
        if name in ("map", "allocate"):
            raise UnknownName(
                f"the direction of {self.name} is wrong: {self._binding.ports.top} is the slave on this "
                f"bus, so there is no memory to {name} a buffer in; use write and read"
            )
        return super().__getattr__(name)

    def __getitem__(self, index: int) -> "Registers":
        """One of several slaves whose signals are packed into vectors. The bus itself is the first."""
        if not 0 <= operator.index(index) < self._binding.count:
            raise TargetError(f"the ports of {self.name} are 0 to {self._binding.count - 1}, not {index}")
        part = copy.copy(self)
        part._part = int(index)
        return part

    def write(
        self, address: int, values: ArrayLike, *, step: int | None = None, bits: int | None = None
    ) -> None:
        """Write a word, or an array to one word after another. With `step=0`, all go to one address."""
        rows, layout = self._script.rows(values, self._word(bits))
        words = layout.words(math.prod(rows.shape[1:]))
        self._script.write(self._access(Action.WRITE, address, step, words), rows, layout)

    def read(
        self,
        address: int,
        shape: Extents | None = None,
        dtype: DTypeLike | None = None,
        *,
        step: int | None = None,
        bits: int | None = None,
    ) -> Any:
        """Read a word as an unsigned number, or an array from one word after another."""
        word, count = self._word(bits), math.prod(shape_of(shape))
        words = word.layout(dtype or np.uint64).words(count) if dtype or word.bits else count
        return self._script.read(self._access(Action.READ, address, step, words), word, shape, dtype)

    def wait(self, address: int, mask: int, value: int | None = None) -> None:
        """Poll a register until the bits of `mask` equal `value`; by default, until all are set."""
        step = self._access(Action.WAIT, address, 0, 1)
        self._wait(step, mask, mask if value is None else value, self._binding.word_bits)

    def _word_step(self, words: int) -> int:
        """From one word's address to the next."""
        unit = self._binding.settings.get("address_unit", 1)
        if not unit and words > 1:
            raise self._binding.unknown_addresses()
        return int(self._binding.settings["word_bytes"] // (unit or 1))

    def _word(self, bits: int | None) -> Word:
        return Word(self.name, self._binding.word_bits, bits or getattr(self._binding.bus, "bits", None))

    def _access(self, action: Action, address: int, step: int | None, words: int) -> DriverStep:
        roles, writing = self._binding.roles, action == Action.WRITE
        order = ("awaddr", "waddr", "paddr", "addr") if writing else ("araddr", "paddr", "addr", "waddr")
        if (data := "wdata" if writing else "rdata") not in roles and f"p{data}" not in roles:
            raise self._binding.lacks(data)
        role = next((role for role in order if role in roles), None)
        bits, port = (self._binding.bits(role), roles[role].name) if role else (0, f"{self.name}'s address")
        step = self._word_step(words) if step is None else operator.index(step)
        if not isinstance(address, numbers.Integral):
            raise TargetError(f"an address on {self.name} is a whole number, not {address!r}")
        for each in (address, address + max(words - 1, 0) * step):
            if not 0 <= each < 1 << bits:
                raise TargetError(f"the address {each:#x} does not fit the {bits} bits of {port}")
        return DriverStep(action, self._index, address, step % 2**64, period=self._part)
