"""Which function lowers each operator, and how elementwise operators join the kernel before them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from byoc import ops
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.expr import Expr, Index, Operand, join
from byoc.cpu.emit.tensor import Tensor
from byoc.ir import Array, Node, Operator, Value

Registered = TypeVar("Registered", bound=Callable[..., Any])
Made = TypeVar("Made")

LOWERINGS: dict[Operator, Callable[..., None]] = {}
ELEMENTWISE: dict[Operator, Callable[..., Operand]] = {}
WHOLE_OPERANDS: dict[Operator, int] = {}
UNREAD_OPERANDS: dict[Operator, int] = {}
TAKES_EPILOGUE: set[Operator] = set()
VIEWS: dict[Operator, Callable[[Node, Tensor], Tensor]] = {}
INTEGER_ONLY: set[Operator] = {
    *(ops.conv2d, ops.depthwise_conv2d, ops.dense, ops.quantized_matmul, ops.reduce_sum, ops.max_pool),
    *(ops.bias_add, ops.add, ops.subtract, ops.multiply, ops.quantized_add, ops.quantized_multiply),
    *(ops.less, ops.less_equal, ops.equal, ops.where, ops.minimum, ops.maximum, ops.clamp),
    *(ops.lookup, ops.cast, ops.requantize),
}
"""Operators whose code for integers does not mind which way floats round."""


def uses_no_floats(node: Node) -> bool:
    return node.op in INTEGER_ONLY and all(each.dtype.kind != "f" for each in (*node.inputs, *node.outputs))


def lowering(*operators: Operator, epilogue: bool = False) -> Callable[[Registered], Registered]:
    """Register `function(k, node, *outputs, *inputs)`, which gets a builder and tensors.

    With `epilogue`, the elementwise nodes that follow run inside its stores. It must then only store to
    its output, never load, and make no view of it but a `reshape` that keeps the last axis. The output's
    `dtype` is then that of the last of those nodes.
    """

    def register(function: Registered) -> Registered:
        LOWERINGS.update(dict.fromkeys(operators, function))
        TAKES_EPILOGUE.update(operators if epilogue else ())
        return function

    return register


def view(operator: Operator) -> Callable[[Registered], Registered]:
    """Register `function(node, operand)`, which gives a view that holds the result's elements in order."""

    def register(function: Registered) -> Registered:
        VIEWS[operator] = function
        return function

    return register


def elementwise(*operators: Operator, tables: int = 0, unread: int = 0) -> Callable[[Registered], Registered]:
    """Register `function(at, node, *operands)`, which gives one element from its operands' broadcast ones.

    The last `tables` operands come as whole tensors instead. The last `unread` of the others come as
    functions that read them, so that a constant that the lowering does not use is not kept with the code.
    """

    def register(function: Registered) -> Registered:
        ELEMENTWISE.update(dict.fromkeys(operators, function))
        WHOLE_OPERANDS.update(dict.fromkeys(operators, tables))
        UNREAD_OPERANDS.update(dict.fromkeys(operators, unread))
        return function

    return register


def broadcast_operands(node: Node) -> Sequence[Value]:
    return node.inputs[: len(node.inputs) - WHOLE_OPERANDS[node.op]]


@dataclass
class Site:
    """The elements of a result that are being computed."""

    k: KernelBuilder
    shape: tuple[int, ...]
    view: tuple[int, ...]
    """The result's shape with some axes merged, which is what `index` counts in."""
    index: Sequence[Any]
    wraps: bool = False
    """Whether a vector runs on from a pixel's last channel to the next pixel's first."""
    others: Sequence[Sequence[Any]] = ()
    """The indices of more pixels, whose same channels follow those at `index` in each vector."""

    @property
    def pixels(self) -> int:
        return 1 + len(self.others)

    @property
    def channel(self) -> Any:
        """Indexes an array from `by_channel`."""
        last = self.index[-1]
        return (last.first % self.shape[-1]).ramp(last.lanes) if self.wraps else last

    def by_channel(self, values: Array) -> Array:
        return np.resize(values, values.size + self.index[-1].lanes) if self.wraps else values.ravel()

    def read(self, tensor: Tensor) -> Expr:
        """The elements of a tensor that broadcasts as one of the node's operands does."""

        def load(index: Sequence[Any] = self.index) -> Expr:
            if self.wraps and tensor.size == self.shape[-1] and tensor.values is not None:
                return self.k.constant(self.by_channel(tensor.values))[self.channel]
            is_per_channel = tensor.size > 1 and tensor.size == tensor.shape[-1]
            if is_per_channel and self.view[-1] == tensor.size:
                return tensor.flat[index[-1]]  # Quicker than the view below, which takes NumPy.
            return tensor.broadcast_to(self.shape).reshape(*self.view)[index]

        if set(tensor.shape[:-1]) <= {1}:
            return self.per_channel((tensor, self.pixels), lambda: load().repeat(self.pixels))
        return join([load(index) for index in (self.index, *self.others)])

    def constant(self, data: ArrayLike) -> Expr:
        return self.read(self.k.constant(data))

    def per_channel(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """What depends on no index but the last, and so is made once for all the pixels of a tile."""
        last = self.index[-1:]
        return self.k.code.once((key, *map(id, last)), lambda _: make(), last)

    def evaluate(
        self, chain: Sequence[Node], tensors: Mapping[Value, Tensor], known: dict[Value, Expr]
    ) -> Expr:
        """The last result of some elementwise nodes."""

        def element(value: Value) -> Expr:
            return known[value] if value in known else self.read(tensors[value])

        for node in chain:
            operands = broadcast_operands(node)
            count = len(operands) - UNREAD_OPERANDS[node.op]
            readers = [partial(element, each) for each in operands[count:]]
            elements = [*map(element, operands[:count]), *readers]
            result = ELEMENTWISE[node.op](
                self, node, *elements, *map(tensors.__getitem__, node.inputs[len(elements) :])
            )
            known[node.output] = self.k.number(result, node.output.dtype).cast(node.output.dtype)
        return next(reversed(known.values()))


@dataclass(eq=False)
class Epilogue(Tensor):
    """Stands for a `source` that is never in memory: what is stored goes through `chain` first."""

    builder: KernelBuilder
    source: Value = field(kw_only=True)
    chain: Sequence[Node] = field(kw_only=True)
    tensors: Mapping[Value, Tensor] = field(kw_only=True)

    def only_reader(self, operator: Operator) -> Node | None:
        """The first node, if it has this operator and is alone in reading the source, as its data."""
        if not self.chain or any(self.source in node.inputs for node in self.chain[1:]):
            return None
        first = self.chain[0]
        return first if first.op is operator and first.inputs[0] is self.source else None

    def store(self, index: Any, value: Operand, mask: Expr | None = None) -> None:
        super().store(
            index, self._result([index if isinstance(index, tuple | list) else [index]], value), mask
        )

    def store_pieces(self, indices: Sequence[Sequence[Index]], value: Expr) -> None:
        super().store_pieces(indices, self._result(indices, value))

    def _result(self, indices: Sequence[Sequence[Index]], value: Operand) -> Expr:
        k, dtype = self.builder, self.source.dtype
        site = Site(k, self.source.shape, self.shape, indices[0], others=indices[1:])
        return site.evaluate(self.chain, self.tensors, {self.source: k.number(value, dtype).cast(dtype)})


def take_bias(out: Tensor) -> tuple[Tensor, Array | None]:
    """Remove a constant bias from the start of an epilogue, for a kernel whose sums can start from it."""
    if isinstance(out, Epilogue) and (node := out.only_reader(ops.bias_add)) and node.inputs[1].is_constant:
        return replace(out, source=node.output, chain=out.chain[1:]), node.inputs[1].array
    return out, None
