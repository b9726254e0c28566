"""A whole MobileNet v1 inference with its `bias_add`s on vadd, against LiteRT's reference kernels."""

import numpy as np

import byoc
from benchmarks.timing import litert, model_path, race

TARGETS = {4: 1.0, 32: 0.25}
"""By lanes: the most time that it may take, as a ratio to LiteRT's."""


def main() -> None:
    path = model_path("mobilenet_v1_1.0_224_quant")
    graph = byoc.load(path)
    image = np.random.default_rng(0).integers(0, 256, graph.inputs[0].shape, np.uint8)
    reference = litert(path, [image], reference=True)
    programs = {
        lanes: byoc.compile(graph, [byoc.target("vadd", lanes=lanes)], threads=1) for lanes in TARGETS
    }
    for program in programs.values():
        np.testing.assert_array_equal(program.run(image)[0], reference()[0])
    calls = {str(lanes): lambda program=program: program.run(image) for lanes, program in programs.items()}
    seconds = race({"reference": reference, **calls})

    print(f"LiteRT's reference kernels: {seconds['reference'] * 1e3:.0f} ms")
    for lanes, program in programs.items():
        taken = seconds[str(lanes)]
        print(
            f"vadd at {lanes:2} lanes: {taken * 1e3:3.0f} ms, {taken / seconds['reference']:.2f}x "
            f"(at most {TARGETS[lanes]}x), {program.profile.compute_cycles:,} compute cycles"
        )


if __name__ == "__main__":
    main()
