"""A sweep's rows as plain data, and as CSV in which no stranger's text can become a formula."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from byoc.backend import COUNTERS
from byoc.explore.analysis.clock import milliseconds
from byoc.explore.analysis.results import RESOURCES, Point, SweepResults
from byoc.files import replacing
from byoc.text import printable

Row = dict[str, Any]


def counter_names(results: SweepResults) -> list[str]:
    """The standard counters, then the targets' own."""
    return list(dict.fromkeys([*COUNTERS, *(name for point in results for name in point.counters)]))


def has_area(results: SweepResults) -> bool:
    return any(point.area or point.area_reason for point in results)


def _row(results: SweepResults, point: Point, counters: Row, before: Row, after: Row) -> Row:
    """A parameter or a counter that is called like another column is told apart by a prefix."""
    own = {"model": point.model, **before, **after}
    counters = {f"counter.{name}" if name in own else name: value for name, value in counters.items()}
    parameters = {
        f"parameter.{name}" if name in own or name in counters else name: value
        for name, value in point.parameters.items()
    }
    leading = {"model": point.model} if len(results.models) > 1 else {}
    return {**leading, **parameters, **before, **counters, **after, "model": point.model}


def result_rows(results: SweepResults) -> Iterator[Row]:
    comparison, counters, area = results.comparison, counter_names(results), has_area(results)
    assumed = dict.fromkeys(name for point in results for name in assumptions(point))
    for point in results:
        placement, after = comparison.placement_of.get(point), Row()
        if area:
            after |= dict.fromkeys(RESOURCES) | dict(point.area or {})
            after["pareto"] = point in comparison.on_front if point.area and point.cycles else None
        after |= {
            "macs": point.macs,
            "offloaded_macs": point.offloaded_macs,
            "offloaded_share": point.offloaded_share,
            "placement": placement and placement.letter,
        }
        if results.clock_mhz:
            after["accelerator_ms"] = point.cycles and milliseconds(point.cycles, results.clock_mhz)
        if results.baseline is not None:
            after["speedup_over_baseline"] = comparison.gain_over_baseline(point)
        after |= {f"assumed_{name}": value for name, value in (assumed | assumptions(point)).items()}
        after |= {
            "status": point.status,
            "verified": point.verified,
            "reason": point.reason or point.area_reason,
        }
        yield _row(results, point, {name: point.counters.get(name) for name in counters}, {}, after)


def assumptions(point: Point) -> Row:
    return {
        f"{each.name}.{name}" if len(point.targets) > 1 else name: value
        for each in point.targets
        for name, value in each.assumptions.items()
    }


def layer_rows(results: SweepResults) -> Iterator[Row]:
    counters = counter_names(results)
    for point in results:
        for layer in point.layers:
            yield _row(
                results,
                point,
                {name: layer.counters.get(name) for name in counters},
                {"layer": layer.name, "op": layer.op, "target": layer.target},
                {"macs": layer.macs, "reason": layer.reason},
            )


def as_text(cell: Any) -> Any:
    """An apostrophe before whatever a spreadsheet would compute, also one that splits cells at ";"."""
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", printable(cell)) if isinstance(cell, str) else cell


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    with replacing(path) as file, io.TextIOWrapper(file, "utf-8", newline="") as text:
        writer = csv.writer(text, lineterminator="\n")
        columns: Sequence[str] = ()
        for row in rows:
            if not columns:
                columns = list(row)
                writer.writerow(map(as_text, columns))
            writer.writerow(as_text(row.get(name)) for name in columns)
