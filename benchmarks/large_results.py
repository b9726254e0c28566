"""`byoc run` where there is much to write: `--json` on a large output, and `--report` on 1,000 layers.

Each row is a whole process with a warm cache. The peer for `--json` is a script that runs LiteRT and prints
the output with Python's `json`. A "ref" is one run of LiteRT's reference kernels on MobileNet v1.
"""

import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import byoc
from benchmarks.timing import race, ref_run, write_bytecode
from byoc.tflite import write_model
from tests.support import Network

LITERT = """
import json, sys
import numpy as np
from ai_edge_litert.interpreter import Interpreter

model = Interpreter(sys.argv[1])
model.allocate_tensors()
(data,), (result,) = model.get_input_details(), model.get_output_details()
model.set_tensor(data["index"], np.random.default_rng(0).random(data["shape"], np.float32))
model.invoke()
print(json.dumps({"outputs": [model.get_tensor(result["index"]).tolist()]}))
"""
# A child starts with its parent's peak memory, so a small process stands between this one and the command.
PEAK_KIB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def picture() -> byoc.Graph:
    net = Network("float32")
    return net.build(net.conv(net.data(1, 1024, 1024, 3), 3))


def thousand_layers() -> byoc.Graph:
    net = Network("int8")
    x = net.data(1, 8, 8, 16)
    for _ in range(1000):
        x = net.conv(x, 16, output=net.quant())
    return net.build(x)


def print_rows(commands: Mapping[str, Sequence[str | Path]]) -> None:
    """Each command is the arguments of a Python process."""
    peaks = {}

    def run(name: str) -> None:
        measured = [sys.executable, "-c", PEAK_KIB, sys.executable, *commands[name]]
        peaks[name] = int(subprocess.check_output(measured)) >> 10

    seconds = race({"ref": ref_run(), **{name: partial(run, name) for name in commands}}, rounds=3)
    for name in commands:
        print(f"| {name} | {seconds[name]:.2f} | {seconds[name] / seconds['ref']:.1f} | {peaks[name]} |")


def main() -> None:
    write_bytecode()
    with tempfile.TemporaryDirectory() as folder:
        wide, deep, page = (Path(folder, name) for name in ("wide.tflite", "deep.tflite", "run.html"))
        write_model(picture(), wide)
        write_model(thousand_layers(), deep)
        on_npu: list[str | Path] = ["-m", "byoc", "run", deep, "--target", "npu"]
        print("| process | seconds | refs | peak MiB |\n|---|--:|--:|--:|")
        print_rows(
            {
                "`--json`, float32 [1, 1024, 1024, 3]": ["-m", "byoc", "run", wide, "--json"],
                "the script on LiteRT": ["-c", LITERT, wide],
                "1,000 layers on `npu`": on_npu,
                "the same with `--report`": [*on_npu, "--report", page],
            }
        )


if __name__ == "__main__":
    main()
