"""Run the cases of each pattern on a target, and explain the first that fails."""

import itertools
import os
import random
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from byoc import rtl
from byoc.backend import Meter, Target
from byoc.compiler import plan
from byoc.errors import HardwareError, InputError, TargetError
from byoc.explore.analysis.blame import describe_error
from byoc.explore.check.cases import Case
from byoc.explore.check.exploring import Explorer
from byoc.explore.check.hints import Diagnosis, diagnose
from byoc.explore.check.replay import CycleWindow, Replay, Trial
from byoc.explore.check.specimens import Specimens
from byoc.explore.check.symptoms import exhibit
from byoc.explore.check.vectors import save_vectors
from byoc.inputs import seeded_inputs
from byoc.ir import Graph, quoted
from byoc.ops import trace

_USUAL_CASES, _FEWEST_CASES, _CASES_IN_ALL = 100, 40, 600
"""A target with many patterns gets fewer cases for each, so that its check stays quick."""


class CheckFailure(HardwareError):
    """A target failed its check."""

    case: Case | None = None
    """The smallest case that was found to fail. It is None if a layer of a given model failed."""
    diagnosis: Diagnosis | None = None


@dataclass(frozen=True)
class CheckReport:
    cases: dict[str, int]
    """How many cases passed, for each pattern."""
    layers: int
    """How many layers of the given models passed."""


def check(
    target: Target,
    *,
    cases: int | None = None,
    seed: int = 0,
    models: Iterable[Graph] = (),
    progress: Callable[[str], None] = lambda status: None,
) -> CheckReport:
    """Try `cases` graphs for each pattern, then the regions of any `models`. Raises `CheckFailure`.

    By default each pattern gets up to 100 cases, and then as many more as it takes to try each long
    size, and each zero point and shift that the target accepts.
    """
    if target.is_host or not list(target.patterns):
        raise TargetError(
            f"target {target.name} has no patterns to make cases from; "
            "to test a host, run a model on it with `byoc run`"
        )
    if isinstance(target, rtl.RtlTarget):
        target.design().build()
    by_pattern = [Specimens(target, index) for index in range(len(list(target.patterns)))]
    passed: Counter[str] = Counter()
    tried: dict[str, set[Any]] = {}
    usual = min(max(_CASES_IN_ALL // len(by_pattern), _FEWEST_CASES), _USUAL_CASES)
    for specimens in by_pattern:
        name = specimens.pattern.name
        explorer = Explorer(specimens, random.Random(f"{seed} {specimens.index}"))
        passed[name] += 0
        chosen = explorer.cases(usual if cases is None else cases)
        for specimen in itertools.chain(chosen, explorer.leftovers(tried) if cases is None else ()):
            progress(f"pattern {name}, case {passed[name] + 1}")
            if failure := specimen.run(meter := Meter(on_progress=lambda status: None)):
                progress("a case fails; shrinking it")
                raise _explained(diagnose(specimens, failure))
            specimens.note_speed(specimen, meter)
            passed[name] += 1

    layers: Counter[str] = Counter()
    for graph in models:
        layers += _check_model(target, graph, seed, progress)
    for specimens in by_pattern:
        if not passed[name := specimens.pattern.name] + layers[name]:
            reasons = specimens.refusals.most_common(1)
            raise TargetError(
                f"byoc could make no graph that pattern {quoted(name)} accepts"
                f"{f' ({reasons[0][0]})' if reasons else ''}; give a model that has one, with --model"
            )
    return CheckReport(dict(passed), layers.total())


def _explained(diagnosis: Diagnosis) -> CheckFailure:
    smallest, hints = diagnosis.smallest, diagnosis.hints
    lines = [describe_error(smallest.error), *hints, "The smallest case that fails:", exhibit(smallest)]
    error = CheckFailure("\n".join(lines))
    error.case, error.diagnosis = smallest.case, diagnosis
    return error


def replay_case(
    target: Target,
    case: Case,
    wave: str | os.PathLike[str] | None = None,
    *,
    cycles: CycleWindow | None = None,
    vectors: str | os.PathLike[str] | None = None,
) -> Replay:
    """Run one case again, for a waveform or test vectors."""
    is_known = case.pattern < len(list(target.patterns))
    specimen = Specimens(target, case.pattern).make(case) if is_known else None
    if specimen is None:
        raise InputError(f"target {target.name} does not accept the case {case}")
    trial = specimen.trial
    if vectors is not None:
        save_vectors(vectors, target, trial.region.matches[-1], trial.with_results())
    with specimen.conditions():
        replayed = trial.record(wave, cycles) if wave else Replay("", trial.run(Meter()))
    saved = [f"wrote the test vectors to {vectors}"] if vectors is not None else []
    return Replay("; ".join(filter(None, [*saved, replayed.summary])), replayed.failure)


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
