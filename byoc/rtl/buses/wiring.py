"""Give every input of a design its driver, and describe the result to the harness."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from byoc.errors import TargetError
from byoc.rtl.building.ports import Port, Ports, names
from byoc.rtl.buses.binding import Binding, BoundDriver, Bus
from byoc.rtl.buses.clocks import Clocks
from byoc.rtl.buses.memories import Memory
from byoc.rtl.buses.pins import Counter, Pin
from byoc.rtl.running.packing import word_of
from byoc.rtl.running.script import Script

_RESET = re.compile(r"(^|_)n?[aphs]?(rst|reset)(_?[nbl]i?)?$")
_ACTIVE_LOW = re.compile(r"(^|_)n_?[aphs]?(rst|reset)|(rst|reset)(_?n[_\d]|[nbl]i?$)|_[nbl]i?$")
_HANDSHAKES = {
    "awlen|arlen": "rtl.Axi",
    "awvalid|arvalid": "rtl.AxiLite",
    "awready|arready": "rtl.AxiMemory",
    "psel|penable": "rtl.Apb",
    "hready|hreadyout|htrans": "rtl.Ahb",
    "waitrequest|readdatavalid|writedata": "rtl.Avalon",
    "empty_n|full_n|ap_vld|ap_ack": "rtl.Stream",
    "q[01]": "rtl.Sram",
    "stb|cyc|ack|stall": "rtl.Wishbone",
    "gnt|grant|req|r_?valid": "rtl.Obi",
    "t?valid|t?ready|vld|rdy": "rtl.Stream, or rtl.Obi if it has an address",
}
"""How the names of inputs end, and the bus that has such inputs."""


def _looks_like_reset(port: Port) -> bool:
    return port.bits == 1 and any(map(_RESET.search, port.spellings))


def _advice(loose: Sequence[Port]) -> str:
    """What to do with inputs that nothing drives. A handshake that is tied off hangs, or gives junk."""
    for pattern, bus in _HANDSHAKES.items():
        for port in loose:
            if any(re.search(f"(^|_)({pattern})$", each) for each in port.spellings):
                return f"{port.name} looks like part of a bus, so begin by binding it with {bus}"
    guesses = [
        f'if {port.name} is the {what}, give the design {what}="{port.name}"'
        for what, pattern in (("clock", "cl?k|clock"), ("reset", "rst|reset"))
        for port in loose
        if port.bits == 1 and re.search(rf"(^|_)[anphs]?({pattern})n?(_|\d|$)", port.name.lower())
    ]
    if guesses:
        return "; ".join([*guesses, "bind any other to a bus or an rtl.Pin, or give it a value in tie="])
    return (
        "bind each to a bus or an rtl.Pin, name it as clock= or reset=, or tie it off with "
        f'tie={{"{loose[0].name}": 0}}'
    )


class Wiring:
    """A design's ports, each with what drives or watches it. A `reset` of None is found by its name."""

    def __init__(
        self,
        ports: Ports,
        buses: Mapping[str, Bus],
        clocks: Clocks,
        reset: Sequence[str] | None,
        reset_active: str | None,
        tie: Mapping[str, int],
    ) -> None:
        self._ports, self._clocks, self._reset_active = ports, clocks, reset_active
        self._ties = {ports.claim_named(name, "a tie", True): value for name, value in tie.items()}
        self._clock_ports = [ports.claim_named(name, "the clock", True) for name in clocks.names or ()]
        self._resets = [ports.claim_named(name, "the reset", True) for name in reset or ()]
        self.bindings = {name: Binding(name, bus, ports) for name, bus in buses.items()}

        # What is named outright comes first, then the longest prefix, so that "a" leaves "a_in" alone.
        def precedence(binding: Binding) -> tuple[bool, bool, int]:
            return not isinstance(binding.bus, Pin | Counter), not binding.bus.ports, -len(binding.prefix)

        ordered = sorted(self.bindings.values(), key=precedence)
        for binding in ordered:
            binding.bus.bind(binding)
            if binding.unused:
                kind = type(binding.bus).__name__
                raise TargetError(
                    f"{binding.name} maps {next(iter(binding.unused))}, which is no signal of {kind}"
                )
        if clocks.names is None:
            self._clock_ports = self._guess(lambda port: port.looks_like_clock, "clock")
        if reset is None:
            self._resets = self._guess(_looks_like_reset, "reset")
        self.has_reset = bool(self._resets)
        for binding in ordered:
            binding.bus.bind_rest(binding)
        if loose := self._ports.free(is_input=True):
            raise TargetError(f"nothing drives {', '.join(names(loose))} of {ports.top}; {_advice(loose)}")
        self.description = "".join(f"{line}\n" for line in self._lines())
        """What `Simulation::configure` in sim/simulation.h reads."""

    def drivers(self, script: Script) -> list[BoundDriver]:
        """What `drive` calls on each bus, for one simulation."""
        bindings = enumerate(self.bindings.values())
        drivers = {binding.name: binding.driver(script, index, binding) for index, binding in bindings}
        for name, driver in drivers.items():
            if isinstance(driver, Memory) and isinstance(owner := drivers[self.owner(name)], Memory):
                driver._share(owner)
        return list(drivers.values())

    def _guess(self, fits: Callable[[Port], bool], what: str) -> list[Port]:
        found = list(filter(fits, self._ports.free(is_input=True)))
        if len(found) > 1:
            periods = f", or their periods, as in clock={dict.fromkeys(names(found), 10)}" * (what == "clock")
            raise TargetError(
                f"the {what} of {self._ports.top} could be {' or '.join(names(found))}; "
                f"give {what}= one of them, or a list to drive several together{periods}"
            )
        return [self._ports.claim(port, f"the {what}") for port in found]

    def _is_active_high(self, reset: Port) -> bool:
        if self._reset_active:
            return self._reset_active == "high"
        return not any(map(_ACTIVE_LOW.search, reset.spellings))

    def _lines(self) -> Iterator[str]:
        index = {port: number for number, port in enumerate(self._ports.all)}
        for port in index:
            yield f"port {port.is_input:d} {port.element_bits} {port.elements} {port.name}"
        clocks = self._clocks
        for number, period in enumerate(clocks.periods):
            yield f"period {period}"
            named = zip(self._clock_ports, clocks.names or [None], strict=False)
            yield from (f"clock {index[port]}" for port, name in named if clocks.number(name) == number)
        yield from (f"reset {index[port]} {self._is_active_high(port):d}" for port in self._resets)
        for port, value in self._ties.items():
            yield f"tie {index[port]} {' '.join(map(str, word_of(value, port.bits, port.name)))}"
        for name, binding in self.bindings.items():
            if not name.isidentifier():
                raise TargetError(f"a bus's name must be a Python name, not {name!r}")
            yield from (f"role {role} {index[port]}" for role, port in binding.roles.items())
            yield from (f"set {key} {float(value)!r}" for key, value in binding.settings.items())
            yield f"bus {binding.model} {clocks.number(binding.bus.clock)} {name}"
        order = list(self.bindings)
        for name in order:
            if (owner := self.owner(name)) != name:
                yield f"share {order.index(name)} {order.index(owner)}"

    def owner(self, name: str) -> str:
        """The bus whose buffers this one reaches."""
        shared = getattr(self.bindings[name].bus, "shares", None)
        if shared is None:
            return name
        other = self.bindings.get(shared)
        if other is None or not issubclass(other.driver, Memory) or getattr(other.bus, "shares", None):
            raise TargetError(f"{name} shares {shared}, which must be a memory bus with buffers of its own")
        if not issubclass(self.bindings[name].driver, Memory):
            raise TargetError(f"{name} is a port of the design's own memory, so it cannot share {shared}")
        return shared
