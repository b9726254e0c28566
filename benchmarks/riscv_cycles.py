"""Cycles on the RISC-V host, and how fast it simulates. Models may be named."""

import sys
import time

import byoc
from benchmarks.timing import model_path
from byoc.backend import Meter
from byoc.inputs import read_samples

MODELS = ["kws_ref_model", "vww_96_int8", "pretrainedResnet_quant", "mobilenet_v2_0.35_160_int8"]


def main() -> None:
    print("| model | MACs | cycles | cycles a MAC | simulated MHz |\n|---|--:|--:|--:|--:|")
    for name in sys.argv[1:] or MODELS:
        graph = byoc.load(model_path(name))
        program = byoc.compile(graph, ["riscv"])
        arrays = program.bind(read_samples(graph, (), None)[0].arrays)
        start = time.process_time()
        program.execute_verified(arrays, Meter(on_progress=lambda status: None))
        seconds, cycles, macs = time.process_time() - start, program.profile.cycles, program.profile.macs
        print(f"| {name} | {macs:,} | {cycles:,} | {cycles / macs:.2f} | {cycles / seconds / 1e6:.1f} |")


if __name__ == "__main__":
    main()
