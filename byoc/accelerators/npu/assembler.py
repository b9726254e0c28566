"""Turns commands that are right when run one by one into a stream for three engines side by side."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby

import numpy as np

from byoc.accelerators.npu.isa import BEAT_BYTES, PROGRESS_BITS, Command, Engine, Load, Place
from byoc.errors import TargetError


class Strand(IntEnum):
    """Commands that stay in their order. The two strands of loads are woven together on one engine."""

    WEIGHTS = 0
    ACTIVATIONS = 1
    COMPUTES = 2
    STORES = 3

    @classmethod
    def of(cls, command: Command) -> "Strand":
        if isinstance(command, Load):
            return cls.ACTIVATIONS if command.place is Place.SCRATCHPAD else cls.WEIGHTS
        return cls.COMPUTES if command.engine is Engine.COMPUTE else cls.STORES


class AccessLog:
    """Remembers, for each block of a memory, the last command of each strand to read it and to write it."""

    def __init__(self, size: int, block: int = BEAT_BYTES) -> None:
        self._block = block
        self._writers, self._users = np.zeros((2, len(Strand), size // block + 1), np.int32)

    def _blocks(self, extent: range) -> slice:
        return slice(extent.start // self._block, -(-extent.stop // self._block))

    def users(self, extent: range) -> list[int]:
        """How many commands of each strand must finish before an extent is written."""
        counts: list[int] = self._users[:, self._blocks(extent)].max(axis=1, initial=0).tolist()
        return counts

    def access(self, extent: range, strand: Strand, number: int, writes: bool) -> list[int]:
        """Record an access, and return how many commands of each strand must finish before it."""
        blocks = self._blocks(extent)
        earlier = (self._users if writes else self._writers)[:, blocks].max(axis=1, initial=0).tolist()
        self._users[strand, blocks] = number
        if writes:
            self._writers[strand, blocks] = number
        return earlier


Access = tuple[AccessLog, range]


@dataclass(eq=False, slots=True)
class TimedCommand:
    """Its times are estimates, which only decide the order of the stream."""

    command: Command
    layer: str
    awaited: list["TimedCommand"]
    start: float
    end: float
    """When its engine can start another."""
    number: int = 0
    """Its place among its engine's commands, from 1."""


class Assembler:
    def __init__(self, read_latency: int, write_latency: int) -> None:
        self._queues: dict[Engine, list[TimedCommand]] = {engine: [] for engine in Engine}
        self._strands: list[list[TimedCommand]] = [[] for _ in Strand]
        self._latencies = {Engine.LOAD: read_latency, Engine.COMPUTE: 0, Engine.STORE: write_latency}

    @property
    def cycles(self) -> float:
        """An estimate of the whole run."""
        return self._finish(self._queues[Engine.STORE][-1])

    def _finish(self, entry: TimedCommand) -> float:
        return entry.end + self._latencies[entry.command.engine]

    def free_from(self, memory: AccessLog, extent: range) -> float:
        """When the commands so far will have finished with some memory."""
        counts = zip(self._strands, memory.users(extent), strict=True)
        return max((self._finish(entries[count - 1]) for entries, count in counts if count), default=0)

    def add(
        self, command: Command, layer: str, cycles: float, reads: Iterable[Access], writes: Iterable[Access]
    ) -> None:
        """Make a command wait for just those of other engines that it conflicts with."""
        strand, queue = Strand.of(command), self._queues[command.engine]
        own = self._strands[strand]
        waits = [
            memory.access(extent, strand, len(own) + 1, is_write)
            for is_write, accesses in ((False, reads), (True, writes))
            for memory, extent in accesses
        ]
        counts = map(max, [0] * len(Strand), *waits)
        others = (pair for pair in zip(self._strands, counts, strict=True) if pair[0] is not own)
        awaited = [entries[count - 1] for entries, count in others if count]
        start = max([own[-1].end if own else 0, *map(self._finish, awaited)])

        # A load goes ahead of the other strand's if the bus is idle for long enough before them.
        place = len(queue)
        while place and queue[place - 1].end > start:
            place -= 1
        while place < len(queue) and start + cycles + 1 > queue[place].start:
            start, place = max(start, queue[place].end), place + 1
        own.append(TimedCommand(command, layer, awaited, start, start + cycles + 1))
        queue.insert(place, own[-1])

    def add_reports(self) -> dict[Engine, list[str]]:
        """Have each engine report as it moves on to another layer. Returns the layers of its turns."""
        turns = {}
        for engine, queue in self._queues.items():
            ends = [list(turn)[-1] for _, turn in groupby(queue, key=lambda entry: entry.layer)]
            turns[engine] = [entry.layer for entry in ends]
            for entry in ends[:-1]:
                entry.command.report = True
        return turns

    def stream(self) -> bytes:
        """Commands in the order that they should start, so that none is stuck behind a full queue."""
        for queue in self._queues.values():
            if len(queue) >> PROGRESS_BITS:
                raise TargetError("target npu: this model needs too many commands; raise sram_kib")
            for number, entry in enumerate(queue, 1):
                entry.number = number
        entries = sorted(
            (entry for queue in self._queues.values() for entry in queue), key=lambda entry: entry.start
        )
        for entry in entries:
            after = dict.fromkeys(Engine, 0)
            for other in entry.awaited:
                after[other.command.engine] = max(after[other.command.engine], other.number)
            entry.command.after_loads, entry.command.after_computes, entry.command.after_stores = (
                after.values()
            )
        return b"".join(entry.command.encode() for entry in entries)
