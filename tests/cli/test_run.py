import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
import tflite
from PIL import Image

import byoc
from byoc.cli import results
from byoc.tflite import serialize_model, write_model
from tests.support import Network, assert_same, random_inputs
from tests.support.cli import run_cli
from tests.support.sweeps import small_model

GRAPH = Network("uint8").small_mobilenet()
(IMAGE,) = random_inputs(GRAPH)
(SCORES,) = byoc.interpret(GRAPH, IMAGE)

TOY = """
import ctypes
from byoc import ops
from byoc.backend import Pattern, Target, op, value

class Toy(Target):
    lanes: int = 1
    error: int = 0
    patterns = [Pattern("bias_add", op(ops.bias_add, value("a"), value("b")))]

    def lower(self, match):
        def step(operands, meter):
            print("from Python")
            ctypes.CDLL(None).puts(b"from C")
            meter.charge(match.layer, cycles=self.lanes)
            return operands["a"] + operands["b"] + self.error * (match.layer == "depthwise")

        return step
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(GRAPH, "net.tflite")
    np.save("image.npy", IMAGE)
    (tmp_path / "toy.py").write_text(TOY)
    (tmp_path / "labels.txt").write_text("\n".join(f"kind {letter}" for letter in "abcdefghij"))


def test_a_run_prints_labels_cycles_and_the_verdict(capfd):
    done = run_cli(
        capfd, "run", "net.tflite", "image.npy", "--target", "vadd", "-p", "lanes=4", "--labels", "labels.txt"
    )
    lines = [line.split() for line in done.out.splitlines()]
    best = SCORES.argmax()
    assert done.status == 0
    assert lines[2] == [f"{SCORES.max() / 256:.4f}", "class", str(best), "kind", "abcdefghij"[best]]
    assert next(line for line in lines if line[:1] == ["stem"])[1:] == [
        "CONV_2D:",
        "bias_add",
        "vadd",
        "73",
        "72",
        "2,304",
        "1,152",
    ]
    assert re.search(
        r"\n0% of the [\d,]+ MACs offloaded in 5 regions, with 8 layers left on the CPU", done.out
    )
    assert done.out.endswith("The result equals the CPU's.\n")


def test_json_is_all_that_reaches_standard_output(capfd):
    done = run_cli(
        capfd,
        "run",
        "net.tflite",
        "image.npy",
        "-t",
        "toy.py",
        "-p",
        "toy.lanes=3",
        "--json",
        "--save",
        "out.npz",
    )
    document = json.loads(done.out)
    assert document["outputs"] == [SCORES.tolist()]
    assert (document["profile"]["cycles"], document["verified"]) == (15, True)
    assert document["samples"][0]["top"][0][0][0]["index"] == SCORES.argmax()
    assert "from Python" in done.err and "from C" in done.err
    assert_same(np.load("out.npz")["softmax"], SCORES)


def test_with_no_input_a_run_uses_seeded_data_and_says_so(capfd):
    first, second = (run_cli(capfd, "run", "net.tflite") for _ in range(2))
    assert "seeded random data" in first.out
    assert first == second


def test_times_are_shown_for_each_cpu_layer(capfd):
    layers = json.loads(run_cli(capfd, "run", "net.tflite", "--times", "--json").out)["profile"]["layers"]
    assert all(row["seconds"] > 0 for row in layers if row["name"] in ("stem", "logits"))
    assert "CPU us" in run_cli(capfd, "run", "net.tflite", "--times").out


def test_a_folder_runs_in_one_go_and_its_outputs_are_stacked(capfd, tmp_path):
    (tmp_path / "photos").mkdir()
    images = [IMAGE, 255 - IMAGE]
    for name, image in zip("ab", images, strict=True):
        np.save(tmp_path / "photos" / name, image)
    assert run_cli(capfd, "run", "net.tflite", "photos", "--save", "out.npy").out.count("output softmax") == 2
    assert_same(np.load("out.npy"), np.stack([byoc.interpret(GRAPH, image)[0] for image in images]))


def test_a_photo_is_read_with_the_scaling_that_is_asked_for(capfd):
    Image.fromarray(IMAGE[0]).save("photo.png")
    done = run_cli(capfd, "run", "net.tflite", "photo.png", "--pixels", "-1..1")
    assert done.status == 0
    assert "-1..1" in done.out.splitlines()[0]


def test_wrong_hardware_exits_with_1_and_says_how_to_replay_it(capfd):
    arguments = ["run", "net.tflite", "image.npy", "-t", "toy.py", "-p", "error=1"]
    done = run_cli(capfd, *arguments, "--save", "out.npz")
    assert done.status == 1
    assert 'error: layer "depthwise" (bias_add) on toy differs from the CPU in 864 of 864' in done.err
    assert shlex.split(done.err.splitlines()[-1].partition(": ")[2]) == [
        *("byoc", "replay", "net.tflite", "image.npy", "--target=toy.py", "--parameter=error=1"),
        *("--layer=depthwise", "--wave", "layer.fst"),
    ]
    unverified = run_cli(capfd, *arguments, "--no-verify")
    assert unverified.status == 0
    assert "not compared with the CPU's" in unverified.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.tflite", "missing.tflite: No such file"),
        ("labels.txt", "labels.txt is"),
        ("lstm.tflite", "LSTM"),
        ("net.tflite missing.jpg", "cannot read missing.jpg"),
        ("net.tflite floats.npy", "takes uint8 [1, 12, 12, 3], but floats.npy is float32"),
        ("net.tflite small.npy", "takes uint8 [1, 12, 12, 3], but small.npy is uint8 [1, 4, 12, 3]"),
        ("net.tflite -t vad", 'no target "vad"'),
        ("net.tflite -t vadd -p lanes=65", "lanes must be an integer from 1 to 64, not 65"),
        ("net.tflite -t vadd -p lanes=4,8", "lanes must be an integer"),
        ("net.tflite -t vadd -p lanes", "NAME=VALUE"),
        ("net.tflite -t vadd -p lane=4", "vadd has lanes"),
        ("net.tflite -t vadd -p lanes=4 -p lanes=8", "given twice"),
        ("net.tflite -p lanes=4", "--target"),
        ("net.tflite -t vadd -t toy.py -p lanes=4", "write vadd.lanes or toy"),
        ("net.tflite --save nowhere/out.npz", "there is no folder nowhere"),
        ("net.tflite image.npy --save image.npy", "also reads or writes that file"),
        ("net.tflite --report net.tflite", "also reads or writes that file"),
        ("net.tflite --layer stem", "give --wave FILE too"),
    ],
)
def test_bad_input_gets_one_line_and_exit_status_2(capfd, tmp_path, arguments, message):
    np.save("floats.npy", IMAGE.astype("f4"))
    np.save("small.npy", IMAGE[:, :4])
    content = bytearray(serialize_model(GRAPH))
    tflite.Model.GetRootAs(content).OperatorCodes(0)._tab.Bytes[_code_position(content)] = (
        tflite.BuiltinOperator.LSTM
    )
    (tmp_path / "lstm.tflite").write_bytes(content)
    done = run_cli(capfd, "run", *arguments.split())
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert done.err.startswith("error: ") and message in done.err


def _code_position(content):
    """Where the first operator's code is, in the field that old converters fill."""
    table = tflite.Model.GetRootAs(content).OperatorCodes(0)._tab
    return table.Pos + table.Offset(4)


def test_explain_says_what_goes_where_and_why(capfd):
    done = run_cli(capfd, "explain", "net.tflite", "--target", "vadd", "--all-layers")
    rows = [re.split("  +", line) for line in done.out.splitlines() if line.startswith("stem")]
    assert rows == [
        [
            "stem",
            "CONV_2D: the rest",
            "conv2d+requantize",
            "cpu",
            "7,776",
            "vadd has no pattern for conv2d; vadd has no pattern for requantize",
        ],
        ["stem", "CONV_2D: bias_add", "bias_add", "vadd", "0"],
    ]
    assert "in 5 regions, with 8 layers left on the CPU" in done.out


def test_names_cannot_steer_the_terminal(capfd):
    net = Network()
    write_model(net.build(net.dense(net.data(1, 4), 3, name="\x1b[2J[red]\nx")), "names.tflite")
    for command in ("run", "explain"):
        printed = run_cli(capfd, command, "names.tflite", "-t", "vadd").out
        assert "\x1b" not in printed and r"\x1b[2J[red]\nx" in printed


@pytest.mark.parametrize(("lanes", "compute_cycles"), [(None, None), (4, 1_260_923), (32, 157_616)])
def test_mobilenet_v1_sees_the_elephant(capfd, shared_data, lanes, compute_cycles):
    model, photo = (
        shared_data / "models/mobilenet_v1_1.0_224_quant.tflite",
        shared_data / "images/elephant-299.jpg",
    )
    offload = ["--target", "vadd", "-p", f"lanes={lanes}"] if lanes else []
    document = json.loads(run_cli(capfd, "run", model, photo, photo, *offload, "--json").out)
    assert [np.argmax(scores) for scores in document["outputs"][0]] == [387, 387]
    assert document["profile"]["compute_cycles"] == compute_cycles
    offloaded = [row["op"] for row in document["profile"]["layers"] if row["target"] == "vadd"]
    assert offloaded == ["bias_add"] * (28 if lanes else 0)


def test_a_long_model_is_summarized_unless_all_layers_are_asked_for(capfd):
    write_model(small_model(names=[f"layer{at}" for at in range(14)]), "long.tflite")
    arguments = ("long.tflite", "--target", "vadd")
    brief, full = (
        run_cli(capfd, "run", *arguments, *more).out for more in ([], ["--all-layers", "--clock=2"])
    )
    assert (brief.count("\nlayer"), full.count("\nlayer")) == (1 + 10, 1 + 14)
    assert re.search(r"\nCONV_2D: bias_add +vadd +14 ", brief)
    assert "  14 CONV_2D: vadd has no pattern for conv2d" in brief

    profile = json.loads(run_cli(capfd, "run", *arguments, "--json").out)["profile"]
    # Each layer's int32 sums go to the adder and come back.
    crossing = sum(2 * 4 * 4 * 4 * (8 + 16 * at) for at in range(14))
    assert [profile[key] for key in ("layers_on_cpu", "regions", "crossing_bytes")] == [14, 14, crossing]
    assert f"in 14 regions, with 14 layers left on the CPU, and {crossing:,} bytes crossing" in brief
    assert f"or {profile['cycles'] / 2000:.3g} ms at 2 MHz" in full
    assert "layer13" not in run_cli(capfd, "explain", *arguments).out


@pytest.mark.parametrize("shape", [(), (0, 3), (40_000,), (3, 20_000), (1, 130, 130, 2)])
def test_json_outputs_of_any_size_are_plain_nested_lists(capsys, shape):
    array = np.random.default_rng(0).random(shape, np.float32)
    results.print_json([array, np.float32([1, np.nan])], {"verified": True})
    assert json.loads(capsys.readouterr().out) == {"outputs": [array.tolist(), [1, None]], "verified": True}


def test_what_a_target_wrote_to_a_file_that_it_left_open_is_kept(tmp_path):
    logging = TOY.replace("class Toy", 'log = open("log.txt", "w")\n\nclass Toy')
    (tmp_path / "toy.py").write_text(logging.replace('print("from Python")', "print(match.layer, file=log)"))
    command = [sys.executable, "-m", "byoc", "run", "net.tflite", "--target", "toy.py"]
    subprocess.run(command, check=True, capture_output=True)
    assert "stem" in (tmp_path / "log.txt").read_text().split()
