"""How a convolution is cut into tiles and bands."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from byoc.ops import Window


class Schedule(NamedTuple):
    dot: str
    """The name of the dot-product step."""
    pixels: int
    """A tile's sums stay in registers: this many pixels of a row..."""
    vectors: int
    """...by this many vectors of channels."""
    band: int
    """About how many bytes of data and results a band of tiles covers."""

    def __str__(self) -> str:
        return f"{self.dot}, {self.pixels} pixels x {self.vectors} vectors, bands of {self.band >> 10} KiB"


Preferences = Mapping[str, Sequence[Schedule]]
"""The schedules that tuning has timed for each workload, the fastest first."""


class Tunable(NamedTuple):
    layers: list[str]
    candidates: Sequence[Schedule]
    """The default first."""


def describe(kind: str, data: str, result: str, window: Window) -> str:
    """Names a workload in tuning records."""
    geometry = window.size, window.stride, window.dilation, *window.padding
    size, stride, dilation, *padding = ("{}x{}".format(*pair) for pair in geometry)
    return without_signs(f"{kind} {size}/{stride}/{dilation} pad {'+'.join(padding)} {data} to {result}")


def without_signs(workload: str) -> str:
    """Bytes of either sign make one workload, since the code keeps them in whichever suits the processor."""
    return workload.replace("uint8[", "int8[")


def ceil_divide(total: int, part: int) -> int:
    return -(-total // part)


def even_part(total: int, about: int) -> int:
    """A size of at most `about` whose multiples pass the total by little."""
    fewest = ceil_divide(total, max(about, 1))
    count = min(
        range(fewest, 2 * fewest + 1), key=lambda n: ceil_divide(total, n) * n / total + 0.02 * n / fewest
    )
    return ceil_divide(total, count)


def ranked(estimates: Iterable[tuple[float, Schedule]]) -> list[Schedule]:
    """The likeliest schedule, and then those that tuning might find better."""
    # Each pixel of a tile is more code, so near ties go to the tile that compiles sooner.
    weighted = sorted((cycles * (1 + 0.003 * each.pixels), each) for cycles, each in estimates)
    best, *others = (schedule for _, schedule in weighted)
    other_dots = {each.dot: each for each in reversed(others) if each.dot != best.dot}
    bands = [best._replace(band=int(best.band * factor)) for factor in (0.25, 4, 16)]
    return list(dict.fromkeys([best, *others[:3], *other_dots.values(), *bands, *others[3:]]))
