"""The report of a sweep, its charts as files, and its table in a notebook."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from byoc.errors import InputError
from byoc.explore.analysis import summary
from byoc.explore.analysis.cost import NOTABLE, Cost, largest_loss, part_label
from byoc.explore.analysis.results import SweepResults
from byoc.explore.analysis.tables import Column, sweep_table, times
from byoc.explore.reports.pages import render, write_page
from byoc.files import replacing
from byoc.runtime import LayerProfile
from byoc.text import count, short_name

_WORST_LAYERS = 6


def notebook_table(results: SweepResults) -> str:
    return render(
        "notebook.html",
        table=sweep_table(results),
        sections=[_words(results, model.name) for model in results.models],
        caveats=summary.caveats(results),
        failures=summary.failures(results),
    )


def _words(results: SweepResults, model: str) -> dict[str, Any]:
    return {
        "model": model,
        "findings": summary.findings(results, model),
        "changes": summary.placement_changes(results, model),
    }


def write_sweep_report(results: SweepResults, folder: Path) -> None:
    from byoc.explore.reports.figures import drawing
    from byoc.explore.reports.sweep_charts import model_charts

    files, sections = _ChartFolder(folder / "charts"), []
    with drawing():
        for model in results.models:
            charts = []
            for chart in model_charts(results, model.name):
                stem = files.new_stem(*[model.name] * (len(results.models) > 1), chart.name)
                svg = chart.svg(f"c{len(files.stems)}-")
                files.write(stem, svg=svg.encode(), png=chart.png())
                charts.append({"svg": svg, "wide": chart.size[0] > 2 * chart.size[1]})
            sections.append(
                {**_words(results, model.name), "charts": charts, "laggards": _laggards(results, model.name)}
            )
    files.remove_stale()
    targets = next((point.targets for point in results if point.targets), ())
    swept = {name.rpartition(".")[2] for name in results.parameters}
    write_page(
        folder / "report.html",
        "sweep.html",
        results=results,
        accelerators=" + ".join(each.name for each in targets),
        fixed={
            f"{each.name}.{name}": value
            for each in targets
            for name, value in each.parameters.items()
            if name not in swept
        },
        sections=sections,
        table=sweep_table(results),
        caveats=summary.caveats(results),
        failures=summary.failures(results),
        verified=sum(point.verified for point in results),
    )


def _laggards(results: SweepResults, model: str) -> list[Column]:
    """The layers that fall furthest short of the ideal gain: why more hardware did not pay in full."""
    trend = summary.scaling(results, model)
    if trend is None or (ideal := trend.ideal) is None:
        return []
    before = {(row.name, row.target): row.cycles or 0 for row in trend.slowest.layers}

    def old(row: LayerProfile) -> int:
        return before[row.name, row.target]

    def excess(row: LayerProfile) -> int:
        return round((row.cycles or 0) - old(row) / ideal)

    def loss(row: LayerProfile) -> str | None:
        name = largest_loss(Cost.of_layer(row, trend.fastest.targets))
        return name and part_label(name, results.counter_meanings)

    least = NOTABLE * trend.fastest.counters["cycles"]
    rows = sorted((row for row in trend.fastest.layers if excess(row) >= least), key=excess, reverse=True)
    del rows[_WORST_LAYERS:]
    low, high = (
        f"{trend.parameter}={each.parameters[trend.parameter]}" for each in (trend.slowest, trend.fastest)
    )
    columns = [
        Column("layer", [row.name for row in rows], short_name),
        Column("operator", [row.op.partition("+")[0] for row in rows]),
        Column(f"cycles at {low}", [*map(old, rows)], count),
        Column(f"cycles at {high}", [row.cycles for row in rows], count),
        Column("speed-up", [old(row) / row.counters["cycles"] for row in rows], times),
        Column(f"cycles lost against {times(ideal)}", [*map(excess, rows)], count),
        Column(f"largest loss at {high}", [*map(loss, rows)]),
    ]
    return columns if rows else []


class _ChartFolder:
    """Holds the charts of one sweep, and a list of them, so that the next removes only those."""

    def __init__(self, path: Path) -> None:
        self._path, self._listing = path, path / ".charts"
        self.stems: list[str] = []
        try:
            path.mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot write into the folder {path}: {error.strerror}") from error

    def new_stem(self, *words: str) -> str:
        """Letters, digits, "_" and "-" alone, whatever a model or a parameter is called."""
        base = "-".join(re.sub(r"[^A-Za-z0-9_]+", "-", word).strip("-")[:60] or "model" for word in words)
        stem, number = base, 1
        while stem.lower() in map(str.lower, self.stems):
            number += 1
            stem = f"{base}-{number}"
        self.stems.append(stem)
        return stem

    def write(self, stem: str, **contents: bytes) -> None:
        for suffix, content in contents.items():
            with replacing(self._path / f"{stem}.{suffix}") as file:
                file.write(content)

    def remove_stale(self) -> None:
        with suppress(OSError, ValueError):
            stale = set(self._listing.read_text().split()) - set(self.stems)
            for path in self._path.iterdir():
                if path.stem in stale and path.suffix in (".svg", ".png"):
                    path.unlink()
        with replacing(self._listing) as file:
            file.write("\n".join(self.stems).encode())
