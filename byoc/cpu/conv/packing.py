"""Lays weights out for a dot-product step, splitting those that it could not multiply exactly.

A block of output channels runs through a list of entries. An entry holds `chain` words of weights for
each channel, and says where the words of data are that they multiply. Nothing says that a word of data
comes up only once. So when a weight does not fit a byte once its zero point is off, or a chain could
overflow 16 bits, the entry takes what is safe and a later one takes the rest. Trained weights cluster
near zero, so there is little rest. Words of zeros are left out.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from byoc.cpu.conv.dot import Dot
from byoc.ir import Array, int8, int16, int32

_BUDGET = 128  # 255 times this fits 16 bits. It bounds a chain's positive weights, and its negative ones.


@dataclass(frozen=True)
class Packed:
    weights: Array
    """[entries, chain, channels * depth]"""
    places: Array
    """[entries, chain]: the offsets of the words of data."""
    starts: Array
    """[blocks + 1]: each block's first entry. It has at least one."""


def _safe_part(dot: Dot, chains: Array) -> Array:
    """As much of the weights [entries, chain, channels, depth] as a step can take."""
    if dot.stored != int8:
        return chains
    safe = np.clip(chains, -128, 127)
    if not dot.sums_in_16_bits:
        return safe
    # A 16-bit sum takes two weights from each word of its chain.
    by_sum = safe.reshape(len(safe), dot.chain, -1, 2)
    for sign in (1, -1):
        sizes = np.maximum(by_sum * sign, 0)
        totals = sizes.sum(1, dtype=int16)
        entry, lane = np.nonzero(totals[..., 0] + totals[..., 1] > _BUDGET)
        # Cutting the largest weights leaves the fewest words for later.
        over = sizes[entry, :, lane].reshape(-1, 2 * dot.chain)
        order = over.argsort(1, kind="stable")
        ascending = np.take_along_axis(over, order, 1)
        np.put_along_axis(over, order, np.clip(ascending.cumsum(1) - _BUDGET, 0, ascending), 1)
        by_sum[entry, :, lane] -= sign * over.reshape(-1, dot.chain, 2)
    return safe


def pack(dot: Dot, weights: Array, places: Array) -> Packed:
    """Weights [blocks, words, channels, depth], less their zero point, with places [blocks, words]."""
    blocks, words = places.shape
    weights, places, owners = (
        weights.reshape(-1, *weights.shape[2:]),
        places.ravel(),
        np.arange(blocks).repeat(words),
    )
    # A float's zero still passes on a NaN.
    needed: Any = np.ones(len(weights), bool) if weights.dtype.kind == "f" else weights.any((1, 2))
    needed[::words] |= ~needed.reshape(blocks, words).any(1)
    passes = []
    while needed.any():
        weights, places, owners = weights[needed], places[needed], owners[needed]
        # Fill each block's words up to whole chains.
        counts = np.bincount(owners, minlength=blocks)
        filling = -counts % dot.chain
        if filling.any():
            ends = counts.cumsum().repeat(filling)
            weights = np.insert(weights, ends, 0, 0)
            places, owners = (np.insert(each, ends, each[ends - 1]) for each in (places, owners))
        safe = _safe_part(dot, weights.reshape(-1, dot.chain, *weights.shape[1:]))
        passes.append((safe.astype(dot.stored), places.reshape(-1, dot.chain), owners[:: dot.chain]))
        if dot.stored != int8:
            break
        weights = weights - safe.reshape(weights.shape)
        needed = weights.any((1, 2))
    weights, places, owners = map(np.concatenate, zip(*passes, strict=True))
    order = owners.argsort(kind="stable")
    starts = np.searchsorted(owners[order], np.arange(blocks + 1))
    return Packed(weights[order].reshape(len(order), dot.chain, -1), places[order].astype(int32), starts)
