"""The table of a sweep's points, and which of its columns people and spreadsheets get."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from byoc.backend import COUNTERS
from byoc.explore.analysis.clock import milliseconds
from byoc.explore.analysis.cost import traffic
from byoc.explore.analysis.points import RESOURCES, Point
from byoc.explore.analysis.results import Measurements
from byoc.runtime import HOST
from byoc.tables import Column, pick, records
from byoc.text import count, duration, percent, times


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

    def on_front(point: Point) -> bool | None:
        return point in comparison.on_front if point.area and point.cycles else None

    def front(point: Point) -> str | None:
        if not on_front(point):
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
        columns.append(
            column("accelerator_ms", lambda p: p.cycles and milliseconds(p.cycles, clock), duration)
        )
    if results.baseline is not None:
        columns.append(column("speedup_over_baseline", comparison.gain_over_baseline, times, "over baseline"))
    if results.has_area:
        columns += [
            column(name, partial(entry, "area", name), count, title) for name, title in RESOURCES.items()
        ]
        columns += [column("pareto", on_front), column("front", front, title="Pareto")]
    return columns


def _leading(results: Measurements) -> list[str]:
    return ["model", "parameter"] if len(results.models) > 1 else ["parameter"]


def sweep_table(results: Measurements) -> list[Column]:
    """What the terminal, the notebook and the page show."""
    columns = _columns(results)
    optional = pick(columns, "speedup", "utilization", "accelerator_ms")
    return pick(
        columns,
        *_leading(results),
        *["placement"] * results.comparison.mixed,
        *("offloaded_share", "counter.compute_cycles", "counter.cycles"),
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
    )
    return records(columns)


def layer_rows(results: Measurements) -> Iterator[dict[str, Any]]:
    """The rows of layers.csv: each point's table of layers, beside what tells the point from the others."""
    keys = (*_leading(results), "layer", "op", "target", "counter", "macs", "reason", "model")
    counters = _counter_names(results)
    for point in results:
        length = len(point.profile.layers)
        own = [Column(name, [value] * length, group="parameter") for name, value in point.parameters.items()]
        own.append(Column("model", [point.model] * length))
        yield from records(pick([*own, *point.profile.columns(counters)], *keys))
