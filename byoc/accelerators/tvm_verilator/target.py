"""The target: it cuts each layer into calls of the library's kernels, and counts their cycles."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from byoc import cache, ops
from byoc.accelerators.tvm_verilator.library import Library, Process, load_library
from byoc.accelerators.tvm_verilator.server import MOST_LANES
from byoc.accelerators.vadd import Vadd
from byoc.backend import Match, Meter, Operands, Step, Target, parameter
from byoc.errors import TargetError
from byoc.ir import Array, int32, quoted

# Elements in one call: few enough that progress shows, and that the counter cannot wrap twice.
_CHUNK = 1 << 16


class TvmVerilator(Target):
    """int32 additions through the C functions of TVM's Verilator back end."""

    name = "tvm-verilator"

    library: Path = parameter(help="the shared library")
    lanes: int = parameter(1, "the lanes that it was built with", minimum=1, maximum=MOST_LANES)
    reset_cycles: int = parameter(1, "cycles of reset", minimum=0, maximum=2**31 - 1)
    cycle_counter_id: int = parameter(0, "the register that counts cycles", minimum=0, maximum=2**31 - 1)

    patterns = Vadd.patterns

    @property
    def assumptions(self) -> Mapping[str, float | str]:
        return {"data_movement": "free: the library writes registers directly"}

    def fingerprint(self) -> str:
        return cache.digest(super().fingerprint(), self._file().read_bytes())

    def lower(self, match: Match) -> Step:
        library = load_library(self._file())
        by_bias = match.root.op is ops.bias_add and "verilator_bias_add" in library.functions
        if not by_bias:
            self._require_add(library)

        def step(operands: Operands, meter: Meter) -> Array:
            calls, result, cycles = self._bias_add if by_bias else self._add, bytearray(), 0
            with library.device(self.reset_cycles, f"for layer {quoted(match.layer)}") as device:
                counted = device.call("VerilatorRead", self.cycle_counter_id, 0)
                for sums in calls(device, operands["a"], operands["b"]):
                    result += sums
                    # The counter has 32 bits, and a reset need not clear it.
                    before, counted = counted, device.call("VerilatorRead", self.cycle_counter_id, 0)
                    cycles += (counted - before) % 2**32
                    meter.progress(f"layer {match.layer}, cycle {cycles:,}")
            meter.charge(match.layer, cycles=cycles, compute_cycles=cycles)
            return np.frombuffer(result, int32, match.output.type.size).reshape(match.output.shape)

        return step

    def _add(self, device: Process, a: Array, b: Array) -> Iterator[bytes]:
        """The library ignores a tail shorter than its lanes, so the operands are padded."""
        padded = [np.pad(each.ravel(), (0, -each.size % self.lanes)) for each in np.broadcast_arrays(a, b)]
        chunk = _CHUNK // self.lanes * self.lanes
        for start in range(0, padded[0].size, chunk):
            left, right = (each[start : start + chunk] for each in padded)
            buffers = (left.tobytes(), right.tobytes(), bytes(left.nbytes))
            yield device.call("verilator_add", *buffers, 1, left.size)

    def _bias_add(self, device: Process, a: Array, b: Array) -> Iterator[bytes]:
        flat, bias = np.ravel(a), np.ravel(b)
        chunk = max(_CHUNK // max(bias.size, 1), 1) * max(bias.size, 1)
        for start in range(0, flat.size, chunk):
            data = flat[start : start + chunk]
            buffers = (data.tobytes(), bias.tobytes(), bytes(data.nbytes))
            yield device.call("verilator_bias_add", *buffers, 1, bias.size, 1, data.size // bias.size)

    def _require_add(self, library: Library) -> None:
        """With the wrong `lanes`, the end of a tensor would be lost."""
        if "verilator_add" not in library.functions:
            raise TargetError(f"{self.library} has no function verilator_add")
        one, untouched = np.int32(1).tobytes(), np.int32(-12345).tobytes()
        with library.device(self.reset_cycles, "while its lanes are counted") as device:
            for count in (self.lanes, *range(1, MOST_LANES + 1)):
                sums = device.call("verilator_add", one * count, one * count, untouched * count, 1, count)
                if not sums.endswith(untouched):
                    break
        if count != self.lanes:
            raise TargetError(
                f"{self.library} adds {count} lanes at a time, not {self.lanes}; give lanes={count}"
            )

    def _file(self) -> Path:
        file = self.library.expanduser().resolve()
        if not file.is_file():
            raise TargetError(f"target {self.name}: there is no library {self.library}")
        return file
