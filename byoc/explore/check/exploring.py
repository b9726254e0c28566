"""Choose the cases to try, so that they cover all that a pattern's check accepts."""

import math
import random
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from byoc.explore.check.cases import CONDITIONS, KNOBS, LADDER, NUMBERS, SIZES, ZERO_POINTS, Case
from byoc.explore.check.specimens import Specimen, Specimens

Held = Mapping[str, Collection[Any]]
"""The only choices that some knobs or sizes may take."""

_SHAPING = [knob for knob in KNOBS if knob not in (*CONDITIONS, *NUMBERS)]
_WINDOW = {"kernel": "1x1", "stride": "1x1", "dilation": "1x1", "groups": 1}
_TELLING = {"magnitude": "any", "negative": 1, "clamp": 0, "saturate": 0, "shift": "fitted", "layers": 1}
"""With these settings, an error in any part of a layer is likely to reach its result."""

_ATTEMPTS = 120, 2000
"""How long each variant is searched for a first accepted case, and how long the pattern is if none is."""
_USUAL_WORK = 30_000
"""The most MACs, or elements, that a case has unless it is meant to be large."""
_MOST_WORK, _MOST_ELEMENTS = 8_000_000, 600_000
_LARGE_CYCLES = 400_000
"""A large case is sized to take about this many cycles, so that slow hardware gets a smaller one."""
_LARGE_PATTERNS = 3
"""A target with more patterns than this shares the time of that many large cases among them."""


class Explorer:
    """A walk through the cases that a pattern accepts. Each step turns some knobs, and draws new sizes."""

    def __init__(
        self, specimens: Specimens, rng: random.Random, held: Held | None = None, start: Case | None = None
    ) -> None:
        self._specimens, self._rng, self._held = specimens, rng, held or {}
        self._start = start or Case(specimens.index)
        for knob, choices in self._held.items():
            if self._start[knob] not in choices:
                self._start = self._start.but(**{knob: min(choices)})
        self._walkers: list[Specimen] = []
        """Where the walk stands in each variant. The sizes stay small, which makes the steps cheap."""
        self._axes: list[str] = []
        self._goals: list[tuple[str, int, int | None]] = []
        """The sizes that must still be tried: the axis, the size, and the walker if that matters."""
        self._dealt: dict[str, set[Any]] = defaultdict(set)
        self._refused: dict[tuple[Any, ...], set[Any]] = defaultdict(set)
        self._homes: dict[tuple[Any, ...], Specimen] = {}

    def cases(self, count: int) -> Iterator[Specimen]:
        """Every other case is long in one axis, and one in twenty-five is large in all of them."""
        self._find_walkers()
        for number in range(count if self._walkers else 0):
            if number % 2 and self._goals:
                yield self._noted(self._next_goal())
            elif number % 25 == 24:
                yield self._noted(self._large(0.1))
            else:
                walker = self._step(self._rng.randrange(len(self._walkers)))
                yield self._noted(self._filled(walker, _USUAL_WORK ** self._rng.uniform(0.3, 1), walker.axes))

    def leftovers(self, tried: dict[str, set[Any]]) -> Iterator[Specimen]:
        """The largest case, and then those for the sizes and numbers that `cases` did not get to.

        `tried` holds the numbers that the target's other patterns were given, and gains this pattern's.
        """
        if not self._walkers:
            return
        yield self._noted(self._large(1))
        # Drivers mostly loop over a batch, which is slow, so only one pattern is given the longest.
        if "batch" not in tried and "batch" in self._axes:
            tried["batch"] = {LADDER[-1]}
            self._goals.append(("batch", LADDER[-1], None))
        while self._goals:
            yield self._noted(self._next_goal())
        for knob in NUMBERS:
            tried[knob] = self._dealt[knob] = tried.get(knob, set()) | self._dealt[knob]
        for home in list(self._homes.values()):
            home = self.turned(home, {**_TELLING, **_WINDOW, "stalls": 0})
            home = self.resized(home, {"width": 2, "channels": 5, "depth": 3})
            for knobs in (ZERO_POINTS, ["shift"]):
                while True:
                    specimen = fresh = self.turned(home, {"seed": self._rng.randrange(1000)})
                    for knob in knobs:
                        specimen = self._deal(specimen, knob) or specimen
                    if specimen is fresh:
                        break
                    yield self._noted(specimen)

    def accept(self, case: Case) -> Specimen | None:
        allowed = all(case[knob] in choices for knob, choices in self._held.items())
        return self._specimens.make(case) if allowed else None

    def turned(self, specimen: Specimen, settings: Mapping[str, Any]) -> Specimen:
        """The specimen with as many of these settings as are accepted."""
        if (case := specimen.case.but(**settings)) == specimen.case:
            return specimen
        if accepted := self.accept(case):
            return accepted
        if len(changes := list(settings.items())) == 1:
            return specimen
        half = len(changes) // 2
        return self.turned(self.turned(specimen, dict(changes[:half])), dict(changes[half:]))

    def resized(self, specimen: Specimen, sizes: Mapping[str, int]) -> Specimen:
        """The specimen grown to these sizes, or to the nearest that are accepted."""
        sizes = {
            axis: size for axis, size in sizes.items() if axis in specimen.axes and size > specimen.case[axis]
        }
        if accepted := self._sized(specimen, sizes) if sizes else specimen:
            return accepted
        for axis, size in sizes.items():
            specimen = self._grown(specimen, axis, size)
        return specimen

    def _sized(self, specimen: Specimen, sizes: Mapping[str, int]) -> Specimen | None:
        """A fitted shift changes with the sizes, so it is held if the check does not like that."""
        case = specimen.case.but(**sizes)
        if (accepted := self.accept(case)) or "shift" not in specimen.numbers or not case.is_plain("shift"):
            return accepted
        return self.accept(case.but(shift=int(specimen.numbers["shift"])))

    def _grown(self, specimen: Specimen, axis: str, size: int) -> Specimen:
        """A refused size is rounded up to a whole vector, or else cut down to the check's own limit."""
        unit = specimen.case[axis]
        for each in dict.fromkeys(-(-size // step) * step for step in (1, unit, 8)):
            if accepted := self._sized(specimen, {axis: each}):
                return accepted
        low, high = 1, -(-size // unit)
        while high - low > 1:
            middle = 2 if low == 1 else (low + high) // 2
            if accepted := self._sized(specimen, {axis: middle * unit}):
                specimen, low = accepted, middle
            else:
                high = middle
        return specimen

    def _noted(self, specimen: Specimen) -> Specimen:
        for knob in specimen.numbers:
            self._dealt[knob].add(specimen.case[knob])
        return specimen

    def _choice(self, knob: str) -> Any:
        if knob in self._held:
            return self._rng.choice(list(self._held[knob]))
        usual = KNOBS[knob].usual
        return self._rng.choice(usual if usual and self._rng.random() < 0.6 else KNOBS[knob].choices)

    def _find_walkers(self) -> None:
        variants = range(len(self._specimens.variants))
        for attempts in _ATTEMPTS:
            for variant in variants:
                start = self._walkers[-1].case if self._walkers else self._start
                tries = max(attempts // len(variants), _ATTEMPTS[0])
                if found := self._find(start.but(variant=variant), tries):
                    self._walkers.append(found)
            if self._walkers:
                break
        self._axes = [axis for axis in SIZES if any(axis in walker.axes for walker in self._walkers)]
        self._goals = [
            (axis, 2**power + 1, None)
            for power in range(4, 13)
            for axis in self._axes
            if axis != "batch" or power in (4, 8)
        ]
        # An operator has its own way of walking its channels, so each operator is given the longest.
        by_operator = {each.trial.region.nodes[0].op: at for at, each in enumerate(self._walkers)}
        if len(by_operator) > 1:
            self._goals += [(axis, LADDER[-1], at) for at in by_operator.values() for axis in SIZES[3:]]

    def _find(self, start: Case, attempts: int) -> Specimen | None:
        """A first accepted case. A new reason for refusal means that one more condition may be met."""
        rng, case = self._rng, start
        refused = {"": start}
        sizes = [2, 3, 4, 8, 16, 32, 64, *self._specimens.own_sizes]
        named: list[int] = []
        for _ in range(attempts):
            if specimen := self.accept(case):
                for axis in specimen.axes:
                    smaller = (specimen.case.but(**{axis: size}) for size in LADDER if size < case[axis])
                    specimen = next(filter(None, map(self.accept, smaller)), specimen)
                return specimen
            if (reason := re.sub(r"-?\d+", "", self._specimens.last_refusal)) not in refused:
                refused[reason] = case
                named += map(int, re.findall(r"(?<!\w)-?\d{1,4}\b", self._specimens.last_refusal))
            reached = list(refused.values())
            case, share = rng.choice([reached[-1], rng.choice(reached)]), rng.random() ** 2
            settings = {knob: self._choice(knob) for knob in (*_SHAPING, *NUMBERS) if rng.random() < share}
            settings |= {axis: rng.choice(sizes) for axis in SIZES[3:] if rng.random() < 0.5}
            settings |= {axis: rng.choice(sizes[:4]) for axis in SIZES[:3] if rng.random() < share / 4}
            # A refusal often names the number that it wants.
            for knob in (*SIZES, *NUMBERS) if named else ():
                number = rng.choice(named)
                if rng.random() < 0.15 and (number > 0 if knob in SIZES else number in KNOBS[knob].choices):
                    settings[knob] = number
            case = case.but(rng.randrange(1000), **settings)
        return None

    def _step(self, index: int) -> Specimen:
        """Move one walker: draw most of its knobs again, and give it new zero points and a shift."""
        rng, walker = self._rng, self._walkers[index]
        knobs = [knob for knob in _SHAPING if knob in walker.case.settings and rng.random() < 0.7]
        rng.shuffle(knobs)
        settings = {knob: self._choice(knob) for knob in (*knobs, *CONDITIONS)}
        walker = self.turned(walker, {"seed": rng.randrange(1000), "shift": "fitted", **settings})
        for knob in reversed(NUMBERS):
            if knob not in walker.numbers:
                continue
            self._homes.setdefault(self._context(walker, knob), walker)
            if rng.random() < (0.8 if knob == "shift" else 0.3) and walker.case["shift"] == "fitted":
                walker = self.turned(walker, {knob: rng.choice(KNOBS[knob].usual)})
            elif dealt := self._deal(walker, knob):
                walker = dealt
            elif self._dealt[knob]:
                walker = self.turned(walker, {knob: rng.choice(sorted(self._dealt[knob], key=str))})
        self._walkers[index] = walker
        return walker

    @staticmethod
    def _context(specimen: Specimen, knob: str) -> tuple[Any, ...]:
        """A number that is refused for one operator or type may be accepted for another."""
        return knob, specimen.trial.region.nodes[0].op, specimen.numbers[knob].dtype

    def _deal(self, specimen: Specimen, knob: str) -> Specimen | None:
        """The specimen with a number that the knob has not had yet, unless none is left that is accepted."""
        if knob not in specimen.numbers:
            return None
        refused = self._refused[self._context(specimen, knob)]
        left = sorted(set(KNOBS[knob].choices) - {"fitted"} - self._dealt[knob] - refused)
        while left:
            number = left.pop(self._rng.randrange(len(left)))
            if accepted := self.accept(specimen.case.but(**{knob: number})):
                return accepted
            refused.add(number)
        return None

    def _large(self, share: float) -> Specimen:
        """A case that is large in all its axes. A `share` of 1 is as large as the hardware's speed allows."""
        share *= min(_LARGE_PATTERNS / len(self._specimens.patterns), 1)
        work = min(self._specimens.work_per_cycle * _LARGE_CYCLES, _MOST_WORK) * share
        walker = self.turned(self._step(self._rng.randrange(len(self._walkers))), _TELLING)
        return self._filled(walker, max(work, _USUAL_WORK), walker.axes)

    def _next_goal(self) -> Specimen:
        """A case with the next long size. If one variant refuses that size, others are tried."""
        axis, size, index = self._goals.pop(0)
        count, reached = len(self._walkers), []
        settings = {"rank": 4, "groups": 1, **(_TELLING if size > 100 else {})}
        for each in self._rng.sample(range(count), min(count, 3)) if index is None else [index]:
            walker = self.turned(self._step(each), settings)
            if size * _window_work(walker.case) > 2 * _USUAL_WORK:
                walker = self.turned(walker, _WINDOW)
            reached.append(self.resized(walker, {axis: size}))
            if reached[-1].case[axis] >= size:
                break
        longest = max(reached, key=lambda specimen: specimen.case[axis])
        others = [each for each in longest.axes if each != axis and each in SIZES[3:]]
        return self._filled(longest, _USUAL_WORK ** self._rng.uniform(0.6, 1), others)

    def _filled(self, specimen: Specimen, work: float, axes: list[str]) -> Specimen:
        """Share out what is left of `work` among some axes."""
        rng, case = self._rng, specimen.case
        if "depth" not in specimen.axes:
            work = min(work, _MOST_ELEMENTS * min(_window_work(case), 9))
        room = work / _window_work(case) / math.prod(case[axis] for axis in specimen.axes if axis not in axes)
        shares = {axis: rng.expovariate(4 if axis == "batch" else 1) for axis in axes}
        own = [size + step for size in self._specimens.own_sizes for step in (-1, 0, 1, size + 1)]
        sizes = {}
        for axis in sorted(axes, key=shares.__getitem__):
            wanted = max(room, 1) ** (shares[axis] / sum(shares[each] for each in axes if each not in sizes))
            near = [size for size in (*LADDER, *own) if wanted / 1.5 <= size <= wanted * 1.5]
            sizes[axis] = rng.choice(near or [min(round(wanted), LADDER[-1])])
            room /= sizes[axis]
        return self.resized(specimen, sizes)


def _window_work(case: Case) -> int:
    """How many times more work a case is than its sizes alone would make it."""
    return max(math.prod(case.pair(knob)) for knob in ("kernel", "stride")) * case["groups"]
