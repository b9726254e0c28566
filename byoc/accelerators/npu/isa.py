"""The instruction set and the registers, declared once.

`python -m byoc.accelerators.npu.generate` writes the Verilog package and the manual's tables from this.
"""

# ruff: noqa: RUF009  (`bits` makes a field, as `dataclasses.field` does)

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple, Self

from byoc.errors import InputError

BEAT_BYTES = 16
BURST_BYTES = 256
MACS_PER_LANE = 8
BAND_ROWS = 3
"""How many kernel rows a lanewise step reads at once."""
BANKS = 8
HEADER_ROWS = 2
"""Rows of biases and scales before each group's weights."""
OFFSET_BITS = 24
COUNT_BITS = 20


class Documented(IntEnum):
    """An enumeration whose members are declared as (value, meaning)."""

    meaning: str

    def __new__(cls, value: int, meaning: str = "") -> Self:
        member = int.__new__(cls, value)
        member._value_, member.meaning = value, meaning
        return member


class Engine(Documented):
    """A command's opcode names the engine that runs it."""

    LOAD = 1, "copies from system memory to the chip"
    COMPUTE = 2, "runs the lanes"
    STORE = 3, "copies from the scratchpad to system memory"


class Mode(Documented):
    DOT = 0, "all lanes take the same 8 bytes a step: convolution, fully connected"
    LANEWISE = 1, "each lane takes its own byte of each row: depthwise, average, copy"
    MAX = 2, "lanewise, keeping the greatest product"
    ADD = 3, "lanewise in three steps: scale the input, scale the addend, scale their sum"


class Fault(Documented):
    NONE = 0, "the stream ran to its end"
    COMMAND = 1, "an unknown opcode, a wait for a later command, or a stream cut short or misaligned"
    TRANSFER = 2, "a load or store that is empty, misaligned or outside the chip's memory"
    COMPUTE = 3, "a compute that is empty, outside the chip's memory, or reads one bank twice in a step"
    BUS = 4, "system memory answered with an error"
    STOPPED = 5, "the host gave up the run"


class Register(Documented):
    START = 0x00, "write: run the stream"
    STATUS = 0x04, "read: bit 0 running, bit 1 finished (the interrupt), bits 4 to 6 the fault"
    ACKNOWLEDGE = 0x08, "write: drop the interrupt and stop the counters"
    STREAM_ADDRESS = 0x0C, "the first command, at a multiple of 256"
    STREAM_BYTES = 0x10, "the stream's length"
    STOP = 0x14, "write: give up the run, if there is one"
    COUNTERS = 0x40, "read: the counters, 64 bits each, low word first"


class CounterId(Documented):
    CYCLES = 0, "clock cycles"
    COMPUTE_CYCLES = 1, "cycles in which the MACs took a step"
    STALL_WEIGHTS = 2, "cycles spent waiting for weights"
    STALL_INPUT = 3, "cycles spent waiting for activations to load"
    STALL_OUTPUT = 4, "cycles spent waiting for results to be stored"
    STALL_COMMAND = 5, "cycles spent waiting for commands or for the host"
    BYTES_READ = 6, "bytes read on the AXI4 port"
    BYTES_WRITTEN = 7, "bytes written on the AXI4 port"


REPORT_BYTES = 4 * len(CounterId)
"""A report holds the low word of each counter."""


class BitField(NamedTuple):
    name: str
    position: int
    width: int
    signed: bool
    kind: Any
    meaning: str


def bits(width: int, meaning: str, *, signed: bool = False) -> Any:
    return dataclasses.field(default=0, metadata={"width": width, "signed": signed, "meaning": meaning})


def flag(meaning: str) -> Any:
    return bits(1, meaning)


def count(meaning: str) -> Any:
    return bits(COUNT_BITS, meaning)


def offset(meaning: str) -> Any:
    return bits(OFFSET_BITS, meaning, signed=True)


def byte(meaning: str) -> Any:
    """Holds the difference of two bytes."""
    return bits(9, meaning, signed=True)


_LAYOUTS: dict[type, tuple[BitField, ...]] = {}


def layout(record: type["Record"]) -> tuple[BitField, ...]:
    """A record's fields, from bit 0 up."""
    if record not in _LAYOUTS:
        fields = dataclasses.fields(record)
        positions = accumulate((field.metadata["width"] for field in fields), initial=0)
        _LAYOUTS[record] = tuple(
            BitField(name=field.name, position=position, kind=field.type, **field.metadata)
            for field, position in zip(fields, positions, strict=False)
        )
    return _LAYOUTS[record]


@dataclass(slots=True)
class Record:
    """Named bit fields."""

    @classmethod
    def width(cls) -> int:
        return sum(field.width for field in layout(cls))

    def __int__(self) -> int:
        word = 0
        for name, position, width, signed, _, _ in layout(type(self)):
            value = int(getattr(self, name))
            if (value + (signed << width - 1)) >> width:
                raise OverflowError(f"{name} is {value}, which does not fit its {width} bits")
            word |= (value & (1 << width) - 1) << position
        return word

    @classmethod
    def from_int(cls, word: int) -> Self:
        values = {}
        for name, position, width, signed, kind, _ in layout(cls):
            value = word >> position & (1 << width) - 1
            value -= (signed and value >> width - 1) << width
            values[name] = kind.from_int(value) if issubclass(kind, Record) else kind(value)
        return cls(**values)

    def __str__(self) -> str:
        """The fields that are not 0."""
        values = ((field, getattr(self, field.name)) for field in layout(type(self)))
        return " ".join(_show(field, value) for field, value in values if int(value) or field.kind is Mode)


def _show(field: BitField, value: Any) -> str:
    if field.kind is bool:
        return field.name
    if field.kind is Mode:
        return Mode(value).name.lower()
    if isinstance(value, Record):
        return f"{field.name}=({value})"
    return f"{field.name}={value:#x}" if field.width == 32 else f"{field.name}={value}"


@dataclass(slots=True)
class Scale(Record):
    """Turns x into (x << left_shift) * multiplier / 2**right_shift, rounded."""

    multiplier: int = bits(31, "the factor")
    left_shift: int = bits(5, "wraps in 32 bits")
    right_shift: int = bits(6, "from 1 to 62")
    round_once: bool = flag("ties away from zero; else round at bit 31 and again at the end")


@dataclass(slots=True)
class Command(Record):
    """The fields that start every command."""

    engine: ClassVar[Engine]

    opcode: int = bits(4, "the engine")
    after_loads: int = bits(24, "start once this many loads of the stream have finished")
    after_computes: int = bits(24, "and this many computes")
    after_stores: int = bits(24, "and this many stores")
    report: int = bits(32, "unless 0, write the counters here when done; a multiple of 32")

    def __post_init__(self) -> None:
        self.opcode = self.engine

    @classmethod
    def beats(cls) -> int:
        return -(-cls.width() // (8 * BEAT_BYTES))

    def encode(self) -> bytes:
        return int(self).to_bytes(self.beats() * BEAT_BYTES, "little")

    def __str__(self) -> str:
        _, _, operands = Record.__str__(self).partition(" ")
        return f"{self.engine.name.lower():8}{operands}"


@dataclass(slots=True)
class Transfer(Command):
    """Copies rows of bytes, at any alignment."""

    to_weights: bool = flag("load the weight memory, in whole beats, instead of the scratchpad")
    address: int = bits(32, "of the first row in system memory")
    stride: int = bits(32, "between rows there")
    on_chip: int = count("address of the first row on the chip")
    pitch: int = count("between rows there")
    row_bytes: int = count("bytes in a row")
    rows: int = count("how many rows")


@dataclass(slots=True)
class Load(Transfer):
    engine = Engine.LOAD


@dataclass(slots=True)
class Store(Transfer):
    engine = Engine.STORE


@dataclass(slots=True)
class Compute(Command):
    """Slides a window over a buffer of the scratchpad. Offsets and steps are in bytes."""

    engine = Engine.COMPUTE

    mode: Mode = bits(2, "what the lanes do")
    banded: bool = flag("a lanewise step reads three kernel rows, which must lie in different banks")
    hold: bool = flag("MACs 4 to 6 take what the last step read; each row's first column is dropped")
    uniform: bool = flag("one header and one row of weights serve all groups and steps")
    resume: bool = flag("start from the partial sums instead of the biases")
    suspend: bool = flag("keep partial sums and write no output")
    signed_input: bool = flag("the input is int8, and gets 128 added to make it unsigned")

    channels: int = count("output bytes at each column, taken in groups of one per lane")
    rows: int = count("output rows")
    columns: int = count("output columns")
    kernel_rows: int = count("rows of the window")
    kernel_columns: int = count("runs in each of its rows")
    run_bytes: int = count("bytes in a run, 8 to a step; 1 when lanewise")

    source: int = count("address of the input buffer")
    input_bytes: int = count("rows at this offset and past it, or before 0, are padding")
    input_row_bytes: int = count("columns at this offset and past it, or before 0, are padding")
    first_row: int = offset("offset of the first window's top row")
    first_column: int = offset("offset of its left column within a row")
    row_step: int = offset("between windows, down")
    column_step: int = offset("between windows, across")
    kernel_row_step: int = offset("between rows of a window")
    kernel_column_step: int = offset("between runs of a window")
    padding: int = bits(8, "the unsigned byte that stands for padding")

    weights: int = count("first row in the weight memory")
    weight_zero_point: int = bits(8, "taken from each weight, which is unsigned")

    destination: int = count("address of the first output")
    output_pitch: int = count("between output rows")
    output_step: int = count("between output columns")
    output_row_bytes: int = count("nothing is written past this offset in a row")
    minimum: int = byte("the least that a scaled sum may be")
    maximum: int = byte("the greatest")
    output_zero_point: int = bits(8, "added last, modulo 256")

    addend: int = offset("add: stands for `source` in the second step")
    addend_pitch: int = count("add: between the addend's rows")
    addend_bias: int = byte("add: stands for the bias in the second step")
    input_scale: Scale = bits(Scale.width(), "add: scales the input")
    addend_scale: Scale = bits(Scale.width(), "add: scales the addend")


COMMANDS: dict[int, type[Command]] = {command.engine: command for command in (Load, Compute, Store)}


def decode(stream: bytes) -> Iterator[Command]:
    at = 0
    while at < len(stream):
        opcode = stream[at] & (1 << layout(Command)[0].width) - 1
        if opcode not in COMMANDS:
            raise InputError(f"the command at byte {at} has the unknown opcode {opcode}")
        end = at + COMMANDS[opcode].beats() * BEAT_BYTES
        if end > len(stream):
            raise InputError(f"the stream ends inside the command at byte {at}")
        yield COMMANDS[opcode].from_int(int.from_bytes(stream[at:end], "little"))
        at = end


def disassemble(stream: bytes) -> str:
    """One line per command, numbered within its engine as the `after_` fields count."""
    numbers = dict.fromkeys(Engine, 0)
    lines = []
    for command in decode(stream):
        numbers[command.engine] += 1
        lines.append(f"{numbers[command.engine]:5} {command}")
    return "\n".join(lines)
