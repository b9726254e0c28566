"""The NPU's cycles, counted by its RTL, beside Vela's estimate for an Ethos-U65 with as many MACs."""

import csv
import shutil
import statistics
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

import byoc
from benchmarks.timing import litert, model_path

MOBILENETS = ["mobilenet_v1_1.0_224_quant", "mobilenet_v2_1.0_224_quant", "tf2_mobilenet_v2_1.0_224_ptq"]
TINY = ["vww_96_int8", "kws_ref_model", "pretrainedResnet_quant", "ad01_int8"]


def vela_cycles(path: Path) -> int:
    vela = shutil.which("vela", path=sysconfig.get_path("scripts")) or "vela"
    with tempfile.TemporaryDirectory() as folder:
        options = [
            "--accelerator-config",
            "ethos-u65-256",
            "--verbose-cycle-estimate",
            "--output-dir",
            folder,
        ]
        subprocess.run([vela, path, *options], check=True, capture_output=True)
        (summary,) = Path(folder).glob("*_summary_*.csv")
        (row,) = csv.DictReader(summary.read_text().splitlines())
    return round(float(row["cycles_total"]))


def npu_profile(path: Path) -> byoc.Profile:
    """Of a run whose outputs equal those of LiteRT's reference kernels."""
    graph = byoc.load(path)
    (source,) = graph.inputs
    data = np.random.default_rng(0).integers(0, 256, source.shape, np.uint8).view(source.dtype)
    program = byoc.compile(graph, [byoc.target("npu")])
    np.testing.assert_array_equal(program.run(data), litert(path, [data], reference=True)())
    return program.profile


def main() -> None:
    print("| model | Ethos-U65-256 | `npu` | fewer by | MAC slots used | bytes moved |")
    print("|---|--:|--:|--:|--:|--:|")
    ratios = {}
    for name in MOBILENETS + TINY:
        theirs, ours = vela_cycles(model_path(name)), npu_profile(model_path(name))
        ratios[name] = theirs / ours.cycles
        print(
            f"| {name} | {theirs:,} | {ours.cycles:,} | {ratios[name]:.2f}x "
            f"| {ours.offloaded_macs / (256 * ours.cycles):.1%} | {ours.bytes_read + ours.bytes_written:,} |"
        )
    mean = statistics.geometric_mean(ratios[name] for name in TINY)
    print(f"\nMLPerf Tiny, geometric mean: {mean:.2f}x fewer.")


if __name__ == "__main__":
    main()
