"""The report of one run."""

import os
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version

from byoc.backend import COUNTERS
from byoc.explore.analysis.cost import UNFILLED, Cost, bottleneck, largest_loss, part_label, part_names
from byoc.explore.analysis.summary import division, no_cycles
from byoc.explore.reports.graph import draw_graph
from byoc.explore.reports.pages import write_page
from byoc.explore.reports.palette import part_colours, target_colours, themed
from byoc.runtime import STALL, LayerProfile, Profile, Program
from byoc.runtime.clock import DEFAULT_CLOCK_MHZ, check_clock, milliseconds
from byoc.runtime.digest import FEW_LAYERS, by_operator, by_reason
from byoc.tables import Column, pick
from byoc.text import capitalized, count, percent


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
    costs = [Cost.of_layer(row, profile.targets) for row in profile.layers]
    colours = part_colours(part_names([cost, *costs]))
    names, reasons = profile.labels, by_reason(profile)

    layer_chart, rooflines = None, []
    if cost.cycles:
        with drawing():
            layer_chart = themed(
                run_charts.cycles_by_layer(profile, numbers, colours, meanings).svg("layers-")
            )
            charts = (run_charts.roofline(target, profile.layers, numbers) for target in profile.targets)
            rooflines = [
                (themed(each.svg(f"roof{at}-")), each.caption) for at, each in enumerate(charts) if each
            ]
    write_page(
        path,
        "run.html",
        title=title,
        version=version("byoc-rtl"),
        profile=profile,
        cost=cost,
        verified=verified,
        findings=_findings(
            profile, cost, costs, {layer: f"{numbers[layer]} ({names[layer]})" for layer in numbers}
        ),
        clock_mhz=clock_mhz,
        latency=milliseconds(cost.cycles, clock_mhz),
        parts=[(part_label(name, meanings), colours[name], cost.parts[name]) for name in part_names([cost])],
        unfilled=UNFILLED in cost.parts,
        layer_chart=layer_chart,
        rooflines=rooflines,
        graph=draw_graph(program, numbers),
        colours=target_colours((target.name for target in program.targets), program.host.name),
        operators=by_operator(profile) if len(profile.layers) > FEW_LAYERS else [],
        table=_layer_table(profile, costs, numbers),
        names=names,
        reasons=reasons,
        reason_numbers={layer: at for at, each in enumerate(reasons, 1) for layer in each.layers},
        meanings={**COUNTERS, **meanings},
    )


def _findings(profile: Profile, cost: Cost, costs: Sequence[Cost], names: Mapping[str, str]) -> list[str]:
    """`costs` has one for each row of the profile."""
    if not cost.cycles:
        return [capitalized(no_cycles(profile.layers))]

    def most(amount: Callable[[Cost], int]) -> LayerProfile:
        return max(zip(profile.layers, costs, strict=True), key=lambda pair: amount(pair[1]))[0]

    sentences = [capitalized(bottleneck(cost, profile.counter_meanings))]
    slowest = worst = most(lambda each: each.cycles)
    if loss := largest_loss(cost):
        worst = most(lambda each: each.parts.get(loss, 0))
        sentences.append(f"Layer {names[worst.name]} has the largest part of that loss.")
    subject = "It is also" if loss and worst is slowest else f"Layer {names[slowest.name]} is"
    share = percent(slowest.counters["cycles"] / cost.cycles)
    sentences.append(f"{subject} the slowest, with {share} of the cycles.")
    return sentences + division(profile)


def _layer_table(profile: Profile, costs: Sequence[Cost], numbers: Mapping[str, int]) -> list[Column]:
    def stalls(cost: Cost) -> int | None:
        counted = [amount for name, amount in cost.counters.items() if name.startswith(STALL)]
        return sum(counted) if counted else None

    def empty_slots(cost: Cost) -> int | None:
        known = "compute_cycles" in cost.counters and cost.ideal_cycles is not None
        return cost.parts.get(UNFILLED, 0) if known else None

    derived = [
        Column.of(costs, "slots", lambda cost: cost.utilization, percent, "MAC slots used"),
        Column.of(costs, "empty", empty_slots, count, "cycles of empty slots"),
        Column.of(costs, "stalls", stalls, count, "all stalls"),
    ]
    columns = [Column("#", [numbers[row.name] for row in profile.layers]), *profile.columns()]
    columns += [each for each in derived if not each.empty]
    own = (each.key for each in pick(columns, "counter") if each.name not in COUNTERS)
    keys = ("#", "layer", "operator", "target", "macs", "counter.cycles", "slots", "counter.compute_cycles")
    return pick(columns, *keys, "empty", "stalls", *own, "counter")
