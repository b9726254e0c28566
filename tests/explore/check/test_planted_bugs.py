"""Typical bugs, planted in the examples. `byoc check` must catch each and point at its cause."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.cli import run_cli

ROOT = Path(__file__).parents[3]
ADDER, REQUANTIZER, DOT, CONV = (
    "hw/adder/adder.sv",
    "examples/requantizer/requantizer.sv",
    "examples/dot/dot.sv",
    "examples/conv/conv.sv",
)

BUGS = {
    "sign": (CONV, "32'(signed'(pixel[8*i+:8]))", "32'(pixel[8*i+:8])", "look at signs"),
    "logical shift": (REQUANTIZER, "+ half) >>> shift", "+ half) >> shift", "look at signs"),
    "truncation": (REQUANTIZER, "34'(scaled) + half", "34'(scaled)", "off by one: look at rounding"),
    "ties up": (REQUANTIZER, " - 34'(scaled < 0)", "", "off by one: look at rounding"),
    "no saturation": (
        REQUANTIZER,
        "if (level > 34'(maximum_i)) return maximum_i[7:0];",
        "",
        "look at saturation",
    ),
    "narrow sum": (
        DOT,
        "sum_q + products(data_q, pwdata)",
        "32'(18'(signed'(sum_q) + products(data_q, pwdata)))",
        "overflow",
    ),
    "dropped tail": (
        "hw/adder/target.py",
        "return device.result.receive(shape, np.int32)",
        "sums = device.result.receive(shape, np.int32)\n"
        "        sums.flat[sums.size - sums.size % self.lanes :] = 0\n"
        "        return sums",
        "look at the tail",
    ),
    "padding of zeros": (
        "examples/conv/target.py",
        "patch(image, data_zero)",
        "patch(image, 0)",
        "without padding",
    ),
    "stride": (
        CONV,
        "window_q + job_i.column_step",
        "window_q + job_i.run / job_i.kernel_rows",
        "at stride 1",
    ),
    "zero point": (CONV, " - 32'(job_i.weight_zero_point)", "", "weights' zero point"),
    "ignored back-pressure": (
        REQUANTIZER,
        "advance = !m_axis_tvalid_o || m_axis_tready_i",
        "advance = 1",
        "(?s)broken handshake: m_axis_t.* while m_axis_tready_i was low.*look at back-pressure",
    ),
    "ignored valid": (REQUANTIZER, "<= s_axis_tvalid_i;", "<= 1;", "m_axis_tvalid_o gave .* more beats"),
    "missing reset": (REQUANTIZER, "scaled_valid_q  <= 1'b0;", "", "one lacks a reset"),
    "stale state": (DOT, "          filled_q <= '0;\n", "", r"(?s)in 1 of 2 elements.*pattern=0,\w+=2,seed"),
    "hang": (
        CONV,
        "fetched_q <= running_q;",
        "fetched_q <= running_q && row_q < 4;",
        r'conv hangs in layer "conv" at cycle \d+: .* sums waits for sums_valid_o, with 4 of 5 beats '
        r"received",
    ),
    "one lane": (ADDER, "= a + b;", "= lane == 5 ? a : a + b;", "Only element 5 of every 8 is wrong"),
    "driver": (
        "hw/adder/target.py",
        "np.broadcast_to(b, shape)",
        "b.reshape(shape)",
        r"target\.py:\d+: ValueError",
    ),
}
QUICK = ("truncation", "no saturation", "dropped tail", "padding of zeros")


def plant(folder, bug):
    file, old, new, _ = BUGS[bug]
    copy = shutil.copytree((ROOT / file).parent, folder / "my design")
    text = (ROOT / file).read_text()
    assert text.count(old) == 1
    (copy / Path(file).name).write_text(text.replace(old, new))
    return copy / "target.py"


@pytest.mark.parametrize(
    "bug", [bug if bug in QUICK else pytest.param(bug, marks=pytest.mark.system) for bug in BUGS]
)
def test_the_bug_is_caught_and_its_cause_named(capsys, tmp_path, bug):
    done = run_cli(capsys, "check", plant(tmp_path, bug))
    assert done.status == 1
    assert re.search(BUGS[bug][3], done.err)


def test_a_failure_is_shrunk_and_its_command_replays_it(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = run_cli(capsys, "check", plant(tmp_path, "one lane"), "-p", "lanes=8")
    assert re.search(
        r"in 1 of [6-8] elements; the first is \[[\d, ]+\]: adder gave \d+, expected \d+", done.err
    )
    command = shlex.split(done.err.partition("To replay it: byoc ")[2])
    again = run_cli(capsys, *command, "--vectors", "vectors")
    assert again.status == 1
    assert again.err.splitlines()[0] == done.err.splitlines()[0]
    assert (tmp_path / "case.fst").stat().st_size
    assert (tmp_path / "vectors" / "expected.hex").exists()
