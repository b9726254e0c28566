"""Memory as generated code sees it: buffers, and strided views that load and store."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from byoc.cpu.emit.expr import (
    BOOL,
    INDEX,
    ZERO,
    Expr,
    Index,
    Operand,
    call,
    integer,
    llvm_type,
    mangled,
    split,
    where,
)
from byoc.cpu.emit.routine import Routine

_INT32 = np.dtype(np.int32)
_WIDEST_SHUFFLE = 4  # Up to this stride, one wide load and a shuffle beat a gather.


@dataclass(eq=False)
class Storage:
    """Bytes that the plan gives a place: a constant's, a thread's own, or else a value's."""

    size: int
    data: np.ndarray | None = None
    per_thread: bool = False


class Addressing(Routine):
    """What a tensor needs of the function that reads and writes it."""

    checked: bool
    is_scalar: bool
    """As `InstructionSet.is_scalar`."""

    def pointer(self, buffer: Storage) -> ir.Value:
        raise NotImplementedError

    def fail_if(self, condition: Expr, message: str, detail: Index = 0) -> None:
        raise NotImplementedError


def power_of_two_in(number: int) -> int:
    return 1 << max(number.bit_length() - 1, 0)


@functools.lru_cache(1024)
def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(eq=False)
class Tensor:
    """A view of a buffer. `tensor[i, j]` loads and `tensor[i, j] = x` stores; strides count elements.

    A view is never changed. The class is not frozen only because frozen objects are slow to make.
    """

    builder: Addressing
    buffer: Storage
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: Index = 0
    anchor: tuple[ir.Value, Expr] | None = None
    """The address that `offset` counts from, and its place in the buffer."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def flat(self) -> Tensor:
        return self.reshape(self.size)

    @property
    def values(self) -> np.ndarray | None:
        """Its elements, if they are known at compile time."""
        if self.buffer.data is None or isinstance(self.offset, Expr) or self.anchor:
            return None
        size = self.dtype.itemsize
        return np.ndarray(
            self.shape, self.dtype, self.buffer.data, self.offset * size, [n * size for n in self.strides]
        )

    @property
    def element_address(self) -> Expr:
        """The address of its first element, counted in elements."""
        k = self.builder
        address = k.code.ptrtoint(self._pointer_to(k.number(self.offset, INDEX)), ZERO.type)
        return Expr(k.code, address, INDEX, natural=True) // self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return not self.size or all(extent == 1 or stride == dense for extent, stride, dense in axes)

    def _with(self, **changes: Any) -> Tensor:
        """As `dataclasses.replace`, which is several times slower. A kernel makes dozens of views."""
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **changes)
        return changed

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in order."""
        return self.is_dense and self.size * self.dtype.itemsize == self.buffer.size

    def view(self, change: Callable[[np.ndarray], np.ndarray]) -> Tensor:
        """The view that NumPy would make, as in `x.view(lambda a: a[::-1, 2:].T)`."""
        # The stand-in is never read, so its pages are never mapped.
        before = -sum(
            min(0, (extent - 1) * stride) for extent, stride in zip(self.shape, self.strides, strict=True)
        )
        memory = np.empty(before + self.buffer.size + 1, np.uint8)
        array = np.ndarray(self.shape, np.uint8, memory, before, self.strides)
        changed = change(array)
        if changed.size and not np.may_share_memory(changed, memory):
            raise TypeError("NumPy made a copy, not a view")
        moved = changed.ctypes.data - array.ctypes.data
        return self._with(shape=changed.shape, strides=changed.strides, offset=self.offset + moved)

    def reshape(self, *shape: int) -> Tensor:
        if shape == self.shape:
            return self
        if self.is_dense and min(shape, default=0) >= 0:
            return self._with(shape=shape, strides=dense_strides(shape))
        return self.view(lambda array: array.reshape(shape, copy=False))

    def reshaped(self, *shape: int) -> Tensor | None:
        """As `reshape`, but None where strides cannot describe the result."""
        try:
            return self.reshape(*shape)
        except ValueError:
            return None

    def broadcast_to(self, shape: Sequence[int]) -> Tensor:
        kept = [0 if extent == 1 else stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        return self._with(shape=tuple(shape), strides=(0,) * (len(shape) - self.ndim) + tuple(kept))

    def at(self, *index: Index) -> Tensor:
        """The part at some leading indices."""
        rank = len(index)
        return self._with(shape=self.shape[rank:], strides=self.strides[rank:], offset=self._position(index))

    def part(self, axis: int, start: int, stop: int) -> Tensor:
        """A slice along one axis."""
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        return self._with(shape=shape, offset=self.offset + start * self.strides[axis])

    def moved(self, by: Index) -> Tensor:
        """The view whose first axis starts further on."""
        return self._with(offset=self._position([by]))

    def anchored(self) -> Tensor:
        """The same view with its address worked out here, and not in the loop that follows."""
        return self._with(offset=0, anchor=self._start())

    def or_else(self, condition: Expr, other: Tensor) -> Tensor:
        """This view where the condition holds, or else another that has its strides.

        `checked_memory` tests both against this view's buffer, so the other's buffer must be no larger.
        """
        (address, place), (other_address, other_place) = (each._start() for each in (self, other))
        chosen = self.builder.code.select(condition.value, address, other_address)
        return self._with(offset=0, anchor=(chosen, where(condition, place, other_place)))

    def _start(self) -> tuple[ir.Value, Expr]:
        start = self.builder.number(self.offset, INDEX)
        return self._pointer_to(start), self._in_buffer(start)

    def bits_as(self, dtype: DTypeLike) -> Tensor:
        """The same memory as another type of the same size."""
        return self._with(dtype=np.dtype(dtype))

    def __str__(self) -> str:
        return f"{self.dtype}[{'x'.join(map(str, self.shape))}]"

    def __getitem__(self, index: Any) -> Expr:
        return self.load(index)

    def __setitem__(self, index: Any, value: Operand) -> None:
        self.store(index, value)

    def load(self, index: Any, mask: Expr | None = None, otherwise: Operand = 0) -> Expr:
        """Where `mask` is false, memory is not touched and the result is `otherwise`."""
        k, position = self.builder, self._element(index)
        if mask is not None and mask.lanes == 1:
            result = k.variable(k.number(otherwise, self.dtype).spread(position.lanes))
            with k.when(mask):
                result.value = self._load(position)
            return result.value
        if mask is None:
            return self._load(position)
        return self._gather(position.spread(mask.lanes), mask, otherwise)

    def run(self, index: Sequence[Index], lanes: int) -> Expr:
        """Load neighbours in memory, from an index on."""
        return self._run(self._element(index).first, lanes)

    def pick(self, index: Sequence[Index], offsets: Sequence[int]) -> Expr:
        """Load elements that lie close together, by their offsets in memory from an index."""
        return self._pick(self._element(index), offsets)

    def prefetch(self, position: Expr) -> None:
        """Start to bring an element into the level 2 cache. It may lie outside the buffer."""
        read, level_2, data = (ir.IntType(32)(each) for each in (0, 2, 1))
        address = self._pointer_to(position + self.offset)
        call(self.builder.code, "llvm.prefetch.p0", ir.VoidType(), address, read, level_2, data)

    def store(self, index: Any, value: Operand, mask: Expr | None = None) -> None:
        """Cast the value to the tensor's type and store it, where `mask` is true."""
        k, position = self.builder, self._element(index)
        if mask is not None and mask.lanes == 1:
            with k.when(mask):
                self.store(index, value)
            return
        lanes = position.lanes
        stored, alignment = k.number(value, self.dtype).cast(self._stored).spread(lanes), self._alignment
        if mask is None and (lanes == 1 or position.step == 1):
            k.code.store(stored.value, self._address(position.first, lanes), align=alignment)
            return
        if mask is None and position.step and k.is_scalar:
            for lane in range(lanes):
                address = self._address(position.first + lane * position.step, 1)
                k.code.store(stored.lane(lane).value, address, align=alignment)
            return
        mask = k.number(True, BOOL).spread(lanes) if mask is None else mask
        name = f"llvm.masked.scatter.{mangled(self._stored, lanes)}.v{lanes}p0"
        addresses = self._address(position, 1, mask)
        call(k.code, name, ir.VoidType(), stored.value, addresses, integer(alignment, _INT32), mask.value)

    def store_pieces(self, indices: Sequence[Sequence[Index]], value: Expr) -> None:
        """Cut a vector into equal pieces, and store one at each index."""
        for index, piece in zip(indices, split(value, value.lanes // len(indices)), strict=True):
            Tensor.store(self, index, piece)

    @property
    def _alignment(self) -> int:
        """Where the processor does not mind, callers' arrays may start at any address."""
        return min(self.dtype.itemsize, 4) if self.builder.is_scalar else 1

    @property
    def _stored(self) -> np.dtype:
        return np.dtype(np.uint8) if self.dtype.kind == "b" else self.dtype

    def _position(self, index: Sequence[Index]) -> Index:
        # Numbers are summed apart, since arithmetic on expressions is slow.
        position, number = (self.offset, 0) if isinstance(self.offset, Expr) else (None, self.offset)
        for part, stride in zip(index, self.strides, strict=False):
            if not isinstance(part, Expr):
                number += int(part) * stride
            elif stride:
                term = part.cast(INDEX) if stride == 1 else part.cast(INDEX) * stride
                position = term if position is None else term + position
        if position is None:
            return number
        return position + number if number else position

    def _in_buffer(self, position: Expr) -> Expr:
        return position + self.anchor[1] if self.anchor else position

    def _element(self, index: Any) -> Expr:
        parts = index if isinstance(index, tuple | list) else (index,)
        if len(parts) != self.ndim:
            raise TypeError(f"{len(parts)} indices for a tensor of shape {self.shape}")
        return self.builder.number(self._position(parts), INDEX)

    def _address(self, position: Expr, count: int, mask: Expr | None = None) -> ir.Value:
        """The address of `count` elements, or a vector of addresses of one each."""
        k = self.builder
        if k.checked:
            place = self._in_buffer(position)
            outside = (place < 0) | (place > self.buffer.size // self.dtype.itemsize - count)
            message = f"generated code reached outside a buffer of {self.buffer.size} bytes, at element {{}}"
            k.fail_if(outside if mask is None else outside & mask, message, place)
        return self._pointer_to(position)

    def _pointer_to(self, position: Expr) -> ir.Value:
        code, element, base = self.builder.code, llvm_type(self._stored), position.base
        address = self.anchor[0] if self.anchor else self.builder.pointer(self.buffer)
        if position.lanes > 1:
            return code.moved(address, position.value, element)
        if base is not ZERO:
            address = code.once((id(address), id(base), id(element)), code.moved, address, base, element)
        return code.moved(address, position.displacement, element)

    def _load(self, position: Expr) -> Expr:
        k, lanes, step = self.builder, position.lanes, position.step
        if lanes == 1 or step == 1:
            return self._run(position.first, lanes)
        if k.is_scalar and step:
            vector = self._load_vector(position.first, 1).spread(lanes)
            for lane in range(1, lanes):
                element = self._load_vector(position.first + lane * step, 1).value
                vector = vector.like(k.code.insert_element(vector.value, element, ir.IntType(32)(lane)))
            return vector.cast(self.dtype)
        if not 0 < abs(step) <= _WIDEST_SHUFFLE:
            return self._gather(position, k.number(True, BOOL).spread(lanes), 0)
        return self._pick(position.first, [lane * step for lane in range(lanes)])

    def _run(self, start: Expr, lanes: int) -> Expr:
        if lanes != power_of_two_in(lanes):
            return self._pick(start, range(lanes))
        return self._load_vector(start, lanes).cast(self.dtype)

    def _pick(self, start: Expr, offsets: Sequence[int]) -> Expr:
        low, high = min(offsets), max(offsets) + 1
        # Only powers of two are safe with LLVM, so an odd span takes two loads that overlap.
        size = power_of_two_in(high - low)
        first = self._load_vector(start + low if low else start, size)
        last = self._load_vector(start + (high - size), size) if high - low > size else None
        if size == 1:
            return first.spread(len(offsets)).cast(self.dtype)
        order = (at - low if at - low < size else at - high + 2 * size for at in offsets)
        return first.shuffle(order, last).cast(self.dtype)

    def _load_vector(self, start: Expr, lanes: int) -> Expr:
        code, stored = self.builder.code, self._stored
        loaded = code.load(
            self._address(start, lanes),
            typ=llvm_type(stored, lanes),
            align=self._alignment,
            invariant=self.buffer.data is not None,
        )
        return Expr(code, loaded, stored, lanes)

    def _gather(self, position: Expr, mask: Expr, otherwise: Operand) -> Expr:
        k, lanes = self.builder, position.lanes
        rest = k.number(otherwise, self._stored).spread(lanes).value
        name = f"llvm.masked.gather.{mangled(self._stored, lanes)}.v{lanes}p0"
        addresses, alignment = self._address(position, 1, mask), integer(self._alignment, _INT32)
        loaded = call(k.code, name, rest.type, addresses, alignment, mask.value, rest)
        return Expr(k.code, loaded, self._stored, lanes).cast(self.dtype)


def merge_axes(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Views of equally shaped tensors with as few axes as all their strides allow, and at least one."""
    shape: list[int] = []
    strides: list[tuple[int, ...]] = []
    for axis, extent in enumerate(tensors[0].shape):
        if extent == 1:
            continue
        these = tuple(tensor.strides[axis] for tensor in tensors)
        if strides and strides[-1] == tuple(stride * extent for stride in these):
            extent *= shape.pop()
            strides.pop()
        shape.append(extent)
        strides.append(these)
    return [
        tensor._with(shape=tuple(shape) or (1,), strides=tuple(row[number] for row in strides) or (0,))
        for number, tensor in enumerate(tensors)
    ]
