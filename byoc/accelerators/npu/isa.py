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
TABLE_BYTES = 256
"""Of each lane's table."""
SOFTMAX_LANES = 4
"""How many lanes' tables hold the four bytes of one exponential."""
PROGRESS_BITS = 21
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


class Base(Documented):
    """Each has a register, from which a transfer's address counts."""

    CONSTANTS = 0, "weights, tables and constant tensors"
    INPUTS = 1, "the region's inputs"
    OUTPUTS = 2, "its outputs"
    WORKSPACE = 3, "what passes through system memory on the way"


class Place(Documented):
    SCRATCHPAD = 0, "activations, at any alignment"
    WEIGHTS = 1, "the weight memory, in whole beats"
    PACKED = 2, "the weight memory, from one row of compressed beats"


class Mode(Documented):
    DOT = 0, "the lanes share 8 bytes a step: convolution, matrix product, sum over channels"
    LANEWISE = 1, "each lane takes its own byte of each row: depthwise, pool, resize, copy"
    PAIR = 2, "lanewise, on a byte of the input and one of the second operand"
    PICK = 3, "output column x is byte x of each lane's weights: a transposition"
    FILL = 4, "column x of the input becomes the weights of lane x, and nothing else is written"
    SOFTMAX = 5, "each of `channels` runs becomes its softmax"


class Formula(Documented):
    """How an output's steps are joined. Those from `add` on are for pairs, with operands a and b."""

    SUM = 0, "the sum of the steps"
    MAX = 1, "the greatest"
    MIN = 2, "the least"
    ADD = 3, "first_scale(a) + second_scale(b), in 3 cycles"
    SUBTRACT = 4, "first_scale(a) - second_scale(b), in 3 cycles"
    SQUARED_DIFFERENCE = 5, "the square of that, in 6 cycles"
    MULTIPLY = 6, "a * b, in 2 cycles, or in 1 with `hold`"
    PRELU = 7, "first_scale(min(a, 0) * b) + second_scale(max(a, 0)), in 3 cycles"


class Fault(Documented):
    NONE = 0, "the stream ran to its end"
    COMMAND = 1, "a bad opcode or length, a wait for a later command, or a stream cut short or misaligned"
    TRANSFER = 2, "a load or store that is empty, misaligned, badly packed or outside the chip's memory"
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
    REPORTS = 0x18, "where the run's reports go, one after another, from a multiple of 32"
    LANES = 0x1C, "read: the number of lanes, which a stream must have been compiled for"
    BASES = 0x20, "one for each base, in their order; that of the constants is a multiple of 16"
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
"""A report holds the low word of each counter. Bytes count in beats, so the last word has four bits to
spare, and they name the engine."""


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
    return bits(8, meaning)


def difference(meaning: str) -> Any:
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
            if not (value := int(getattr(self, name))):
                continue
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
        return " ".join(
            _show(field, value)
            for field, value in values
            if (int(value) or field.kind in (Mode, Base)) and field.name not in ("opcode", "beats")
        )


def _show(field: BitField, value: Any) -> str:
    if field.kind is bool:
        return field.name
    if issubclass(field.kind, Documented):
        return str(field.kind(value).name.lower())
    if isinstance(value, Record):
        return f"{field.name}=({value})"
    return f"{field.name}={value:#x}" if field.width == 32 else f"{field.name}={value}"


@dataclass(slots=True)
class Scale(Record):
    """Turns x into (x << left_shift) * multiplier / 2**right_shift, rounded."""

    multiplier: int = bits(31, "the factor")
    left_shift: int = bits(5, "wraps in 32 bits")
    right_shift: int = bits(6, "up to 63")
    round_once: bool = flag("ties away from zero; else round at bit 31 and again at the end")


@dataclass(slots=True)
class Header(Record):
    """A lane's 8 bytes in a row of scales. The factor is multiplier * 2**(shift - 31)."""

    bias: int = bits(27, "counts unless the command is `biased`", signed=True)
    shift: int = bits(6, "from -31 to 30", signed=True)
    multiplier: int = bits(31, "rounded as the command's `scale` says")


@dataclass(slots=True)
class Command(Record):
    """The fields that start every command."""

    engine: ClassVar[Engine]

    opcode: int = bits(2, "the engine")
    beats: int = bits(3, "the command's length; the fields past it are 0")
    report: bool = flag("write a report when done")
    after_loads: int = bits(PROGRESS_BITS, "start once this many loads of the stream have finished")
    after_computes: int = bits(PROGRESS_BITS, "and this many computes")
    after_stores: int = bits(PROGRESS_BITS, "and this many stores")

    def __post_init__(self) -> None:
        self.opcode = self.engine

    @classmethod
    def most_beats(cls) -> int:
        return -(-cls.width() // (8 * BEAT_BYTES))

    def encode(self) -> bytes:
        self.beats = 0
        word = int(self)
        self.beats = -(-word.bit_length() // (8 * BEAT_BYTES))
        return (word | self.beats << layout(Command)[1].position).to_bytes(self.beats * BEAT_BYTES, "little")

    def __str__(self) -> str:
        return f"{self.engine.name.lower():8}{Record.__str__(self)}"


@dataclass(slots=True)
class Transfer(Command):
    """Copies rows of bytes."""

    place: Place = bits(2, "which memory of the chip; a store reads the scratchpad")
    base: Base = bits(2, "the register that `address` counts from")
    address: int = bits(32, "of the first row in system memory")
    stride: int = bits(32, "between rows there, modulo 2**32")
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

    mode: Mode = bits(3, "what the lanes read")
    formula: Formula = bits(3, "what they make of it")
    split: int = bits(2, "dot: the lanes form 2**split teams, which take 8 bytes each and add their sums")
    banded: bool = flag(
        "a step reads three kernel rows, in different banks; dot: only the last, a byte of each"
    )
    hold: bool = flag("each row's first column gives no output, and a step also uses what the last one read")
    spread: bool = flag("lanewise: all lanes take the input's one byte")
    weighted: bool = flag("each step takes a row of weights; otherwise they are all 1")
    wide: bool = flag("the weights have several bytes, and each kernel row or band takes one of them")
    biased: bool = flag("each group starts with a row of 32-bit biases")
    scaled: bool = flag("and then with a row of headers, which stand for `scale`")
    resume: bool = flag("start from the partial sums instead of the biases")
    suspend: bool = flag("keep partial sums and write no output")
    load_table: bool = flag("first fill the lanes' tables from the weight memory")
    use_table: bool = flag("write the table's entry for each output byte")

    channels: int = count("output bytes at each column, taken in groups of one per lane")
    rows: int = count("output rows")
    columns: int = count("output columns")
    kernel_rows: int = count("rows of the window")
    kernel_columns: int = count("runs in each of its rows")
    run_bytes: int = count("bytes in a run; 1 when lanewise")

    source: int = count("address of the input buffer")
    input_bytes: int = count("rows at this offset and past it, or before 0, are padding")
    input_row_bytes: int = count("columns at this offset and past it, or before 0, are padding")
    row_step: int = offset("between windows, down")
    column_step: int = offset("between windows, across")
    zero_point: int = byte("taken from each input byte, modulo 256; padding is then 0")
    input_limit: int = byte("differences above this stand for negative numbers")

    weights: int = bits(14, "first row in the weight memory")
    table_row: int = bits(14, "first row of the table there")
    weight_limit: int = byte("weights above this stand for negative numbers, as do second operands")

    destination: int = count("address of the first output")
    output_pitch: int = count("between output rows")
    output_step: int = count("between output columns")
    output_row_bytes: int = count("nothing is written past this offset in a row")
    minimum: int = difference("the least that a scaled sum may be")
    maximum: int = difference("the greatest")
    output_zero_point: int = byte("added last, modulo 256")
    scale: Scale = bits(Scale.width(), "scales every sum")

    first_row: int = offset("offset of the first window's top row")
    first_column: int = offset("offset of its left column within a row")
    kernel_row_step: int = offset("between rows of a window")
    kernel_column_step: int = offset("between runs of a window")

    second: int = count("pair: address of the second operand's first byte")
    second_pitch: int = count("pair: between its rows")
    second_step: int = count("pair: between its columns")
    second_spread: bool = flag("pair: all lanes take its one byte")
    second_zero_point: int = byte("pair: taken from each of its bytes")
    first_scale: Scale = bits(Scale.width(), "pair: see the formulas")
    second_scale: Scale = bits(Scale.width(), "pair: see the formulas")


COMMANDS: dict[int, type[Command]] = {command.engine: command for command in (Load, Compute, Store)}


def decode(stream: bytes) -> Iterator[Command]:
    at = 0
    while at < len(stream):
        opcode, beats = stream[at] & 3, stream[at] >> 2 & 7
        if opcode not in COMMANDS or not 0 < beats <= COMMANDS[opcode].most_beats():
            raise InputError(f"the command at byte {at} has the opcode {opcode} and {beats} beats")
        end = at + beats * BEAT_BYTES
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
