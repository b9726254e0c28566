"""The harness's C interface (sim/harness.cpp), with its failures as exceptions."""

import ctypes
import os
import struct
import sys
import time
from collections.abc import Callable, Sequence
from ctypes import c_char_p, c_int, c_size_t, c_uint64, c_void_p
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from byoc.errors import HardwareError, TargetError, ToolError
from byoc.ir import Array

# The harness comes back this often, so that Python sees Ctrl-C and can show progress.
_SLICE_MS = 100
_DONE, _PAUSED, _FAILED, _HUNG = range(4)
_SIGNATURES = {
    "create": (c_void_p,),
    "start": (c_int, c_void_p, c_char_p),
    "run": (c_int, c_void_p, c_char_p, c_size_t, c_size_t, c_int),
    "resume": (c_int, c_void_p, c_int),
    "end_driver": (None, c_void_p),
    "final": (c_int, c_void_p),
    "destroy": (c_int, c_void_p, c_char_p),
    "cycles": (c_uint64, c_void_p),
    "last_progress": (c_uint64, c_void_p),
    "tally": (None, c_void_p, c_void_p),
    "failure": (c_char_p, c_void_p),
    "remark": (c_char_p, c_void_p),
    "printed": (c_char_p, c_void_p),
    "map": (None, c_void_p, c_int, c_char_p, c_uint64, c_void_p, c_uint64, c_int),
    "unmap": (None, c_void_p, c_int, c_uint64),
    "retire": (None, c_void_p, c_int, c_uint64),
}


class SimulationError(HardwareError):
    """A design hung, stopped itself, broke a bus rule or reached outside its buffers."""

    layer: str | None = None
    """The layer that was running, where the target runs one at a time."""
    cycle = 0
    """When it went wrong, counted from the end of reset. For a hang, when the last progress was."""
    hung = False


class Action(IntEnum):
    IDLE, WRITE, READ, WAIT, FINISH, RESET = range(6)


class DriverStep(NamedTuple):
    """One call of a driver. `Step` in sim/bus.h has the same fields, and explains them."""

    action: Action
    bus: int = 0
    address: int = 0
    increment: int = 0
    mask: int = 0
    value: int = 0
    data: int = 0
    size: int = 0
    period: int = 0
    stride: int = 0


class BusTotals(NamedTuple):
    """For each bus: the bytes since reset, and the value if it is a pin."""

    bytes_read: list[int]
    bytes_written: list[int]
    levels: list[int]


_STEP = struct.Struct(f"{len(DriverStep._fields)}Q")


@cache
def _load(path: Path) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise ToolError(f"cannot load the simulator: {error}") from error
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, f"byoc_{name}")
        function.restype, function.argtypes = result, arguments
    return library


class Simulation:
    """One design in the harness, from power-up until it is closed."""

    def __init__(self, library: Path, top: str, label: str, progress: Callable[[str], None] | None) -> None:
        self._library, self._progress = _load(library), progress
        self._pointer = self._library.byoc_create()
        self.usable, self._shown = True, time.monotonic()
        self.top, self.label = top, label
        self.layer: str | None = None
        self.wave_error = 0
        """Once it is closed: the `errno` that kept its waveform from being written, if any did."""

    @property
    def _handle(self) -> int:
        if self._pointer is None:
            raise TargetError(
                f"the simulation of {self.top} has ended; use a device only inside its `with` block"
            )
        return self._pointer

    @property
    def cycles(self) -> int:
        return self._library.byoc_cycles(self._handle)

    def tally(self) -> BusTotals:
        numbers = (c_uint64 * (3 * self._buses))()
        self._library.byoc_tally(self._handle, numbers)
        return BusTotals(numbers[0::3], numbers[1::3], numbers[2::3])

    def start(self, description: str, buses: int) -> bool:
        """Power up, reset and idle. Tell whether the design stayed idle. If not, it woke at `cycles`."""
        self._buses = buses
        status = self._library.byoc_start(self._handle, os.fsencode(description))
        return status != _PAUSED and self._report(status) == _DONE

    def renew(self) -> None:
        """Throw away all that has happened, so that it can be started again."""
        self.close()
        self._pointer = self._library.byoc_create()

    def run(self, steps: Sequence[DriverStep], passes: int = 1) -> None:
        if not self.usable:
            raise TargetError(f"the simulation of {self.top} cannot go on after a failure; start another")
        packed = b"".join([_STEP.pack(*step) for step in steps])
        self.usable = False
        status = self._library.byoc_run(self._handle, packed, len(steps), passes, _SLICE_MS)
        while self._report(status) == _PAUSED:
            status = self._library.byoc_resume(self._handle, _SLICE_MS)
        self.usable = True

    def take_remark(self) -> str:
        """The first thing since the last call that was no fault, but may explain a wrong result."""
        return self._library.byoc_remark(self._handle).decode(errors="replace")

    def map(self, bus: int, name: str, address: int, data: Array, writable: bool) -> None:
        text = name.encode(errors="replace")
        self._library.byoc_map(self._handle, bus, text, address, data.ctypes.data, data.nbytes, writable)

    def unmap(self, bus: int, address: int) -> None:
        self._library.byoc_unmap(self._handle, bus, address)

    def retire(self, bus: int, address: int) -> None:
        self._library.byoc_retire(self._handle, bus, address)

    def end_driver(self) -> None:
        self._library.byoc_end_driver(self._handle)

    def run_final_blocks(self) -> None:
        self._report(self._library.byoc_final(self._handle))

    def close(self, coverage: Path | None = None) -> None:
        path = os.fsencode(coverage) if coverage else None
        self.wave_error = self._library.byoc_destroy(self._handle, path)
        self._pointer = None

    def failure(self, cause: str, *, hung: bool = False) -> SimulationError:
        where = f" in {self.label}" if self.label else ""
        message = f"{self.top} {'hangs' if hung else 'fails'}{where} at cycle {self.cycles}: {cause}"
        error = SimulationError(message)
        error.layer, error.hung = self.layer, hung
        error.cycle = self._library.byoc_last_progress(self._handle) if hung else self.cycles
        if hung:
            error.add_note("If it only needs longer, give the design a larger watchdog=.")
        return error

    def _report(self, status: int) -> int:
        # Standard output is the program's, and may be JSON.
        if printed := self._library.byoc_printed(self._handle):
            sys.stderr.write(printed.decode(errors="replace"))
        if status in (_FAILED, _HUNG):
            cause = self._library.byoc_failure(self._handle).decode(errors="replace")
            raise self.failure(cause.removeprefix("./"), hung=status == _HUNG)
        if self._progress and time.monotonic() - self._shown > _SLICE_MS / 1000:
            self._shown = time.monotonic()
            self._progress(f"{self.label or self.top}, cycle {self.cycles:,}")
        return status
