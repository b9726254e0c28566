import csv

import numpy as np
import pytest

import byoc
from byoc.errors import TargetError
from byoc.rtl.scaffold import scaffold
from byoc.tflite import write_model
from tests.support import Network, random_inputs
from tests.support.cli import run_cli

GRAPH = Network().small_mobilenet()


def adder(folder, *edits):
    _, target, _ = scaffold(folder)
    for old, new in edits:
        assert old in target.read_text()
        target.write_text(target.read_text().replace(old, new))
    return target


def test_a_design_with_no_counter_is_charged_cycles_and_bytes(tmp_path):
    program = byoc.compile(GRAPH, [adder(tmp_path)])
    program.verify(*random_inputs(GRAPH))
    stem = next(row for row in program.profile.layers if row.target == "adder")
    assert stem.counters == {"cycles": 6 * 6 + 1, "bytes_read": 2 * 288 * 4, "bytes_written": 288 * 4}


def test_a_target_s_own_counters_and_bus_settings_reach_a_sweep(tmp_path, capsys):
    target = adder(
        tmp_path,
        ("    patterns =", '    wait: int = 0\n    counters = {"packets": "sent"}\n    patterns ='),
        ('"result": rtl.Stream()', '"result": rtl.Stream(latency=self.wait)'),
        ("        return device", "        device.charge(packets=1)\n        return device"),
    )
    write_model(GRAPH, tmp_path / "net.tflite")
    done = run_cli(
        capsys, "sweep", tmp_path / "net.tflite", "-t", target, "-p", "wait=0,10", "--out", tmp_path / "out"
    )
    assert done.status == 0, done.err
    quick, slow = csv.DictReader((tmp_path / "out" / "results.csv").read_text("utf-8-sig").splitlines())
    assert (quick["packets"], int(slow["cycles"]) - int(quick["cycles"])) == ("5", 50)
    assert byoc.target(target, wait=10).assumptions["result.latency"] == 10


def test_a_target_that_is_kept_sees_an_edit_when_it_is_compiled_again(tmp_path):
    target, inputs = byoc.target(adder(tmp_path)), random_inputs(GRAPH)
    before, fingerprint = byoc.compile(GRAPH, [target]), target.fingerprint()
    verilog = tmp_path / "adder.sv"
    verilog.write_text(verilog.read_text().replace("= a + b;", "= a - b;"))
    with pytest.raises(byoc.MismatchError):
        byoc.compile(GRAPH, [target]).verify(*inputs)
    before.verify(*inputs)
    assert target.fingerprint() != fingerprint


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            ("match, a, b)", "match, a, c)"),
            "for pattern add, which captures a, b: missing a required argument: 'c'",
        ),
        (("def drive", "def run"), "must define drive"),
        (("def design", "def hardware"), "must define design"),
        (("receive(shape, np.int32)", "receive(shape, np.uint32)"), r"must give int32 \[1, 6, 6, 8\]"),
        (
            ("        return device", "        device.charge(cycles=1)\n        return device"),
            "cycles is charged already",
        ),
    ],
)
def test_a_target_that_breaks_the_contract_is_told_how(tmp_path, edit, message):
    with pytest.raises(TargetError, match=message):
        byoc.compile(GRAPH, [adder(tmp_path, edit)]).run(np.zeros((1, 12, 12, 3), np.int8))
