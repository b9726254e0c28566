"""Cycles on the RISC-V host, alone and beside the NPU, and how fast it simulates. Models may be named."""

import sys
import time

import byoc
from benchmarks.timing import model_path
from byoc.backend import Meter
from byoc.inputs import read_samples

MODELS = ["kws_ref_model", "vww_96_int8", "pretrainedResnet_quant", "mobilenet_v2_0.35_160_int8"]


def main() -> None:
    print("| model | MACs | `-t riscv` | a MAC | `-t npu -t riscv` | on the host | simulated MHz |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in sys.argv[1:] or MODELS:
        graph = byoc.load(model_path(name))
        alone, offloaded = (byoc.compile(graph, targets) for targets in (["riscv"], ["npu", "riscv"]))
        arrays = alone.bind(read_samples(graph, (), None)[0].arrays)
        start = time.process_time()
        alone.execute_verified(arrays, Meter(on_progress=lambda status: None))
        seconds = time.process_time() - start
        offloaded.verify(*arrays)
        base, whole = alone.profile, offloaded.profile
        print(
            f"| {name} | {base.macs:,} | {base.cycles:,} | {base.cycles / base.macs:.2f} | {whole.cycles:,} "
            f"| {whole.host_cycles / whole.cycles:.0%} | {base.cycles / seconds / 1e6:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
