"""The report of a sweep, its charts as files, and its table in a notebook."""

import os
import re
from pathlib import Path

from byoc.explore.analysis import summary
from byoc.explore.analysis.results import Measurements
from byoc.explore.analysis.tables import gains_table, laggards_table, sweep_table
from byoc.explore.reports.pages import render, write_page
from byoc.explore.reports.palette import themed
from byoc.files import has_mark, make_folder, replacing

_CHART_MARKS = {"svg": rb'<svg [^>]*role="img" aria-label=', "png": rb"\x89PNG.{33}pHYs\0\0\x1e\xc2"}
"""How a chart's files begin. The PNG's mark is its resolution, of 200 dots an inch."""


def notebook_table(results: Measurements) -> str:
    sections = [_Section(results, model.name) for model in results.models]
    return render("notebook.html", **_contents(results, sections))


class _Section:
    """What is said of one model, and its charts as SVG, each with whether it takes a whole row."""

    def __init__(self, results: Measurements, model: str) -> None:
        trend, fastest = summary.scaling(results, model), summary.fastest_point(results, model)
        self.model, self.findings = model, summary.findings(results, model)
        self.changes = summary.placement_changes(results, model)
        self.laggards = trend and laggards_table(results, trend)
        self.gains = fastest and gains_table(results, fastest)
        self.fastest = fastest and summary.label(results, fastest)
        self.charts: list[tuple[str, bool]] = []


def _contents(results: Measurements, sections: list[_Section]) -> dict[str, object]:
    """What the page's template and the notebook's both show."""
    words = {"caveats": summary.caveats(results), "failures": summary.failures(results)}
    return {"results": results, "sections": sections, "table": sweep_table(results), **words}


def write_sweep_report(results: Measurements, folder: Path) -> None:
    from byoc.explore.reports.figures import drawing
    from byoc.explore.reports.sweep_charts import model_charts

    files, sections = (
        _ChartFolder(folder / "charts"),
        [_Section(results, each.name) for each in results.models],
    )
    with drawing():
        for section in sections:
            for chart in model_charts(results, section.model):
                stem = files.new_stem(*[section.model] * (len(sections) > 1), chart.name)
                svg = chart.svg(f"c{len(files.stems)}-")
                files.write(stem, svg=svg.encode(), png=chart.png())
                section.charts.append((themed(svg), chart.size[0] > 2 * chart.size[1]))
    files.remove_stale()
    verified = sum(point.verified for point in results)
    write_page(folder / "report.html", "sweep.html", verified=verified, **_contents(results, sections))


class _ChartFolder:
    """Holds the charts of one sweep, and a list of them, so that the next removes only those."""

    def __init__(self, path: Path) -> None:
        self._path, self._listing = make_folder(path), path / ".charts"
        self.stems: list[str] = []
        listed = self._listing.read_text(errors="replace").split() if self._listing.is_file() else []
        self._earlier = {stem for stem in listed if self._is_ours(stem)}

    def _is_ours(self, stem: str) -> bool:
        """Whether a listed chart has not been replaced by the user since."""
        files = {self._path / f"{stem}.{suffix}": mark for suffix, mark in _CHART_MARKS.items()}
        return "/" not in stem and all(has_mark(file, mark) for file, mark in files.items() if file.exists())

    def _is_free(self, stem: str) -> bool:
        if stem.lower() in map(str.lower, self.stems):
            return False
        return stem in self._earlier or not any(
            os.path.lexists(self._path / f"{stem}.{x}") for x in _CHART_MARKS
        )

    def new_stem(self, *words: str) -> str:
        """A name of letters, digits, "_" and "-" alone, which no file of the user's has."""
        base = "-".join(re.sub(r"[^A-Za-z0-9_]+", "-", word).strip("-")[:60] or "model" for word in words)
        stem, number = base, 1
        while not self._is_free(stem):
            number += 1
            stem = f"{base}-{number}"
        self.stems.append(stem)
        return stem

    def write(self, stem: str, **contents: bytes) -> None:
        for suffix, content in contents.items():
            with replacing(self._path / f"{stem}.{suffix}", _CHART_MARKS[suffix]) as file:
                file.write(content)

    def remove_stale(self) -> None:
        for stem in self._earlier - set(self.stems):
            for suffix in _CHART_MARKS:
                (self._path / f"{stem}.{suffix}").unlink(missing_ok=True)
        with replacing(self._listing) as file:
            file.write("\n".join(self.stems).encode())
