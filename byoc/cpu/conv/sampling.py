"""Foresees how many entries `byoc.cpu.conv.packing` will make, in a small part of the time that it takes."""

import functools
import math

import numpy as np

from byoc.cpu.conv.dot import Dot
from byoc.cpu.conv.matching import BUDGET, loads
from byoc.cpu.emit.schedule import ceil_divide
from byoc.ir import Array, int8

_STRETCHES, _NEIGHBOURS, _WORDS = 4, 32, 32


class WeightSample:
    """Some words of some output channels, for the steps whose weights are bytes."""

    def __init__(self, runs: Array, depth: int) -> None:
        """`runs` are the weights [channels, runs, length], less their zero point."""
        self.count = runs.shape[1] * ceil_divide(runs.shape[2], depth)
        # Channels of one block share their entries, so neighbours are taken, from several places.
        starts = np.linspace(0, (len(runs) - 1) // _NEIGHBOURS, _STRETCHES).astype(int) * _NEIGHBOURS
        rows = np.concatenate([runs[start : start + _NEIGHBOURS] for start in sorted(set(starts.tolist()))])
        if filling := -runs.shape[2] % depth:
            rows = np.pad(rows, ((0, 0), (0, 0), (0, filling)))
        self.words = rows.reshape(len(rows), -1, depth)[:, :: ceil_divide(self.count, _WORDS)]
        self._is_used = np.asarray(self.words.any(2))
        # Each step asks about several widths of block, and each width is asked about by several steps.
        self._used_shares: dict[int, float] = {}
        self._overflows: dict[str, list[int]] = {}

    @functools.cached_property
    def _loads(self) -> Array:
        """[channels, words, plain or flipped, budgets]"""
        return loads(self.words[:, :, None], flips=True)

    @functools.cached_property
    def _budgets_filled(self) -> float:
        """The share of its budgets that a word takes, summed over the words."""
        return int(self._loads.sum()) / self._loads[0, 0].size / BUDGET

    def _count_overflows(self, dot: Dot) -> list[int]:
        """How many weights or 16-bit sums would be too large, for each form that a word may take."""
        if not dot.sums_in_16_bits:
            return [int(np.count_nonzero(self.words != self.words.astype(int8)))]
        taken = self._loads
        # Matching finds partners for most words that fit alone. Other chains are of neighbours.
        if dot.chain > 1 and not dot.is_matched:
            taken = np.add.reduceat(taken, range(0, taken.shape[1], dot.chain), 1)
        return [int(np.count_nonzero(taken[:, :, form] > BUDGET)) for form in range(1 + dot.flips)]

    def entries(self, dot: Dot, channels: int) -> float:
        """In a block of so many channels. On trained weights it is usually right to a few percent."""
        if channels not in self._used_shares:
            self._used_shares[channels] = _used_share(self._is_used, channels)
        if dot.name not in self._overflows:
            self._overflows[dot.name] = self._count_overflows(dot)
        rows, used, counts = len(self.words), self._used_shares[channels], self._overflows[dot.name]
        sampled = max(used * rows * self.words.shape[1], 1)
        # A word is cut if it overflows in any channel, and if flipping does not help.
        cut = math.prod(1 - math.exp(-each / sampled * min(channels, rows)) for each in counts)
        # The fuller the chains are, the more rests need chains of their own.
        crowding = (dot.chain * self._budgets_filled / sampled) ** 2 / 4 if dot.sums_in_16_bits else 0
        rests = used * self.count * (cut + crowding)
        filling = min(rests, (dot.chain - 1) / 2)
        return max(math.ceil(used * self.count / dot.chain), 1) + (rests + filling) / dot.chain


def _used_share(is_used: Array, channels: int) -> float:
    """The share of the words that are not zero in all of a block."""
    by_block = np.logical_or.reduceat(is_used, range(0, len(is_used), channels))
    return int(np.count_nonzero(by_block)) / by_block.size
