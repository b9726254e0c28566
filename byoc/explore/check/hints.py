"""Find out by experiment what a failure needs. A guess that the experiments do not bear out is not told."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from byoc.explore.check.cases import CONDITIONS, KNOBS, SIZES, STARTS, ZERO_POINTS, Case
from byoc.explore.check.exploring import Explorer
from byoc.explore.check.shrinking import OutOfTimeError, Shrinker
from byoc.explore.check.specimens import Failure, Specimen, Specimens
from byoc.explore.check.symptoms import symptoms

_RELATIVES, _EVIDENCE = 48, 8
"""At most so many cases like the shrunk one are run, and at least so many of them must fail."""
_FRESH_CASES = 48
_MOST_RESTARTS = 4

# What it means when a failure needs a knob. The more specific causes come first.
_CAUSES = {
    "stalls": "It passes without stalls: look at back-pressure, and at data taken while valid is low.",
    "random_state": "It passes when registers start at zero: one lacks a reset or is read before it is "
    "written, or an 'x reaches the result.",
    "layers": "It passes with one layer: some state is left over from the layer before.",
    "padding": "It passes without padding, which must act as the zero point.",
    "stride": "It passes at stride 1: look at how windows advance.",
    "dilation": "It passes without dilation.",
    "kernel": "It passes with a 1x1 window: look at how the taps of a window are walked.",
    "groups": "It passes without groups or a depth multiplier.",
    "broadcast": "It passes when both operands have one shape: look at broadcasting.",
    "transpose": "It passes when neither operand is transposed.",
    "sums": "It passes with int32.",
    "data": "It passes with int8 data.",
    "weights": "It passes when weights and data have one type.",
    "output": "It passes when the result has the type of the data.",
    "per_channel": "It passes with one scale for all channels.",
    "clamp": "It passes when the bounds are the type's own: look at the clamp.",
    "rounding": "It passes when the layer rounds twice; this one must round once.",
}
_VALUE_CAUSES = {
    "negative": "It passes when no operand has its top bit set: look at signs and sign extension.",
    "magnitude": "It passes with small values: look for overflow, or a signal that is too narrow.",
}
_NUMBERS = {
    "zero_point": "the input's zero point",
    "weight_zero_point": "the weights' zero point",
    "output_zero_point": "the output's zero point",
    "shift": "the shift",
}
_AXES = {
    "batch": "the batch",
    "height": "the result's height",
    "width": "the result's width",
    "channels": "the number of output channels",
    "depth": "the number of input channels",
}


@dataclass(frozen=True)
class Hint:
    """A claim that the target passes as long as some knobs or sizes keep to some choices."""

    text: str
    passing: Mapping[str, Sequence[Any]]
    given: Mapping[str, Any] = field(default_factory=dict)
    """Settings of the shrunk case that the claim takes for granted."""

    @property
    def held(self) -> dict[str, Sequence[Any]]:
        return {**{knob: [choice] for knob, choice in self.given.items()}, **self.passing}


@dataclass(frozen=True)
class Diagnosis:
    smallest: Failure
    hint: Hint | None
    symptoms: Sequence[str]

    @property
    def hints(self) -> list[str]:
        return [*self.symptoms, *([self.hint.text] if self.hint else [])]


def diagnose(specimens: Specimens, failure: Failure) -> Diagnosis:
    """Shrink a failure, and put each guess that the shrunk case suggests to the test until one stands."""
    shrinker, rng = Shrinker(specimens, failure), random.Random(failure.case.seed)
    found: list[Diagnosis] = []
    refuted: set[str] = set()
    with suppress(OutOfTimeError):
        simpler: Failure | None = failure
        while simpler and len(found) <= _MOST_RESTARTS:
            inquiry = _Inquiry(shrinker, shrinker.shrink(simpler), rng)
            hint, simpler = inquiry.first_that_stands(refuted)
            seen = [inquiry.smallest, failure, *inquiry.relatives]
            # A failure that depends on timing looks like anything.
            is_clear = len(inquiry.relatives) >= _EVIDENCE and not (hint and hint.passing.keys() & CONDITIONS)
            seen_in_all = list(symptoms(seen)) if is_clear else []
            # Rounding and saturation also need certain values, but then the values are not the cause.
            if seen_in_all and hint and hint.text in _VALUE_CAUSES.values():
                hint = None
            found.append(Diagnosis(inquiry.smallest, hint, seen_in_all))
    if found and found[-1].hint:
        return found[-1]
    return min(found or [Diagnosis(shrinker.smallest, None, [])], key=_effort)


def _effort(diagnosis: Diagnosis) -> tuple[int, int]:
    """A failure is easiest to follow without stalls or random bits, and after that when it is small."""
    specimen = diagnosis.smallest.specimen
    return sum(not specimen.case.is_plain(knob) for knob in CONDITIONS), specimen.work


def counterexample(shrinker: Shrinker, hint: Hint, start: Case, rng: random.Random) -> Failure | None:
    """A case that fails although the hint says that it passes, from a fresh search."""
    explorer = Explorer(shrinker.specimens, rng, hint.held, start)
    return next(filter(None, map(shrinker.run, explorer.cases(_FRESH_CASES))), None)


class _Inquiry:
    """The experiments around one shrunk case."""

    def __init__(self, shrinker: Shrinker, smallest: Failure, rng: random.Random) -> None:
        self._shrinker, self._specimens, self._rng = shrinker, shrinker.specimens, rng
        self.smallest = smallest
        failures = filter(None, (shrinker.run(self._relative(number)) for number in range(_RELATIVES)))
        self.relatives = list(islice(failures, 2 * _EVIDENCE))
        """Failing cases that differ from the shrunk one only in their data and in being larger."""

    def _relative(self, number: int) -> Specimen:
        rng, specimen = self._rng, self.smallest.specimen
        explorer = Explorer(self._specimens, rng)
        settings: dict[str, Any] = {"seed": rng.randrange(1000), **dict.fromkeys(STARTS.values(), 0)}
        if number % 2 and specimen.case["magnitude"] != "extreme":
            settings |= {"magnitude": "any", "shift": "fitted"}
        specimen = explorer.turned(specimen, settings)
        axes = [axis for axis in specimen.axes if axis in ("width", "channels", "depth")]
        most = max(min(200, 200_000 // specimen.work), 2)
        sizes = {axis: specimen.case[axis] + rng.randrange(min(most, 4)) for axis in axes}
        if number % 4:
            axis = axes[number // 4 % len(axes)] if number % 4 == 1 else "channels"
            sizes[axis] += rng.randrange(most)
        return explorer.resized(specimen, sizes)

    def first_that_stands(self, refuted: set[str]) -> tuple[Hint | None, Failure | None]:
        """A hint that stands, or else a failure that does without something that the shrunk case needs."""
        for hint in self._guesses() if len(self.relatives) >= _EVIDENCE else ():
            if hint.text in refuted:
                continue
            stands, failure = self._test(hint)
            if stands:
                return hint, None
            if failure:
                refuted.add(hint.text)
                if hint.text in (*_CAUSES.values(), *_VALUE_CAUSES.values()):
                    return None, failure
        return None, None

    def _test(self, hint: Hint) -> tuple[bool, Failure | None]:
        """Each failing relative must pass when the hint's change is made, and so must fresh cases."""
        rng, case = self._rng, self.smallest.case
        first = {knob: choices[0] for knob, choices in hint.passing.items()}
        options = {}
        for knob, choices in hint.passing.items():
            shuffled = rng.sample(choices[:256], len(choices[:256]))
            accepted = (each for each in shuffled if self._specimens.make(case.but(**first | {knob: each})))
            options[knob] = list(islice(accepted, _EVIDENCE))
            if not options[knob]:
                return False, None
        twins = []
        for relative in self.relatives:
            before = relative.case.but(**hint.given)
            twin = self._specimens.make(before.but(**{knob: rng.choice(options[knob]) for knob in options}))
            if failure := self._shrinker.run(twin):
                return False, failure
            if twin and self._shrinker.run(self._specimens.make(before)):
                twins.append(twin)
        if len(twins) < _EVIDENCE:
            return False, None
        start = self._specimens.make(case.but(**{knob: options[knob][0] for knob in options})) or twins[0]
        failure = counterexample(self._shrinker, hint, start.case, rng)
        return failure is None, failure

    def _guesses(self) -> Iterator[Hint]:
        case, numbers = self.smallest.case, self.smallest.specimen.numbers

        def guess(text: str, also: Sequence[str] = (), **passing: Sequence[Any]) -> Hint:
            return Hint(
                text, passing, {knob: case[knob] for knob in (*CONDITIONS, *also) if knob not in passing}
            )

        for knob, text in _CAUSES.items():
            if not case.is_plain(knob):
                yield guess(text, (), **{knob: KNOBS[knob].choices[:1]})
        # A driver may move uint8 and its zero point down by 128, so zero points are judged within a type.
        types = ["sums", "data", "weights", "output"]
        for knob, number in numbers.items():
            name, value = _NUMBERS[knob], int(number.view("int8"))
            if knob == "weight_zero_point" and not self.smallest.specimen.trial.region.nodes[0].macs:
                name = "the second operand's zero point"
            others = [each for each in KNOBS[knob].choices if each not in (value, "fitted")]
            text = f"It fails when {name} is {number}, and passes with the others that were tried."
            yield guess(text, ["per_channel"] if knob == "shift" else types, **{knob: others})
            if knob in ZERO_POINTS and value < 0:
                text = f"It passes unless {name} has its top bit set: look at the sign of that zero point."
                yield guess(text, types, **{knob: range(128)})
            if knob in ZERO_POINTS and value:
                yield guess(f"It passes when {name} is 0.", types, **{knob: [0]})
        # Zero points and unsigned types make negative and large numbers too, and so do long sums.
        others = [*types, *ZERO_POINTS]
        for knob, also in (("negative", others), ("magnitude", [*others, "negative", "depth", "kernel"])):
            if not case.is_plain(knob):
                yield guess(_VALUE_CAUSES[knob], also, **{knob: KNOBS[knob].choices[:1]})

        if math.prod(case[axis] for axis in SIZES[:3]) == 2:
            text = "It passes with one pixel: look at how the design goes from one to the next."
            yield guess(text, ["depth"], batch=[1], height=[1], width=[1])
        whole = math.lcm(32, *(size for size in self._specimens.own_sizes if size <= 64))
        for axis in self.smallest.specimen.axes:
            if case[axis] > 1:
                text = f"It passes when {_AXES[axis]} is below {case[axis]:,}."
                yield guess(text, (), **{axis: range(case[axis] - 1, 0, -1)})
        for axis in self.smallest.specimen.axes:
            if case[axis] % whole and any(each.case[axis] > whole for each in self.relatives):
                text = (
                    f"It passes when {_AXES[axis]} is a multiple of {whole}: "
                    "look at the tail, where the last vector is only partly full."
                )
                yield guess(text, (), **{axis: range(whole, 5 * whole, whole)})
