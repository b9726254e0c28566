"""How long the NPU takes to build and to simulate, beside LiteRT's reference kernels on MobileNet v1."""

import resource
import time
import uuid
from functools import partial

import numpy as np

import byoc
from benchmarks.timing import model_path, race, ref_run
from byoc.accelerators.npu import Npu

MODELS = ("mobilenet_v1_1.0_224_quant", "deit_tiny_int8")


def random_image(graph: byoc.Graph) -> np.ndarray:
    (image,) = graph.inputs
    return np.random.default_rng(0).integers(0, 256, image.shape, np.uint8).view(image.dtype)


def main() -> None:
    reference = ref_run()
    for name in MODELS:
        graph = byoc.load(model_path(name))
        program = byoc.compile(graph, [Npu()])
        seconds = race({"npu": partial(program.run, random_image(graph)), "ref": reference}, rounds=5)
        ours, ref = seconds["npu"], seconds["ref"]
        speed = f"{program.profile.cycles / ours:,.0f} cycles a second"
        print(f"{name}: {ours:.2f} s, {speed}; {ours / ref:.1f} ref of {ref:.3f} s")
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
