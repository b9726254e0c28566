"""Make a failing case small and plain. One setting changes at a time, and all else is held."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

from byoc.explore.check.cases import KNOBS, LADDER, SIZES, STARTS, ZERO_POINTS, Case
from byoc.explore.check.specimens import Failure, Specimen, Specimens

_SECONDS = 60
"""The processor time that one failure is worth. Only a design that hangs slowly uses it up."""
_TIMING_SEEDS = 4
"""A smaller case meets other stalls and other power-up bits, so it is given several chances to fail."""
_ROUND_ZERO_POINTS = (0, 1, -1, 64, 127, -128)


class OutOfTimeError(Exception):
    """The experiments on one failure have taken too long."""


class Shrinker:
    """Runs the experiments on one failure, and never runs a case twice."""

    def __init__(self, specimens: Specimens, failure: Failure) -> None:
        self.specimens, self.smallest = specimens, failure
        """`smallest` is the result so far of the latest `shrink`."""
        self._results: dict[str, Failure | None] = {str(failure.case): failure}
        self._deadline = time.process_time() + _SECONDS

    def run(self, specimen: Specimen | None) -> Failure | None:
        if specimen is None:
            return None
        if (key := str(specimen.case)) not in self._results:
            if time.process_time() > self._deadline:
                raise OutOfTimeError
            self._results[key] = specimen.run()
        return self._results[key]

    def shrink(self, failure: Failure) -> Failure:
        self.smallest, seen = failure, set()
        while str(self.smallest.case) not in seen:
            seen.add(str(self.smallest.case))
            self._first(
                {knob: 0} for knob in ("stalls", "random_state") if not self.smallest.case.is_plain(knob)
            )
            # A fitted shift would follow the sums as they are cut down, so it is held at its value.
            if (shift := self.smallest.specimen.numbers.get("shift")) is not None:
                self._shrink_sizes()
                self._first([{"shift": int(self.smallest.specimen.numbers.get("shift", shift))}])
            self._shrink_sizes()
            for knob in KNOBS:
                self._first({knob: choice} for choice in _plainer(knob, self.smallest.case))
        return self.smallest

    def _first(self, changes: Iterable[dict[str, Any]]) -> bool:
        """Make the first of these changes with which the case still fails."""
        case = self.smallest.case
        for change in changes:
            changed = case.but(**change)
            by_chance = not (changed.is_plain("stalls") and changed.is_plain("random_state"))
            for seed in range(case.seed, case.seed + (_TIMING_SEEDS if by_chance else 1)):
                if (specimen := self.specimens.make(changed.but(seed))) is None:
                    break
                if failure := self.run(specimen):
                    self.smallest = failure
                    return True
        return False

    def _shrink_sizes(self) -> None:
        for axis in SIZES:
            if axis in self.smallest.specimen.axes:
                self._first([{STARTS[axis]: 0}] if self.smallest.case[STARTS[axis]] else [])
                self._cut(axis, from_front=False)
                self._cut(axis, from_front=True)

    def _cut(self, axis: str, from_front: bool) -> None:
        """Find the least size that fails: first among round sizes, and then by halving the gap below."""
        start, size = self.smallest.case[STARTS[axis]], self.smallest.case[axis]

        def fails_at(length: int) -> bool:
            return self._first([{axis: length, STARTS[axis]: start + (size - length) * from_front}])

        low, high = 0, size
        for length in (each for each in LADDER if each < size and (each < 10 or each.bit_count() < 3)):
            if fails_at(length):
                high = length
                break
            low = length
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if fails_at(middle) else (middle, high)


def _plainer(knob: str, case: Case) -> Iterator[Any]:
    choices = KNOBS[knob].choices
    plainer = choices[: choices.index(case[knob])]
    if knob in ZERO_POINTS:
        return (each for each in _ROUND_ZERO_POINTS if each in plainer)
    return iter(plainer[:1] if knob == "shift" else plainer)
