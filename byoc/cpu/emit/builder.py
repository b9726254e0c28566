"""The kernel builder: what a lowering writes its loops with. docs/cpu-kernels.md shows how."""

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import ArrayLike, DTypeLike

from byoc.cpu import image
from byoc.cpu.emit.expr import (
    BOOL,
    INDEX,
    POINTER,
    Expr,
    Index,
    Operand,
    call,
    clamp,
    constant,
    llvm_type,
    minimum,
    varying,
    where,
)
from byoc.cpu.emit.schedule import Preferences, Schedule, Tunable
from byoc.cpu.emit.tensor import Addressing, Storage, Tensor, dense_strides, merge_axes, power_of_two_in
from byoc.cpu.machine import Machine
from byoc.ir import Array, Value

_STATUS, _WORD, _BYTE = ir.IntType(32), ir.IntType(64), ir.IntType(8)
STEP = ir.FunctionType(_STATUS, [POINTER, POINTER, POINTER, _WORD, _WORD])
"""status = step(frame, arguments, scratch, first task, last task + 1); `byoc.cpu.image` has the layouts."""

_TOWARD_ZERO = 0x7F80  # For x86's MXCSR: that rounding, with every exception masked.
_ENOUGH_TASKS = 32
_LONG_ROW, _LARGE = 32, 1 << 18  # In vectors, and in elements.
_LARGEST_SHARED_CONSTANT = 1 << 16


@dataclass
class GeneratedStep:
    """One generated function, and the buffers that it runs on."""

    layer: str
    source: str = ""
    """The function, called `step`."""
    buffers: dict[Storage, None] = field(default_factory=dict)
    arguments: list[Storage | int] = field(default_factory=list)
    """Each takes two words: a buffer's slot and offset, or a number and a zero."""
    messages: list[str] = field(default_factory=list)
    tasks: int = 1
    work: int = 0
    scratch_bytes: int = 0


def unravel(position: Expr, extents: Sequence[int]) -> list[Expr]:
    """The indices of a position in row-major order."""
    indices: list[Expr] = []
    for axis in reversed(range(len(extents))):
        if math.prod(extents[:axis]) == 1:
            return [*[constant(position.code, 0, INDEX)] * axis, position, *indices]
        indices.insert(0, position % extents[axis])
        position //= extents[axis]
    return indices


class KernelBuilder(Addressing):
    """Turns a region's nodes into steps. Tensors outlive a step; expressions and variables do not."""

    def __init__(self, machine: Machine, checked: bool = False, schedules: Preferences | None = None) -> None:
        self.machine, self.checked = machine, checked
        self.is_scalar = machine.isa.is_scalar
        self.address_dtype = np.dtype(np.int32) if self.is_scalar else INDEX
        self.schedules = schedules or {}
        self.workloads: dict[str, Tunable] = {}
        self.steps: list[GeneratedStep] = []
        self.declarations: dict[str, str] = {}
        self._constants: dict[bytes, Storage] = {}
        self._sources: dict[str, str] = {}  # So that steps with equal code hold one copy of it.
        self._in_parallel = False
        self.may_round_toward_zero = False
        """Whether the nodes that are being lowered allow `round_toward_zero`."""
        self.bounds: dict[Value, tuple[Array | int, Array | int]] = {}
        """The least and the greatest that a value, or each of its channels, can be. Few values have any."""
        self._begin("")

    def _begin(self, layer: str) -> None:
        self._step = GeneratedStep(layer)
        self._pointers: dict[Storage, ir.Value] = {}
        self._worked_out: dict[Hashable, Any] = {}
        self._callers_mode: ir.Value | None = None
        self.open(ir.Function(ir.Module(), STEP, "step"), self.declarations)
        if not self.is_scalar:  # There a constant is part of an instruction, and saves a register.
            self.code.pass_in = functools.cache(self._pass_in)

    def once(self, key: Hashable, work_out: Callable[[], Any]) -> Any:
        """A result that takes long to find and holds no code, so that all of a step's stores can share it."""
        if key not in self._worked_out:
            self._worked_out[key] = work_out()
        return self._worked_out[key]

    def round_toward_zero(self) -> None:
        """On x86-64, make this step's floats round toward zero, keep subnormals and never trap."""
        if self._callers_mode is None:
            code = self.prologue
            self._callers_mode, own = code.alloca(_STATUS), code.alloca(_STATUS)
            call(code, "llvm.x86.sse.stmxcsr", ir.VoidType(), self._callers_mode)
            code.store(_STATUS(_TOWARD_ZERO), own)
            call(code, "llvm.x86.sse.ldmxcsr", ir.VoidType(), own)

    def _restore_rounding(self) -> None:
        """Put the caller's mode back before every return, also those of `fail_if`."""
        for block in self.function.blocks:
            if isinstance(block.terminator, ir.Ret):
                self.code.position_before(block.terminator)
                call(self.code, "llvm.x86.sse.ldmxcsr", ir.VoidType(), self._callers_mode)

    def end_step(self, next_layer: str | None = None) -> None:
        if work := self.work:
            self._step.work = work
            self.close(_STATUS(0))
            if self._callers_mode is not None:
                self._restore_rounding()
            source = self.code.take_text()
            self._step.source = self._sources.setdefault(source, source)
            for declared in self.function.module.functions[1:]:
                self.declarations.setdefault(declared.name, str(declared))
            self.steps.append(self._step)
            self._begin(self._step.layer)
        if next_layer is not None:
            self._step.layer = next_layer

    def schedule(self, description: str, candidates: Sequence[Schedule]) -> Schedule:
        """The first candidate, unless tuning found another of them faster."""
        # Layers of one shape differ in speed when their weights suit different steps.
        name = f"{description} {candidates[0].dot}"
        self.workloads.setdefault(name, Tunable([], candidates)).layers.append(self._step.layer)
        return next((each for each in self.schedules.get(name, ()) if each in candidates), candidates[0])

    # Memory

    def pointer(self, buffer: Storage) -> ir.Value:
        if buffer not in self._pointers:
            code, step = self.prologue, self._step
            frame, _, scratch = self.function.args[:3]
            if buffer.per_thread:
                base, offset = scratch, step.scratch_bytes
                step.scratch_bytes += image.aligned(buffer.size)
            else:
                slot, offset = self._next_argument(0, _WORD), self._next_argument(1, _WORD)
                base = code.load(code.moved(frame, slot, _WORD), typ=POINTER)
                step.buffers[buffer] = None
                step.arguments.append(buffer)
            self._pointers[buffer] = code.moved(base, offset, _BYTE)
        return self._pointers[buffer]

    def _pass_in(self, number: int, dtype: np.dtype, lanes: int) -> ir.Value:
        loaded = self._next_argument(0, llvm_type(dtype))
        self._step.arguments.append(number)
        return Expr(self.prologue, loaded, dtype).spread(lanes).value

    def _next_argument(self, word: int, kind: ir.Type) -> ir.Value:
        """Load one of the two words of the argument that is about to be added."""
        code, index = self.prologue, 2 * len(self._step.arguments) + word
        return code.load(code.moved(self.function.args[1], index, _WORD), typ=kind)

    def scratch(self, shape: Sequence[int], dtype: DTypeLike, *, per_thread: bool = False) -> Tensor:
        """Uninitialized memory. Inside `parallel` or `compute` it is always the thread's own."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        buffer = Storage(size, per_thread=per_thread or self._in_parallel)
        return Tensor(self, buffer, np.dtype(dtype), tuple(shape), dense_strides(tuple(shape)))

    def constant(self, data: ArrayLike) -> Tensor:
        """An array that is kept with the code, if the code reads it."""
        array = np.asarray(data, order="C")
        buffer = Storage(array.nbytes, array)
        if array.nbytes <= _LARGEST_SHARED_CONSTANT:
            buffer = self._constants.setdefault(array.tobytes(), buffer)
        return Tensor(self, buffer, array.dtype, array.shape, dense_strides(array.shape))

    # Loops

    def lanes(self, dtype: DTypeLike) -> int:
        """How many elements of a type a loop does best to take at once."""
        return self.machine.isa.vector_bytes // min(np.dtype(dtype).itemsize, 2)

    @contextmanager
    def parallel(self, extents: Sequence[int]) -> Iterator[Sequence[Expr]]:
        """Loops whose iterations are independent. Threads share them unless code came before in the step."""
        if self.work or self._in_parallel or not math.prod(extents):
            with self.loops(extents) as indices:
                yield indices
            return
        if self.is_scalar:
            # One thread runs it all, so nested loops save the division that tells tasks apart.
            with self.tasks(1), self.loops(extents) as indices:
                yield indices
            return
        count = math.prod(extents)
        with self.tasks(count) as own, self.loop(*own, usual=count, never_empty=True) as task:
            yield unravel(task, extents)

    @contextmanager
    def tasks(self, count: int) -> Iterator[list[Expr]]:
        """A step of its own, whose tasks the threads share. Gives the bounds of a thread's range of them."""
        self.end_step()
        self._step.tasks, self._in_parallel = count, True
        yield [Expr(self.code, bound, INDEX, natural=True) for bound in self.function.args[3:]]
        self._in_parallel = False
        self.end_step()

    @contextmanager
    def vectors(self, extent: int, lanes: int) -> Iterator[Expr]:
        """Cover `range(extent)` with ramps. The last may overlap the one before, so never accumulate here."""
        lanes = power_of_two_in(min(lanes, extent))
        with self.loop(-(-extent // lanes)) as block:
            yield self.block_start(block, lanes, extent).ramp(lanes)

    @staticmethod
    def block_start(block: Expr, size: int, extent: int) -> Expr:
        """Where a block starts, when the last one moves back to end with the extent."""
        if size == extent:
            return constant(block.code, 0, INDEX)
        if extent % size == 0:
            return block * size
        code = block.code
        start = Expr(code, code.as_address((block * size).value), code.address_dtype)
        start = minimum(start, extent - size).cast(INDEX)
        start.natural = block.natural and extent >= size
        return start

    def compute(self, out: Tensor, element: Callable[..., Operand], lanes: int | None = None) -> None:
        """`out[i, j, ...] = element(i, j, ...)`, on vectors along the last axis that is longer than 1.

        An element may be computed twice, so `element` must not read `out`. `lanes=1` makes it scalar.
        """
        if not out.size:
            return
        axis = max((axis for axis, extent in enumerate(out.shape) if extent > 1), default=0)
        extents = list(out.shape) or [1]
        extent = extents[axis]
        lanes = power_of_two_in(min(lanes or self.lanes(out.dtype), extent))
        # NumPy aligns arrays to 16 bytes only. Long rows move their stores back, to straddle no cache line.
        realigns = extent >= _LONG_ROW * lanes > _LONG_ROW and out.strides[axis] == 1 and out.size >= _LARGE
        realigns &= not self.is_scalar
        extents[axis] = -(-extent // lanes) + realigns
        shared = 1
        while shared < len(extents) and math.prod(extents[:shared]) < _ENOUGH_TASKS:
            shared += 1
        # Tasks are told apart by division, which would be dear in the innermost loop.
        shared = max(1, min(shared, axis))
        with self.parallel(extents[:shared]) as outer, self.loops(extents[shared:]) as inner:
            index = [*outer, *inner]
            if realigns:
                start = index[axis] * lanes - (out.at(*index[:axis]).element_address & (lanes - 1))
                index[axis] = clamp(start, 0, extent - lanes).ramp(lanes)
            else:
                index[axis] = self.block_start(index[axis], lanes, extent).ramp(lanes)
            del index[out.ndim :]
            out[index] = element(*index)

    def copy(self, destination: Tensor, source: Tensor | Operand) -> None:
        """Copy, broadcast and cast between any two views, or fill one with a scalar."""
        if isinstance(source, Tensor):
            into, merged = merge_axes([destination, source.broadcast_to(destination.shape)])
            self.compute(into, lambda *index: merged[index])
        elif isinstance(source, int):
            into = merge_axes([destination])[0]
            self.compute(into, lambda *index: varying(source, index[-1], into.dtype))
        else:
            self.compute(merge_axes([destination])[0], lambda *_: source)

    def reduce_vectors(
        self,
        extent: int,
        term: Callable[[Expr], Expr],
        combine: Callable[[Expr, Expr], Expr] = Expr.__add__,
        identity: Operand = 0,
        lanes: int | None = None,
    ) -> Expr:
        """Combine `term(i)` over `range(extent)` into a scalar, on vectors and so in any order."""
        lanes = power_of_two_in(min(lanes or self.machine.isa.vector_bytes, extent))
        whole, left_over = divmod(extent, lanes)
        total = self.reduce([whole], lambda block: term((block * lanes).ramp(lanes)), combine, identity)
        if left_over:
            last = self.number(extent - lanes, INDEX).ramp(lanes)
            total = combine(total, where(last >= whole * lanes, term(last), identity))
        return total.fold(combine)

    def fail_if(self, condition: Expr, message: str, detail: Index = 0) -> None:
        """End the run if any lane is true. That lane of `detail` replaces `{}` in the message."""
        messages = self._step.messages
        if message not in messages:
            messages.append(message)
        lanes = condition.lanes
        failed = condition.value
        if lanes > 1:
            failed = self.code.icmp_unsigned(
                "!=", self.code.bitcast(failed, ir.IntType(lanes)), ir.IntType(lanes)(0)
            )
        with self.when(Expr(self.code, failed, BOOL)):
            shown = self.number(detail, INDEX).cast(INDEX)
            if shown.lanes > 1:
                name = f"llvm.vector.reduce.smax.v{shown.lanes}i64"
                shown = Expr(
                    self.code, call(self.code, name, _WORD, where(condition, shown, -(2**63)).value), INDEX
                )
            self.code.store(shown.value, self.code.moved(self.function.args[0], image.DETAIL, _WORD))
            self.code.ret(_STATUS(messages.index(message) + 1))
