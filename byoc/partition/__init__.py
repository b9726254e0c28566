"""Decide what runs where. Targets propose matches; overlaps, cycles and escapes are settled here."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from byoc.backend import Region, Target
from byoc.ir import Graph, Node, float32, quoted
from byoc.ops import is_builtin
from byoc.partition.regions import form_groups
from byoc.pattern import Match, Pattern, Reject, find_matches, value

_LEFT_OVER = Pattern("left over", value())
_KEPT = "it is kept on the CPU by request"


@dataclass(frozen=True)
class Partition:
    graph: Graph
    regions: tuple[tuple[Target | None, Region], ...]
    """In running order. A region that no target claimed has None, and is the CPU's.

    Such a region holds either byoc's operators alone, or only operators that the user defined.
    """
    reasons: Mapping[Node, tuple[str, ...]]
    """For each node left to the CPU, why each target in turn did not take it."""
    kept: tuple[str, ...]
    """The graph's layers that were offered to no target."""


class Partitioner:
    """Offers graphs to some targets. They are tried in order, and a target's first matching pattern wins."""

    def __init__(self, targets: Sequence[Target], kept: Collection[str] = ()) -> None:
        """The layers that are `kept` stay on the CPU."""
        self._kept = kept
        self._targets, self._offers = targets, [_Offer(target) for target in targets]
        self.wants_whole_operators = any(
            op.whole for offer in self._offers for pattern in offer.patterns for op in pattern.operators
        )

    def _offer(self, graph: Graph) -> tuple[list[tuple[int, Match]], list[Node]]:
        """The matches, each with the number of its target, and the nodes that no target takes."""
        claims: list[tuple[int, Match]] = []
        taken = {node for node in graph.nodes if node.layer in self._kept}
        for owner, offer in enumerate(self._offers):
            for match in offer.matches(graph, taken):
                claims.append((owner, match))
                taken.update(match.nodes)
        return claims, [node for node in graph.nodes if node.layer in self._kept or node not in taken]

    def unclaimed(self, graph: Graph) -> list[Node]:
        """The nodes that `partition` would leave to the CPU."""
        return self._offer(graph)[1]

    def partition(self, graph: Graph) -> Partition:
        targets, (claims, left_over) = self._targets, self._offer(graph)
        kept = {node for node in left_over if node.layer in self._kept}
        claims += [(len(targets) + is_builtin(node.op), Match(_LEFT_OVER, (node,), {})) for node in left_over]
        claims.sort(key=lambda claim: graph.position[claim[1].root])
        owners = [*targets, None, None]
        regions = tuple(
            (owners[group.owner], Region.of(graph, group.matches)) for group in form_groups(claims)
        )
        reasons = {node: (_KEPT,) if node in kept else self._reasons(node) for node in left_over}
        return Partition(graph, regions, reasons, tuple(sorted({node.layer for node in kept})))

    def _reasons(self, node: Node) -> tuple[str, ...]:
        return (*(offer.reason(node) for offer in self._offers), *_advice(node, self._targets))


class _Offer:
    """One target's patterns, and what they said of the nodes that they declined."""

    def __init__(self, target: Target) -> None:
        self.name = target.name
        self.patterns = tuple(target.patterns)
        self._objections: dict[Node, str] = {}
        self._layer_objections: dict[str, str] = {}
        """Why a composite was declined. It outlasts the composite, to explain where its parts run."""

    def matches(self, graph: Graph, taken: set[Node]) -> list[Match]:
        self._objections = {}
        return find_matches(graph, self.patterns, taken, self._record)

    def _record(self, match: Match, objection: Reject) -> None:
        for node in match.nodes:
            self._objections.setdefault(node, objection.reason)
            if node.op.expansion:
                self._layer_objections.setdefault(node.layer, objection.reason)

    def reason(self, node: Node) -> str:
        if objection := self._objections.get(node) or self._layer_objections.get(node.layer):
            return f"{self.name}: {objection}"
        if wanted_by := [quoted(pattern.name) for pattern in self.patterns if node.op in pattern.operators]:
            patterns = " or ".join(wanted_by)
            return f"{self.name} takes {node.op.name} only within pattern {patterns}, which does not fit here"
        return f"{self.name} has no pattern for {node.op.name}"


def _advice(node: Node, targets: Sequence[Target]) -> list[str]:
    if targets and node.macs and node.inputs[0].dtype == float32:
        return ["the layer is float32, and `byoc quantize` makes an int8 model"]
    return []
