import hashlib
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image

from byoc.errors import InputError
from byoc.explore import load_sweep, sweep
from byoc.explore.reports.spreadsheets import as_text
from byoc.explore.sweeps.storage import to_json
from tests.support.sweeps import HOSTILE_NAMES, point, profile_of, read_csv, results, small_model
from tests.support.toy_target import Toy

FORMAT_1 = Path(__file__).parent / "data" / "sweep-format-1.json"


def test_the_folder_holds_tables_hashes_a_report_and_charts(project):
    out = project.folder / "out" / "first"
    found = sweep(
        project.model, project.target, {"lanes": [2, 8], "fault": ["none", "hang"]}, out=out, clock_mhz=200
    )
    profile = profile_of(small_model(), Toy(lanes=2))

    rows = read_csv(out / "results.csv")
    assert list(rows[0])[:8] == [
        *(
            "lanes",
            "fault",
            "cycles",
            "compute_cycles",
            "bytes_read",
            "bytes_written",
            "host_bytes",
            "stall_memory",
        )
    ]
    assert (rows[0]["cycles"], rows[0]["host_bytes"], rows[0]["offloaded_share"]) == (
        str(profile.cycles),
        "",
        "1.0",
    )
    assert float(rows[0]["accelerator_ms"]) == pytest.approx(profile.cycles / 200e3)
    assert (rows[1]["cycles"], rows[1]["status"], rows[1]["reason"]) == (
        "",
        "failed",
        "no answer\\nafter 100 cycles",
    )
    layers = [row for row in read_csv(out / "layers.csv") if row["lanes"] == "2"]
    assert [(row["layer"], row["target"], row["cycles"]) for row in layers] == [
        (row.name, row.target, str(row.cycles or "")) for row in profile.layers
    ]

    saved = json.loads((out / "results.json").read_text())
    assert saved["models"][0]["sha256"] == hashlib.sha256(project.model.read_bytes()).hexdigest()
    assert saved["points"][0]["targets"][0]["assumptions"] == {"bytes_per_cycle": 64}
    assert saved["tools"].keys() >= {"byoc", "python", "numpy", "llvmlite"}
    assert to_json(load_sweep(out)) == to_json(found) and load_sweep(out).rows() == found.rows()

    stems = ("causes", "cycles-by-fault", "cycles-by-lanes")
    assert sorted(each.name for each in (out / "charts").glob("[!.]*")) == [
        f"{a}.{b}" for a in stems for b in ("png", "svg")
    ]
    assert Image.open(out / "charts" / "cycles-by-lanes.png").width == 1200
    assert (out / "report.html").read_text().count("<svg") == 3


def test_a_sweep_in_which_no_point_ran_still_has_a_report(project):
    found = sweep(project.model, Toy(fault="hang"), out="out")
    assert "<h1>No point ran.</h1>" in (project.folder / "out" / "report.html").read_text()
    assert load_sweep("out")[0].reason == found[0].reason and "after 100 cycles" in found._repr_html_()


def holds(new, old):
    """Whether JSON data has all that `old` has. Later releases may add keys."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


def test_the_first_format_opens_whole():
    found = load_sweep(FORMAT_1)
    saved = json.loads(FORMAT_1.read_text())
    assert [(each.parameters, each.cycles, each.area, each.reason) for each in found] == [
        (each["parameters"], each["counters"]["cycles"], each["area"], each["reason"])
        for each in saved["points"]
    ]
    assert {each.status for each in found} == {"ok", "failed"} and found[0].area and found[0].layers
    assert holds(json.loads(to_json(found)), saved) and len(found.baseline) == len(
        saved["baseline"]["points"]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda text: text.replace('"byoc_sweep": 1', '"byoc_sweep": 2', 1),
            "has format 2, and this byoc reads up to 1",
        ),
        (lambda text: text[:900], "is damaged"),
        (lambda text: "[1, 2]", "is not the results.json of a sweep"),
        (lambda text: text.replace('"cycles": ', '"cycles": "many", "was": '), "'many' is no int"),
    ],
)
def test_other_files_are_refused(tmp_path, change, message):
    (tmp_path / "results.json").write_text(change(FORMAT_1.read_text()))
    with pytest.raises(InputError, match=message):
        load_sweep(tmp_path)


def test_a_second_sweep_replaces_the_firsts_charts_and_keeps_it_as_its_baseline(tmp_path):
    results(point(9, lanes=1), point(5, lanes=2)).save(tmp_path)
    (tmp_path / "charts" / "mine.svg").touch()
    results(point(8, depth=1), point(4, depth=2), baseline=load_sweep(tmp_path)).save(tmp_path)
    assert {each.stem for each in tmp_path.glob("charts/*.svg")} == {"causes", "cycles-by-depth", "mine"}
    assert [each.cycles for each in load_sweep(tmp_path).baseline] == [9, 5]


def test_names_stay_text_in_file_names_charts_and_tables(tmp_path):
    names = ["../../up", "..\\..\\UP", HOSTILE_NAMES[3]]
    found = results(*(point(5, model=name, **{HOSTILE_NAMES[2]: HOSTILE_NAMES[0]}) for name in names))
    found.save(tmp_path / "out")
    charts = list(tmp_path.rglob("*.svg"))
    assert len({each.name.lower() for each in charts}) == 6 and {each.parent for each in charts} == {
        tmp_path / "out/charts"
    }
    for chart in charts:
        assert chart.stem.replace("-", "").isalnum() and chart.stem.isascii()
        assert not any(each.tag.endswith("script") for each in ElementTree.parse(chart).iter())
    assert "'=HYPERLINK(1);'@SUM(1)" in read_csv(tmp_path / "out" / "results.csv")[0]
    assert "<script" not in found._repr_html_() and "&lt;script" in found._repr_html_()


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        ("=1+1", "'=1+1"),
        (" +A1", "' +A1"),
        ("\t@x", "\\t@x"),
        ("a;-b", "a;'-b"),
        ("a/b-c", "a/b-c"),
        (-3, -3),
    ],
)
def test_no_cell_is_a_formula(cell, written):
    assert as_text(cell) == written


def test_a_parameter_or_counter_named_like_a_column_hides_nothing():
    (row,) = results(point(7, counters={"status": 3}, macs=2)).rows()
    assert (row["parameter.macs"], row["macs"], row["counter.status"], row["status"]) == (2, 400, 3, "ok")
