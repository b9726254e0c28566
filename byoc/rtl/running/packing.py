"""Arrays to the words of a port, and back. The first element is in a word's low bits."""

import operator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from byoc.errors import TargetError
from byoc.ir import Array


def word_of(value: int, width: int, port: str) -> bytes:
    """One signed or unsigned number as a word."""
    number = operator.index(value)
    _require_fit(number, number, width, port)
    return (number % (1 << width)).to_bytes(-(-width // 8), "little")


def wanted_bits(mask: int, value: int, bits: int, port: str) -> tuple[int, int]:
    """The mask and the value of a wait, as unsigned numbers of this many bits."""
    mask = operator.index(mask) & (1 << bits) - 1
    value = int.from_bytes(word_of(value, bits, port), "little")
    if value & ~mask:
        raise TargetError(f"{port} can never read {value:#x} under the mask {mask:#x}")
    return mask, value


def concat(*fields: tuple[ArrayLike, int]) -> Array:
    """Words made of (values, bits) fields, the first in the high bits, like Verilog's `{a, b}`.

    The values broadcast against each other. Any bus takes the result, a word for each element.
    """
    arrays = np.broadcast_arrays(*(np.asarray(values) for values, _ in fields))
    columns = [_bits_of(array, bits, "a field") for array, (_, bits) in zip(arrays, fields, strict=True)]
    packed = np.packbits(np.concatenate(columns[::-1], axis=-1), axis=-1, bitorder="little")
    return np.ascontiguousarray(packed).view(f"V{packed.shape[-1]}")[..., 0]


def _require_fit(low: int, high: int, bits: int, port: str) -> None:
    for number in (low, high):
        if not -(1 << bits - 1) <= number < 1 << bits:
            raise TargetError(f"{number} does not fit the {bits} bits that {port} has for it")


def _widened(values: Array, bits: int, port: str) -> Array:
    """Each value as 8 bytes, sign-extended."""
    if values.dtype.kind not in "iub" or bits > 64:
        raise TargetError(f"{port} cannot take {values.dtype} in elements of {bits} bits")
    if values.size and bits < values.itemsize * 8:
        _require_fit(int(values.min()), int(values.max()), bits, port)
    return values.astype(np.int64, order="C")[..., None].view(np.uint8)


def _bits_of(values: Array, bits: int, port: str) -> Array:
    return np.unpackbits(_widened(values, bits, port), axis=-1, count=bits, bitorder="little")


@dataclass(frozen=True)
class Layout:
    """How elements of one type lie in the words of one port."""

    port: str
    width: int
    dtype: np.dtype
    bits: int

    @property
    def per_word(self) -> int:
        return self.width // self.bits

    @property
    def word_bytes(self) -> int:
        return -(-self.width // 8)

    @property
    def is_direct(self) -> bool:
        """Whether the array's bytes are the words already."""
        return self.bits == self.dtype.itemsize * 8 and self.width % self.bits == 0

    def words(self, count: int) -> int:
        return -(-count // self.per_word)

    def nbytes(self, count: int) -> int:
        """The bytes that `count` elements take, without the unused end of the last word."""
        whole, rest = divmod(count, self.per_word)
        return whole * self.word_bytes + -(-rest * self.bits // 8)

    def pack(self, rows: Array, *, whole_words: bool) -> Array:
        """Turn each row of elements into a row of bytes. The result may be a view of `rows`."""
        count = rows.shape[1]
        if (whole_words or not self.is_direct) and count % self.per_word:
            rows = np.concatenate([rows, np.zeros((len(rows), -count % self.per_word), rows.dtype)], axis=1)
        if self.is_direct:
            return np.ascontiguousarray(rows).view(np.uint8)
        grouped = rows.reshape(len(rows), self.words(count), self.per_word)
        if self.bits % 8 == 0 or self.bits == self.width:
            packed = _widened(grouped, self.bits, self.port)[..., : -(-self.bits // 8)]
        else:
            bits = _bits_of(grouped, self.bits, self.port).reshape(
                *grouped.shape[:2], self.per_word * self.bits
            )
            packed = np.packbits(bits, axis=-1, bitorder="little")[:, :, None]
        words = np.zeros((*grouped.shape[:2], self.word_bytes), np.uint8)
        used = packed.shape[2] * packed.shape[3]
        words[..., :used] = packed.reshape(*grouped.shape[:2], used)
        return words.reshape(len(rows), grouped.shape[1] * self.word_bytes)

    def unpack(self, data: Array, count: int) -> Array:
        """Turn each row of whole words into `count` elements, sign-extended if their type is signed."""
        if self.is_direct:
            return np.ascontiguousarray(data.view(self.dtype)[:, :count])
        if self.dtype.kind == "f":
            raise TargetError(f"{self.port} cannot give {self.dtype} in elements of {self.bits} bits")
        words = data.reshape(len(data), self.words(count), self.word_bytes)
        if self.per_word > 1:
            bits = np.unpackbits(words, axis=-1, count=self.per_word * self.bits, bitorder="little")
            words = np.packbits(bits.reshape(len(data), -1, self.bits), axis=-1, bitorder="little")
        wide = np.zeros((len(data), count, 8), np.uint8)
        wide[..., : min(words.shape[-1], 8)] = words[:, :count, :8]
        values = wide.view(np.int64 if self.dtype.kind == "i" else np.uint64)[..., 0]
        return (values << 64 - self.bits >> 64 - self.bits).astype(self.dtype)


@dataclass(frozen=True)
class Word:
    """The words of one port, and the width of an element in them if the user gave it."""

    port: str
    width: int
    bits: int | None = None

    @property
    def for_numbers(self) -> "Word":
        """A number with no type fills a word, unless the user gave the width of an element."""
        return Word(self.port, self.width, self.bits or min(self.width, 64))

    def layout(self, dtype: DTypeLike) -> Layout:
        """A word holds as many elements as fit. One that is alone in its word fills it."""
        port, width, bits, dtype = self.port, self.width, self.bits, np.dtype(dtype)
        natural = dtype.itemsize * 8
        if not dtype.isnative or dtype.kind not in "iubfV":
            raise TargetError(f"{port} cannot carry {dtype}")
        if dtype.kind == "V":
            if dtype.itemsize != -(-width // 8):
                raise TargetError(f"{port} has {width} bits, but these words have {dtype.itemsize} bytes")
            return Layout(port, natural, dtype, natural)
        if bits is None:
            bits = min(width, 64) if width < 2 * natural else natural
            if width >= 2 * natural and width % natural:
                raise TargetError(
                    f"the {width} bits of {port} are no whole number of {dtype}; give bits=, the "
                    f"width of an element"
                )
        if not 1 <= bits <= min(width, 64):
            raise TargetError(f"an element on {port} has 1 to {min(width, 64)} bits, not {bits}")
        return Layout(port, width, dtype, bits)
