"""The folder that a sweep writes, and results.json, from which it opens again."""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from byoc.backend import COUNTERS
from byoc.errors import InputError
from byoc.explore.analysis.points import RESOURCES, ModelInfo, Point, packed
from byoc.explore.analysis.results import Measurements
from byoc.explore.analysis.tables import layer_rows, result_rows
from byoc.explore.reports.spreadsheets import write_csv
from byoc.explore.reports.sweep_page import notebook_table, write_sweep_report
from byoc.files import NOTHING, PathName, has_mark, make_folder, read_file, replacing, require_writable, spare
from byoc.runtime import Profile
from byoc.runtime.profile import CROSSINGS

FORMAT = 1
_MARK = "byoc_sweep"
_RESULTS = "results.json"
_MARKS = {
    _RESULTS: rb'\{\s*"byoc_sweep"',
    "results.csv": rb"[^\n]*cycles,compute_cycles,bytes_read,",
    "layers.csv": rb"[^\n]*layer,op,target,cycles,|$",
    "report.html": rb"<!doctype html>.*<title>Sweep of ",
}
"""The files of a sweep's folder, and how each begins."""


def prepare_folder(folder: PathName) -> Path:
    """Make the folder, and refuse one where a sweep would replace files that are not a sweep's."""
    path = make_folder(folder)
    # A copy of a sweep's table is the user's own, unless it lies beside that sweep's results.json.
    ours = has_results(path)
    for name, mark in _MARKS.items():
        require_writable([path / name], mark if ours else NOTHING)
    if (path / "charts").is_file():
        raise InputError(f"cannot write the charts: {path / 'charts'} is a file")
    if not os.access(path, os.W_OK):
        raise InputError(f"cannot write into the folder {folder}: permission denied")
    return path


def has_results(folder: PathName) -> bool:
    return has_mark(Path(folder).expanduser() / _RESULTS, _MARKS[_RESULTS])


class SweepResults(Measurements):
    """What a sweep measured, with the ways to show it and to save it."""

    def rows(self) -> list[dict[str, Any]]:
        """The rows of results.csv, as `pandas.DataFrame` takes them."""
        return list(result_rows(self))

    def save(self, folder: PathName) -> None:
        """Write results.json, results.csv, layers.csv, report.html and the charts."""
        path = prepare_folder(folder)
        with replacing(path / _RESULTS) as file:
            file.writelines(piece.encode() for piece in _json_pieces(self))
        write_csv(path / "results.csv", result_rows(self))
        write_csv(path / "layers.csv", layer_rows(self))
        write_sweep_report(self, path)

    def _repr_html_(self) -> str:
        return notebook_table(self)


def to_json(results: Measurements) -> str:
    return "".join(_json_pieces(results))


def _json_pieces(results: Measurements) -> Iterator[str]:
    """A point a line, so that the layers of only one are unpacked at a time."""
    head = {
        _MARK: FORMAT,
        "parameters": results.parameters,
        "models": [asdict(each) for each in results.models],
        "tools": results.tools,
        "counter_meanings": results.counter_meanings,
        "clock_mhz": results.clock_mhz,
        "remarks": results.remarks,
    }
    yield json.dumps(head, indent=1).removesuffix("\n}") + ',\n "points": ['
    for index, point in enumerate(results):
        yield f"{',' if index else ''}\n  {json.dumps(_described(results, point))}"
    yield '\n ],\n "baseline": '
    yield from ["null"] if results.baseline is None else _json_pieces(results.baseline)
    yield "\n}\n"


def _described(results: Measurements, point: Point) -> dict[str, Any]:
    placement = results.comparison.placement_of.get(point)
    return {
        **{name: getattr(point, name) for name in ("model", "parameters", "status", "reason", "verified")},
        "counters": {**dict.fromkeys(COUNTERS), **point.counters},
        "macs": point.macs if point.ok else None,
        "offloaded_macs": point.offloaded_macs if point.ok else None,
        **{name: getattr(point, name) for name in ("layers_on_cpu", *CROSSINGS, "host_cycles")},
        "placement": placement and placement.letter,
        "area": point.area,
        "area_reason": point.area_reason,
        "pareto": results.comparison.is_on_front(point),
        "inexact_layers": point.inexact_layers,
        "targets": [asdict(each) for each in point.targets],
        "layers": [row.to_dict(nested=True) for row in point.layers],
    }


def load_sweep(path: PathName) -> SweepResults:
    """The results that a sweep saved, from its folder or its results.json."""
    file = Path(path).expanduser()
    file = file / _RESULTS if file.is_dir() else file
    content = read_file(file, "the sweep")
    spare([file])
    try:
        saved = json.loads(content)
        if (version := saved[_MARK]) <= FORMAT:
            return _results(saved)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{file} is damaged, or is not the {_RESULTS} of a sweep: {error}") from error
    raise InputError(f"{file} has format {version}, and this byoc reads up to {FORMAT}; upgrade byoc")


def _results(saved: dict[str, Any]) -> SweepResults:
    names, models = tuple(map(str, saved["parameters"])), tuple(ModelInfo(**each) for each in saved["models"])
    points = tuple(_point(each, names, saved["counter_meanings"]) for each in saved["points"])
    if {point.model for point in points} != {each.name for each in models}:
        raise ValueError("its points and its models do not agree")
    return SweepResults(
        points,
        names,
        models,
        dict(saved["counter_meanings"]),
        dict(saved["tools"]),
        _checked(saved["clock_mhz"], int, float, type(None)),
        saved["baseline"] and _results(saved["baseline"]),
        remarks=tuple(saved["remarks"]),
    )


def _point(saved: dict[str, Any], names: tuple[str, ...], meanings: dict[str, str]) -> Point:
    counters = {f"counter.{name}": amount for name, amount in saved["counters"].items()}
    rest = {"layers": saved["layers"], "targets": saved["targets"], "counter_meanings": meanings}
    rest |= {name: _checked(saved.get(name), int, type(None)) for name in CROSSINGS}
    return Point(
        saved["model"],
        {name: _checked(saved["parameters"][name], int, float, str, type(None)) for name in names},
        packed(Profile.from_dict(counters | rest)),
        saved["status"],
        saved["reason"],
        saved["verified"],
        tuple(saved["inexact_layers"]),
        area=saved["area"] and {name: _checked(saved["area"][name], int) for name in RESOURCES},
        area_reason=saved["area_reason"],
    )


def _checked(value: Any, *kinds: type) -> Any:
    if not isinstance(value, kinds):
        raise TypeError(f"{value!r} is no {kinds[0].__name__}")
    return value
