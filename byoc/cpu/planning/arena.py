"""Places buffers in one arena, so that those that are never live together share memory."""

import bisect
from collections.abc import Collection, Sequence

from byoc.cpu.emit.tensor import Storage
from byoc.cpu.image import aligned


def plan_arena(steps: Sequence[Collection[Storage]]) -> tuple[dict[Storage, int], int]:
    """Each buffer's offset, and the arena's size, given the buffers that each step touches.

    A buffer takes the lowest gap that fits, which is also the memory likeliest to be in the cache.
    """
    last_use = {buffer: index for index, buffers in enumerate(steps) for buffer in buffers}
    offsets: dict[Storage, int] = {}
    gaps = [(0, 2**63)]
    size = 0
    for index, buffers in enumerate(steps):
        for buffer in buffers:
            if buffer not in offsets:
                length = aligned(buffer.size or 1)
                place, (start, end) = next(
                    (n, gap) for n, gap in enumerate(gaps) if gap[1] - gap[0] >= length
                )
                gaps[place : place + 1] = [(start + length, end)] if start + length < end else []
                offsets[buffer], size = start, max(size, start + length)
        for buffer in buffers:
            if last_use[buffer] == index:
                _release(gaps, offsets[buffer], offsets[buffer] + aligned(buffer.size or 1))
    return offsets, size


def _release(gaps: list[tuple[int, int]], start: int, end: int) -> None:
    place = bisect.bisect(gaps, (start, end))
    if gaps[place][0] == end:
        end = gaps.pop(place)[1]
    if place and gaps[place - 1][1] == start:
        place -= 1
        start = gaps.pop(place)[0]
    gaps.insert(place, (start, end))
