"""How long the NPU takes to build and to simulate MobileNet v1, beside LiteRT's reference kernels."""

import resource
import time
import uuid

import numpy as np

import byoc
from benchmarks.timing import litert, model_path, race
from byoc.accelerators.npu import Npu


def main() -> None:
    path = model_path("mobilenet_v1_1.0_224_quant")
    graph = byoc.load(path)
    image = np.random.default_rng(0).integers(0, 256, graph.inputs[0].shape, np.uint8)
    program = byoc.compile(graph, [Npu()])
    seconds = race(
        {"npu": lambda: program.run(image), "reference": litert(path, [image], reference=True)}, rounds=3
    )
    ours, theirs = seconds["npu"], seconds["reference"]
    print(f"simulation: {ours:.2f} s, {program.profile.cycles / ours:,.0f} cycles a second")
    print(f"reference kernels: {theirs:.3f} s; the simulation takes {ours / theirs:.1f}x as long")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"peak memory, LiteRT's included: {peak:.0f} MiB")

    for lanes in (4, 32, 64):
        design = Npu(lanes=lanes).design()
        # A name that no cached build has.
        design.flags += ("--l2-name", f"npu_{uuid.uuid4().hex}")
        start = time.perf_counter()
        design.build()
        print(f"build at {lanes} lanes: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
