"""The NPU's cycles, counted by its RTL, beside Vela's estimates for Ethos-U with as many MACs."""

import csv
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

import byoc
from benchmarks.timing import litert, model_path

MODELS = [
    "efficientnet_b0_int8",
    "mobilenet_v3_large_int8",
    "mobilenet_v3_small_int8",
    "yolov8n_192_int8",
    "deit_tiny_int8",
    "mobilenet_v1_1.0_224_quant",
    "mobilenet_v2_1.0_224_quant",
    "tf2_mobilenet_v2_1.0_224_ptq",
    "vww_96_int8",
    "kws_ref_model",
    "pretrainedResnet_quant",
    "ad01_int8",
]
_SYSTEM = "--config Arm/vela.ini --memory-mode Dedicated_Sram_384KB --system-config"
U65 = "--accelerator-config ethos-u65-256"
U85 = f"--accelerator-config ethos-u85-256 {_SYSTEM} Ethos_U85_SYS_DRAM_Mid"
U65_HIGH_END = f"{U65} {_SYSTEM} Ethos_U65_High_End"


def vela_cycles(path: Path, options: str) -> int:
    vela = shutil.which("vela", path=sysconfig.get_path("scripts")) or "vela"
    with tempfile.TemporaryDirectory() as folder:
        command = [vela, str(path), *options.split(), "--verbose-cycle-estimate", "--output-dir", folder]
        subprocess.run(command, check=True, capture_output=True)
        (summary,) = Path(folder).glob("*_summary_*.csv")
        (row,) = csv.DictReader(summary.read_text().splitlines())
    return round(float(row["cycles_total"]))


def npu_profile(path: Path, **parameters: float) -> byoc.Profile:
    """Of a run that is one region, and whose outputs equal those of LiteRT's reference kernels."""
    graph = byoc.load(path)
    (source,) = graph.inputs
    data = np.random.default_rng(0).integers(0, 256, source.shape, np.uint8).view(source.dtype)
    program = byoc.compile(graph, [byoc.target("npu", **parameters)])
    np.testing.assert_equal([stage.target.name for stage in program.stages], ["npu"])
    np.testing.assert_equal(list(program.run(data)), list(litert(path, [data], reference=True)()))
    return program.profile


def main(names: list[str]) -> None:
    print("| model | U65 | U85 | `npu` | fewer by | MAC slots used | bytes moved |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for name in names:
        path = model_path(name)
        u65, u85, ours = vela_cycles(path, U65), vela_cycles(path, U85), npu_profile(path)
        ratios.append(min(u65, u85) / ours.cycles)
        print(
            f"| {name} | {u65:,} | {u85:,} | {ours.cycles:,} | {ratios[-1]:.2f}x "
            f"| {ours.offloaded_macs / (256 * ours.cycles):.1%} | {ours.bytes_read + ours.bytes_written:,} |"
        )
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}x fewer.\n")

    print("| model | `read_bytes_in_flight=3072` | `bytes_per_cycle=3.75` | `Ethos_U65_High_End` |")
    print("|---|--:|--:|--:|")
    for name in names:
        path = model_path(name)
        limited, slow = npu_profile(path, read_bytes_in_flight=3072), npu_profile(path, bytes_per_cycle=3.75)
        print(f"| {name} | {limited.cycles:,} | {slow.cycles:,} | {vela_cycles(path, U65_HIGH_END):,} |")


if __name__ == "__main__":
    main(sys.argv[1:] or MODELS)
