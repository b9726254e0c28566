"""The table of a sweep's points, and which of its columns people and spreadsheets get."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from byoc.backend import COUNTERS
from byoc.explore.analysis.cost import NOTABLE, Cost, part_label, traffic, unscaled_cause
from byoc.explore.analysis.points import RESOURCES, Point
from byoc.explore.analysis.results import Measurements
from byoc.explore.analysis.summary import Scaling
from byoc.runtime import HOST, Profile
from byoc.runtime.clock import milliseconds
from byoc.tables import Column, grouped, pick, records
from byoc.text import count, duration, percent, times

_WORST_LAYERS = 6


def verdict(point: Point) -> str:
    if not point.ok:
        return point.status
    if point.profile.macs_by_target.keys() == {HOST}:
        return "nothing offloaded"
    return "not verified" if not point.verified else "own reference" if point.inexact_layers else "equals CPU"


def _counter_names(results: Measurements) -> list[str]:
    return list(dict.fromkeys([*COUNTERS, *(name for point in results for name in point.profile.counters)]))


def _columns(results: Measurements) -> list[Column]:
    """Every column that these results have."""
    comparison, clock, column = results.comparison, results.clock_mhz, partial(Column.of, results)
    letters = {point: each.letter for point, each in comparison.placement_of.items()}

    def entry(mapping: str, name: str, point: Point) -> Any:
        return (getattr(point, mapping) or {}).get(name)

    def front(point: Point) -> str | None:
        if not comparison.is_on_front(point):
            return "no" if point.area else None
        return f"within {letters[point]}" if comparison.mixed else "yes"

    assumed = dict.fromkeys(name for point in results for name in point.assumptions)
    columns = [
        column("model", lambda point: point.model),
        *(column(n, partial(entry, "parameters", n), title=n, group="parameter") for n in results.parameters),
        *(column(n, partial(entry, "counters", n), count, group="counter") for n in _counter_names(results)),
        *(column(f"assumed_{n}", partial(entry, "assumptions", n), group="assumed") for n in assumed),
        column("macs", lambda point: point.macs if point.ok else None),
        column("offloaded_macs", lambda point: point.offloaded_macs if point.ok else None),
        column("offloaded_share", lambda point: point.offloaded_share, percent, "MACs offloaded"),
        column(
            "layers_on_cpu", lambda point: point.layers_on_cpu if point.ok else None, count, "layers on CPU"
        ),
        column("regions", lambda point: point.regions, count),
        column("crossing_bytes", lambda point: point.crossing_bytes, count),
        column("placement", letters.get),
        column("speedup", (comparison.speedups if comparison.varying else {}).get, times, "speed-up"),
        column("utilization", lambda point: point.cost.utilization, percent, "MAC slots used"),
        column("bytes_moved", lambda point: traffic(point.counters), count),
        column("status", lambda point: point.status),
        column("verified", lambda point: point.verified),
        column("reason", lambda point: point.reason or point.area_reason),
        column("result", verdict),
    ]
    if clock:
        name = "inference_ms" if results.is_whole else "accelerator_ms"
        columns.append(column(name, lambda p: p.cycles and milliseconds(p.cycles, clock), duration))
    if results.is_whole:
        columns.append(column("host_cycles", lambda point: point.host_cycles, count))
    if results.baseline is not None:
        columns.append(column("speedup_over_baseline", comparison.gain_over_baseline, times, "over baseline"))
    if results.has_area:
        columns += [
            column(name, partial(entry, "area", name), count, title) for name, title in RESOURCES.items()
        ]
        columns += [column("pareto", comparison.is_on_front), column("front", front, title="Pareto")]
    return columns


def _leading(results: Measurements) -> list[str]:
    return ["model", "parameter"] if len(results.models) > 1 else ["parameter"]


def sweep_table(results: Measurements) -> list[Column]:
    """What the terminal, the notebook and the page show."""
    columns = _columns(results)
    division = ["offloaded_share", "layers_on_cpu", "regions", "crossing_bytes"]
    optional = pick(columns, "speedup", "utilization", "accelerator_ms", "inference_ms")
    return pick(
        columns,
        *_leading(results),
        *["placement"] * results.comparison.mixed,
        *(*division, "counter.compute_cycles", "counter.cycles", "host_cycles"),
        *(each.key for each in optional if not each.empty),
        *("bytes_moved", "counter.host_bytes", "speedup_over_baseline", *RESOURCES, "front", "result"),
    )


def result_rows(results: Measurements) -> Iterator[dict[str, Any]]:
    """The rows of results.csv."""
    columns = pick(
        _columns(results),
        *(*_leading(results), "counter", *RESOURCES, "pareto", "macs", "offloaded_macs", "offloaded_share"),
        *("placement", "accelerator_ms", "speedup_over_baseline", "assumed"),
        *("status", "verified", "reason", "model"),
        *("layers_on_cpu", "regions", "crossing_bytes", "host_cycles", "inference_ms"),
    )
    return records(columns)


def layer_rows(results: Measurements) -> Iterator[dict[str, Any]]:
    """The rows of layers.csv: each point's table of layers, beside what tells the point from the others."""
    keys = [*_leading(results), "layer", "op", "target", "counter", "macs", "reason", "model", "operator"]
    keys += ["gain_over_baseline", "slower_offloaded"]
    counters = _counter_names(results)
    for point in results:
        length = len(point.profile.layers)
        own = [Column(name, [value] * length, group="parameter") for name, value in point.parameters.items()]
        own.append(Column("model", [point.model] * length))
        columns = point.profile.columns(counters)
        if results.baseline is not None:
            gains = [*map(results.comparison.layer_gains(point).get, columns[0].values)]
            own.append(Column.of(gains, "gain_over_baseline", lambda each: each and each.gain))
            own.append(Column.of(gains, "slower_offloaded", lambda each: each and each.slower_offloaded))
        yield from records(pick([*own, *columns], *keys))


def gains_table(results: Measurements, point: Point) -> list[Column]:
    """Each layer of a point against the baseline. Those that are slower offloaded come first."""
    gains = results.comparison.layer_gains(point)
    if not gains:
        return []
    parts = grouped(point.layers, lambda row: row.name)
    names = sorted(gains, key=lambda name: (not gains[name].slower_offloaded, -gains[name].after))
    column = partial(Column.of, [gains[name] for name in names])
    verdicts = column("verdict", lambda each: "slower offloaded" * each.slower_offloaded)
    layers = [parts[name] for name in names]
    return [
        Column("layer", names, point.labels.__getitem__),
        Column.of(
            layers, "operator", lambda rows: rows[0].model_operator or "+".join(row.op for row in rows)
        ),
        Column.of(layers, "target", lambda rows: " + ".join(row.target for row in rows)),
        column("baseline cycles", lambda each: each.before, count),
        column("cycles", lambda each: each.after, count),
        column("gain", lambda each: each.gain, times),
        *[verdicts] * any(verdicts.values),
    ]


def laggards_table(results: Measurements, trend: Scaling) -> list[Column]:
    """The layers that fall furthest short of the ideal gain: why more hardware did not pay in full."""
    first, last, ideal = trend.first, trend.last, trend.ideal
    if ideal is None:
        return []
    before = {(row.name, row.target): Cost.of_layer(row, first.targets) for row in first.layers}
    rows = tuple(last.layers)
    pairs = {
        at: (before[row.name, row.target], Cost.of_layer(row, last.targets))
        for at, row in enumerate(rows)
        if row.cycles and (row.name, row.target) in before
    }
    lost = {at: round(new.cycles - old.cycles / ideal) for at, (old, new) in pairs.items()}
    notable = (at for at in lost if lost[at] >= NOTABLE * last.cycles)
    worst = sorted(notable, key=lost.__getitem__, reverse=True)[:_WORST_LAYERS]
    column, meanings = partial(Column.of, [pairs[at] for at in worst]), results.counter_meanings
    low, high = (f"{trend.parameter}={each.parameters[trend.parameter]}" for each in (first, last))
    columns = [
        *(each.at(worst) for each in pick(Profile(rows).columns(), "layer", "operator")),
        column(f"cycles at {low}", lambda pair: pair[0].cycles, count),
        column(f"cycles at {high}", lambda pair: pair[1].cycles, count),
        column("speed-up", lambda pair: pair[0].cycles / pair[1].cycles, times),
        Column(f"cycles lost against {times(ideal)}", [lost[at] for at in worst], count),
        column(
            "what failed to scale", lambda pair: part_label(unscaled_cause(pair[0], pair[1], ideal), meanings)
        ),
    ]
    return columns if worst else []
