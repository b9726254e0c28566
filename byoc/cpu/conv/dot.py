"""The dot-product steps: the only generated code that knows the instruction set.

In each step, every lane of a vector of sums gains the products of one word of data and one word of
weights. A word holds `depth` numbers.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from byoc.cpu.emit import mathlib
from byoc.cpu.emit.expr import Expr, deal, invoke, unify, varying
from byoc.cpu.machine import Machine
from byoc.ir import float32, int8, int16, int32, int64, uint8


@dataclass(frozen=True)
class Dot:
    name: str
    data: np.dtype
    weights: np.dtype
    sums: np.dtype
    depth: int
    cycles: float
    """About what one step costs at best."""
    spare_registers: int
    """Beside the sums and weights. With none to spare at all, LLVM keeps a sum in memory."""
    instruction: str = ""
    """An intrinsic that does the whole step, or for `pairs` the multiplies."""
    pairs: bool = False
    chain: int = 1
    """How many steps add up in 16 bits before they reach the sums. `packing` makes that exact."""
    byte_weights: bool = False
    """Keep the weights as bytes and widen them at each use, for layers that wait on memory."""
    fused: bool = True
    """Whether a float product may be added before it is rounded."""
    fold: int = 1
    """How many neighbouring lanes share a channel. Each of them takes a part of the word."""
    flips: bool = False
    """Whether a word may read a flipped copy of the data, as `byoc.cpu.conv.matching` explains."""

    def folded(self, fold: int) -> "Dot":
        """The same instruction on fewer channels and longer words, for channels that leave lanes idle."""
        return replace(self, name=f"{self.name}/{fold}", depth=self.depth * fold, fold=fold)

    @property
    def stored(self) -> np.dtype:
        return int8 if self.byte_weights else self.weights

    @functools.cached_property
    def sums_in_16_bits(self) -> bool:
        return self.pairs and self.data == uint8

    @functools.cached_property
    def is_matched(self) -> bool:
        """Whether the words of a chain are chosen to suit each other."""
        return self.sums_in_16_bits and self.chain == 2

    def lanes(self, machine: Machine) -> int:
        """The channels in a vector of sums."""
        return machine.isa.vector_bytes // self.sums.itemsize // self.fold

    def registers(self, pixels: int, vectors: int) -> int:
        """How many a tile needs. One pixel uses each weight once, and so holds none."""
        weights = self.chain * (vectors if pixels > 1 else 1)
        words = (self.chain - 1 if vectors > 1 else 0) + (1 if self.is_matched else 0)
        return pixels * vectors + weights + self.spare_registers + words

    def entry_cycles(self, pixels: int, vectors: int) -> float:
        """About what `chain` steps of a tile take: their arithmetic, their loads, or the wait for a sum."""
        arithmetic, loads = vectors * (pixels * self.cycles + 0.3 * self.byte_weights), pixels + vectors
        overhead = 0.04 * loads + 0.5 * self.sums_in_16_bits
        return self.chain * (max(arithmetic, loads / 2, 1 if self.pairs else 4.6) + overhead) + 0.4

    def convert(self, data: Expr, offset: int) -> Expr:
        data = data.cast(self.data)
        return data - varying(offset, data) if offset else data

    def spread(self, word: Expr, lanes: int) -> Expr:
        """One word of data for every lane."""
        if word.lanes == 1 or word.lanes * self.data.itemsize > 8:
            return word.repeat(lanes).spread(lanes * self.depth)
        return word.bits_as(f"u{word.lanes * self.data.itemsize}").spread(lanes).bits_as(self.data)

    def step(self, sums: Expr, operands: Sequence[tuple[Expr, Expr]]) -> Expr:
        """Take `chain` steps, each on a pair of data and weights."""
        if self.sums_in_16_bits:
            first, *rest = (invoke(self.instruction, int16, 2 * sums.lanes, *pair) for pair in operands)
            partial = sum(rest, first)
            return sums + invoke(_WORD_PAIRS[sums.lanes], int32, sums.lanes, partial, unify(partial, 1)[1])
        if self is PAIRED:
            (a, x), (b, y), last = operands
            return mathlib.multiply_add(*last, mathlib.multiply_add(a + y, b + x, sums))
        ((data, weights),) = operands
        if self.pairs:
            return sums + invoke(self.instruction, int32, sums.lanes, data, weights)
        if self.instruction:
            words = [each.bits_as(int32) if "x86" in self.instruction else each for each in (data, weights)]
            return invoke(self.instruction, int32, sums.lanes, sums, *words)
        if self.sums == float32:
            return mathlib.multiply_add(data, weights, sums) if self.fused else sums + data * weights
        products = data.cast(self.sums) * weights.cast(self.sums)
        return sum(deal(products, self.depth // self.fold), sums)


_WORD_PAIRS = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}
_BYTE_PAIRS = {8: "llvm.x86.avx2.pmadd.ub.sw", 16: "llvm.x86.avx512.pmaddubs.w.512"}

FLOAT = Dot("float", float32, float32, float32, 1, 0.5, 2)
PAIRED = Dot("paired", float32, float32, float32, 1, 0.36, 4, chain=3)
PORTABLE = Dot("portable", int16, int16, int32, 1, 0.6, 3)
WIDE = Dot("wide", int32, int32, int64, 1, 0.6, 3)


def _without_vnni(lanes: int) -> list[Dot]:
    words = Dot("words", int16, int16, int32, 2, 0.61, 2, _WORD_PAIRS[lanes], pairs=True)
    chains = [
        Dot(f"bytes*{chain}", uint8, int8, int32, 4, cycles, 3, _BYTE_PAIRS[lanes], pairs=True, chain=chain)
        for chain, cycles in ((1, 1.02), (2, 0.78), (4, 0.73))
    ]
    flipped = replace(chains[1], name="flipped bytes*2", flips=True)
    return [words, replace(words, name="short words", byte_weights=True), *chains, flipped]


def _with_vnni(bits: int) -> list[Dot]:
    return [
        Dot("words", int16, int16, int32, 2, 0.5, 2, f"llvm.x86.avx512.vpdpwssd.{bits}"),
        Dot("bytes", uint8, int8, int32, 4, 0.5, 2, f"llvm.x86.avx512.vpdpbusd.{bits}"),
    ]


_BYTE_DOTS = {
    "avx512-vnni": _with_vnni(512),
    "avx512": _without_vnni(16),
    "avx-vnni": _with_vnni(256),
    "avx2": _without_vnni(8),
    "neon-dot": [PORTABLE, Dot("bytes", int8, int8, int32, 4, 0.5, 2, "llvm.aarch64.neon.sdot.v4i32.v16i8")],
}


def dots(machine: Machine, data: np.dtype, constant_weights: bool = True) -> list[Dot]:
    """The steps that can multiply this data. The first takes any weights whole."""
    if data in (float32, int16):
        return [FLOAT if data == float32 else WIDE]
    choices = _BYTE_DOTS.get(machine.isa.name, [PORTABLE])[: None if constant_weights else 1]
    if machine.emulated:
        return [replace(dot, instruction="", pairs=False) for dot in choices if dot.chain == 1]
    return choices
