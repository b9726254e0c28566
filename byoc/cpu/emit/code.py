"""llvmlite's instruction builder, made quick for the instructions that a kernel has by the hundred.

llvmlite keeps each instruction as several objects that point at each other, and prints them later. Making,
printing and collecting those took two thirds of the time to generate a model's code. Here such an
instruction goes into its block as its line of text. LLVM checks its types when it parses the module.
"""

from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

_ADDRESS, _BIT = ir.PointerType(), ir.IntType(1)
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


class Spelled(ir.Constant):
    """A constant in one of LLVM's short forms, which llvmlite would write out lane by lane."""

    def __init__(self, kind: ir.Type, text: str) -> None:
        self.type, self.constant = kind, text

    def get_reference(self) -> str:
        return self.constant


class _Result(ir.Value):
    """What an instruction gives. It does not point back at its block, so it is freed once it is unused."""

    def __init__(self, kind: ir.Type, name: str, opname: str, operands: Sequence[ir.Value]) -> None:
        self.type, self.name, self.opname, self.operands = kind, name, opname, operands

    def get_reference(self) -> str:
        return self.name


def _typed(value: ir.Value) -> str:
    return f"{value.type!s} {value.get_reference()}"


def _binary(opname: str) -> Callable[["Code", ir.Value, ir.Value], ir.Value]:
    def write(self: "Code", left: ir.Value, right: ir.Value) -> ir.Value:
        return self._write(left.type, opname, f"{_typed(left)}, {right.get_reference()}", (left, right))

    return write


def _conversion(opname: str) -> Callable[["Code", ir.Value, ir.Type], ir.Value]:
    def write(self: "Code", value: ir.Value, kind: ir.Type) -> ir.Value:
        source, target = str(value.type), str(kind)
        if source == target:
            return value
        return self._write(kind, opname, f"{source} {value.get_reference()} to {target}", (value,))

    return write


def _comparison(sign: str) -> Callable[["Code", str, ir.Value, ir.Value], ir.Value]:
    conditions = {"==": "eq", "!=": "ne"} | {symbol: sign + name for symbol, name in _COMPARISONS.items()}

    def write(self: "Code", symbol: str, left: ir.Value, right: ir.Value) -> ir.Value:
        text = f"{conditions[symbol]} {_typed(left)}, {right.get_reference()}"
        return self._write(_in_each_lane(_BIT, left), "icmp", text)

    return write


def _in_each_lane(kind: ir.Type, like: ir.Value) -> ir.Type:
    return ir.VectorType(kind, like.type.count) if isinstance(like.type, ir.VectorType) else kind


class Code(ir.IRBuilder):
    """Remembers what it has just written. Compile time goes with the number of instructions."""

    def __init__(self, block: ir.Block, address_dtype: np.dtype, declared: Container[str]) -> None:
        """The functions that are `declared` already need no place in the block's module."""
        super().__init__(block)
        self.address_dtype = address_dtype
        """What the processor counts loops and addresses in. Indices are int64 whatever it is."""
        self.pass_in: Callable[[int, np.dtype, int], ir.Value] | None = None
        """Makes a number of some type and lanes an argument of the function, if it can take more."""
        self._declared = declared
        self._prefix, self._count = f"%{block.name}.", 0  # A function may have a builder for each block.
        self._known_in: ir.Block | None = None
        self._known: dict[Hashable, Any] = {}

    def _write(self, kind: ir.Type, opname: str, text: str, operands: Sequence[ir.Value] = ()) -> ir.Value:
        self._count += 1
        name = f"{self._prefix}{self._count}"
        self._block.instructions.insert(self._anchor, f"{name} = {opname} {text}")
        self._anchor += 1
        return _Result(kind, name, opname, operands)

    add, sub, mul, shl, ashr, lshr = map(_binary, ("add", "sub", "mul", "shl", "ashr", "lshr"))
    and_, or_, xor, fadd, fsub, fmul = map(_binary, ("and", "or", "xor", "fadd", "fsub", "fmul"))
    trunc, sext, zext, bitcast = map(_conversion, ("trunc", "sext", "zext", "bitcast"))
    sitofp, fptosi = map(_conversion, ("sitofp", "fptosi"))
    icmp_signed, icmp_unsigned = map(_comparison, "su")

    def branch(self, target: ir.Block) -> None:
        self._set_terminator(f"br label {target.get_reference()}")

    def cbranch(self, condition: ir.Value, then: ir.Block, otherwise: ir.Block) -> None:
        targets = f"label {then.get_reference()}, label {otherwise.get_reference()}"
        self._set_terminator(f"br i1 {condition.get_reference()}, {targets}")

    def alloca(self, kind: ir.Type) -> ir.Value:
        return self._write(_ADDRESS, "alloca", str(kind))

    def load(self, address: ir.Value, *, typ: ir.Type, align: int = 0, invariant: bool = False) -> ir.Value:
        """Memory is `invariant` if nothing writes to it during the run. The module must then define !0."""
        notes = (f", align {align}" if align else "") + (", !invariant.load !0" if invariant else "")
        return self._write(typ, "load", f"{typ!s}, ptr {address.get_reference()}{notes}")

    def store(self, value: ir.Value, address: ir.Value, align: int = 0) -> None:
        notes = f", align {align}" if align else ""
        self._insert(f"store {_typed(value)}, ptr {address.get_reference()}{notes}")

    def publish(self, word: ir.Value, address: ir.Value) -> None:
        """An atomic store. A thread that sees it also sees all the stores before it."""
        self._insert(f"store atomic {_typed(word)}, ptr {address.get_reference()} release, align 8")

    def moved(self, address: ir.Value, by: ir.Value | int, element: ir.Type) -> ir.Value:
        """An address moved by some elements, or a vector of addresses if `by` is a vector."""
        if isinstance(by, ir.Value):
            kind = _in_each_lane(_ADDRESS, by)
            index = _typed(self.as_address(by) if kind is _ADDRESS else by)
        elif by:
            kind, index = _ADDRESS, f"i64 {by}"
        else:
            return address
        return self._write(kind, "getelementptr", f"{element!s}, ptr {address.get_reference()}, {index}")

    def insert_element(self, vector: ir.Value, element: ir.Value, lane: ir.Value) -> ir.Value:
        return self._write(
            vector.type, "insertelement", f"{_typed(vector)}, {_typed(element)}, {_typed(lane)}"
        )

    def shuffle(self, kind: ir.Type, first: ir.Value, second: ir.Value, order: ir.Constant) -> ir.Value:
        return self._write(kind, "shufflevector", f"{_typed(first)}, {_typed(second)}, {_typed(order)}")

    def select(self, condition: ir.Value, chosen: ir.Value, otherwise: ir.Value) -> ir.Value:
        return self._write(
            chosen.type, "select", f"{_typed(condition)}, {_typed(chosen)}, {_typed(otherwise)}"
        )

    def counter(self, first: ir.Value, before: ir.Block) -> ir.Value:
        """Begin a loop's block with its counter, which comes in as `first`. `count_on` must follow."""
        return self._write(
            first.type, "phi", f"{first.type!s} [{first.get_reference()}, {before.get_reference()}]"
        )

    def count_on(self, counter: ir.Value, body: ir.Block) -> ir.Value:
        """The next value of the counter that `body` begins with, for a jump back from the current block."""
        following = self._write(counter.type, "add", f"{_typed(counter)}, 1")
        body.instructions[0] += f", [{following.get_reference()}, {self._block.get_reference()}]"
        return following

    def opaque(self, vector: ir.Value) -> ir.Value:
        return self._write(vector.type, "call", f'{vector.type!s} asm "", "=v,0"({_typed(vector)})')

    def call_by_name(self, name: str, result: ir.Type, arguments: Sequence[ir.Value]) -> ir.Value:
        """Call an intrinsic or a C function, and declare it unless that is done."""
        if name not in self._declared and name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(result, [each.type for each in arguments]), name)
        text = f'{result!s} @"{name}"({", ".join(map(_typed, arguments))})'
        if isinstance(result, ir.VoidType):
            return self._insert(f"call {text}")
        return self._write(result, "call", text)

    def take_text(self) -> str:
        """The finished function. Its objects are dropped, so the garbage collector need not find them."""
        self._known.clear()
        for block in self.function.blocks:
            block.instructions = ["\n  ".join(map(str, block.instructions))]
        return str(self.function)

    def as_address(self, index: ir.Value) -> ir.Value:
        """The low bits of an index, worked out from the low bits of its terms.

        LLVM turns an index into a moving pointer only if all its arithmetic fits a register.
        """
        bits = 8 * self.address_dtype.itemsize
        if index.type.width == bits:
            return index
        kind = ir.IntType(bits)
        if isinstance(index, ir.Constant):
            return kind(int(np.int64(index.constant).astype(self.address_dtype)))
        operation = getattr(index, "opname", "")
        if operation == "sext" and index.operands[0].type == kind:
            return index.operands[0]
        if operation not in ("add", "mul"):
            return self.trunc(index, kind)
        terms = [self.as_address(each) for each in index.operands]
        return self.once((operation, id(index)), lambda _: getattr(self, operation)(*terms), index)

    def once(self, key: Hashable, make: Callable[..., Any], *arguments: Any) -> Any:
        """`make(*arguments)`, unless this block has done so under this key. A key may hold arguments' ids."""
        if self._known_in is not self._block:
            self._known_in, self._known = self._block, {}
        if (known := self._known.get(key)) is None:
            # The arguments are kept alive, so that no other object gets their ids.
            known = self._known[key] = make(*arguments), arguments
        return known[0]
