"""Time and memory to import models, beside LiteRT's loading and one run of its reference kernels.

A "ref" is one run of those kernels on MobileNet v1. Each import is the first of a new process, since byoc
remembers the types of the layers that it has seen. Times are CPU time.
"""

import multiprocessing
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ai_edge_litert.interpreter import Interpreter

import byoc
from benchmarks.timing import litert, model_path
from byoc.api import load
from byoc.inputs import seeded_inputs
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


def seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def measure(path: Path) -> tuple[float, float, float]:
    """The seconds that byoc and LiteRT take to load a model, and byoc's time in refs."""
    ours = seconds(lambda: load(path))
    theirs = seconds(lambda: Interpreter(str(path), num_threads=1).allocate_tensors())
    reference = litert(MODEL, seeded_inputs(load(MODEL)), reference=True)
    reference()
    return ours, theirs, ours / seconds(reference)


def report(title: str, path: Path) -> None:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        ours, theirs, refs = map(statistics.median, zip(*pool.map(measure, [path] * 5, 1), strict=True))
    tracemalloc.start()
    operators = len(load(path).nodes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"{title:16}  {operators:9}  {path.stat().st_size / 1e6:7.1f}  {ours * 1e3:7.1f}  {refs:5.2f}  "
        f"{theirs * 1e3:9.1f}  {peak / 1e6:12.1f}"
    )


def main() -> None:
    print("model             operators  file MB  byoc ms   refs  LiteRT ms  byoc peak MB")
    report("MobileNet v1", MODEL)
    with tempfile.TemporaryDirectory() as folder:
        write_model(side_by_side(10), path := Path(folder, "model.tflite"))
        report("ten copies of it", path)
    report("DeiT-tiny, int8", model_path("deit_tiny_int8"))


if __name__ == "__main__":
    main()
