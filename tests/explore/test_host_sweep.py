"""Sweeps with the host's cycles counted, from the command line, on the real core and the real NPU."""

import pytest

import byoc
from byoc.explore.analysis.summary import findings, placement_changes
from byoc.explore.analysis.tables import gains_table
from byoc.explore.reports.sweep_charts import model_charts
from byoc.tflite import write_model
from tests.cli.test_sweep import table
from tests.support.cli import run_cli
from tests.support.sweeps import profile_of, read_csv, small_model

pytestmark = pytest.mark.system


def test_an_offload_is_measured_against_the_host_alone(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    write_model(small_model(names=("narrow", "wide", "head")), "net.tflite")
    alone = run_cli(capfd, "sweep", "net.tflite", "-t", "riscv", "--out", "alone")
    (before,) = read_csv(tmp_path / "alone/results.csv")
    plain_run = profile_of(small_model(names=("narrow", "wide", "head")), "riscv")
    assert alone.status == 0 and int(before["cycles"]) == int(before["host_cycles"])
    # The inputs differ, and a few of the core's branches depend on the data.
    assert int(before["cycles"]) == pytest.approx(plain_run.cycles, rel=0.02)
    assert "Nothing is offloaded" in alone.out and "accelerator" not in alone.out

    offload = ["-t", "npu", "-t", "riscv", "-p", "read_latency=10,20000", "--keep-on-cpu", "head"]
    ran = run_cli(capfd, "sweep", "net.tflite", *offload, "--baseline", "alone", "--out", "study")
    points, layers = (read_csv(tmp_path / "study" / name) for name in ("results.csv", "layers.csv"))
    assert ran.status == 0 and "The baseline assumed" not in ran.out
    for shown, point in zip(table(ran.out), points, strict=True):
        gain = int(before["cycles"]) / int(point["cycles"])
        assert float(point["speedup_over_baseline"]) == pytest.approx(gain)
        assert (shown["over baseline"], shown["result"]) == (f"{gain:.2f}x", "equals CPU")
        assert (shown["layers on CPU"], shown["regions"], shown["crossing bytes"]) == ("1", "1", "384")
        own = [row for row in layers if row["read_latency"] == point["read_latency"]]
        assert sum(int(row["cycles"]) for row in own) == int(point["cycles"])
        assert [row["cycles"] for row in own if row["target"] == "riscv"] == [point["host_cycles"]]

    slower = {(row["read_latency"], row["layer"]) for row in layers if row["slower_offloaded"] == "True"}
    assert ("20000", "narrow") in slower and all(latency == "20000" for latency, _ in slower)
    page = (tmp_path / "study/report.html").read_text()
    assert "Each layer against the baseline" in page and "baseline: 0% of MACs offloaded" in page


def test_an_offload_that_does_not_pay_is_called_slower():
    alone = byoc.sweep(small_model(), "riscv")
    found = byoc.sweep(small_model(), ["vadd", "riscv"], {"lanes": [4, 32]}, baseline=alone, jobs=1)
    slowdown = found[1].cycles / alone[0].cycles
    assert f"takes {slowdown:.2f}x as long as the baseline's" in " ".join(findings(found, "model"))
    gains = {column.name: set(column.values) for column in gains_table(found, found[1])}
    assert (gains["target"], gains["verdict"]) == ({"riscv + vadd"}, {"slower offloaded"})

    (axes,) = next(model_charts(found, "model")).figure.axes
    assert min(axes.lines[-1].get_ydata()) > found[1].host_cycles

    without_host = byoc.sweep(small_model(), "vadd", baseline=alone)
    assert without_host.rows()[0]["speedup_over_baseline"] is None
    assert not placement_changes(without_host, "model")
