"""A sweep in a few sentences, for the terminal, the notebook and the page alike."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from byoc.explore.analysis.comparison import Difference, differences
from byoc.explore.analysis.cost import bottleneck, growing_loss
from byoc.explore.analysis.points import Point
from byoc.explore.analysis.results import Measurements
from byoc.ir import quoted
from byoc.runtime import LayerProfile
from byoc.tables import is_number
from byoc.text import percent, settings, times


def capitalized(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]


def label(results: Measurements, point: Point) -> str:
    """What tells a point from the others of its model."""
    return settings(
        {name: point.parameters[name] for name in results.comparison.varying or results.parameters}
    )


@dataclass(frozen=True)
class Scaling:
    """The points that differ from the fastest in one parameter alone, the one that matters most."""

    parameter: str
    line: Sequence[Point]
    slowest: Point
    fastest: Point

    @property
    def gain(self) -> float:
        return self.slowest.counters["cycles"] / self.fastest.counters["cycles"]

    @property
    def ideal(self) -> float | None:
        """The gain in peak MACs or, for a target that declares none, in the parameter itself."""
        before, after = (point.cost.ideal_cycles for point in (self.slowest, self.fastest))
        if before and after:
            return before / after if before > after else None
        low, high = (point.parameters[self.parameter] for point in (self.slowest, self.fastest))
        return high / low if is_number(low) and is_number(high) and 0 < low < high else None


def fastest_point(results: Measurements, model: str) -> Point | None:
    """Among those that offload the most."""
    timed = next((each.timed for each in results.comparison.placements[model] if each.timed), [])
    return min(timed, key=lambda point: point.counters["cycles"], default=None)


def scaling(results: Measurements, model: str) -> Scaling | None:
    comparison, fastest = results.comparison, fastest_point(results, model)
    if fastest is None:
        return None
    found = [
        Scaling(name, line, max(line, key=lambda point: point.counters["cycles"]), fastest)
        for name in comparison.varying
        for line in comparison.lines_along(name, comparison.placement_of[fastest].timed)
        if fastest in line and len(line) > 1
    ]
    return max(found, key=lambda each: each.gain, default=None)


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
    if trend := scaling(results, model):
        sentences += _gains(trend, meanings)
    return sentences + left_to_cpu(fastest.offloaded_share)


def _gains(trend: Scaling, meanings: Mapping[str, str]) -> Iterator[str]:
    """How far the cycles fall along a line, and whether more MACs beyond its fastest point are wasted."""
    name, slowest, fastest = trend.parameter, trend.slowest, trend.fastest
    if trend.gain == 1:
        yield f"The cycles do not change with {name}."
        return

    def because(before: Point, after: Point) -> str:
        loss = growing_loss(before.cost, after.cost, meanings)
        return f": {loss}" if loss else ""

    ends = f"From {name}={slowest.parameters[name]} to {fastest.parameters[name]}"
    ideal = f", where {times(trend.ideal)} would be ideal" if trend.ideal else ""
    yield f"{ends} the cycles fall {times(trend.gain)}{ideal}{because(slowest, fastest)}."
    widest = min(trend.line, key=lambda point: point.cost.ideal_cycles or 0)
    if (widest.cost.ideal_cycles or 0) < (fastest.cost.ideal_cycles or 0):
        yield f"Going on to {widest.parameters[name]} gains nothing{because(fastest, widest)}."


def left_to_cpu(share: float | None) -> list[str]:
    if share is None or share == 1:
        return []
    return [f"The CPU does {percent(1 - share)} of the MACs, and its time is not in these cycles."]


def assumed(points: Iterable[Point]) -> str:
    """Each assumption with the values that it takes."""
    values: dict[str, dict[str, None]] = {}
    for point in points:
        for name, value in point.assumptions.items():
            values.setdefault(name, {})[str(value)] = None

    def listed(texts: list[str]) -> str:
        return ", ".join(texts if len(texts) <= 6 else [*texts[:2], "...", texts[-1]])

    return "; ".join(f"{name} = {listed(list(texts))}" for name, texts in values.items())


def caveats(results: Measurements) -> list[str]:
    """What a reader must know before quoting a figure."""
    comparison = results.comparison
    at_clock = (
        f", and so are milliseconds, at a chosen {results.clock_mhz:g} MHz" if results.clock_mhz else ""
    )
    lines = [f"Cycles are the accelerator's alone{at_clock}: the CPU's time is not in them."]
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
    if results.baseline is not None:
        models = [each.name for each in results.models]
        if missing := [name for name in models if not comparison.baseline_of(name)]:
            lines.append(f"The baseline has no cycles for {', '.join(missing)}.")
        hashes = {each.sha256 for each in results.baseline.models}
        if changed := [
            each.name for each in results.models if each.name not in missing and each.sha256 not in hashes
        ]:
            lines.append(f"The baseline ran another version of {', '.join(changed)}.")
        if (earlier := assumed(results.baseline)) != assumed(results):
            lines.append(f"The baseline assumed: {earlier or 'nothing'}.")
    return lines


def placement_changes(results: Measurements, model: str) -> list[tuple[str, Sequence[Difference]]]:
    """For each placement but the first, and for a baseline that has another: a heading and its layers."""
    comparison = results.comparison
    placements = comparison.placements[model]
    changes = [
        (
            f"Placement {each.letter} offloads {percent(each.share)} of the MACs, and differs from A in",
            each.differences,
        )
        for each in placements[1:]
    ]
    own = {each.points[0].placement for each in placements}
    others = {point.placement: point for point in comparison.baseline_of(model) if point.placement not in own}
    for point in others.values() if placements else ():
        offloads = f"offloads {percent(point.offloaded_share)} of the MACs"
        heading = f"The baseline at {settings(point.parameters)} {offloads}, and differs from this sweep in"
        changes.append((heading, differences(point, placements[0].points[0])))
    return [
        (f"{heading} {len(layers)} layer{'s' * (len(layers) != 1)}:", layers) for heading, layers in changes
    ]


def describe_difference(each: Difference) -> str:
    why = f": {each.reason}" if each.reason else ""
    return f"{quoted(each.layer)} runs on {each.here}, not {each.there}{why}"


def failures(results: Measurements) -> list[tuple[Point, str, str]]:
    """Each point that has a reason, with a heading for it."""

    def heading(point: Point) -> str:
        where = f"{point.model if len(results.models) > 1 else ''} {label(results, point)}".strip()
        fate = {"ok": "has no area", "refused": "was refused"}.get(point.status, point.status)
        return f"{where or point.model} {fate}"

    return [
        (point, heading(point), reason) for point in results if (reason := point.reason or point.area_reason)
    ]
