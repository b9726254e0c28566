"""One pattern language, for rewrites, CPU fusion and offload alike.

A shape says which nodes go together. A check says whether they are legal, and if not, why:

    Pattern("conv", op(requantize, optional(bias_add, op(conv2d, value("data"), constant("weights")),
                                            constant("bias")), ...), check=fits_buffers)
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import EllipsisType
from typing import NamedTuple

from byoc.errors import TargetError
from byoc.ir import Graph, Node, Operator, Value, quoted


@dataclass(frozen=True)
class Reject:
    """Why a match is declined, as a sentence that a user can act on."""

    reason: str


class _Bindings(NamedTuple):
    captures: Mapping[str, Value]
    nodes: tuple[Node, ...]

    def capture(self, name: str | None, value: Value) -> Iterator["_Bindings"]:
        """A name that is used twice must mean one value."""
        if name is None:
            yield self
        elif self.captures.get(name, value) is value:
            yield _Bindings({**self.captures, name: value}, self.nodes)


class Subpattern:
    """Matches a value and the nodes behind it. Made by `op`, `value`, `constant`, `optional`, `either`."""

    def bindings(self, graph: Graph, value: Value, so_far: _Bindings) -> Iterator[_Bindings]:
        raise NotImplementedError

    def operators(self) -> Iterator[Operator]:
        """Every operator that it can match."""
        return iter(())


@dataclass(frozen=True)
class Capture(Subpattern):
    name: str | None
    constant_only: bool

    def bindings(self, graph: Graph, value: Value, so_far: _Bindings) -> Iterator[_Bindings]:
        if value.is_constant or not self.constant_only:
            yield from so_far.capture(self.name, value)


@dataclass(frozen=True)
class Apply(Subpattern):
    choices: tuple[Operator, ...]
    operands: tuple[Subpattern, ...]
    more_operands: bool
    name: str | None

    def bindings(self, graph: Graph, value: Value, so_far: _Bindings) -> Iterator[_Bindings]:
        node = graph.producer(value)
        if node is None or node.op not in self.choices:
            return
        spare = len(node.inputs) - len(self.operands)
        if spare < 0 or (spare and not self.more_operands):
            return
        orders = [node.inputs, node.inputs[::-1]] if node.op.commutative and self.operands else [node.inputs]
        for bound in _Bindings(so_far.captures, (*so_far.nodes, node)).capture(self.name, value):
            for inputs in orders:
                yield from self._operand_bindings(graph, inputs, 0, bound)

    def _operand_bindings(
        self, graph: Graph, inputs: tuple[Value, ...], index: int, so_far: _Bindings
    ) -> Iterator[_Bindings]:
        if index == len(self.operands):
            yield so_far
            return
        for bound in self.operands[index].bindings(graph, inputs[index], so_far):
            yield from self._operand_bindings(graph, inputs, index + 1, bound)

    def operators(self) -> Iterator[Operator]:
        yield from self.choices
        for operand in self.operands:
            yield from operand.operators()


@dataclass(frozen=True)
class Either(Subpattern):
    alternatives: tuple[Subpattern, ...]

    def bindings(self, graph: Graph, value: Value, so_far: _Bindings) -> Iterator[_Bindings]:
        for alternative in self.alternatives:
            yield from alternative.bindings(graph, value, so_far)

    def operators(self) -> Iterator[Operator]:
        for alternative in self.alternatives:
            yield from alternative.operators()


def value(name: str | None = None) -> Subpattern:
    """Any value, captured under `name`."""
    return Capture(name, constant_only=False)


def constant(name: str | None = None) -> Subpattern:
    """A value that is known at compile time."""
    return Capture(name, constant_only=True)


def op(
    operator: Operator | Iterable[Operator], *operands: Subpattern | EllipsisType, name: str | None = None
) -> Subpattern:
    """A node of one operator, or of any of several. `name` captures its result.

    With no operands listed, or after a closing `...`, the others may be anything. The operands of a
    commutative operator match in either order.
    """
    choices = tuple(operator) if isinstance(operator, tuple | list | set | frozenset) else (operator,)
    more_operands = not operands or operands[-1] is ...
    listed = operands[:-1] if operands and more_operands else operands
    operators = tuple(each for each in choices if isinstance(each, Operator))
    shapes = tuple(each for each in listed if isinstance(each, Subpattern))
    if len(operators) != len(choices) or len(shapes) != len(listed):
        raise TargetError(
            f"op takes an operator of byoc.ops, then operands such as value(name) or op(...); "
            f"got {operator!r} with {list(operands)}"
        )
    return Apply(operators, shapes, more_operands, name)


def either(*alternatives: Subpattern) -> Subpattern:
    """The first alternative that fits."""
    return Either(alternatives)


def optional(
    operator: Operator | Iterable[Operator],
    first: Subpattern,
    *others: Subpattern | EllipsisType,
    name: str | None = None,
) -> Subpattern:
    """A node on top of `first` if there is one, else `first` alone."""
    return either(op(operator, first, *others, name=name), first)


@dataclass(frozen=True, eq=False)
class Match:
    """Nodes that a pattern matched, in running order, and the values that it captured by name."""

    pattern: "Pattern"
    nodes: tuple[Node, ...]
    captures: Mapping[str, Value]

    def __getitem__(self, name: str) -> Value:
        return self.captures[name]

    def __contains__(self, name: str) -> bool:
        return name in self.captures

    def find(self, *operators: Operator) -> Node | None:
        """The first node of any of these operators, if the match has one."""
        return next((node for node in self.nodes if node.op in operators), None)

    def node(self, *which: str | Operator) -> Node:
        """The node whose result has this name in the pattern, or the first of these operators."""
        results = [self.captures.get(each) for each in which if isinstance(each, str)]
        for node in self.nodes:
            if node.op in which or any(output in results for output in node.outputs):
                return node
        raise KeyError(f"the match of {self.pattern.name} has no node {' or '.join(map(str, which))}")

    @property
    def root(self) -> Node:
        return self.nodes[-1]

    @property
    def output(self) -> Value:
        return self.root.output

    @property
    def layer(self) -> str:
        return self.root.layer

    @cached_property
    def graph(self) -> Graph:
        """The match on its own, as the interpreter can run it."""
        inputs, _ = Graph((), self.nodes, ()).boundary(self.nodes)
        return Graph(inputs, self.nodes, self.root.outputs)


@dataclass(frozen=True, eq=False)
class Pattern:
    name: str
    shape: Subpattern
    check: Callable[[Match], Reject | None] | None = None

    @cached_property
    def operators(self) -> tuple[Operator, ...]:
        return tuple(dict.fromkeys(self.shape.operators()))

    def candidates(self, graph: Graph, root: Node) -> Iterator[Match]:
        """Each way in which the shape fits with its last node at `root`, fullest first. Unchecked."""
        if root.op not in self.operators:
            return
        for bound in self.shape.bindings(graph, root.outputs[0], _Bindings({}, ())):
            if bound.nodes:
                nodes = sorted(set(bound.nodes), key=graph.position.__getitem__)
                yield Match(self, tuple(nodes), bound.captures)

    def objection(self, graph: Graph, match: Match) -> Reject | None:
        """Why a candidate cannot stand for its nodes, if it cannot."""
        verdict = self.check(match) if self.check else None
        if verdict is not None and not isinstance(verdict, Reject):
            raise TargetError(
                f"the check of pattern {quoted(self.name)} returned {verdict!r}; "
                "return None to accept a match, or Reject(reason)"
            )
        if verdict is None and (escaping := graph.boundary(match.nodes)[1]):
            for node in match.nodes[:-1]:
                if any(output in escaping for output in node.outputs):
                    return Reject(
                        f"the result of {node.op.name} is also needed outside pattern {quoted(self.name)}"
                    )
        return verdict


def find_matches(
    graph: Graph,
    patterns: Iterable[Pattern],
    taken: Container[Node] = (),
    declined: Callable[[Match, Reject], None] | None = None,
) -> list[Match]:
    """Matches that pass their checks and share no node, in running order.

    Earlier patterns win. Within a pattern later roots win, so that a chain is matched whole. Only
    the root's results are ever needed outside a match. `declined` hears of each rejected candidate.
    """
    claimed: set[Node] = set()
    matches = []
    for pattern in patterns:
        operators = set(pattern.operators)
        for root in reversed(graph.nodes):
            if root.op not in operators or root in claimed or root in taken:
                continue
            for match in pattern.candidates(graph, root):
                if any(node in claimed or node in taken for node in match.nodes):
                    continue
                objection = pattern.objection(graph, match)
                if objection is None:
                    claimed.update(match.nodes)
                    matches.append(match)
                    break
                if declined is not None:
                    declined(match, objection)
    return sorted(matches, key=lambda match: graph.position[match.root])
