"""A design as a library that Python can load, cached by content."""

import dataclasses
import json
import multiprocessing
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from byoc import cache
from byoc.errors import TargetError
from byoc.files import replacing
from byoc.rtl import probes
from byoc.rtl.buses import Stream
from byoc.rtl.cxx import Compilation, identity, produce
from byoc.rtl.design import Design
from byoc.rtl.device import Device
from byoc.rtl.native import Simulation
from byoc.rtl.ports import Port
from byoc.rtl.toolchain import toolchain
from byoc.rtl.verilator import design_arguments, verilate
from byoc.rtl.wiring import Wiring

_SECONDS_UNANNOUNCED = 3


def cached_build(
    design: Design,
    flags: Sequence[str],
    name: str,
    link: Callable[[Compilation, Path], None],
    check: Callable[[Sequence[Port]], object] = len,
    salt: str = "",
) -> tuple[Path, tuple[Port, ...]]:
    """A file linked from the design, and the design's ports, which `check` may refuse before compiling.

    Builds are stored under the hash of their C++. A note for each command line says which files
    Verilator read and what came of them, so that it need not run again while they are unchanged.
    """
    tools = toolchain()
    command = cache.digest(identity(tools), str(design.root), name, salt, *flags, *design_arguments(design))
    note_path = cache.root() / "builds" / f"{command}.json"
    with suppress(OSError, ValueError, KeyError, TypeError):
        note = json.loads(note_path.read_bytes())
        entry = cache.find("builds", note["build"])
        if entry and note["state"] == _state(design, [Path(file) for file in note["files"]]):
            return entry / name, tuple(Port(*port) for port in note["ports"])

    with tempfile.TemporaryDirectory(prefix="byoc-") as scratch, _announced(design):
        folder, started = Path(scratch), time.time_ns()
        verilated = verilate(tools.verilator, design, flags, folder)
        state = _state(design, verilated.files)
        edited_meanwhile = any(
            started <= file.stat().st_ctime_ns <= time.time_ns() for file in verilated.files
        )
        check(verilated.ports)
        (folder / "ports.inc").write_text("".join(f"&top.{member},\n" for member in verilated.members))
        compilation = Compilation(tools, folder)
        key = cache.digest(compilation.key(), name, salt)
        product = produce("builds", key, name, lambda output: link(compilation, output))
    if not edited_meanwhile:
        ports = [dataclasses.astuple(port) for port in verilated.ports]
        note = {"build": key, "state": state, "files": list(map(str, verilated.files)), "ports": ports}
        with replacing(note_path) as file:
            file.write(json.dumps(note).encode())
    return product, verilated.ports


@contextmanager
def _announced(design: Design) -> Iterator[None]:
    """Tell someone at a terminal why a long build keeps them waiting."""
    message = f"byoc: compiling {design.top}; later runs will find it in the cache"
    timer = threading.Timer(_SECONDS_UNANNOUNCED, lambda: print(message, file=sys.stderr))
    if sys.stderr.isatty() and not multiprocessing.parent_process():
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _state(design: Design, files: Sequence[Path]) -> str:
    """The files' contents, and whether a new file would be found ahead of one of them."""
    folders = (*design.search_folders, *design.library_folders)
    rivals = bytes((folder / file.name).exists() for file in files for folder in folders)
    return cache.digest(rivals, *(file.read_bytes() for file in files))


class Build:
    """A compiled design with its buses bound. Each simulation of it starts from power-up."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.library, self.ports = self._compile(())
        self.wiring = Wiring(design, self.ports)
        self._variants: dict[tuple[str, ...], Path] = {(): self.library}

    def _compile(self, flags: tuple[str, ...]) -> tuple[Path, tuple[Port, ...]]:
        # A stream's data changes in every cycle, so finding out whether it has is time lost.
        streams = any(isinstance(bus, Stream) for bus in self.design.buses.values())
        if streams and toolchain().verilator.is_at_least("5.052"):
            flags = (*flags, "-fno-ico-change-detect")
        return cached_build(
            self.design, flags, "model.so", Compilation.link_library, lambda ports: Wiring(self.design, ports)
        )

    def _variant(self, flags: tuple[str, ...]) -> Path:
        """Waveforms and coverage have builds of their own, so that other runs pay nothing for them."""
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
        """The design just after reset. `label` says in messages what it is running."""
        design, conditions = self.design, probes.current_conditions()
        waveform, coverage = probes.current_waveform(), probes.current_coverage()
        wave = waveform if waveform and not waveform.is_over else None
        library = self._variant((*(wave.flags if wave else ()), *(coverage.flags if coverage else ())))
        power = (
            int(conditions.random_state),
            conditions.seed,
            conditions.stalls,
            design.reset_cycles,
            design.watchdog,
        )
        lines = [f"power {' '.join(map(str, power))}", *(f"folder {each}" for each in design.search_folders)]
        simulation = Simulation(library, design.top, label, progress)
        cycles = None
        try:
            lines += [wave.request()] if wave else []
            simulation.start("\n".join([*lines, self.wiring.description]), len(design.buses))
            device = Device(simulation, self.wiring)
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
            if waveform:
                waveform.advance(cycles)
