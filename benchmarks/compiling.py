"""The time to compile for the CPU with an empty cache, in seconds and in refs.

python -m benchmarks.compiling [--cpu NAME] [MODEL or NUMBER OF NODES]...

A "ref" is one run of LiteRT's reference kernels on MobileNet v1. Each compile is the first of a new process.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
import timeit

import byoc
from benchmarks.timing import model_path, ref_run, write_bytecode
from tests.support import Network

MODELS = [
    "efficientnet_b0_int8",
    "tf2_mobilenet_v2_1.0_224_ptq",
    "mobilenet_v3_large_int8",
    "yolov8n_192_int8",
    "deit_tiny_int8",
]


def convolutions(nodes: int) -> byoc.Graph:
    net = Network("int8")
    x = net.data(1, 8, 8, 16)
    # Quantized layers split into three nodes each.
    for number in range(nodes // 3):
        x = net.depthwise(x, output=net.quant()) if number % 2 else net.conv(x, 16, output=net.quant())
    return net.build(x)


def measure(name: str, cpu: str, cache: str) -> tuple[float, float, float]:
    """The seconds that a compile takes, its CPU time on all cores, and the CPU time of a ref."""
    os.environ["BYOC_CACHE_DIR"] = cache
    graph = convolutions(int(name)) if name.isdecimal() else byoc.load(model_path(name))
    start, cpu_start = time.perf_counter(), time.process_time()
    byoc.compile(graph, byoc.target("cpu", cpu=cpu))
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    return seconds, cpu_seconds, min(timeit.repeat(ref_run(), timer=time.process_time, number=1, repeat=3))


def report(name: str, cpu: str) -> float:
    """Print a row, and return its refs."""
    with (
        tempfile.TemporaryDirectory() as cache,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        (seconds, cpu_seconds, ref), (cached, *_) = pool.starmap(measure, [(name, cpu, cache)] * 2, 1)
    title = f"{int(name):,} nodes of convolutions" if name.isdecimal() else name
    print(f"| {title} | {seconds:.2f} | {seconds / ref:.1f} | {cpu_seconds:.2f} | {cached:.2f} |", flush=True)
    return seconds / ref


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--cpu", default="native")
    arguments = parser.parse_args()
    write_bytecode()
    print("| model | seconds | refs | CPU seconds | seconds from the cache |\n|---|---|---|---|---|")
    refs = [report(name, arguments.cpu) for name in arguments.names or MODELS]
    print(f"| geometric mean | | {statistics.geometric_mean(refs):.1f} | | |")
    for nodes in () if arguments.names else ("1000", "10000"):
        report(nodes, arguments.cpu)


if __name__ == "__main__":
    main()
