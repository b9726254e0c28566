"""How far a quantized graph's outputs are from the float graph's."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from byoc.inputs import class_count
from byoc.inputs.labels import real_values
from byoc.ir import Array, Graph, TensorType
from byoc.quantize.calibration import Runner, quickest
from byoc.quantize.convert import stored_values
from byoc.quantize.masks import stand_ins


@dataclass
class Agreement:
    """Of one output, in real values, over all samples."""

    name: str
    greatest_error: float = 0.0
    signal_energy: float = 0.0
    error_energy: float = 0.0
    predictions: int = 0
    """0 unless the output is class scores."""
    same_top_class: int = 0

    @property
    def signal_to_noise_db(self) -> float | None:
        """None where there is no error, or no signal."""
        if not self.error_energy or not self.signal_energy:
            return None
        return float(10 * np.log10(self.signal_energy / self.error_energy))

    def to_dict(self) -> dict[str, Any]:
        shown = ("name", "greatest_error", "signal_to_noise_db", "predictions", "same_top_class")
        return {name: getattr(self, name) for name in shown}

    def add(self, right: Array, got: Array) -> None:
        """Count one sample. A masked value is right as long as it stays beyond all the others."""
        right, got = right.astype(np.float64), got.astype(np.float64)
        if classes := class_count(TensorType(right.dtype, right.shape)):
            same = right.reshape(-1, classes).argmax(1) == got.reshape(-1, classes).argmax(1)
            self.predictions += len(same)
            self.same_top_class += int(same.sum())
        if (masked := stand_ins(right)).any() and not masked.all():
            ends = right[~masked].min(), right[~masked].max()
            right, got = right.clip(*ends), np.where(masked, got.clip(*ends), got)
        errors = np.subtract(got, right, out=np.zeros_like(right), where=got != right)
        self.greatest_error = max(self.greatest_error, float(abs(errors).max(initial=0)))
        self.signal_energy += float(np.square(right).sum())
        self.error_energy += float(np.square(errors).sum())


def real_results(graph: Graph, runner: Runner) -> Callable[..., list[Array]]:
    """Runs a graph on a float model's inputs, and gives its outputs in real values."""
    run = runner(graph)

    def results(*arrays: Array) -> list[Array]:
        stored = (
            stored_values(array, value.type) if value.type.quant and array.dtype.kind == "f" else array
            for array, value in zip(arrays, graph.inputs, strict=True)
        )
        return [
            real_values(*each) for each in zip(run(*stored), (v.type for v in graph.outputs), strict=True)
        ]

    return results


def compare(
    original: Graph, quantized: Graph, samples: Iterable[Sequence[Array]], runner: Runner = quickest
) -> list[Agreement]:
    """One agreement for each output. The samples are the float graph's."""
    run_original, run_quantized = real_results(original, runner), real_results(quantized, runner)
    agreements = [Agreement(name) for name in original.output_names]
    for arrays in samples:
        for agreement, *pair in zip(agreements, run_original(*arrays), run_quantized(*arrays), strict=True):
            agreement.add(*pair)
    return agreements
