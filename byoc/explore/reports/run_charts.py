"""The charts of one run."""

from collections.abc import Mapping, Sequence

from matplotlib.artist import Artist
from matplotlib.ticker import MaxNLocator

from byoc.explore.analysis.cost import Cost, traffic
from byoc.explore.reports.figures import WIDE, Chart, scale_axis
from byoc.explore.reports.palette import INK, SERIES
from byoc.explore.reports.stacks import stack
from byoc.runtime import LayerProfile, Profile, TargetInfo
from byoc.tables import grouped

_MOST_NUMBERED = 40


def cycles_by_layer(
    profile: Profile, numbers: Mapping[str, int], colours: Mapping[str, str], meanings: Mapping[str, str]
) -> Chart:
    chart = Chart("layers", "Cycles of each layer, by cause", WIDE)
    axes = chart.figure.subplots()
    layers = grouped((row for row in profile.layers if row.cycles), lambda row: row.name)
    names = profile.labels
    bars = [
        (numbers[name], f"{numbers[name]}. {names[name]}", Cost.of_layers(rows, profile.targets))
        for name, rows in layers.items()
    ]
    tallest = stack(chart, axes, bars, colours, meanings)
    scale_axis(axes, axes.yaxis, [tallest], log=False)
    axes.xaxis.set_major_locator(
        MaxNLocator(_MOST_NUMBERED, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
    )
    axes.set(xlabel="layer, numbered as in the table", ylabel="cycles")
    return chart


def roofline(target: TargetInfo, layers: Sequence[LayerProfile], numbers: Mapping[str, int]) -> Chart | None:
    """None if no layer has both MACs and counted cycles and bytes."""
    own = [row for row in layers if row.target == target.name and row.offloaded]
    rows = [row for row in own if row.macs and row.cycles and traffic(row.counters) is not None]
    whole = Cost.of_layers(own, [target])
    moved = traffic(whole.counters)
    if not rows or not moved:
        return None
    chart = Chart(f"roofline-{target.name}", f"Roofline of {target.name}", (7.4, 4.5))
    axes = chart.figure.subplots()
    macs, peak, limit = sum(row.macs for row in own), target.peak_macs_per_cycle, whole.bytes_per_cycle

    intensities = {row.name: row.macs / bytes_ for row in rows if (bytes_ := traffic(row.counters))}
    xs = [*intensities.values(), macs / moved, *([peak / limit] if peak and limit else [])]
    left, right = min(xs) / 2, max(xs) * 2
    spots = {row.name: (intensities.get(row.name, right), row.macs / row.counters["cycles"]) for row in rows}
    legend: list[tuple[Artist, str]] = []

    def mark(kind: str, marker: str, colour: str, members: Sequence[LayerProfile]) -> None:
        places = [spots[row.name] for row in members]
        (dots,) = axes.plot(*zip(*places, strict=True), marker, color=colour, mec="white", mew=0.5, ms=7)
        tips = [
            f"{numbers[row.name]}. {row.label}\n{y:,.1f} MACs a cycle, "
            + (f"{x:,.1f} MACs a byte" if row.name in intensities else "no traffic")
            for row, (x, y) in zip(members, places, strict=True)
        ]
        chart.tooltips(dots, tips)
        legend.append((dots, kind))

    for index, (kind, members) in enumerate(
        grouped(rows, lambda row: row.model_operator or row.operators[0]).items()
    ):
        for moves, group in grouped(members, lambda row: row.name in intensities).items():
            label, marker = (kind, "o") if moves else (f"{kind}, no traffic", ">")
            mark(label, marker, SERIES[index % len(SERIES)], group)
    (star,) = axes.plot(macs / moved, macs / whole.cycles, "*", color=INK, mec="white", mew=0.5, ms=15)
    chart.tooltips(
        star, [f"all layers\n{macs / whole.cycles:,.1f} MACs a cycle, {macs / moved:,.1f} MACs a byte"]
    )
    legend.append((star, "all layers"))

    ys = [*(y for _, y in spots.values()), macs / whole.cycles, *([peak] if peak else [])]
    if peak or limit:
        corners = [left / 2, *([peak / limit] if peak and limit else []), right * 2]
        heights = [min(filter(None, (peak, limit and limit * x))) for x in corners]
        (roof,) = axes.plot(corners, heights, color=INK, lw=1.3, zorder=1)
        bounds = [f"{limit:g} bytes a cycle"] if limit else []
        legend.append((roof, "roof: " + ", ".join([*bounds, *([f"{peak:,} MACs a cycle"] if peak else [])])))
    scale_axis(axes, axes.xaxis, [left, right], log=True)
    scale_axis(axes, axes.yaxis, [*ys, max(ys) / 4], log=True)
    axes.set(xlabel="MACs for each byte through the ports", ylabel="MACs a cycle")
    chart.legend(legend)
    if not peak:
        chart.caption = f"{target.name} declares no peak_macs_per_cycle, so the roof has no top."
    elif not limit:
        chart.caption = f"{target.name} assumes no limit on bandwidth, so the roof has no slope."
    return chart
