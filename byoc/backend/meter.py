"""What a kernel reports while it runs, and what the caller asks of that run."""

from collections.abc import Callable, Iterable
from typing import TypeVar

Probe = TypeVar("Probe")

COUNTERS = {
    "cycles": "all clock cycles, with data movement",
    "compute_cycles": "cycles in which the lanes were at work",
    "bytes_read": "bytes that entered the device's ports",
    "bytes_written": "bytes that left the device's ports",
    "host_bytes": "bytes that the host rearranged for the device at run time",
}
"""The counters that mean the same for every target."""


class LayerTimes:
    """A probe that asks the CPU to charge each layer its `seconds`."""


class Meter:
    """The counters of one run. A kernel charges each cycle and byte to exactly one layer."""

    __slots__ = ("_on_progress", "_probes", "charges", "target")

    def __init__(
        self, probes: Iterable[object] = (), on_progress: Callable[[str], None] | None = None
    ) -> None:
        self.charges: dict[tuple[str, str], dict[str, float]] = {}
        """Counters by layer and target name."""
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
        """Say how far a long run has come. A few times a second is enough."""
        if self._on_progress is not None:
            self._on_progress(f"{self.target}: {status}")
