"""Stable argsort, on keys that order as unsigned integers."""

import numpy as np

from byoc import ops
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.expr import Expr, where
from byoc.cpu.emit.registry import lowering
from byoc.cpu.emit.tensor import Tensor
from byoc.ir import Node, int32

_KEY = np.dtype(np.uint32)
_SIGN, _LAST = 0x8000_0000, 0xFFFF_FFFF
_LONGEST_RANKED_ROW = 128  # Beyond it, a radix sort's tables cost less than comparing all pairs.
_DIGITS, _BUCKETS = 4, 256


def _key(x: Expr, descending: bool) -> Expr:
    if x.dtype.kind == "f":
        bits = (x + 0.0).bits_as(int32)  # The sum makes -0 equal to 0.
        key = (bits ^ (bits >> 31)).bits_as(_KEY) | (~bits).bits_as(_KEY) & _SIGN
    else:
        key = x.cast(int32).bits_as(_KEY) ^ _SIGN
    return where(x != x, _LAST, key ^ _LAST if descending else key)


def _sort_by_rank(k: KernelBuilder, order: Tensor, keys: Tensor) -> None:
    """An entry's place is the number of entries that come before it."""
    with k.loop(keys.size) as entry:
        own, position = keys[entry], entry.cast(int32)

        def precedes(other: Expr) -> Expr:
            return ((keys[other] < own) | ((keys[other] == own) & (other.cast(int32) < position))).cast(int32)

        order[k.reduce_vectors(keys.size, precedes, lanes=k.lanes(_KEY) // 2)] = position


def _sort_by_digits(k: KernelBuilder, order: Tensor, keys: Tensor) -> None:
    """One stable pass for each byte of the keys, the lowest first. An entry is its key above its index."""
    starts = k.scratch([_DIGITS, _BUCKETS], int32)
    entries = [k.scratch(keys.shape, np.uint64) for _ in range(2)]
    k.copy(starts, 0)
    with k.loop(keys.size) as at:
        key = keys[at]
        entries[0][at] = key.cast(np.uint64) << 32 | at.cast(np.uint64)
        for digit in range(_DIGITS):
            starts[digit, key >> 8 * digit & 0xFF] += 1
    totals = [k.variable(0, int32) for _ in range(_DIGITS)]
    with k.loop(_BUCKETS) as bucket:
        for digit, total in enumerate(totals):
            starts[digit, bucket], total.value = total.value, total.value + starts[digit, bucket]
    for digit in range(_DIGITS):
        with k.loop(keys.size) as at:
            entry = entries[digit % 2][at]
            bucket = entry >> 32 + 8 * digit & 0xFF
            place = starts[digit, bucket]
            starts[digit, bucket] = place + 1
            (order if digit == _DIGITS - 1 else entries[1 - digit % 2])[place] = entry


@lowering(ops.argsort)
def argsort(
    k: KernelBuilder, node: Node, out: Tensor, data: Tensor, valid_count: Tensor | None = None
) -> None:
    out, data = (each.view(lambda array: np.moveaxis(array, node.attrs["axis"], -1)) for each in (out, data))
    length = data.shape[-1]
    with k.parallel(data.shape[:-1] or [1]) as index:
        row = index[: data.ndim - 1]
        keys = k.scratch([length], _KEY)
        with k.vectors(length, k.lanes(_KEY)) as at:
            key = _key(data[*row, at], node.attrs["descending"])
            keys[at] = key if valid_count is None else where(at.cast(int32) < valid_count[row], key, _LAST)
        (_sort_by_rank if length <= _LONGEST_RANKED_ROW else _sort_by_digits)(k, out.at(*row), keys)
