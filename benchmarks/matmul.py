"""Whole networks on the systolic example: its share of the MACs, and the time outside the simulation."""

import time
from pathlib import Path
from unittest import mock

import byoc
from benchmarks.timing import model_path
from byoc.inputs import seeded_inputs
from byoc.rtl.running.native import Simulation

SYSTOLIC = Path(__file__).parents[1] / "examples" / "systolic"
MODELS = ("mobilenet_v1_1.0_224_quant", "tf2_mobilenet_v2_1.0_224_ptq", "deit_tiny_int8")
MOST_OUTSIDE = 0.2


def processor_seconds(program: byoc.Program, inputs: list) -> tuple[float, float]:
    """How long one run takes, and how much of that the harness spends running the clock."""
    simulating, run = 0.0, Simulation.run

    def timed(*arguments: object) -> None:
        nonlocal simulating
        start = time.process_time()
        run(*arguments)
        simulating += time.process_time() - start

    with mock.patch.object(Simulation, "run", timed):
        start = time.process_time()
        program.run(*inputs)
        return time.process_time() - start, simulating


def main() -> None:
    for name in MODELS:
        graph = byoc.load(model_path(name))
        program = byoc.compile(graph, [byoc.target(SYSTOLIC, depthwise=True)], threads=1)
        inputs = list(seeded_inputs(graph, 0))
        program.verify(*inputs)
        whole, simulating = processor_seconds(program, inputs)
        profile = program.profile
        print(
            f"{name}: {profile.offloaded_share:.1%} of the MACs, {profile.cycles:,} cycles, "
            f"{profile.host_bytes:,} host bytes, {whole:.2f} s, "
            f"{1 - simulating / whole:.1%} outside the simulation (at most {MOST_OUTSIDE:.0%})"
        )


if __name__ == "__main__":
    main()
