"""Single ports that the driver sets or watches. Their model is in sim/pin.h."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from byoc.backend import parameter
from byoc.errors import TargetError
from byoc.rtl.buses.binding import Binding, BoundDriver, Bus
from byoc.rtl.running.native import Action, DriverStep
from byoc.rtl.running.packing import Word
from byoc.rtl.running.script import Extents, Script, shape_of


@dataclass(frozen=True, kw_only=True)
class Pin(Bus):
    """One port of any width, by its whole name. An input is 0 until the driver sets it."""

    bits: int | None = parameter(None, minimum=1)
    """The width of one element, where that is not the width of the array's type."""

    def bind(self, binding: Binding) -> None:
        port = binding.roles["pin"] = binding.ports.claim_named(binding.prefix, f"the pin {binding.name}")
        # Control pins move no data.
        binding.use(
            "pin", InputPin if port.is_input else OutputPin, data_bytes=port.bytes if port.bits > 1 else 0
        )


@dataclass(frozen=True, kw_only=True)
class Counter(Bus):
    """An output that counts up from reset. Each layer is charged what it gained meanwhile."""

    def bind(self, binding: Binding) -> None:
        binding.roles["pin"] = binding.ports.claim_named(binding.prefix, f"the counter {binding.name}", False)
        binding.use("pin", CounterPin, data_bytes=0)


class PinDriver(BoundDriver):
    @property
    def _word(self) -> Word:
        port = self._binding.roles["pin"]
        return Word(port.name, port.bits, getattr(self._binding.bus, "bits", None))


class InputPin(PinDriver):
    _KIND = "an input pin"
    _leads = True

    def set(self, values: ArrayLike) -> None:
        """Drive a number, or an array of its elements, from now on. No clock cycle passes."""
        rows, layout = self._script.rows(values, self._word)
        if layout.words(count := math.prod(rows.shape[1:])) != 1:
            raise TargetError(f"{layout.port} holds {layout.per_word} elements at a time, not {count}")
        self._script.write(DriverStep(Action.WRITE, self._index), rows, layout)

    def pulse(self, cycles: int = 1) -> None:
        """Drive 1 for some cycles of its clock, then 0."""
        self.set(1)
        self._script.idle(cycles, self._index)
        self.set(0)


class OutputPin(PinDriver):
    _KIND = "an output pin"

    def get(self, shape: Extents | None = None, dtype: DTypeLike | None = None) -> Any:
        """Its value now: an unsigned number, or an array of its elements. No clock cycle passes."""
        count = math.prod(shape_of(shape))
        if count != 1 and not 0 < count <= (held := self._word.layout(dtype or np.uint64).per_word):
            raise TargetError(f"{self._word.port} holds {held} elements at a time, not {count}")
        return self._script.read(DriverStep(Action.READ, self._index), self._word, shape, dtype)

    def wait(self, value: int = 1) -> None:
        """Run until it has this value."""
        self._wait(DriverStep(Action.WAIT, self._index), -1, value, self._word.width)


class CounterPin(OutputPin):
    def __init__(self, script: Script, index: int, binding: Binding) -> None:
        super().__init__(script, index, binding)
        self._modulus = 1 << min(self._word.width, 64)
