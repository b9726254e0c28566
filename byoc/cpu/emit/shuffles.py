"""Byte shuffles that LLVM does not find by itself: looking up a table, interleaving, and narrowing."""

from collections.abc import Sequence

import numpy as np

from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.expr import Expr, deal, interleave, intrinsic, invoke, join, split, varying, where
from byoc.ir import Array, int8, int16, int32, int64, uint8

_PICK_BYTES = "llvm.x86.avx512.vpermi2var.qi.512"  # From two vectors, with VBMI.
_FEWEST_SHUFFLED = 8  # Fewer bytes than this are looked up faster one by one.


def _x86_name(k: KernelBuilder, operation: str) -> str:
    """The intrinsic for an operation on whole vectors of AVX2 or AVX-512."""
    wide = k.machine.isa.vector_bytes == 64
    return f"llvm.x86.avx512.{operation}.512" if wide else f"llvm.x86.avx2.{operation}"


def _look_up_vector(k: KernelBuilder, table: Array, index: Expr) -> Expr:
    """One instruction picks from half of the table with VBMI, a quarter on Arm, or else 16 bytes."""
    lanes, features = index.lanes, k.machine.native_features

    def shuffle(name: str, *operands: Expr) -> Expr:
        return invoke(name, table.dtype, lanes, *operands)

    def vectors(entries: Array, size: int = lanes) -> list[Expr]:
        def load() -> list[Expr]:
            stored = k.constant(entries)
            return [stored.run([first], size).repeat(lanes // size) for first in range(0, stored.size, size)]

        return k.code.once((entries.dtype, entries.tobytes()), load)

    if "neon" in features:
        # An index past the end leaves the earlier result in place.
        parts, result = vectors(table), k.number(0, table.dtype).spread(lanes)
        for first in range(0, 16, 4):
            quarter = parts[first : first + 4]
            result = shuffle("llvm.aarch64.neon.tbx4.v16i8", result, *quarter, index - 16 * first)
        return result
    if k.machine.permutes_bytes:
        a, b, c, d = vectors(table)
        low, high = (shuffle(_PICK_BYTES, x, index, y) for x, y in ((a, b), (c, d)))
    else:
        # A negative index picks 0, so every part up to the right one is picked from. Each part is stored
        # as its difference from the part before, and the picks add up to the entry.
        name, within = _x86_name(k, "pshuf.b"), index & 127
        differences = np.diff(table.reshape(2, 8, 16), axis=1, prepend=table.dtype.type(0))
        parts = vectors(differences.ravel(), 16)
        halves = [shuffle(name, parts[first], within) for first in (0, 8)]
        for number in range(1, 8):
            moved = within - 16 * number
            # An activation's table is often flat for long, and there its differences add nothing.
            for half in np.flatnonzero(differences[:, number].any(1)):
                halves[half] += shuffle(name, parts[8 * half + number], moved)
        low, high = halves
    return where(index.bits_as(int8) < 0, high, low)


def shuffles_table(k: KernelBuilder, dtype: np.dtype) -> bool:
    """Whether shuffles beat loads for a table of this type. Each byte of an entry takes its own shuffles."""
    features = k.machine.native_features
    if dtype.itemsize > 1:
        return dtype.itemsize <= 4 and k.machine.permutes_bytes
    return dtype.kind != "b" and ("avx2" in features or "neon" in features)


def look_up(k: KernelBuilder, table: Array, index: Expr) -> Expr:
    """`table[index]`, where the index is a uint8 and the table has 256 entries."""
    lanes = k.machine.isa.vector_bytes
    if not shuffles_table(k, table.dtype) or index.lanes < _FEWEST_SHUFFLED:
        return k.constant(table)[index]
    if table.itemsize > 1:
        planes = np.ascontiguousarray(table).view(uint8).reshape(256, -1).T
        return interleave([look_up(k, plane, index) for plane in planes]).bits_as(table.dtype)
    if index.lanes < lanes:
        return look_up(k, table, index.repeat(lanes // index.lanes)).shuffle(range(index.lanes))
    return join([_look_up_vector(k, table, each) for each in split(index, lanes)])


def interleave_bytes(k: KernelBuilder, parts: Sequence[Expr]) -> Expr:
    """As `interleave`, for parts that fill whole vectors. With AVX-512, four take fewer shuffles."""
    lanes, dtype = k.machine.isa.vector_bytes, parts[0].dtype
    if len(parts) != 4 or "avx512bw" not in k.machine.native_features:
        return interleave(parts)

    def in_turn(size: int) -> Array:
        """The order that interleaves the quarters of so many elements."""
        return np.arange(size, dtype=uint8).reshape(4, -1).T.ravel()

    vectors = []
    for pieces in zip(*(split(part, min(part.lanes, lanes // 2)) for part in parts), strict=True):
        if k.machine.permutes_bytes and 2 * pieces[0].lanes == lanes:
            first, second, orders = join(pieces[:2]), join(pieces[2:]), k.constant(in_turn(2 * lanes))
            vectors += [
                invoke(_PICK_BYTES, dtype, lanes, first, orders.run([n], lanes), second) for n in (0, lanes)
            ]
            continue
        # Single bytes move cheaply only within 16 bytes. Groups of four cover the longer distances first.
        fours, order = join(pieces).bits_as(int32), k.constant(np.resize(in_turn(16), lanes)).run([0], lanes)
        for each in split(fours.shuffle(in_turn(fours.lanes).tolist()).bits_as(dtype), lanes):
            vectors.append(invoke(_x86_name(k, "pshuf.b"), dtype, lanes, each, order))
    return join(vectors)


def widen_pairs(k: KernelBuilder, first: Expr, second: Expr) -> Expr:
    """Two runs of 8 bytes, just loaded, interleaved as int16. For AVX2, which widens across halves slowly.

    Loading a run into both halves of a vector is free, and then one shuffle within the halves does the work.
    """
    both = first.bits_as(int64).spread(4).opaque().bits_as(int32)
    if second is not first:
        both = both.shuffle(
            [0, 1, 10, 11, 4, 5, 14, 15], second.bits_as(int64).spread(4).opaque().bits_as(int32)
        )
    is_signed = first.dtype == int8

    def load_picks() -> Expr:
        """A signed byte goes to the top of its word, and is shifted down. 255 picks a zero."""
        order = np.full((8, 2, 2), 255, uint8)
        order[..., int(is_signed)] = np.arange(16).reshape(2, 8).T
        return k.constant(order.ravel()).run([0], 32)

    picks = k.code.once(("pairs", is_signed), load_picks)
    words = invoke(_x86_name(k, "pshuf.b"), uint8, 32, both.bits_as(uint8), picks).bits_as(int16)
    return words >> 8 if is_signed else words


def pack_saturated(
    k: KernelBuilder, value: Expr, dtype: np.dtype, addend: int, high_halves: bool = False
) -> Expr | None:
    """An int32, or its high half, plus a small addend, clamped to a byte.

    None unless the processor can pack whole vectors.
    """
    lanes = k.machine.isa.vector_bytes
    to_words, to_bytes = _x86_name(k, "packssdw"), _x86_name(k, "packsswb" if dtype == int8 else "packuswb")
    narrows_to_bytes = value.dtype == int32 and dtype in (int8, uint8)
    if "avx2" not in k.machine.native_features or not narrows_to_bytes or value.lanes % lanes:
        return None

    def to_word_vector(pair: Expr) -> Expr:
        if high_halves:
            return deal(pair.bits_as(int16), 2)[1]
        return invoke(to_words, int16, lanes // 2, *split(pair, lanes // 4))

    def one_vector(part: Expr) -> Expr:
        words = [to_word_vector(pair) for pair in split(part, lanes // 2)]
        if addend:
            words = [intrinsic("sadd.sat", each, varying(addend, each)) for each in words]
        # Packing works within each 16 bytes, so it deals out in turn the vectors that it took.
        taken = 2 if high_halves else 4
        order = [n for first in range(taken) for n in range(first, taken * lanes // 16, taken)]
        return invoke(to_bytes, dtype, lanes, *words).bits_as(f"i{16 // taken}").shuffle(order).bits_as(dtype)

    return join([one_vector(each) for each in split(value, lanes)])
