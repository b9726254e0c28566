import json
import re

import numpy as np
import pytest

from byoc.tflite import write_model
from tests.support import random_inputs
from tests.support.cli import run_cli
from tests.support.sweeps import HOSTILE_NAMES, profile_of, project, read_csv, small_model
from tests.support.toy_target import Toy

__all__ = ["project"]


def table(text):
    headings, _, *rows = (re.split(r"  +", line.strip()) for line in text.split("\n\n")[0].splitlines())
    return [dict(zip(headings, row, strict=True)) for row in rows]


def test_lanes_against_compute_cycles_and_all_cycles(project, capsys):
    ran = run_cli(capsys, "sweep", "net.tflite", "--target", "target.py", "-p", "lanes=2, 8,", "--clock", 50)
    assert ran.status == 0 and "seeded random data" in ran.err
    for row, lanes in zip(table(ran.out), (2, 8), strict=True):
        profile = profile_of(small_model(), Toy(lanes=lanes))
        assert (row["lanes"], row["MACs offloaded"], row["result"]) == (str(lanes), "100%", "equals CPU")
        assert (row["compute cycles"], row["cycles"]) == (
            f"{profile.compute_cycles:,}",
            f"{profile.cycles:,}",
        )
        assert float(row["accelerator ms"]) == pytest.approx(profile.cycles / 50e3, rel=0.01)
    assert "At lanes=8 the bottleneck is compute" in ran.out
    assert "the accelerator alone" in ran.out and "Assumed: bytes_per_cycle = 64." in ran.out
    assert (
        "2 of 2 points were stored"
        in run_cli(capsys, "sweep", "net.tflite", "-t", ".", "-p", "lanes=2,8", "--resume").err
    )


def test_json_is_all_of_standard_output(project, capfd):
    write_model(small_model(names=["only"]), "other.tflite")
    np.save("x.npy", random_inputs(small_model())[0])
    ran = run_cli(
        capfd,
        "sweep",
        "net.tflite",
        "other.tflite",
        "x.npy",
        "-t",
        ".",
        "-p",
        "fault=talk",
        "--json",
        "-j",
        1,
    )
    saved = json.loads(ran.out)
    assert [(each["name"], each["input"]) for each in saved["models"]] == [
        ("net", "x.npy"),
        ("other", "x.npy"),
    ]
    assert [each["verified"] for each in saved["points"]] == [
        True,
        True,
    ] and "hello from the target" in ran.err


def test_wrong_hardware_and_other_placements_are_named_as_text(project, capsys):
    write_model(small_model(names=HOSTILE_NAMES[::-1]), "net.tflite")
    ran = run_cli(
        capsys, "sweep", "net.tflite", "-t", ".", "-p", "fault=none,wrong", "-p", "widest=40,99", "-j", 1
    )
    assert ran.status == 1
    assert [(row["placement"], row["result"]) for row in table(ran.out)] == [
        *(("B", "equals CPU"), ("A", "equals CPU"), ("-", "failed"), ("-", "failed"))
    ]
    assert f'"{HOSTILE_NAMES[0]}" runs on cpu, not toy (conv2d) and cpu' in ran.out
    assert "run it alone with: byoc run net.tflite --target=. -p fault=wrong -p widest=99" in ran.err
    assert (ran.out + ran.err).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-p", "lanes"], "NAME=VALUE"),
        (["-p", "lanes=4,x"], "lanes must be an integer from 1 to 1000, not 'x'"),
        (["-p", "lanes=4", "-p", "lanes=8"], "given twice"),
        (["missing.jpg"], "cannot read missing.jpg"),
        (["--clock", "-1"], "the clock is in MHz"),
    ],
)
def test_bad_arguments_get_one_message(project, capsys, arguments, message):
    ran = run_cli(capsys, "sweep", "net.tflite", "-t", ".", *arguments)
    assert (ran.status, ran.out, ran.err.count("\n")) == (2, "", 1) and message in ran.err


def test_mobilenet_on_vadd(shared_data, tmp_path, capsys):
    model, photo = (
        shared_data / "models/mobilenet_v1_1.0_224_quant.tflite",
        shared_data / "images/elephant-299.jpg",
    )
    ran = run_cli(
        capsys, "sweep", model, photo, "-t", "vadd", "-p", "lanes=4,32", "--fresh", "--out", tmp_path
    )
    assert ran.status == 0
    assert [(row["compute cycles"], row["result"]) for row in table(ran.out)] == [
        *(("1,260,923", "equals CPU"), ("157,616", "equals CPU"))
    ]
    assert all(int(row["cycles"]) >= int(row["compute_cycles"]) for row in read_csv(tmp_path / "results.csv"))
    saved = json.loads((tmp_path / "results.json").read_text())
    assert len({each["targets"][0]["rtl"] for each in saved["points"]}) == 2 and saved["tools"]["verilator"]
