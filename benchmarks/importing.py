"""Time and memory to import MobileNet v1, and a file with ten copies of it, beside LiteRT's loading."""

import tempfile
import tracemalloc
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ai_edge_litert.interpreter import Interpreter

import byoc
from benchmarks.timing import model_path, race
from byoc.ops import OPERATORS
from byoc.tflite import parse_model, write_model
from tests.support.litert import edited

MODEL = model_path("mobilenet_v1_1.0_224_quant")


def rescale(model: Any, factor: float) -> None:
    for tensor in model.subgraphs[0].tensors:
        if tensor.quantization.scale is not None and tensor.quantization.zeroPoint[0]:
            tensor.quantization.scale = tensor.quantization.scale * factor


def side_by_side(count: int) -> byoc.Graph:
    """Each copy has slightly other scales, so that it repeats none of the work."""
    content = MODEL.read_bytes()
    copies = [parse_model(edited(content, partial(rescale, factor=1 + at / 10_000))) for at in range(count)]
    parts = {
        part: tuple(each for copy in copies for each in getattr(copy, part))
        for part in ("inputs", "nodes", "outputs")
    }
    return replace(copies[0], output_names=(), **parts)


def load_afresh(path: Path) -> None:
    """byoc remembers the types of layers that it has seen, which a new process has not."""
    for op in OPERATORS.values():
        getattr(op.infer, "cache_clear", int)()
    byoc.load(path)


def load_in_litert(path: Path) -> None:
    Interpreter(str(path), num_threads=1).allocate_tensors()


def main() -> None:
    print("copies  operators  file MB  byoc ms  LiteRT ms  ratio  byoc peak MB")
    for count in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            path, graph = Path(folder, "model.tflite"), side_by_side(count)
            write_model(graph, path)
            seconds = race({"byoc": partial(load_afresh, path), "LiteRT": partial(load_in_litert, path)})
            tracemalloc.start()
            load_afresh(path)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            ours, theirs = seconds["byoc"], seconds["LiteRT"]
            print(
                f"{count:6}  {len(graph.nodes):9}  {path.stat().st_size / 1e6:7.1f}  {ours * 1e3:7.1f}  "
                f"{theirs * 1e3:9.1f}  {ours / theirs:5.2f}  {peak / 1e6:12.1f}"
            )


if __name__ == "__main__":
    main()
