"""The folder that a sweep writes, and results.json, from which it opens again."""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from byoc.backend import COUNTERS
from byoc.errors import InputError
from byoc.explore.analysis.results import ModelInfo, Point, SweepResults, TargetInfo, measured
from byoc.explore.reports.spreadsheets import layer_rows, result_rows, write_csv
from byoc.files import replacing

FORMAT = 1
_MARK = "byoc_sweep"
_RESULTS = "results.json"
_DERIVED = ("results.csv", "layers.csv", "report.html")
_LAYER_FIELDS = ("name", "op", "target", "reason", "macs")


def prepare_folder(folder: str | os.PathLike[str]) -> Path:
    """Make the folder, and refuse one where a sweep would replace files that are not a sweep's."""
    path = Path(folder).expanduser()
    try:
        path.mkdir(parents=True, exist_ok=True)
        taken = [name for name in (_RESULTS, *_DERIVED) if (path / name).exists()]
        ours = _RESULTS in taken and _begins_with_mark(path / _RESULTS)
    except OSError as error:
        cause = "it is a file" if path.is_file() else error.strerror
        raise InputError(f"cannot write into the folder {folder}: {cause}") from error
    if taken and not ours:
        raise InputError(f"{path / taken[0]} exists and is not from a sweep; choose another folder")
    if not os.access(path, os.W_OK):
        raise InputError(f"cannot write into the folder {folder}: permission denied")
    return path


def _begins_with_mark(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK.encode() in file.read(64)


def save_sweep(results: SweepResults, folder: str | os.PathLike[str]) -> None:
    from byoc.explore.reports.sweep_page import write_sweep_report

    path = prepare_folder(folder)
    with replacing(path / _RESULTS) as file:
        file.writelines(piece.encode() for piece in _json_pieces(results))
    write_csv(path / "results.csv", result_rows(results))
    write_csv(path / "layers.csv", layer_rows(results))
    write_sweep_report(results, path)


def to_json(results: SweepResults) -> str:
    return "".join(_json_pieces(results))


def _json_pieces(results: SweepResults) -> Iterator[str]:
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


def _described(results: SweepResults, point: Point) -> dict[str, Any]:
    placement = results.comparison.placement_of.get(point)
    return {
        **{name: getattr(point, name) for name in ("model", "parameters", "status", "reason", "verified")},
        "counters": {**dict.fromkeys(COUNTERS), **point.counters},
        "macs": point.macs,
        "offloaded_macs": point.offloaded_macs,
        "placement": placement and placement.letter,
        "area": point.area,
        "area_reason": point.area_reason,
        "pareto": point in results.comparison.on_front if point.area and point.cycles else None,
        "inexact_layers": point.inexact_layers,
        "targets": [asdict(each) for each in point.targets],
        "layers": [
            {name: getattr(row, name) for name in (*_LAYER_FIELDS, "counters")} for row in point.layers
        ],
    }


def load_sweep(path: str | os.PathLike[str]) -> SweepResults:
    """The results that a sweep saved, from its folder or its results.json."""
    file = Path(path).expanduser()
    file = file / _RESULTS if file.is_dir() else file
    try:
        content = file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the sweep {file}: {error.strerror}") from error
    try:
        saved = json.loads(content)
        if (version := saved[_MARK]) <= FORMAT:
            return _results(saved)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{file} is damaged, or is not the {_RESULTS} of a sweep: {error}") from error
    raise InputError(f"{file} has format {version}, and this byoc reads up to {FORMAT}; upgrade byoc")


def _results(saved: dict[str, Any]) -> SweepResults:
    names, models = tuple(map(str, saved["parameters"])), tuple(ModelInfo(**each) for each in saved["models"])
    points = tuple(_point(each, names) for each in saved["points"])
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


def _point(saved: dict[str, Any], names: tuple[str, ...]) -> Point:
    layers = [
        {
            **{name: row[name] for name in _LAYER_FIELDS},
            **{name: _checked(row[name], str) for name in ("name", "op", "target")},
            "counters": _numbers(row["counters"]),
        }
        for row in saved["layers"]
    ]
    return Point(
        saved["model"],
        {name: _checked(saved["parameters"][name], int, float, str, type(None)) for name in names},
        tuple(TargetInfo(**each) for each in saved["targets"]),
        saved["status"],
        saved["reason"],
        saved["verified"],
        tuple(saved["inexact_layers"]),
        area=saved["area"] and _numbers(saved["area"]),
        area_reason=saved["area_reason"],
        **(measured(_numbers(saved["counters"]), layers) if saved["status"] == "ok" else {}),
    )


def _numbers(saved: dict[str, Any]) -> dict[str, Any]:
    return {name: _checked(value, int, float) for name, value in saved.items() if value is not None}


def _checked(value: Any, *kinds: type) -> Any:
    if not isinstance(value, kinds):
        raise TypeError(f"{value!r} is no {kinds[0].__name__}")
    return value
