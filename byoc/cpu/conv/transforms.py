"""Winograd's transforms for filters of three taps, which need only additions and small whole factors.

Each works along one axis, on arrays and on generated code alike.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Transform = Callable[..., list[Any]]


class Form(NamedTuple):
    """F(size, 3): `size` results from `span` products of a component of data and one of a filter."""

    name: str
    size: int
    data: Transform
    filter: Transform
    results: Transform
    excess: int
    """The filter's components are kept whole, which makes the results so many times too large."""
    additions: int
    """About how many instructions `data` takes, and `results` too."""
    stride: int = 1

    @property
    def span(self) -> int:
        """How many numbers of data the results read."""
        return (self.size - 1) * self.stride + 3

    @property
    def lost_bits(self) -> int:
        """The twos in the excess of both axes. Integer results must leave so many bits unused."""
        return math.gcd(self.excess**2, 2**32).bit_length() - 1


def _data_for_four(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> list[Any]:
    even, odd, near_even, near_odd = e - c * 4, d - b * 4, e - c, (d - b) * 2
    first, last = (a - c) * 4 + near_even, f - d - near_odd * 2
    return [first, even + odd, even - odd, near_even + near_odd, near_even - near_odd, last]


def _filter_for_four(a: Any, b: Any, c: Any) -> list[Any]:
    # The last component would be 24 c. The results make up the difference, so that it fits 16 bits.
    return [6 * a, -4 * (a + b + c), -4 * (a - b + c), a + 2 * b + 4 * c, a - 2 * b + 4 * c, 6 * c]


def _results_for_four(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> list[Any]:
    even, odd, far_even, far_odd = b + c, b - c, d + e, (d - e) * 2
    return [a + even + far_even, odd + far_odd, even + far_even * 4, odd + (far_odd + f) * 4]


TWO = Form(
    "winograd",
    2,
    lambda a, b, c, d: [a - c, b + c, c - b, b - d],
    lambda a, b, c: [a + a, a + b + c, a - b + c, c + c],
    lambda a, b, c, d: [a + b + c, b - c - d],
    excess=2,
    additions=4,
)
FOUR = Form("winograd 4x4", 4, _data_for_four, _filter_for_four, _results_for_four, excess=24, additions=16)
# With a stride of 2, neighbouring results share one number of data, so only its product is saved.
STRIDED = Form(
    "winograd stride 2",
    2,
    lambda a, b, c, d, e: [a - c, b, c, d, e - c],
    lambda a, b, c: [a, b, a + c, b, c],
    lambda a, b, c, d, e: [a + b + c, c + d + e],
    excess=1,
    additions=3,
    stride=2,
)
FORMS = TWO, FOUR, STRIDED


def both_ways(transform: Transform, square: Sequence[Any]) -> list[Any]:
    """Along the rows of a square and then its columns. Both squares are listed row by row."""
    side = math.isqrt(len(square))
    rows = [transform(*square[first : first + side]) for first in range(0, len(square), side)]
    columns = [transform(*column) for column in zip(*rows, strict=True)]
    return [each for row in zip(*columns, strict=True) for each in row]
