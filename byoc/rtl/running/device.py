"""A running design, as a driver sees it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from byoc.backend import Meter
from byoc.errors import TargetError
from byoc.ir import Array, quoted
from byoc.rtl.running.driver import Driver, UnknownName
from byoc.rtl.running.native import Action, DriverStep, Simulation
from byoc.rtl.running.script import Script

# After the driver ends, the clock runs for this many uncharged cycles, to catch any surplus output.
_AFTERMATH = 16


class Device:
    """A running design. Each bus is an attribute, under the name that the design gave it."""

    def __init__(
        self, simulation: Simulation, make_drivers: Callable[[Script], Sequence[Driver]], has_reset: bool
    ) -> None:
        self._has_reset = has_reset
        self._simulation, self._script = simulation, Script(simulation)
        drivers = make_drivers(self._script)
        self._buses = {each.name: each for each in drivers}
        self._counters = {each.name: (each._index, each._modulus) for each in drivers if each._modulus}
        self._carried = dict.fromkeys(self._counters, 0)
        turns = sorted((each._finishes, each._index) for each in drivers if each._finishes is not None)
        self._finishing = [DriverStep(Action.FINISH, index) for _, index in turns]
        if "reset" in self._buses:  # A pin for the design's reset hides the method.
            vars(self)["reset"] = self._buses["reset"]
        self._charged: tuple[str, Meter] | None = None
        self._counts_host = False
        if taken := [
            name
            for name in self._buses
            if hasattr(Device, name) and name not in self._counters and name != "reset"
        ]:
            raise TargetError(f"a bus cannot be called {taken[0]}, which a device already has; rename it")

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
        self._script.idle(cycles)

    def reset(self) -> None:
        """Reset the design as after power-up, but count the cycles that this takes.

        Buffers and pins stay as they are. Whatever the buses had under way is dropped.
        """
        self._script.require_now("a reset")
        if not self._has_reset:
            raise TargetError(f"{self._simulation.top} has no reset; name its port as the design's reset=")
        before, counted = self._measure()
        self._script.take(DriverStep(Action.RESET))
        after, counted_after = self._measure()
        # The design's counters begin again, so what they had reached is carried over.
        for key in counted:
            passed = after[key] - before[key] if key == "cycles" else 0
            self._carried[key] += counted[key] + passed - counted_after[key]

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
        """Run a layer in a `with` block. It is charged the block's cycles and bytes, and named in errors.

        Buffers that the block makes are released at its end.
        """
        simulation, label = self._simulation, self._simulation.label
        simulation.layer, simulation.label, self._charged = name, f"layer {quoted(name)}", (name, meter)
        for bus in self._buses.values():
            bus._begin_layer()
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
        if remark := simulation.take_remark():
            meter.remarks[name] = remark
        for bus in self._buses.values():
            bus._end_layer()
        self._charged = None
        # What goes wrong afterwards is most likely this layer's doing.
        simulation.label = label or simulation.label

    def _measure(self) -> tuple[dict[str, int], dict[str, int]]:
        """The totals that the harness has counted, and the values of the design's own counters."""
        read, written, levels = self._simulation.tally()
        own = {name: levels[index] + self._carried[name] for name, (index, _) in self._counters.items()}
        return {"cycles": self.cycles, "bytes_read": sum(read), "bytes_written": sum(written)}, own

    def finish(self) -> None:
        """Run until all that was sent is taken. Raises if beats are unclaimed or writes unanswered."""
        self._script.require_now("finishing")
        if self._simulation.usable:
            self._simulation.run(self._finishing)
            self._script.kept.clear()

    def _end_batch(self) -> None:
        """Finish a part of a long layer, and release the arrays and buffers of that part."""
        self.finish()
        for bus in self._buses.values():
            bus._end_layer()

    def _power_down(self) -> None:
        if self._simulation.usable:
            self._simulation.end_driver()
            self._simulation.run([DriverStep(Action.IDLE, value=_AFTERMATH), *self._finishing])
            self._simulation.run_final_blocks()
