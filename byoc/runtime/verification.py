"""Check an offloaded region against the CPU, and find the first layer that differs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from byoc.backend import Match, Meter, Region, Target, operands_of
from byoc.errors import HardwareError
from byoc.ir import Array, Value, quoted, read_only
from byoc.ops import interpret

FLOAT_TOLERANCE = 1e-4
"""Relative and absolute. Integers must be equal."""


def differences(got: Array, expected: Array) -> Array:
    """Where two tensors disagree."""
    if expected.dtype.kind == "f":
        return ~np.isclose(got, expected, FLOAT_TOLERANCE, FLOAT_TOLERANCE, equal_nan=True)
    return np.asarray(got != expected)


class MismatchError(HardwareError):
    """A target gave other values than the CPU, or than its own reference."""

    def __init__(
        self, target: Target, match: Match, got: Array, expected: Array, oracle: str, remark: str = ""
    ) -> None:
        wrong = differences(got, expected)
        self.target, self.match, self.layer = target, match, match.layer
        self.got, self.expected = got, expected
        self.count = int(wrong.sum())
        self.index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
        operators = "+".join(node.op.name for node in match.nodes)
        super().__init__(
            f"layer {quoted(self.layer)} ({operators}) on {target.name} differs from {oracle} in "
            f"{self.count:,} of {wrong.size:,} elements; the first is {list(self.index)}: "
            f"{target.name} gave {got[self.index]}, expected {expected[self.index]}"
            + (f"; in this layer, {remark}" if remark else "")
        )

    def __reduce__(self) -> tuple[type, tuple[str]]:
        """Between processes it travels as its message."""
        return HardwareError, (str(self),)


@dataclass(frozen=True)
class Deviation:
    """How far a target's own arithmetic is from TFLite's in one layer, given the same inputs."""

    layer: str
    target: str
    elements: int
    differing: int
    greatest: float


@dataclass(frozen=True)
class Verification:
    """A run in which every offloaded result was right."""

    outputs: tuple[Array, ...]
    deviations: tuple[Deviation, ...]
    """One for each layer that was checked against a target's own reference."""


def has_own_reference(target: Target) -> bool:
    """Whether the target says what its results should be, so that they are not compared with the CPU's."""
    return type(target).reference is not Target.reference


class RegionCheck:
    """One region, the inputs that it ran on, and what it should have made of them."""

    def __init__(
        self,
        target: Target,
        region: Region,
        inputs: Sequence[Array],
        run_on_host: Callable[[Region, Sequence[Array]], Sequence[Array]],
    ) -> None:
        self._target, self._region, self._run_on_host = target, region, run_on_host
        self._inputs = dict(zip(region.inputs, map(read_only, inputs), strict=True))
        self._own_values: dict[Value, Array] | None = None
        self.deviations: list[Deviation] = []
        if has_own_reference(target):
            self._own_values = self._follow_reference()

    def require(self, results: Sequence[Array], meter: Meter | None = None) -> None:
        """Raise for the first wrong layer, unless these are the right outputs of the run that had `meter`."""
        meter = meter or Meter()
        mismatch = self._compare(self._region, results, meter)
        if mismatch is None:
            return
        if self._target.is_host:
            # A float may round otherwise on another processor, and a later layer may magnify that.
            if any(differences(*pair).any() for pair in zip(results, self._run_by_layer(), strict=True)):
                raise mismatch
            return
        # Fused layers keep their results on the device, so only a shorter region shows them.
        matches = self._region.matches
        for length in range(1, matches.index(mismatch.match) + 1):
            prefix = self._prefix(length)
            if earlier := self._compare(
                prefix, self._target.compile(prefix)(self._inputs_of(prefix), Meter()), meter
            ):
                raise earlier
        raise mismatch

    def _run_by_layer(self) -> list[Array]:
        """The region's outputs, with each layer checked alone on the target's own earlier results."""
        for _, matches in groupby(self._region.matches, lambda match: match.layer):
            layer, meter = Region.of(self._region, list(matches)), Meter()
            results = self._target.compile(layer)(self._inputs_of(layer), meter)
            if mismatch := self._compare(layer, results, meter):
                raise mismatch
            self._inputs.update(zip(layer.outputs, results, strict=True))
        return [self._inputs[value] for value in self._region.outputs]

    def _prefix(self, length: int) -> Region:
        return Region.of(self._region, self._region.matches[:length])

    def _inputs_of(self, region: Region) -> list[Array]:
        return [self._inputs[value] for value in region.inputs]

    def _compare(self, region: Region, results: Sequence[Array], meter: Meter) -> MismatchError | None:
        if self._own_values is None:
            oracle, expected = "the CPU", self._run_on_host(region, self._inputs_of(region))
        else:
            oracle, expected = "its own reference", [self._own_values[value] for value in region.outputs]
        for value, got, right in zip(region.outputs, results, expected, strict=True):
            if differences(got, right).any():
                match = next(match for match in region.matches if value in match.root.outputs)
                return MismatchError(
                    self._target, match, got, right, oracle, meter.remarks.get(match.layer, "")
                )
        return None

    def _follow_reference(self) -> dict[Value, Array]:
        known = dict(self._inputs)
        for match in self._region.matches:
            known.update(self._reference_values(match, known))
        return known

    def _reference_values(self, match: Match, known: Mapping[Value, Array]) -> dict[Value, Array]:
        exact = interpret(match.graph, *(known[value] for value in match.graph.inputs))
        own = self._target.reference(match, operands_of(match, known))
        if own is None:
            return dict(zip(match.root.outputs, exact, strict=True))
        values = self._target.results_of(match, own)
        for array, right in zip(values.values(), exact, strict=True):
            greatest = float(abs(array.astype(np.float64) - right).max(initial=0))
            differing = int(differences(array, right).sum())
            self.deviations.append(Deviation(match.layer, self._target.name, array.size, differing, greatest))
        return values
