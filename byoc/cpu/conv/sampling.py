"""Foresees how many entries `byoc.cpu.conv.packing` will make, in a small part of the time that it takes."""

import math

import numpy as np

from byoc.cpu.conv.dot import Dot
from byoc.cpu.conv.matching import BUDGET, loads
from byoc.cpu.emit.schedule import ceil_divide
from byoc.ir import Array

_ROWS, _WORDS = 128, 32


class WeightSample:
    """Some words of some output channels, for a step whose weights are bytes."""

    def __init__(self, dot: Dot, runs: Array) -> None:
        """`runs` are the weights [channels, runs, length], less their zero point."""
        self.dot, self.words = dot, runs.shape[1] * ceil_divide(runs.shape[2], dot.depth)
        rows = runs[:_ROWS]
        if filling := -runs.shape[2] % dot.depth:
            rows = np.pad(rows, ((0, 0), (0, 0), (0, filling)))
        sample = rows.reshape(len(rows), -1, dot.depth)[:, :: ceil_divide(self.words, _WORDS)]
        self.is_used = np.asarray(sample.any(2))
        if not dot.sums_in_16_bits:
            self.overflows, self.fullness = [np.count_nonzero(sample != sample.astype(np.int8))], 0.0
            return
        taken = loads(sample[:, :, None], dot.flips)
        # The share of its budgets that a chain takes, summed over the words.
        self.fullness = dot.chain * taken.sum() / taken[0, 0].size / BUDGET
        # Matching finds partners for most words that fit alone. Other chains are of neighbours.
        if dot.chain > 1 and not dot.is_matched:
            taken = np.add.reduceat(taken, range(0, taken.shape[1], dot.chain), 1)
        self.overflows = [np.count_nonzero(taken[:, :, form] > BUDGET) for form in range(taken.shape[2])]

    def entries(self, channels: int) -> float:
        """In a block of so many channels. On trained weights it is usually right to a few percent."""
        rows, chain = len(self.is_used), self.dot.chain
        used = np.logical_or.reduceat(self.is_used, range(0, rows, channels)).mean()
        sampled = max(used * self.is_used.size, 1)
        # A word is cut if it overflows in any channel, plain and also flipped.
        cut = math.prod(1 - math.exp(-count / sampled * min(channels, rows)) for count in self.overflows)
        crowding = (self.fullness / sampled) ** 2 / 4
        rests = used * self.words * (cut + crowding)
        return max(math.ceil(used * self.words / chain), 1) + (rests + min(rests, (chain - 1) / 2)) / chain
