"""What a driver calls on streams, registers and pins."""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from byoc.errors import TargetError
from byoc.ir import Array
from byoc.rtl.buses import Binding
from byoc.rtl.native import Action, Step
from byoc.rtl.packing import word_of
from byoc.rtl.script import Script, Shape, Word

_SIDEBANDS = ("user", "id", "dest")


class Driver:
    _KIND = "a bus"

    def __init__(self, script: Script, index: int, binding: Binding) -> None:
        self._script, self._index, self._binding = script, index, binding
        self.name = binding.name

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
        calls = [each for each in vars(type(self)) if not each.startswith("_")]
        raise UnknownName(f"{self.name} is {self._KIND}, which has {', '.join(calls)} but no {name}")

    def _wait(self, address: int, mask: int, value: int, width: int) -> None:
        bits = min(width, 64)
        mask &= (1 << bits) - 1
        value = int.from_bytes(word_of(value, bits, self.name), "little")
        if value & ~mask:
            raise TargetError(f"{self.name} can never read {value:#x} under the mask {mask:#x}")
        self._script.take(Step(Action.WAIT, self._index, address, mask=mask, value=value))


class UnknownName(TargetError, AttributeError):
    """A bus or a call that is not there. The command line shows it with no traceback."""


class StreamDriver(Driver):
    def _word(self, name: str) -> Word:
        if name not in self._binding.data:
            raise TargetError(f"{self.name} has no data port {name}; it has {', '.join(self._binding.data)}")
        port, bits = self._binding.data[name], getattr(self._binding.bus, "bits", None)
        return Word(port.name, port.bits, bits if isinstance(bits, int | None) else bits.get(name))


class InputStream(StreamDriver):
    _KIND = "a stream into the design"

    def send(self, data: ArrayLike | None = None, **ports: ArrayLike) -> None:
        """Queue one packet, which goes out while later calls run the clock.

        Its last beat is padded with zeros. A stream with several data ports takes them by name, and
        a single number among them goes with every beat.
        """
        names = list(self._binding.data)
        given = {name.lower(): values for name, values in ports.items()}
        given |= {} if data is None else {names[0]: data}
        if missing := [name for name in names if name not in given and name not in _SIDEBANDS]:
            raise TargetError(f"{self.name}.send also needs {', '.join(f'{name}=' for name in missing)}")
        given = dict.fromkeys(names, 0) | given
        packets = {name: self._packet(values, self._word(name)) for name, values in given.items()}
        lengths = {name: beats for name, (_, _, beats) in packets.items() if np.ndim(given[name])}
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{name} has {beats}" for name, beats in lengths.items())
            raise TargetError(f"the data ports of {self.name} need equally many beats, but {listed}")
        beats = max(lengths.values(), default=1)
        for position, name in enumerate(names):
            words, size, _ = packets[name]
            size = size if name in lengths else beats * words.shape[1]
            self._script.kept.append(words)
            if beats:
                self._script.take(
                    Step(Action.WRITE, self._index, position, size=size, period=words.shape[1]), words
                )

    def _packet(self, values: ArrayLike, word: Word) -> tuple[Array, int, int]:
        """Its bytes, which the harness goes round if they are fewer than its size, its size and its beats."""
        rows, layout = self._script.rows(values, word)
        count, unit = math.prod(rows.shape[1:]), rows
        while unit.ndim > 1 and not unit.strides[1] and count:
            unit = unit[:, 0]  # a broadcast array is never written out
        length = math.prod(unit.shape[1:])
        unit = unit.reshape(len(unit), length)
        if length < count:
            unit = np.tile(unit, min(math.lcm(length, layout.per_word), count) // length)
        words = self._script.owned(self._script.pack(layout, rows, unit, whole_words=False), values)
        return words, layout.nbytes(count), layout.words(count)

    def flush(self) -> None:
        """Run until the design has taken all that was sent."""
        self._script.take(Step(Action.WAIT, self._index))


class OutputStream(StreamDriver):
    _KIND = "a stream out of the design"

    def receive(self, shape: Shape, dtype: DTypeLike, *, port: str | None = None) -> Any:
        """Run until an array has arrived. The rest of its last beat is dropped.

        A stream with several data ports gives each in a call of its own, as `port=`.
        """
        names = list(self._binding.data)
        word = self._word(name := (port or names[0]).lower())
        return self._script.read(
            Step(Action.READ, self._index, names.index(name)), word, shape, dtype, exact=True
        )


class Registers(Driver):
    _KIND = "a register bus"

    def write(
        self, address: int, values: ArrayLike, *, step: int | None = None, bits: int | None = None
    ) -> None:
        """Write a word, or an array to one word after another. With `step=0`, all go to one address."""
        word = self._word(bits)
        self._script.write(self._access(Action.WRITE, address, step, self._count(values, word)), values, word)

    def read(
        self,
        address: int,
        shape: Shape | None = None,
        dtype: DTypeLike | None = None,
        *,
        step: int | None = None,
        bits: int | None = None,
    ) -> Any:
        """Read a word as an unsigned number, or an array from one word after another."""
        word, count = self._word(bits), 1 if shape is None else int(np.prod(shape))
        words = word.layout(dtype or np.uint64).words(count) if dtype or word.bits else count
        return self._script.read(self._access(Action.READ, address, step, words), word, shape, dtype)

    def wait(self, address: int, mask: int, value: int | None = None) -> None:
        """Poll a register until the bits of `mask` equal `value`; by default, until all are set."""
        self._access(Action.READ, address, 0, 1)
        self._wait(address, mask, mask if value is None else value, self._binding.word_bits)

    def _word(self, bits: int | None) -> Word:
        return Word(self.name, self._binding.word_bits, bits or getattr(self._binding.bus, "bits", None))

    def _count(self, values: ArrayLike, word: Word) -> int:
        rows, layout = self._script.rows(values, word)
        return layout.words(math.prod(rows.shape[1:]))

    def _access(self, action: Action, address: int, step: int | None, words: int) -> Step:
        roles, writing = self._binding.roles, action == Action.WRITE
        in_words = self._binding.model == "sram_port"
        if in_words and ("wdata" if writing else "rdata") not in roles:
            raise self._binding.lacks("wdata" if writing else "rdata")
        order = ("awaddr", "waddr", "paddr", "addr") if writing else ("araddr", "paddr", "addr", "waddr")
        port = next(roles[role] for role in order if role in roles)
        step = (1 if in_words else self._binding.word_bits // 8) if step is None else operator.index(step)
        for each in (operator.index(address), address + max(words - 1, 0) * step):
            if not 0 <= each < 1 << port.bits:
                raise TargetError(f"the address {each:#x} does not fit the {port.bits} bits of {port.name}")
        return Step(action, self._index, address, step % 2**64)


class PinDriver(Driver):
    @property
    def _word(self) -> Word:
        port = self._binding.roles["pin"]
        return Word(port.name, port.bits, getattr(self._binding.bus, "bits", None))


class InputPin(PinDriver):
    _KIND = "an input pin"

    def set(self, values: ArrayLike) -> None:
        """Drive a number, or an array of its elements, from now on. No clock cycle passes."""
        rows, layout = self._script.rows(values, self._word)
        if layout.words(count := math.prod(rows.shape[1:])) != 1:
            raise TargetError(f"{layout.port} holds {layout.per_word} elements at a time, not {count}")
        self._script.write(Step(Action.WRITE, self._index), values, self._word)

    def pulse(self, cycles: int = 1) -> None:
        """Drive 1 for some cycles, then 0."""
        self.set(1)
        self._script.take(Step(Action.IDLE, value=cycles))
        self.set(0)


class OutputPin(PinDriver):
    _KIND = "an output pin"

    def get(self, shape: Shape | None = None, dtype: DTypeLike | None = None) -> Any:
        """Its value now: an unsigned number, or an array of its elements. No clock cycle passes."""
        count = 1 if shape is None else int(np.prod(shape))
        if count != 1 and not 0 < count <= (held := self._word.layout(dtype or np.uint64).per_word):
            raise TargetError(f"{self._word.port} holds {held} elements at a time, not {count}")
        return self._script.read(Step(Action.READ, self._index), self._word, shape, dtype)

    def wait(self, value: int = 1) -> None:
        """Run until it has this value."""
        self._wait(0, -1, value, self._word.width)
