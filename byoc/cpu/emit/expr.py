"""Typed scalars and vectors in generated code, with Python's operators and NumPy's meaning.

Integers wrap, `//` and `%` round down, and no fast-math flag is ever set. A Python number takes the
type of the expression that it meets, and a scalar is spread over the lanes of a vector.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from byoc.cpu.emit.code import Code, Spelled

BOOL = np.dtype(np.bool_)
INDEX = np.dtype(np.int64)
POINTER = ir.PointerType()
ZERO = ir.IntType(64)(0)
_FIRST_LANE = ir.IntType(32)(0)
_FLOATS = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}


@functools.cache
def llvm_type(dtype: np.dtype, lanes: int = 1) -> ir.Type:
    if lanes > 1:
        return ir.VectorType(llvm_type(dtype), lanes)
    if dtype.kind == "f":
        return _FLOATS[dtype.itemsize]
    return ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)


@functools.cache
def mangled(dtype: np.dtype, lanes: int) -> str:
    """A type as the names of intrinsics spell it."""
    element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else str(llvm_type(dtype))
    return f"v{lanes}{element}" if lanes > 1 else element


@functools.lru_cache(4096)
def integer(value: int, dtype: np.dtype = INDEX) -> ir.Constant:
    return ir.Constant(llvm_type(dtype), value)


@functools.lru_cache(1024)
def integers(values: tuple[int, ...], bits: int = 32) -> ir.Constant:
    return ir.Constant(ir.VectorType(ir.IntType(bits), len(values)), list(values))


@functools.cache
def _poison(dtype: np.dtype, lanes: int) -> ir.Constant:
    return Spelled(llvm_type(dtype, lanes), "poison")


def call(code: Code, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call an intrinsic or a C function by name."""
    return code.call_by_name(name, result, arguments)


def _arithmetic(integer: str, floating: str = "", *, swap: bool = False) -> Callable[[Expr, Operand], Expr]:
    def method(self: Expr, other: Operand) -> Expr:
        left, right = unify(other, self) if swap else unify(self, other)
        emit = getattr(left.code, floating if left.dtype.kind == "f" else integer)
        return left.like(emit(left.value, right.value))

    return method


def _comparison(symbol: str) -> Callable[[Expr, Any], Any]:
    def method(self: Expr, other: Operand) -> Expr:
        left, right = unify(self, other)
        code = left.code
        ordered = code.fcmp_unordered if symbol == "!=" else code.fcmp_ordered
        emit = {"f": ordered, "i": code.icmp_signed}.get(left.dtype.kind) or code.icmp_unsigned
        return Expr(code, emit(symbol, left.value, right.value), BOOL, left.lanes)

    return method


class Expr:
    """A value in generated code: one number, or `lanes` of them.

    An index keeps its constants apart: lane `i` holds `base + displacement + i * step`. With a `step` it is
    a ramp. Sums and constant multiples keep that form, so that a load can tell neighbouring elements
    from scattered ones, and the loads of a tile share one address.
    """

    __slots__ = ("base", "code", "displacement", "dtype", "lanes", "natural", "step")
    __array_ufunc__ = None  # NumPy's scalars then leave `np.float32(2) * x` to us.

    def __init__(
        self, code: Code, base: ir.Value, dtype: np.dtype, lanes: int = 1, natural: bool = False
    ) -> None:
        self.code, self.base, self.dtype, self.lanes = code, base, dtype, lanes
        self.displacement = self.step = 0
        self.natural = natural  # An index known not to be negative, which divides more cheaply.

    def _index(self, base: ir.Value, displacement: int, step: int, lanes: int, natural: object) -> Expr:
        index = Expr(self.code, base, INDEX, lanes if step else 1, bool(natural))
        index.displacement, index.step = (displacement + 2**63) % 2**64 - 2**63 if displacement else 0, step
        return index

    @property
    def value(self) -> ir.Value:
        if self.step:
            offsets = integers(tuple(range(0, self.lanes * self.step, self.step)), 64)
            return self.code.add(self.first.spread(self.lanes).value, offsets)
        if not self.displacement:
            return self.base
        displacement = integer(self.displacement)
        return displacement if self.base is ZERO else self.code.add(self.base, displacement)

    @property
    def first(self) -> Expr:
        """Lane 0."""
        return self.ramp(1) if self.step else self.lane(0)

    def ramp(self, lanes: int) -> Expr:
        """This scalar index and those after it, one in each lane."""
        return self._index(self.base, self.displacement, int(lanes > 1), lanes, self.natural)

    def like(self, value: ir.Value) -> Expr:
        return Expr(self.code, value, self.dtype, self.lanes)

    def __bool__(self) -> bool:
        raise TypeError("an Expr is known only at run time: use where(), KernelBuilder.when(), & and |")

    def _is_index_with(self, other: Operand) -> bool:
        """Whether both are scalar indices or ramps."""
        if self.dtype != INDEX or not (self.step or self.lanes == 1):
            return False
        if isinstance(other, Expr):
            return other.dtype == INDEX and bool(other.step or other.lanes == 1)
        return isinstance(other, (int, np.integer))

    def __add__(self, other: Operand) -> Expr:
        if not self._is_index_with(other):
            return self._add(other)
        if not isinstance(other, Expr):
            displacement = self.displacement + int(other)
            return self._index(self.base, displacement, self.step, self.lanes, self.natural and other >= 0)
        left, right = self.base, other.base
        if left is ZERO or right is ZERO:
            total = right if left is ZERO else left
        else:
            total = self.code.once(("+", id(left), id(right)), self.code.add, left, right)
        displacement, step = self.displacement + other.displacement, self.step + other.step
        return self._index(
            total, displacement, step, max(self.lanes, other.lanes), self.natural and other.natural
        )

    def __mul__(self, other: Operand) -> Expr:
        if isinstance(other, Expr) or not self._is_index_with(other):
            return self._multiply(other)
        factor, product = int(other), self.base
        if factor != 1 and product is not ZERO:
            product = self.code.once(("*", id(product), factor), self.code.mul, product, integer(factor))
        natural = self.natural and factor >= 0
        return self._index(product, self.displacement * factor, self.step * factor, self.lanes, natural)

    def __sub__(self, other: Operand) -> Expr:
        return self + other * -1 if self._is_index_with(other) else self._subtract(other)

    def __rsub__(self, other: Operand) -> Expr:
        return self * -1 + other if self._is_index_with(other) else self._subtract_from(other)

    def __neg__(self) -> Expr:
        return self.like(self.code.fneg(self.value)) if self.dtype.kind == "f" else self * -1

    def __abs__(self) -> Expr:
        if self.dtype.kind == "i":
            name = f"llvm.abs.{mangled(self.dtype, self.lanes)}"
            value = self.value
            return self.like(call(self.code, name, value.type, value, ir.IntType(1)(0)))
        return intrinsic("fabs", self) if self.dtype.kind == "f" else self

    def __invert__(self) -> Expr:
        return self ^ (True if self.dtype == BOOL else -1)

    def __rshift__(self, other: Operand) -> Expr:
        left, right = unify(self, other.cast(self.dtype) if isinstance(other, Expr) else other)
        return left.like(
            (self.code.ashr if self.dtype.kind == "i" else self.code.lshr)(left.value, right.value)
        )

    def __floordiv__(self, other: Operand) -> Expr:
        if not isinstance(other, Expr) and other == 1 and self.dtype.kind != "f":
            return self
        left, right = unify(self, other)
        if left.dtype.kind == "f":
            return floor(left / right)
        natural = self.natural and (other.natural if isinstance(other, Expr) else bool(other > 0))
        if natural or left.dtype.kind == "u":
            return Expr(self.code, self.code.udiv(left.value, right.value), left.dtype, left.lanes, natural)
        quotient = divide_toward_zero(left, right)
        return quotient - ((quotient * right != left) & ((left ^ right) < 0)).cast(left.dtype)

    def __mod__(self, other: Operand) -> Expr:
        if isinstance(other, int) and other == 1 and self.dtype == INDEX:
            return constant(self.code, 0, INDEX)
        quotient = self // other
        remainder = self - quotient * other
        remainder.natural = quotient.natural
        return remainder

    __radd__, __rmul__ = __add__, __mul__
    _add, _multiply = _arithmetic("add", "fadd"), _arithmetic("mul", "fmul")
    _subtract, _subtract_from = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", swap=True)
    __lshift__, __rlshift__ = _arithmetic("shl"), _arithmetic("shl", swap=True)
    __and__ = __rand__ = _arithmetic("and_")
    __or__ = __ror__ = _arithmetic("or_")
    __xor__ = __rxor__ = _arithmetic("xor")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")

    def cast(self, dtype: DTypeLike) -> Expr:
        """As C converts: integers wrap, floats lose their fraction. Clamp a float that may not fit."""
        if dtype is self.dtype:
            return self
        source, target, code = self.dtype, np.dtype(dtype), self.code
        if source == target:
            return self
        if target == BOOL:
            return self != 0
        if source.kind == "f" and target.kind == "f":
            emit = code.fpext if target.itemsize > source.itemsize else code.fptrunc
        elif source.kind == "f":
            emit = code.fptosi if target.kind == "i" else code.fptoui
        elif target.kind == "f":
            emit = code.sitofp if source.kind == "i" else code.uitofp
        elif target.itemsize > source.itemsize or source == BOOL:
            emit = code.sext if source.kind == "i" else code.zext
        else:
            emit = code.trunc if target.itemsize < source.itemsize else code.bitcast
        return Expr(code, emit(self.value, llvm_type(target, self.lanes)), target, self.lanes)

    def bits_as(self, dtype: DTypeLike) -> Expr:
        """The same bits as another type, in as many lanes as they fill."""
        target = np.dtype(dtype)
        lanes = self.lanes * self.dtype.itemsize // target.itemsize
        return Expr(self.code, self.code.bitcast(self.value, llvm_type(target, lanes)), target, lanes)

    def spread(self, lanes: int) -> Expr:
        """A scalar in every lane."""
        if self.lanes == lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"a vector of {self.lanes} lanes meets one of {lanes}")
        vector, value = llvm_type(self.dtype, lanes), self.value
        if isinstance(value, ir.Constant):
            return Expr(self.code, Spelled(vector, f"splat ({value})"), self.dtype, lanes)
        empty = _poison(self.dtype, lanes)
        single = self.code.insert_element(empty, value, _FIRST_LANE)
        everywhere = self.code.shuffle(vector, single, empty, integers((0,) * lanes))
        return Expr(self.code, everywhere, self.dtype, lanes)

    def opaque(self) -> Expr:
        """The same vector, in a register that LLVM cannot see into. For x86-64."""
        return self.like(self.code.opaque(self.value))

    def lane(self, index: int) -> Expr:
        if self.lanes == 1:
            return self
        return Expr(self.code, self.code.extract_element(self.value, ir.IntType(32)(index)), self.dtype)

    def shuffle(self, order: Iterable[int], other: Expr | None = None) -> Expr:
        """The given lanes of this vector followed by `other`."""
        picks = tuple(order)
        if len(picks) == self.lanes and picks == tuple(range(self.lanes)):
            return self
        if len(picks) == 1:
            lane = picks[0]
            return self.lane(lane) if other is None or lane < self.lanes else other.lane(lane - self.lanes)
        value = self.value
        second = _poison(self.dtype, self.lanes) if other is None else other.value
        shuffled = self.code.shuffle(llvm_type(self.dtype, len(picks)), value, second, integers(picks))
        return Expr(self.code, shuffled, self.dtype, len(picks))

    def repeat(self, times: int) -> Expr:
        """The whole vector so many times over. A scalar stays as it is."""
        return self.shuffle(list(range(self.lanes)) * times) if self.lanes > 1 else self

    def fold(self, combine: Callable[[Expr, Expr], Expr]) -> Expr:
        """Combine a power of two of lanes into one scalar."""
        if self.lanes == 1:
            return self
        half = self.lanes // 2
        return combine(self.shuffle(range(half)), self.shuffle(range(half, self.lanes))).fold(combine)


Operand = Expr | int | float | np.number | np.bool_
Index = Expr | int


def constant(code: Code, number: Any, dtype: DTypeLike) -> Expr:
    dtype = np.dtype(dtype)
    if dtype == INDEX:
        index = Expr(code, ZERO, INDEX, natural=bool(number >= 0))
        index.displacement = int(number)
        return index
    if dtype.kind == "f":
        return Expr(code, ir.Constant(llvm_type(dtype), float(dtype.type(number))), dtype)
    return Expr(code, integer(int(number), dtype), dtype)


def varying(number: int, like: Expr, dtype: DTypeLike | None = None) -> Operand:
    """An integer that differs from layer to layer, such as a zero point, with the lanes of `like`.

    It is passed to the step and not written into its code, so layers of one shape can share a function.
    A `dtype` narrower than that of `like` tells LLVM that the number is small.
    """
    code, dtype = like.code, np.dtype(dtype or like.dtype)
    if code.pass_in is None or dtype.kind not in "iu" or not number:
        return number
    return Expr(code, code.pass_in(int(number), dtype, like.lanes), dtype, like.lanes)


def unify(*operands: Operand) -> list[Expr]:
    """Bring operands to one type and one number of lanes."""
    exprs = [operand for operand in operands if isinstance(operand, Expr)]
    code, dtype, lanes = exprs[0].code, exprs[0].dtype, exprs[0].lanes
    is_ready = len(exprs) == len(operands)
    for expr in exprs[1:]:
        if expr.dtype is not dtype or expr.lanes != lanes:
            dtype, lanes, is_ready = np.promote_types(dtype, expr.dtype), max(lanes, expr.lanes), False
    if is_ready:
        return exprs
    if dtype.kind != "f" and any(isinstance(operand, float | np.floating) for operand in operands):
        raise TypeError(f"a float meets {dtype}: cast first")
    return [
        (operand.cast(dtype) if isinstance(operand, Expr) else constant(code, operand, dtype)).spread(lanes)
        for operand in operands
    ]


def intrinsic(name: str, *operands: Operand) -> Expr:
    """An LLVM intrinsic whose operands and result have one type."""
    exprs = unify(*operands)
    first = exprs[0]
    full_name = f"llvm.{name}.{mangled(first.dtype, first.lanes)}"
    return first.like(
        call(first.code, full_name, llvm_type(first.dtype, first.lanes), *(e.value for e in exprs))
    )


def invoke(name: str, dtype: np.dtype, lanes: int, *operands: Expr) -> Expr:
    """A processor's own intrinsic, by its full name and the type of its result."""
    code = operands[0].code
    return Expr(
        code, call(code, name, llvm_type(dtype, lanes), *(each.value for each in operands)), dtype, lanes
    )


def where(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    """Both sides are evaluated, so guard a load with `Tensor.load(mask=...)`."""
    if not isinstance(chosen, Expr) and not isinstance(otherwise, Expr):
        floating = isinstance(chosen, float | np.floating) or isinstance(otherwise, float | np.floating)
        chosen = constant(condition.code, chosen, np.float32 if floating else INDEX)
    left, right = unify(chosen, otherwise)
    if condition.lanes > 1:
        left, right = left.spread(condition.lanes), right.spread(condition.lanes)
    return left.like(left.code.select(condition.value, left.value, right.value))


def _extreme(name: str, beats: Callable[[Expr, Expr], Expr], first: Operand, second: Operand) -> Expr:
    left, right = unify(first, second) if isinstance(first, Expr) else unify(second, first)
    if left.dtype.kind != "f":
        result = intrinsic(("s" if left.dtype.kind == "i" else "u") + name, left, right)
        naturals = [x.natural if isinstance(x, Expr) else x >= 0 for x in (first, second)]
        result.natural = left.dtype == INDEX and (any(naturals) if name == "max" else all(naturals))
        return result
    result = where(beats(right, left), right, left)
    both_may_be_nan = isinstance(first, Expr) and isinstance(second, Expr)
    return where(right != right, right, result) if both_may_be_nan else result


def minimum(first: Operand, second: Operand) -> Expr:
    """NaN wins, as in NumPy."""
    return _extreme("min", Expr.__lt__, first, second)


def maximum(first: Operand, second: Operand) -> Expr:
    """NaN wins, as in NumPy."""
    return _extreme("max", Expr.__gt__, first, second)


def clamp(x: Expr, low: Operand, high: Operand) -> Expr:
    return minimum(maximum(x, low), high)


def floor(x: Expr) -> Expr:
    return intrinsic("floor", x)


def divide_toward_zero(dividend: Operand, divisor: Operand) -> Expr:
    """C's division of signed integers. As with `//`, the caller rules out a divisor of 0."""
    left, right = unify(dividend, divisor)
    return left.like(left.code.sdiv(left.value, right.value))


def join(parts: Sequence[Expr]) -> Expr:
    """One vector from a power of two of equal ones."""
    if len(parts) == 1:
        return parts[0]
    low, high = join(parts[: len(parts) // 2]), join(parts[len(parts) // 2 :])
    return low.shuffle(range(2 * low.lanes), high)


def interleave(parts: Sequence[Expr]) -> Expr:
    """Lane 0 of each of some equal vectors, then lane 1 of each, and so on. They are a power of two."""
    if len(parts) == 1:
        return parts[0]
    # Neighbours are paired first, and then move together as lanes of twice the size.
    lanes, dtype = parts[0].lanes, parts[0].dtype
    order = [lane + side * lanes for lane in range(lanes) for side in (0, 1)]
    pairs = [first.shuffle(order, second) for first, second in zip(parts[::2], parts[1::2], strict=True)]
    return interleave([pair.bits_as(f"u{2 * dtype.itemsize}") for pair in pairs]).bits_as(dtype)


def split(vector: Expr, lanes: int) -> list[Expr]:
    return [vector.shuffle(range(start, start + lanes)) for start in range(0, vector.lanes, lanes)]


def deal(vector: Expr, count: int) -> list[Expr]:
    """The reverse of `interleave`: the lanes, dealt out in turn to `count` vectors."""
    return [vector.shuffle(range(first, vector.lanes, count)) for first in range(count)]
