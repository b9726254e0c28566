"""A running design, as a driver sees it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from byoc.backend import Meter
from byoc.errors import TargetError
from byoc.ir import Array, quoted
from byoc.rtl.buses import Counter
from byoc.rtl.drivers import Driver, InputPin, InputStream, OutputPin, OutputStream, Registers, UnknownName
from byoc.rtl.memory import Buffer, Memory
from byoc.rtl.native import Action, Simulation, Step
from byoc.rtl.script import Script
from byoc.rtl.wiring import MEMORIES, Wiring

# After its work a design is watched for this many cycles more, uncharged, in case it has more to say.
_AFTERMATH = 16


class Device:
    """Each bus is an attribute, under the name that the design gave it."""

    def __init__(self, simulation: Simulation, wiring: Wiring) -> None:
        self._simulation, self._script = simulation, Script(simulation)
        self._buffers: dict[str, list[Buffer]] = {}
        self._buses: dict[str, Any] = {}
        self._counters: dict[str, tuple[int, int]] = {}
        """Each counter's bus, and where it wraps."""
        self._charged: tuple[str, Meter] | None = None
        self._counts_host = False
        # Sending comes first, since what it still has to send may bring more results.
        finishing: dict[str, list[Step]] = {"source": [], "sink": [], "axi_memory": []}
        for index, (name, binding) in enumerate(wiring.bindings.items()):
            if hasattr(Device, name) and not isinstance(binding.bus, Counter):
                raise TargetError(f"a bus cannot be called {name}, which a device already has; rename it")
            kind: type[Driver] = {"source": InputStream, "sink": OutputStream}.get(binding.model, Registers)
            if binding.model == "pin":
                kind = InputPin if binding.roles["pin"].is_input else OutputPin
            if binding.model in MEMORIES:
                buffers = self._buffers.setdefault(wiring.owner(name), [])
                self._buses[name] = Memory(self._script, index, binding, buffers)
            else:
                self._buses[name] = kind(self._script, index, binding)
            if isinstance(binding.bus, Counter):
                self._counters[name] = index, 1 << min(binding.roles["pin"].bits, 64)
            finishing.get(binding.model, []).append(Step(Action.FINISH, index))
        self._finishing = [step for steps in finishing.values() for step in steps]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._buses:
            raise UnknownName(f"{self._simulation.top} has no bus {name}; it has {', '.join(self._buses)}")
        return self._buses[name]

    @property
    def cycles(self) -> int:
        """The rising clock edges driven since reset ended."""
        return self._simulation.cycles

    def step(self, cycles: int = 1) -> None:
        """Run the clock."""
        if cycles < 0:
            raise TargetError(f"the clock cannot run for {cycles} cycles")
        self._script.take(Step(Action.IDLE, value=cycles))

    def repeat(self, passes: int) -> AbstractContextManager[list[Array]]:
        """Gather the calls of a `with` block, and make them `passes` times over at native speed.

        An array in the block has a row for each pass, or one row for all. Calls that read give None
        there. When the block ends, the list that `with` gave holds their results, a row for each pass.
        """
        return self._script.repeat(passes)

    def charge(self, **counters: int) -> None:
        """Add to the running layer's counters, such as those read from registers.

        `host_bytes` is what the driver rearranged, 0 if nothing. What the buses had to pack is added to it.
        """
        if self._charged is None:
            raise TargetError(
                "charge counts towards a layer, so it belongs in drive() or in device.layer(...)"
            )
        if twice := {"cycles", "bytes_read", "bytes_written", *self._counters}.intersection(counters):
            raise TargetError(f"{min(twice)} is charged already, from the design's ports")
        layer, meter = self._charged
        meter.charge(layer, **counters)
        self._counts_host |= "host_bytes" in counters

    @contextmanager
    def layer(self, name: str, meter: Meter) -> Iterator[None]:
        """Name a layer in messages, charge it all that the block takes, and release its buffers."""
        simulation, label = self._simulation, self._simulation.label
        simulation.layer, simulation.label, self._charged = name, f"layer {quoted(name)}", (name, meter)
        older = [buffer for buffers in self._buffers.values() for buffer in buffers]
        before, counted = self._measure()
        self._script.repacked, self._counts_host = 0, False
        yield
        self.finish()
        after, counted_after = self._measure()
        spent = {key: total - before[key] for key, total in after.items()}
        for key, total in counted_after.items():
            modulus = self._counters[key][1]
            gained = (total - counted[key]) % modulus
            if key == "cycles" and gained != spent[key] % modulus:
                raise simulation.failure(
                    f"its counter cycles gained {gained} while the clock rose {spent[key]} times; "
                    "a counter of anything else needs another name"
                )
            if key != "cycles":
                spent[key] = gained
        if self._counts_host:
            spent["host_bytes"] = self._script.repacked
        meter.charge(name, **spent)
        for buffer in [each for buffers in self._buffers.values() for each in buffers if each not in older]:
            buffer.release()
        self._charged = None
        # What goes wrong afterwards is most likely this layer's doing.
        simulation.label = label or simulation.label

    def _measure(self) -> tuple[dict[str, int], dict[str, int]]:
        """What the harness has counted, and what the design's counters have."""
        read, written, levels = self._simulation.tally()
        own = {name: levels[index] for name, (index, _) in self._counters.items()}
        return {"cycles": self.cycles, "bytes_read": sum(read), "bytes_written": sum(written)}, own

    def finish(self) -> None:
        """Run until all that was sent is taken. Raises if beats are unclaimed or writes unanswered."""
        self._script.require_now("finishing")
        if self._simulation.usable:
            self._simulation.run(self._finishing)
            self._script.kept.clear()

    def _power_down(self) -> None:
        if self._simulation.usable:
            self._simulation.run([Step(Action.IDLE, value=_AFTERMATH), *self._finishing])
            self._simulation.run_final_blocks()
