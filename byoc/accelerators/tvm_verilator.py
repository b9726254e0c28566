"""`tvm-verilator`: a library that was written for TVM's Verilator back end, run as it is."""

import ctypes
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes import c_int, c_void_p
from pathlib import Path

import numpy as np

from byoc import cache, ops
from byoc.accelerators.vadd import Vadd
from byoc.backend import Match, Meter, Operands, Step, Target, parameter
from byoc.errors import TargetError
from byoc.ir import Array, int32

_FUNCTIONS = {
    "VerilatorAlloc": (c_void_p,),
    "VerilatorDealloc": (None, c_void_p),
    "VerilatorReset": (None, c_void_p, c_int),
    "VerilatorRead": (c_int, c_void_p, c_int, c_int),
}
_KERNELS = {
    "verilator_add": (None, *[c_void_p] * 4, c_int, c_int),
    "verilator_bias_add": (None, *[c_void_p] * 4, c_int, c_int, c_int, c_int),
}
# Elements in one call: few enough that Ctrl-C is seen, and that the counter cannot wrap twice.
_CHUNK = 1 << 16
_MOST_LANES = 4096
_versions: dict[tuple[int, int], int] = {}


class TvmVerilator(Target):
    """int32 additions through the C functions of TVM's Verilator back end."""

    name = "tvm-verilator"

    library: Path = parameter(help="the shared library")
    lanes: int = parameter(1, "the lanes that it was built with", minimum=1, maximum=_MOST_LANES)
    reset_cycles: int = parameter(1, "cycles of reset", minimum=0, maximum=2**31 - 1)
    cycle_counter_id: int = parameter(0, "the register that counts cycles", minimum=0, maximum=2**31 - 1)

    patterns = Vadd.patterns

    @property
    def assumptions(self) -> Mapping[str, float | str]:
        return {"data_movement": "free: the library writes registers directly"}

    def fingerprint(self) -> str:
        return cache.digest(super().fingerprint(), self._file().read_bytes())

    def lower(self, match: Match) -> Step:
        library, shape = self._load(), match.output.shape
        by_bias = match.root.op is ops.bias_add and hasattr(library, "verilator_bias_add")
        if not by_bias:
            self._require_add(library)

        def step(operands: Operands, meter: Meter) -> Array:
            calls = self._bias_add if by_bias else self._add
            with self._device(library) as device:
                result, cycles = np.zeros(match.output.type.size + self.lanes, int32), 0
                counted = library.VerilatorRead(device, self.cycle_counter_id, 0)
                for _ in calls(library, device, operands["a"], operands["b"], result):
                    # The counter has 32 bits, and nothing clears it.
                    before, counted = counted, library.VerilatorRead(device, self.cycle_counter_id, 0)
                    cycles += (counted - before) % 2**32
                    meter.progress(f"layer {match.layer}, cycle {cycles:,}")
            meter.charge(match.layer, cycles=cycles, compute_cycles=cycles)
            return result[: -self.lanes].reshape(shape)

        return step

    def _add(self, library: ctypes.CDLL, device: int, a: Array, b: Array, result: Array) -> Iterator[None]:
        """The library ignores a tail shorter than its lanes, so the operands are padded."""
        left, right = (
            np.pad(each.ravel(), (0, -each.size % self.lanes)) for each in np.broadcast_arrays(a, b)
        )
        chunk = _CHUNK // self.lanes * self.lanes
        for start in range(0, left.size, chunk):
            pointers = _pointers(left[start:], right[start:], result[start:])
            yield library.verilator_add(device, *pointers, 1, min(chunk, left.size - start))

    def _bias_add(
        self, library: ctypes.CDLL, device: int, a: Array, b: Array, result: Array
    ) -> Iterator[None]:
        data, bias = np.ravel(a), np.ravel(b)
        chunk = max(_CHUNK // max(bias.size, 1), 1) * max(bias.size, 1)
        for start in range(0, data.size, chunk):
            pixels = min(chunk, data.size - start) // bias.size
            yield library.verilator_bias_add(
                device, *_pointers(data[start:], bias, result[start:]), 1, bias.size, 1, pixels
            )

    def _require_add(self, library: ctypes.CDLL) -> None:
        """With the wrong `lanes`, the end of a tensor would be lost."""
        if not hasattr(library, "verilator_add"):
            raise TargetError(f"{self.library} has no function verilator_add")
        ones, result = np.ones(_MOST_LANES, int32), np.full(_MOST_LANES, -12345, int32)
        with self._device(library) as device:
            for count in (self.lanes, *range(1, _MOST_LANES + 1)):
                result[:] = -12345
                library.verilator_add(device, *_pointers(ones, ones, result), 1, count)
                if result[count - 1] != -12345:
                    break
        if count != self.lanes:
            raise TargetError(
                f"{self.library} adds {count} lanes at a time, not {self.lanes}; give lanes={count}"
            )

    @contextmanager
    def _device(self, library: ctypes.CDLL) -> Iterator[int]:
        device = library.VerilatorAlloc()
        try:
            library.VerilatorReset(device, self.reset_cycles)
            yield device
        finally:
            library.VerilatorDealloc(device)

    def _file(self) -> Path:
        file = self.library.expanduser().resolve()
        if not file.is_file():
            raise TargetError(f"target {self.name}: there is no library {self.library}")
        return file

    def _load(self) -> ctypes.CDLL:
        # The loader knows a library by its path, so each rebuild is given another spelling of that.
        file = self._file()
        status = file.stat()
        version = _versions.setdefault((status.st_ino, status.st_mtime_ns), len(_versions))
        try:
            library = ctypes.CDLL(f"{file.parent}{os.sep * (version + 1)}{file.name}")
        except OSError as error:
            raise TargetError(f"target {self.name} cannot load {self.library}: {error}") from error
        for name, (result, *arguments) in (_FUNCTIONS | _KERNELS).items():
            if function := getattr(library, name, None):
                function.restype, function.argtypes = result, arguments
            elif name in _FUNCTIONS:
                raise TargetError(f"{self.library} has no function {name}, so it is not for TVM's back end")
        return library


def _pointers(*arrays: Array) -> Sequence[int]:
    return [array.ctypes.data for array in arrays]
