"""What all benchmarks share: where the models are, the LiteRT peers, and a fair race."""

import compileall
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def model_path(name: str) -> Path:
    return DATA / "models" / f"{name}.tflite"


def litert(
    path: Path, inputs: Sequence[np.ndarray], *, reference: bool = False, threads: int = 1
) -> Callable[[], list[np.ndarray]]:
    """One inference as a user makes it: set inputs, invoke, get outputs. XNNPACK unless `reference`."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    interpreter = Interpreter(str(path), num_threads=threads, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    sources = [details["index"] for details in interpreter.get_input_details()]
    results = [details["index"] for details in interpreter.get_output_details()]

    def infer() -> list[np.ndarray]:
        for index, array in zip(sources, inputs, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return infer


def ref_run() -> Callable[[], object]:
    """The call whose time is a "ref": LiteRT's reference kernels on MobileNet v1."""
    image = np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3), np.uint8)
    return litert(model_path("mobilenet_v1_1.0_224_quant"), [image], reference=True)


def write_bytecode() -> None:
    """As pip does for an installed package. Python itself does not if PYTHONDONTWRITEBYTECODE is set."""
    compileall.compile_dir(Path(__file__).resolve().parents[1] / "byoc", quiet=1)


def race(
    calls: Mapping[str, Callable[[], object]],
    rounds: int = 7,
    batch_seconds: float = 0.05,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Median seconds per call. Contestants take turns, so that noise falls on all of them alike."""

    def timed(call: Callable[[], object], count: int) -> float:
        start = clock()
        for _ in range(count):
            call()
        return (clock() - start) / count

    for call in calls.values():
        call()
    counts = {name: max(1, round(batch_seconds / timed(call, 1))) for name, call in calls.items()}
    laps = [{name: timed(call, counts[name]) for name, call in calls.items()} for _ in range(rounds)]
    return {name: statistics.median(lap[name] for lap in laps) for name in calls}
