"""Functions of one element of each operand."""

import math
import operator
from collections.abc import Callable

import numpy as np

from byoc import ops
from byoc.cpu.emit import mathlib
from byoc.cpu.emit.expr import Expr, floor, maximum, minimum, where
from byoc.cpu.emit.registry import Site, elementwise
from byoc.ir import Node, Operator, float16, float32, float64
from byoc.ops.rules import limits

_QUOTIENT_BITS = 277  # Of the greatest float32 over the least.
_DIGIT_BITS = 28  # A number of this many bits times a float32 is exact in float64.

_DIRECT: dict[Operator, Callable[..., Expr]] = {
    ops.absolute: abs,
    ops.equal: operator.eq,
    ops.exp: mathlib.exp,
    ops.floor: floor,
    ops.less: operator.lt,
    ops.less_equal: operator.le,
    ops.log: mathlib.log,
    ops.maximum: maximum,
    ops.minimum: minimum,
    ops.multiply: operator.mul,
    ops.negate: operator.neg,
    ops.round: mathlib.round_away,
    ops.sigmoid: mathlib.sigmoid,
    ops.sqrt: mathlib.sqrt,
    ops.subtract: operator.sub,
    ops.tanh: mathlib.tanh,
    ops.where: where,
}

_CHEAP_POWERS: dict[float, Callable[[Expr], Expr]] = {
    -1: lambda x: 1.0 / x,
    0.5: mathlib.sqrt,
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
}


@elementwise(*_DIRECT)
def direct(at: Site, node: Node, *operands: Expr) -> Expr:
    return _DIRECT[node.op](*operands)


@elementwise(ops.floor_divide)
def floor_divide(at: Site, node: Node, left: Expr, right: Expr) -> Expr:
    if left.dtype.kind == "f":
        return floor(left / right)
    # Processors trap on a divisor of 0, and on the least integer over -1.
    is_special = (right == 0) | (right == -1) if left.dtype.kind == "i" else right == 0
    return where(is_special, left * right, left // where(is_special, 1, right))


@elementwise(ops.floor_divide_in_float64)
def floor_divide_in_float64(at: Site, node: Node, left: Expr, right: Expr) -> Expr:
    return floor(left.cast(float64) / right.cast(float64))


@elementwise(ops.remainder)
def remainder(at: Site, node: Node, left: Expr, right: Expr) -> Expr:
    """Long division in float64, which is exact. LLVM's own remainder would call the C library."""
    rest, unit = abs(left).cast(float64), abs(right).cast(float64)
    for bits in reversed(range(0, _QUOTIENT_BITS, _DIGIT_BITS)):
        divisor = unit * 2.0**bits
        rest -= floor(rest / divisor) * divisor
    rest = mathlib.copysign(where(abs(left) < abs(right), left, rest.cast(float32)), left)
    moved = where((rest < 0.0) != (right < 0.0), rest + right, rest)
    return where(rest == 0.0, mathlib.copysign(rest, right), moved)


@elementwise(ops.power)
def power(at: Site, node: Node, base: Expr, exponent: Expr) -> Expr:
    fixed = node.inputs[1].data
    if fixed is not None and fixed.ndim == 0 and float(fixed) in _CHEAP_POWERS:
        return _CHEAP_POWERS[float(fixed)](base)
    size = abs(base)
    is_one = (exponent == 0.0) | (base == 1.0) | ((base == -1.0) & (abs(exponent) == math.inf))
    magnitude = mathlib.exp(exponent * mathlib.log(size))
    is_whole = floor(exponent) == exponent
    is_odd = is_whole & (floor(exponent * 0.5) != exponent * 0.5)
    signed = where(is_odd, mathlib.copysign(magnitude, base), magnitude)
    return where(is_one, 1.0, where((base < 0.0) & (size < math.inf) & ~is_whole, math.nan, signed))


@elementwise(ops.cast)
def cast(at: Site, node: Node, x: Expr) -> Expr:
    dtype = node.output.dtype
    # Processors convert float16 to and from float32 only.
    x = x.cast(float32) if float16 in (x.dtype, dtype) else x
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.cast(dtype)
    low, high = limits(dtype)
    fits = (x >= float(low)) & (x < float(high + 1))
    beyond = where(x > 0.0, at.k.number(high, dtype), where(x < 0.0, at.k.number(low, dtype), np.int8(0)))
    return where(fits, where(fits, x, 0.0).cast(dtype), beyond)
