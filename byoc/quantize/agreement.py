"""How far a quantized graph's outputs are from the float graph's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from byoc.inputs import top_classes
from byoc.inputs.labels import real_values
from byoc.ir import Array, Graph, TensorType
from byoc.quantize.calibration import Runner, interpreted
from byoc.quantize.convert import stored_values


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
        self.greatest_error = max(self.greatest_error, float(abs(got - right).max(initial=0)))
        self.signal_energy += float(np.square(right).sum())
        self.error_energy += float(np.square(got - right).sum())
        tops = (top_classes(each, TensorType(each.dtype, each.shape), count=1) for each in (right, got))
        for (expected,), (found,) in zip(*tops, strict=True):
            self.predictions += 1
            self.same_top_class += expected.index == found.index


def compare(
    original: Graph, quantized: Graph, samples: Iterable[Sequence[Array]], runner: Runner = interpreted
) -> list[Agreement]:
    """One agreement for each output. The samples are the float graph's."""
    run_original, run_quantized = runner(original), runner(quantized)
    agreements = [Agreement(name) for name in original.output_names]
    for arrays in samples:
        stored = (
            array if array.dtype == value.dtype else stored_values(array, value.type)
            for array, value in zip(arrays, quantized.inputs, strict=True)
        )
        for at, (right, got) in enumerate(zip(run_original(*arrays), run_quantized(*stored), strict=True)):
            agreements[at].add(
                real_values(right, original.outputs[at].type), real_values(got, quantized.outputs[at].type)
            )
    return agreements
