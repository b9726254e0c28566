"""Run a graph with NumPy. This is what a graph means; every target is tested against it."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from byoc.errors import GraphError, InputError
from byoc.ir import Array, Graph, Node, Value, quoted, read_only
from byoc.ops.builder import Builder, Tensor


def expand(node: Node, operands: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Build a whole operator's node from its parts, one level down."""
    assert node.op.expansion is not None
    results = node.op.expansion(*operands, **node.attrs)
    return (results,) if isinstance(results, Tensor) else tuple(results)


def evaluate(node: Node, operands: Sequence[Array]) -> tuple[Array, ...]:
    """The outputs of one node."""
    if node.op.meaning is None:
        builder = Builder()
        tensors = [Tensor(builder, Value(value.type)) for value in node.inputs]
        outputs = tuple(result.value for result in expand(node, tensors))
        return interpret(
            Graph(tuple(tensor.value for tensor in tensors), tuple(builder.nodes), outputs), *operands
        )
    with np.errstate(all="ignore"):
        results = node.op.meaning(*map(read_only, operands), **node.attrs)
    arrays = tuple(map(np.asarray, results if isinstance(results, tuple) else [results]))
    if [(array.dtype, array.shape) for array in arrays] != [
        (each.dtype, each.shape) for each in node.outputs
    ]:
        gave = ", ".join(f"{array.dtype} {list(array.shape)}" for array in arrays)
        rule = ", ".join(str(value.type) for value in node.outputs)
        raise GraphError(
            f"layer {quoted(node.layer)}: {node.op.name} gave {gave}, but its type rule says {rule}"
        )
    return arrays


def _gather(values: Iterable[Value], known: dict[Value, Array]) -> list[Array]:
    return [value.array if value.is_constant else known[value] for value in values]


def trace(graph: Graph, *inputs: Array) -> Iterator[tuple[Value, Array]]:
    """Every input, parameter, state and computed tensor, in order. Each is dropped after its last use."""
    if len(inputs) != len(graph.inputs):
        raise InputError(f"the graph takes {len(graph.inputs)} inputs, got {len(inputs)}")
    known = dict(zip(graph.inputs, map(np.asarray, inputs), strict=True))
    for value, array in known.items():
        if not value.type.stores_like(array):
            raise InputError(
                f"input {quoted(value.name)} takes {value.type}, got {array.dtype} {list(array.shape)}"
            )
    known.update(graph.parameters)
    known.update({each.value: each.initial for each in graph.state})
    yield from known.items()
    for node in graph.nodes:
        for value, array in zip(node.outputs, evaluate(node, _gather(node.inputs, known)), strict=True):
            known[value] = array
            yield value, array
        for value in node.inputs:
            if graph.users(value)[-1] is node:
                known.pop(value, None)


def interpret(graph: Graph, *inputs: Array) -> tuple[Array, ...]:
    """The graph's outputs for these inputs. A graph with state starts from its initial state."""
    known = {value: array for value, array in trace(graph, *inputs) if graph.is_output(value)}
    return tuple(np.array(array, order="C") for array in _gather(graph.outputs, known))
