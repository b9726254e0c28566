"""Sweeps with the host's cycles counted, from the command line, on the real core and the real NPU."""

import pytest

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
