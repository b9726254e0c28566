"""Bit planes, and their dot products by population count."""

import numpy as np

from byoc import ops
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.expr import Expr, intrinsic
from byoc.cpu.emit.registry import lowering
from byoc.cpu.emit.tensor import Tensor
from byoc.cpu.lowerings.rearrange import copy_transposed
from byoc.ir import Node, int32, int64, uint8
from byoc.ops.matrix import WORD_BITS

_LOW_BITS = 0x0101_0101_0101_0101
_TO_TOP_BYTE = 0x0102_0408_1020_4080  # A product with this moves the low bit of byte i to bit 56 + i.


@lowering(ops.pack_bits)
def pack_bits(k: KernelBuilder, node: Node, out: Tensor, data: Tensor) -> None:
    length, (bits, words) = data.shape[-1], out.shape[-2:]
    rows = data.reshape(data.size // length, length)
    if length % WORD_BITS:
        filled = k.scratch([rows.shape[0], words * WORD_BITS], uint8)
        k.copy(filled.part(1, length, filled.shape[1]), 0)
        k.copy(filled.part(1, 0, length), rows)
        rows = filled
    planes = out.reshape(rows.shape[0], bits, words)
    with k.parallel(rows.shape[:1]) as (row,), k.loop(words) as word:
        octets = rows.run([row, word * WORD_BITS], WORD_BITS).bits_as(np.uint64)
        for bit in range(bits):
            planes[row, bit, word] = (
                ((octets >> bit & _LOW_BITS) * _TO_TOP_BYTE >> 56).cast(uint8).bits_as(int64)
            )


@lowering(ops.popcount_dense)
def popcount_dense(k: KernelBuilder, node: Node, out: Tensor, data: Tensor, weights: Tensor) -> None:
    (units, weight_bits, words), data_bits = weights.shape, data.shape[-2]
    rows = data.reshape(out.size // units, data_bits, words)
    by_unit = weights.view(lambda array: array.transpose(1, 2, 0))
    if by_unit.values is None:
        columns = k.scratch(by_unit.shape, int64)
        copy_transposed(k, columns, by_unit)
    else:
        columns = k.constant(by_unit.values)

    def product(row: Expr, unit: Expr) -> Expr:
        def term(data_bit: Expr, weight_bit: Expr, word: Expr) -> Expr:
            return (
                intrinsic("ctpop", rows[row, data_bit, word] & columns[weight_bit, word, unit])
                << data_bit + weight_bit
            )

        return k.reduce([data_bits, weight_bits, words], term).cast(int32)

    k.compute(out.reshape(rows.shape[0], units), product)
