"""The report of one run."""

import os
from collections.abc import Mapping
from importlib.metadata import version

from byoc.backend import COUNTERS
from byoc.explore.analysis.clock import DEFAULT_CLOCK_MHZ, check_clock, milliseconds
from byoc.explore.analysis.cost import UNFILLED, Cost, bottleneck, largest_loss, part_label, part_names
from byoc.explore.analysis.summary import capitalized, left_to_cpu, no_cycles
from byoc.explore.reports.graph import draw_graph
from byoc.explore.reports.pages import write_page
from byoc.explore.reports.palette import part_colours, target_colours
from byoc.runtime import LayerProfile, Profile, Program
from byoc.tables import Column, pick
from byoc.text import percent, short_name


def write_report(
    path: str | os.PathLike[str],
    program: Program,
    *,
    title: str = "model",
    clock_mhz: float | None = None,
    verified: bool | None = None,
) -> None:
    """One self-contained page on the program's last run. `verified` says whether that run was checked."""
    from byoc.explore.reports import run_charts
    from byoc.explore.reports.figures import drawing

    check_clock(clock_mhz)
    profile, clock_mhz = program.profile, clock_mhz or DEFAULT_CLOCK_MHZ
    meanings = profile.counter_meanings
    numbers = {name: at for at, name in enumerate(dict.fromkeys(row.name for row in profile.layers), 1)}
    cost = Cost.of_run(profile)
    colours = part_colours(
        part_names([cost, *(Cost.of_layer(row, profile.targets) for row in profile.layers)])
    )

    layer_chart, rooflines = None, []
    if cost.cycles:
        with drawing():
            layer_chart = run_charts.cycles_by_layer(profile, numbers, colours, meanings).svg("layers-")
            charts = (run_charts.roofline(target, profile.layers, numbers) for target in profile.targets)
            rooflines = [(each.svg(f"roof{at}-"), each.caption) for at, each in enumerate(charts) if each]
    write_page(
        path,
        "run.html",
        title=title,
        version=version("byoc-rtl"),
        profile=profile,
        cost=cost,
        verified=verified,
        findings=_findings(profile, cost, meanings, numbers),
        clock_mhz=clock_mhz,
        latency=milliseconds(cost.cycles, clock_mhz),
        parts=[(part_label(name, meanings), colours[name], cost.parts[name]) for name in part_names([cost])],
        unfilled=UNFILLED in cost.parts,
        layer_chart=layer_chart,
        rooflines=rooflines,
        graph=draw_graph(program, numbers),
        colours=target_colours(target.name for target in profile.targets),
        table=_layer_table(profile, numbers),
        meanings={**COUNTERS, **meanings},
    )


def _findings(
    profile: Profile, cost: Cost, meanings: Mapping[str, str], numbers: Mapping[str, int]
) -> list[str]:
    if not cost.cycles:
        return [capitalized(no_cycles(profile.layers))]

    def named(row: LayerProfile) -> str:
        return f"{numbers[row.name]} ({short_name(row.name)})"

    sentences = [capitalized(bottleneck(cost, meanings))]
    slowest = worst = max(profile.layers, key=lambda row: row.cycles or 0)
    if loss := largest_loss(cost):
        worst = max(profile.layers, key=lambda row: Cost.of_layer(row, profile.targets).parts.get(loss, 0))
        sentences.append(f"Layer {named(worst)} has the largest part of that loss.")
    subject = "It is also" if loss and worst is slowest else f"Layer {named(slowest)} is"
    share = percent(slowest.counters["cycles"] / cost.cycles)
    sentences.append(f"{subject} the slowest, with {share} of the cycles.")
    return sentences + left_to_cpu(profile.offloaded_share)


def _layer_table(profile: Profile, numbers: Mapping[str, int]) -> list[Column]:
    rows = profile.layers
    slots = [Cost.of_layer(row, profile.targets).utilization for row in rows]
    columns = [Column("#", [numbers[row.name] for row in rows]), *profile.columns()]
    columns += [Column("slots", slots, percent, "MAC slots used")] if set(slots) != {None} else []
    own = (each.key for each in pick(columns, "counter") if each.name not in COUNTERS)
    keys = ("#", "layer", "operator", "target", "macs", "counter.cycles", "slots", "counter.compute_cycles")
    return pick(columns, *keys, *own, "counter")
