"""The two ways to write a pass: visit every node, or give rules that replace what patterns match."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from byoc.errors import GraphError
from byoc.ir import Graph, Node, Value, quoted
from byoc.ops import Builder, Tensor, reshape
from byoc.pattern import Match, Pattern, find_matches

Pass = Callable[[Graph], Graph]
Replacement = Tensor | Sequence[Tensor] | None


class Rewriter(Builder):
    """Builds the new graph. Indexing it with a value of the old one gives that value's tensor."""

    def __init__(self) -> None:
        super().__init__()
        self._substitutes: dict[Value, Value] = {}

    def __getitem__(self, value: Value) -> Tensor:
        return Tensor(self, self._substitutes.get(value, value))

    def operands(self, node: Node) -> list[Tensor]:
        return [self[value] for value in node.inputs]

    def like(self, node: Node, *operands: Tensor, **attrs: Any) -> tuple[Tensor, ...]:
        """Add a node like `node`, on other operands and with some attributes changed."""
        return self.append(node.op, [operand.value for operand in operands], {**node.attrs, **attrs})

    def substitute(self, value: Value, by: Value) -> None:
        """From here on, nodes that read `value` read `by`."""
        self._substitutes[value] = by

    def _keep(self, node: Node) -> None:
        if not self._substitutes.keys().isdisjoint(node.inputs):
            node = replace(node, inputs=tuple(self._substitutes.get(value, value) for value in node.inputs))
        self.nodes.append(node)

    def _replace(self, node: Node, results: Sequence[Tensor], first_new_node: int) -> None:
        """Results keep the names and scales of the values that they replace."""
        defined: dict[Value, Value] = {}
        for value, result in zip(node.outputs, results, strict=True):
            result = Tensor(self, defined.get(result.value, result.value))
            if self.define(value, result, first_new_node, keep=node.outputs):
                defined[result.value] = value
            elif result.value.is_constant:
                self.substitute(value, replace(value, data=result.value.data))
            elif result.type == value.type:
                self.substitute(value, result.value)
            else:
                self.define(value, reshape(result, shape=value.shape), first_new_node)


def transform(graph: Graph, visit: Callable[[Rewriter, Node], Replacement]) -> Graph:
    """Rebuild a graph in order. `visit` builds what replaces a node, or returns None to keep it."""
    rewriter = Rewriter()
    for node in graph.nodes:
        first_new_node, rewriter._layer = len(rewriter.nodes), node.layer
        try:
            results = visit(rewriter, node)
            if results is None:
                rewriter._keep(node)
            else:
                rewriter._replace(node, [results] if isinstance(results, Tensor) else results, first_new_node)
        except GraphError as error:
            raise GraphError(f"layer {quoted(node.layer)}, rewriting {node.op.name}: {error}") from error
    nodes, ends = tuple(rewriter.nodes), tuple(rewriter[value].value for value in graph.results)
    return graph if (nodes, ends) == (graph.nodes, graph.results) else graph.with_nodes(nodes, ends)


def remove_dead_code(graph: Graph) -> Graph:
    """Drop the nodes that neither an output nor the state depends on."""
    needed = set(graph.results)
    live = []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            live.append(node)
            needed.update(node.inputs)
    return graph if len(live) == len(graph.nodes) else replace(graph, nodes=tuple(reversed(live)))


@dataclass(frozen=True)
class Rule:
    """`build` makes what replaces a match, from the match and its captures as tensors."""

    pattern: Pattern
    build: Callable[[Match, Mapping[str, Tensor]], Replacement]


def rewrite(graph: Graph, *rules: Rule) -> Graph:
    """Replace each match of the rules, once. Earlier rules win."""
    builders = {rule.pattern: rule.build for rule in rules}
    matches = {match.root: match for match in find_matches(graph, builders)}

    def visit(rewriter: Rewriter, node: Node) -> Replacement:
        if (match := matches.get(node)) is None:
            return None
        return builders[match.pattern](
            match, {name: rewriter[value] for name, value in match.captures.items()}
        )

    return remove_dead_code(transform(graph, visit)) if matches else graph
