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
from byoc.cpu.conv.matching import BUDGET, NO_WORD, Chains, match
from byoc.ir import Array, int8, int16, int32


@dataclass(frozen=True)
class Packed:
    weights: Array
    """[entries, chain, channels * depth]"""
    places: Array
    """[entries, chain]: the offsets of the words of data."""
    starts: Array
    """[blocks + 1]: each block's first entry. It has at least one."""
    shortfall: Array
    """[blocks, channels]: what each sum lacks because words were flipped."""


def _safe_part(dot: Dot, chains: Array) -> Array:
    """As much of the weights [entries, chain, channels, depth] as a step can take. Earlier words go first."""
    if not dot.sums_in_16_bits:
        return np.clip(chains, -128, 127) if dot.stored == int8 else chains
    # A 16-bit sum takes two weights from each word of its chain.
    by_sum = chains.reshape(len(chains), dot.chain, chains[:1, 0].size // 2, 2).transpose(1, 3, 0, 2)
    safe = np.minimum(by_sum, 127, order="C")
    above, below = np.full(safe.shape[2:], BUDGET, int16), np.full(safe.shape[2:], -BUDGET, int16)
    for weights in safe.reshape(2 * dot.chain, *safe.shape[2:]):
        np.maximum(np.minimum(weights, above, out=weights), below, out=weights)
        above -= np.maximum(weights, 0)
        below -= np.minimum(weights, 0)
    return np.stack([safe[:, 0], safe[:, 1]], 3).swapaxes(0, 1).reshape(chains.shape)


def _in_order(owners: Array, chain: int) -> Chains:
    """Chains of neighbours. Each block's last chain is filled up with `NO_WORD`."""
    counts = np.bincount(owners)
    words = np.insert(np.arange(len(owners)), counts.cumsum().repeat(-counts % chain), NO_WORD)
    return Chains(words.reshape(-1, chain), np.zeros((len(words) // chain, chain), bool))


def pack(dot: Dot, weights: Array, places: Array, flipped_offset: int = 0) -> Packed:
    """Weights [blocks, words, channels, depth], less their zero point, with places [blocks, words].

    The flipped copy of the data lies `flipped_offset` after the data.
    """
    blocks, words, channels, depth = weights.shape
    rests, places = weights.reshape(-1, channels, depth), places.ravel()
    owners = np.arange(blocks).repeat(words)
    # A float's zero still passes on a NaN.
    needed: Any = np.ones(len(rests), bool) if rests.dtype.kind == "f" else rests.any((1, 2))
    needed[::words] |= ~needed.reshape(blocks, words).any(1)
    passes: list[tuple[Array, ...]] = []
    while needed.any():
        rests, places, owners = rests[needed], places[needed], owners[needed]
        chosen, flipped = (
            match(rests, owners, dot.flips, not passes) if dot.is_matched else _in_order(owners, dot.chain)
        )
        is_word = chosen != NO_WORD
        chosen = np.where(is_word, chosen, chosen[:, :1])
        chains = rests[chosen]
        chains[~is_word] = 0
        if dot.flips:
            chains = _flip(chains, flipped)
        safe = _safe_part(dot, chains)
        passes.append((safe.astype(dot.stored), places[chosen], flipped, owners[chosen[:, 0]]))
        if dot.stored != int8:
            break
        chains -= safe
        rests[chosen[is_word]] = (_flip(chains, flipped) if dot.flips else chains)[is_word]
        needed = np.ones(len(rests), bool)
        needed[chosen[is_word]] = chains.any((2, 3))[is_word]
    weights, places, flipped, owners = map(np.concatenate, zip(*passes, strict=True))
    order = owners.argsort(kind="stable")
    weights, places, flipped = weights[order], places[order], flipped[order]
    starts = np.searchsorted(owners[order], np.arange(blocks + 1))
    shortfall = np.zeros((blocks, channels), dot.sums)
    if dot.flips:
        even = sum(weights[..., n].astype(int16) for n in range(0, depth, 2)) * flipped[..., None]
        shortfall -= 255 * np.add.reduceat(even.reshape(-1, channels), starts[:-1] * dot.chain, dtype=int32)
    places = (places + flipped * flipped_offset).astype(int32)
    return Packed(weights.reshape(len(order), dot.chain, -1), places, starts, shortfall)


def _flip(chains: Array, flipped: Array) -> Array:
    signs = np.ones((2, chains[:1, :1].size), chains.dtype)
    signs[1, ::2] = -1
    return chains * signs[flipped.astype(int)].reshape(chains.shape)
