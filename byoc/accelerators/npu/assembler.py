"""Turns commands that are right when run one by one into a stream for three engines side by side."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

import numpy as np

from byoc.accelerators.npu.isa import BEAT_BYTES, REPORT_BYTES, Command, Engine


class AccessLog:
    """Remembers, for each block of a memory, the last command of each engine to read it and to write it."""

    def __init__(self, size: int, block: int = BEAT_BYTES) -> None:
        self._block = block
        self._writers, self._users = np.zeros((2, len(Engine), size // block + 1), np.int32)

    def access(self, extent: range, engine: int, number: int, writes: bool) -> list[int]:
        """Record an access, and return how many commands of each engine must finish before it."""
        blocks = slice(extent.start // self._block, -(-extent.stop // self._block))
        earlier = (self._users if writes else self._writers)[:, blocks].max(axis=1, initial=0).tolist()
        self._users[engine, blocks] = number
        if writes:
            self._writers[engine, blocks] = number
        return earlier


Access = tuple[AccessLog, range]


class TimedCommand(NamedTuple):
    command: Command
    layer: str
    start: float
    finish: float
    """Estimates, which only decide the order of the stream."""


class Assembler:
    def __init__(self, latency: int) -> None:
        self.queues: dict[Engine, list[TimedCommand]] = {engine: [] for engine in Engine}
        self._latency = latency
        self._free = dict.fromkeys(Engine, 0.0)

    def add(
        self, command: Command, layer: str, cycles: float, reads: Iterable[Access], writes: Iterable[Access]
    ) -> None:
        """Make a command wait for just those of other engines that it conflicts with."""
        queue, own = self.queues[command.engine], list(Engine).index(command.engine)
        waits = [
            memory.access(extent, own, len(queue) + 1, is_write)
            for is_write, accesses in ((False, reads), (True, writes))
            for memory, extent in accesses
        ]
        after = list(map(max, [0] * len(Engine), *waits))
        after[own] = 0
        command.after_loads, command.after_computes, command.after_stores = after
        awaited = (
            entries[count - 1] for entries, count in zip(self.queues.values(), after, strict=True) if count
        )
        start = max([self._free[command.engine], *(entry.finish for entry in awaited)])
        self._free[command.engine] = end = start + cycles + 1
        queue.append(
            TimedCommand(command, layer, start, end + (command.engine is not Engine.COMPUTE) * self._latency)
        )

    def add_reports(self, address: int) -> dict[Engine, list[str]]:
        """Have each engine report as it moves on to another layer. Returns the layers of its turns."""
        turns = {}
        for engine, queue in self.queues.items():
            ends = [list(turn)[-1] for _, turn in groupby(queue, key=lambda entry: entry.layer)]
            turns[engine] = [entry.layer for entry in ends]
            for entry in ends[:-1]:
                entry.command.report, address = address, address + REPORT_BYTES
        return turns

    def stream(self) -> bytes:
        """Commands in the order that they should start, so that none is stuck behind a full queue."""
        entries = sorted(
            (entry for queue in self.queues.values() for entry in queue), key=lambda entry: entry.start
        )
        return b"".join(entry.command.encode() for entry in entries)
