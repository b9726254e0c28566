"""Control flow in one generated function: variables, loops and conditions."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from byoc.cpu.emit.code import Code
from byoc.cpu.emit.expr import INDEX, Expr, Index, Operand, constant, llvm_type


class Variable:
    """A scalar or vector whose `value` can be set again, inside loops and conditions."""

    def __init__(self, routine: "Routine", dtype: np.dtype, lanes: int) -> None:
        self._routine, self.dtype, self.lanes = routine, dtype, lanes
        self._type = llvm_type(dtype, lanes)
        self._slot = routine.prologue.alloca(self._type)

    @property
    def value(self) -> Expr:
        code = self._routine.code
        return Expr(code, code.load(self._slot, typ=self._type), self.dtype, self.lanes)

    @value.setter
    def value(self, value: Operand) -> None:
        expr = self._routine.number(value, self.dtype).cast(self.dtype).spread(self.lanes)
        self._routine.code.store(expr.value, self._slot)


class Routine:
    """Writes one function."""

    address_dtype: np.dtype = INDEX

    def open(self, function: ir.Function, declared: Container[str] = ()) -> None:
        self.function = function
        self.prologue = Code(function.append_basic_block(), self.address_dtype, declared)
        self.code = Code(function.append_basic_block(), self.address_dtype, declared)
        self._repeated = 0

    def close(self, result: ir.Value) -> None:
        self.prologue.branch(self.function.blocks[1])
        self.code.ret(result)

    @property
    def work(self) -> int:
        """About how many instructions the code so far executes."""
        return self._repeated + sum(len(block.instructions) for block in self.function.blocks)

    def number(self, value: Operand, dtype: DTypeLike) -> Expr:
        """A Python number as an expression of this type. An expression stays as it is."""
        return value if isinstance(value, Expr) else constant(self.code, value, dtype)

    def variable(self, initial: Operand, dtype: DTypeLike = INDEX) -> Variable:
        """It has the type and lanes of an `initial` expression, or else is a scalar of `dtype`."""
        expr = self.number(initial, dtype)
        variable = Variable(self, expr.dtype, expr.lanes)
        variable.value = expr
        return variable

    def when(self, condition: Expr) -> AbstractContextManager[Any]:
        return self.code.if_then(condition.value)

    def branches(self, condition: Expr) -> AbstractContextManager[Any]:
        """`with k.branches(c) as (then, otherwise):`, and inside that `with then:` and `with otherwise:`."""
        return self.code.if_else(condition.value)

    @contextmanager
    def loop(
        self, start: Index, stop: Index | None = None, *, usual: int = 4, never_empty: bool = False
    ) -> Iterator[Expr]:
        """Count as `range` does. Where the bounds are not known, `usual` is the likely count."""
        if stop is None:
            start, stop = 0, start
        code, first = self.code, self.number(start, INDEX).cast(INDEX)
        if not isinstance(start, Expr) and not isinstance(stop, Expr) and stop > start:
            usual, never_empty = stop - start, True
            if usual == 1:
                yield first
                return
        end, work_before = self.number(stop, INDEX).cast(INDEX), self.work
        low, high = code.as_address(first.value), code.as_address(end.value)
        before, body, after = code.block, code.append_basic_block(), code.append_basic_block()
        if not never_empty:
            code.cbranch((first < end).value, body, after)
        else:
            code.branch(body)
        code.position_at_end(body)
        counter = code.counter(low, before)
        index = Expr(code, counter, self.address_dtype).cast(INDEX)
        index.natural = first.natural
        yield index
        code.cbranch(code.icmp_signed("!=", code.count_on(counter, body), high), body, after)
        code.position_at_end(after)
        self._repeated += (self.work - work_before) * (usual - 1)

    @contextmanager
    def rarely(self, one_in: int) -> Iterator[None]:
        """Tell `work` that some code runs only once in so many times."""
        before = self.work
        yield
        self._repeated -= (self.work - before) * (one_in - 1) // one_in

    @contextmanager
    def loops(self, extents: Sequence[Index], *, usual: int = 4) -> Iterator[tuple[Expr, ...]]:
        """A nest of loops, the first outermost."""
        if not extents:
            yield ()
            return
        with self.loop(extents[0], usual=usual) as outer, self.loops(extents[1:], usual=usual) as inner:
            yield (outer, *inner)

    @contextmanager
    def while_(self, condition: Callable[[], Expr], *, usual: int = 1) -> Iterator[None]:
        code, work_before = self.code, self.work
        head = code.append_basic_block()
        code.branch(head)
        code.position_at_end(head)
        with self.when(condition()):
            yield
            code.branch(head)
        self._repeated += (self.work - work_before) * (usual - 1)

    def reduce(
        self,
        extents: Sequence[Index],
        term: Callable[..., Expr],
        combine: Callable[[Expr, Expr], Expr] = Expr.__add__,
        initial: Operand = 0,
        usual: int = 4,
    ) -> Expr:
        """Combine `term(i, j, ...)` over a nest of loops, in order, lane by lane. By default, a sum."""
        code = self.code
        start = code.append_basic_block()
        before = code.block
        code.position_at_end(start)
        with self.loops(extents, usual=usual) as indices:
            value = term(*indices)
            total = Variable(self, value.dtype, value.lanes)
            total.value = combine(total.value, value)
        # Only now is the type known that the total starts in.
        with code.goto_block(before):
            total.value = initial
            code.branch(start)
        return total.value
