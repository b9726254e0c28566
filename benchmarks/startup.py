"""Whole processes with a warm cache: `byoc run` beside a script on LiteRT, `byoc --help`, and `npu`."""

import subprocess
import sys
from functools import partial

from benchmarks.timing import DATA, model_path, race, ref_run, write_bytecode

LITERT = """
import sys
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

model = Interpreter(sys.argv[1])
model.allocate_tensors()
photo = np.array(Image.open(sys.argv[2]).resize((224, 224)))
model.set_tensor(model.get_input_details()[0]["index"], photo[None])
model.invoke()
print(model.get_tensor(model.get_output_details()[0]["index"]).argmax())
"""


def main() -> None:
    write_bytecode()
    files = [model_path("mobilenet_v1_1.0_224_quant"), DATA / "images" / "elephant-299.jpg"]
    commands = {
        "a script on LiteRT": ["-c", LITERT, *files],
        "byoc run": ["-m", "byoc", "run", *files],
        "byoc --help": ["-m", "byoc", "--help"],
    }
    process = partial(subprocess.run, check=True, capture_output=True)
    seconds = race({name: partial(process, [sys.executable, *words]) for name, words in commands.items()})
    for name, took in seconds.items():
        print(f"{name}: {took:.2f} s, {took / seconds['a script on LiteRT']:.1f}x")
    for name in ("yolov8n_192_int8", "deit_tiny_int8"):
        command = [sys.executable, "-m", "byoc", "run", model_path(name), "--target", "npu"]
        took, ref = race({name: partial(process, command), "ref": ref_run()}, rounds=3).values()
        print(f"byoc run on npu, {name}: {took:.2f} s, {took / ref:.1f} refs")


if __name__ == "__main__":
    main()
