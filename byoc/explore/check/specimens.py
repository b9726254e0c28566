"""Turn a case into a graph with its inputs, ask the target whether it takes that graph, and run it."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np

from byoc import rtl
from byoc.backend import Meter, Region, Target
from byoc.errors import GraphError, ToolError
from byoc.explore.check.cases import CONDITIONS, SIZES, Case
from byoc.explore.check.recipes import make_node
from byoc.explore.check.replay import Trial
from byoc.explore.check.slots import Maker, Wish
from byoc.pattern import Apply, Either, Subpattern, find_matches

_MOST_VARIANTS = 256


@dataclass(frozen=True)
class Specimen:
    """A case that the target accepts, with its graph."""

    case: Case
    """Its settings are exactly those that went into the graph."""
    trial: Trial
    numbers: Mapping[str, np.integer]
    """The zero points and the shift as the graph has them."""

    @property
    def axes(self) -> list[str]:
        return [axis for axis in SIZES if axis in self.case.settings]

    @property
    def work(self) -> int:
        """The graph's MACs, and the elements that go in and come out."""
        region = self.trial.region
        tensors = (*region.inputs, *region.constants, *region.outputs)
        return sum(node.macs for node in region.nodes) + sum(value.type.size for value in tensors)

    def conditions(self) -> AbstractContextManager[object]:
        case = self.case
        return rtl.conditions(
            stalls=case["stalls"] / 100, random_state=case["random_state"], seed=case.seed, strict=True
        )

    def run(self, meter: Meter | None = None) -> "Failure | None":
        try:
            with self.conditions():
                error: Exception | None = self.trial.run(meter or Meter())
        except ToolError:
            raise
        except Exception as raised:  # A driver that cannot cope with a shape has a bug like any other.
            error = raised
        return Failure(self, error) if error else None


@dataclass(frozen=True)
class Failure:
    specimen: Specimen
    error: Exception

    @property
    def case(self) -> Case:
        return self.specimen.case


def _variants(part: Subpattern) -> Iterator[Subpattern]:
    """Each way of choosing among a pattern's alternatives and operators."""
    if isinstance(part, Either):
        for alternative in part.alternatives:
            yield from _variants(alternative)
    elif isinstance(part, Apply):
        for *operands, operator in itertools.product(*map(_variants, part.operands), part.choices):
            yield replace(part, choices=(operator,), operands=tuple(operands))  # type: ignore[arg-type]
    else:
        yield part


class Specimens:
    """Makes the specimens of one of a target's patterns."""

    def __init__(self, target: Target, index: int) -> None:
        self.target, self.index, self.patterns = target, index, list(target.patterns)
        self.pattern = self.patterns[index]
        self.variants = list(itertools.islice(_variants(self.pattern.shape), _MOST_VARIANTS))
        self.refusals: Counter[str] = Counter()
        self.last_refusal = ""
        """Why the latest case was not accepted. It is empty if the case was no graph at all."""
        self.work_per_cycle = 0.0
        """The most that the target has done in a cycle so far. It is infinite if cycles are not counted."""
        # Hardware tends to go wrong where a tensor is just over or under one of its own sizes.
        self.own_sizes = [
            each for each in target.parameters.values() if type(each) is int and 1 < each <= 4096
        ]

    def note_speed(self, specimen: Specimen, meter: Meter) -> None:
        cycles = sum(counters.get("cycles", 0) for counters in meter.charges.values())
        self.work_per_cycle = max(self.work_per_cycle, specimen.work / cycles if cycles else math.inf)

    def make(self, case: Case) -> Specimen | None:
        """None if the case makes no sense for the pattern, is too large, or is refused by the target."""
        maker, self.last_refusal = Maker(case, make_node), ""
        if maker["variant"] >= len(self.variants):
            return None
        shape = tuple(map(maker.size, SIZES[4 - maker["rank"] : 4]))
        results = []
        try:
            for number in range(case["layers"]):
                maker.captured = {}
                with maker.builder.layer(self.pattern.name + (f" {number + 1}" * (case["layers"] > 1))):
                    results.append(maker.make(self.variants[case["variant"]], Wish(shape), str(number)))
            graph = maker.builder.build(*results)
        except GraphError:
            return None
        reasons: list[str] = []
        matches = find_matches(graph, self.patterns, declined=lambda _, why: reasons.append(why.reason))
        if not matches or sum(len(match.nodes) for match in matches) < len(graph.nodes):
            self.refusals.update(reasons)
            self.last_refusal = reasons[0] if reasons else ""
            return None
        inputs = {value: maker.known[value] for value in graph.inputs}
        used = Case(self.index, case.seed, {**{knob: case[knob] for knob in CONDITIONS}, **maker.used})
        return Specimen(used, Trial(self.target, Region.of(graph, matches), inputs), maker.numbers)
