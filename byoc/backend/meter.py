"""What a kernel reports while it runs, and what the caller asks of that run."""

import sys
from collections.abc import Callable, Iterable
from time import monotonic
from typing import TypeVar

from byoc.text import printable

Probe = TypeVar("Probe")

COUNTERS = {
    "cycles": "all clock cycles, with data movement",
    "compute_cycles": "cycles in which the lanes were at work",
    "bytes_read": "bytes that entered the device's ports",
    "bytes_written": "bytes that left the device's ports",
    "host_bytes": "bytes that the host rearranged for the device at run time",
}
"""The counters that mean the same for every target."""


def occasional_lines(seconds_apart: float = 5) -> Callable[[str], None]:
    """Progress that suits a log: a line on standard error now and then, and none in a short run."""
    last_line = monotonic()

    def show(status: str) -> None:
        nonlocal last_line
        if monotonic() - last_line > seconds_apart:
            last_line = monotonic()
            print(status, file=sys.stderr)

    return show


class LayerTimes:
    """A probe that asks the CPU to charge each layer its `seconds`."""


class Meter:
    """The counters of one run. A kernel charges each cycle and byte to exactly one layer."""

    __slots__ = ("_on_progress", "_probes", "charges", "remarks", "target")

    def __init__(
        self, probes: Iterable[object] = (), on_progress: Callable[[str], None] | None = None
    ) -> None:
        self.charges: dict[tuple[str, str], dict[str, float]] = {}
        """Counters by layer and target name."""
        self.remarks: dict[str, str] = {}
        """By layer: something that was no fault, but that a mismatch in that layer should mention."""
        self.target = ""
        """The target whose kernel is running."""
        self._probes = tuple(probes)
        self._on_progress = on_progress

    def charge(self, layer: str, /, **counters: float) -> None:
        """Add to a layer's counters. Leave out what was not measured: it then shows as absent."""
        totals = self.charges.setdefault((layer, self.target), {})
        for name, amount in counters.items():
            totals[name] = totals.get(name, 0) + (amount if isinstance(amount, float) else int(amount))

    def probe(self, kind: type[Probe]) -> Probe | None:
        """The caller's request of this kind, such as for a waveform, if it made one."""
        for probe in self._probes:
            if isinstance(probe, kind):
                return probe
        return None

    def progress(self, status: str) -> None:
        """Say how far a long run has come. By default a line goes to standard error now and then."""
        self._on_progress = self._on_progress or occasional_lines()
        self._on_progress(printable(f"{self.target}: {status}"))
