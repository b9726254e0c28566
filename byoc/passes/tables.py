"""Functions of one 8-bit value, such as `x * sigmoid(x)`, become one table."""

from collections.abc import Sequence

from byoc import ops
from byoc.ir import Array, Graph, Node, TensorType, Value
from byoc.ops.lookup import every_value
from byoc.ops.rules import BYTES
from byoc.passes.rewrite import Replacement, Rewriter, remove_dead_code, transform

_ELEMENTWISE = {
    ops.lookup,
    ops.requantize,
    ops.clamp,
    ops.cast,
    ops.quantized_add,
    ops.quantized_multiply,
    ops.add,
    ops.subtract,
    ops.multiply,
    ops.maximum,
    ops.minimum,
    *(ops.dequantize, ops.quantize, ops.divide, ops.negate, ops.absolute, ops.floor, ops.round, ops.power),
    *(ops.sqrt, ops.exp, ops.log, ops.tanh, ops.sigmoid, ops.equal, ops.less, ops.less_equal, ops.where),
    ops.layers.subtract,
    ops.layers.squared_difference,
    ops.layers.prelu,
}
_LONGEST_CHAIN = 64


def _variables(node: Node) -> list[Value] | None:
    """The operands that are not constant, if each result depends on one element of each and no more."""
    if node.op not in _ELEMENTWISE:
        return None
    is_lookup = node.op is ops.lookup
    if is_lookup and not node.inputs[1].is_constant:
        return None
    operands = node.inputs[:1] if is_lookup else node.inputs
    if any(
        value.type.size != 1 if value.is_constant else value.type.size != node.output.type.size
        for value in operands
    ):
        return None
    return [value for value in operands if not value.is_constant]


def sole_source(nodes: Sequence[Node]) -> Value | None:
    """The one tensor of bytes that some nodes are an elementwise function of, if there is one."""
    sources: set[Value] = set()
    for node in nodes:
        if (variables := _variables(node)) is None:
            return None
        sources.update(variables)
    sources -= {node.output for node in nodes}
    return source if len(sources) == 1 and (source := sources.pop()).dtype in BYTES else None


def tabulate(nodes: Sequence[Node], source: Value) -> Array:
    """The last node's result for each value of their sole source, as `ops.lookup` takes it."""
    builder = ops.Builder()
    values = {source: Value(TensorType(source.dtype, (256,), source.type.quant))}

    def operand(node: Node, value: Value) -> Value:
        if not value.is_constant:
            return values[value]
        is_table = node.op is ops.lookup
        return value if is_table else Value.constant(value.array.reshape(()), quant=value.type.quant)

    for node in nodes:
        (result,) = builder.append(node.op, [operand(node, value) for value in node.inputs], node.attrs)
        # A whole operator, such as PReLU, reads the scale of its operand.
        values[node.output] = Value(TensorType(result.dtype, result.shape, node.output.type.quant))
        builder.define(values[node.output], result)
    graph = Graph((values[source],), tuple(builder.nodes), (values[nodes[-1].output],))
    return ops.interpret(graph, every_value(source.dtype).astype(source.dtype))[0]


def _longest_chain(graph: Graph, root: Node) -> tuple[list[Node], Value] | None:
    """The most nodes up to a root that have one source, and no results that others need."""
    nodes, wanted, longest = [root], set(_variables(root) or ()), None
    while wanted and len(nodes) < _LONGEST_CHAIN:
        producers = [node for value in wanted if (node := graph.producer(value))]
        latest = max(producers, key=graph.position.__getitem__, default=None)
        if latest is None or (variables := _variables(latest)) is None:
            break
        if graph.is_output(latest.output) or not set(graph.users(latest.output)) <= set(nodes):
            break
        nodes.insert(0, latest)
        wanted = wanted - {latest.output} | set(variables)
        if (source := sole_source(nodes)) and source.shape == root.output.shape:
            longest = nodes.copy(), source
    return longest


def _is_curved(node: Node) -> bool:
    """Whether it is a lookup, ends a float function, or multiplies two functions of the source."""
    return node.op in (ops.lookup, ops.quantize) or (
        node.op is ops.quantized_multiply and len({*(_variables(node) or ())}) > 1
    )


def fold_tables(graph: Graph) -> Graph:
    """A chain of elementwise nodes on one tensor of bytes becomes one lookup.

    Chains that only scale, shift and clamp stay as they are, for targets that have no tables.
    """
    chains: dict[Node, tuple[list[Node], Value]] = {}
    folded: set[Node] = set()
    for root in reversed(graph.nodes):
        if root in folded or root.op not in _ELEMENTWISE or root.output.dtype not in BYTES:
            continue
        chain = _longest_chain(graph, root)
        if chain and any(map(_is_curved, chain[0])):
            chains[root] = chain
            folded.update(chain[0])

    def visit(rewriter: Rewriter, node: Node) -> Replacement:
        if node not in chains:
            return None
        nodes, source = chains[node]
        return ops.lookup(rewriter[source], tabulate(nodes, source))

    return remove_dead_code(transform(graph, visit)) if chains else graph
