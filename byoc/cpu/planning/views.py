"""Gives each value its tensor, and leaves out the copies that strides can stand for.

A reshape, slice or transpose is a view of its operand if all of its users can read that view. The parts of
a concatenation are made in place, as views of the whole, if their makers can write there.
"""

from collections.abc import Sequence

from byoc import ops
from byoc.cpu.emit.builder import KernelBuilder
from byoc.cpu.emit.registry import ELEMENTWISE, VIEWS, broadcast_operands
from byoc.cpu.emit.tensor import Tensor
from byoc.cpu.lowerings.rearrange import copy_transposed, parts_of
from byoc.ir import Graph, Node, Value

_SHORTEST_ROW = 16  # Shorter rows would leave most of a vector idle, where a dense tensor fills it.
_ON_ROWS = (ops.conv2d, ops.depthwise_conv2d, ops.dense)
_ON_MATRICES = (ops.matmul, ops.quantized_matmul)


def _suits(head: Node, tensor: Tensor) -> bool:
    """Whether the chain that begins with `head` can read its data from such a view, or write its result."""
    if tensor.is_dense:
        return True
    if tensor.shape[-1] < _SHORTEST_ROW or tensor.strides[-1] != 1:
        return False
    if head.op in ELEMENTWISE or head.op is ops.concatenate:
        return True
    return head.op in _ON_ROWS and tensor.reshaped(-1, tensor.shape[-1]) is not None


class ValueTensors(dict[Value, Tensor]):
    def __init__(self, k: KernelBuilder, graph: Graph, chains: Sequence[Sequence[Node]]) -> None:
        self._k, self._graph = k, graph
        self._heads = {node: chain[0] for chain in chains for node in chain}
        # A view keeps all of its buffer alive, and a microcontroller has no memory to spare for that.
        self._shares = not k.is_scalar
        for node in reversed(graph.nodes):
            if node.op is ops.concatenate and self._shares:
                self._place_parts(node)

    def __missing__(self, value: Value) -> Tensor:
        k = self._k
        self[value] = k.constant(value.array) if value.is_constant else k.scratch(value.shape, value.dtype)
        return self[value]

    def _can_read(self, user: Node, value: Value, tensor: Tensor) -> bool:
        if tensor.is_dense or user.op in VIEWS:
            return True
        if user.op in _ON_MATRICES:
            return 1 in tensor.strides[-2:]
        data = len(broadcast_operands(user)) if user.op in ELEMENTWISE else 1
        is_data = user.op is ops.concatenate or value not in user.inputs[data:]
        return is_data and _suits(self._heads[user], tensor)

    def _can_be(self, value: Value, tensor: Tensor) -> bool:
        users = self._graph.users(value)
        return not self._graph.is_output(value) and all(self._can_read(each, value, tensor) for each in users)

    def _place_parts(self, node: Node) -> None:
        for value, part in zip(node.inputs, parts_of(node, self[node.output]), strict=True):
            maker = self._graph.producer(value)
            if maker is None or maker.op in VIEWS or value in self:
                continue
            if _suits(self._heads[maker], part) and self._can_be(value, part):
                self[value] = part

    def rearrange(self, node: Node) -> None:
        """Make the result of one of the `VIEWS`."""
        k, result = self._k, node.output
        source = VIEWS[node.op](node, self[node.inputs[0]])
        view = source.reshaped(*result.shape)
        if view is not None and (view.is_whole or (self._shares and self._can_be(result, view))):
            self[result] = view
        elif source.size:
            copy_transposed(k, self[result].reshape(*source.shape), source)
