import json
import re
import shlex

import numpy as np
import pytest

from byoc import rtl
from byoc.rtl.scaffold import scaffold
from byoc.tflite import write_model
from tests.support import Network
from tests.support.cli import run_cli


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(Network().small_mobilenet(), tmp_path / "net.tflite")


def adder(tmp_path, old, new):
    verilog, target, _ = scaffold(tmp_path / "my adder")
    file = verilog if old in verilog.read_text() else target
    file.write_text(file.read_text().replace(old, new))
    return target


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "= a + b;",
            "= a - b;",
            r'layer "stem" \(bias_add\) on adder differs from .* the first is \[0, 0, 0, 0\]',
        ),
        (
            "receive(shape,",
            "receive(shape if shape[-1] < 24 else 999,",
            'adder hangs in layer "expand" at cycle',
        ),
    ],
)
def test_a_failure_in_a_network_gives_the_command_that_replays_it(capsys, tmp_path, old, new, message):
    done = run_cli(capsys, "run", "net.tflite", "--target", adder(tmp_path, old, new))
    assert done.status == 1
    assert re.search(message, done.err)
    again = run_cli(capsys, *shlex.split(done.err.partition(": byoc ")[2]))
    assert again.status == 1
    assert re.search(message, again.err)
    assert 0 < (tmp_path / "layer.fst").stat().st_size < 100_000


def test_a_waveform_of_one_layer(capsys, tmp_path):
    done = run_cli(capsys, "run", "net.tflite", "-t", "vadd", "--wave", "w.vcd", "--layer", "expa")
    assert done.status == 0
    assert "wrote cycles 0 to 217 of 217 to w.vcd" in done.err
    assert "sum_data_o" in (tmp_path / "w.vcd").read_text()


def test_a_waveform_of_a_window(capsys, tmp_path):
    done = run_cli(capsys, "replay", "net.tflite", "-t", "vadd", "--wave", "w.vcd", "--cycles", "100:110")
    assert done.status == 0
    assert [path.name for path in tmp_path.glob("w*")] == ["w.vcd"]
    assert (tmp_path / "w.vcd").read_text().count("\n#") == 20


def test_vectors_are_read_by_numpy_and_by_readmemh(capsys, tmp_path):
    assert (
        run_cli(capsys, "replay", "net.tflite", "-t", "vadd", "--layer", "stem", "--vectors", "v").status == 0
    )
    vectors = np.load(tmp_path / "v" / "vectors.npz")
    np.testing.assert_array_equal(vectors["expected"], vectors["a"] + vectors["b"])
    assert json.loads((tmp_path / "v" / "vectors.json").read_text())["tensors"]["b"] == {
        "dtype": "int32",
        "shape": [8],
    }

    (tmp_path / "rom.sv").write_text(
        """module rom (input [8:0] address, output [31:0] word);
             reg [31:0] words[288];
             initial $readmemh("v/expected.hex", words);
             assign word = words[address];
           endmodule"""
    )
    design = rtl.Design("rom.sv", root=tmp_path, buses={"address": rtl.Pin(), "word": rtl.Pin()})
    with design.build().simulate() as device, device.repeat(288) as results:
        device.address.set(np.arange(288))
        device.word.get(dtype=np.int32)
    np.testing.assert_array_equal(results[0], vectors["expected"].ravel())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--layer", "softmax"], 'layer "softmax" runs on the CPU'),
        (["--layer", "nothing"], 'no offloaded layer is called "nothing"'),
        (["--layer", "t"], '"t" could be 4 layers'),
        (["--wave", "w.txt"], "ends in .fst or .vcd"),
        (["--wave", "w.vcd", "--cycles", "ten"], "is written START:STOP"),
        (["--wave", "w.vcd", "--cycles", "900000:"], "so none from 900,000 on"),
        (["--vectors", "v"], "give --layer"),
    ],
)
def test_bad_arguments(capsys, tmp_path, arguments, message):
    done = run_cli(capsys, "replay", "net.tflite", "-t", "vadd", *arguments)
    assert done.status == 2
    assert message in done.err
    assert [path.name for path in tmp_path.iterdir()] == ["net.tflite"]
