"""The charts of one model in a sweep. A line joins only points of one placement."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from byoc.explore.analysis.cost import part_names
from byoc.explore.analysis.points import RESOURCES, Point
from byoc.explore.analysis.results import Measurements
from byoc.explore.analysis.summary import scaling
from byoc.explore.reports.figures import HALF, WIDE, Chart, scale_axis, shortened, si
from byoc.explore.reports.marks import (
    MOST_LABELLED,
    Legend,
    Marks,
    Position,
    cycles,
    label_points,
    offloaded,
    tooltip,
)
from byoc.explore.reports.palette import FAINT, INK, MUTED, SERIES, part_colours
from byoc.explore.reports.stacks import stack
from byoc.tables import grouped, is_number
from byoc.text import percent, settings

_BARS_PER_INCH = 1.7
_MOST_TICKS = 12
_LOG_SPAN = 4
_FRONT = SERIES[1]
_DASHES = ("-", (0, (5, 2.5)), (0, (3, 1.5, 1, 1.5)))
_LOOKS = [*zip(_DASHES * len(SERIES), SERIES * len(_DASHES), strict=True)]
"""The dashes and the colour that tell one line from the others, even where two coincide."""


def model_charts(results: Measurements, model: str) -> Iterator[Chart]:
    marks = Marks(results, model)
    if not marks.points:
        return
    # The parameter that matters most leads. The causes fill out the last row.
    trend = scaling(results, model)
    names = results.comparison.varying or results.parameters[:1]
    names = sorted(names, key=lambda name: trend is None or name != trend.parameter)
    yield from (cycles_against(marks, name) for name in names)
    yield causes(marks, trend.line if trend else marks.points, HALF if len(names) % 2 or not names else WIDE)
    if any(point.area for point in marks.points):
        yield area_against_cycles(marks)


@dataclass(frozen=True)
class _Scale:
    """Where the values of a parameter lie along x."""

    places: Mapping[Any, float]
    numeric: bool

    @classmethod
    def of(cls, values: Sequence[Any]) -> "_Scale":
        if all(map(is_number, values)):
            return cls({value: value for value in sorted(values)}, numeric=True)
        return cls({value: at for at, value in enumerate(dict.fromkeys(values))}, numeric=False)

    def apply(self, axes: Axes) -> None:
        axes.margins(x=0.15)
        if self.numeric and _spans_widely(list(self.places)):
            low, high = min(self.places), max(self.places)
            room_for_labels = high * (high / low) ** 0.08
            scale_axis(axes, axes.xaxis, [low, room_for_labels], log=True)
        if len(self.places) <= _MOST_TICKS or not self.numeric:
            axes.set_xticks(list(self.places.values()), [shortened(value, 20) for value in self.places])


def _spans_widely(values: Sequence[float]) -> bool:
    return max(values) >= _LOG_SPAN * min(values) > 0


def _scale_cycles(marks: Marks, axes: Axes, heights: Sequence[float]) -> None:
    scale_axis(axes, axes.yaxis, heights, log=_spans_widely(heights))
    axes.set_ylabel(f"cycles of the {'whole inference' if marks.results.is_whole else 'accelerator alone'}")


def cycles_against(marks: Marks, name: str) -> Chart:
    """A line for each combination of the other parameters."""
    chart = marks.chart(f"cycles-by-{name}", f"Cycles by {name}")
    axes = chart.figure.subplots()
    earlier = [point for point in marks.baseline if point.setting(name) is not None]
    scale = _Scale.of([point.setting(name) for point in (*marks.points, *earlier)])

    def x(point: Point) -> float:
        return scale.places[point.setting(name)]

    def rest(point: Point) -> str:
        return settings({each: point.parameters[each] for each in marks.comparison.varying if each != name})

    def label(point: Point) -> str:
        share = percent(point.offloaded_share) if marks.shares_differ else ""
        return si(cycles(point)) + (share and f" ({share})") if len(series) == 1 else share

    def join(line: Sequence[Point], **style: Any) -> None:
        if scale.numeric:
            axes.plot([*map(x, line)], [*map(cycles, line)], **style)

    series = list(dict.fromkeys(map(rest, marks.points)))
    few = len(series) <= len(_LOOKS)
    looks = dict(zip(series, _LOOKS, strict=False)) if few and len(series) > 1 else {}
    colours = {text: colour for text, (_, colour) in looks.items()}
    for placement in marks.placements:
        # Those that offload less must not draw the eye.
        first = placement is marks.placements[0]
        plain = SERIES[0] if first else FAINT
        for text, line in grouped(sorted(placement.timed, key=x), rest).items():
            dashes, colour = looks.get(text, ("-", plain))
            join(line, color=colour, lw=1.6 if few else 0.4, ls=dashes if first else ":")
        by_colour = grouped(placement.timed, lambda point: colours.get(rest(point), ""))
        for colour, points in by_colour.items():
            marks.dots(chart, axes, points, x, **marks.style(placement, colour or plain))
    for group in grouped(sorted(earlier, key=x), lambda point: point.scope).values():
        for line in marks.comparison.lines_along(name, group):
            join(line, color=FAINT, lw=1.2 if few else 0.4, zorder=1)
    label_points(chart, axes, marks.points, x, label)

    legend: Legend = [
        (Line2D([], [], color=colour, ls=dashes), text) for text, (dashes, colour) in looks.items()
    ]
    legend += marks.legend(INK, INK) if colours else marks.legend(SERIES[0], FAINT)
    legend += marks.baseline_dots(chart, axes, earlier, x)
    # A baseline on the host alone has no such parameter, so it is a level across the chart.
    counterparts = dict.fromkeys(filter(None, map(marks.comparison.counterparts.get, marks.points)))
    levels = [each for each in counterparts if each not in earlier and each.scope == marks.points[0].scope]
    if drawn_levels := [axes.axhline(cycles(each), color=MUTED, lw=1.2) for each in levels]:
        legend.append((drawn_levels[0], f"baseline: {offloaded(levels[0])}"))
    lines = grouped(sorted(marks.placements[0].timed, key=x), rest).values() if scale.numeric else ()
    # The lowest ideal bounds them all, and more lines would be taken for measurements.
    if ideal := min(filter(None, (_ideal(line, x) for line in lines)), default=()):
        (drawn,) = axes.plot(*zip(*ideal, strict=True), lw=1, color=MUTED, ls=(0, (4, 3)))
        meaning = "every MAC slot used" if marks.points[0].cost.ideal_cycles else f"as 1/{name}"
        legend.append((drawn, f"ideal: {meaning}"))

    scale.apply(axes)
    _scale_cycles(marks, axes, [*map(cycles, (*marks.points, *earlier, *levels)), *(y for _, y in ideal)])
    axes.set_xlabel(shortened(name, 60))
    chart.legend(legend)
    return chart


def _ideal(line: Sequence[Point], x: Position) -> tuple[tuple[float, float], ...]:
    """The accelerator at its peak or, if it has none, gaining as the parameter grows."""
    floors = {point: floor for point in line if (floor := point.cost.ideal_cycles)}
    first, last = line[0], line[-1]
    if not floors and x(first) > 0 and last.accelerator_cycles < first.accelerator_cycles:
        floors = {point: first.accelerator_cycles * x(first) / x(point) for point in line}
    # A faster accelerator leaves the host's cycles as they are.
    return tuple((x(point), floor + point.cost.host_cycles) for point, floor in floors.items())


def causes(marks: Marks, main_line: Sequence[Point], size: tuple[float, float]) -> Chart:
    """A bar for each point or, where there are many, for some along the main line."""
    chart = marks.chart("causes", "Where the cycles go", size)
    axes = chart.figure.subplots()
    points, names = marks.points, marks.comparison.varying
    most = round(_BARS_PER_INCH * size[0])
    if len(points) > most or len(names) > 2:
        step = (len(main_line) - 1) / (most - 1)
        points = list(dict.fromkeys(main_line[round(at * step)] for at in range(most)))
    shown = [name for name in names if len({each.parameters[name] for each in points}) > 1]
    fixed = settings({name: points[0].parameters[name] for name in names if name not in shown})

    def tick(point: Point) -> str:
        letter = f"{marks.comparison.placement_of[point].letter}: " if len(marks.placements) > 1 else ""
        values = [shortened(point.parameters[name], 12) for name in shown]
        return "\n".join([*values, letter + percent(point.offloaded_share)])

    bars = [(at, tooltip(point), point.cost) for at, point in enumerate(points)]
    colours = part_colours(part_names(point.cost for point in marks.results))
    tallest = stack(chart, axes, bars, colours, marks.results.counter_meanings, as_shares=True)
    axes.set_xticks(range(len(points)), map(tick, points), size=9.5 if len(points) <= size[0] else 8.5)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    xlabel = ", ".join([*shown, "MACs offloaded"]) + (f" (at {fixed})" if fixed else "")
    axes.set(ylim=(0, tallest), xlabel=shortened(xlabel, 90), ylabel="share of each point's cycles")
    return chart


def area_against_cycles(marks: Marks) -> Chart:
    """A panel for each resource that varies."""
    points, earlier = ([each for each in group if each.area] for group in (marks.points, marks.baseline))
    areas = [point.area or {} for point in (*points, *earlier)]
    resources = [name for name in RESOURCES if len({area[name] for area in areas}) > 1] or ["luts"]
    chart = marks.chart("area", "Area against cycles", WIDE if len(resources) > 1 else HALF)
    panels = chart.figure.subplots(1, len(resources), sharey=True, squeeze=False)[0]
    for axes, resource in zip(panels, resources, strict=True):
        baseline_key = _area_panel(marks, chart, axes, resource, points, earlier)
    _scale_cycles(marks, panels[0], [*map(cycles, (*points, *earlier))])

    legend: Legend = [(Line2D([], [], color=_FRONT, marker="o", lw=1), "on the Pareto front")]
    legend += marks.legend(FAINT, FAINT) + baseline_key
    if len(points) <= MOST_LABELLED and (names := marks.comparison.varying):
        legend.append(
            (Line2D([], [], ls=""), f"labels: {'/'.join(names)}" + " (MACs offloaded)" * marks.shares_differ)
        )
    chart.legend(legend)
    return chart


def _area_panel(
    marks: Marks, chart: Chart, axes: Axes, resource: str, points: list[Point], earlier: list[Point]
) -> Legend:
    comparison = marks.comparison

    def x(point: Point) -> float:
        return (point.area or {})[resource]

    def label(point: Point) -> str:
        values = "/".join(str(point.parameters[name]) for name in comparison.varying)
        return values + f" ({percent(point.offloaded_share)})" * marks.shares_differ

    kinds = grouped(points, lambda point: (comparison.placement_of[point], point in comparison.on_front))
    for (placement, on_front), group in kinds.items():
        marks.dots(chart, axes, group, x, **marks.style(placement, _FRONT if on_front else FAINT))
    for front in comparison.fronts:
        if front[0].model == marks.model:
            steps = _staircase(front, x)
            axes.step([*map(x, steps)], [*map(cycles, steps)], where="post", color=_FRONT, lw=1)
    label_points(chart, axes, points, x, label)
    amounts = [*map(x, (*points, *earlier))]
    scale_axis(axes, axes.xaxis, [*amounts, 1.15 * max(amounts)], log=False)
    axes.set_xlabel(f"{RESOURCES[resource]} of an ECP5")
    return marks.baseline_dots(chart, axes, earlier, x)


def _staircase(front: Sequence[Point], x: Position) -> list[Point]:
    """The points of a front that are faster than every point that takes less of this one resource."""
    steps: list[Point] = []
    for point in sorted(front, key=lambda each: (x(each), cycles(each))):
        if not steps or cycles(point) < cycles(steps[-1]):
            steps.append(point)
    return steps
