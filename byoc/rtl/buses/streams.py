"""Streams with a ready/valid handshake. Their models are in sim/stream.h."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from byoc.backend import parameter
from byoc.errors import TargetError
from byoc.ir import Array
from byoc.rtl.buses.binding import Binding, BoundDriver, Bus
from byoc.rtl.running.native import Action, DriverStep
from byoc.rtl.running.packing import Word
from byoc.rtl.running.script import Extents, shape_of

_VALID = "valid|tvalid|vld|ap_vld"
_SIDEBANDS = ("user", "id", "dest")


@dataclass(frozen=True, kw_only=True)
class Stream(Bus):
    """Ready/valid or AXI4-Stream. It flows the way that `valid` points.

    Every other port of its prefix that points that way is data. `bits` is the width of one element,
    for all data ports or for each, where that is not the width of the array's type.
    """

    bits: int | Mapping[str, int] | None = None
    bytes_per_cycle: float | None = parameter(None, minimum=0.001)
    latency: int = parameter(0, minimum=0)
    strict: bool = True
    """Whether strict conditions hold it to AXI4-Stream's rules on `last`, and on waiting for ready."""

    def bind(self, binding: Binding) -> None:
        # An HLS FIFO has names of its own. They come second, since beside a `valid`, `write` is data.
        valid = binding.find(_VALID) or binding.need(f"{_VALID}|empty_n|write")
        inward, is_fifo = valid.is_input, binding.is_spelled("valid", "empty_n", "write")
        ready = binding.find("ready|tready|rdy|ap_ack" + "|read|full_n" * is_fifo, not inward)
        binding.find_all(inward, "", "last|tlast keep|tkeep strb|tstrb data|tdata|bits|payload|dat")
        if "data" in binding.roles:
            binding.data["data"] = binding.roles.pop("data")
        for name in list(binding.unused):
            binding.data[name] = binding.need(name, inward)
            del binding.roles[name]
        model, driver = ("source", InputStream) if inward else ("sink", OutputStream)
        # A FIFO's write port is no handshake: it writes only while the FIFO is not full.
        writes_fifo = ready is not None and "full" in ready.name.lower()
        binding.use(
            model,
            driver,
            bytes_per_cycle=self.bytes_per_cycle or 0,
            latency=self.latency,
            strict=self.strict and not writes_fifo,
            axi="tvalid" in valid.name.lower(),
        )

    def bind_rest(self, binding: Binding) -> None:
        """Claim the other data ports, once every bus has had its own."""
        for port in binding.ports.free(binding.roles["valid"].is_input):
            endings = [each for each in port.after(binding.prefix) if each.startswith("_")]
            if binding.prefix and endings:
                name = min(endings, key=len)[1:]
                name = name[1:] if name in ("tuser", "tid", "tdest") else name
                binding.data[name] = binding.ports.claim(port, f"data of {binding.name}")
        if not binding.data:  # HLS gives the data no name but the prefix.
            binding.data["data"] = binding.need("data|", binding.roles["valid"].is_input)
            del binding.roles["data"]
        named = self.bits if isinstance(self.bits, Mapping) else {}
        if not isinstance(self.bits, int | Mapping | None) or named.keys() - binding.data.keys():
            raise TargetError(
                f"the bits= of {binding.name} is a number, or maps some of its data ports "
                f"({', '.join(binding.data)}) to numbers, not {self.bits!r}"
            )
        first = next(iter(binding.data.values()))
        if (keep := binding.roles.get("keep")) and first.bytes % keep.bits:
            raise TargetError(f"{keep.name} must have a bit for each byte or each lane of {first.name}")
        binding.roles |= {f"data{index}": port for index, port in enumerate(binding.data.values())}


class StreamDriver(BoundDriver):
    def _word(self, name: str) -> Word:
        if name not in self._binding.data:
            raise TargetError(f"{self.name} has no data port {name}; it has {', '.join(self._binding.data)}")
        port, bits = self._binding.data[name], getattr(self._binding.bus, "bits", None)
        return Word(port.name, port.bits, bits if isinstance(bits, int | None) else bits.get(name))


class InputStream(StreamDriver):
    _KIND = "a stream into the design"
    _leads = True
    _finishes = 0  # First, since what it still has to send may bring more results.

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
                    DriverStep(Action.WRITE, self._index, position, size=size, period=words.shape[1]), words
                )

    def _packet(self, values: ArrayLike, word: Word) -> tuple[Array, int, int]:
        """A packet's bytes, its size and its number of beats.

        For a broadcast array, the bytes are fewer than the size, and the harness repeats them.
        """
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
        self._script.take(DriverStep(Action.WAIT, self._index))


class OutputStream(StreamDriver):
    _KIND = "a stream out of the design"
    _finishes = 1

    def receive(self, shape: Extents, dtype: DTypeLike, *, port: str | None = None) -> Any:
        """Run until an array has arrived. The rest of its last beat is dropped.

        A stream with several data ports gives each in a call of its own, as `port=`.
        """
        names = list(self._binding.data)
        word = self._word(name := (port or names[0]).lower())
        row = word.layout(dtype or np.uint64).nbytes(math.prod(shape_of(shape)[-1:]))
        step = DriverStep(Action.READ, self._index, names.index(name), period=row)
        return self._script.read(step, word, shape, dtype, exact=True)
