"""Wall-clock timing of repeated calls."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from timeit import Timer

from byoc.errors import InputError


@dataclass(frozen=True)
class Timing:
    """Wall time on this machine. With an RTL target it is simulation time, not the device's."""

    results: tuple[float, ...]
    """Seconds per run, one for each repeat."""
    number: int
    """Runs in the last repeat."""

    @property
    def mean(self) -> float:
        return statistics.fmean(self.results)

    @property
    def median(self) -> float:
        return statistics.median(self.results)

    @property
    def min(self) -> float:
        return min(self.results)


def time_calls(call: Callable[[], object], number: int, repeat: int, min_repeat_ms: float) -> Timing:
    """Warm up once, then time `repeat` batches, raising `number` until each lasts `min_repeat_ms`."""
    for name, count in (("number", number), ("repeat", repeat)):
        if not isinstance(count, int) or count < 1:
            raise InputError(f"{name} must be an integer from 1 up, not {count!r}")
    if not 0 <= min_repeat_ms < math.inf:
        raise InputError(f"min_repeat_ms must be a number from 0 up, not {min_repeat_ms!r}")
    call()
    timer, least_seconds = Timer(call), min_repeat_ms / 1000
    results: list[float] = []
    while len(results) < repeat:
        seconds = timer.timeit(number)
        if seconds >= least_seconds:
            results.append(seconds / number)
        else:
            number = math.ceil(number * min(1.2 * least_seconds / max(seconds, 1e-9), 100))
    return Timing(tuple(results), number)
