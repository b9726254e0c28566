"""The base of targets that are Verilog."""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from byoc import cache
from byoc.backend import Kernel, Match, Meter, Operands, Region, Target
from byoc.errors import TargetError
from byoc.ir import Array, quoted, read_only
from byoc.rtl.building.cxx import harness_digest
from byoc.rtl.buses.streams import Stream
from byoc.rtl.design import Design
from byoc.rtl.running.device import Device


class RtlTarget(Target):
    """A subclass lists `patterns`, and defines `design` and `drive`.

    If its hardware fuses layers, it overrides `compile` in place of `drive`.
    """

    def design(self) -> Design:
        """The hardware for this target's parameters."""
        raise TargetError(f"target {self.name} must define design(self), which returns an rtl.Design")

    def drive(self, device: Device, match: Match, /, *_: Any, **operands: Any) -> Array:
        """Run one match and return its result. The pattern's captures come as arrays, by name."""
        raise TargetError(f"target {self.name} must define drive(self, device, match, ...)")

    def compile(self, region: Region) -> Kernel:
        """Each run of a region starts from reset, and its layers follow with no cycle between them."""
        build = self.design().build()
        signature = inspect.signature(self.drive)
        takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())

        def step(device: Device, match: Match, given: Operands, meter: Meter) -> Array:
            operands = {
                key: read_only(x) for key, x in given.items() if takes_any or key in signature.parameters
            }
            self._require_call(signature, match, operands)
            meter.progress(f"layer {quoted(match.layer)}")
            with device.layer(match.layer, meter):
                return self.drive(device, match, **operands)

        def kernel(inputs: Sequence[Array], meter: Meter) -> list[Array]:
            with build.simulate(progress=meter.progress) as device:
                steps = [partial(step, device, match) for match in region.matches]
                return self.run_steps(region, steps, inputs, meter)

        return kernel

    def _require_call(
        self, signature: inspect.Signature, match: Match, operands: Mapping[str, Array]
    ) -> None:
        try:
            signature.bind(None, match, **operands)
        except TypeError as error:
            raise TargetError(
                f"target {self.name} cannot call drive(device, match, ...) for pattern {match.pattern.name}, "
                f"which captures {', '.join(match.captures) or 'nothing'}: {error}"
            ) from None

    @property
    def assumptions(self) -> Mapping[str, float | str]:
        design = self.design()
        assumed = design.clocks.assumptions
        for name, bus in design.buses.items():
            if isinstance(bus, Stream) and not any(bus.assumptions.values()):
                assumed["streams"] = "a beat a cycle, no latency"
            else:
                assumed |= {f"{name}.{key}": value for key, value in design.clocks.assumed_by(bus).items()}
        return assumed

    def fingerprint(self) -> str:
        return cache.digest(super().fingerprint(), self.design().fingerprint(), harness_digest())

    def _input_files(self) -> list[Path]:
        design = self.design()
        return [*super()._input_files(), *design.file_lists, *design.reachable_files()]
