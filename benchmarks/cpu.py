"""The CPU back end beside LiteRT with XNNPACK, and its kernels beside the processor's peak.

python -m benchmarks.cpu [models|floats|others|kernels|fusion]... [--cpu NAME]
"""

import argparse
import ctypes
import math
import statistics
import tempfile
import time
import timeit
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from llvmlite import ir

import byoc
from benchmarks.timing import litert, model_path, race
from byoc.cpu import Cpu
from byoc.cpu.conv.dot import PAIRED, Dot, dots
from byoc.cpu.conv.transforms import FORMS
from byoc.cpu.emit.expr import Expr
from byoc.cpu.emit.routine import Routine
from byoc.cpu.machine import Machine, load
from byoc.cpu.planning.codegen import with_attributes
from byoc.tflite import write_model
from tests.support import Network, assert_same, random_inputs

MOBILENET = "mobilenet_v1_1.0_224_quant"
NEWER = [
    "efficientnet_b0_int8",
    "tf2_mobilenet_v2_1.0_224_ptq",
    "mobilenet_v3_large_int8",
    "yolov8n_192_int8",
    "deit_tiny_int8",
]
UINT8 = [MOBILENET, "mobilenet_v1_0.25_128_quant", "mobilenet_v2_1.0_224_quant"]
MLPERF_TINY = ["vww_96_int8", "kws_ref_model", "pretrainedResnet_quant", "ad01_int8"]
FLOAT = ["deit_tiny_float", "vww_96_float", "pretrainedResnet"]
TOKENS = 128


def compare(path: Path, cpu: str, title: str = "", inputs: Sequence[np.ndarray] = ()) -> list[float]:
    """Print a row of times, and return how many times as fast we are on one thread and on two."""
    graph, cells, ratios = byoc.load(path), [], []
    inputs = inputs or random_inputs(graph)
    right = litert(path, inputs, reference=True)()
    for threads in (1, 2):
        program, peer = byoc.compile(graph, Cpu(cpu=cpu), threads), litert(path, inputs, threads=threads)
        for got, expected in zip(program.run(*inputs), right, strict=True):
            assert_same(got, expected, title or path.stem)
        # On one thread, CPU time leaves out what other programs take.
        clock = time.thread_time if threads == 1 else time.perf_counter
        seconds = race({"byoc": partial(program.run, *inputs), "xnnpack": peer}, 5, clock=clock)
        ratios.append(seconds["xnnpack"] / seconds["byoc"])
        cells += [f"{seconds['byoc'] * 1e3:.3g}", f"{ratios[-1]:.2f}"]
    print(f"| {title or path.stem} | {' | '.join(cells)} |", flush=True)
    return ratios


def heading(first: str) -> None:
    print(f"| {first} | 1 thread, ms | times as fast as XNNPACK | 2 threads, ms | times as fast |")
    print("|---|---|---|---|---|")


def models(cpu: str) -> None:
    heading("8-bit model")
    ratios = [compare(model_path(name), cpu) for name in NEWER]
    one, two = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"| geometric mean of those five | | {one:.2f} | | {two:.2f} |")
    for name in [*UINT8, *MLPERF_TINY]:
        compare(model_path(name), cpu)


def floats(cpu: str) -> None:
    """Two of these are ONNX files. XNNPACK is given their TFLite form, so byoc runs that too."""
    heading("float32 model")
    for name in FLOAT:
        compare(model_path(name), cpu)
    encoder = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    words = np.random.default_rng(0).integers(1000, 20000, (1, TOKENS))
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.tflite")
        write_model(byoc.load(model_path("mobilenet_v4_small").with_suffix(".onnx")), path)
        compare(path, cpu, "mobilenet_v4_small")
        write_model(byoc.load(encoder, shapes={"input_ids": words.shape}), path)
        compare(path, cpu, f"all-MiniLM-L6-v2, {TOKENS} tokens", [words, np.ones_like(words), 0 * words])


def layers() -> Iterator[tuple[str, byoc.Graph]]:
    """Shapes that none of the models above has, with weights spread over their whole range."""
    for dtype in ("int8", "float32"):
        for title, shape, layer in [
            ("7x7/2 stem to 64", (1, 224, 224, 3), lambda net, x: net.conv(x, 64, 7, stride=2)),
            ("3x3 to 256", (1, 14, 14, 256), lambda net, x: net.conv(x, 256, 3)),
            ("1x1 to 75", (3, 37, 41, 50), lambda net, x: net.conv(x, 75)),
            ("3x3 to 3", (1, 128, 128, 32), lambda net, x: net.conv(x, 3, 3)),
            ("5x5 depthwise", (1, 28, 28, 240), lambda net, x: net.depthwise(x, 5)),
            ("dense to 1024", (1, 4096), lambda net, x: net.dense(x, 1024)),
            ("dense to 768", (64, 768), lambda net, x: net.dense(x, 768)),
            ("add", (1, 56, 56, 64), lambda net, x: net.add(x, net.data(*x.shape))),
            ("3x3/2 max pool", (1, 112, 112, 64), lambda _, x: byoc.ops.layers.max_pool(x, size=3, stride=2)),
        ]:
            net = Network(dtype)
            yield f"{dtype} {'x'.join(map(str, shape))}, {title}", net.build(layer(net, net.data(*shape)))


def others(cpu: str) -> None:
    heading("model or layer")
    folder = model_path(MOBILENET).parent
    for pattern in ("deeplabv3_*", "movenet_*", "traffic_model.*", "micro_speech_*"):
        for path in sorted(folder.glob(pattern)):
            compare(path, cpu)
    with tempfile.TemporaryDirectory() as scratch:
        for title, graph in layers():
            path = Path(scratch, "layer.tflite")
            write_model(graph, path)
            compare(path, cpu, title)


def peak(machine: Machine, dot: Dot) -> float:
    """MACs a second of the dot-product step alone, on independent sums and with nothing loaded."""
    routine, lanes, steps = Routine(), dot.lanes(machine), 50_000
    routine.open(ir.Function(ir.Module(), ir.FunctionType(ir.IntType(32), []), "peak"))

    def unknown(vector: Expr) -> Expr:
        """The same register, which LLVM can now neither see into nor drop."""
        value, register = vector.value, "v" if machine.architecture == "x86_64" else "w"
        signature = ir.FunctionType(value.type, [value.type])
        return vector.like(routine.code.asm(signature, "", f"={register},0", [value], True))

    operand = lanes * dot.depth
    data, weights = (
        routine.variable(routine.number(1, each).spread(operand)) for each in (dot.data, dot.weights)
    )
    sums = [routine.variable(routine.number(0, dot.sums).spread(lanes)) for _ in range(10)]
    factor = unknown(weights.value)
    with routine.loop(steps):
        for total in sums:
            pairs = []
            for _ in range(dot.chain):
                data.value = unknown(data.value)
                pairs.append((data.value, factor))
            total.value = dot.step(total.value, pairs)
    for total in sums:
        unknown(total.value)
    routine.close(ir.IntType(32)(0))
    source = with_attributes("\n".join(map(str, routine.function.module.functions)), machine)
    library = load(machine.object_code(source), "peak")
    seconds = min(timeit.repeat(ctypes.CFUNCTYPE(ctypes.c_int)(library["peak"]), number=1, repeat=50))
    return steps * len(sums) * dot.chain * operand / seconds


def kernels(cpu: str) -> None:
    """Each kind of kernel in three models, against the peak of the step that it uses."""
    target = Cpu(cpu=cpu, threads=1, layer_times=True)
    machine = target.machine
    steps = [*dots(machine, np.dtype(np.uint8)), *dots(machine, np.dtype(np.float32))]
    peaks = {dot.name: peak(machine, dot) for dot in steps}
    peaks[PAIRED.name] = 1.5 * peaks["float"]  # Three products take two multiplies.
    print("| model | kernel | step | share of the time | GMAC/s | peak of the step | share of the peak |")
    print("|---|---|---|---|---|---|---|")
    for name in ("tf2_mobilenet_v2_1.0_224_ptq", "yolov8n_192_int8", "pretrainedResnet"):
        program = byoc.compile(byoc.load(model_path(name)), target)
        inputs, seconds = random_inputs(program.graph), {}
        for _ in range(20):
            program.run(*inputs)
            for row in program.profile.layers:
                seconds[row.name] = min(row.counters.get("seconds", 0), seconds.get(row.name, math.inf))
        workloads = target.generate(program.graph, machine, {}).workloads
        nodes = {node.layer: node for node in program.graph.nodes if node.macs}
        totals: dict[tuple[str, str], np.ndarray] = {}
        for title, workload in workloads.items():
            kind = title.partition("/1 ")[0] if title.startswith("conv") else "depthwise"
            for layer in workload.layers:
                key = (
                    f"{'x'.join(map(str, nodes[layer].inputs[1].shape[1:3]))} {kind}",
                    workload.candidates[0].dot,
                )
                totals[key] = totals.get(key, 0) + np.array([nodes[layer].macs, seconds[layer]])
        for (kind, step), (macs, spent) in totals.items():
            if (share := spent / sum(seconds.values())) > 0.03:
                form = next((each for each in reversed(FORMS) if step.startswith(each.name)), None)
                dot = (
                    step.removeprefix(f"{form.name} " if form else "").partition("/")[0].partition(" in ")[0]
                )
                # Winograd's method multiplies less often than the model counts.
                multiplies = macs * (form.span**2 / (3 * form.size) ** 2 if form else 1)
                rate, best = multiplies / spent, peaks[dot]
                rates = f"{rate / 1e9:.0f} | {best / 1e9:.0f} | {rate / best:.0%}"
                print(f"| {name} | {kind} | {step} | {share:.0%} | {rates} |")


def fusion(cpu: str) -> None:
    """A bound on what fusing convolutions could gain: the same work in strips that stay in the cache."""
    calls, strips = {}, 7
    for count in (1, strips):
        net = Network("int8")
        wide = net.conv(net.data(1, 112 // count, 112, 16), 96, activation="relu6")
        graph = net.build(net.conv(net.depthwise(wide, stride=2, activation="relu6"), 24))
        calls[str(count)] = partial(byoc.compile(graph, Cpu(cpu=cpu), 1).run, *random_inputs(graph))
    seconds = race(calls, clock=time.thread_time)
    share = strips * seconds[str(strips)] / seconds["1"]
    print(f"MobileNet v2's largest block, in strips that fit the cache: {share:.2f} of its time")


PARTS = {"models": models, "floats": floats, "others": others, "kernels": kernels, "fusion": fusion}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--cpu", default="native")
    arguments = parser.parse_args()
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.cpu)
        print()
