"""Run `byoc check` on seeded mutants of seven designs. It takes about six minutes of processor time."""

import argparse
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from benchmarks.mutation.mutants import KINDS, mutants
from benchmarks.mutation.subjects import SUBJECTS, Networks, Subject, edit, working_copy
from byoc import rtl
from byoc.errors import TargetError, ToolError
from byoc.explore.check import CheckFailure, check
from byoc.explore.check.hints import Diagnosis, counterexample
from byoc.explore.check.shrinking import Shrinker
from byoc.explore.check.specimens import Specimens
from byoc.rtl.design import Build

LEAST_RATE = 0.98
FEW_ELEMENTS = 16
HIDDEN_CASES = 24
"""A mutant that no network exposes does not count towards the rate. A short check of it adds to the hints."""
COLUMNS = ("mutants", "exposed", "caught", "also caught", "few elements", "hinted", "refuted")


@dataclass(frozen=True)
class Outcome:
    kind: str
    change: str
    is_exposed: bool
    """Whether a real network gives a wrong result, hangs or breaks a bus rule."""
    diagnosis: Diagnosis | None
    """What `check` made of the mutant, if it caught it."""
    is_refuted: bool

    @property
    def hints(self) -> list[str]:
        return self.diagnosis.hints if self.diagnosis else []

    def counts(self) -> Counter[str]:
        smallest = self.diagnosis and self.diagnosis.smallest.specimen.trial.region
        facts = (
            True,
            self.is_exposed,
            self.is_exposed and smallest,
            not self.is_exposed and smallest,
            smallest and smallest.outputs[0].type.size <= FEW_ELEMENTS,
            self.hints,
            self.is_refuted,
        )
        return Counter({column: int(bool(fact)) for column, fact in zip(COLUMNS, facts, strict=True)})


def is_refuted(target: rtl.RtlTarget, diagnosis: Diagnosis) -> bool:
    """Whether a search with a seed that `check` did not use finds a failure where the hint denies one."""
    if diagnosis.hint is None:
        return False
    smallest = diagnosis.smallest
    shrinker = Shrinker(Specimens(target, smallest.case.pattern), smallest)
    return bool(counterexample(shrinker, diagnosis.hint, smallest.case, random.Random("again")))


def outcomes(subject: Subject, seed: int, folder: Path) -> Iterator[Outcome]:
    target = working_copy(subject.make_target(), folder)
    networks, original = Networks(target, subject.networks), target.design().build()
    check(target)
    assert networks.are_right()
    lines = None
    if subject.is_general:
        with rtl.coverage() as covered:
            networks.are_right()
        lines = {place for place, hits in covered.lines.items() if hits}

    files = sorted(file for pattern in subject.sources for file in folder.glob(pattern))
    for mutant in mutants(files, random.Random(seed), lines):
        text = mutant.file.read_text()
        edit(target, mutant.file, mutant.applied(text))
        if is_another_design(target, original):
            is_exposed, diagnosis = not networks.are_right(), None
            try:
                check(target, cases=None if is_exposed else HIDDEN_CASES)
            except CheckFailure as failure:
                diagnosis = failure.diagnosis
            refuted = diagnosis is not None and is_refuted(target, diagnosis)
            yield Outcome(mutant.kind, mutant.describe(text), is_exposed, diagnosis, refuted)
        edit(target, mutant.file, text)


def is_another_design(target: rtl.RtlTarget, original: Build) -> bool:
    """A change is no mutant if it does not compile, alters a port, or compiles to the same code."""
    try:
        build = target.design().build()
    except (ToolError, TargetError):
        return False
    return build.ports == original.ports and build.library != original.library


def log(name: str, outcome: Outcome) -> None:
    verdict = "caught" if outcome.diagnosis else "MISSED" if outcome.is_exposed else "passes"
    lines = [
        f"{name} {outcome.kind} {'exposed' if outcome.is_exposed else 'hidden'} {verdict}: {outcome.change}"
    ]
    lines += [str(outcome.diagnosis.smallest.case), *outcome.hints] if outcome.diagnosis else []
    print(*lines, *["REFUTED"] * outcome.is_refuted, sep="\n    ", file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", help=f"some of {', '.join(SUBJECTS)}; by default all")
    parser.add_argument("--seed", type=int, default=2, help="another seed gives other mutants")
    parser.add_argument("--share", type=float, default=1, help="make only this share of the mutants")
    arguments = parser.parse_args()

    rows: dict[str, Counter[str]] = {
        row: Counter() for row in (*(arguments.designs or SUBJECTS), *KINDS, "all")
    }
    for name in arguments.designs or SUBJECTS:
        with tempfile.TemporaryDirectory() as scratch:
            every = outcomes(SUBJECTS[name], arguments.seed, Path(scratch).resolve() / name)
            for outcome in islice(every, round(SUBJECTS[name].mutants * arguments.share)):
                log(name, outcome)
                for row in (name, outcome.kind, "all"):
                    rows[row].update(outcome.counts())

    print(f"{'':12}", *(f"{column:>12}" for column in COLUMNS))
    for row, counts in rows.items():
        print(f"{row:12}", *(f"{counts[column]:12}" for column in COLUMNS))
    rate = rows["all"]["caught"] / max(rows["all"]["exposed"], 1)
    print(f"check catches {rate:.1%} of the mutants that a network exposes (at least {LEAST_RATE:.0%})")


if __name__ == "__main__":
    main()
