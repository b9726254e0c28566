"""A sweep in a few sentences, for the terminal, the notebook and the page alike."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from byoc.explore.analysis.comparison import Difference, Placement, differences
from byoc.explore.analysis.cost import bottleneck, growing_loss
from byoc.explore.analysis.points import Point
from byoc.explore.analysis.results import Measurements
from byoc.ir import quoted
from byoc.runtime import LayerProfile, Profile
from byoc.tables import is_number
from byoc.text import capitalized, percent, plural, settings, times

_NO_GAIN = 1.02
"""A speed-up of less than this is called none."""


def label(results: Measurements, point: Point) -> str:
    """What tells a point from the others of its model."""
    return settings(
        {name: point.parameters[name] for name in results.comparison.varying or results.parameters}
    )


@dataclass(frozen=True)
class Scaling:
    """The points that differ from the fastest in one parameter alone."""

    parameter: str
    line: Sequence[Point]
    """From the least hardware to the most or, where that is not known, from the slowest to the fastest."""

    @classmethod
    def along(cls, parameter: str, points: Sequence[Point]) -> "Scaling":
        line = sorted(points, key=lambda point: -point.cycles)
        if len({point.cost.ideal_cycles for point in line} - {None}) > 1:
            line.sort(key=lambda point: -(point.cost.ideal_cycles or math.inf))
        elif all(is_number(point.parameters[parameter]) for point in line):
            rising = sorted(line, key=lambda point: point.parameters[parameter])
            line = rising if rising[0].cycles >= rising[-1].cycles else rising[::-1]
        return cls(parameter, line)

    @property
    def first(self) -> Point:
        return self.line[0]

    @property
    def last(self) -> Point:
        return self.line[-1]

    @property
    def knee(self) -> Point:
        """The first point that no later one beats by a margin that matters."""
        least = min(point.cycles for point in self.line)
        return next(point for point in self.line if point.cycles <= least * _NO_GAIN)

    @property
    def spread(self) -> float:
        cycles = [point.cycles for point in self.line]
        return max(cycles) / min(cycles)

    @property
    def ideal(self) -> float | None:
        return self.ideal_at(self.last)

    def ideal_at(self, point: Point) -> float | None:
        """The gain in peak MACs or, for a target that declares none, in the parameter itself."""
        before, after = (each.cost.ideal_cycles for each in (self.first, point))
        if before and after:
            return before / after if before > after else None
        low, high = (each.parameters[self.parameter] for each in (self.first, point))
        return high / low if is_number(low) and is_number(high) and 0 < low < high else None


def fastest_point(results: Measurements, model: str) -> Point | None:
    """The fastest of the model's points in the placement that offloads the most."""
    timed = next((each.timed for each in results.comparison.placements[model] if each.timed), [])
    return min(timed, key=lambda point: point.cycles, default=None)


def scalings(results: Measurements, model: str) -> list[Scaling]:
    """How the cycles scale along each parameter that varies, with the greatest effect first."""
    comparison, fastest = results.comparison, fastest_point(results, model)
    if fastest is None:
        return []
    found = [
        Scaling.along(name, line)
        for name in comparison.varying
        for line in comparison.lines_along(name, comparison.placement_of[fastest].timed)
        if fastest in line and len(line) > 1
    ]
    return sorted(found, key=lambda each: -each.spread)


def scaling(results: Measurements, model: str) -> Scaling | None:
    return next(iter(scalings(results, model)), None)


def no_cycles(layers: Sequence[LayerProfile]) -> str:
    """Why a run has no cycles to explain, as a sentence that begins in lower case."""
    if any(row.offloaded for row in layers):
        return "not every target counts cycles, so no bottleneck can be named."
    reasons = Counter(row.reason for row in layers).most_common(1)
    return f"nothing was offloaded, so there are no cycles to count{f': {reasons[0][0]}' if reasons else ''}."


def findings(results: Measurements, model: str) -> list[str]:
    """The bottleneck at the fastest point, then how the cycles scale up to it."""
    placements, fastest = results.comparison.placements[model], fastest_point(results, model)
    if fastest is None:
        return [capitalized(no_cycles(placements[0].points[0].layers)) if placements else "No point ran."]
    meanings, where = results.counter_meanings, label(results, fastest)
    sentence = bottleneck(fastest.cost, meanings)
    sentences = [f"At {where} {sentence}" if where else capitalized(sentence)]
    for trend in scalings(results, model):
        sentences += _gains(trend, results.comparison.varying, meanings)
    return [*sentences, *_against_baseline(results, fastest), *division(fastest.profile)]


def _gains(trend: Scaling, varying: Sequence[str], meanings: Mapping[str, str]) -> Iterator[str]:
    """How far the cycles fall along a line, and where they stop falling."""
    name, first, knee, last = trend.parameter, trend.first, trend.knee, trend.last
    held = settings({each: first.parameters[each] for each in varying if each != name})
    held = held and f", at {held},"
    if trend.spread == 1:
        yield f"The cycles do not change with {name}{held.rstrip(',')}."
        return

    def because(before: Point, after: Point) -> str:
        loss = growing_loss(before.cost, after.cost, meanings)
        return f": {loss}" if loss else ""

    start = f"{name}={first.parameters[name]}"
    if knee is first:
        yield f"Going from {start} to {last.parameters[name]}{held} gains nothing{because(first, last)}."
        return
    ideal = f", where {times(gain)} would be ideal" if (gain := trend.ideal_at(knee)) else ""
    fall = f"the cycles fall {times(first.cycles / knee.cycles)}{ideal}{because(first, knee)}"
    yield f"From {start} to {knee.parameters[name]}{held} {fall}."
    if knee is not last:
        yield f"Going on to {last.parameters[name]} gains nothing{because(knee, last)}."


def _against_baseline(results: Measurements, point: Point) -> Iterator[str]:
    comparison = results.comparison
    if results.baseline and (gain := comparison.gain_over_baseline(point)):
        earlier = comparison.counterparts[point]
        base = f"the baseline's {earlier.cycles:,} cycles on {results.baseline.target_names}"
        slower = sum(each.slower_offloaded for each in comparison.layer_gains(point).values())
        losses = f", with {plural(slower, 'layer')} slower offloaded" if slower else ""
        verdict = f"gains {times(gain)} over" if gain >= 1 else f"takes {times(1 / gain)} as long as"
        yield f"The fastest point {verdict} {base}{losses}."


def division(profile: Profile) -> list[str]:
    """How the work is divided between the accelerators and the host, and whose time is counted."""
    if profile.is_whole and not profile.regions:
        return [f"Nothing is offloaded: the host runs all {profile.macs:,} MACs."]
    sentences = [f"The run has {profile.split}."]
    if profile.is_whole:
        host, rest = profile.host_cycles, profile.accelerator_cycles
        sentences.append(f"The host takes {host:,} cycles, and the accelerator {rest:,}.")
    elif profile.layers_on_cpu:
        sentences.append("The CPU's time is not in these cycles.")
    if profile.host_bytes:
        sentences.append(f"The {profile.host_bytes:,} bytes that the driver rearranged are not timed.")
    return sentences


def held_fixed(results: Measurements) -> dict[str, object]:
    """The targets' parameters that were not varied."""
    targets, varied = results.targets, set(results.comparison.varying)
    return {
        f"{each.name}.{name}" if len(targets) > 1 else name: value
        for each in targets
        for name, value in each.parameters.items()
        if varied.isdisjoint({name, f"{each.name}.{name}"})
    }


def assumed(points: Iterable[Point]) -> str:
    """Each assumption with the values that it takes."""
    values: dict[str, dict[str, None]] = {}
    for point in points:
        for name, value in point.assumptions.items():
            values.setdefault(name, {})[str(value)] = None

    def listed(texts: list[str]) -> str:
        return ", ".join(texts if len(texts) <= 6 else [*texts[:2], "...", texts[-1]])

    return "; ".join(f"{name} = {listed(list(texts))}" for name, texts in values.items())


def _base(results: Measurements, placement: Placement) -> str:
    within = f" in placement {placement.letter}" if results.comparison.mixed else ""
    return label(results, placement.timed[0]) + within


def caveats(results: Measurements) -> list[str]:
    """What a reader must know before quoting a figure."""
    comparison = results.comparison
    if results.is_whole:
        lines = ["Cycles cover the whole inference, so points can be compared whatever each offloads."]
    else:
        lines = ["Cycles cover the accelerator alone: the CPU's time is not in them."]
    if results.clock_mhz:
        lines.append(f"Milliseconds are those cycles at a chosen {results.clock_mhz:g} MHz.")
    if bases := dict.fromkeys(_base(results, each) for each in comparison.all_placements if each.timed[1:]):
        lines.append(f"Speed-ups are over {'; '.join(bases)}.")
    if fixed := held_fixed(results):
        lines.append(f"Held fixed: {settings(fixed)}.")
    if text := assumed(results):
        lines.append(f"Assumed: {text}.")
    if comparison.mixed:
        lines.append("Placements offload different layers, so speed-ups and fronts hold only within one.")
    if results.has_area:
        apart = f", for each {' and '.join(comparison.surroundings)}" if comparison.surroundings else ""
        lines.append(
            f"Area is ECP5 cells from Yosys. The Pareto front weighs cycles and all four resources{apart}."
        )
    if inexact := {layer for point in results for layer in point.inexact_layers}:
        lines.append(f"{len(inexact)} layers equal the target's own reference, and differ from TFLite.")
    return lines if results.baseline is None else [*lines, *_baseline_caveats(results, results.baseline)]


def _baseline_caveats(results: Measurements, baseline: Measurements) -> Iterator[str]:
    def assumptions(sweep: Measurements) -> set[tuple[str, str]]:
        targets = (target for point in sweep for target in point.targets)
        return {(name, str(value)) for target in targets for name, value in target.assumptions.items()}

    if missing := [each.name for each in results.models if not results.comparison.baseline_of(each.name)]:
        yield f"The baseline has no cycles for {', '.join(missing)}."
    if baseline.is_whole != results.is_whole:
        yield "Only one of the two sweeps counts the host, so they cannot be compared."
    hashes = {each.sha256 for each in baseline.models}
    if changed := [
        each.name for each in results.models if each.name not in missing and each.sha256 not in hashes
    ]:
        yield f"The baseline ran another version of {', '.join(changed)}, or read it with other options."
    # A host alone has only some of the assumptions, and is no different for that.
    before, now = assumptions(baseline), assumptions(results)
    is_host_alone = all(each.is_host for each in baseline.targets)
    if before != now and not (is_host_alone and before < now):
        yield f"The baseline assumed: {assumed(baseline) or 'nothing'}."


def placement_changes(results: Measurements, model: str) -> list[tuple[str, Sequence[Difference]]]:
    """For each placement but the first, and for a baseline that has another: a heading and its layers."""
    comparison = results.comparison
    placements = comparison.placements[model]
    changes = []
    for each in placements[1:]:
        offloads = f"offloads {percent(each.points[0].offloaded_share)} of the MACs"
        changes.append((f"Placement {each.letter} {offloads}, and differs from A in", each.differences))
    own = {each.points[0].scope for each in placements}
    earlier = [point for point in comparison.baseline_of(model) if point.is_whole == results.is_whole]
    others = {point.scope: point for point in earlier if point.scope not in own}
    for point in others.values() if placements else ():
        offloads = f"offloads {percent(point.offloaded_share)} of the MACs"
        at = f" at {settings(point.parameters)}" if point.parameters else ""
        heading = f"The baseline{at} {offloads}, and differs from this sweep in"
        changes.append((heading, differences(point, placements[0].points[0])))
    return [(f"{heading} {plural(len(layers), 'layer')}:", layers) for heading, layers in changes]


def describe_difference(each: Difference) -> str:
    why = f": {each.reason}" if each.reason else ""
    return f"{quoted(each.label)} runs on {each.here}, not {each.there}{why}"


def failures(results: Measurements) -> list[tuple[Point, str, str]]:
    """Each point that has a reason, with a heading for it."""

    def heading(point: Point) -> str:
        where = f"{point.model if len(results.models) > 1 else ''} {label(results, point)}".strip()
        fate = {"ok": "has no area", "refused": "was refused"}.get(point.status, point.status)
        return f"{where or point.model} {fate}"

    return [
        (point, heading(point), reason) for point in results if (reason := point.reason or point.area_reason)
    ]
