"""Chooses which two words of weights make a chain, so that few chains could overflow 16 bits.

Two weights of each word go into one 16-bit sum. The sum cannot overflow if its positive weights add up to no
more than `BUDGET`, and its negative ones too. Words with large weights are hard to place, so they try the
easiest partners first. A word that finds none is cut: its chain takes what fits, and the small rest is an
easy partner later.

A word may also be *flipped*: its even weights are negated, and it reads a copy of the data in which each even
byte x is 255 - x. Two large weights of one sign then have opposite signs, and no longer add up.
"""

import functools
from typing import NamedTuple

import numpy as np

from byoc.ir import Array, float32, int8

BUDGET = 128  # 255 times this fits 16 bits.
NO_WORD = -1

_ROUNDS = 8  # How many partners a word tries in one pass.
_CUT_SHARE = 0.2  # Of the words that found no partner.
_TOO_LARGE = 1e9


class Chains(NamedTuple):
    """Both arrays are [chains, words in a chain]."""

    words: Array
    flipped: Array


def loads(words: Array, flips: bool) -> Array:
    """What words [..., channels, depth] take of each budget, as [..., plain or flipped, budgets]."""
    pairs = words.reshape(*words.shape[:-2], -1, 2)
    even, odd = pairs[..., 0].copy(), pairs[..., 1].copy()
    even_up, odd_up = np.maximum(even, 0), np.maximum(odd, 0)
    even_down, odd_down = even_up - even, odd_up - odd
    sums = [even_up + odd_up, even_down + odd_down, *([even_down + odd_up, even_up + odd_down] * flips)]
    return np.concatenate(sums, -1).reshape(*words.shape[:-2], 1 + flips, -1)


def _ranks(owners: Array) -> tuple[Array, Array]:
    """Each word's number within its block, and how many words that block has."""
    counts = np.bincount(owners)
    return np.arange(len(owners)) - (counts.cumsum() - counts)[owners], counts[owners]


def _fitting_forms(first: Array, second: Array) -> Array:
    """Which forms of two words fit together, as [pairs, first form * forms + second form].

    The words are given as their loads, less half the budget.
    """
    # Two words fit if one is no further above half the budget than the other is below it.
    overflows = first[:, :, None] > -second[:, None]
    # `any` is slow along a short axis. A vector of channels has a multiple of 8 budgets, so take 8 at once.
    eights = overflows.view(np.uint64).reshape(len(first), first.shape[1] ** 2, -1)
    return np.asarray(functools.reduce(np.bitwise_or, eights.T).T == 0)


def _cut_chains(left: Array, owners: Array, is_too_large: Array, share: float) -> list[Array]:
    """Chains for the hardest words that are `left`, which need not fit. A block's only word goes alone."""
    ranks, counts = _ranks(owners)
    too_large = np.bincount(owners, is_too_large).astype(int)[owners]
    cuts = np.minimum(np.maximum(too_large, np.ceil(counts * share).astype(int)), counts // 2)
    cut, alone = np.flatnonzero(ranks < cuts), left[counts == 1]
    return [left[np.stack([cut + cuts[cut], cut], 1)], np.stack([alone, np.full_like(alone, NO_WORD)], 1)]


def match(words: Array, owners: Array, flips: bool, is_first_pass: bool) -> Chains:
    """Chains for some of the words [count, channels, depth], whose blocks are `owners`."""
    taken = np.minimum(loads(words, flips), BUDGET + 1)
    excess, real = (taken - BUDGET // 2).astype(int8), taken.astype(float32)
    by_form = np.einsum("ijk,ijk->ij", real, real) + _TOO_LARGE * (taken > BUDGET).any(2)
    hardness, forms = by_form.min(1), by_form.argmin(1)
    left, chains = np.argsort(owners * 2 * _TOO_LARGE - hardness), []
    # Words that are too large even alone are cut first, so that their rests can serve as partners.
    for turn in range(0 if is_first_pass else _ROUNDS):
        ranks, counts = _ranks(owners[left])
        hard = np.flatnonzero(ranks < counts // 2)
        if not len(hard):
            break
        ranks, counts = ranks[hard], counts[hard]
        easy = hard - ranks + counts - 1 - (ranks + turn) % (counts - counts // 2)
        fits = _fitting_forms(excess[left[hard]], excess[left[easy]])
        found = np.flatnonzero(fits.any(1))
        pairs = np.stack([hard[found], easy[found]], 1)
        forms[left[pairs]] = np.stack(np.divmod(fits[found].argmax(1), 1 + flips), 1)
        chains.append(left[pairs])
        left = np.delete(left, pairs.ravel())
    chains += _cut_chains(
        left, owners[left], hardness[left] >= _TOO_LARGE, 0 if is_first_pass else _CUT_SHARE
    )
    chosen = np.concatenate(chains)
    return Chains(chosen, forms[chosen] > 0)
