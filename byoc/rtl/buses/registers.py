"""Buses on which the driver reads and writes a design's registers. Their models are in sim/registers.h."""

import math
import operator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from byoc.errors import TargetError
from byoc.rtl.buses.binding import Binding, BoundDriver, Bus
from byoc.rtl.running.native import Action, DriverStep
from byoc.rtl.running.script import Extents, Word


@dataclass(frozen=True, kw_only=True)
class AxiLite(Bus):
    """Registers behind an AXI4-Lite slave. The host rests `latency` cycles before each access."""

    latency: int = 0

    least: ClassVar = {"latency": 0}

    def bind(self, binding: Binding) -> None:
        binding.find_all(
            True, "awvalid awaddr wvalid wdata arvalid araddr", "wstrb bready rready awprot arprot"
        )
        binding.find_all(False, "awready wready bvalid arready rvalid rdata", "bresp rresp")
        binding.use("axi_lite", Registers, latency=self.latency)
        binding.set_word("wdata", "rdata", whole_bytes=True)


@dataclass(frozen=True, kw_only=True)
class Apb(Bus):
    """Registers behind an APB slave. The host rests `latency` cycles before each access."""

    latency: int = 0

    least: ClassVar = {"latency": 0}

    def bind(self, binding: Binding) -> None:
        binding.find_all(True, "psel|pselx penable pwrite paddr pwdata", "pstrb pprot")
        binding.find_all(False, "prdata", "pready pslverr")
        binding.use("apb", Registers, latency=self.latency)
        binding.set_word("pwdata", "prdata", whole_bytes=True)


class Registers(BoundDriver):
    _KIND = "a register bus"
    _leads = True

    def write(
        self, address: int, values: ArrayLike, *, step: int | None = None, bits: int | None = None
    ) -> None:
        """Write a word, or an array to one word after another. With `step=0`, all go to one address."""
        word = self._word(bits)
        self._script.write(self._access(Action.WRITE, address, step, self._count(values, word)), values, word)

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
        word, count = self._word(bits), 1 if shape is None else int(np.prod(shape))
        words = word.layout(dtype or np.uint64).words(count) if dtype or word.bits else count
        return self._script.read(self._access(Action.READ, address, step, words), word, shape, dtype)

    def wait(self, address: int, mask: int, value: int | None = None) -> None:
        """Poll a register until the bits of `mask` equal `value`; by default, until all are set."""
        self._access(Action.READ, address, 0, 1)
        self._wait(address, mask, mask if value is None else value, self._binding.word_bits)

    @property
    def _word_step(self) -> int:
        """From one word's address to the next."""
        return self._binding.word_bits // 8

    def _word(self, bits: int | None) -> Word:
        return Word(self.name, self._binding.word_bits, bits or getattr(self._binding.bus, "bits", None))

    def _count(self, values: ArrayLike, word: Word) -> int:
        rows, layout = self._script.rows(values, word)
        return layout.words(math.prod(rows.shape[1:]))

    def _access(self, action: Action, address: int, step: int | None, words: int) -> DriverStep:
        roles, writing = self._binding.roles, action == Action.WRITE
        order = ("awaddr", "waddr", "paddr", "addr") if writing else ("araddr", "paddr", "addr", "waddr")
        port = next(roles[role] for role in order if role in roles)
        step = self._word_step if step is None else operator.index(step)
        for each in (operator.index(address), address + max(words - 1, 0) * step):
            if not 0 <= each < 1 << port.bits:
                raise TargetError(f"the address {each:#x} does not fit the {port.bits} bits of {port.name}")
        return DriverStep(action, self._index, address, step % 2**64)


class SramRegisters(Registers):
    """A memory inside the design. It is addressed in words, and may lack a read port or a write port."""

    _word_step = 1

    def _access(self, action: Action, address: int, step: int | None, words: int) -> DriverStep:
        if (data := "wdata" if action == Action.WRITE else "rdata") not in self._binding.roles:
            raise self._binding.lacks(data)
        return super()._access(action, address, step, words)
