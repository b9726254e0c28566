"""Tables as columns, for the terminal, the notebook and the page alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from byoc.explore.analysis.clock import milliseconds
from byoc.explore.analysis.cost import traffic
from byoc.explore.analysis.results import RESOURCES, Point, SweepResults
from byoc.explore.reports.spreadsheets import has_area
from byoc.text import ABSENT, count, percent


@dataclass(frozen=True)
class Column:
    heading: str
    values: Sequence[Any]
    show: Callable[[Any], str] = str

    @property
    def cells(self) -> list[str]:
        return [ABSENT if value is None else self.show(value) for value in self.values]

    @property
    def numeric(self) -> bool:
        return all(value is None or is_number(value) for value in self.values)

    @property
    def empty(self) -> bool:
        return all(value is None for value in self.values)


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def times(ratio: float) -> str:
    return f"{ratio:.2f}x"


def duration(ms: float) -> str:
    return f"{ms:,.0f}" if ms >= 1000 else f"{ms:#.3g}".rstrip(".")


def verdict(point: Point) -> str:
    if not point.ok:
        return point.status
    if len(point.macs_by_target) == 1 and not any(
        each.name in point.macs_by_target for each in point.targets
    ):
        return "nothing offloaded"
    return "not verified" if not point.verified else "own reference" if point.inexact_layers else "equals CPU"


def sweep_table(results: SweepResults) -> list[Column]:
    comparison, clock = results.comparison, results.clock_mhz

    def column(heading: str, value: Callable[[Point], Any], show: Callable[[Any], str] = str) -> Column:
        return Column(heading, [value(point) for point in results], show)

    def counter(name: str) -> Column:
        return column(name.replace("_", " "), lambda point: point.counters.get(name), count)

    def resource(name: str) -> Column:
        return column(RESOURCES[name], lambda point: point.area and point.area[name], count)

    def latency(point: Point) -> float | None:
        return milliseconds(point.cycles, clock) if point.cycles and clock else None

    def front(point: Point) -> str:
        if point not in comparison.on_front:
            return "no" if point.area else ABSENT
        return f"within {letters[point]}" if comparison.mixed else "yes"

    letters = {point: each.letter for point, each in comparison.placement_of.items()}
    columns = [column("model", lambda point: point.model)] if len(results.models) > 1 else []
    columns += [Column(name, [point.parameters[name] for point in results]) for name in results.parameters]
    columns += [column("placement", letters.get)] if comparison.mixed else []
    columns += [
        column("MACs offloaded", lambda point: point.offloaded_share, percent),
        counter("compute_cycles"),
        counter("cycles"),
    ]
    optional = [
        column("speed-up", comparison.speedups.get if comparison.varying else lambda point: None, times),
        column("MAC slots used", lambda point: point.cost.utilization, percent),
        column("accelerator ms", latency, duration),
    ]
    columns += [each for each in optional if not each.empty]
    columns += [column("bytes moved", lambda point: traffic(point.counters), count), counter("host_bytes")]
    if results.baseline is not None:
        columns.append(column("over baseline", comparison.gain_over_baseline, times))
    if has_area(results):
        columns += [*map(resource, RESOURCES), column("Pareto", front)]
    return [*columns, column("result", verdict)]
