"""What the files say. test_pages.py opens the pages in a browser."""

import itertools
import json

import pytest

import byoc
from byoc.explore import write_report, write_trace
from byoc.explore.reports.figures import drawing
from byoc.explore.reports.graph import draw_graph
from byoc.explore.reports.run_charts import roofline
from byoc.explore.reports.sweep_charts import model_charts
from tests.support import Network, random_inputs
from tests.support.sweeps import HOSTILE_NAMES, point, results, small_model
from tests.support.toy_target import Toy


def ran(graph, *targets):
    program = byoc.compile(graph, targets, threads=1)
    program.run(*random_inputs(graph))
    return program


def lines_of(chart, style):
    return [
        line.get_xydata().tolist() for line in chart.figure.axes[0].lines if line.get_linestyle() == style
    ]


def test_lines_join_one_placement_and_stand_beside_the_ideal():
    found = results(point(10, lanes=1, on_cpu="b"), point(800, lanes=2), point(500, lanes=4))
    with drawing():
        chart = next(model_charts(found, "net"))
    assert lines_of(chart, "-") == [[[2, 800], [4, 500]]] and lines_of(chart, ":") == [[[1, 10]]]
    assert lines_of(chart, "--") == [[[2, 800], [4, 400]]]
    assert [text.get_text() for text in chart.figure.axes[0].texts] == [
        "800 (100%)",
        "500 (100%)",
        "10 (75.0%)",
    ]


def test_the_ideal_of_a_target_with_a_peak_is_every_slot_used():
    found = results(*(point(500 // lanes, peak=lanes, lanes=lanes) for lanes in (1, 4)))
    with drawing():
        assert lines_of(next(model_charts(found, "net")), "--") == [[[1, 400], [4, 100]]]


def test_the_roofline_has_each_layer_under_the_roof():
    program = ran(small_model(), Toy(lanes=16, bandwidth=2))
    rows = [row for row in program.profile.layers if row.offloaded]
    with drawing():
        chart = roofline(program.targets[0], program.profile.layers, {"narrow": 1, "wide": 2})
    dots, _ = lines_of(chart, "None")
    assert dots == [[row.macs / (row.bytes_read + row.bytes_written), row.macs / row.cycles] for row in rows]
    (roof,) = lines_of(chart, "-")
    assert roof[1] == [8, 16] and roof[0][1] == 2 * roof[0][0] and roof[2][1] == 16


def test_a_residual_edge_runs_beside_the_layers_that_it_skips():
    program = ran(Network().small_mobilenet(), Toy(widest=8))
    numbers = {name: at for at, name in enumerate(dict.fromkeys(row.name for row in program.placement), 1)}
    drawn = draw_graph(program, numbers)
    assert len(drawn.edges) == len(drawn.rows)  # a chain, and one more
    stem, expand = drawn.rows[:2]
    assert [(each.target, each.operators) for each in stem.pieces] == [
        ("toy", ["conv2d"]),
        ("cpu", ["bias_add", "requantize"]),
    ]
    assert expand.target == "cpu"


@pytest.mark.parametrize("targets", [(), (Toy(widest=1),)])
def test_a_run_with_no_cycles_says_why(tmp_path, targets):
    write_report(tmp_path / "run.html", ran(small_model(), *targets))
    assert (
        "<h1>Nothing was offloaded, so there are no cycles to count: " in (tmp_path / "run.html").read_text()
    )


def test_the_trace_lays_layers_end_to_end_at_the_clock(tmp_path):
    program = ran(small_model(names=HOSTILE_NAMES), Toy(lanes=7))
    write_trace(tmp_path / "run.json", program, clock_mhz=333)
    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    rows = [row for row in program.profile.layers if row.offloaded]
    assert [event["args"]["cycles"] for event in slices] == [row.cycles for row in rows]
    assert slices[0]["name"] == HOSTILE_NAMES[0] and slices[0]["ts"] == 0
    for first, second in itertools.pairwise(slices):
        assert round(1000 * (first["ts"] + first["dur"])) == round(1000 * second["ts"])
    assert slices[-1]["ts"] + slices[-1]["dur"] == pytest.approx(program.profile.cycles / 333, abs=0.001)
    threads = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    assert {threads[event["tid"]] for event in slices} == {"toy"}
    assert {threads[event["tid"]] for event in events if event["ph"] == "i"} == {"cpu (not timed)"}
