"""The base of what a target's `drive` calls on each bus."""

from typing import Any

from byoc.errors import TargetError
from byoc.rtl.running.native import DriverStep
from byoc.rtl.running.packing import wanted_bits
from byoc.rtl.running.script import Script


class Driver:
    _KIND = "a bus"
    _finishes: int | None = None
    """When a layer ends, buses that may still be at work are waited for, in the order of this number."""
    _leads = False
    """Whether the host starts the transfers on this bus. If so, it must wait until reset has ended."""
    _modulus: int | None = None
    """The value at which the bus wraps to 0, if it is a counter."""

    def __init__(self, script: Script, index: int, name: str) -> None:
        self._script, self._index, self.name = script, index, name

    @property
    def bytes_read(self) -> int:
        """What the design has taken in on this bus since reset, in whole words."""
        return self._script.simulation.tally().bytes_read[self._index]

    @property
    def bytes_written(self) -> int:
        """What the design has given out on this bus since reset, in whole words."""
        return self._script.simulation.tally().bytes_written[self._index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        calls = [each for each in dir(type(self)) if not each.startswith("_") and not hasattr(Driver, each)]
        raise UnknownName(f"{self.name} is {self._KIND}, which has {', '.join(calls)} but no {name}")

    def _begin_layer(self) -> None:
        pass

    def _end_layer(self) -> None:
        pass

    def _wait(self, step: DriverStep, mask: int, value: int, width: int) -> None:
        mask, value = wanted_bits(mask, value, min(width, 64), self.name)
        self._script.take(step._replace(mask=mask, value=value))


class UnknownName(TargetError, AttributeError):
    """A bus or a call that is not there. The command line shows it with no traceback."""
