"""How a model's points look on any chart: each shows its placement and its share of MACs offloaded."""

from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from byoc.explore.analysis.comparison import Placement
from byoc.explore.analysis.points import RESOURCES, Point
from byoc.explore.analysis.results import Measurements
from byoc.explore.analysis.summary import assumed
from byoc.explore.reports.figures import HALF, Chart
from byoc.explore.reports.palette import MUTED
from byoc.tables import grouped
from byoc.text import percent, plural, settings

Legend = list[tuple[Artist, str]]
Position = Callable[[Point], float]

MOST_LABELLED = 25
_MARKERS = "os^DvP<X>"
_CROWD = 100


def cycles(point: Point) -> int:
    return point.counters["cycles"]


def offloaded(point: Point) -> str:
    macs = f"{percent(point.offloaded_share)} of MACs offloaded" if point.macs else "no MACs in the model"
    return f"{macs}, {plural(point.layers_on_cpu, 'layer')} on the CPU"


def tooltip(point: Point) -> str:
    area = ", ".join(f"{amount:,} {RESOURCES[name]}" for name, amount in (point.area or {}).items())
    lines = [settings(point.parameters), f"{cycles(point):,} cycles", offloaded(point), area]
    return "\n".join(filter(None, lines))


class Marks:
    """The points of one model that have cycles, and those of its baseline."""

    def __init__(self, results: Measurements, model: str) -> None:
        self.results, self.model, self.comparison = results, model, results.comparison
        self.placements = [each for each in self.comparison.placements[model] if each.timed]
        self.points = [point for each in self.placements for point in each.timed]
        self.baseline = self.comparison.baseline_of(model)
        self.shares_differ = len({point.offloaded_share for point in self.points}) > 1
        """Whether labels need each point's share of MACs. Otherwise the legend has it."""

    def chart(self, name: str, subject: str, size: tuple[float, float] = HALF) -> Chart:
        """It names what was assumed, since a chart goes onto a slide without its page."""
        assumptions = assumed(self.points).replace(" = ", "=")
        title = f"{subject}: {self.model} on {self.results.target_names}"
        return Chart(name, title, size, assumptions and f"Assumed: {assumptions}")

    def style(self, placement: Placement, colour: str) -> dict[str, Any]:
        """All placements but the first are hollow, so that none passes for it."""
        index = self.placements.index(placement)
        return {"marker": _MARKERS[index % len(_MARKERS)], "mec": colour, "mfc": "white" if index else colour}

    def legend(self, first_colour: str, other_colour: str) -> Legend:
        def entry(index: int, placement: Placement) -> tuple[Artist, str]:
            marker = Line2D([], [], ls="", **self.style(placement, other_colour if index else first_colour))
            letter = f"placement {placement.letter}: " if len(self.placements) > 1 else ""
            first = placement.points[0]
            return marker, "the whole inference" if first.is_whole else letter + offloaded(first)

        return [entry(index, placement) for index, placement in enumerate(self.placements)]

    def dots(self, chart: Chart, axes: Axes, points: Sequence[Point], x: Position, **style: Any) -> Line2D:
        size = 6 if len(self.points) <= _CROWD else 3
        (dots,) = axes.plot([*map(x, points)], [*map(cycles, points)], ls="", ms=size, zorder=3, **style)
        chart.tooltips(dots, [*map(tooltip, points)])
        return dots

    def baseline_dots(self, chart: Chart, axes: Axes, points: Sequence[Point], x: Position) -> Legend:
        legend: Legend = []
        for placement, group in grouped(points, lambda point: point.scope).items():
            marker, name = "x", "baseline"
            if placement != self.points[0].scope:
                marker, name = "+", "baseline, with other layers"
            dots = self.dots(chart, axes, group, x, marker=marker, color=MUTED)
            legend.append((dots, f"{name}: {offloaded(group[0])}"))
        return legend


def label_points(
    chart: Chart, axes: Axes, points: Sequence[Point], x: Position, text: Callable[[Point], str]
) -> None:
    """Write a label beside each point, unless there are so many that the labels would crowd the chart."""
    if len(points) <= MOST_LABELLED:
        for point in sorted(points, key=cycles, reverse=True):
            chart.label(axes, (x(point), cycles(point)), text(point))
