"""A design's clocks: their periods, which of them is counted, and which one each bus follows."""

import numbers
from collections.abc import Iterable, Mapping

from byoc.errors import TargetError
from byoc.rtl.building.verilog import as_list
from byoc.rtl.buses.binding import Bus
from byoc.rtl.buses.pins import Counter, Pin

_DEFAULT_PICOSECONDS = 10_000
_SHORTEST_NS, _LONGEST_NS = 0.01, 100_000


class Clocks:
    """What `Design` was given as `clock`. Ports of the same period move together."""

    def __init__(self, given: str | Iterable[str] | Mapping[str, float] | None) -> None:
        if not isinstance(given, Iterable | None):
            raise TargetError(f'clock= names ports, or gives their periods as in {{"clk": 5}}, not {given!r}')
        self.names = None if given is None else tuple(map(str, as_list(given)))
        """The ports, or None if the clock is to be found by its name."""
        self.nanoseconds = dict(given) if isinstance(given, Mapping) else {}
        """The period of each port, if periods were given."""
        for name, period in self.nanoseconds.items():
            if not isinstance(period, numbers.Real) or not _SHORTEST_NS <= float(period) <= _LONGEST_NS:
                raise TargetError(
                    f"the period of {name} is in nanoseconds, from {_SHORTEST_NS} to {_LONGEST_NS:,}, "
                    f"not {period!r}"
                )
        self.periods = list(dict.fromkeys(map(self._picoseconds, self.names or [""])))
        """Each different period in picoseconds. The first is that of the clock whose cycles are counted."""

    def _picoseconds(self, name: str) -> int:
        return round(1000 * self.nanoseconds[name]) if self.nanoseconds else _DEFAULT_PICOSECONDS

    def number(self, name: str | None) -> int:
        """The place in `periods` of a clock. A bus that names none follows the counted clock."""
        return 0 if name is None else self.periods.index(self._picoseconds(name))

    def counted(self, slowest_cycles: int) -> int:
        """How many counted cycles it takes for every clock to have had at least this many."""
        return -(-slowest_cycles * max(self.periods) // self.periods[0])

    def require_one_for_each(self, buses: Mapping[str, Bus]) -> None:
        """A bus on the wrong clock loses or repeats data, so its clock is never guessed."""
        for name, bus in buses.items():
            if bus.clock is None and len(self.periods) > 1 and not isinstance(bus, Pin | Counter):
                raise TargetError(
                    f"the design's clocks have different periods, so say which one {name} follows: give its "
                    f"{type(bus).__name__} {' or '.join(f'clock={each!r}' for each in self.nanoseconds)}"
                )
            if bus.clock is not None and bus.clock not in (self.names or ()):
                raise TargetError(
                    f"{name} follows the clock {bus.clock!r}, but the design's clock= names "
                    f"{', '.join(self.names or ()) or 'none'}"
                )
        self._require_one_for_each_bandwidth(buses)

    def _require_one_for_each_bandwidth(self, buses: Mapping[str, Bus]) -> None:
        first_ports: dict[str, Bus] = {}
        for name, bus in buses.items():
            if hasattr(bus, "bytes_per_cycle"):
                first = first_ports.setdefault(getattr(bus, "shares", None) or name, bus)
                if self.number(bus.clock) != self.number(first.clock):
                    raise TargetError(
                        f"{name} cannot share one bandwidth with a bus on a clock of another period"
                    )

    @property
    def assumptions(self) -> dict[str, float | str]:
        """For the profile: whose cycles it counts, and how the other clocks stand to that one."""
        if len(self.periods) == 1:
            return {}
        periods = {f"{name}.period_ns": period for name, period in self.nanoseconds.items()}
        return {"cycles_of": next(iter(self.nanoseconds)), **periods}

    def assumed_by(self, bus: Bus) -> dict[str, float]:
        """A bus's assumptions. Those that are not in counted cycles have their clock in their name."""
        suffix = f"_on_{bus.clock}" if self.number(bus.clock) else ""
        return {name + suffix: value for name, value in bus.assumptions.items()}
