"""A design, which is Verilog and the buses on its ports, and the build that simulates it."""

import inspect
import numbers
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, Literal, cast

from byoc.errors import TargetError
from byoc.files import PathName
from byoc.rtl.building.builds import cached_build
from byoc.rtl.building.cxx import Compilation
from byoc.rtl.building.ports import Port, Ports
from byoc.rtl.building.toolchain import toolchain
from byoc.rtl.building.verilog import Constant, Verilog, as_list
from byoc.rtl.buses.binding import Bus
from byoc.rtl.buses.clocks import Clocks
from byoc.rtl.buses.memories import AxiMemory
from byoc.rtl.buses.streams import Stream
from byoc.rtl.buses.wiring import Wiring
from byoc.rtl.running import probes
from byoc.rtl.running.device import Device
from byoc.rtl.running.native import Simulation


def _require_mapping(argument: str, given: object, kind: Any, example: str) -> None:
    if given and not (isinstance(given, Mapping) and all(isinstance(each, kind) for each in given.values())):
        raise TargetError(f"{argument} must be given by name, as in {argument}={example}, not {given!r}")


def _cycles(argument: str, given: float, least: int) -> int:
    if not isinstance(given, numbers.Real) or given < least:
        raise TargetError(f"{argument} is a number of cycles, at least {least}, not {given!r}")
    return int(given)


class Design(Verilog):
    """Verilog and how to drive it. docs/rtl-api.md explains each argument."""

    def __init__(
        self,
        sources: PathName | Iterable[PathName],
        *,
        top: str | None = None,
        buses: Mapping[str, Bus] | None = None,
        parameters: Mapping[str, Constant] | None = None,
        clock: str | Iterable[str] | Mapping[str, float] | None = None,
        reset: str | Iterable[str] | None = None,
        reset_active: Literal["high", "low"] | None = None,
        reset_cycles: int = 8,
        idle_cycles: int = 64,
        tie: Mapping[str, int] | None = None,
        includes: PathName | Iterable[PathName] = (),
        defines: Mapping[str, Constant | None] | None = None,
        flags: Iterable[str] = (),
        watchdog: int = 1_000_000,
        root: PathName | None = None,
    ) -> None:
        # Paths count from the file that makes the design, as a path in a Makefile counts from that file.
        caller = cast(FrameType, cast(FrameType, inspect.currentframe()).f_back).f_globals.get("__file__")
        folder = Path(caller).parent if caller else Path()
        root = (folder / Path(root or "").expanduser()).resolve()
        _require_mapping("buses", buses, Bus, '{"a": rtl.Stream()}')
        _require_mapping("tie", tie, numbers.Integral, '{"test_mode": 0}')
        _require_mapping("parameters", parameters, object, '{"WIDTH": 8}')
        _require_mapping("defines", defines, object, '{"SIMULATION": None}')
        if not isinstance(reset, Iterable | None):
            raise TargetError(f'reset= names a port, as in reset="rst_n", or a list of them, not {reset!r}')
        super().__init__(root, sources, top, parameters, includes, defines, flags)
        if reset_active not in (None, "high", "low"):
            raise TargetError(f'reset_active is "high" or "low", not {reset_active!r}')
        self.reset_cycles = _cycles("reset_cycles", reset_cycles, 1)
        self.idle_cycles = _cycles("idle_cycles", idle_cycles, 0)
        self.watchdog = _cycles("watchdog", watchdog, 1)
        self.buses = dict(buses or {})
        self.clocks = Clocks(clock)
        self.clocks.require_one_for_each(self.buses)
        resets = None if reset is None else tuple(map(str, as_list(reset)))
        prefixes = (bus.prefix or name for name, bus in self.buses.items())
        elements = (each for each in prefixes if re.search(r"_\d", str(each)))
        self.named_ports = (*(self.clocks.names or ()), *(resets or ()), *elements)
        self._resets, self._reset_active, self._tie = resets, reset_active, dict(tie or {})

    def wire(self, ports: Sequence[Port]) -> Wiring:
        """Bind the buses, clocks, resets and ties to the top module's ports."""
        free = Ports(self.top, ports)
        return Wiring(free, self.buses, self.clocks, self._resets, self._reset_active, self._tie)

    def build(self) -> "Build":
        """Verilate and compile the design, unless the cache has it, and bind its buses."""
        return Build(self)


class Build:
    """A compiled design with its buses bound. Each simulation of it starts from power-up."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.library, self.ports = self._compile(())
        self.wiring = design.wire(self.ports)
        self._variants: dict[tuple[str, ...], Path] = {(): self.library}

    def _compile(self, flags: tuple[str, ...]) -> tuple[Path, tuple[Port, ...]]:
        # The data of these buses changes in every cycle, so finding out whether it has is time lost.
        is_busy = any(isinstance(bus, Stream | AxiMemory) for bus in self.design.buses.values())
        if is_busy and toolchain().verilator.is_at_least("5.052"):
            flags = (*flags, "-fno-ico-change-detect")
        if self.design.clocks.nanoseconds:  # A coarser time precision could not tell their edges apart.
            flags = (*flags, "--timescale-override", "/1ps")
        return cached_build(self.design, flags, "model.so", Compilation.link_library, self.design.wire)

    def _variant(self, flags: tuple[str, ...]) -> Path:
        """Waveforms, coverage and a random state have builds of their own, so other runs pay nothing."""
        if flags not in self._variants:
            library, ports = self._compile(flags)
            if ports != self.ports:
                raise TargetError(
                    f"the ports of {self.design.top} have changed since it was built; compile again"
                )
            self._variants[flags] = library
        return self._variants[flags]

    @contextmanager
    def simulate(self, label: str = "", progress: Callable[[str], None] | None = None) -> Iterator[Device]:
        """Power the design up, reset it and give its device. Messages call the work `label`."""
        design, conditions = self.design, probes.CONDITIONS.get()
        waveform, coverage = probes.WAVEFORM.get(), probes.COVERAGE.get()
        wave = waveform if waveform and not waveform.is_over else None
        library = self._variant(
            tuple(flag for each in (conditions, wave, coverage) if each for flag in each.flags)
        )
        power = (
            int(conditions.random_state),
            conditions.seed,
            conditions.stalls,
            int(conditions.strict),
            design.clocks.counted(design.reset_cycles),
            design.watchdog,
        )
        lines = [f"power {' '.join(map(str, power))}", *(f"folder {each}" for each in design.search_folders)]
        simulation = Simulation(library, design.top, label, progress)
        cycles = None
        try:
            lines += [wave.request()] if wave else []
            self._start(simulation, "\n".join([*lines, self.wiring.description]))
            device = Device(simulation, self.wiring.drivers, self.wiring.has_reset)
            yield device
            device.finish()
            cycles = simulation.cycles
            device._power_down()
        finally:
            cycles = simulation.cycles if cycles is None else cycles
            if coverage:
                with coverage.collecting(design.root) as path:
                    simulation.close(path)
            else:
                simulation.close()
            if wave and simulation.wave_error:
                raise wave.abandon(simulation.wave_error) from None
            if waveform:
                waveform.advance(cycles)

    def _start(self, simulation: Simulation, description: str) -> None:
        buses = len(self.design.buses)
        host_leads = any(binding.driver._leads for binding in self.wiring.bindings.values())
        idle = self.design.clocks.counted(self.design.idle_cycles) if host_leads else 0
        if not simulation.start(f"{description}idle {idle} 0", buses):
            # The design began by itself, as a processor does. So start again with no idle cycles, which
            # lets the driver make its buffers first, and counts every cycle.
            awake = max(simulation.cycles, 1)
            simulation.renew()
            simulation.start(f"{description}idle 0 {awake}", buses)
