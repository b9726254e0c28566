"""Bars of cycles, stacked by cause."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from byoc.explore.analysis.cost import Cost, part_label, part_names
from byoc.explore.reports.figures import Chart
from byoc.text import percent


def stack(
    chart: Chart,
    axes: Axes,
    bars: Sequence[tuple[float, str, Cost]],
    colours: Mapping[str, str],
    meanings: Mapping[str, str],
    *,
    as_shares: bool = False,
) -> float:
    """Draws a bar for each position, title and cost, and returns the height of the tallest."""
    tops, legend = [0.0] * len(bars), []
    for name in part_names(cost for _, _, cost in bars):
        boxes, tips, label = [], [], part_label(name, meanings)
        for index, (x, title, cost) in enumerate(bars):
            if cycles := cost.parts.get(name):
                low = tops[index]
                tops[index] = high = low + (cycles / cost.cycles if as_shares else cycles)
                boxes.append([(x - 0.4, low), (x + 0.4, low), (x + 0.4, high), (x - 0.4, high)])
                tips.append(f"{title}\n{label}: {cycles:,} cycles, {percent(cycles / cost.cycles)}")
        polygons = PolyCollection(boxes, facecolors=colours[name], linewidths=0)
        axes.add_collection(polygons)
        chart.tooltips(polygons, tips)
        legend.append((Patch(color=colours[name]), label))
    axes.set_xlim(bars[0][0] - 0.7, bars[-1][0] + 0.7)
    axes.grid(axis="x", visible=False)
    chart.legend(legend)
    return max(tops)
