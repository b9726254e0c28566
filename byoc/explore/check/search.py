"""Look for a case that a target fails, and shrink it while finding out what the failure needs."""

import math
import os
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from byoc import rtl
from byoc.backend import Meter, Region, Target
from byoc.compiler import plan
from byoc.errors import GraphError, HardwareError, InputError, TargetError, ToolError
from byoc.explore.analysis.blame import describe_error
from byoc.explore.check.cases import CONDITIONS, HARD_VALUES, KNOBS, SIZES, Case
from byoc.explore.check.diagnosis import exhibit, symptoms
from byoc.explore.check.graphs import make_graph
from byoc.explore.check.replay import CycleWindow, Replay, Trial
from byoc.explore.check.vectors import save_vectors
from byoc.inputs import seeded_inputs
from byoc.ir import Graph, quoted
from byoc.ops import trace
from byoc.pattern import find_matches
from byoc.runtime import MismatchError

_ATTEMPTS = 1500
"""At finding the first case that a pattern accepts."""
_SHAPING = [knob for knob in KNOBS if knob not in (*SIZES, *CONDITIONS, "batch")]
_SEEDS = 6
"""A simpler case has other data, so it passes only if it does so with this many."""


class CheckFailure(HardwareError):
    """`case` is the smallest that was found to fail."""

    case: Case | None = None


@dataclass(frozen=True)
class CheckReport:
    cases: dict[str, int]
    """How many passed, for each pattern."""
    layers: int
    """How many layers of the given models passed."""


def check(
    target: Target,
    *,
    cases: int = 100,
    seed: int = 0,
    models: Iterable[Graph] = (),
    progress: Callable[[str], None] = lambda status: None,
) -> CheckReport:
    """Try `cases` graphs for each pattern, then the regions of any `models`. Raises `CheckFailure`."""
    if isinstance(target, rtl.RtlTarget):
        target.design().build()
    checker, rng = _Checker(target, progress), random.Random(seed)
    passed: Counter[str] = Counter()
    for index, pattern in enumerate(checker.patterns):
        passed[pattern.name] += 0
        for case in checker.accepted_cases(index, cases, rng):
            progress(f"pattern {pattern.name}, case {passed[pattern.name] + 1} of {cases}")
            if failure := checker.failure(case):
                raise checker.explain(case, failure)
            passed[pattern.name] += 1

    layers: Counter[str] = Counter()
    for graph in models:
        layers += _check_model(target, graph, seed, progress)
    if untested := [name for name in passed if not passed[name] + layers[name]]:
        reasons = checker.refusals[untested[0]].most_common(1)
        raise TargetError(
            f"byoc could make no graph that pattern {quoted(untested[0])} accepts"
            f"{f' ({reasons[0][0]})' if reasons else ''}; give a model that has one, with --model"
        )
    return CheckReport(dict(passed), layers.total())


def replay_case(
    target: Target,
    case: Case,
    wave: str | os.PathLike[str] | None = None,
    *,
    cycles: CycleWindow | None = None,
    vectors: str | os.PathLike[str] | None = None,
) -> Replay:
    """Run one case again, for a waveform or test vectors."""
    checker = _Checker(target, lambda status: None)
    trial = checker.trial(case) if case.pattern < len(checker.patterns) else None
    if trial is None:
        raise InputError(f"target {target.name} does not accept the case {case}")
    if vectors is not None:
        save_vectors(vectors, target, trial.region.matches[-1], trial.with_results())
    with _conditions(case):
        replayed = trial.record(wave, cycles) if wave else Replay("", trial.run(Meter()))
    saved = [f"wrote the test vectors to {vectors}"] if vectors is not None else []
    return Replay("; ".join(filter(None, [*saved, replayed.summary])), replayed.failure)


def _conditions(case: Case) -> AbstractContextManager[object]:
    return rtl.conditions(
        stalls=case["stalls"] / 100, random_state=case["random_state"], seed=case.seed, strict=True
    )


def _check_model(target: Target, graph: Graph, seed: int, progress: Callable[[str], None]) -> Counter[str]:
    planned = plan(graph, [target])
    regions = [region for owner, region in planned.regions if owner]
    wanted = {value for region in regions for value in region.inputs}
    known = {
        value: array for value, array in trace(planned.graph, *seeded_inputs(graph, seed)) if value in wanted
    }
    for region in regions:
        with rtl.conditions(stalls=0.3, random_state=True, seed=seed, strict=True):
            if failure := Trial(target, region, known).run(Meter(on_progress=progress)):
                raise CheckFailure(f"with stalls and a random initial state, {failure}")
    return Counter(match.pattern.name for region in regions for match in region.matches)


class _Checker:
    def __init__(self, target: Target, progress: Callable[[str], None]) -> None:
        self.target, self.patterns, self._progress = target, list(target.patterns), progress
        self.refusals: dict[str, Counter[str]] = {pattern.name: Counter() for pattern in self.patterns}
        # Hardware tends to go wrong where a tensor is just over or under one of its own sizes.
        self._own_sizes = [
            each for each in target.parameters.values() if type(each) is int and 1 < each <= 1024
        ]

    def trial(self, case: Case) -> Trial | None:
        """None if the case is no graph, or the target would not take all of it."""
        pattern = self.patterns[case.pattern]
        refusals = self.refusals[pattern.name]
        try:
            graph, known = make_graph(pattern, case)
        except GraphError:
            return None
        matches = find_matches(graph, self.patterns, declined=lambda _, why: refusals.update([why.reason]))
        if not matches or sum(len(match.nodes) for match in matches) < len(graph.nodes):
            return None
        return Trial(self.target, Region.of(graph, matches), known)

    def accepted_cases(self, pattern: int, count: int, rng: random.Random) -> Iterator[Case]:
        """A walk that turns one knob at a time, so that a narrow check does not leave only plain cases."""
        own = [size + step for size in self._own_sizes for step in (-1, 0, 1, size + 1)]

        def choice(knob: str) -> Any:
            return rng.choice(
                own if own and knob in SIZES[2:] and rng.random() < 0.3 else KNOBS[knob].choices
            )

        def jump() -> Case | None:
            """To anywhere, but most often to the kernels and round sizes that hardware is built for."""
            share = rng.random() / 2
            settings = {knob: choice(knob) for knob in (*_SHAPING, *SIZES) if rng.random() < share}
            settings |= {"kernel": choice("kernel")} if rng.random() < 0.5 else {}
            settings |= {knob: rng.choice([*own[1::4], 16, 64]) for knob in SIZES[2:] if rng.random() < 0.4}
            case = Case(pattern, 0, settings)
            if not self.trial(case):
                return None
            for knob in SIZES:
                case = turn(case, knob, 1)
            return case

        def turn(case: Case, knob: str, to: Any = None) -> Case:
            turned = case.but(**{knob: choice(knob) if to is None else to})
            return turned if turned[knob] == case[knob] or self.trial(turned) else case

        walker = next(filter(None, (jump() for _ in range(_ATTEMPTS))), None)
        for _ in range(count if walker else 0):
            walker = (rng.random() < 0.3 and jump()) or walker
            assert walker is not None
            for knob in rng.sample(_SHAPING, len(_SHAPING) // 2):
                walker = turn(walker, knob)
            # The walker keeps its small sizes, which make its steps cheap.
            reseeded = walker.but(rng.randrange(1000))
            case = reseeded if self.trial(reseeded) else walker
            for knob in (*rng.sample([*SIZES, "batch"], 5), *CONDITIONS):
                case = turn(case, knob)
            yield case

    def failure(self, case: Case) -> Exception | None:
        trial = self.trial(case)
        try:
            with _conditions(case):
                return trial.run(Meter()) if trial else None
        except ToolError:
            raise
        except Exception as error:  # a driver that cannot cope with a shape has a bug like any other
            return error

    def _failing(self, case: Case, seeds: int = _SEEDS) -> tuple[Case, Exception] | None:
        for number in range(seeds):
            if failure := self.failure(reseeded := case.but(case.seed + number)):
                return reseeded, failure
        return None

    def explain(self, case: Case, failure: Exception) -> CheckFailure:
        """What a failure needs is found while it is large, where chance matters least. Then it is shrunk."""
        self._progress("a case fails; shrinking it")
        # With every kind of value present, a knob cannot look needed for standing in for another.
        for knob, hard in HARD_VALUES.items():
            if case.is_plain(knob) or (knob in SIZES and case[knob] < hard):
                case, failure = self._failing(case.but(**{knob: hard}), seeds=2) or (case, failure)
        causes = []
        for knob in (name for name in KNOBS if name not in SIZES and not case.is_plain(name)):
            plain = case.but(**{knob: KNOBS[knob].choices[0]})
            if found := self._failing(plain):
                case, failure = found
            elif KNOBS[knob].cause and self.trial(plain):
                causes.append(knob)
        hints = list(symptoms(failure))
        # A rare failure comes and goes with the data, so the knobs would get blame by chance.
        steady = sum(bool(self.failure(case.but(case.seed + n))) for n in range(_SEEDS)) > _SEEDS / 2
        if conditions := [knob for knob in causes if knob in CONDITIONS]:
            hints = [KNOBS[knob].cause for knob in conditions]
        elif steady and self._needs_a_tail(case):
            hints.append("It passes when sizes are whole vectors: look at the tail, the last vector's part.")
        elif steady or not hints:
            hints += [KNOBS[knob].cause for knob in causes]

        shrunk = True
        while shrunk:
            shrunk = False
            for knob in (*SIZES, *KNOBS):
                for choice in _plainer(knob, case):
                    if found := self._failing(case.but(**{knob: choice}), seeds=2):
                        (case, failure), shrunk = found, True
                        break

        if not hints and isinstance(failure, MismatchError) and case["height"] * case["width"] > 1:
            hints = ["It passes with one pixel: look at what is left over from one to the next."]
        trial = self.trial(case)
        assert trial is not None
        lines = [describe_error(failure), *hints, "The smallest case that fails:"]
        error = CheckFailure("\n".join([*lines, exhibit(trial.region, trial.known, failure)]))
        error.case = case
        return error

    def _needs_a_tail(self, case: Case) -> bool:
        """Whether the same work passes with its channels rounded up, so that no vector is partly full."""
        whole = math.lcm(32, *(size for size in self._own_sizes if size <= 64))
        rounded = case.but(**{knob: -(-case[knob] // whole) * whole for knob in ("channels", "depth")})
        while not self.trial(rounded) and (rounded["height"], rounded["width"]) != (1, 1):
            rounded = rounded.but(height=-(-rounded["height"] // 2), width=-(-rounded["width"] // 2))
        if not self.trial(rounded):
            rounded = rounded.but(channels=whole)
        return bool(self.trial(rounded)) and not self._failing(rounded)


def _plainer(knob: str, case: Case) -> list[Any]:
    choices = KNOBS[knob].choices
    return (
        [each for each in choices if each < case[knob]]
        if knob in SIZES
        else list(choices[: choices.index(case[knob])])
    )
